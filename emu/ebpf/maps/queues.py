"""Maps with values but no keys."""

from collections.abc import Iterator

from emu.ebpf.maps.base import ANY, EXIST, Definition, Map
from emu.ebpf.maps.jhash import jhash
from emu.ebpf.runtime.errno import E2BIG, EINVAL, ENOENT
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import array, compiled, u8, u64, virtual

_DEFAULT_HASHES = 5


class KeylessMap(Map):
    @virtual
    def push(self, value: Bytes, flags: int) -> int:
        raise NotImplementedError

    @virtual
    def peek_at(self, pointer: int) -> int:
        """A program's peek."""
        raise NotImplementedError


class Queue(KeylessMap):
    """The values stand in a ring, the oldest first, which grows as they come."""

    size: u64
    _takes_newest: bool
    _oldest: u64
    _room: u64
    _values: memoryview

    @compiled
    def push(self, value: Bytes, flags: int) -> int:
        """With EXIST, a full map gives up its oldest value."""
        if flags not in (ANY, EXIST):
            return -EINVAL
        if self.size == self.max_entries:
            if flags != EXIST:
                return -E2BIG
            self._drop_oldest()
        elif self.size == self._room:
            self._enlarge()
        self._slot(self.size)[:] = value
        self.size += 1
        return 0

    @compiled
    def take(self, into: memoryview, *, remove: bool) -> int:
        """Copy the next value, or zeros if there is none."""
        if not self.size:
            into[:] = bytes(len(into))
            return -ENOENT
        into[:] = self._slot(self.size - 1 if self._takes_newest else 0)
        if remove and self._takes_newest:
            self.size -= 1
        elif remove:
            self._drop_oldest()
        return 0

    @compiled
    def peek_at(self, pointer: int) -> int:
        return self.take(self._memory.view(pointer, self.value_size, write=True), remove=False)

    def pop(self) -> bytes | None:
        value = array(u8, self.value_size)
        return None if self.take(value, remove=True) else value.tobytes()

    def peek(self) -> bytes | None:
        return next(iter(self), None)

    def __iter__(self) -> Iterator[bytes]:
        """In the order in which they would be popped."""
        ages = range(self.size)[:: -1 if self._takes_newest else 1]
        return (self._slot(n).tobytes() for n in ages)

    @compiled
    def _slot(self, after_oldest: int) -> memoryview:
        index = self._oldest + after_oldest
        start = (index - self._room if index >= self._room else index) * self.value_size
        return self._values[start : start + self.value_size]

    @compiled
    def _drop_oldest(self) -> None:
        self._oldest = self._oldest + 1 if self._oldest + 1 < self._room else 0
        self.size -= 1

    def _enlarge(self) -> None:
        room, old = min(2 * self._room + 1, self.max_entries), self._values
        self._memory.charge((room - self._room) * self.value_size, f"map {self.name}")
        values, turn = array(u8, room * self.value_size), self._oldest * self.value_size
        values[: len(old) - turn], values[len(old) - turn : len(old)] = old[turn:], old[:turn]
        self._values, self._room, self._oldest = values, room, 0


class Stack(Queue):
    _takes_newest = True


class BloomFilter(KeylessMap):
    """It has the false positives that Linux has with BPF_F_ZERO_SEED."""

    _hashes: u64
    _mask: u64
    bits: memoryview

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._hashes = self.spec.extra or _DEFAULT_HASHES
        wanted = self.max_entries * self._hashes // 5 * 7  # 7/5 stands for 1/ln 2
        self._mask = (1 << min(32, max(6, (wanted - 1).bit_length()))) - 1
        memory.charge(self._mask // 8 + 1, f"map {self.name}")
        self.bits = array(u8, self._mask // 8 + 1)

    @compiled
    def push(self, value: Bytes, flags: int) -> int:
        if flags != ANY:
            return -EINVAL
        for seed in range(self._hashes):
            bit = jhash(value, seed) & self._mask
            self.bits[bit >> 3] |= 1 << (bit & 7)
        return 0

    @compiled
    def peek_at(self, pointer: int) -> int:
        return 0 if self.may_hold(self._memory.view(pointer, self.value_size)) else -ENOENT

    @compiled
    def may_hold(self, value: Bytes) -> bool:
        for seed in range(self._hashes):
            bit = jhash(value, seed) & self._mask
            if not self.bits[bit >> 3] >> (bit & 7) & 1:
                return False
        return True
