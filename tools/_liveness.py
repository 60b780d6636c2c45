"""Which slots hold a value that the path goes on to read.

That depends on the future, so each piece of the path is walked backwards, and what it leaves
open waits for the pieces that follow. Steps are only counted, by what is live after them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from emu.tools._automaton import Automaton
from emu.tools._effects import EVERYTHING, Effect, Step

# Takes an effect, the slots that are live before and after it, and how often that was so.
Consumer = Callable[[Effect, int, int, int], None]

_MOST_SETTLED = 1 << 17


class _Summary(NamedTuple):
    reads: int  # before any overwrite
    ends: int
    wanted: int  # slots whose liveness after the step matters to the consumer


class _After(NamedTuple):
    step: int | None
    live: int
    open: int  # slots that the rest of the piece neither reads nor overwrites


class Liveness:
    """`wanted` gives the slots that the consumer looks at. A `cautious` analysis takes it that
    an unknown instruction, or whatever would have followed a fault, reads everything."""

    def __init__(
        self,
        steps: Sequence[Step],
        consumer: Consumer,
        wanted: Callable[[Effect], int],
        *,
        cautious: bool,
    ) -> None:
        self._steps, self._consumer, self._wanted = steps, consumer, wanted
        self._cautious = cautious
        self._summary = cache(self._summarise)
        self._automaton = Automaton(lambda after, step: _After(step, *self._before(after)))
        # How often each step ran with each set of live slots, by the slots that are still open.
        self._counts: defaultdict[int, Counter[tuple[int, int]]] = defaultdict(Counter)

    def follow(self, steps: Sequence[int], times: int) -> None:
        nodes = self._automaton.run(_After(None, 0, EVERYTHING), reversed(steps))
        self._settle(*self._before(nodes[-1].state))
        for node, count in Counter(nodes).items():
            step, live, still_open = node.state
            assert step is not None
            wanted = self._summary(step).wanted
            self._counts[still_open & wanted][step, live & wanted] += count * times
        if len(self._counts[0]) > _MOST_SETTLED:
            self.flush()

    def flush(self) -> None:
        """Hand over all that is settled, which is everything once an invocation has ended."""
        for (step, live), count in self._counts.pop(0, Counter()).items():
            for effect, before, after in self._backwards(step, live):
                self._consumer(effect, before, after, count)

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
        for effect in reversed(self._steps[step]):
            after, live = live, live & ~effect.ends | effect.reads
            if self._cautious and effect.may_read_anything:
                live = EVERYTHING
            yield effect, live, after
