"""Dead writes to registers, and register pressure."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from emu.instrument.args import WORD_MASK
from emu.instrument.image import Image, Instruction
from emu.instrument.paths.analysis import Analysis, shared
from emu.instrument.paths.backwards import Backwards, Waiting
from emu.instrument.paths.effects import Effects, Shape, slots_in
from emu.instrument.paths.flat import lowest_slot
from emu.instrument.paths.steps import Steps
from emu.instrument.paths.table import Table
from emu.instrument.paths.tokens import Lane
from emu.instrument.tool import Tool
from emu.jit import Array, array, compiled, u64
from emu.jit.language.raw import Struct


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
            self.tallies = self._backwards.tallies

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


class _Written(Struct):
    site: u64
    register: u64
    unused: u64
    executed: u64
    dead: u64


class _Unread(Backwards):
    def __init__(self, effects: Effects, flags: bool) -> None:
        super().__init__(effects, cautious=True, tally=_Written)
        self._flags = flags

    def wanted(self, shape: Shape) -> int:
        return shape.writes if self._flags else shape.writes & shape.in_view

    @compiled
    def tally(self, effect: u64, times: u64) -> None:
        flat = self.flat
        for word in range(flat.width):
            slots = flat.masks(effect, word).wanted
            while slots:
                register = flat.register(lowest_slot(word, slots))
                written = _Written.at(self.tallies.find(flat.site(effect), register, 0))
                written.executed += times
                written.dead += 0 if self.live[word] & slots & -slots else times
                slots &= slots - 1


class RegisterWrites(_Liveness):
    """Each instruction's write of each register. Special ones count only with `flags`."""

    def __init__(self, tool: Tool, flags: bool = False) -> None:
        super().__init__(tool)
        self._flags = flags

    def _start(self, effects: Effects) -> Backwards:
        return _Unread(effects, self._flags)

    def __iter__(self) -> Iterator[Write]:
        code, names = self._path.effects.instructions(), self._path.effects.names
        return (
            Write(code[site], names[register], executed, dead)
            for site, register, _, executed, dead in self.tallies.tuples()
        )


class Live(NamedTuple):
    """Just before an instruction."""

    ins: Instruction
    pressures: Counter[int]  # how often each number of registers was live
    registers: frozenset[str]  # those that ever were


class _Seen(Struct):
    """An instruction's times at one pressure, and one word of the slots that were live then."""

    site: u64
    pressure: u64
    word: u64
    times: u64  # in word 0
    live: u64


class _Reads(Struct):
    slots: u64
    word: u64
    unused: u64
    times: u64


class _Pressure(Backwards):
    reads: Table
    _low_halves: Array[u64]

    def __init__(self, effects: Effects) -> None:
        super().__init__(effects, cautious=False, tally=_Seen)
        self.reads = Table(_Reads)
        self._low_halves = array(u64, effects.low_halves.bit_length() // 64 + 1)
        for word in range(len(self._low_halves)):
            self._low_halves[word] = effects.low_halves >> 64 * word & WORD_MASK

    def wanted(self, shape: Shape) -> int:
        return shape.in_view if shape.begins else 0

    @compiled
    def tally(self, effect: u64, times: u64) -> None:
        flat, pressure = self.flat, 0
        for word in range(flat.width):
            if flat.masks(effect, word).reads:
                _Reads.at(self.reads.find(flat.masks(effect, word).reads, word, 0)).times += times
            live = self._live_before(effect, word)
            pressure += live.bit_count()
            if word < len(self._low_halves):
                pressure -= (live & live >> 1 & self._low_halves[word]).bit_count()
        for word in range(flat.width if flat.masks(effect, 0).begins else 0):
            live = self._live_before(effect, word)
            if live or not word:
                seen = _Seen.at(self.tallies.find(flat.site(effect), pressure, word))
                seen.live |= live
                seen.times += 0 if word else times

    @compiled(inline=True)
    def _live_before(self, effect: u64, word: u64) -> u64:
        own = self.flat.masks(effect, word)
        return (self.live[word] & ~own.ends | own.reads) & own.wanted


class LiveRegisters(_Liveness):
    """What was live at each instruction that ran, in address order."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self.uses: Counter[str] = Counter()  # how often each register was read

    def _start(self, effects: Effects) -> Backwards:
        self._reads = (pressure := _Pressure(effects)).reads
        return pressure

    def finish(self) -> None:
        super().finish()
        self.uses.clear()
        for slots, word, _, times in self._reads.tuples():
            for slot in slots_in(slots << 64 * word):
                self.uses[self._path.effects.names[slot]] += times

    def __iter__(self) -> Iterator[Live]:
        effects, code = self._path.effects, self._path.effects.instructions()
        names = cache(lambda slots: frozenset(effects.names[slot] for slot in slots_in(slots)))
        empty = partial(Counter.__new__, Counter)  # several times quicker than Counter()
        pressures, ever_live = defaultdict[int, Counter[int]](empty), [0] * len(code)
        for site, pressure, word, times, live in self.tallies.tuples():
            ever_live[site] |= live << 64 * word
            if times:
                pressures[site][pressure] = times
        for site in sorted(sorted(pressures), key=lambda site: code[site].pc):
            yield Live(code[site], pressures.pop(site), names(ever_live[site]))
