"""Where tools' events go."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from emu.instrument.storage import Rows


class EventSink:
    """Takes events. This base drops them, and counts what it dropped."""

    dropped = 0

    @property
    def keeps(self) -> bool:
        return type(self) is not EventSink

    def event(self, tool: str, kind: str, fields: Mapping[str, Any]) -> None:
        self.dropped += 1

    def rows(self, tool: str, kind: str, rows: Rows) -> None:
        """One event for each row of a structured array."""
        self.dropped += len(rows)


class EventCallback(EventSink):
    """Hands each event to a function, as a dict with `tool`, `kind` and its fields."""

    def __init__(self, function: Callable[[dict[str, Any]], object]) -> None:
        self._function = function

    def event(self, tool: str, kind: str, fields: Mapping[str, Any]) -> None:
        self._function({"tool": tool, "kind": kind, **fields})

    def rows(self, tool: str, kind: str, rows: Rows) -> None:
        names = rows.dtype.names or ()
        for row in rows.tolist():
            self.event(tool, kind, dict(zip(names, row, strict=True)))


class EventFanOut(EventSink):
    def __init__(self, sinks: Sequence[EventSink]) -> None:
        self._sinks = sinks

    def event(self, tool: str, kind: str, fields: Mapping[str, Any]) -> None:
        for sink in self._sinks:
            sink.event(tool, kind, fields)

    def rows(self, tool: str, kind: str, rows: Rows) -> None:
        for sink in self._sinks:
            sink.rows(tool, kind, rows)
