"""The sections, symbols and relocations of an ELF file.

pyelftools reads the headers. The two long tables are unpacked in bulk, which is far quicker.
"""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from emu.errors import InputError
from emu.loaders.elf.strings import StringTable

MAGIC = b"\x7fELF"

_WRITE, _ALLOC, _EXECUTE = 1, 2, 4  # section flags
UNDEFINED, COMMON = 0, 0xFFF2  # a symbol's section
LOCAL, GLOBAL, WEAK = range(3)  # its binding
NO_TYPE, OBJECT, FUNCTION, SECTION = range(4)  # its kind


class Section(NamedTuple):
    number: int
    name: str
    kind: str  # "PROGBITS", "NOBITS", "REL", ...
    flags: int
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
    def __init__(self, data: bytes) -> None:
        if not data.startswith(MAGIC):
            raise InputError("not an ELF file")
        try:
            file = ELFFile(io.BytesIO(data))
            self.sections = _read_sections(file, memoryview(data))
        except (ELFError, ConstructError, OverflowError, ValueError) as error:
            raise InputError(f"the ELF headers are damaged or cut short ({error})") from None
        self.machine = str(file["e_machine"]).removeprefix("EM_")
        self.bits: int = file.elfclass
        self.little_endian: bool = file.little_endian
        self.order = "<" if self.little_endian else ">"
        self._relocation_tables: dict[int, list[Section]] = {}
        for section in self.sections:
            if section.kind in ("REL", "RELA"):
                self._relocation_tables.setdefault(section.info, []).append(section)

    def section_named(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def read_symbols(self) -> list[Symbol]:
        """The symbol table of a 64-bit file; empty if it was stripped."""
        table = next((section for section in self.sections if section.kind == "SYMTAB"), None)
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

    def _rows(self, table: Section, layout: str) -> Iterator[tuple[int, ...]]:
        row = struct.Struct(self.order + layout)
        if len(table.data) % row.size:
            raise InputError(f"section {table.name!r} ends in the middle of an entry")
        # Before Python 3.13, an unfinished iterator over a memoryview can crash the collector.
        return row.iter_unpack(bytes(table.data))


def _read_sections(file: ELFFile, data: memoryview) -> list[Section]:
    layout, start, count = file.structs.Elf_Shdr, file["e_shoff"], file.num_sections()
    stride = layout.sizeof()
    if start + count * stride > len(data):
        raise InputError("the file is cut short: its section headers lie past the end")
    headers = [
        layout.parse(bytes(data[at : at + stride]))
        for at in range(start, start + count * stride, stride)
    ]
    if not headers:
        return []
    contents = []
    for number, header in enumerate(headers):
        stored = 0 if header.sh_type in ("SHT_NOBITS", "SHT_NULL") else header.sh_size
        contents.append(data[header.sh_offset : header.sh_offset + stored])
        if len(contents[-1]) != stored:
            raise InputError(f"the file is cut short: section {number} lies past the end")
    if sum(map(len, contents)) > len(data):
        raise InputError("the ELF sections overlap")
    if file.get_shstrndx() >= count:
        raise InputError("the table of section names does not exist")
    names = StringTable(bytes(contents[file.get_shstrndx()]), "ELF")
    return [
        Section(
            number,
            names[header.sh_name],
            str(header.sh_type).removeprefix("SHT_"),
            header.sh_flags,
            header.sh_size,
            header.sh_link,
            header.sh_info,
            contents[number],
        )
        for number, header in enumerate(headers)
    ]
