"""The lives of values in registers."""

from collections import Counter, defaultdict
from operator import attrgetter

import numpy

from emu import Instruction
from emu.tools._effects import Effect, Effects, slots_in
from emu.tools._lifetimes import Lifetimes
from emu.tools._liveness import Liveness
from emu.tools._paths import PathTool, Tokens
from emu.tools._report import SITE_HEADINGS, Data, paragraphs, site, site_cells, top_table


class RegLife(PathTool):
    """Measure registers' definitions, uses and lifetimes, register pressure and def-use edges.

    live: name the live registers at each instruction too
    top: rows in each table of the report; 0 for all
    """

    def __init__(self, live: bool = False, top: int = 20) -> None:
        super().__init__()
        self.live, self.top = live, top
        self.live_slots: defaultdict[int, int] = defaultdict(int)  # by pc, at any time
        self.uses: Counter[str] = Counter()
        self.pressures: dict[int, Counter[int]] = {}  # by pc, how often it was each number
        self.instructions: dict[int, Instruction] = {}

    def prepare(self) -> None:
        self.effects = Effects(self.architecture, self.blocks)
        self.lifetimes = Lifetimes(self.effects, frozenset(self.architecture.registers))
        in_view = attrgetter("in_view")
        self.liveness = Liveness(self.effects.steps, self.measure, in_view, cautious=False)

    def follow(self, tokens: Tokens, times: int) -> None:
        steps = self.effects.follow(tokens)
        self.liveness.follow(steps, times)
        self.lifetimes.follow(numpy.array(steps), times)

    def measure(self, effect: Effect, live_before: int, live_after: int, count: int) -> None:
        for slot in slots_in(effect.reads):
            self.uses[self.effects.names[slot]] += count
        if effect.begins and (ins := effect.ins):
            if ins.pc not in self.pressures:
                self.instructions[ins.pc], self.pressures[ins.pc] = ins, Counter()
            live = live_before & effect.in_view
            self.pressures[ins.pc][self.effects.pressure(live)] += count
            self.live_slots[ins.pc] |= live

    def finish(self) -> Data:
        self.follow_the_rest()
        self.liveness.flush()
        pressure: list[Data] = [
            {"pc": pc, "max": max(seen), "mean": sum(n * c for n, c in seen.items()) / seen.total()}
            for pc, seen in sorted(self.pressures.items())
        ]
        for entry in pressure if self.live else ():
            slots = slots_in(self.live_slots[entry["pc"]])
            entry["live"] = sorted({self.effects.names[slot] for slot in slots})
        peak = None
        if pressure:
            pc = min(self.pressures, key=lambda pc: (-max(self.pressures[pc]), pc))
            peak = {**site(self.instructions[pc]), "pressure": max(self.pressures[pc])}
        definitions = self.definitions()
        return {
            "registers": self.registers(definitions),
            "peak": peak,
            "pressure": pressure,
            "definitions": definitions,
            "edges": self.edges(),
        }

    def definitions(self) -> list[Data]:
        found = self.lifetimes
        entries = [
            {
                **site(ins),
                "register": register,
                "executed": found.values[n],
                "total_lifetime": found.total[n],
                "max_lifetime": found.longest[n],
            }
            for n, (ins, register) in found.sites.items()
            if found.values[n]
        ]
        return sorted(entries, key=lambda entry: (entry["pc"], entry["register"]))

    def registers(self, definitions: list[Data]) -> dict[str, Data]:
        registers = {}
        for name in self.architecture.registers:
            own = [entry for entry in definitions if entry["register"] == name]
            count = sum(entry["executed"] for entry in own)
            if count or self.uses[name]:
                registers[name] = {
                    "definitions": count,
                    "uses": self.uses[name],
                    "mean_lifetime": sum(entry["total_lifetime"] for entry in own) / (count or 1),
                    "max_lifetime": max((entry["max_lifetime"] for entry in own), default=0),
                }
        return registers

    def edges(self) -> list[Data]:
        sites = self.lifetimes.sites
        edges = sorted(
            (sites[writer][0].pc, sites[reader][0].pc, sites[writer][1], count)
            for (writer, reader), count in self.lifetimes.edges.items()
        )
        return [dict(zip(("def", "use", "register", "count"), e, strict=True)) for e in edges]

    def render(self, result: Data) -> str:
        if not (peak := result["peak"]):
            return "nothing ran"
        registers = ([name, *life.values()] for name, life in result["registers"].items())
        longest = (
            [entry["max_lifetime"], entry["executed"], entry["register"], *site_cells(entry)]
            for entry in sorted(result["definitions"], key=lambda entry: -entry["max_lifetime"])
        )
        return paragraphs(
            f"peak pressure {peak['pressure']}, at {'  '.join(site_cells(peak))}\n"
            f"{len(result['edges']):,} def-use edges; lifetimes are in instructions",
            top_table(["register", "definitions", "uses", "mean life", "max life"], registers, 0),
            top_table(["max life", "executed", "register", *SITE_HEADINGS], longest, self.top),
        )
