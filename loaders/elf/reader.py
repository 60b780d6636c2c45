"""The header, sections, symbols and relocations of an ELF file.

Every run starts here, so it unpacks the few fixed layouts itself instead of waiting for pyelftools
to import.
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from emu.errors import InputError
from emu.loaders.elf.strings import StringTable

MAGIC = b"\x7fELF"

_WRITE, _ALLOC, _EXECUTE = 1, 2, 4  # section flags
UNDEFINED, COMMON = 0, 0xFFF2  # a symbol's section
LOCAL, GLOBAL, WEAK = range(3)  # its binding
NO_TYPE, OBJECT, FUNCTION, SECTION, INDIRECT_FUNCTION = 0, 1, 2, 3, 10  # its kind

_SECTION_KINDS = "NULL PROGBITS SYMTAB STRTAB RELA HASH DYNAMIC NOTE NOBITS REL SHLIB DYNSYM"
_KINDS = dict(enumerate(_SECTION_KINDS.split()))
_CLASSES, _ORDERS = {b"\1": (32, "I"), b"\2": (64, "Q")}, {b"\1": "<", b"\2": ">"}
_BPF, _IN_FIRST_SECTION = 247, 0xFFFF


class Header(NamedTuple):
    kind: int
    machine: int
    entry: int
    segments_offset: int
    sections_offset: int
    segment_size: int
    segment_count: int
    section_count: int
    names_section: int


class Section(NamedTuple):
    number: int
    name: str
    kind: str  # "PROGBITS", "NOBITS", "REL", ...
    flags: int
    address: int
    size: int
    link: int
    info: int
    data: memoryview

    @property
    def is_code(self) -> bool:
        return self.kind == "PROGBITS" and bool(self.flags & _EXECUTE)

    @property
    def is_data(self) -> bool:
        return self.kind in ("PROGBITS", "NOBITS") and self.flags & (_ALLOC | _EXECUTE) == _ALLOC

    @property
    def is_writable(self) -> bool:
        return bool(self.flags & _WRITE)


class Symbol(NamedTuple):
    name: str
    kind: int
    binding: int
    section: int
    value: int
    size: int


class Elf:
    """Each table is read, and refused if it is damaged, when it is first wanted."""

    def __init__(self, data: bytes) -> None:
        if not data.startswith(MAGIC):
            raise InputError("not an ELF file")
        self.data = data
        try:
            (self.bits, self._word), self.order = _CLASSES[data[4:5]], _ORDERS[data[5:6]]
            layout = f"{self.order}16xHH4x3{self._word}6xHH2xHH"
            self.header = Header(*struct.unpack_from(layout, data))
        except (KeyError, struct.error):
            raise InputError("the ELF headers are damaged or cut short") from None
        self.little_endian = self.order == "<"

    @property
    def machine(self) -> str:
        number = self.header.machine
        if number == _BPF:
            return "BPF"
        from elftools.elf.enums import ENUM_E_MACHINE

        names = {value: name.removeprefix("EM_") for name, value in ENUM_E_MACHINE.items()}
        return names.get(number, str(number))

    @cached_property
    def sections(self) -> list[Section]:
        return self._read_sections() if self.header.sections_offset else []

    def section_named(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def read_symbols(self, kind: str = "SYMTAB") -> list[Symbol]:
        """The symbol table of a 64-bit file; empty if it was stripped."""
        table = next((section for section in self.sections if section.kind == kind), None)
        if table is None:
            return []
        if table.link >= len(self.sections):
            raise InputError("the symbol table names a string table that does not exist")
        names = StringTable(bytes(self.sections[table.link].data), "ELF")
        return [
            Symbol(names[name], info & 15, info >> 4, section, value, size)
            for name, info, section, value, size in self._rows(table, "IBxHQQ")
        ]

    def relocations(self, section: Section) -> Iterator[tuple[int, int, int, int | None]]:
        """Offset, type, symbol number and addend, which is None where the section holds it."""
        for table in self._relocation_tables.get(section.number, ()):
            if table.kind == "REL":
                for offset, info in self._rows(table, "QQ"):
                    yield offset, info & 0xFFFFFFFF, info >> 32, None
            else:
                for offset, info, addend in self._rows(table, "QQq"):
                    yield offset, info & 0xFFFFFFFF, info >> 32, addend

    @cached_property
    def _relocation_tables(self) -> dict[int, list[Section]]:
        tables: dict[int, list[Section]] = {}
        for section in self.sections:
            if section.kind in ("REL", "RELA"):
                tables.setdefault(section.info, []).append(section)
        return tables

    def _rows(self, table: Section, layout: str) -> Iterator[tuple[int, ...]]:
        row = struct.Struct(self.order + layout)
        if len(table.data) % row.size:
            raise InputError(f"section {table.name!r} ends in the middle of an entry")
        # Before Python 3.13, an unfinished iterator over a memoryview can crash the collector.
        return row.iter_unpack(bytes(table.data))

    def _section_headers(self, count: int) -> list[tuple[int, ...]]:
        row = struct.Struct(f"{self.order}II4{self._word}II{self.bits // 4}x")
        start, end = self.header.sections_offset, self.header.sections_offset + count * row.size
        if end > len(self.data):
            raise InputError("the file is cut short: its section headers lie past the end")
        return list(row.iter_unpack(self.data[start:end]))

    def _read_sections(self) -> list[Section]:
        *_, large_count, large_number, _ = self._section_headers(1)[0]  # too large for the header
        headers = self._section_headers(self.header.section_count or large_count)
        if not headers:
            return []
        whole, contents = memoryview(self.data), []
        for number, (_, kind, _, _, offset, size, _, _) in enumerate(headers):
            stored = 0 if _KINDS.get(kind) in ("NOBITS", "NULL") else size
            contents.append(whole[offset : offset + stored])
            if len(contents[-1]) != stored:
                raise InputError(f"the file is cut short: section {number} lies past the end")
        if sum(map(len, contents)) > len(whole):
            raise InputError("the ELF sections overlap")
        number = self.header.names_section
        number = large_number if number == _IN_FIRST_SECTION else number
        if number >= len(headers):
            raise InputError("the table of section names does not exist")
        names = StringTable(bytes(contents[number]), "ELF")
        return [
            Section(n, names[name], _KINDS.get(kind, ""), flags, at, size, link, info, contents[n])
            for n, (name, kind, flags, at, _, size, link, info) in enumerate(headers)
        ]
