"""Events as a trace holds them: one by one, or a batch as columns."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from emu.errors import ToolError
from emu.instrument.events import EventSink
from emu.instrument.storage import Rows
from emu.instrument.tracefile.plain import NOT_PLAIN
from emu.instrument.tracefile.writer import TraceWriter

# A packed column's type, and its code for `struct`.
_CODES = dict(
    zip(
        ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8", "b1"),
        "BHIQbhiqfd?",
        strict=True,
    )
)
_ROWS_AT_ONCE = 1 << 14
_ROWS_WORTH_NARROWING = 256


class EventSaver(EventSink):
    def __init__(self, writer: TraceWriter, invocation: Callable[[], int]) -> None:
        self._add, self._invocation = writer.add, invocation

    def event(self, tool: str, kind: str, fields: Mapping[str, Any]) -> None:
        try:
            if not isinstance(kind, str):
                raise TypeError("its kind is not a string")
            self._add("events", (tool, kind, fields, self._invocation()))
        except NOT_PLAIN as error:
            raise _not_plain(tool, kind, error) from None

    def rows(self, tool: str, kind: str, rows: Rows) -> None:
        try:
            if not isinstance(kind, str) or rows.ndim != 1:
                raise TypeError("emit_rows takes a string and an array of one dimension")
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                some = rows[start : start + _ROWS_AT_ONCE]
                columns = [(name, *_pack_column(some[name])) for name in rows.dtype.names or ()]
                self._add("events", (tool, kind, len(some), columns))
        except NOT_PLAIN as error:
            raise _not_plain(tool, kind, error) from None


def _not_plain(tool: str, kind: str, error: Exception) -> ToolError:
    return ToolError(f"tool {tool}: the event {kind!r} must be plain data: {error}")


def _pack_column(column: Rows) -> tuple[str, Any]:
    type = column.dtype.str[1:]
    if type not in _CODES or column.ndim != 1:
        return "any", column.tolist()
    if type == "u8" and len(column) >= _ROWS_WORTH_NARROWING:
        bits = int(column.max()).bit_length()
        type = next(f"u{size}" for size in (1, 2, 4, 8) if bits <= 8 * size)
    return type, column.astype("<" + type).data


class Column(NamedTuple):
    name: str
    type: str  # "any" for a list; else NumPy's name, such as "u4", for little-endian bytes
    data: Any

    def values(self, start: int, count: int) -> Sequence[Any]:
        if self.type == "any":
            some: list[Any] = self.data[start : start + count]
            return some
        offset = start * int(self.type[1])
        return struct.unpack_from(f"<{count}{_CODES[self.type]}", self.data, offset)


class Event(NamedTuple):
    tool: str
    kind: str
    fields: dict[str, Any]
    invocation: int  # the one that was running, or else the next

    @property
    def size(self) -> int:
        return 1

    def events(self) -> Iterator[dict[str, Any]]:
        yield {"tool": self.tool, "kind": self.kind, **self.fields}


class EventBatch(NamedTuple):
    """Consecutive events of one kind."""

    tool: str
    kind: str
    size: int
    columns: Sequence[Column]

    def rows(self) -> Iterator[tuple[Any, ...]]:
        for start in range(0, self.size, _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, self.size - start)
            yield from zip(*(column.values(start, count) for column in self.columns), strict=True)

    def events(self) -> Iterator[dict[str, Any]]:
        names = ("tool", "kind", *(column.name for column in self.columns))
        first = (self.tool, self.kind)
        return (dict(zip(names, first + row, strict=False)) for row in self.rows())


def read_entry(entry: Any) -> Event | EventBatch | None:
    """An entry of an `events` record, or None if it is malformed."""
    match entry:
        case [str(tool), str(kind), dict(fields), int(invocation)]:
            if "tool" not in fields and "kind" not in fields:
                return Event(tool, kind, fields, invocation)
        case [str(tool), str(kind), int(size), [_, *_] as columns]:
            if all(_is_column(column, size) for column in columns):
                return EventBatch(tool, kind, size, [Column(*column) for column in columns])
    return None


def _is_column(column: Any, size: int) -> bool:
    match column:
        case [str(), "any", list(values)]:
            return len(values) == size
        case [str(), str(type), bytes(data)]:
            return type in _CODES and len(data) == size * int(type[1])
    return False
