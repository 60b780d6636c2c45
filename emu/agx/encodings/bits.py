"""Naming the bits of an instruction, which is read as one little-endian integer.

A bit is written as its number (`44`) or as byte and bit (`5.4`), and a run as `9-14`.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

_WIDEST_REMEMBERED = 10


class Bits(NamedTuple):
    """Some bits with their values."""

    value: int
    mask: int


class Field(dict[int, int]):
    """A number scattered over an instruction. `field[word & field.mask]` gathers it."""

    def __init__(self, runs: Sequence[tuple[int, int, int]], width: int, mask: int) -> None:
        self.runs = runs  # place in the word, ones, place in the number
        self.width, self.mask = width, mask

    def __missing__(self, word: int) -> int:
        number = 0
        for source, ones, target in self.runs:
            number |= (word >> source & ones) << target
        if self.width <= _WIDEST_REMEMBERED:
            self[word] = number
        return number

    def place(self, number: int) -> int:
        """The bits for `number`, without those that the field has no room for."""
        word = 0
        for source, ones, target in self.runs:
            word |= (number >> target & ones) << source
        return word

    def holds(self, number: int) -> bool:
        return self[self.place(number)] == number


@cache
def field(spec: str) -> Field:
    """`spec` lists runs from the lowest bit of the number up; `_` is a bit that is always 0."""
    runs, width, mask = [], 0, 0
    for run in spec.split():
        if run == "_":
            width += 1
            continue
        first, _, last = run.partition("-")
        start = _position(first)
        count = _position(last or first) - start + 1
        ones = (1 << count) - 1
        runs.append((start, ones, width))
        width += count
        mask |= ones << start
    return Field(runs, width, mask)


@cache
def pattern(spec: str) -> Bits:
    """`spec` lists fixed bits: `33` is set, `!34` is clear and `0-2=7` holds a number."""
    value = mask = 0
    for term in spec.split():
        run, _, number = term.removeprefix("!").partition("=")
        place = field(run)
        value |= place.place(int(number, 0) if number else int(not term.startswith("!")))
        mask |= place.mask
    return Bits(value, mask)


def _position(bit: str) -> int:
    byte, dot, within = bit.partition(".")
    return int(byte) * 8 + int(within) if dot else int(bit)
