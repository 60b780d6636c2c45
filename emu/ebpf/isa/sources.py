"""The source of an object's instructions: lines from BTF, and what BTF lacks from DWARF."""

from __future__ import annotations

import posixpath
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING

from emu.instrument.image import Image, Inlined, SourceLine
from emu.loaders.bpf.reader import lay_out_code
from emu.loaders.bpf.specs import Line
from emu.loaders.elf.reader import MAGIC, Elf

if TYPE_CHECKING:
    from emu.loaders.dwarf import lines as dwarf_lines
    from emu.loaders.dwarf.source import SourceMap

_by_pc = attrgetter("pc")


class ObjectSources:
    def __init__(self, image: Image, lines: Sequence[Line], file: bytes) -> None:
        self._image, self._lines, self._file = image, lines, file

    def source_at(self, pc: int) -> SourceLine | None:
        lines, routine = self._lines, self._image.routine_at(pc)
        if routine is None:
            return None
        index = bisect_right(lines, pc, key=_by_pc) - 1
        if index >= 0 and lines[index].pc >= routine.pc:
            return SourceLine(*lines[index][1:]) if lines[index].line else None
        return self._spelled(self.dwarf.line_at(self._address(pc))) if self.dwarf else None

    def starts_line(self, pc: int) -> bool:
        """BTF has no record for an instruction that belongs to no line."""
        at = bisect_right(self._lines, pc, key=_by_pc)
        return not at or self._lines[at - 1].pc == pc

    def inlined_at(self, pc: int) -> tuple[Inlined, ...]:
        calls = self.dwarf.inlined_at(self._address(pc)) if self.dwarf else ()
        return tuple(Inlined(name, *map(self._spelled, lines)) for name, *lines in calls)

    @cached_property
    def dwarf(self) -> SourceMap | None:
        """Its addresses count from the object's first instruction."""
        if not self._file.startswith(MAGIC):
            return None
        file = Elf(self._file)
        if not file.section_named(".debug_info"):
            return None
        from emu.loaders.dwarf.source import SourceMap

        return SourceMap(
            file, bases={n: code.pc for n, code in lay_out_code(file.sections).items()}
        )

    def _address(self, pc: int) -> int:
        return pc - self._image.addresses.start

    def _spelled(self, line: dwarf_lines.Line | None) -> SourceLine | None:
        """With BTF's name for the file, and its text for the line."""
        if line is None:
            return None
        file = self._files.get(line.file, line.file)
        return SourceLine(file, line.line, line.column, self._texts.get((file, line.line), ""))

    @cached_property
    def _files(self) -> dict[str, str]:
        return {posixpath.normpath(file): file for file, _ in self._texts}

    @cached_property
    def _texts(self) -> dict[tuple[str, int], str]:
        return {(line.file, line.line): line.text for line in self._lines}
