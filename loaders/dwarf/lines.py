"""A unit's source files, and the line of each of its addresses."""

import posixpath
from bisect import bisect_right
from functools import cached_property
from typing import Any, NamedTuple

from emu.loaders.dwarf.entries import Unit, read
from emu.loaders.dwarf.names import At
from emu.loaders.dwarf.ranges import Spans
from emu.loaders.dwarf.rows import Rows

_PATH, _FOLDER = 1, 2  # what a file's record holds

_Record = dict[int, tuple[str, Any]]  # for `Unit.resolve`, since most files are never asked for


class Line(NamedTuple):
    file: str
    line: int
    column: int


class LineTable:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._cursor = cursor = unit.sections.cursor("line", unit.root.get(At.STMT_LIST))
        self._end, offset_size = cursor.extent()
        version = cursor.number(2)
        cursor.at += 2 * (version >= 5)
        self._start = cursor.number(offset_size) + cursor.at
        self._rows = rows = Rows()
        rows.is_little_endian, rows.instruction_size = cursor.order == "little", cursor.number(1)
        cursor.at += 1 + (version >= 4)
        rows.line_base, rows.line_range = (cursor.number(1) ^ 128) - 128, cursor.number(1)
        rows.operand_counts = b"\0" + cursor.take(max(cursor.number(1) - 1, 0))
        self._home = unit.root.get(At.COMP_DIR, "")
        if version >= 5:
            self._folders, self._files = self._records(), self._records()
        else:
            self._folders = [_named(name) for name in (self._home, *iter(cursor.string, ""))]
            self._files = [_named("")]
            for name in iter(cursor.string, ""):
                self._files.append(_named(name) | {_FOLDER: ("value", cursor.unsigned())})
                cursor.unsigned(), cursor.unsigned()  # its time and size
        self._paths: dict[int, str] = {}

    def line(self, file: int, line: int, column: int = 0) -> Line | None:
        """Line 0 is code with no source."""
        if line <= 0:
            return None
        if file not in self._paths:
            self._paths[file] = self._path(self._files[file])
        return Line(self._paths[file], line, column)

    def line_at(self, address: int) -> Line | None:
        if (sequence := self._sequences.at(address)) is None:
            return None
        rows = self._rows
        row = bisect_right(rows.addresses, address, *sequence) - 1
        return self.line(*rows.places[3 * row : 3 * row + 3])

    def _path(self, file: _Record) -> str:
        resolve = self._unit.resolve
        folder = resolve(*file.get(_FOLDER, ("value", 0)))
        parts = resolve(*self._folders[folder][_PATH]), resolve(*file[_PATH])
        return posixpath.normpath(posixpath.join(self._home if folder else "", *parts))

    def _records(self) -> list[_Record]:
        cursor, unit = self._cursor, self._unit
        fields = [
            (cursor.unsigned(), *unit.form(cursor.unsigned())) for _ in range(cursor.number(1))
        ]
        return [
            {kind: (means, read(cursor, stored)) for kind, stored, means in fields}
            for _ in range(min(cursor.unsigned(), self._start - cursor.at))
        ]

    @cached_property
    def _sequences(self) -> Spans[tuple[int, int]]:
        """The first row and the end of each."""
        found, lowest = Spans[tuple[int, int]](), self._unit.sections.lowest_address
        for first, stop, end in self._rows.read(self._cursor.data, self._start, self._end):
            if first < stop and lowest <= (start := self._rows.addresses[first]) < end:
                found.add(start, end, (first, stop))
        return found


def _named(name: str) -> _Record:
    return {_PATH: ("value", name)}
