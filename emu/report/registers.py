"""What a report shows of registers. It reads the analyses, since tools' results are large."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

from emu.instrument.image import Routine
from emu.instrument.paths.lifetimes import Lifetimes
from emu.instrument.paths.liveness import LiveRegisters, RegisterWrites, Write
from emu.instrument.paths.table import in_rows
from emu.instrument.results import Data, site
from emu.instrument.tool import Tool


class RegisterTool(Tool):
    """Its result has the totals of `deadwrites` and the peak of `reglife`."""

    def __init__(self) -> None:
        self._writes, self._lifetimes = RegisterWrites(self), Lifetimes(self)
        self._live, self.found = LiveRegisters(self), Registers()

    def finish(self) -> Data:
        found, writes = self.found, 0
        for write in self._writes:
            writes += write.executed
            if write.dead:
                found.dead.append(write)
        found.dead.sort(key=lambda write: (-write.dead, write.ins.pc, write.register))
        for write in found.dead:
            found.dead_in[write.ins.routine].append(write)
        peak = self._live.peak()
        return {
            "writes": writes,
            "dead": sum(write.dead for write in found.dead),
            "peak": peak and {**site(peak[1]), "pressure": peak[0]},
        }

    def in_detail(self, routines: Container[Routine]) -> "Registers":
        """Lifetimes are gathered only where the page has a listing to show them in."""
        found = self.found
        for dependence in self._lifetimes.dependences(routines):
            found.uses[dependence.use.routine] += dependence
        for ins, register, _, _, longest in self._lifetimes.definitions(routines):
            found.definitions[ins.routine] += ins.pc, register, longest
        for ins, pressures, registers in self._live.within(routines):
            found.pressures[ins.routine] += ins.pc, max(pressures), registers
        return found


class Registers:
    def __init__(self) -> None:
        self.dead: list[Write] = []  # the commonest first
        self.dead_in: dict[Routine, list[Write]] = defaultdict(list)
        # Each of these has its rows end to end, which takes a third of the memory.
        self.pressures: dict[Routine, list[Any]] = defaultdict(list)
        self.definitions: dict[Routine, list[Any]] = defaultdict(list)
        self.uses: dict[Routine, list[Any]] = defaultdict(list)

    def describe(self, routine: Routine) -> Data:
        """For the page's scripts, by each instruction's position."""
        places = {ins.pc: n for n, ins in enumerate(routine.instructions)}
        dead = defaultdict(list)
        for ins, register, executed, times in self.dead_in.get(routine, ()):
            if ins.pc in places:
                dead[places[ins.pc]].append((register, times, executed))
        if routine not in self.pressures:
            return {"dead": dead}
        pressure = [0] * len(places)
        lanes: dict[str, Data] = defaultdict(lambda: {"live": [], "writes": [], "reads": []})
        rows = in_rows(self.pressures[routine], 3)
        live = [(places[pc], most, names) for pc, most, names in rows if pc in places]
        for n, most, _ in live:
            pressure[n] = most
        for register, start, end in _spans([(n, registers) for n, _, registers in live]):
            lanes[register]["live"].append((start, end))
        for pc, register, longest in in_rows(self.definitions[routine], 3):
            if pc in places:
                lanes[register]["writes"].append((places[pc], longest))
        for definition, use, register, times in in_rows(self.uses[routine], 4):
            if use.pc in places:
                # A partial write keeps the old value's other bits, which is no read of it.
                merges = int(register not in use.reads)
                read = places[use.pc], definition.pc - routine.pc, times, merges
                lanes[register]["reads"].append(read)
        names = [name for name in routine.image.architecture.registers if name in lanes]
        return {
            "dead": dead,
            "pressure": pressure,
            "lanes": [
                {"register": name, **{key: sorted(rows) for key, rows in lanes[name].items()}}
                for name in names
            ],
        }


def _spans(live: Sequence[tuple[int, frozenset[str]]]) -> Iterator[tuple[str, int, int]]:
    """Each register's stretches of positions, from what is live at each of these."""
    starts: dict[str, int] = {}
    end, before = 0, frozenset[str]()
    for n, registers in (*live, (-1, frozenset[str]())):
        kept = before & registers if n == end else frozenset()
        for register in before - kept:
            yield register, starts[register], end
        for register in registers - kept:
            starts[register] = n
        end, before = n + 1, registers
