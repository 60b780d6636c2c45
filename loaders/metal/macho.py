"""The parts of Mach-O that Metal's archives use: fat headers, sections and symbols."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from emu.errors import InputError

MAGIC = b"\xcf\xfa\xed\xfe"
# Metal's own fat magic and the usual one, each in either byte order.
FAT_MAGICS = b"\xcb\xfe\xba\xbe", b"\xca\xfe\xba\xbe", b"\xbe\xba\xfe\xcb", b"\xbe\xba\xfe\xca"
MAX_SLICES = 64
MAX_SECTIONS = 255  # a symbol names its section in one byte
MAX_NAME_BYTES = 1024

_SEGMENT, _SYMBOL_TABLE = 0x19, 0x2
_DEBUGGING, _TYPE, _IN_SECTION = 0xE0, 0x0E, 0x0E


class Slice(NamedTuple):
    cpu_type: int
    cpu_subtype: int
    data: memoryview


class Section(NamedTuple):
    segment: str
    name: str
    address: int
    offset: int
    size: int


class Symbol(NamedTuple):
    name: str
    section: int  # counted from 0
    address: int


def unpack(layout: str, data: memoryview, offset: int, what: str) -> tuple[Any, ...]:
    return struct.unpack(layout, part(data, offset, struct.calcsize(layout), what))


def part(data: memoryview, offset: int, size: int, what: str) -> memoryview:
    if offset + size > len(data):
        raise InputError(f"{what} lies past the end of the file, which may be cut short")
    return data[offset : offset + size]


def slices(data: memoryview) -> list[Slice]:
    """The images in a fat file, or the one that a thin file is."""
    if bytes(data[:4]) not in FAT_MAGICS:
        cpu_type, cpu_subtype = unpack("<II", data, 4, "the header")
        return [Slice(cpu_type, cpu_subtype, data)]
    # The magic is not always in the fields' order, but only the right one gives a small count.
    count, order = min((unpack(f"{order}I", data, 4, "the header")[0], order) for order in "<>")
    if count > MAX_SLICES:
        raise InputError(f"its header lists {count} slices; the limit is {MAX_SLICES}")
    entries = (unpack(f"{order}4I", data, 8 + 20 * n, "the list of slices") for n in range(count))
    return [Slice(cpu, sub, part(data, at, size, "a slice")) for cpu, sub, at, size in entries]


class MachO:
    """A thin, 64-bit, little-endian image. `end` is where the last of its parts ends."""

    def __init__(self, data: memoryview) -> None:
        if data[:4] != MAGIC:
            raise InputError("an image in it is not 64-bit Mach-O")
        self.data = data
        self.sections: list[Section] = []
        self._symbols = self._strings = data[:0]
        count, size = unpack("<II", data, 16, "an image's header")
        commands, self.end = part(data, 32, size, "the list of load commands"), 32 + size
        for _ in range(count):
            kind, size = unpack("<II", commands, 0, "a load command")
            if size < 8:
                raise InputError(f"a load command is {size} bytes long")
            self._read_command(kind, part(commands, 0, size, "a load command"))
            commands = commands[size:]

    def _read_command(self, kind: int, command: memoryview) -> None:
        if kind == _SEGMENT:
            (count,) = unpack("<I", command, 64, "a segment")
            if len(self.sections) + count > MAX_SECTIONS:
                raise InputError(f"an image has more than {MAX_SECTIONS} sections")
            for n in range(count):
                name, segment, address, size, at = unpack(
                    "<16s16sQQI", command, 72 + 80 * n, "a section"
                )
                self.sections.append(Section(_name(segment), _name(name), address, at, size))
                self.end = max(self.end, at + size if at else 0)
        elif kind == _SYMBOL_TABLE:
            at, count, strings, size = unpack("<4I", command, 8, "the symbol table")
            self._symbols = part(self.data, at, 16 * count, "the symbol table")
            self._strings = part(self.data, strings, size, "the string table")
            self.end = max(self.end, at + 16 * count, strings + size)

    def contents(self, section: Section) -> memoryview:
        return part(self.data, section.offset, section.size, f"section {section.name}")

    def symbols(self) -> Iterator[Symbol]:
        """Those that are defined in a section."""
        table = bytes(self._symbols)  # an iterator over a memoryview can crash the collector
        for at, kind, section, _, address in struct.iter_unpack("<IBBHQ", table):
            if not kind & _DEBUGGING and kind & _TYPE == _IN_SECTION:
                name = _name(bytes(self._strings[at : at + MAX_NAME_BYTES]))
                yield Symbol(name, section - 1, address)


def _name(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode(errors="replace")
