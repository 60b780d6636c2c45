"""The description of one BTF type, and how it is decoded from the type table."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    VOID = 0
    INT = 1
    PTR = 2
    ARRAY = 3
    STRUCT = 4
    UNION = 5
    ENUM = 6
    FWD = 7
    TYPEDEF = 8
    VOLATILE = 9
    CONST = 10
    RESTRICT = 11
    FUNC = 12
    FUNC_PROTO = 13
    VAR = 14
    DATASEC = 15
    FLOAT = 16
    DECL_TAG = 17
    TYPE_TAG = 18
    ENUM64 = 19
    LOC_PARAM = 20  # these three say where inlined functions have their parameters
    LOC_PROTO = 21
    LOCSEC = 22
    UNKNOWN = 127  # a newer kind, whose size the header tells


KIND_MASK, COUNT_MASK = 0x7F, 0xFFFFFF  # of the top byte of a type's second word, and of the rest
_KINDS = {kind.value: kind for kind in Kind}
COMPOSITES = (Kind.STRUCT, Kind.UNION)
ENUMS = (Kind.ENUM, Kind.ENUM64)
MODIFIERS = (Kind.VOLATILE, Kind.CONST, Kind.RESTRICT, Kind.TYPE_TAG)
STATIC, GLOBAL, EXTERN = range(3)  # the linkage of a FUNC or VAR

# After its three header words, a type has some words of its own and some for each item.
EXTRA_WORDS: Mapping[int, tuple[int, int]] = {
    **dict.fromkeys(range(Kind.INT, Kind.ENUM64 + 1), (0, 0)),
    Kind.INT: (1, 0),
    Kind.ARRAY: (3, 0),
    Kind.STRUCT: (0, 3),
    Kind.UNION: (0, 3),
    Kind.ENUM: (0, 2),
    Kind.FUNC_PROTO: (0, 2),
    Kind.VAR: (1, 0),
    Kind.DATASEC: (0, 3),
    Kind.DECL_TAG: (1, 0),
    Kind.ENUM64: (0, 3),
    Kind.LOC_PARAM: (1, 1),
    Kind.LOC_PROTO: (0, 1),
    Kind.LOCSEC: (0, 3),
}


class Member(NamedTuple):
    """A field of a struct or union, a parameter, or a VAR placed in a DATASEC."""

    name: str
    type_id: int
    bit_offset: int = 0
    bit_size: int = 0  # 0 unless it is a bitfield

    @property
    def offset(self) -> int:
        return self.bit_offset // 8


class Type(NamedTuple):
    """A field that does not apply to a kind keeps its default."""

    id: int
    kind: Kind
    name: str = ""
    size: int = 0  # as stored; `Btf.size_of` answers for every kind
    target: int = 0  # what it points to, qualifies, names, tags, returns or is an array of
    length: int = 0  # of an array
    members: Sequence[Member] = ()
    enumerators: Sequence[tuple[str, int]] = ()
    signed: bool = False
    is_bool: bool = False
    bit_offset: int = 0  # with `bit_size`, the part of an INT that holds its value
    bit_size: int = 0
    linkage: int = STATIC
    is_union: bool = False  # of a FWD
    component: int = -1  # the member or parameter that a DECL_TAG marks; -1 for the whole


def decode_type(type_id: int, words: Sequence[int], strings: Mapping[int, str]) -> Type:
    """The type whose record is `words`."""
    name_offset, info, third, *rest = words
    kind, flag = _KINDS.get(info >> 24 & KIND_MASK, Kind.UNKNOWN), bool(info >> 31)
    head = type_id, kind, strings[name_offset]
    if kind is Kind.VAR:  # the commonest in a large object
        return Type(*head, 0, third, linkage=rest[0])
    if kind >= Kind.LOC_PARAM:
        return Type(*head)
    stride = EXTRA_WORDS[kind][1]
    items = list(zip(*[iter(rest)] * stride, strict=True))
    match kind:
        case Kind.INT:
            encoding, start, bits = rest[0] >> 24, rest[0] >> 16 & 255, rest[0] & 255
            signed, is_bool = bool(encoding & 1), bool(encoding & 4)
            return Type(
                *head, third, signed=signed, is_bool=is_bool, bit_offset=start, bit_size=bits
            )
        case Kind.FLOAT:
            return Type(*head, third)
        case Kind.ARRAY:
            return Type(*head, target=rest[0], length=rest[2])
        case Kind.STRUCT | Kind.UNION:
            members = tuple(
                Member(strings[name], of, *((at & 0xFFFFFF, at >> 24) if flag else (at, 0)))
                for name, of, at in items
            )
            return Type(*head, third, members=members)
        case Kind.ENUM | Kind.ENUM64:
            values = tuple((strings[name], _join(parts, flag)) for name, *parts in items)
            return Type(*head, third, enumerators=values, signed=flag)
        case Kind.FWD:
            return Type(*head, is_union=flag)
        case Kind.FUNC:
            return Type(*head, target=third, linkage=info & 0xFFFF)
        case Kind.FUNC_PROTO:
            parameters = tuple(Member(strings[name], of) for name, of in items)
            return Type(*head, target=third, members=parameters)
        case Kind.DATASEC:
            return Type(*head, third, members=tuple(Member("", of, at * 8) for of, at, _ in items))
        case Kind.DECL_TAG:
            return Type(*head, target=third, component=_join(rest, signed=True))
    return Type(*head, target=third)


def _join(words: Sequence[int], signed: bool) -> int:
    """The number made of one or two 32-bit words, low word first."""
    value = words[0] if len(words) == 1 else words[0] | words[1] << 32
    bits = 32 * len(words)
    return value - (1 << bits) if signed and value >> bits - 1 else value
