"""What a report shows of registers. It reads the analyses' tables, since their rows are many."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from operator import attrgetter
from typing import Any, TypeAlias

import numpy
from numpy.typing import NDArray

from emu.instrument.image import Image, Instruction, Routine
from emu.instrument.paths.analysis import shared
from emu.instrument.paths.lifetimes import Lifetimes
from emu.instrument.paths.liveness import LiveRegisters, RegisterWrites, Write
from emu.instrument.paths.steps import Steps
from emu.instrument.paths.table import Table
from emu.instrument.results import Data, site
from emu.instrument.tool import Tool

Column: TypeAlias = NDArray[Any]
# Sorted rows that start with a position, by routine times the number of lanes, plus lane.
Marks = dict[int, list[tuple[int, ...]]]

_pc = attrgetter("pc")


class RegisterTool(Tool):
    """Its result has the totals of `deadwrites` and the peak of `reglife`."""

    def __init__(self) -> None:
        self._writes, self._lifetimes = RegisterWrites(self), Lifetimes(self)
        self._live, self._path = LiveRegisters(self), shared(Steps, self)
        self.dead: list[Write] = []  # the commonest first

    def on_image(self, image: Image) -> None:
        self._registers = image.architecture.registers

    def finish(self) -> Data:
        code, names = self._path.effects.instructions(), self._path.effects.names
        _, _, _, executed, dead = writes = _columns(self._writes.tallies)
        self.dead = [
            Write(code[at], names[register], times, unread)
            for at, register, _, times, unread in writes.T[dead > 0].tolist()
        ]
        self.dead.sort(key=lambda write: (-write.dead, write.ins.pc, write.register))
        sites, pressures, *_ = _columns(self._live.tallies)
        most = int(pressures.max(initial=0))
        peak = min((code[at] for at in sites[pressures == most].tolist()), key=_pc, default=None)
        return {
            "writes": int(executed.sum()),
            "dead": int(dead.sum()),
            "peak": peak and {**site(peak), "pressure": most},
        }

    def describe(self, routines: Sequence[Routine]) -> list[Data]:
        """For the page's scripts, by each instruction's position in its routine."""
        effects = self._path.effects
        chart = _Chart(routines, self._registers, effects.names, effects.instructions())
        found: list[Data] = [{"dead": defaultdict(list)} for _ in routines]
        numbers = dict(zip(routines, count()))
        for ins, register, executed, dead in self.dead:
            if (place := chart.places_by_pc[ins.routine].get(ins.pc)) is not None:
                n = numbers[ins.routine]
                found[n]["dead"][place - chart.starts[n]].append((register, dead, executed))
        pressures = chart.pressures(seen := self._live.tallies)
        for routine in numbers.keys() & {ins.routine for ins in effects.instructions()[1:]}:
            n = numbers[routine]
            found[n] |= {
                "pressure": pressures[chart.starts[n] : chart.starts[n + 1] - 1],
                "lanes": [],
            }
        marks = {
            "live": chart.spans(seen),
            "writes": chart.writes(self._lifetimes.writers),
            "reads": chart.reads(self._lifetimes.uses),
        }
        for key in sorted({key for rows in marks.values() for key in rows}):
            n, lane = divmod(key, len(self._registers))
            own = {name: rows.get(key, ()) for name, rows in marks.items()}
            found[n]["lanes"].append({"register": self._registers[lane], **own})
        return found


class _Chart:
    """A *place* for each instruction of all the routines, and a *lane* for each register."""

    def __init__(
        self,
        routines: Sequence[Routine],
        registers: Sequence[str],
        slots: Sequence[str],
        sites: Sequence[Instruction],
    ) -> None:
        self.places_by_pc = places = defaultdict[Routine, dict[int, int]](dict)
        self.starts = [0]
        for routine in routines:  # with a place to spare after each, where nothing is live
            places[routine] = dict(zip(map(_pc, routine.instructions), count(self.starts[-1])))
            self.starts.append(self.starts[-1] + len(routine.instructions) + 1)
        self._routines, self._registers, self._sites = routines, registers, sites
        self._places = numpy.array(
            [-1, *[places[ins.routine].get(ins.pc, -1) for ins in sites[1:]]]
        )
        self._owners = numpy.repeat(numpy.arange(len(routines)), numpy.diff(self.starts))
        lanes = dict(zip(registers, count()))
        self._lanes = numpy.array([lanes.get(name, -1) for name in slots], int)

    def pressures(self, seen: Table) -> Any:
        places, (_, pressures, *_) = self._listed(seen)
        numpy.maximum.at(most := numpy.zeros(self.starts[-1], int), places, pressures)
        return most.tolist()

    def spans(self, seen: Table) -> Marks:
        """The stretches of positions where each register was live."""
        places, (_, _, words, _, live) = self._listed(seen)
        is_live = numpy.zeros((len(self._registers), self.starts[-1]), bool)
        for slot in numpy.flatnonzero(self._lanes >= 0).tolist():
            has_it = (words == slot // 64) & (live >> slot % 64 & 1 != 0)
            is_live[self._lanes[slot], places[has_it]] = True
        lanes, edges = numpy.diff(is_live, prepend=False).nonzero()
        return self._marks(edges[::2], lanes[::2], self._positions(edges[1::2]))

    def writes(self, writers: Table) -> Marks:
        places, (_, slots, _, _, _, longest) = self._listed(writers)
        return self._marks(places, self._lanes[slots], longest)

    def reads(self, uses: Table) -> Marks:
        """Each with its writer's offset, its count, and whether it is just a partial write."""
        places, (writers, readers, slots, times) = self._listed(uses, 1)
        pcs, lanes = numpy.array([0, *map(_pc, self._sites[1:])]), self._lanes[slots]
        bases = numpy.array([*map(_pc, self._routines)], int)[self._owners[places]]
        kinds = defaultdict[tuple[str, ...], int](count().__next__)
        distinct, which = numpy.unique(readers, return_inverse=True)
        kind = numpy.array([kinds[self._sites[at].reads] for at in distinct.tolist()], int)[which]
        unread = [[name not in reads for name in self._registers] for reads in kinds]
        merges = numpy.array(unread, int, ndmin=2)[kind, lanes]
        return self._marks(places, lanes, pcs[writers] - bases, times, merges)

    def _listed(self, table: Table, site_column: int = 0) -> tuple[Column, Column]:
        """The places and columns of the rows whose site has a place."""
        columns = _columns(table)
        places = self._places[columns[site_column]]
        return places[places >= 0], columns[:, places >= 0]

    def _marks(self, places: Column, lanes: Column, *more: Column) -> Marks:
        keys = self._owners[places] * len(self._registers) + lanes
        columns = self._positions(places), *more
        order = numpy.lexsort((*columns[::-1], keys))
        rows = list(zip(*(column[order].tolist() for column in columns), strict=True))
        used, firsts = numpy.unique(keys[order], return_index=True)
        bounds = [*firsts.tolist(), len(rows)]
        return {key: rows[bounds[n] : bounds[n + 1]] for n, key in enumerate(used.tolist())}

    def _positions(self, places: Column) -> Any:
        return places - numpy.array(self.starts)[self._owners[places]]


def _columns(table: Table) -> Column:
    return numpy.frombuffer(table.copied(), numpy.int64).reshape(-1, table.row_words).T
