"""A hash table for compiled code, whose rows never move."""

from collections.abc import Iterator
from itertools import chain, islice
from struct import iter_unpack
from typing import Any, TypeVar

from emu.instrument.args import WORD_MASK
from emu.jit import Array, Record, array, compiled, u8, u64
from emu.jit.language.raw import Struct, address_of, view_at

_LEAST_SLICE = 16
_FIRST_ROWS = 64

Items = TypeVar("Items", memoryview, range)


class Slicer:
    """Cuts up work for a function, so that `when_hot` soon has its say. The slices then grow."""

    def __init__(self) -> None:
        self._done = 0

    def __call__(self, items: Items, width: int = 1) -> Iterator[Items]:
        start = 0
        while part := items[start : start + width * (_LEAST_SLICE + self._done // 2)]:
            start, self._done = start + len(part), self._done + len(part) // width
            yield part


class _Key(Struct):
    a: u64
    b: u64
    c: u64


class Table(Record):
    """Its rows are structs whose first three words are the key. The rest start as zeros."""

    count: u64
    _size: u64
    _free: u64
    _end: u64
    _slots: Array[u64]
    _old_slots: Array[u64]

    def __init__(self, row: type[Struct], more_bytes: int = 0) -> None:
        self._size, self._row, self._chunks = row.SIZE + more_bytes, row, list[memoryview]()
        self._grow()

    @compiled(inline=True)
    def get(self, a: u64, b: u64, c: u64) -> u64:
        """The address of the row with this key, or 0."""
        return self._slots[self._place(a, b, c)]

    @compiled(inline=True)
    def find(self, a: u64, b: u64, c: u64) -> u64:
        """The same, but a new key gets a row."""
        return self.get(a, b, c) or self._add(a, b, c)

    def __iter__(self) -> Iterator[Any]:
        return (self._row.at(address) for span in self.spans() for address in span)

    def spans(self) -> list[range]:
        """The addresses of the rows that there are now."""
        spans, left = [], self.count
        for chunk in self._chunks:
            rows = range(address_of(chunk), address_of(chunk) + len(chunk), self._size)[:left]
            spans.append(rows)
            left -= len(rows)
        return spans

    def tuples(self) -> Iterator[tuple[int, ...]]:
        """Each row's words, which is quicker than each row."""
        chunks = (iter_unpack(f"{self.row_words}Q", chunk) for chunk in self._chunks)
        return islice(chain.from_iterable(chunks), self.count)

    @property
    def row_words(self) -> int:
        return self._size // 8

    def copied(self) -> bytes:
        """The rows, end to end."""
        return b"".join(view_at(span.start, self._size * len(span)) for span in self.spans())

    @compiled(inline=True)
    def _place(self, a: u64, b: u64, c: u64) -> u64:
        slots = self._slots
        mixed = (
            a * 0x9E3779B97F4A7C15 + b * 0xC2B2AE3D27D4EB4F + c * 0x65667B19E3779F9
        ) & WORD_MASK
        place = ((mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D & WORD_MASK) >> 32 & len(slots) - 1
        while slots[place]:
            key = _Key.at(slots[place])
            if key.a == a and key.b == b and key.c == c:
                break
            place = place + 1 & len(slots) - 1
        return place

    @compiled(inline=False)
    def _add(self, a: u64, b: u64, c: u64) -> u64:
        if self._free == self._end:
            self._grow()
            for old in self._old_slots:
                if old:
                    key = _Key.at(old)
                    self._slots[self._place(key.a, key.b, key.c)] = old
            self._drop_old_slots()
        address = self._slots[self._place(a, b, c)] = self._free
        key = _Key.at(address)
        key.a, key.b, key.c = a, b, c
        self._free += self._size
        self.count += 1
        return address

    def _drop_old_slots(self) -> None:
        self._old_slots = self._slots

    def _grow(self) -> None:
        rows = self.count or _FIRST_ROWS
        self._chunks.append(chunk := array(u8, rows * self._size))
        self._free, self._end = address_of(chunk), address_of(chunk) + len(chunk)
        self._old_slots, self._slots = self._slots, array(u64, 2 * (self.count + rows))
