"""Which definition each use reads, and how long values live, worked out in bulk with NumPy.

A piece of the path becomes a list of events, sorted by slot and then by time. An event that
*opens* (a write or a clobber) starts a value, and the reads up to the next one belong to it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy

from emu.instrument.image import Instruction
from emu.instrument.paths.analysis import Analysis
from emu.instrument.paths.effects import Step, Steps
from emu.instrument.storage import Rows
from emu.instrument.tool import Tool

# A site is the number of an instruction with a register. Time is in instructions.
_EVENT = numpy.dtype([("time", "i8"), ("site", "i4"), ("slot", "i2"), ("opens", "?")], align=True)
# Where a step's events are among all that are known, and how long it takes.
_STEP = numpy.dtype([("first", "i8"), ("events", "i8"), ("instructions", "i8")])
_TOTALS = numpy.dtype([("values", "i8"), ("lifetime", "i8"), ("longest", "i8")])

_NO_SITE = 0  # a clobber, or whatever a slot holds at the start
_MOST_EVENTS = 1 << 16  # at once, so that they stay in the processor's cache


class Definition(NamedTuple):
    ins: Instruction
    register: str
    executed: int
    total_lifetime: int
    max_lifetime: int


class Dependence(NamedTuple):
    definition: Instruction
    use: Instruction
    register: str
    times: int


class Lifetimes(Analysis):
    """How long the value of each write to a register lived, and what read it."""

    def __init__(self, tool: Tool) -> None:
        self._path = Steps.of(tool, self._follow)
        super().__init__(tool)
        self._numbers: dict[tuple[int, str], int] = {}  # of sites, by pc and register
        self._sites: dict[int, tuple[Instruction, str]] = {}
        self._totals = numpy.zeros(1, _TOTALS)  # by site
        self._edges: Counter[tuple[int, int]] = Counter()  # by the two sites
        self._steps = numpy.zeros(0, _STEP)
        self._known = numpy.zeros(0, _EVENT)  # each step's events, timed from its start
        self._carried = numpy.zeros(0, _EVENT)  # the opening and last read of each slot's value
        self._slots = self._clock = 0

    def definitions(self) -> Iterator[Definition]:
        totals = self._totals.tolist()
        found = (Definition(*site, *totals[number]) for number, site in self._sites.items())
        return (definition for definition in found if definition.executed)

    def dependences(self) -> Iterator[Dependence]:
        for (writer, reader), times in self._edges.items():
            yield Dependence(self._sites[writer][0], *self._sites[reader], times)

    def _follow(self, path: Sequence[int], times: int) -> None:
        if fresh := self._path.effects.steps[len(self._steps) :]:
            self._learn(fresh)
        steps = self._steps.take(numpy.array(path))
        events = steps["events"].cumsum()
        cuts = events.searchsorted(range(_MOST_EVENTS, events[-1], _MOST_EVENTS)).tolist()
        for start, end in pairwise(sorted({0, *cuts, len(steps)})):
            self._tally(self._events(steps[start:end]), times)

    def _learn(self, fresh: Sequence[Step]) -> None:
        steps, events = [], list[tuple[int, int, int, bool]]()
        for step in fresh:
            first, own = len(self._known) + len(events), list(self._events_of(step))
            steps.append((first, len(own), sum(effect.begins for effect in step)))
            events += own
        new_slots = range(self._slots, len(self._path.effects.names))
        self._slots = new_slots.stop
        self._steps, self._known = _extended(self._steps, steps), _extended(self._known, events)
        self._carried = _extended(self._carried, [(0, _NO_SITE, slot, True) for slot in new_slots])
        new_sites = len(self._sites) + 1 - len(self._totals)
        self._totals = _extended(self._totals, [(0, 0, 0)] * new_sites)

    def _events_of(self, step: Step) -> Iterator[tuple[int, int, int, bool]]:
        time, effects = 0, self._path.effects
        for effect in step:
            time += effect.begins
            merged = effect.writes & ~effect.ends  # a partial write needs the old value too
            for mask, opens, ins in (
                (effect.reads | merged, False, effect.ins),
                (effect.ends & ~effect.writes, True, None),
                (effect.writes, True, effect.ins),
            ):
                for slot, name in effects.named(mask & effects.allocatable):
                    yield time, self._site(ins, name) if ins else _NO_SITE, slot, opens

    def _site(self, ins: Instruction, register: str) -> int:
        number = self._numbers.setdefault((ins.pc, register), len(self._numbers) + 1)
        self._sites.setdefault(number, (ins, register))
        return number

    def _events(self, steps: Rows) -> Rows:
        """Those of `steps`, after what each slot carries."""
        counts, lengths, carried = steps["events"], steps["instructions"], len(self._carried)
        shifts = steps["first"] - (counts.cumsum() - counts)
        rows = shifts.repeat(counts) + numpy.arange(counts.sum())
        events = numpy.empty(carried + len(rows), _EVENT)
        events[:carried] = self._carried
        self._known.take(rows, out=events[carried:], mode="clip")
        events["time"][carried:] += (self._clock + lengths.cumsum() - lengths).repeat(counts)
        self._clock += int(lengths.sum())
        return events.take(events["slot"].argsort(kind="stable"))

    def _tally(self, events: Rows, times: int) -> None:
        firsts = numpy.flatnonzero(events["opens"])
        lasts = numpy.append(firsts[1:], len(events)) - 1
        opening, last = events.take(firsts), events.take(lasts)  # of each value
        writers = opening["site"].astype(numpy.int64)

        pairs = writers.repeat(lasts - firsts) << 32 | events["site"][~events["opens"]]
        for pair, count in zip(*map(list, numpy.unique(pairs, return_counts=True)), strict=True):
            writer, reader = divmod(int(pair), 1 << 32)
            if _NO_SITE not in (writer, reader):
                self._edges[writer, reader] += int(count) * times

        goes_on = numpy.append(numpy.diff(opening["slot"]) != 0, True)  # each slot's newest value
        last_read = last[goes_on]
        last_read["site"], last_read["opens"] = _NO_SITE, False  # its edge is counted
        self._carried = numpy.concatenate((opening[goes_on], last_read))
        writers, lifetimes = writers[~goes_on], (last["time"] - opening["time"])[~goes_on]
        numpy.add.at(self._totals["values"], writers, times)
        numpy.add.at(self._totals["lifetime"], writers, lifetimes * times)
        numpy.maximum.at(self._totals["longest"], writers, lifetimes)


def _extended(table: Rows, rows: Sequence[tuple[int, ...]]) -> Rows:
    return numpy.concatenate((table, numpy.array(rows, table.dtype)))
