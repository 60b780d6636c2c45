"""A hash table for compiled code, whose rows never move."""

from array import array as _array
from collections.abc import Iterator
from itertools import chain, islice
from struct import iter_unpack
from typing import Any, TypeVar

from emu.instrument.args import WORD_MASK
from emu.jit import Array, Record, array, compiled, u8, u64
from emu.jit.language.raw import Struct, address_of, view_at

_LEAST_SLICE = 16
_FIRST_ROWS = 64
_PLACE_AT, _TAG_AT = 24, 56  # in a hash
_ADDRESS = (1 << _TAG_AT) - 1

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
    # A row's address under the top of its hash, which spares a look at most rows.
    _slots: Array[u64]
    _full: Array[u64]  # the start and end of each chunk but the newest

    def __init__(self, row: type[Struct], more_bytes: int = 0) -> None:
        self._size, self._row, self._chunks = row.SIZE + more_bytes, row, list[memoryview]()
        self._grow()

    @compiled(inline=True)
    def get(self, a: u64, b: u64, c: u64) -> u64:
        """The address of the row with this key, or 0."""
        slots, mixed = self._slots, _mix(a, b, c)
        place = mixed >> _PLACE_AT & len(slots) - 1
        while slots[place]:
            if not (slots[place] ^ mixed) >> _TAG_AT:
                key = _Key.at(slots[place] & _ADDRESS)
                if key.a == a and key.b == b and key.c == c:
                    return address_of(key)
            place = place + 1 & len(slots) - 1
        return 0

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

    @compiled(inline=False)
    def _add(self, a: u64, b: u64, c: u64) -> u64:
        if self._free == self._end:
            self._grow()
            for chunk in range(0, len(self._full), 2):
                for address in range(self._full[chunk], self._full[chunk + 1], self._size):
                    self._index(_Key.at(address))
        key = _Key.at(self._free)
        key.a, key.b, key.c = a, b, c
        self._index(key)
        self._free += self._size
        self.count += 1
        return address_of(key)

    @compiled(inline=True)
    def _index(self, key: _Key) -> None:
        slots, mixed = self._slots, _mix(key.a, key.b, key.c)
        place = mixed >> _PLACE_AT & len(slots) - 1
        while slots[place]:
            place = place + 1 & len(slots) - 1
        slots[place] = mixed & ~_ADDRESS | address_of(key)

    def _grow(self) -> None:
        bounds = [bound for span in self.spans() for bound in (span.start, span.stop)]
        rows, self._full = self.count or _FIRST_ROWS, memoryview(_array("Q", bounds))
        self._chunks.append(chunk := array(u8, rows * self._size))
        self._free, self._end = address_of(chunk), address_of(chunk) + len(chunk)
        self._slots = array(u64, 2 * (self.count + rows))


@compiled(inline=True)
def _mix(a: u64, b: u64, c: u64) -> u64:
    mixed = (a * 0x9E3779B97F4A7C15 + b * 0xC2B2AE3D27D4EB4F + c * 0x65667B19E3779F9) & WORD_MASK
    return (mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D & WORD_MASK
