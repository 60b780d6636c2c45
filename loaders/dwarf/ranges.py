"""The addresses that an entry covers, and finding what covers an address."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from emu.loaders.dwarf.entries import Entry, Unit
from emu.loaders.dwarf.names import At
from emu.loaders.dwarf.sections import Sections

T = TypeVar("T")
HAS_CODE = (At.HIGH_PC, At.RANGES)


class Spans(Generic[T]):
    """A value for each stretch of addresses. A later one covers those before it."""

    def __init__(self, spans: Iterable[tuple[int, int, T]] = ()) -> None:
        self._starts = [0]
        self._values: list[T | None] = [None]
        for span in spans:
            self.add(*span)

    def add(self, start: int, end: int, value: T) -> None:
        first, last = bisect_left(self._starts, start), bisect_right(self._starts, end)
        self._values[first:last] = value, self._values[last - 1]
        self._starts[first:last] = start, end

    def at(self, address: int) -> T | None:
        return self._values[bisect_right(self._starts, address) - 1]


def ranges(entry: Entry) -> list[tuple[int, int]]:
    """The start and end of each stretch of an entry's code."""
    unit = entry.unit
    found: Iterable[tuple[int, int]] = ()
    if At.RANGES in entry.stored:
        meaning, at = entry.stored[At.RANGES]
        if meaning == "list index":
            table = unit.root.get(At.RNGLISTS_BASE)
            cursor = unit.sections.cursor("rnglists", table + at * unit.offset_size)
            at = table + cursor.number(unit.offset_size)
        found = _list(unit, at) if unit.version >= 5 else _old_list(unit, at)
    elif At.HIGH_PC in entry.stored:
        start, end = entry.get(At.LOW_PC), entry.get(At.HIGH_PC)
        is_address = entry.stored[At.HIGH_PC][0].startswith("address")
        found = [(start, end if is_address else start + end)]
    return [(start, end) for start, end in found if unit.sections.lowest_address <= start < end]


def listed_units(sections: Sections) -> Iterator[tuple[int, int, int]]:
    """Start, end and unit, from `.debug_aranges`. Not every compiler writes that."""
    cursor = sections.cursor("aranges", 0)
    while (start := cursor.at) < len(cursor.data):
        end, offset_size = cursor.extent()
        _, unit, size = cursor.number(2), cursor.number(offset_size), cursor.number(1)
        cursor.at += (start - cursor.at) % (2 * size)
        while cursor.at < end:
            address, length = cursor.number(size), cursor.number(size)
            if length and address >= sections.lowest_address:
                yield address, address + length, unit
        cursor.at = end


def _list(unit: Unit, at: int) -> Iterator[tuple[int, int]]:
    cursor, size = unit.sections.cursor("rnglists", at), unit.address_size
    base = unit.root.get(At.LOW_PC, 0)
    while kind := cursor.number(1):
        if kind == 4:
            yield base + cursor.unsigned(), base + cursor.unsigned()
            continue
        start = unit.address(cursor.unsigned()) if kind < 4 else cursor.number(size)
        if kind in (1, 5):
            base = start if start >= unit.sections.lowest_address else -1 << 64
        elif kind in (3, 7):
            yield start, start + cursor.unsigned()
        else:
            yield start, unit.address(cursor.unsigned()) if kind == 2 else cursor.number(size)


def _old_list(unit: Unit, at: int) -> Iterator[tuple[int, int]]:
    cursor, size = unit.sections.cursor("ranges", at), unit.address_size
    base = unit.root.get(At.LOW_PC, 0)
    while (start := cursor.number(size)) | (end := cursor.number(size)):
        if start == (1 << 8 * size) - 1:
            base = end
        else:
            yield base + start, base + end
