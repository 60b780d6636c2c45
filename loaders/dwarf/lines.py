"""Source lines from DWARF."""

import io
import os
import posixpath
from bisect import bisect_right
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

from emu.loaders.elf.executable import Executable

MAX_DEBUG_BYTES = 512 << 20  # once decompressed; a file with more has no source lines
_COMPRESSED = 0x800


class Line(NamedTuple):
    file: str
    line: int
    column: int


_Rows = list[tuple[int, Line | None]]  # None ends a sequence
_address = itemgetter(0)


class LineTable:
    """Reads a compilation unit when one of its addresses is first asked for.

    Damaged debugging information does not stop a program from running, so it reads as absent.
    """

    def __init__(self, file: Executable) -> None:
        self._file = file
        self._rows: dict[int | None, _Rows] = {}

    def line_at(self, address: int) -> Line | None:
        if self._dwarf is None:
            return None
        at = bisect_right(self._ranges, address, key=_address) - 1
        unit = self._ranges[at][2] if at >= 0 and address < self._ranges[at][1] else None
        if unit not in self._rows:
            self._rows[unit] = self._read(unit)
        rows = self._rows[unit]
        at = bisect_right(rows, address, key=_address) - 1
        return rows[at][1] if at >= 0 else None

    @cached_property
    def _dwarf(self) -> Any:
        unmeasured = any(section.name.startswith(".zdebug") for section in self._file.sections)
        if unmeasured or not self._file.section_named(".debug_line"):
            return None
        if self._size() > MAX_DEBUG_BYTES:
            return None
        from elftools.elf.elffile import ELFFile

        try:
            return ELFFile(io.BytesIO(self._file.data)).get_dwarf_info(False, False)
        except Exception:  # pyelftools has no one error for bad input
            return None

    def _size(self) -> int:
        return sum(
            int.from_bytes(s.data[8:16], "little") if s.flags & _COMPRESSED else s.size
            for s in self._file.sections
            if s.name.startswith(".debug")
        )

    @cached_property
    def _ranges(self) -> list[tuple[int, int, int]]:
        """Start, end and unit, for the units that `.debug_aranges` lists."""
        try:
            entries = self._dwarf.get_aranges().entries
        except Exception:
            return []
        return sorted((e.begin_addr, e.begin_addr + e.length, e.info_offset) for e in entries)

    def _read(self, offset: int | None) -> _Rows:
        """One unit's rows, or with None those of all the units that have no listed range."""
        rows: _Rows = []
        try:
            if offset is not None:
                units = [self._dwarf.get_CU_at(offset)]
            else:
                listed = {unit for _, _, unit in self._ranges}
                units = [u for u in self._dwarf.iter_CUs() if u.cu_offset not in listed]
            for unit in units:
                if program := self._dwarf.line_program_for_CU(unit):
                    rows += _unit_rows(unit, program)
        except Exception:
            return []
        return sorted(rows, key=lambda row: (row[0], row[1] is not None))


def _unit_rows(unit: Any, program: Any) -> _Rows:
    files = _file_names(unit, program)
    rows: _Rows = []
    sequence: _Rows = []
    for state in filter(None, (entry.state for entry in program.get_entries())):
        if not state.end_sequence:
            line = Line(files[state.file], state.line, state.column) if state.line else None
            if sequence and sequence[-1][0] == state.address:
                sequence.pop()
            sequence.append((state.address, line))
            continue
        if sequence and sequence[0][0]:  # the linker moves discarded code to address 0
            rows += [*(row for row in sequence if row[0] < state.address), (state.address, None)]
        sequence = []
    return rows


def _file_names(unit: Any, program: Any) -> dict[int, str]:
    attribute = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    home = attribute.value if attribute else b""
    first = 0 if program["version"] >= 5 else 1
    folders = [b""] * first + list(program["include_directory"])
    return {
        number: os.fsdecode(
            posixpath.normpath(posixpath.join(home, folders[entry.dir_index], entry.name))
        )
        for number, entry in enumerate(program["file_entry"], first)
    }
