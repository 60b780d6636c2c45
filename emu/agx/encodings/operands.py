"""The kinds of operand that the tables are made of. Each turns bits into a value and back."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum, auto
from functools import cache, reduce
from operator import or_
from typing import TypeVar

from emu.agx.encodings.bits import Bits, field, pattern
from emu.agx.encodings.values import (
    ABSENT,
    GENERAL_REGISTERS,
    MINUS_ZERO,
    Distance,
    Integer,
    Option,
    Real,
    Register,
    Value,
    Waits,
)

_MOST_REMEMBERED = 1 << 16

# A value, and the bits that it accounts for: UNUSUAL if the assembler would choose other bits.
Reading = tuple[Value, int]
UNUSUAL = -1


class Role(IntEnum):
    SOURCE = auto()
    RESULT = auto()
    TARGET = auto()  # a distance in bytes from the instruction's own address
    LEVELS = auto()  # of the mask stack
    WAIT = auto()  # a mask of scoreboard slots
    SLOT = auto()  # the scoreboard slot that signals the result


class Operand(ABC):
    """Options follow an instruction's other operands, in any order, and can be left out."""

    size_mask = 0  # the bits that give its size, where it is a register

    def __init__(self, mask: int, role: Role = Role.SOURCE, is_option: bool = False) -> None:
        self.mask, self.role, self.is_option = mask, role, is_option
        self.readings = _Memory(self.decode)
        self.encodings = _Memory(self.encode)

    @abstractmethod
    def decode(self, word: int) -> Reading | None:
        """None if the bits have no established meaning. `readings[word & mask]` remembers it."""

    @abstractmethod
    def encode(self, value: Value) -> Sequence[Bits]:
        """Each way to say `value`, the usual one first. `encodings[value]` remembers it."""


_Key = TypeVar("_Key")
_Answer = TypeVar("_Answer")


class _Memory(dict[_Key, _Answer]):
    """Quicker than `lru_cache`, and a listing asks several times for each instruction."""

    def __init__(self, work_out: Callable[[_Key], _Answer]) -> None:
        self.work_out = work_out

    def __missing__(self, key: _Key) -> _Answer:
        answer = self.work_out(key)
        if len(self) < _MOST_REMEMBERED:
            self[key] = answer
        return answer


# A size in 16-bit halves: fixed, or a field and the size for each of its values.
Size = int | tuple[str, Mapping[int, int]]
BFLOAT = -1  # in the place of a size: one half, with the mark `bf`


def by_bit(bit: str) -> Size:
    """32 bits if the bit is set, and 16 if not."""
    return bit, {0: 1, 1: 2}


class Registers(Operand):
    """A half, a register or a tuple. `index` counts halves, and each mark has a bit."""

    is_aligned = True  # whether more than a half must start on a whole register

    def __init__(self, file: str, index: str, size: Size, when: str = "", **marks: str) -> None:
        self.file, self.index, self.when = file, field(index), pattern(when)
        size_bits, self.sizes = ("", {0: size}) if isinstance(size, int) else size
        self.size = field(size_bits)
        self.size_mask = self.size.mask
        self.marks = {name: field(bit).mask for name, bit in marks.items()}
        self._shape_mask = reduce(or_, self.marks.values(), self.when.mask | self.size.mask)
        super().__init__(self.index.mask | self._shape_mask)
        self._shapes = _Memory(self._shape)

    def decode(self, word: int) -> Reading | None:
        if (shape := self._shapes[word & self._shape_mask]) is None:
            return None
        registers, alignment, explains = shape
        value = registers[self.index[word & self.index.mask] & alignment]
        return None if value is None else (value, explains)

    def _shape(self, word: int) -> tuple[Mapping[int, Register | None], int, int] | None:
        """All that does not depend on the index."""
        count = self.sizes.get(self.size[word & self.size.mask])
        if count is None or word & self.when.mask != self.when.value:
            return None
        is_usual = word & self.size.mask == self._codes(count)[0]
        marks = tuple(name for name, bit in self.marks.items() if word & bit)
        if count == BFLOAT:
            count, marks = 1, ("bf", *marks)
        alignment, explains = self._alignment(count)
        return _registers(self.file, count, marks), alignment, explains if is_usual else UNUSUAL

    def encode(self, value: Value) -> Sequence[Bits]:
        if not isinstance(value, Register):
            return ()
        size, marks = value.count, set(value.marks)
        if size == 1 and "bf" in marks - self.marks.keys():
            size, marks = BFLOAT, marks - {"bf"}
        if not self.marks.keys() >= marks:
            return ()
        first, (alignment, mask) = value.first, self._alignment(value.count)
        exists = value.file == self.file and _registers(self.file, value.count, ())[first]
        if not exists or first & ~alignment or not self.index.holds(first):
            return ()
        word = reduce(or_, map(self.marks.__getitem__, marks), self.when.value)
        word |= self.index.place(first)
        return [Bits(word | code, mask) for code in self._codes(size)]

    def _codes(self, count: int) -> list[int]:
        return [self.size.place(code) for code, size in self.sizes.items() if size == count]

    def _alignment(self, count: int) -> tuple[int, int]:
        """The bits that count: of the index, and of the word."""
        if self.is_aligned and count > 1:
            return ~1, self.mask & ~self.index.place(1) | self._shape_mask
        return ~0, self.mask


class Halves(Registers):
    """A tuple of 16-bit elements, which can start on a high half."""

    is_aligned = False


@cache
def _registers(file: str, count: int, marks: tuple[str, ...]) -> Mapping[int, Register | None]:
    """By their first half."""
    last = 2 * GENERAL_REGISTERS - count
    return _Memory(lambda n: None if file == "r" and n > last else Register(file, n, count, marks))


class Number(Operand):
    """An integer. With a `name` it is an option that defaults to 0."""

    def __init__(
        self,
        bits: str,
        when: str = "",
        *,
        name: str = "",
        signed: bool = False,
        role: Role = Role.SOURCE,
    ) -> None:
        self.field, self.when, self.signed, self.name = field(bits), pattern(when), signed, name
        super().__init__(self.field.mask | self.when.mask, role, bool(name))

    def decode(self, word: int) -> Reading | None:
        if word & self.when.mask != self.when.value:
            return None
        number = self.field[word & self.field.mask]
        if self.signed and number >> self.field.width - 1:
            number -= 1 << self.field.width
        return self.value_of(number), self.mask

    def encode(self, value: Value) -> Sequence[Bits]:
        if (number := self.number_of(value)) is None:
            return ()
        if self.signed:
            half = 1 << self.field.width - 1
            number = number % (2 * half) if -half <= number < half else -1
        if not self.field.holds(number):
            return ()
        return [Bits(self.when.value | self.field.place(number), self.mask)]

    def value_of(self, number: int) -> Value:
        if not self.name:
            return Integer(number)
        return Option(self.name, number) if number or self.role is Role.SLOT else ABSENT

    def number_of(self, value: Value) -> int | None:
        if not self.name:
            return value.number if isinstance(value, Integer) or value is MINUS_ZERO else None
        return value.number if value in (ABSENT, Option(self.name, value.number)) else None


class Constant(Number):
    """A register's worth of bits, which can also be given as a negative number or a float."""

    def __init__(self, bits: str, when: str, float_format: str) -> None:
        super().__init__(bits, when)
        self.float_format = float_format

    def number_of(self, value: Value) -> int | None:
        if isinstance(value, Real):
            try:
                return int.from_bytes(struct.pack(self.float_format, value.real), "little")
            except OverflowError:
                return None
        number, modulus = super().number_of(value), 1 << 8 * struct.calcsize(self.float_format)
        return number + modulus if number and -modulus // 2 <= number < 0 else number


class SmallFloat(Number):
    """A float in 8 bits: 4 of fraction, 3 of exponent and a sign."""

    def value_of(self, number: int) -> Value:
        return _SMALL_FLOATS[number]

    def number_of(self, value: Value) -> int | None:
        if isinstance(value, Integer) and abs(value.number) < 32:
            value = Real(float(value.number))
        return _SMALL_FLOAT_CODES.get(value)


def _small_float(code: int) -> Value:
    exponent, fraction = code >> 4 & 7, code & 15
    magnitude = (16 + fraction) * 2.0 ** (exponent - 7) if exponent else fraction / 64
    return Real(-magnitude if code & 128 else magnitude)


_SMALL_FLOATS = [_small_float(code) for code in range(256)]
_SMALL_FLOAT_CODES = {value: code for code, value in enumerate(_SMALL_FLOATS)} | {MINUS_ZERO: 128}


class Target(Number):
    def __init__(self, bits: str) -> None:
        super().__init__(bits, signed=True, role=Role.TARGET)

    def value_of(self, number: int) -> Value:
        return Distance(number)

    def number_of(self, value: Value) -> int | None:
        return value.number if isinstance(value, Distance) else None


class Choice(Operand):
    """One of a few values or bare words. If one of them is ABSENT, it is an option."""

    def __init__(
        self, bits: str, values: Mapping[int, str | Value], role: Role = Role.SOURCE
    ) -> None:
        self.field = field(bits)
        self.values = {n: Value(one) if isinstance(one, str) else one for n, one in values.items()}
        is_option = any(value is ABSENT for value in values.values())
        super().__init__(self.field.mask, role, is_option)

    def decode(self, word: int) -> Reading | None:
        if (value := self.values.get(self.field[word & self.mask])) is None:
            return None
        return value, self.mask if self.encodings[value][0].value == word & self.mask else UNUSUAL

    def encode(self, value: Value) -> Sequence[Bits]:
        codes = [code for code, one in self.values.items() if one.text == value.text]
        return [Bits(self.field.place(code), self.mask) for code in codes]


class Either(Operand):
    """The first of several operands that fits: a register, a uniform or an immediate, say."""

    def __init__(self, *cases: Operand, role: Role = Role.SOURCE) -> None:
        self.cases = cases
        super().__init__(reduce(or_, (case.mask for case in cases)), role)
        self.size_mask = reduce(or_, (case.size_mask for case in cases))

    def decode(self, word: int) -> Reading | None:
        for case in self.cases:
            if reading := case.decode(word):
                return reading
        return None

    def encode(self, value: Value) -> Sequence[Bits]:
        return [bits for case in self.cases for bits in case.encode(value)]


class Synonym(Either):
    """A case that reads the same as an earlier one, which is what the assembler chooses."""

    def decode(self, word: int) -> Reading | None:
        reading = super().decode(word)
        return reading and (reading[0], UNUSUAL)


def result(*cases: Operand) -> Operand:
    """An operand that is written."""
    return Either(*cases, role=Role.RESULT)


def option(name: str, bits: str, settings: Mapping[int, int | str]) -> Operand:
    """A setting of 0 or "" is the default."""
    return Choice(bits, {n: Option(name, one) if one else ABSENT for n, one in settings.items()})


def flag(bit: str, name: str) -> Operand:
    """An option that is on when its bit is set or, for `!33`, clear."""
    is_on_when_clear = bit.startswith("!")
    return option(name, bit.lstrip("!"), {0: is_on_when_clear, 1: not is_on_when_clear})


def fixed(value: str | Value) -> Operand:
    """An operand that the form implies."""
    return Choice("", {0: value})


def float_size(is_half: int | str, is_single: int | str) -> Size:
    return f"{is_half} {is_single}", {1: 1, 2: 2, 0: BFLOAT}


_waits = cache(lambda mask: Waits(mask) if mask else ABSENT)


def waits(bits: str, masks: Mapping[int, int] | None = None) -> Operand:
    """`masks` gives the slots for each value of the field; without it, the field is the mask."""
    masks = masks or {mask: mask for mask in range(1 << field(bits).width)}
    return Choice(bits, {code: _waits(mask) for code, mask in masks.items()}, Role.WAIT)


def one_wait(bits: str) -> Operand:
    """A wait for one slot, encoded as its number plus one."""
    return waits(bits, {code: 1 << code >> 1 for code in range(8)})


def slot(bits: str) -> Operand:
    return Number(bits, name="slot", role=Role.SLOT)
