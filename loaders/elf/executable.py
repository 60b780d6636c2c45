"""A Linux program or shared library: what the kernel and a symbol browser read of it."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from emu.errors import InputError
from emu.loaders.elf.reader import Elf, Section, Symbol

ISAS = {62: "x86-64", 183: "aarch64"}
_OTHER_MACHINES = {3: "i386", 8: "MIPS", 20: "PowerPC", 21: "PowerPC", 40: "ARM", 243: "RISC-V"}
_RELOCATABLE, _FIXED, _MOVABLE = 1, 2, 3

LOAD, INTERPRETER, STACK = 1, 3, 0x6474E551  # kinds of segment
EXECUTE, WRITE, READ = 1, 2, 4  # and their flags

MAX_SEGMENTS = 1024
SEGMENT = struct.Struct("<IIQQ8xQQ8x")


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    size: int


class Executable(Elf):
    """Like Linux, it needs sound segments alone: damaged sections read as absent."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        kind, machine, self.entry, start, _, stride, count, _, _ = self.header
        if data[4:6] != b"\2\1" or machine not in ISAS:
            found = f"a program for {_OTHER_MACHINES.get(machine, 'another machine')}"
            raise InputError(f"{found}; emu runs 64-bit little-endian x86-64 and AArch64")
        if kind not in (_FIXED, _MOVABLE):
            advice = "an object file: link it first" if kind == _RELOCATABLE else "not a program"
            raise InputError(f"an {ISAS[machine]} ELF file, but {advice}")
        self.isa, self.is_movable = ISAS[machine], kind == _MOVABLE
        if stride != SEGMENT.size or not 0 < count <= MAX_SEGMENTS:
            raise InputError(f"the program headers are damaged, or more than {MAX_SEGMENTS}")
        table = data[start : start + count * stride]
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
    def sections(self) -> list[Section]:
        with suppress(InputError):
            return super().sections
        return []

    @cached_property
    def symbols(self) -> list[Symbol]:
        return self._sound_symbols("SYMTAB")

    @cached_property
    def dynamic_symbols(self) -> list[Symbol]:
        return self._sound_symbols("DYNSYM")

    def dynamic_relocations(self) -> Iterator[tuple[int, ...]]:
        """The address, dynamic symbol number and addend of each."""
        for section in self.sections:
            if section.kind == "RELA":
                with suppress(InputError):
                    yield from self._rows(section, "Q4xIq")

    def _sound_symbols(self, kind: str) -> list[Symbol]:
        with suppress(InputError):
            return self.read_symbols(kind)
        return []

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
