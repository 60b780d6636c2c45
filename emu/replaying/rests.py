"""Checkpoints within invocations: how far apart they are, and which go when there are too many."""

from bisect import bisect_right
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

MOST_RESTS = 256
MAX_REST_BYTES = 256 << 20  # with the guest's own memory, unless that alone is about as large
LEAST_GAP, USUAL_GAP = 1 << 15, 1 << 21  # instructions
_EARLY_SHARE = 16  # at its start, a program runs new code, which is slow

Moment = tuple[int, int]  # an invocation, and how many instructions it has run


class Rest(NamedTuple):
    moment: Moment
    rewind: Callable[[], None]
    cost: int  # of running to it from the one before, as a gap; an early one's is high
    footprint: int  # of that


class Rests:
    def __init__(self, is_over_limit: Callable[[], bool]) -> None:
        self._rests: list[Rest] = []
        self._is_over_limit, self._least_gap = is_over_limit, 0

    @property
    def last(self) -> Moment:
        return self._rests[-1].moment if self._rests else (-1, 0)

    def latest(self, moment: Moment) -> Rest | None:
        """At or before it."""
        index = bisect_right(self._rests, moment, key=attrgetter("moment"))
        return self._rests[index - 1] if index else None

    def following(self, moment: Moment) -> Rest | None:
        index = bisect_right(self._rests, moment, key=attrgetter("moment"))
        return self._rests[index] if index < len(self._rests) else None

    def gap(self, instructions: int) -> int:
        """To the next, from one that is so far into its invocation."""
        return max(min(instructions // _EARLY_SHARE, USUAL_GAP), LEAST_GAP, self._least_gap)

    def add(self, moment: Moment, rewind: Callable[[], None], footprint: int) -> None:
        """After all the others."""
        self._rests.append(Rest(moment, rewind, max(USUAL_GAP, self._least_gap), footprint))
        if len(self._rests) > MOST_RESTS:
            self._drop_one()
        while len(self._rests) > 2 and self._is_over_limit():
            for _ in range(len(self._rests) // 8 or 1):
                self._drop_one()

    def _drop_one(self) -> None:
        """That which leaves the shortest gap. Later ones then come about as far apart."""
        rests = self._rests
        cost, index = min((rests[n].cost + rests[n + 1].cost, n) for n in range(1, len(rests) - 1))
        footprint = rests.pop(index).footprint | rests[index].footprint
        rests[index] = rests[index]._replace(cost=cost, footprint=footprint)
        self._least_gap = max(self._least_gap, cost // 2)
