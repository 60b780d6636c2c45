"""Dead writes to registers, and register pressure."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

from emu.instrument.args import WORD_MASK
from emu.instrument.image import Image, Instruction, Routine
from emu.instrument.paths.analysis import Analysis, shared
from emu.instrument.paths.backwards import Backwards, Masks, Tally, Waiting
from emu.instrument.paths.effects import Effects, Shape, slots_in
from emu.instrument.paths.steps import Steps
from emu.instrument.paths.tokens import Lane
from emu.instrument.tool import Tool
from emu.jit import Array, array, compiled, u64

_PRESSURE, _EVER_LIVE = range(2)


class _Liveness(Analysis):
    def __init__(self, tool: Tool) -> None:
        self._path = shared(Steps, tool)
        self._path.followers.append(self._follow)
        super().__init__(tool)
        self._waiting: defaultdict[Lane, Waiting] = defaultdict(Waiting)

    def _start(self, effects: Effects) -> Backwards:
        raise NotImplementedError

    def on_image(self, image: Image) -> None:
        if not hasattr(self, "_backwards"):
            self._backwards = self._start(self._path.effects)

    def finish(self) -> None:
        while self._waiting:
            self._backwards.flush(self._waiting.popitem()[1])

    def _follow(self, steps: memoryview, times: int, lane: Lane) -> None:
        self._backwards.follow(steps, times, self._waiting[lane])
        if lane.is_over:
            self._backwards.flush(self._waiting.pop(lane))


class Write(NamedTuple):
    ins: Instruction
    register: str
    executed: int
    dead: int  # how many of those times nothing read it


class _Unread(Backwards):
    """A tally counts the times that, in one word of slots, just these writes were dead."""

    def __init__(self, effects: Effects, flags: bool) -> None:
        super().__init__(effects, cautious=True)
        self._flags = flags

    def wanted(self, shape: Shape) -> int:
        return shape.writes if self._flags else shape.writes & shape.in_view

    @compiled
    def tally(self, effect: u64, masks: u64, times: u64) -> None:
        for word in range(self.width):
            dead = Masks.at(masks + Masks.SIZE * word).wanted & ~self.live[word]
            if dead:
                Tally.at(self.tallies.find(effect, word, dead)).value += times


class RegisterWrites(_Liveness):
    """Each instruction's write of each register. Special ones count only with `flags`."""

    def __init__(self, tool: Tool, flags: bool = False) -> None:
        super().__init__(tool)
        self._flags = flags

    def _start(self, effects: Effects) -> Backwards:
        return _Unread(effects, self._flags)

    def __iter__(self) -> Iterator[Write]:
        effects, names = self._path.effects, self._path.effects.names
        executed = defaultdict[tuple[Instruction | None, str], int](int)
        dead = executed.copy()
        wanted = [slots_in(self._backwards.wanted(shape)) for shape in effects.shapes]
        for ins, shape, times in self._path.executed():
            for slot in wanted[shape]:
                executed[ins, names[slot]] += times
        for effect, word, slots, times in self._backwards.tallies.tuples():
            for slot in slots_in(slots << 64 * word):
                dead[effects.instructions[effect], names[slot]] += times
        for (ins, register), times in executed.items():
            assert ins
            yield Write(ins, register, times, dead.get((ins, register), 0))


class Live(NamedTuple):
    """Just before an instruction."""

    ins: Instruction
    pressures: Counter[int]  # how often each number of registers was live
    registers: frozenset[str]  # those that ever were


class _Pressure(Backwards):
    """Tallies count an effect's times at each pressure, and gather each word of what was live."""

    _low_halves: Array[u64]

    def __init__(self, effects: Effects) -> None:
        super().__init__(effects, cautious=False)
        self._low_halves = array(u64, effects.low_halves.bit_length() // 64 + 1)
        for word in range(len(self._low_halves)):
            self._low_halves[word] = effects.low_halves >> 64 * word & WORD_MASK

    def wanted(self, shape: Shape) -> int:
        return shape.in_view if shape.begins else 0

    @compiled
    def tally(self, effect: u64, masks: u64, times: u64) -> None:
        pressure = 0
        for word in range(self.width):
            own = Masks.at(masks + Masks.SIZE * word)
            live = (self.live[word] & ~own.ends | own.reads) & own.wanted
            if live:
                Tally.at(self.tallies.find(effect, _EVER_LIVE, word)).value |= live
                pressure += live.bit_count()
                if word < len(self._low_halves):
                    pressure -= (live & live >> 1 & self._low_halves[word]).bit_count()
        Tally.at(self.tallies.find(effect, _PRESSURE, pressure)).value += times


class LiveRegisters(_Liveness):
    """What was live at each instruction that ran, in address order."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self.uses: Counter[str] = Counter()  # how often each register was read

    def _start(self, effects: Effects) -> Backwards:
        return _Pressure(effects)

    def finish(self) -> None:
        super().finish()
        effects = self._path.effects
        by_shape = [0] * len(effects.shapes)
        for _, number, times in self._path.executed():
            by_shape[number] += times
        self.uses.clear()
        for shape, times in zip(effects.shapes, by_shape, strict=True):
            for slot in slots_in(shape.reads):
                self.uses[effects.names[slot]] += times

    def __iter__(self) -> Iterator[Live]:
        return self.within(None)

    def peak(self) -> tuple[int, Instruction] | None:
        """The highest pressure, and the first instruction that had it."""
        begun = self._begun(None)
        most, found = 0, list[Instruction]()
        for effect, kind, pressure, _ in self._backwards.tallies.tuples():
            if kind == _PRESSURE and pressure >= most and (ins := begun[effect]):
                most, found = pressure, found if pressure == most else []
                found.append(ins)
        return (most, min(found, key=attrgetter("pc"))) if found else None

    def _begun(self, routines: Container[Routine] | None) -> list[Instruction | None]:
        """The instruction that each effect begins, if any."""
        effects = self._path.effects
        begins = [shape.begins for shape in effects.shapes]
        return [
            ins if ins and begins[shape] and (routines is None or ins.routine in routines) else None
            for ins, shape in zip(effects.instructions, effects.shape_numbers, strict=True)
        ]

    def within(self, routines: Container[Routine] | None) -> Iterator[Live]:
        effects, begun = self._path.effects, self._begun(routines)
        names = cache(lambda slots: frozenset(effects.names[slot] for slot in slots_in(slots)))
        empty = partial(Counter.__new__, Counter)  # several times quicker than Counter()
        pressures = defaultdict[Instruction, Counter[int]](empty)
        ever_live = defaultdict[Instruction, int](int)
        for effect, kind, detail, value in self._backwards.tallies.tuples():
            if ins := begun[effect]:
                if kind == _EVER_LIVE:
                    ever_live[ins] |= value << 64 * detail
                else:
                    seen = pressures[ins]
                    seen[detail] = seen.get(detail, 0) + value
        for ins in sorted(pressures, key=attrgetter("pc")):
            yield Live(ins, pressures.pop(ins), names(ever_live[ins]))
