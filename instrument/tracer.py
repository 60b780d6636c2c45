"""A base for tools that emit a row for each thing that happens."""

from emu.errors import UsageError, unknown_name
from emu.instrument.image import Image, Instruction, Routine
from emu.instrument.results import Data, site
from emu.instrument.storage import Rows
from emu.instrument.tool import Tool


class Tracer(Tool):
    """Subclasses define `watch`, which records rows that start with the pc."""

    event: str
    fields: tuple[str, ...]

    def __init__(self, routine: str | None = None, last: int = 10) -> None:
        self.routine, self.kept = routine, max(last, 0)
        self.rows = self.buffer(self.take, self.fields)
        self.count = 0
        self._instructions: dict[int, Instruction] = {}
        self._last: list[tuple[int, ...]] = []
        self._names: set[str] = set()
        self._watched: set[Routine] = set()

    def watch(self, ins: Instruction) -> None:
        raise NotImplementedError

    def on_image(self, image: Image) -> None:
        if self.routine:
            self._names.update(name for r in image.routines for name in (r.name, *r.aliases))
            for routine in image.routines:
                if self.routine in (routine.name, *routine.aliases):
                    self._watched.update(routine.implementations or [routine])

    def on_ins(self, ins: Instruction) -> None:
        if self.routine is None or ins.routine in self._watched:
            self._instructions[ins.pc] = ins
            self.watch(ins)

    def take(self, rows: Rows) -> None:
        self.emit_rows(self.event, rows)
        self.count += len(rows)
        if self.kept:
            self._last = (self._last + rows[-self.kept :].tolist())[-self.kept :]

    def last_events(self) -> list[Data]:
        # A library may bring the routine at any time, so a wrong name shows only at the end.
        if self.routine and self.routine not in self._names:
            raise UsageError(unknown_name("routine", self.routine, self._names))
        return [
            {**site(self._instructions[row[0]]), **dict(zip(self.fields, row, strict=True))}
            for row in self._last
        ]
