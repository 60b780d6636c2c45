"""Keeping each SIMD group's path whole, for tools that only follow control flow.

The groups of a threadgroup take turns from barrier to barrier. Probes that ask for no values are
therefore logged, and fire group by group once the threadgroup has ended.
"""

from collections import defaultdict
from typing import Any

import numpy

from emu.instrument.args import Arg, ArgKind, evaluate
from emu.instrument.probes import Count, Place, Probe, ProbeTable, Record
from emu.instrument.storage import Buffer, Rows

_Firing = tuple[Probe, tuple[Any, ...]]


def _sink(probe: Probe) -> object:
    """Probes with one sink keep their order: those of a buffer, or a tool's calls."""
    return probe.buffer if isinstance(probe, Record) else probe.rank


class PathLog:
    """`probes` is what to run in the place of the table that it is given."""

    def __init__(self, table: ProbeTable) -> None:
        self.probes, self._log = ProbeTable(), Buffer(self._take)
        self.probes.edits = table.edits
        self._log.shape(("threadgroup", "group", "site"))
        self._sites: list[list[Probe]] = []
        self._held: list[Rows] = []
        placed = [(p, pc, some) for p in Place for pc, some in table.by_place[p].items()]
        prompt = [p for *_, some in placed for p in some if not p.kinds <= {ArgKind.PC}]
        self._prompt = {_sink(probe) for probe in prompt} | {probe.rank for probe in prompt}
        for place, pc, some in placed:
            self.probes.by_place[place][pc] = self._split(some)

    def _split(self, probes: list[Probe]) -> list[Probe]:
        later = [p for p in probes if not isinstance(p, Count) and _sink(p) not in self._prompt]
        now = [probe for probe in probes if probe not in later]
        if later:
            self._sites.append(later)
            site = Arg.PC + (len(self._sites) - 1 << 32)
            now.append(Record(self._log, (Arg.THREADGROUP, Arg.SIMD_GROUP, site), None))
        return now

    def _take(self, rows: Rows) -> None:
        """The newest threadgroup may still be running."""
        newest = int(numpy.searchsorted(rows["threadgroup"], rows["threadgroup"][-1]))
        if newest or (self._held and self._held[-1]["threadgroup"][-1] != rows["threadgroup"][0]):
            self._fire([*self._held, rows[:newest]], None)
            self._held = []
        self._held.append(rows[newest:])

    def flush(self, last_group: int | None = None) -> None:
        """A group that was cut short goes last, as the end of the run."""
        self._log.drain()
        held, self._held = self._held, []
        if held:
            self._fire(held, last_group)

    def _fire(self, pieces: list[Rows], last_group: int | None) -> None:
        rows = numpy.concatenate(pieces)
        order = numpy.lexsort((rows["group"], rows["group"] == last_group, rows["threadgroup"]))
        distinct, path = numpy.unique(rows["site"][order], return_inverse=True)
        calls: dict[int, list[_Firing]] = defaultdict(list)
        records: dict[Buffer, list[tuple[int, tuple[Any, ...]]]] = defaultdict(list)
        for number, site in enumerate(distinct.tolist()):
            for probe, values in self._firings(site):
                if isinstance(probe, Record):
                    records[probe.buffer].append((number, values))
                else:
                    calls[number].append((probe, values))
        for buffer, made in records.items():
            _append(buffer, made, path, len(distinct))
        for number in path.tolist() if calls else ():
            for probe, values in calls[number]:
                probe.act(*values)

    def _firings(self, site: int) -> list[_Firing]:
        def read(arg: Arg) -> int:
            return site & 0xFFFFFFFF

        probes = (p for p in self._sites[site >> 32] if p.when is None or evaluate(p.when, read))
        return [(probe, tuple(evaluate(arg, read) for arg in probe.args)) for probe in probes]


def _append(
    buffer: Buffer, made: list[tuple[int, tuple[Any, ...]]], path: Rows, sites: int
) -> None:
    """`made` has the rows of each site, in the order of the sites."""
    table = numpy.array([row for _, row in made], numpy.uint64)
    counts = numpy.bincount([number for number, _ in made], minlength=sites)
    each = counts[path]
    firsts = (counts.cumsum() - counts)[path] - (each.cumsum() - each)
    rows = table[numpy.repeat(firsts, each) + numpy.arange(each.sum())]
    for start in range(0, len(rows), buffer.capacity):
        buffer.drain()
        words = rows[start : start + buffer.capacity].reshape(-1)
        numpy.asarray(buffer.words)[: 1 + len(words)] = numpy.insert(words, 0, len(words))
    buffer.drain()
