"""DWARF's types, rewritten as BTF, which is what emu decodes values by."""

import struct
from functools import lru_cache

from emu.loaders.btf.reader import Btf, check_nesting
from emu.loaders.btf.types import Kind
from emu.loaders.dwarf.entries import Entry, Unit
from emu.loaders.dwarf.names import At, Tag

_QUALIFIERS = (Tag.CONST_TYPE, Tag.VOLATILE_TYPE, Tag.RESTRICT_TYPE, Tag.ATOMIC_TYPE)
_COMPOSITES: dict[int, Kind] = {Tag.STRUCTURE_TYPE: Kind.STRUCT, Tag.UNION_TYPE: Kind.UNION}
_INTEGER_ENCODINGS = {2: 4, 5: 1, 6: 1}  # DWARF's bool, signed and signed char, as BTF has them
_FLOAT = 4
_KIND_FLAG = 1 << 31


@lru_cache(maxsize=256)
def as_btf(unit: Unit, offset: int) -> tuple[Btf, int]:
    """A type's entry, with all that it points to, and its id."""
    writer = BtfWriter()
    type_id = writer.add(Entry(unit, offset), 0)
    writer.follow_pointers()
    return writer.btf(), type_id


def type_of(entry: Entry) -> Entry | None:
    """An entry's type without its qualifiers; None for void."""
    for _ in range(len(_QUALIFIERS) + 1):
        if At.TYPE not in entry.stored:
            return None
        if (entry := entry.get(At.TYPE)).tag not in _QUALIFIERS:
            break
    return entry


def alignment_of(entry: Entry, depth: int = 0) -> int:
    """Of a variable, field or type. A packed struct is told by a field that is out of line."""
    check_nesting(depth)
    if stated := entry.get(At.ALIGNMENT):
        return int(stated)
    if entry.tag in _COMPOSITES:
        members = (child for child in entry.children() if child.tag == Tag.MEMBER)
        fields = [(m.get(At.DATA_MEMBER_LOCATION, 0), alignment_of(m, depth + 1)) for m in members]
        most = max((alignment for _, alignment in fields), default=1)
        is_packed = any(at % alignment for at, alignment in (*fields, (_size(entry), most)))
        return 1 if is_packed else most
    if entry.tag == Tag.POINTER_TYPE:
        return entry.unit.address_size
    inner = type_of(entry.holder(At.TYPE))
    return _size(entry) or (alignment_of(inner, depth + 1) if inner else 1)


def _size(entry: Entry) -> int:
    return int(entry.get(At.BYTE_SIZE, 0))


class BtfWriter:
    def __init__(self) -> None:
        self._words: list[int] = []
        self._strings = bytearray(1)
        self._ids: dict[int, int] = {}
        self._count = 0
        self._pointers: list[tuple[int, Entry]] = []  # each with the word for what it points to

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

    def follow_pointers(self) -> None:
        """Until then, each points to void."""
        while self._pointers:
            word, pointer = self._pointers.pop()
            self._words[word] = self.add(type_of(pointer), 0)

    def _convert(self, entry: Entry, depth: int) -> int:
        name, size = self._name(entry), entry.get(At.BYTE_SIZE, 0)
        children = list(entry.children())
        if entry.tag in _COMPOSITES:
            members = [self._member(c, depth) for c in children if c.tag == Tag.MEMBER]
            info = _KIND_FLAG | _COMPOSITES[entry.tag] << 24 | len(members)
            return self._emit(name, info, size, *(word for each in members for word in each))
        match entry.tag:
            case Tag.TYPEDEF:
                return self._emit(name, Kind.TYPEDEF << 24, self.add(type_of(entry), depth))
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
                type_id = self.add(type_of(entry), depth)
                for bounds in reversed(children):
                    length = bounds.get(At.COUNT, bounds.get(At.UPPER_BOUND, -1) + 1)
                    type_id = self._emit(0, Kind.ARRAY << 24, 0, type_id, 0, length)
                return type_id
            case Tag.POINTER_TYPE:
                self._pointers.append((len(self._words) + 2, entry))
        return self._emit(0, Kind.PTR << 24, 0)

    def _member(self, entry: Entry, depth: int) -> tuple[int, int, int]:
        width = entry.get(At.BIT_SIZE, 0)
        bit = entry.get(At.DATA_BIT_OFFSET, 8 * entry.get(At.DATA_MEMBER_LOCATION, 0))
        if At.BIT_OFFSET in entry.stored:  # the older form counts from the top bit
            bit += 8 * entry.get(At.BYTE_SIZE, 0) - entry.get(At.BIT_OFFSET, 0) - width
        return self._name(entry), self.add(type_of(entry), depth), width << 24 | bit

    def _name(self, entry: Entry) -> int:
        if not (name := entry.get(At.NAME, "").encode()):
            return 0
        self._strings += name + b"\0"
        return len(self._strings) - len(name) - 1

    def _emit(self, *words: int) -> int:
        self._words += words
        self._count += 1
        return self._count
