"""Which definition each use reads, and how long values live, worked out in bulk with NumPy.

A piece of the path becomes a list of events, sorted by slot and then by time. An event that
*opens* (a write or a clobber) starts a value, and the reads up to the next one belong to it.
"""

from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

import numpy
from numpy.typing import NDArray

from emu import Instruction
from emu.tools._effects import Effects, Step, slots_in

Column = NDArray[Any]

_NO_SITE = 0  # a clobber, or whatever a slot holds at the start
_MOST_EVENTS = 1 << 16  # at once, so that they stay in the processor's cache


class Lifetimes:
    """A site is an instruction and a register; the arrays here are indexed by its number."""

    def __init__(self, effects: Effects, registers: Collection[str]) -> None:
        self.sites: dict[int, tuple[Instruction, str]] = {}
        self.edges: Counter[tuple[int, int]] = Counter()  # by the two sites
        self.values, self.total, self.longest = (array("q", [0]) for _ in range(3))
        self._effects, self._registers = effects, registers
        self._numbers: dict[tuple[int, str], int] = {}
        # Each step's events; and for each step where they start, how many, and its instructions.
        self._slots, self._opens = array("h"), array("b")
        self._sites, self._offsets = array("q"), array("q")
        self._first, self._count, self._length = array("q"), array("q"), array("q")
        self._clock = 0
        # For each slot, the site that wrote it last, when, and when it was last read.
        self._carried = numpy.zeros((3, 0), numpy.int64)

    def follow(self, steps: Column, times: int) -> None:
        for step in self._effects.steps[len(self._first) :]:
            self._learn(step)
        new_slots = len(self._effects.names) - self._carried.shape[1]
        self._carried = numpy.pad(self._carried, ((0, 0), (0, new_slots)))
        events = numpy.asarray(self._count)[steps].cumsum()
        cuts = events.searchsorted(range(_MOST_EVENTS, events[-1], _MOST_EVENTS)).tolist()
        for start, end in pairwise(sorted({0, *cuts, len(steps)})):
            self._tally(*self._events(steps[start:end]), times)

    def _learn(self, step: Step) -> None:
        first, offset = len(self._slots), 0
        for effect in step:
            offset += effect.begins
            merged = effect.writes & ~effect.ends  # a partial write needs the old value too
            for mask, opens, ins in (
                (effect.reads | merged, False, effect.ins),
                (effect.ends & ~effect.writes, True, None),
                (effect.writes, True, effect.ins),
            ):
                for slot, name in self._tracked(mask):
                    self._slots.append(slot)
                    self._opens.append(opens)
                    self._sites.append(self._number(ins, name) if ins else _NO_SITE)
                    self._offsets.append(offset)
        self._first.append(first)
        self._count.append(len(self._slots) - first)
        self._length.append(offset)

    def _tracked(self, mask: int) -> Iterator[tuple[int, str]]:
        names = self._effects.names
        for slot in slots_in(mask & (1 << len(names)) - 1):
            if names[slot] in self._registers:
                yield slot, names[slot]

    def _number(self, ins: Instruction, name: str) -> int:
        if (ins.pc, name) not in self._numbers:
            self._numbers[ins.pc, name] = number = len(self.values)
            self.sites[number] = ins, name
            for column in (self.values, self.total, self.longest):
                column.append(0)
        return self._numbers[ins.pc, name]

    def _events(self, steps: Column) -> tuple[Column, Column, Column, Column]:
        """Slots, whether each opens, sites and times. Each slot starts with what it carries."""
        counts, lengths = numpy.asarray(self._count)[steps], numpy.asarray(self._length)[steps]
        shifts = numpy.asarray(self._first)[steps] - (counts.cumsum() - counts)
        rows = shifts.repeat(counts) + numpy.arange(counts.sum())
        starts = self._clock + lengths.cumsum() - lengths
        self._clock += int(lengths.sum())
        site, written, read = self._carried
        every, yes = numpy.arange(len(site), dtype=numpy.int16), numpy.ones(len(site), bool)
        slots = numpy.concatenate((every, every, numpy.asarray(self._slots)[rows]))
        opens = numpy.concatenate((yes, ~yes, numpy.asarray(self._opens).view(bool)[rows]))
        sites = numpy.concatenate((site, site * _NO_SITE, numpy.asarray(self._sites)[rows]))
        clock = starts.repeat(counts) + numpy.asarray(self._offsets)[rows]
        order = slots.argsort(kind="stable")
        return (
            slots[order],
            opens[order],
            sites[order],
            numpy.concatenate((written, read, clock))[order],
        )

    def _tally(
        self, slots: Column, opens: Column, sites: Column, clock: Column, times: int
    ) -> None:
        firsts = numpy.flatnonzero(opens)
        lasts = numpy.append(firsts[1:], len(opens)) - 1
        writers, written, read = sites[firsts], clock[firsts], clock[lasts]

        pairs = writers.repeat(lasts - firsts) << 32 | sites[~opens]
        for pair, count in zip(*map(list, numpy.unique(pairs, return_counts=True)), strict=True):
            writer, reader = divmod(int(pair), 1 << 32)
            if _NO_SITE not in (writer, reader):
                self.edges[writer, reader] += int(count) * times

        goes_on = numpy.append(numpy.diff(slots[firsts]) != 0, True)  # each slot's newest value
        self._carried = numpy.stack((writers[goes_on], written[goes_on], read[goes_on]))
        writers, lifetimes = writers[~goes_on], (read - written)[~goes_on]
        numpy.add.at(numpy.asarray(self.values), writers, times)
        numpy.add.at(numpy.asarray(self.total), writers, lifetimes * times)
        numpy.maximum.at(numpy.asarray(self.longest), writers, lifetimes)
