"""A unit's source files, and the line of each of its addresses."""

import posixpath
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from emu.loaders.dwarf.entries import Unit, read
from emu.loaders.dwarf.names import At
from emu.loaders.dwarf.ranges import Spans

_PATH, _FOLDER = 1, 2  # what a file's record holds
_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN = range(6)
_CONSTANT_ADVANCE, _FIXED_ADVANCE = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2

_Sequence = tuple[list[int], list[tuple[int, int, int]]]  # addresses; their file, line and column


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
        self._instruction_size = cursor.number(1)
        cursor.at += 1 + (version >= 4)
        self._line_base, self._line_range = (cursor.number(1) ^ 128) - 128, cursor.number(1)
        self._operand_counts = b"\0" + cursor.take(max(cursor.number(1) - 1, 0))
        home = unit.root.get(At.COMP_DIR, "")
        if version >= 5:
            folders = [record[_PATH] for record in self._records()]
            files = [(record[_PATH], record.get(_FOLDER, 0)) for record in self._records()]
        else:
            folders, files = [home, *iter(cursor.string, "")], [("", 0)]
            for name in iter(cursor.string, ""):
                files.append((name, cursor.unsigned()))
                cursor.unsigned(), cursor.unsigned()  # its time and size
        self._files = [(home if folder else "", folders[folder], name) for name, folder in files]
        self._paths: dict[int, str] = {}

    def line(self, file: int, line: int, column: int = 0) -> Line | None:
        """Line 0 is code with no source."""
        if line <= 0:
            return None
        if file not in self._paths:
            self._paths[file] = posixpath.normpath(posixpath.join(*self._files[file]))
        return Line(self._paths[file], line, column)

    def line_at(self, address: int) -> Line | None:
        if (sequence := self._sequences.at(address)) is None:
            return None
        addresses, rows = sequence
        return self.line(*rows[bisect_right(addresses, address) - 1])

    def _records(self) -> Iterator[dict[int, Any]]:
        cursor, unit = self._cursor, self._unit
        fields = [
            (cursor.unsigned(), *unit.form(cursor.unsigned())) for _ in range(cursor.number(1))
        ]
        for _ in range(min(cursor.unsigned(), self._start - cursor.at)):
            yield {
                kind: unit.resolve(means, read(cursor, stored)) for kind, stored, means in fields
            }

    @cached_property
    def _sequences(self) -> Spans[_Sequence]:
        found: Spans[_Sequence] = Spans()
        cursor, self._cursor.at = self._cursor, self._start
        while cursor.at < self._end:
            addresses, rows, end = self._read_sequence()
            if addresses and self._unit.sections.lowest_address <= addresses[0] < end:
                found.add(addresses[0], end, (addresses, rows))
        return found

    def _read_sequence(self) -> tuple[list[int], list[tuple[int, int, int]], int]:
        cursor, counts, scale = self._cursor, self._operand_counts, self._instruction_size
        data, special, base, span = cursor.data, len(counts), self._line_base, self._line_range
        address, file, line, column = 0, 1, 1, 0
        addresses, rows = [], []
        while cursor.at < self._end:
            opcode = data[cursor.at]
            cursor.at += 1
            if opcode >= special or opcode == _COPY:
                if opcode != _COPY:
                    address += (opcode - special) // span * scale
                    line += base + (opcode - special) % span
                addresses.append(address)
                rows.append((file, line, column))
            elif opcode == _SET_COLUMN:
                column = cursor.unsigned()
            elif opcode == _ADVANCE_LINE:
                line += cursor.signed()
            elif opcode == _SET_FILE:
                file = cursor.unsigned()
            elif opcode == _ADVANCE_PC:
                address += cursor.unsigned() * scale
            elif opcode == _CONSTANT_ADVANCE:
                address += (255 - special) // span * scale
            elif opcode == _FIXED_ADVANCE:
                address += cursor.number(2)
            elif opcode == _EXTENDED:
                body = cursor.take(cursor.unsigned())
                if body[0] == _END_SEQUENCE:
                    break
                if body[0] == _SET_ADDRESS:
                    address = int.from_bytes(body[1:], cursor.order)
            else:
                for _ in range(counts[opcode]):
                    cursor.unsigned()
        return addresses, rows, address
