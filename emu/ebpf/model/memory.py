"""Kernel and user memory, and reads of them that fail without a fault."""

from enum import Enum

from emu.ebpf.isa.integers import WORD
from emu.ebpf.runtime.errno import EFAULT, ERANGE
from emu.ebpf.runtime.memory import (
    COUNT,
    INDEX_SHIFT,
    MAX_OBJECTS_IN_SPACE,
    OFFSET_MASK,
    ROW,
    SPACE_MASK,
    SPACE_SHIFT,
    STRIDE,
    Memory,
)
from emu.errors import InputError

MAX_ARENA_BYTES = 64 << 20
PAGE = 4096
SLACK = 256  # zeros behind each object, for a flexible array or a read of a fixed length

_ALIGNMENT = 64
_USER_END, _KERNEL_START = 1 << 47, -1 << 47 & WORD


class Side(Enum):
    """Whose memory it is. The value is the top 20 bits of its addresses."""

    KERNEL = 0xFFFF8
    USER = 0x00007
    EITHER = 0x00006  # for text in a field whose type does not tell


def read_error(address: int, *, user: bool | None) -> int:
    """Why a read failed. Linux does not even try a kernel read outside the kernel's half."""
    is_tried = user or address >= _KERNEL_START or (user is None and address < _USER_END)
    return -EFAULT if is_tried else -ERANGE


class _Arena:
    """A space of guest memory, so helpers, tools and stores reach it like any other."""

    def __init__(self, memory: Memory, side: Side) -> None:
        name = "kernel memory" if side is Side.KERNEL else "user memory"
        self.space = memory.allocate(name, MAX_ARENA_BYTES)
        # Every index shows the same bytes, which lets the addresses look like Linux's.
        row = self.space.number * ROW
        memory.table[row + STRIDE] = self.space.stride = 0
        memory.table[row + COUNT] = MAX_OBJECTS_IN_SPACE
        self.side, self.name = side, name
        self.start, self.used = self.space.first | side.value << INDEX_SHIFT, PAGE

    def allocate(self, size: int) -> int:
        offset = self.used
        if offset + size + SLACK + PAGE > MAX_ARENA_BYTES:
            raise InputError(f"past the limit of {MAX_ARENA_BYTES >> 20} MiB of {self.name}")
        self.used += size + SLACK + -size % _ALIGNMENT
        return self.start + offset


class KernelMemory:
    """As in Linux, a read that starts in an object may run on into whatever follows it.

    `user` says which side a read is for; None takes either.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._by_side: dict[Side, _Arena] = {}
        self._by_number: dict[int, _Arena] = {}

    def allocate(self, size: int, side: Side) -> int:
        if side not in self._by_side:
            arena = self._by_side[side] = _Arena(self._memory, side)
            self._by_number[arena.space.number] = arena
        return self._by_side[side].allocate(size)

    def side_of(self, address: int) -> Side | None:
        """None unless the address is in memory that `allocate` gave."""
        arena = self._by_number.get(address >> SPACE_SHIFT & SPACE_MASK)
        return arena.side if arena and PAGE <= address - arena.start < arena.used else None

    def mapped(self, address: int, *, user: bool | None) -> memoryview:
        """The bytes from `address` on. The program's stack, maps and data are the kernel's."""
        arena = self._by_number.get(address >> SPACE_SHIFT & SPACE_MASK)
        if arena is None:
            return self._memory.rest(0 if user else address)
        refused = None if user is None else Side.KERNEL if user else Side.USER
        if self.side_of(address) in (None, refused):
            return self._memory.rest(0)
        return arena.space.storage[address & OFFSET_MASK : arena.used]

    def read(self, address: int, size: int, *, user: bool | None) -> bytes | None:
        data = self.mapped(address, user=user)
        if not 0 < len(data) >= size - PAGE:
            return None
        return bytes(data[:size]).ljust(size, b"\0")

    def read_string(self, address: int, limit: int, *, user: bool | None) -> bytes | None:
        """Without its closing zero, and no longer than `limit`."""
        if not (data := self.mapped(address, user=user)):
            return None
        text, closed, _ = bytes(data[: min(limit, SLACK)]).partition(b"\0")
        return text if closed else bytes(data[:limit]).partition(b"\0")[0]

    def load(self, address: int, size: int) -> int:
        """Through a kernel pointer. One that leads nowhere gives 0."""
        data = self.mapped(address, user=False)
        if 0 < len(data) < size and not self.side_of(address):
            raise self._memory.fault(address, size, False)
        return int.from_bytes(data[:size], "little")
