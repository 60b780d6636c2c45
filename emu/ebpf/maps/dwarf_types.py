"""The structs of an object's local variables, as BTF.

A compiler leaves a type out of BTF unless a map, global or prototype uses it, and most events'
types are used only inside a function. DWARF has them.
"""

import io
import struct
from functools import lru_cache
from typing import Any

from emu.loaders.btf.reader import Btf, Kind, check_nesting
from emu.loaders.elf.reader import Elf

MAX_DWARF_BYTES = 4 << 20  # more takes too long to read for the sake of a guess

_QUALIFIERS = tuple(f"DW_TAG_{word}_type" for word in ("const", "volatile", "restrict", "atomic"))
_COMPOSITES = {"DW_TAG_structure_type": Kind.STRUCT, "DW_TAG_union_type": Kind.UNION}
_INTEGER_ENCODINGS = {2: 4, 5: 1, 6: 1}  # DWARF's bool, signed and signed char, as BTF has them
_FLOAT = 4
_KIND_FLAG = 1 << 31

Entry = Any  # one of DWARF's debugging information entries


def dwarf_units(elf: bytes) -> Any:
    """Raises if there is no DWARF, or too much."""
    from elftools.elf.elffile import ELFFile

    section = Elf(elf).section_named(".debug_info")
    if section is None or section.size > MAX_DWARF_BYTES:
        raise LookupError(".debug_info")
    return ELFFile(io.BytesIO(elf)).get_dwarf_info(False, False).iter_CUs()


@lru_cache(maxsize=4)
def local_types(elf: bytes) -> Btf | None:
    """None if the object has no DWARF that can be read."""
    writer = _Writer()
    try:
        for unit in dwarf_units(elf):
            for entry in unit.iter_DIEs():
                if entry.tag == "DW_TAG_variable":
                    of = _target(entry)
                    writer.add(_target(of) if of and of.tag == "DW_TAG_pointer_type" else of, 0)
        return writer.btf()
    except Exception:  # damaged DWARF raises anything, and only costs the field names
        return None


def _value(entry: Entry, name: str, default: Any = 0) -> Any:
    attribute = entry.attributes.get(f"DW_AT_{name}")
    return default if attribute is None else attribute.value


def _target(entry: Entry) -> Entry:
    """An entry's type without its qualifiers; None for void."""
    for _ in range(len(_QUALIFIERS) + 1):
        if "DW_AT_type" not in entry.attributes:
            return None
        if (entry := entry.get_DIE_from_attribute("DW_AT_type")).tag not in _QUALIFIERS:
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

    def add(self, entry: Entry, depth: int) -> int:
        """The id of an entry's type."""
        if entry is None:
            return 0
        if entry.offset not in self._ids:
            check_nesting(depth)
            self._ids[entry.offset] = self._convert(entry, depth + 1)
        return self._ids[entry.offset]

    def _convert(self, entry: Entry, depth: int) -> int:
        name, size = self._name(entry), _value(entry, "byte_size")
        children = list(entry.iter_children())
        if entry.tag in _COMPOSITES:
            members = [self._member(c, depth) for c in children if c.tag == "DW_TAG_member"]
            info = _KIND_FLAG | _COMPOSITES[entry.tag] << 24 | len(members)
            return self._emit(name, info, size, *(word for each in members for word in each))
        match entry.tag:
            case "DW_TAG_typedef":
                return self._emit(name, Kind.TYPEDEF << 24, self.add(_target(entry), depth))
            case "DW_TAG_base_type" if _value(entry, "encoding") == _FLOAT:
                return self._emit(name, Kind.FLOAT << 24, size)
            case "DW_TAG_base_type":
                encoding = _INTEGER_ENCODINGS.get(_value(entry, "encoding"), 0)
                return self._emit(name, Kind.INT << 24, size, encoding << 24 | 8 * size)
            case "DW_TAG_enumeration_type":
                values = [(self._name(child), _value(child, "const_value")) for child in children]
                signed = _KIND_FLAG * any(value < 0 for _, value in values)
                words = (word for text, value in values for word in (text, value, value >> 32))
                return self._emit(name, signed | Kind.ENUM64 << 24 | len(values), size, *words)
            case "DW_TAG_array_type":
                type_id = self.add(_target(entry), depth)
                for bounds in reversed(children):
                    length = _value(bounds, "count", _value(bounds, "upper_bound", -1) + 1)
                    type_id = self._emit(0, Kind.ARRAY << 24, 0, type_id, 0, length)
                return type_id
        return self._emit(0, Kind.PTR << 24, 0)

    def _member(self, entry: Entry, depth: int) -> tuple[int, int, int]:
        width = _value(entry, "bit_size")
        bit = _value(entry, "data_bit_offset", 8 * _value(entry, "data_member_location"))
        if "DW_AT_bit_offset" in entry.attributes:  # the older form counts from the top bit
            bit += 8 * _value(entry, "byte_size") - _value(entry, "bit_offset") - width
        return self._name(entry), self.add(_target(entry), depth), width << 24 | bit

    def _name(self, entry: Entry) -> int:
        if not (name := _value(entry, "name", b"")):
            return 0
        self._strings += name + b"\0"
        return len(self._strings) - len(name) - 1

    def _emit(self, *words: int) -> int:
        self._words += words
        self._count += 1
        return self._count
