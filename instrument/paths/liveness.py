"""Which slots hold a value that the path goes on to read.

That depends on the future, so each piece of the path is walked backwards, and what it leaves
open waits for the pieces that follow. Steps are only counted, by what is live after them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from emu.instrument.image import Instruction
from emu.instrument.paths.analysis import Analysis
from emu.instrument.paths.automaton import Automaton
from emu.instrument.paths.effects import EVERYTHING, Effect, Steps
from emu.instrument.tool import Tool

_MOST_SETTLED = 1 << 17


class _Summary(NamedTuple):
    reads: int  # before any overwrite
    ends: int
    wanted: int  # slots whose liveness after the step matters


class _After(NamedTuple):
    step: int | None
    live: int
    open: int  # slots that the rest of the piece neither reads nor overwrites


class _Liveness(Analysis):
    """A `cautious` analysis takes it that an unknown instruction, or whatever would have followed
    a fault, reads everything."""

    def __init__(self, tool: Tool, cautious: bool) -> None:
        self._path, self._cautious = Steps.of(tool, self._follow), cautious
        super().__init__(tool)
        self._summary = cache(self._summarise)
        self._automaton = Automaton(lambda after, step: _After(step, *self._before(after)))
        # How often each step ran with each set of live slots, by the slots that are still open.
        self._counts: defaultdict[int, Counter[tuple[int, int]]] = defaultdict(Counter)

    def _wanted(self, effect: Effect) -> int:
        """The slots that `_count` looks at."""
        raise NotImplementedError

    def _count(self, effect: Effect, live_before: int, live_after: int, times: int) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        self._flush()

    def _follow(self, steps: Sequence[int], times: int) -> None:
        nodes = self._automaton.run(_After(None, 0, EVERYTHING), reversed(steps))
        self._settle(*self._before(nodes[-1].state))
        for node, count in Counter(nodes).items():
            step, live, still_open = node.state
            assert step is not None
            wanted = self._summary(step).wanted
            self._counts[still_open & wanted][step, live & wanted] += count * times
        if len(self._counts[0]) > _MOST_SETTLED:
            self._flush()

    def _flush(self) -> None:
        """Hand over all that is settled, which is everything once an invocation has ended."""
        for (step, live), count in self._counts.pop(0, Counter()).items():
            for effect, before, after in self._backwards(step, live):
                self._count(effect, before, after, count)

    def _settle(self, live: int, still_open: int) -> None:
        """Apply what is known at the start of a piece to the earlier ones."""
        for was_open in [mask for mask in self._counts if mask & ~still_open]:
            counts, found_live = self._counts[was_open & still_open], was_open & live
            for (step, known_live), count in self._counts.pop(was_open).items():
                counts[step, known_live | found_live] += count

    def _before(self, after: _After) -> tuple[int, int]:
        if after.step is None:
            return after.live, after.open
        reads, ends, _ = self._summary(after.step)
        return after.live & ~ends | reads, after.open & ~(reads | ends)

    def _summarise(self, step: int) -> _Summary:
        reads = ends = wanted = 0
        for effect, before, _ in self._backwards(step, 0):
            wanted |= self._wanted(effect) & ~(reads | ends)
            reads, ends = before, ends | effect.ends
        return _Summary(reads, ends, wanted)

    def _backwards(self, step: int, live: int) -> Iterator[tuple[Effect, int, int]]:
        for effect in reversed(self._path.effects.steps[step]):
            after, live = live, live & ~effect.ends | effect.reads
            if self._cautious and effect.may_read_anything:
                live = EVERYTHING
            yield effect, live, after


class Write(NamedTuple):
    ins: Instruction
    register: str
    executed: int
    dead: int  # how many of those times nothing read it


class RegisterWrites(_Liveness):
    """Each instruction's write of each register. Special ones count only with `flags`."""

    def __init__(self, tool: Tool, flags: bool = False) -> None:
        super().__init__(tool, cautious=True)
        self._flags, self._instructions = flags, dict[int, Instruction]()
        self._executed, self._dead = Counter[tuple[int, str]](), Counter[tuple[int, str]]()

    def __iter__(self) -> Iterator[Write]:
        for (pc, register), executed in self._executed.items():
            yield Write(self._instructions[pc], register, executed, self._dead[pc, register])

    def on_ins(self, ins: Instruction) -> None:
        self._instructions[ins.pc] = ins

    def _wanted(self, effect: Effect) -> int:
        return effect.writes if self._flags else effect.writes & effect.in_view

    def _count(self, effect: Effect, live_before: int, live_after: int, times: int) -> None:
        for slot, register in self._path.effects.named(self._wanted(effect)):
            assert effect.ins
            self._executed[effect.ins.pc, register] += times
            if not live_after >> slot & 1:
                self._dead[effect.ins.pc, register] += times


class Live(NamedTuple):
    """Just before an instruction."""

    ins: Instruction
    pressures: Counter[int]  # how often each number of registers was live
    registers: frozenset[str]  # those that ever were


class LiveRegisters(_Liveness):
    """What was live at each instruction that ran, in address order."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool, cautious=False)
        self.uses: Counter[str] = Counter()  # how often each register was read
        self._pressures: dict[int, tuple[Instruction, Counter[int]]] = {}  # by pc
        self._ever_live: defaultdict[int, int] = defaultdict(int)

    def __iter__(self) -> Iterator[Live]:
        names = cache(lambda slots: frozenset(name for _, name in self._path.effects.named(slots)))
        for pc in sorted(self._pressures):
            yield Live(*self._pressures[pc], names(self._ever_live[pc]))

    def _wanted(self, effect: Effect) -> int:
        return effect.in_view

    def _count(self, effect: Effect, live_before: int, live_after: int, times: int) -> None:
        effects = self._path.effects
        for _, register in effects.named(effect.reads):
            self.uses[register] += times
        if effect.begins and (ins := effect.ins):
            if ins.pc not in self._pressures:
                self._pressures[ins.pc] = ins, Counter()
            live = live_before & effect.in_view
            self._pressures[ins.pc][1][effects.pressure(live)] += times
            self._ever_live[ins.pc] |= live
