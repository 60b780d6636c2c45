"""A file's DWARF sections, and the numbers and strings that they are written in."""

import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import Literal

from emu.errors import InputError
from emu.loaders.elf.reader import Elf, Section, Symbol

MAX_DEBUG_BYTES = 512 << 20  # of one section once decompressed; a larger one reads as damaged
# What bad DWARF raises, since any attribute may have any form.
DAMAGE = (InputError, LookupError, ValueError, TypeError, AttributeError, ArithmeticError)

_COMPRESSED, _ZLIB = 0x800, 1
# eBPF's relocations of data, by width. Old LLVM wrote 1 and 10, and old binutils 11 and 12.
_WIDTHS = {1: 8, 2: 8, 3: 4, 4: 4, 10: 4, 11: 4, 12: 8}


class Cursor:
    """A place in a section, which moves on as it is read."""

    __slots__ = ("at", "data", "order")

    def __init__(self, data: bytes, at: int, order: Literal["little", "big"]) -> None:
        self.data, self.at, self.order = data, at, order

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise IndexError("past the end of a section")
        return self.data[start : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), self.order)

    def unsigned(self) -> int:
        """A LEB128 number."""
        value = 0
        for shift in range(0, 133, 7):
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("a number with no end")

    def signed(self) -> int:
        start, value = self.at, self.unsigned()
        sign = 1 << 7 * (self.at - start) - 1
        return (value ^ sign) - sign

    def string(self) -> str:
        start = self.at
        self.at = self.data.index(0, start) + 1
        return self.data[start : self.at - 1].decode(errors="replace")

    def extent(self) -> tuple[int, int]:
        """Read a table's length. Gives where the table ends, and the size of offsets in it."""
        length, offset_size = self.number(4), 4
        if length == 0xFFFFFFFF:
            length, offset_size = self.number(8), 8
        return self.at + length, offset_size


class Sections(dict[str, bytes]):
    """By name, without `.debug_`. Each is unpacked when it is first wanted; an absent one is empty.

    `bases` is for an eBPF object: the address that each code section, by number, was given.
    """

    def __init__(self, file: Elf, bases: Mapping[int, int] | None = None) -> None:
        self._file, self._bases = file, bases
        self.order: Literal["little", "big"] = "little" if file.little_endian else "big"
        # A linker moves the code that it discards to address 0.
        self.lowest_address = 1 if bases is None else 0

    def cursor(self, name: str, at: int) -> Cursor:
        return Cursor(self[name], at, self.order)

    def __missing__(self, name: str) -> bytes:
        self[name] = b""  # which stays if it is damaged
        if section := self._file.section_named(f".debug_{name}"):
            data = self._unpacked(section) if section.flags & _COMPRESSED else bytes(section.data)
            self[name] = self._relocated(section, data, self._bases) if self._bases else data
        return self[name]

    def _unpacked(self, section: Section) -> bytes:
        header = Cursor(bytes(section.data[:24]), 0, self.order)
        method, _, size = header.number(4), header.number(4), header.number(8)
        if not 0 < size <= MAX_DEBUG_BYTES:
            raise ValueError("too large a section")
        return (_inflated if method == _ZLIB else _from_zstandard)(section.data[24:], size)

    def _relocated(self, section: Section, data: bytes, bases: Mapping[int, int]) -> bytes:
        patched = bytearray(data)
        for offset, kind, number, addend in self._file.relocations(section):
            symbol, width = self._symbols[number], _WIDTHS.get(kind, 0)
            if width and (shift := symbol.value + bases.get(symbol.section, 0) + (addend or 0)):
                value = Cursor(data, offset, self.order).number(width) + shift
                patched[offset : offset + width] = value.to_bytes(width, self.order)
        return bytes(patched)

    @cached_property
    def _symbols(self) -> list[Symbol]:
        return self._file.read_symbols()


def _inflated(packed: memoryview, size: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(packed, size)
    except zlib.error as error:
        raise ValueError(error) from None


def _from_zstandard(packed: memoryview, size: int) -> bytes:
    import zstandard

    try:
        return (
            zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read(size)
        )
    except zstandard.ZstdError as error:
        raise ValueError(error) from None
