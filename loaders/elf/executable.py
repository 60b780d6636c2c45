"""A Linux program or shared library: what the kernel and a symbol browser read of it.

Every process starts here, so it unpacks the few fixed layouts itself instead of waiting for
pyelftools to import.
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from emu.errors import InputError
from emu.loaders.elf.strings import StringTable

ISAS = {62: "x86-64", 183: "aarch64"}
_OTHER_MACHINES = {3: "i386", 8: "MIPS", 20: "PowerPC", 21: "PowerPC", 40: "ARM", 243: "RISC-V"}
_RELOCATABLE, _FIXED, _MOVABLE = 1, 2, 3

LOAD, INTERPRETER, STACK = 1, 3, 0x6474E551  # kinds of segment
EXECUTE, WRITE, READ = 1, 2, 4  # and their flags
SYMBOLS, RELOCATIONS, NO_BITS, DYNAMIC_SYMBOLS = 2, 4, 8, 11  # kinds of section
UNTYPED, FUNCTION, INDIRECT_FUNCTION = 0, 2, 10  # kinds of symbol

MAX_SEGMENTS = 1024

_HEADER = struct.Struct("<16xHH4xQQQ6xHHHHH")
SEGMENT = struct.Struct("<IIQQ8xQQ8x")
_SECTION = struct.Struct("<IIQQQQI12xQ")
_SYMBOL = struct.Struct("<IBxHQQ")
_RELOCATION = struct.Struct("<Q4xIq")


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    size: int


class FileSection(NamedTuple):
    name: str
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    entry_size: int

    @property
    def is_code(self) -> bool:
        return self.flags & 6 == 6 and self.kind != NO_BITS  # allocated and executable


class Symbol(NamedTuple):
    name: str
    kind: int
    is_global: bool
    is_defined: bool
    address: int
    size: int


class Executable:
    """Like Linux, it needs sound segments alone: damaged sections read as absent."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        if not data.startswith(b"\x7fELF"):
            raise InputError("not an ELF file")
        if len(data) < _HEADER.size:
            raise InputError("the file is cut short: its ELF header is incomplete")
        kind, machine, self.entry, self.segments_offset, *rest = _HEADER.unpack_from(data)
        self._sections_offset, stride, count, _, self._section_count, self._names_section = rest
        if data[4:6] != b"\2\1" or machine not in ISAS:
            found = f"a program for {_OTHER_MACHINES.get(machine, 'another machine')}"
            raise InputError(f"{found}; emu runs 64-bit little-endian x86-64 and AArch64")
        if kind not in (_FIXED, _MOVABLE):
            advice = "an object file: link it first" if kind == _RELOCATABLE else "not a program"
            raise InputError(f"an {ISAS[machine]} ELF file, but {advice}")
        self.isa, self.is_movable = ISAS[machine], kind == _MOVABLE
        if stride != SEGMENT.size or not 0 < count <= MAX_SEGMENTS:
            raise InputError(f"the program headers are damaged, or more than {MAX_SEGMENTS}")
        table = data[self.segments_offset : self.segments_offset + count * stride]
        if len(table) != count * stride:
            raise InputError("the file is cut short: its program headers lie past the end")
        self.segments = [Segment(*row) for row in SEGMENT.iter_unpack(table)]
        self.loads = [s for s in self.segments if s.kind == LOAD and s.size]
        self._check_loads()

    @property
    def span(self) -> range:
        return range(self.loads[0].address, self.loads[-1].address + self.loads[-1].size)

    @property
    def interpreter(self) -> bytes | None:
        for segment in self.segments:
            if segment.kind == INTERPRETER:
                text = self.data[segment.offset : segment.offset + segment.file_size]
                return text.partition(b"\0")[0]
        return None

    def read(self, address: int, size: int) -> bytes:
        """What the file holds at an address, up to the end of its segment."""
        for segment in self.loads:
            if 0 <= (at := address - segment.address) < segment.file_size:
                start = segment.offset + at
                return self.data[start : start + min(size, segment.file_size - at)]
        return b""

    @cached_property
    def sections(self) -> list[FileSection]:
        size = self._section_count * _SECTION.size
        table = self.data[self._sections_offset : self._sections_offset + size]
        if len(table) != size or self._names_section >= self._section_count:
            return []
        sections = [FileSection("", *row[1:]) for row in _SECTION.iter_unpack(table)]
        stored = sum(section.size for section in sections if section.kind != NO_BITS)
        if stored > len(self.data):
            return []
        names = StringTable(self.contents(sections[self._names_section]), "ELF")
        try:
            return [FileSection(names[row[0]], *row[1:]) for row in _SECTION.iter_unpack(table)]
        except InputError:
            return []

    def contents(self, section: FileSection) -> bytes:
        return self.data[section.offset : section.offset + section.size]

    def section_named(self, name: str) -> FileSection | None:
        return next((s for s in self.sections if s.name == name and s.kind != NO_BITS), None)

    @cached_property
    def symbols(self) -> list[Symbol]:
        return self._symbol_table(SYMBOLS)

    @cached_property
    def dynamic_symbols(self) -> list[Symbol]:
        return self._symbol_table(DYNAMIC_SYMBOLS)

    def relocations(self) -> Iterator[tuple[int, ...]]:
        """The address, dynamic symbol number and addend of each."""
        for section in self.sections:
            if section.kind == RELOCATIONS:
                yield from self._rows(section, _RELOCATION)

    def _symbol_table(self, kind: int) -> list[Symbol]:
        table = next((section for section in self.sections if section.kind == kind), None)
        if table is None or table.link >= len(self.sections):
            return []
        names = StringTable(self.contents(self.sections[table.link]), "ELF")
        try:
            return [
                Symbol(names[name], info & 15, info >> 4 != 0, section != 0, address, size)
                for name, info, section, address, size in self._rows(table, _SYMBOL)
            ]
        except InputError:
            return []

    def _rows(self, section: FileSection, row: struct.Struct) -> Iterator[tuple[int, ...]]:
        data = self.contents(section)
        return row.iter_unpack(data[: len(data) - len(data) % row.size])

    def _check_loads(self) -> None:
        if not self.loads:
            raise InputError("the program has nothing to load")
        end = 0
        for segment in self.loads:
            if segment.file_size and segment.offset + segment.file_size > len(self.data):
                raise InputError("the file is cut short: a segment lies past the end")
            if segment.address < end or segment.file_size > segment.size:
                raise InputError("the program's segments overlap or are out of order")
            end = segment.address + segment.size
        if end >> 64:
            raise InputError("a segment lies past the end of the address space")
        if sum(segment.file_size for segment in self.loads) > 2 * len(self.data):
            raise InputError("the program's segments overlap in the file")
