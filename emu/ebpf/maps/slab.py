"""Where maps keep their values."""

from emu.ebpf.runtime.memory import INDEX_SHIFT, MAX_OBJECTS_IN_SPACE, Bytes, Memory
from emu.jit import Array, Record, compiled, grown, u64

_MOST_BYTES_AT_ONCE = 16 << 20


class Slab(Record):
    """Guest objects of one size, made on demand.

    As with Linux's allocators, a freed object stays readable, and is the first to be used again.
    `overhead` is what keeping track of each is charged at. It also decides their addresses.
    """

    size: u64
    following: "Slab | None"  # in a set of sizes
    _memory: Memory
    _next: u64  # from here on, so many addresses have never been used
    _unused: u64
    _freed: Array[u64]
    _freed_count: u64

    def __init__(
        self, memory: Memory, name: str, size: int, *, writable: bool = True, overhead: int = 64
    ) -> None:
        self._memory, self._name, self.size = memory, name, size
        self._writable, self._overhead = writable, overhead
        self._batch = 4
        self._firsts: list[int] = []  # of each space

    @compiled
    def take(self) -> int:
        """The address of an object, which holds zeros unless it was used before."""
        if self._freed_count:
            self._freed_count -= 1
            return self._freed[self._freed_count]
        if not self._unused:
            self._grow()
        address = self._next
        self._next, self._unused = address + (1 << INDEX_SHIFT), self._unused - 1
        return address

    @compiled
    def take_with(self, content: Bytes) -> int:
        address = self.take()
        self._memory.backing(address)[: len(content)] = content
        return address

    @compiled
    def free(self, address: int) -> None:
        if self._freed_count == len(self._freed):
            self._enlarge()
        self._freed[self._freed_count] = address
        self._freed_count += 1

    def _enlarge(self) -> None:
        self._freed = grown(self._freed, u64, 2 * len(self._freed) + 8)

    def release(self) -> None:
        for first in self._firsts:
            self._memory.release(first, self._overhead)

    def has_object_at(self, address: int) -> bool:
        return address & (1 << INDEX_SHIFT) - 1 in self._firsts

    def _grow(self) -> None:
        most = min(MAX_OBJECTS_IN_SPACE, _MOST_BYTES_AT_ONCE // (self.size + self._overhead))
        self._batch = count = max(1, min(4 * self._batch, most))
        self._memory.charge(count * self._overhead, self._name)
        space = self._memory.allocate(self._name, self.size, count, writable=self._writable)
        self._firsts.append(space.first)
        self._next, self._unused = space.first, count


class Slabs(Record):
    """A slab for each size that is asked for."""

    _first: Slab | None

    def __init__(self, memory: Memory, name: str, overhead: int = 64) -> None:
        self._memory, self._name, self._overhead = memory, name, overhead

    @compiled
    def of(self, size: int) -> Slab:
        slab = self._first
        while slab is not None:
            if slab.size == size:
                return slab
            slab = slab.following
        self._add(size)
        assert self._first is not None
        return self._first

    def _add(self, size: int) -> None:
        slab = Slab(self._memory, self._name, size, overhead=self._overhead)
        slab.following, self._first = self._first, slab
