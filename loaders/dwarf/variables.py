"""The variables that are in scope at an address, and where each one's bytes are."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from emu.loaders.dwarf.entries import Entry
from emu.loaders.dwarf.names import At, Tag
from emu.loaders.dwarf.ranges import HAS_CODE, ranges
from emu.loaders.dwarf.sections import DAMAGE, Cursor

_WORD = (1 << 64) - 1
_LITERALS, _REGISTERS, _BASED = range(0x30, 0x50), range(0x50, 0x70), range(0x70, 0x90)
_ADDRESS, _DEREF, _CONSTU, _CONSTS, _PLUS_CONSTANT = 0x03, 0x06, 0x10, 0x11, 0x23
_SIZED_CONSTANTS = range(0x08, 0x10)
_FRAME_BASED, _PIECE, _DEREF_SIZE, _IMPLICIT, _STACK_VALUE = 0x91, 0x93, 0x94, 0x9E, 0x9F
_ADDRESS_INDEX, _CONVERT = 0xA1, 0xA8
_AND, _SHIFT_RIGHT, _SIGNED_SHIFT_RIGHT = 0x1A, 0x25, 0x26
_SIGNED_ENCODINGS = (5, 6)
_ONE_BIT = (_CONSTU, 1), (_AND, 0)  # how DWARF 4 widens it; the source's own `& 1` is a literal
_INVERTED = "clang still describes a single bit after it has inverted the bit"
_UNARY: dict[int, Callable[[int], int]] = {0x1F: lambda a: -a, 0x20: lambda a: ~a}
_BINARY: dict[int, Callable[[int, int], int]] = {
    _AND: lambda a, b: a & b,
    0x1C: lambda a, b: a - b,
    0x1E: lambda a, b: a * b,
    0x21: lambda a, b: a | b,
    0x22: lambda a, b: a + b,
    0x24: lambda a, b: a << min(b, 64),
    _SHIFT_RIGHT: lambda a, b: _of_either_width(a, a & 0xFFFFFFFF) >> b,
    _SIGNED_SHIFT_RIGHT: lambda a, b: (
        _of_either_width(_signed(a, 8), _signed(a & 0xFFFFFFFF, 4)) >> b
    ),
    0x27: lambda a, b: a ^ b,
}


class Guest(NamedTuple):
    """What a location is worked out from. Each raises a LookupError for what it cannot know."""

    register: Callable[[int], int]
    based: Callable[[int | None, int], int]  # a register, or None for the frame's base, + offset
    read: Callable[[int, int], bytes]


class Piece(NamedTuple):
    """With neither `address` nor `data`, it was optimised out."""

    size: int
    address: int | None = None
    data: bytes | None = None
    register: int | None = None


def variables_at(scope: Entry, address: int) -> list[Entry]:
    """Of a function or an inlined call, with those of inner blocks first."""
    found, inner = [], list[Entry]()
    for child in scope.children():
        if child.tag in (Tag.VARIABLE, Tag.FORMAL_PARAMETER):
            found.append(child)
        elif child.tag == Tag.LEXICAL_BLOCK and (
            child.stored.keys().isdisjoint(HAS_CODE)
            or any(start <= address < end for start, end in ranges(child))
        ):
            inner += variables_at(child, address)
    # An instance may leave out those that have no place in it at all.
    if origin := scope.get(At.ABSTRACT_ORIGIN):
        placed = {each.get(At.ABSTRACT_ORIGIN, each).offset for each in found}
        listed = origin.descendants((Tag.VARIABLE, Tag.FORMAL_PARAMETER), deepest=1)
        found += (each for _, each in listed if each.offset not in placed)
    return inner + found


def locate(variable: Entry, address: int, size: int, guest: Guest) -> list[Piece]:
    """Whatever cannot be worked out for certain is lost."""
    if (constant := variable.holder(At.CONST_VALUE).get(At.CONST_VALUE)) is not None:
        return [Piece(size, data=_bytes(constant, size) if isinstance(constant, int) else constant)]
    try:
        expression = _expression_at(variable, address)
        return list(_pieces(variable, Cursor(expression, 0, "little"), size, guest))
    except DAMAGE:
        return []


def frame_offset(variable: Entry) -> int | None:
    """Of one that lies at one distance from its frame's base throughout."""
    location = variable.get(At.LOCATION)
    if isinstance(location, bytes) and location[:1] == bytes([_FRAME_BASED]):
        cursor = Cursor(location, 1, "little")
        offset = cursor.signed()
        return offset if cursor.at == len(location) else None
    return None


def first_span(variable: Entry) -> range:
    """The addresses at which it has the first of its places."""
    return next((range(start, end) for start, end, _ in _places(variable)), range(0))


def _expression_at(variable: Entry, address: int) -> bytes:
    return next((how for start, end, how in _places(variable) if start <= address < end), b"")


def _places(variable: Entry) -> Iterator[tuple[int, int, bytes]]:
    meaning, at = variable.stored.get(At.LOCATION, ("value", b""))
    if isinstance(at, bytes):
        return iter([(0, _WORD, at)])
    unit = variable.unit
    if meaning == "list index":
        table = unit.root.get(At.LOCLISTS_BASE)
        cursor = unit.sections.cursor("loclists", table + at * unit.offset_size)
        at = table + cursor.number(unit.offset_size)
    return _list(variable, at) if unit.version >= 5 else _old_list(variable, at)


def _list(variable: Entry, at: int) -> Iterator[tuple[int, int, bytes]]:
    unit = variable.unit
    cursor, size = unit.sections.cursor("loclists", at), unit.address_size
    base = unit.root.get(At.LOW_PC, 0)
    while kind := cursor.number(1):
        if kind == 4:
            start, end = base + cursor.unsigned(), base + cursor.unsigned()
        elif kind == 5:
            start, end = 0, _WORD
        else:
            start = unit.address(cursor.unsigned()) if kind < 4 else cursor.number(size)
            if kind in (1, 6):
                base = start
                continue
            if kind in (3, 8):
                end = start + cursor.unsigned()
            else:
                end = unit.address(cursor.unsigned()) if kind == 2 else cursor.number(size)
        yield start, end, cursor.take(cursor.unsigned())


def _old_list(variable: Entry, at: int) -> Iterator[tuple[int, int, bytes]]:
    unit = variable.unit
    cursor, size = unit.sections.cursor("loc", at), unit.address_size
    base = unit.root.get(At.LOW_PC, 0)
    while (start := cursor.number(size)) | (end := cursor.number(size)):
        if start == (1 << 8 * size) - 1:
            base = end
        else:
            yield base + start, base + end, cursor.take(cursor.number(2))


def _pieces(variable: Entry, cursor: Cursor, size: int, guest: Guest) -> Iterator[Piece]:
    while cursor.at < len(cursor.data):
        operations = []
        while cursor.at < len(cursor.data) and (code := cursor.number(1)) != _PIECE:
            operations.append((code, _operand(code, cursor)))
        part = cursor.unsigned() if code == _PIECE else size
        try:
            yield _evaluate(variable, operations, min(part, size), guest)
        except LookupError:
            yield Piece(min(part, size))


def _operand(code: int, cursor: Cursor) -> int:
    if code in _BASED or code in (_CONSTS, _FRAME_BASED):
        return cursor.signed()
    if code in (_CONSTU, _PLUS_CONSTANT, _CONVERT, _ADDRESS_INDEX):
        return cursor.unsigned()
    if code in _SIZED_CONSTANTS:
        width = 1 << (code - _SIZED_CONSTANTS.start) // 2
        return _signed(cursor.number(width), width) if code & 1 else cursor.number(width)
    if code in (_DEREF_SIZE, _ADDRESS, _IMPLICIT):
        return cursor.number({_DEREF_SIZE: 1, _ADDRESS: 8}.get(code) or cursor.unsigned())
    if code in (*_LITERALS, *_REGISTERS, *_UNARY, *_BINARY, _DEREF, _STACK_VALUE):
        return 0
    raise ValueError("an operation whose length is not known")


def _evaluate(variable: Entry, operations: list[tuple[int, int]], size: int, guest: Guest) -> Piece:
    stack: list[int] = []
    if _ONE_BIT in pairwise(operations):
        raise LookupError(_INVERTED)
    for code, operand in operations:
        if code in _REGISTERS:
            number = code - _REGISTERS.start
            return Piece(size, data=_bytes(guest.register(number), min(size, 8)), register=number)
        if code in (_STACK_VALUE, _IMPLICIT):
            return Piece(size, data=_bytes(operand if code == _IMPLICIT else stack[-1], size))
        if code in _LITERALS:
            value = code - _LITERALS.start
        elif code in _SIZED_CONSTANTS or code in (_CONSTU, _CONSTS):
            value = operand
        elif code in _BASED or code == _FRAME_BASED:
            value = guest.based(code - _BASED.start if code in _BASED else None, operand)
        elif code == _PLUS_CONSTANT:
            value = stack.pop() + operand
        elif code in (_DEREF, _DEREF_SIZE):
            value = int.from_bytes(guest.read(stack.pop(), operand or 8), "little")
        elif code == _CONVERT:
            value = _converted(stack.pop(), variable, operand)
        elif code in _UNARY:
            value = _UNARY[code](stack.pop())
        else:
            value = _BINARY[code](stack.pop(-2), stack.pop())
        stack.append(value & _WORD)
    return Piece(size, address=stack[-1])


def _converted(value: int, variable: Entry, offset: int) -> int:
    if not offset:
        return value
    to = Entry(variable.unit, variable.unit.offset + offset)
    size = min(to.get(At.BYTE_SIZE), 8)
    if not size or to.get(At.NAME, "").endswith("_1"):
        raise LookupError(_INVERTED)
    value &= (1 << 8 * size) - 1
    return _signed(value, size) if to.get(At.ENCODING) in _SIGNED_ENCODINGS else value


def _of_either_width(wide: int, narrow: int) -> int:
    if wide != narrow:
        raise LookupError("clang does not say whether it means 32 bits or 64")
    return wide


def _signed(value: int, size: int) -> int:
    sign = 1 << 8 * size - 1
    return (value ^ sign) - sign


def _bytes(value: int, size: int) -> bytes:
    return (value % (1 << 8 * size)).to_bytes(size, "little")
