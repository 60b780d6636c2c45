"""A hash table in flat memory, from keys of one size to the addresses of their values."""

from collections.abc import Iterator
from struct import iter_unpack

from emu.ebpf.isa.integers import U32, WORD
from emu.ebpf.runtime.memory import Bytes
from emu.jit import Array, Record, array, compiled, grown, load, store, u8, u64

_MULTIPLIER = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio


@compiled
def _tag_of(key: Bytes) -> int:
    """A hash of 32 bits."""
    size = len(key)
    if size >= 8:
        mixed = load(key, size - 8, 8)
        for start in range(0, size - 8, 8):
            mixed = mixed * _MULTIPLIER & WORD
            mixed ^= mixed >> 32 ^ load(key, start, 8)
    elif size >= 4:
        mixed = load(key, 0, 4) | load(key, size - 4, 4) << 32
    else:
        mixed = key[0] | key[size >> 1] << 8 | key[-1] << 16
    mixed = mixed * _MULTIPLIER & WORD
    return ((mixed ^ mixed >> 32) * _MULTIPLIER & WORD) >> 32


class Entries(Record):
    """Rows stand in the order in which they were added: an address, a key, then spare bytes.

    A removed row keeps its place, with the address 0, until room is needed. A slot holds a key's
    tag above its row's number plus 1, and lies at the tag or as soon after it as there is room.
    """

    size: u64
    used: u64  # rows, with the removed ones
    walkers: u64  # while there are any, every row keeps its number
    _key_size: u64
    _stride: u64
    _rows: memoryview
    _slots: Array[u64]

    def __init__(self, key_size: int, spare: int = 0) -> None:
        self._key_size, self._stride = key_size, 8 + key_size + spare
        self._enlarge(8)

    @compiled
    def address(self, key: Bytes) -> int:
        """0 if there is none."""
        row = self.find(key)
        return load(row, 0, 8) if row else 0

    @compiled
    def find(self, key: Bytes) -> memoryview:
        """Its row, until the next `add`; empty if there is none."""
        slot = self._slots[self._place(key, _tag_of(key))]
        return self.row((slot & U32) - 1) if slot else self._rows[:0]

    def expect(self, count: int) -> None:
        """So many keys are about to be added. An empty table can take them with no rehashing."""
        if not self.used and 2 * count > len(self._slots):
            self._enlarge(1 << (count - 1).bit_length())

    def number_of(self, key: Bytes) -> int:
        """Of its row, or -1."""
        return (self._slots[self._place(key, _tag_of(key))] & U32) - 1

    @compiled
    def copy_keys(self, number: int, into: memoryview) -> tuple[int, int]:
        """Of the rows from that one on, while there is room. Gives the bytes, and the next row."""
        at, size = 0, self._key_size
        while number < self.used and at < len(into):
            if load(row := self.row(number), 0, 8):
                into[at : at + size] = row[8 : 8 + size]
                at += size
            number += 1
        return at, number

    @compiled
    def add(self, key: Bytes, address: int) -> memoryview:
        """The key must be new."""
        if 2 * self.used == len(self._slots):
            self._make_room()
        row = self.row(self.used)
        store(row, 0, 8, address)
        row[8 : 8 + len(key)] = key
        self._enter(_tag_of(key))
        self.size += 1
        return row

    @compiled
    def remove(self, key: Bytes) -> int:
        """The address that it had, or 0."""
        slots, gap = self._slots, self._place(key, _tag_of(key))
        if not slots[gap]:
            return 0
        row, mask = self.row((slots[gap] & U32) - 1), len(slots) - 1
        at = gap + 1 & mask
        while slot := slots[at]:  # those that were pushed past it move up
            if at - (slot >> 32) & mask >= at - gap & mask:
                slots[gap], gap = slot, at
            at = at + 1 & mask
        address, slots[gap] = load(row, 0, 8), 0
        store(row, 0, 8, 0)
        self.size -= 1
        return address

    @compiled
    def row(self, number: int) -> memoryview:
        start = number * self._stride & WORD
        return self._rows[start : start + self._stride]

    def key_at(self, address: int) -> bytes | None:
        """The key whose value is there. It searches from the newest row, in ever longer parts."""
        wanted, stride, end, rows = address.to_bytes(8, "little"), self._stride, self.used, 16
        while end:
            start = max(end - rows, 0)
            part = self._rows[start * stride : end * stride].tobytes()
            at = len(part)
            while (at := part.rfind(wanted, 0, at + 7)) >= 0:
                if at % stride == 0:
                    return part[at + 8 : at + 8 + self._key_size]
            end, rows = start, 4 * rows
        return None

    @property
    def is_sound(self) -> bool:
        """Whether every search ends, for one that came from a file."""
        slots = len(self._slots)
        is_counted = self._slots.tolist().count(0) == slots - self.size
        return is_counted and slots.bit_count() == 1 and self.size <= self.used <= slots // 2

    def __iter__(self) -> Iterator[tuple[int, bytes, bytes]]:
        """Of the rows as they are now."""
        layout = f"<Q{self._key_size}s{self._stride - 8 - self._key_size}s"
        rows = iter_unpack(layout, self._rows[: self.used * self._stride].tobytes())
        return (row for row in rows if row[0])

    @compiled(inline=True)
    def _place(self, key: Bytes, tag: int) -> int:
        slots = self._slots
        at = tag & len(slots) - 1
        while slot := slots[at]:
            if slot >> 32 == tag and self.row((slot & U32) - 1)[8 : 8 + len(key)] == key:
                break
            at = at + 1 & len(slots) - 1
        return at

    @compiled
    def _enter(self, tag: int) -> None:
        """The row at `used`."""
        slots = self._slots
        at = tag & len(slots) - 1
        while slots[at]:
            at = at + 1 & len(slots) - 1
        self.used += 1
        slots[at] = tag << 32 | self.used

    @compiled(inline=False)
    def _make_room(self) -> None:
        used, self.used = self.used, 0
        if 2 * self.size > used or self.walkers:
            self._enlarge(2 * used)
        else:
            self._slots.cast("B")[:] = bytes(8 * len(self._slots))
        for number in range(used):
            if load(row := self.row(number), 0, 8):
                tag = _tag_of(row[8 : 8 + self._key_size])
                self.row(self.used)[:] = row
                self._enter(tag)
            elif self.walkers:
                self.used += 1

    def _enlarge(self, rows: int) -> None:
        self._rows, self._slots = (
            grown(self._rows, u8, rows * self._stride),
            array(u64, 2 * rows),
        )
