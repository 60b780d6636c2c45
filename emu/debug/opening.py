"""`emu.open_trace`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from emu.instrument.tracefile.reader import TraceReader

if TYPE_CHECKING:  # reading events needs no engine
    from emu.debug.cursor import Cursor


class SavedTrace(TraceReader):
    def cursor(self, run: int | str = 0, engine: str = "auto") -> Cursor:
        """At the first instruction of the run of that index, or the first of that program."""
        from emu.debug.cursor import Cursor

        return Cursor(self, run, engine)


def open_trace(path: str | os.PathLike[str]) -> SavedTrace:
    """Open a file that `emu run -o` or `Session(trace=...)` wrote."""
    return SavedTrace(os.fspath(path))
