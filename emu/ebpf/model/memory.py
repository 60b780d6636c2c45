"""Kernel and user memory, and reads of them that fail without a fault."""

from collections.abc import Iterator, Mapping
from enum import Enum

from emu.ebpf.isa.integers import WORD
from emu.ebpf.runtime.errno import EFAULT, ERANGE
from emu.ebpf.runtime.memory import (
    COUNT,
    INDEX_SHIFT,
    MAX_OBJECTS_IN_SPACE,
    ROW,
    SPACE_MASK,
    SPACE_SHIFT,
    STRIDE,
    Memory,
    Space,
)
from emu.errors import InputError
from emu.jit import Record, compiled, find, u8, u64

MAX_ARENA_BYTES = 64 << 20
PAGE = 4096
SLACK = 256  # zeros behind each object, for a flexible array or a read of a fixed length

_ALIGNMENT = 64
_SHORT_OF_ROOM = 4 << 20
_USER_END, _KERNEL_START = 1 << 47, -1 << 47 & WORD


class Side(Enum):
    """Whose memory it is. The value is the top 20 bits of its addresses."""

    KERNEL = 0xFFFF8
    USER = 0x00007
    EITHER = 0x00006  # for text in a field whose type does not tell


# The sides that a read is for, as bits. The program's stack, maps and data are the kernel's.
OF_KERNEL, OF_USER, OF_EITHER = 1, 2, 3
_READERS = {Side.KERNEL: OF_KERNEL, Side.USER: OF_USER, Side.EITHER: OF_EITHER}
_SIDES = {False: OF_KERNEL, True: OF_USER, None: OF_EITHER}


@compiled
def read_error(address: int, sides: int) -> int:
    """Why a read failed. Linux does not even try a kernel read outside the kernel's half."""
    if sides == OF_USER or address >= _KERNEL_START or (sides == OF_EITHER and address < _USER_END):
        return -EFAULT
    return -ERANGE


@compiled
def string_in(data: memoryview) -> memoryview:
    """Up to its first zero, if it has one."""
    end = find(data, 0)
    return data[:end] if end >= 0 else data


def padded(size: int) -> int:
    """The room that an object takes."""
    return size + SLACK + -size % _ALIGNMENT


class _Arena(Record):
    """A space of guest memory, so helpers, tools and stores reach it like any other."""

    space: Space
    start: u64
    used: u64
    readers: u8
    following: "_Arena | None"

    def __init__(self, memory: Memory, side: Side) -> None:
        name = "kernel memory" if side is Side.KERNEL else "user memory"
        self.space = memory.allocate(name, MAX_ARENA_BYTES)
        # Every index shows the same bytes, which lets the addresses look like Linux's.
        row = self.space.number * ROW
        memory.table[row + STRIDE] = self.space.stride = 0
        memory.table[row + COUNT] = MAX_OBJECTS_IN_SPACE
        self.side, self.name, self.readers = side, name, _READERS[side]
        self.start, self.used = self.space.first | side.value << INDEX_SHIFT, PAGE
        self.holes: list[tuple[int, int]] = []  # the offset and size of each, in order

    def allocate(self, size: int) -> int:
        for n, (offset, room) in enumerate(self.holes):
            if (left := room - padded(size)) >= 0:
                self.holes[n : n + 1] = [(offset + padded(size), left)] * (left > 0)
                return self.start + offset
        offset = self.used
        if offset + size + SLACK + PAGE > MAX_ARENA_BYTES:
            raise InputError(f"past the limit of {MAX_ARENA_BYTES >> 20} MiB of {self.name}")
        self.used += padded(size)
        return self.start + offset

    def among(self, sizes: Mapping[int, int]) -> list[tuple[int, int]]:
        """The offset and size of the objects that lie here, in order."""
        spans = ((address - self.start, size) for address, size in sizes.items())
        return sorted(span for span in spans if 0 <= span[0] < self.used)

    def free(self, spans: list[tuple[int, int]]) -> None:
        holes: list[tuple[int, int]] = []
        for offset, size in sorted(self.holes + spans):
            self.space.storage[offset : offset + size] = bytes(size)
            if holes and sum(holes[-1]) == offset:
                offset, size = holes[-1][0], holes.pop()[1] + size
            holes.append((offset, size))
        self.holes = holes


class KernelMemory(Record):
    """As in Linux, a read that starts in an object may run on into whatever follows it.

    `user` says which side a read is for; None takes either.
    """

    _memory: Memory
    _newest: _Arena | None

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._by_side: dict[Side, _Arena] = {}

    def allocate(self, size: int, side: Side) -> int:
        if side not in self._by_side:
            arena = self._by_side[side] = _Arena(self._memory, side)
            arena.following, self._newest = self._newest, arena
        return self._by_side[side].allocate(size)

    @property
    def is_short_of_room(self) -> bool:
        return any(
            arena.used - sum(size for _, size in arena.holes) > MAX_ARENA_BYTES - _SHORT_OF_ROOM
            for arena in self._by_side.values()
        )

    def free(self, sizes: Mapping[int, int]) -> None:
        """Objects, by their addresses and the room that they take."""
        for arena in self._by_side.values():
            arena.free(arena.among(sizes))

    def outside(self, sizes: Mapping[int, int]) -> Iterator[memoryview]:
        """All memory in use but these objects."""
        for arena in self._by_side.values():
            start = PAGE
            for offset, size in (*arena.among(sizes), (arena.used, 0)):
                yield arena.space.storage[start:offset]
                start = offset + size

    def side_of(self, address: int) -> Side | None:
        """None unless the address is in memory that `allocate` gave."""
        arena = self._arena_of(address)
        return arena.side if arena and self.bytes_at(address, OF_EITHER) else None

    @compiled(inline=True)
    def bytes_at(self, address: int, sides: int, size: int = 1) -> memoryview:
        """From `address` on, to read at least `size`; empty if it leads nowhere."""
        arena = self._arena_of(address)
        if arena is None:
            self._memory.admit(address if sides & OF_KERNEL else 0, size)
            return self._memory.rest(address if sides & OF_KERNEL else 0)
        is_readable = arena.readers & sides and address - arena.start >= PAGE
        offset = address - arena.start if is_readable else arena.used
        return arena.space.storage[offset : arena.used]

    @compiled(inline=True)
    def copy(self, into: memoryview, address: int, sides: int) -> bool:
        """One that fails gives zeros."""
        data, size = self.bytes_at(address, sides, len(into)), len(into)
        if len(data) > size:
            into[:] = data[:size]
            self._memory.note(data[:size], False)
            return True
        kept = len(data) if len(data) >= size - PAGE else 0
        into[:kept] = data[:kept]
        self._memory.note(data[:kept], False)
        into[kept:] = bytes(size - kept)
        return kept > 0

    @compiled(inline=True)
    def string_at(self, data: memoryview, limit: int) -> memoryview:
        """The string that a helper finds in what `bytes_at` gave, without its closing zero."""
        text = string_in(data[:limit])
        self._memory.note(data[: min(len(text) + 1, limit)], False)
        return text

    @compiled
    def load(self, address: int, size: int) -> int:
        """Through a kernel pointer. One that leads nowhere gives 0."""
        data = self.bytes_at(address, OF_KERNEL, size)
        if 0 < len(data) < size and self._arena_of(address) is None:
            raise self._memory.fault(address, size, False)
        return int.from_bytes(data[:size], "little")

    def mapped(self, address: int, *, user: bool | None) -> memoryview:
        return self.bytes_at(address, _SIDES[user])

    def read(self, address: int, size: int, *, user: bool | None) -> bytes | None:
        data = bytearray(size)
        return bytes(data) if self.copy(memoryview(data), address, _SIDES[user]) else None

    def read_string(self, address: int, limit: int, *, user: bool | None) -> bytes | None:
        """Without its closing zero, and no longer than `limit`."""
        data = self.mapped(address, user=user)
        return string_in(data[:limit]).tobytes() if data else None

    @compiled
    def _arena_of(self, address: int) -> _Arena | None:
        arena, number = self._newest, address >> SPACE_SHIFT & SPACE_MASK
        while arena is not None and arena.space.number != number:
            arena = arena.following
        return arena
