"""What a report shows of registers. It reads the analyses, since tools' results are large."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from emu.instrument.image import Instruction, Routine
from emu.instrument.paths.lifetimes import Definition, Dependence, Lifetimes
from emu.instrument.paths.liveness import LiveRegisters, RegisterWrites, Write
from emu.instrument.results import Data, site
from emu.instrument.tool import Tool


class Registers(Tool):
    """Its result has the totals of `deadwrites` and the peak of `reglife`."""

    def __init__(self) -> None:
        self._writes, self._lifetimes = RegisterWrites(self), Lifetimes(self)
        self._live = LiveRegisters(self)
        self.dead: list[Write] = []  # the commonest first
        self._dead: dict[Routine, list[Write]] = defaultdict(list)
        self._pressures: dict[Routine, list[tuple[int, int, frozenset[str]]]] = defaultdict(list)
        self._definitions: dict[Routine, list[Definition]] = defaultdict(list)
        self._uses: dict[Routine, list[Dependence]] = defaultdict(list)

    def finish(self) -> Data:
        writes = 0
        for write in self._writes:
            writes += write.executed
            if write.dead:
                self.dead.append(write)
        self.dead.sort(key=lambda write: (-write.dead, write.ins.pc, write.register))
        for write in self.dead:
            self._dead[write.ins.routine].append(write)
        peak: tuple[int, Instruction] | None = None
        for ins, pressures, registers in self._live:
            most = max(pressures)
            self._pressures[ins.routine].append((ins.pc, most, registers))
            peak = peak if peak and peak[0] >= most else (most, ins)
        for definition in self._lifetimes.definitions():
            self._definitions[definition.ins.routine].append(definition)
        for dependence in self._lifetimes.dependences():
            self._uses[dependence.use.routine].append(dependence)
        return {
            "writes": writes,
            "dead": sum(write.dead for write in self.dead),
            "peak": peak and {**site(peak[1]), "pressure": peak[0]},
        }

    def describe(self, routine: Routine) -> Data:
        """For the page's scripts, by each instruction's position."""
        places = {ins.pc: n for n, ins in enumerate(routine.instructions)}
        dead = defaultdict(list)
        for ins, register, executed, times in self._dead.get(routine, ()):
            if ins.pc in places:
                dead[places[ins.pc]].append((register, times, executed))
        if routine not in self._pressures:
            return {"dead": dead}
        pressure = [0] * len(places)
        lanes: dict[str, Data] = defaultdict(lambda: {"live": [], "writes": [], "reads": []})
        live = [(places[at[0]], *at[1:]) for at in self._pressures[routine] if at[0] in places]
        for n, most, _ in live:
            pressure[n] = most
        for register, start, end in _spans([(n, registers) for n, _, registers in live]):
            lanes[register]["live"].append((start, end))
        for ins, register, _, _, longest in self._definitions.get(routine, ()):
            if ins.pc in places:
                lanes[register]["writes"].append((places[ins.pc], longest))
        for definition, use, register, times in self._uses.get(routine, ()):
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
