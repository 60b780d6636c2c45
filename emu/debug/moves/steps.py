"""Where a step ends, given the instructions that come next in either direction."""

from collections.abc import Hashable
from copy import copy
from typing import Literal, NamedTuple

from emu.debug.data.state import Position, State
from emu.instrument.image import Inlined, Instruction

Unit = Literal["instruction", "line", "call"]


class Place(NamedTuple):
    position: Position
    ins: Instruction
    strand: tuple[int, int]
    depth: int
    hidden: int = 0  # inlined calls that begin here, and count as not yet entered

    @classmethod
    def of(cls, state: State, hidden: int = 0) -> "Place":
        return cls(state.position, state.instruction, state.strand, state.depth, hidden)

    @property
    def calls(self) -> tuple[Inlined, ...]:
        """The inlined ones that it is in, the outermost first. Libraries' source is not read."""
        return self.ins.inlined[self.hidden :][::-1] if self.ins.routine.image.is_main else ()


class Step:
    """Shown each place in turn, it says when it has seen enough. It ends at `target`."""

    def __init__(self, start: Place, unit: Unit, over: bool, reverse: bool) -> None:
        self.start, self.unit, self.over, self.reverse = start, unit, over, reverse
        self._calls = start.calls if unit != "instruction" else ()
        self._line = None if reverse or unit != "line" else self._sight(start, self._calls)[0]
        self.target: Place | None = None
        self.neighbour: Place | None = None  # where to go if its thread has no more to run

    @property
    def deepest(self) -> int | None:
        """It has no interest in places that are deeper in calls."""
        if self.unit == "call":
            return self.start.depth - (not self._calls)
        return self.start.depth if self.over else None

    def is_done(self, place: Place) -> bool:
        start = self.start
        self.neighbour = self.neighbour or place
        is_same_run = place.position.invocation == start.position.invocation
        if is_same_run and (
            place.strand != start.strand or (self.over and place.depth > start.depth)
        ):
            return False
        is_level = is_same_run and place.depth == start.depth
        if self.unit == "call" and is_same_run and place.depth >= start.depth:
            if (
                not is_level
                or place.calls[: len(self._calls)] == self._calls
                or not place.ins.source
            ):
                return False
        elif self.unit == "line":
            return self._ends_line(place, is_level)
        self.target = place
        return True

    def would_end_at(self, ins: Instruction) -> bool:
        """If that came next, in the call where it started."""
        return copy(self).is_done(self.start._replace(ins=ins, hidden=0))

    def _ends_line(self, place: Place, is_level: bool) -> bool:
        """Backwards, it goes on to the start of the first line that it meets."""
        line, hidden = self._sight(place, self._calls if is_level and self.over else None)
        if line is None or not place.ins.routine.image.starts_line(place.ins.pc):
            return False
        if self.reverse and self._line not in (None, line):
            return True
        is_new, self._line = line != self._line, line
        if self.reverse or is_new:
            self.target = place._replace(hidden=hidden)
        return is_new and not self.reverse

    @staticmethod
    def _sight(place: Place, within: tuple[Inlined, ...] | None) -> tuple[Hashable | None, int]:
        """Its line, as seen from no further in than `within`, and how many calls that hides."""
        if not place.ins.routine.image.is_main or not (source := place.ins.source):
            return None, 0
        calls = place.ins.inlined[::-1]
        shown = len(calls)
        if within is not None:
            differing = (n for n, (a, b) in enumerate(zip(calls, within, strict=False)) if a != b)
            shown = next(differing, min(len(calls), len(within)))
        line = (calls[shown].call if shown < len(calls) else None) or source
        return (place.position.invocation, place.depth, calls[:shown], line[:2]), len(calls) - shown
