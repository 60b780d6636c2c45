"""The kinds of operand that the tables are made of. Each turns bits into text and back."""

import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum, auto
from functools import cache, reduce
from operator import or_
from typing import TypeVar

from emu.agx.bits import Bits, field, pattern

GENERAL_REGISTERS = 128
_MOST_REMEMBERED = 1 << 16
_REGISTERS = re.compile(r"([ru])(\d{1,3})([lh]?)(?:\.\.\1(\d{1,3})([lh]?))?((?:\.[a-z]+)*)")


class Role(IntEnum):
    SOURCE = auto()
    RESULT = auto()
    TARGET = auto()  # a distance in bytes from the instruction's own address
    LEVELS = auto()  # of the mask stack
    WAIT = auto()  # a mask of scoreboard slots
    SLOT = auto()  # the scoreboard slot that signals the result


class Value:
    """A decoded operand. An option at its default has no text.

    `explains` has the bits that the text accounts for. It is -1 if the assembler would choose
    other bits for this text.
    """

    __slots__ = ("explains", "number", "storage", "text")

    def __init__(
        self, text: str, storage: tuple[str, ...] = (), number: int = 0, explains: int = 0
    ) -> None:
        self.text, self.storage, self.number, self.explains = text, storage, number, explains


class Operand(ABC):
    """Options follow an instruction's other operands, in any order, and can be left out."""

    def __init__(self, mask: int, role: Role = Role.SOURCE, is_option: bool = False) -> None:
        self.mask, self.role, self.is_option = mask, role, is_option
        self.values = _Memory(self.decode)
        self.encodings = _Memory(self.encode)

    @abstractmethod
    def decode(self, word: int) -> Value | None:
        """None if the bits have no established meaning. `values[word & mask]` remembers it."""

    @abstractmethod
    def encode(self, text: str) -> Sequence[Bits]:
        """Each way to say `text`, the usual one first. `encodings[text]` remembers it."""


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
_Name = tuple[str, tuple[str, ...]]


def by_bit(bit: str) -> Size:
    """32 bits if the bit is set, and 16 if not."""
    return bit, {0: 1, 1: 2}


class Registers(Operand):
    """A half, a register or a tuple in the general (`r`) or uniform (`u`) file.

    `index` counts halves. Each mark is a suffix that shows when its bit is set.
    """

    def __init__(
        self,
        file: str,
        index: str,
        size: Size,
        when: str = "",
        **marks: str,
    ) -> None:
        self.file, self.index, self.when = file, field(index), pattern(when)
        size_bits, self.sizes = ("", {0: size}) if isinstance(size, int) else size
        self.size = field(size_bits)
        self.marks = {name: field(bit).mask for name, bit in marks.items()}
        self.mark_bits = field(" ".join(marks.values()))
        super().__init__(self.index.mask | self.mark_bits.mask | self.when.mask | self.size.mask)
        others = self.mark_bits.mask | self.when.mask | self.size.mask
        self.aligned_mask = self.mask & ~self.index.place(1) | others
        self._codes: dict[int, list[int]] = {}  # by size, the bits that can stand for it
        for code, count in self.sizes.items():
            self._codes.setdefault(count, []).append(self.size.place(code))
        self._shapes = _Memory(self.shape)
        self._shape_mask = others

    def decode(self, word: int) -> Value | None:
        if (shape := self._shapes[word & self._shape_mask]) is None:
            return None
        names, alignment, suffix, explains = shape
        named = names[self.index[word & self.index.mask] & alignment]
        return None if named is None else Value(named[0] + suffix, named[1], 0, explains)

    def shape(self, word: int) -> tuple[Mapping[int, _Name | None], int, str, int] | None:
        """All that does not depend on the index."""
        count = self.sizes.get(self.size[word & self.size.mask])
        if count is None or word & self.when.mask != self.when.value:
            return None
        alignment, explains = (
            (~1, self.aligned_mask) if self._is_aligned(count) else (~0, self.mask)
        )
        is_usual = word & self.size.mask == self._codes[count][0]
        suffix = "".join(f".{name}" for name, bit in self.marks.items() if word & bit)
        return register_names(self.file, count), alignment, suffix, explains if is_usual else -1

    def encode(self, text: str) -> Sequence[Bits]:
        found = _REGISTERS.fullmatch(text)
        if not found or found[1] != self.file:
            return ()
        first = 2 * int(found[2]) + (found[3] == "h")
        last_number, last_half = found.group(4, 5) if found[4] else found.group(2, 3)
        count = 2 * int(last_number) + (last_half != "l") - first + 1
        marks = set(found[6].split(".")[1:])
        if not marks <= self.marks.keys() or not self.index.holds(first):
            return ()
        is_aligned = self._is_aligned(count)
        if count not in self._codes or (is_aligned and first & 1):
            return ()
        if not register_names(self.file, count)[first]:
            return ()
        word = reduce(or_, map(self.marks.__getitem__, marks), self.when.value)
        word |= self.index.place(first)
        mask = self.aligned_mask if is_aligned else self.mask
        return [Bits(word | code, mask) for code in self._codes[count]]

    def _is_aligned(self, count: int) -> bool:
        return count > 1


class Halves(Registers):
    """A tuple of 16-bit elements, which can start on a high half."""

    def _is_aligned(self, count: int) -> bool:
        return False


def _half(file: str, half: int) -> str:
    return f"{file}{half >> 1}{'lh'[half & 1]}"


@cache
def register_names(file: str, count: int) -> Mapping[int, _Name | None]:
    """By their first half."""
    return _Memory(lambda first: _name(file, first, count))


def _name(file: str, first: int, count: int) -> _Name | None:
    """The text of some halves, and their storage: whole registers with a lone half at an end."""
    end = first + count
    if file == "r" and end > 2 * GENERAL_REGISTERS:
        return None
    names = [f"{file}{number}" for number in range(first + 1 >> 1, end >> 1)]
    if first & 1:
        names.insert(0, _half(file, first))
    if end & 1:
        names.append(_half(file, end - 1))
    if len(names) == 1:
        return names[0], (names[0],)
    if first & 1 or end & 1:
        return f"{_half(file, first)}..{_half(file, end - 1)}", tuple(names)
    return f"{names[0]}..{names[-1]}", tuple(names)


class Number(Operand):
    """An integer. With a `name` it is an option, `name=N`, that defaults to 0."""

    def __init__(
        self,
        bits: str,
        when: str = "",
        *,
        name: str = "",
        signed: bool = False,
        role: Role = Role.SOURCE,
    ) -> None:
        self.field, self.when, self.signed = field(bits), pattern(when), signed
        self.prefix = f"{name}=" if name else ""
        super().__init__(self.field.mask | self.when.mask, role, bool(name))

    def decode(self, word: int) -> Value | None:
        if word & self.when.mask != self.when.value:
            return None
        number = self.field[word & self.field.mask]
        if self.signed and number >> self.field.width - 1:
            number -= 1 << self.field.width
        is_default = self.is_option and not number and self.role is not Role.SLOT
        text = "" if is_default else self.prefix + self.spell(number)
        return Value(text, (), number, self.mask)

    def encode(self, text: str) -> Sequence[Bits]:
        try:
            number = self.parse(text.removeprefix(self.prefix)) if text or not self.is_option else 0
        except (ValueError, OverflowError):
            return ()
        if text and not text.startswith(self.prefix):
            return ()
        if self.signed:
            half = 1 << self.field.width - 1
            number = number % (2 * half) if -half <= number < half else -1
        if not self.field.holds(number):
            return ()
        return [Bits(self.when.value | self.field.place(number), self.mask)]

    def spell(self, number: int) -> str:
        return str(number) if number < 1024 else hex(number)

    def parse(self, text: str) -> int:
        return int(text, 10 if text.isdigit() else 0)


class Constant(Number):
    """A register's worth of bits, which can also be written as a negative number or a float."""

    def __init__(self, bits: str, when: str, float_format: str) -> None:
        super().__init__(bits, when)
        self.float_format = float_format

    def parse(self, text: str) -> int:
        if "." in text:
            return int.from_bytes(struct.pack(self.float_format, float(text)), "little")
        number, modulus = super().parse(text), 1 << 8 * struct.calcsize(self.float_format)
        return number + modulus if -modulus // 2 <= number < 0 else number


class SmallFloat(Number):
    """A float in 8 bits: 4 of fraction, 3 of exponent and a sign."""

    def spell(self, number: int) -> str:
        return _SMALL_FLOATS[number]

    def parse(self, text: str) -> int:
        return _SMALL_FLOATS.index(str(float(text)))


def _small_float(code: int) -> float:
    exponent, fraction = code >> 4 & 7, code & 15
    magnitude = (16 + fraction) * 2.0 ** (exponent - 7) if exponent else fraction / 64
    return -magnitude if code & 128 else magnitude


_SMALL_FLOATS = [str(_small_float(code)) for code in range(256)]


class Target(Number):
    """Where a jump or call goes: `.+0x20` is 32 bytes after its own first byte."""

    def __init__(self, bits: str) -> None:
        super().__init__(bits, signed=True, role=Role.TARGET)

    def spell(self, number: int) -> str:
        return f".{number:+#x}"

    def parse(self, text: str) -> int:
        if not text.startswith((".+", ".-")):
            raise ValueError(text)
        return int(text[1:], 0)


class Choice(Operand):
    """One of a few words. If one of them is empty, it is an option with that default."""

    def __init__(
        self, bits: str, words: Mapping[int, str | Value], role: Role = Role.SOURCE
    ) -> None:
        self.field = field(bits)
        self.words = {
            code: Value(word) if isinstance(word, str) else word for code, word in words.items()
        }
        is_option = any(not word.text for word in self.words.values())
        super().__init__(self.field.mask, role, is_option)

    def decode(self, word: int) -> Value | None:
        if (value := self.words.get(self.field[word & self.mask])) is None:
            return None
        is_usual = self.encodings[value.text][0].value == word & self.mask
        return Value(value.text, value.storage, value.number, self.mask if is_usual else -1)

    def encode(self, text: str) -> Sequence[Bits]:
        codes = (code for code, word in self.words.items() if word.text == text)
        return [Bits(self.field.place(code), self.mask) for code in codes]


class Wait(Operand):
    """The scoreboard slots that must signal first, as in `wait=0+5`.

    `masks` gives the slots for each value of the field; without it, the field is the mask.
    """

    def __init__(self, bits: str, masks: Mapping[int, int] | None = None) -> None:
        self.field = field(bits)
        self.masks = masks or {mask: mask for mask in range(1 << self.field.width)}
        super().__init__(self.field.mask, Role.WAIT, is_option=True)

    def decode(self, word: int) -> Value | None:
        mask = self.masks.get(self.field[word & self.field.mask])
        if mask is None:
            return None
        text = f"wait={'+'.join(map(str, slots_in(mask)))}" if mask else ""
        return Value(text, (), mask, self.mask)

    def encode(self, text: str) -> Sequence[Bits]:
        if text and not re.fullmatch(r"wait=\d(\+\d)*", text):
            return ()
        wanted = reduce(or_, (1 << int(slot) for slot in text[5::2]), 0)
        codes = (code for code, mask in self.masks.items() if mask == wanted)
        return [Bits(self.field.place(code), self.mask) for code in codes][:1]


def slots_in(mask: int) -> list[int]:
    return [slot for slot in range(mask.bit_length()) if mask >> slot & 1]


class Either(Operand):
    """The first of several operands that fits: a register, a uniform or an immediate, say."""

    def __init__(self, *cases: Operand, role: Role = Role.SOURCE) -> None:
        self.cases = cases
        super().__init__(reduce(or_, (case.mask for case in cases)), role)

    def decode(self, word: int) -> Value | None:
        for case in self.cases:
            if value := case.decode(word):
                return value
        return None

    def encode(self, text: str) -> Sequence[Bits]:
        return [bits for case in self.cases for bits in case.encode(text)]


class Synonym(Either):
    """A case that reads the same as an earlier one, which is what the assembler chooses."""

    def decode(self, word: int) -> Value | None:
        value = super().decode(word)
        return value and Value(value.text, value.storage, value.number, -1)


def result(*cases: Operand) -> Operand:
    """An operand that is written."""
    return Either(*cases, role=Role.RESULT)


def flag(bit: str, word: str) -> Operand:
    """An option that is a bare word."""
    return Choice(bit, {0: "", 1: word})


def fixed(word: str) -> Operand:
    """An operand that the form implies."""
    return Choice("", {0: word})


def one_wait(bits: str) -> Operand:
    """A wait for one slot, encoded as its number plus one."""
    return Wait(bits, {code: 1 << code >> 1 for code in range(8)})


def slot(bits: str) -> Operand:
    return Number(bits, name="slot", role=Role.SLOT)
