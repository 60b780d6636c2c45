"""Where maps keep their values."""

from emu.ebpf.runtime.memory import (
    INDEX_SHIFT,
    MAX_OBJECTS_IN_SPACE,
    SPACE_MASK,
    SPACE_SHIFT,
    Memory,
)

_MOST_BYTES_AT_ONCE = 16 << 20


class Slab:
    """Guest objects of one size, made on demand.

    As with Linux's allocators, a freed object stays readable, and is the first to be used again.
    `overhead` is what Python spends on keeping track of each.
    """

    def __init__(
        self, memory: Memory, name: str, size: int, *, writable: bool = True, overhead: int = 64
    ) -> None:
        self._memory, self._name, self._size = memory, name, size
        self._writable, self._overhead = writable, overhead
        self._next = self._end = 0  # the addresses that have never been used
        self._batch = 4
        self._firsts: list[int] = []  # of each space
        self._freed: list[int] = []

    def take(self) -> int:
        """The address of an object, which holds zeros unless it was used before."""
        if self._freed:
            return self._freed.pop()
        if self._next == self._end:
            self._grow()
        address = self._next
        self._next += 1 << INDEX_SHIFT
        return address

    def take_with(self, content: bytes) -> int:
        address = self.take()
        backing(self._memory, address, len(content))[:] = content
        return address

    def free(self, address: int) -> None:
        self._freed.append(address)

    def has_object_at(self, address: int) -> bool:
        return address & (1 << INDEX_SHIFT) - 1 in self._firsts

    def _grow(self) -> None:
        most = min(MAX_OBJECTS_IN_SPACE, _MOST_BYTES_AT_ONCE // (self._size + self._overhead))
        self._batch = count = max(1, min(4 * self._batch, most))
        self._memory.charge(count * self._overhead, self._name)
        space = self._memory.allocate(self._name, self._size, count, writable=self._writable)
        self._firsts.append(space.first)
        self._next, self._end = space.first, space.address(count)


def backing(memory: Memory, address: int, size: int) -> memoryview:
    """The start of an object that emu made. It can be written even if programs may not."""
    space = memory.spaces[address >> SPACE_SHIFT & SPACE_MASK]
    start = (address >> INDEX_SHIFT) * space.stride
    return space.storage[start : start + size]
