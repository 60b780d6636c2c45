"""How cost is spread over invocations, in memory that does not grow with their number."""

import heapq
from itertools import accumulate
from typing import NamedTuple

import numpy

from emu.instrument.runs import Runs
from emu.instrument.tool import Tool

DEAREST, MOST_BARS = 10, 60
_MOST_BUCKETS = 4096


class Invocation(NamedTuple):
    cost: int
    number: int


class Bucket(NamedTuple):
    invocations: int
    dearest: Invocation

    def plus(self, other: "Bucket | None") -> "Bucket":
        if other is None:
            return self
        dearest = min(self.dearest, other.dearest, key=_dearest_first)
        return Bucket(self.invocations + other.invocations, dearest)


class Bar(NamedTuple):
    low: int
    high: int
    bucket: Bucket | None


class CostSpread(Tool):
    """A bucket holds one cost, until there are too many; then all are made twice as wide."""

    def __init__(self) -> None:
        self.invocations = self.total = self.least = 0
        self.dearest: list[Invocation] = []
        self._buckets: dict[int, Bucket] = {}
        self._shift = 0

    def on_runs(self, runs: Runs) -> None:
        costs = numpy.asarray(runs.instructions, numpy.int64)
        values, firsts, counts = numpy.unique(costs, return_index=True, return_counts=True)
        self.least = min(self.least, int(values[0])) if self.invocations else int(values[0])
        self.invocations += len(costs)
        self.total += int(costs.sum())
        places = numpy.argsort(-costs, kind="stable")[:DEAREST].tolist()
        found = [Invocation(int(costs[n]), runs.first + n) for n in places]
        self.dearest = heapq.nsmallest(DEAREST, self.dearest + found, key=_dearest_first)
        for cost, n, count in zip(values.tolist(), firsts.tolist(), counts.tolist(), strict=True):
            _add(
                self._buckets, cost >> self._shift, Bucket(count, Invocation(cost, runs.first + n))
            )
        while len(self._buckets) > _MOST_BUCKETS:
            self._buckets, self._shift = self._merged(0, 2), self._shift + 1

    @property
    def most(self) -> int:
        return self.dearest[0].cost if self.dearest else 0

    @property
    def is_exact(self) -> bool:
        """Whether percentiles are. If not, they are rounded up to the top of a bucket."""
        return self._shift == 0

    def percentile(self, percent: int) -> int:
        """The least cost that this share of the invocations stayed within."""
        buckets = [self._buckets[key] for key in sorted(self._buckets)]
        for bucket, within in zip(buckets, accumulate(b.invocations for b in buckets), strict=True):
            if 100 * within >= percent * self.invocations:
                return bucket.dearest.cost
        return 0

    def bars(self) -> list[Bar]:
        """Equal ranges of cost, from the cheapest invocation to the dearest."""
        if not self._buckets:
            return []
        first = min(self._buckets)
        keys_a_bar = (max(self._buckets) - first) // MOST_BARS + 1
        merged, width = self._merged(first, keys_a_bar), keys_a_bar << self._shift
        lows = ((first << self._shift) + n * width for n in range(max(merged) + 1))
        return [Bar(low, low + width - 1, merged.get(n)) for n, low in enumerate(lows)]

    def _merged(self, first: int, keys: int) -> dict[int, Bucket]:
        merged: dict[int, Bucket] = {}
        for key, bucket in self._buckets.items():
            _add(merged, (key - first) // keys, bucket)
        return merged


def _add(buckets: dict[int, Bucket], key: int, bucket: Bucket) -> None:
    buckets[key] = bucket.plus(buckets.get(key))


def _dearest_first(invocation: Invocation) -> tuple[int, int]:
    return -invocation.cost, invocation.number
