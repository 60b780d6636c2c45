"""The lives of values in registers."""

from collections import defaultdict
from operator import itemgetter, mul

from emu import (
    Data,
    Image,
    Lifetimes,
    LiveRegisters,
    Tool,
    paragraphs,
    site,
    site_table,
    top_table,
    where,
)


class RegLife(Tool):
    """Measure registers' definitions, uses and lifetimes, register pressure and def-use edges.

    live: name the live registers at each instruction too
    top: rows in each table of the report; 0 for all
    """

    def __init__(self, live: bool = False, top: int = 20) -> None:
        self.names_live, self.top = live, top
        self.lifetimes, self.live = Lifetimes(self), LiveRegisters(self)
        self.names: tuple[str, ...] = ()

    def on_image(self, image: Image) -> None:
        self.names = image.architecture.registers

    def finish(self) -> Data:
        pressure, peak = list[Data](), None
        for ins, seen, registers in self.live:
            most, mean = max(seen), sum(map(mul, seen, seen.values())) / sum(seen.values())
            pressure.append(entry := {"pc": ins.pc, "max": most, "mean": mean})
            if self.names_live:
                entry["live"] = sorted(registers)
            if not peak or most > peak[1]:
                peak = ins, most
        definitions = [
            {
                **site(ins),
                "register": register,
                "executed": executed,
                "total_lifetime": total,
                "max_lifetime": longest,
            }
            for ins, register, executed, total, longest in self.lifetimes.definitions()
        ]
        definitions.sort(key=itemgetter("pc", "register"))
        edges = [
            (d.pc, use.pc, name, times) for d, use, name, times in self.lifetimes.dependences()
        ]
        edges.sort()
        return {
            "registers": self.registers(definitions),
            "peak": peak and {**site(peak[0]), "pressure": peak[1]},
            "pressure": pressure,
            "definitions": definitions,
            "edges": [
                {"def": definition, "use": use, "register": register, "count": count}
                for definition, use, register, count in edges
            ],
        }

    def registers(self, definitions: list[Data]) -> dict[str, Data]:
        registers, by_name = {}, defaultdict(list)
        for entry in definitions:
            by_name[entry["register"]].append(entry)
        for name in self.names:
            own = by_name[name]
            count = sum(entry["executed"] for entry in own)
            if count or self.live.uses[name]:
                registers[name] = {
                    "definitions": count,
                    "uses": self.live.uses[name],
                    "mean_lifetime": sum(entry["total_lifetime"] for entry in own) / (count or 1),
                    "max_lifetime": max((entry["max_lifetime"] for entry in own), default=0),
                }
        return registers

    def render(self, result: Data) -> str:
        if not (peak := result["peak"]):
            return "nothing ran"
        registers = ([name, *life.values()] for name, life in result["registers"].items())
        longest = (
            [entry["max_lifetime"], entry["executed"], entry["register"], entry]
            for entry in sorted(result["definitions"], key=lambda entry: -entry["max_lifetime"])
        )
        return paragraphs(
            f"peak pressure {peak['pressure']}, at {peak['pc']:#x}  {peak['text'].expandtabs(1)}  "
            f"{where(peak)}\n"
            f"{len(result['edges']):,} def-use edges; lifetimes are in instructions",
            top_table(["register", "definitions", "uses", "mean life", "max life"], registers, 0),
            site_table(["max life", "executed", "register"], longest, self.top),
        )
