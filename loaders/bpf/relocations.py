"""Where each relocation of an eBPF object points, in the conventions of LLVM and of GNU as."""

import re
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from emu.errors import InputError
from emu.loaders.bpf.functions import CALL, WIDE_LOAD
from emu.loaders.elf.reader import UNDEFINED, Elf, Section, Symbol

_NO_RELOCATION = 0
# R_BPF_64_ABS64, and what LLVM before 13 and binutils before 2.41 wrote in its place.
_POINTER_RELOCATIONS = (2, 1, 12)


class Place(NamedTuple):
    """An offset into a section, or into an undefined symbol."""

    section: int
    offset: int
    symbol: str


class Relocations:
    def __init__(self, file: Elf, symbols: Sequence[Symbol]) -> None:
        self._file, self._symbols = file, symbols
        self._instruction = struct.Struct(file.order + "B3xi")

    def of(self, section: Section) -> Iterator[tuple[int, Place]]:
        """The offset of each relocated instruction or pointer, and what it points at."""
        for offset, symbol, addend, unit in self._entries(section):
            if self._addends_hold_symbol_values:
                addend -= symbol.value
            yield offset, Place(symbol.section, symbol.value + addend * unit, symbol.name)

    def _entries(self, section: Section) -> Iterator[tuple[int, Symbol, int, int]]:
        """Offset, symbol, addend, and the bytes in one unit of the addend."""
        is_code = section.is_code
        for offset, kind, number, addend in self._file.relocations(section):
            if kind == _NO_RELOCATION:
                continue
            if not 0 < number < len(self._symbols):
                raise InputError("a relocation names a missing symbol; was the object stripped?")
            if is_code:
                stored, unit = self._in_instruction(section, offset)
            else:
                stored, unit = self._in_pointer(section, offset, kind), 1
            symbol = self._symbols[number]
            yield (offset, symbol, stored, unit) if addend is None else (offset, symbol, addend, 1)

    def _in_instruction(self, section: Section, offset: int) -> tuple[int, int]:
        if not offset % 8 and offset < section.size:
            opcode, immediate = self._instruction.unpack_from(section.data, offset)
            if opcode == WIDE_LOAD:
                return immediate, 1
            if opcode == CALL:
                return immediate + 1, 8
        raise InputError(
            f"the relocation at {section.name}+{offset:#x} is on neither a call nor a 64-bit load"
        )

    def _in_pointer(self, section: Section, offset: int, kind: int) -> int:
        if kind not in _POINTER_RELOCATIONS or offset + 8 > len(section.data):
            raise InputError(f"the address at {section.name}+{offset:#x} is not a 64-bit pointer")
        return int(struct.unpack_from(self._file.order + "q", section.data, offset)[0])

    @cached_property
    def _addends_hold_symbol_values(self) -> bool:
        """GNU as before 2.42 adds each symbol's value to the addend, where it does not belong.

        No version is recorded, but then no addend is less than its symbol's value.
        """
        if self._file.section_named(".shstrtab") is None:  # LLVM and bpftool write none
            return False
        comment = self._file.section_named(".comment")
        gcc = comment and re.search(rb"GCC: .{0,200}\) ([0-9]{1,3})\.", comment.data[:1024])
        if gcc and int(gcc[1]) >= 14:
            return False
        return all(
            0 <= addend - symbol.value <= (symbol.size or addend)
            for section in self._file.sections
            if section.is_code or (section.is_data and section.name != ".eh_frame")
            for _, symbol, addend, _ in self._entries(section)
            if symbol.value and symbol.section != UNDEFINED
        )
