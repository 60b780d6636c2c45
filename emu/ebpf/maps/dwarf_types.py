"""The structs of an object's local variables, as BTF.

A compiler leaves a type out of BTF unless a map, global or prototype uses it, and most events'
types are used only inside a function. DWARF has them.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache

from emu.loaders.btf.reader import Btf, Kind, check_nesting
from emu.loaders.dwarf.entries import Entry, Info, Unit
from emu.loaders.dwarf.names import At, Tag
from emu.loaders.dwarf.sections import DAMAGE, Sections
from emu.loaders.elf.reader import Elf

MAX_DWARF_BYTES = 4 << 20  # more takes too long to read for the sake of a guess

_QUALIFIERS = (Tag.CONST_TYPE, Tag.VOLATILE_TYPE, Tag.RESTRICT_TYPE, Tag.ATOMIC_TYPE)
_COMPOSITES: dict[int, Kind] = {Tag.STRUCTURE_TYPE: Kind.STRUCT, Tag.UNION_TYPE: Kind.UNION}
_INTEGER_ENCODINGS = {2: 4, 5: 1, 6: 1}  # DWARF's bool, signed and signed char, as BTF has them
_FLOAT = 4
_KIND_FLAG = 1 << 31


def dwarf_units(elf: bytes) -> Iterator[Unit]:
    """For their types. Raises if there is no DWARF, or too much."""
    file = Elf(elf)
    info = Info(Sections(file, {section.number: 0 for section in file.sections}))
    if not 0 < len(info.sections["info"]) <= MAX_DWARF_BYTES:
        raise LookupError(".debug_info")
    return map(info.unit, info.unit_offsets)


@lru_cache(maxsize=4)
def local_types(elf: bytes) -> Btf | None:
    """None if the object has no DWARF that can be read."""
    writer = _Writer()
    try:
        for unit in dwarf_units(elf):
            for _, entry in unit.root.descendants((Tag.VARIABLE,)):
                of = _target(entry)
                writer.add(_target(of) if of and of.tag == Tag.POINTER_TYPE else of, 0)
        return writer.btf()
    except (*DAMAGE, struct.error):  # damaged DWARF only costs the field names
        return None


def _target(entry: Entry) -> Entry | None:
    """An entry's type without its qualifiers; None for void."""
    for _ in range(len(_QUALIFIERS) + 1):
        if At.TYPE not in entry.stored:
            return None
        if (entry := entry.get(At.TYPE)).tag not in _QUALIFIERS:
            break
    return entry


class _Writer:
    def __init__(self) -> None:
        self._words: list[int] = []
        self._strings = bytearray(1)
        self._ids: dict[int, int] = {}
        self._count = 0

    def btf(self) -> Btf:
        types = struct.pack(f"<{len(self._words)}I", *(word & 0xFFFFFFFF for word in self._words))
        sizes = (0, len(types), len(types), len(self._strings))
        return Btf(struct.pack("<HBx5I", 0xEB9F, 1, 24, *sizes) + types + self._strings)

    def add(self, entry: Entry | None, depth: int) -> int:
        """The id of an entry's type."""
        if entry is None:
            return 0
        if entry.offset not in self._ids:
            check_nesting(depth)
            self._ids[entry.offset] = self._convert(entry, depth + 1)
        return self._ids[entry.offset]

    def _convert(self, entry: Entry, depth: int) -> int:
        name, size = self._name(entry), entry.get(At.BYTE_SIZE, 0)
        children = list(entry.children())
        if entry.tag in _COMPOSITES:
            members = [self._member(c, depth) for c in children if c.tag == Tag.MEMBER]
            info = _KIND_FLAG | _COMPOSITES[entry.tag] << 24 | len(members)
            return self._emit(name, info, size, *(word for each in members for word in each))
        match entry.tag:
            case Tag.TYPEDEF:
                return self._emit(name, Kind.TYPEDEF << 24, self.add(_target(entry), depth))
            case Tag.BASE_TYPE if entry.get(At.ENCODING, 0) == _FLOAT:
                return self._emit(name, Kind.FLOAT << 24, size)
            case Tag.BASE_TYPE:
                encoding = _INTEGER_ENCODINGS.get(entry.get(At.ENCODING, 0), 0)
                return self._emit(name, Kind.INT << 24, size, encoding << 24 | 8 * size)
            case Tag.ENUMERATION_TYPE:
                values = [(self._name(child), child.get(At.CONST_VALUE, 0)) for child in children]
                signed = _KIND_FLAG * any(value < 0 for _, value in values)
                words = (word for text, value in values for word in (text, value, value >> 32))
                return self._emit(name, signed | Kind.ENUM64 << 24 | len(values), size, *words)
            case Tag.ARRAY_TYPE:
                type_id = self.add(_target(entry), depth)
                for bounds in reversed(children):
                    length = bounds.get(At.COUNT, bounds.get(At.UPPER_BOUND, -1) + 1)
                    type_id = self._emit(0, Kind.ARRAY << 24, 0, type_id, 0, length)
                return type_id
        return self._emit(0, Kind.PTR << 24, 0)

    def _member(self, entry: Entry, depth: int) -> tuple[int, int, int]:
        width = entry.get(At.BIT_SIZE, 0)
        bit = entry.get(At.DATA_BIT_OFFSET, 8 * entry.get(At.DATA_MEMBER_LOCATION, 0))
        if At.BIT_OFFSET in entry.stored:  # the older form counts from the top bit
            bit += 8 * entry.get(At.BYTE_SIZE, 0) - entry.get(At.BIT_OFFSET, 0) - width
        return self._name(entry), self.add(_target(entry), depth), width << 24 | bit

    def _name(self, entry: Entry) -> int:
        if not (name := entry.get(At.NAME, "").encode()):
            return 0
        self._strings += name + b"\0"
        return len(self._strings) - len(name) - 1

    def _emit(self, *words: int) -> int:
        self._words += words
        self._count += 1
        return self._count
