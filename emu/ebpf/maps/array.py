"""Arrays."""

from array import array
from collections.abc import Iterator

from emu.ebpf.maps.base import (
    ABSENT,
    EXIST,
    LOCK,
    NOEXIST,
    Definition,
    KeyedMap,
    index_of,
    key_at,
    split,
)
from emu.ebpf.maps.entries import Entries
from emu.ebpf.runtime.errno import E2BIG, EEXIST, EINVAL
from emu.ebpf.runtime.memory import INDEX_SHIFT, MAX_OBJECTS_IN_SPACE, Bytes, Memory, Space
from emu.errors import InputError
from emu.jit import compiled, load, store

_MOST_DENSE_BYTES = 32 << 20
_SCAN_BYTES = 4096


class Array(KeyedMap):
    """A small one is one space. A large one makes values on first use."""

    _dense: Space | None
    _touched: Entries

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._touched = Entries(4)
        count = self.max_entries
        if count <= MAX_OBJECTS_IN_SPACE and count * self.value_size <= _MOST_DENSE_BYTES:
            self._dense = self._memory.allocate(
                lambda index: f"value {index} of map {self.name}",
                self.value_size,
                count,
                writable=self._writable,
            )

    @compiled
    def lookup(self, key: Bytes) -> int:
        index = load(key, 0, 4)
        return self.address_at(index) if index < self.max_entries else 0

    @compiled
    def address_at(self, index: int) -> int:
        if self._dense is None:
            return self._touch(index)
        return self._dense.first | index << INDEX_SHIFT

    @compiled(inline=False)
    def _touch(self, index: int) -> int:
        store(key := memoryview(bytearray(4)), 0, 4, index)
        if not (address := self._touched.address(key)):
            self._touched.add(key, address := self._slab.take())
            if self._keeps_keys:
                self._keep_key(address, key)
        return address

    @compiled
    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        if flags & ~LOCK > EXIST:
            return -EINVAL
        if not (address := self.lookup(key)):
            return -E2BIG
        if flags & NOEXIST:
            return -EEXIST
        if flags & LOCK and not self.has_lock:
            return -EINVAL
        self._write(address, key, value)
        return 0

    @compiled
    def delete(self, key: Bytes) -> int:
        return -EINVAL

    @compiled
    def find(self, key: Bytes) -> int:
        if load(key, 0, 4) >= self.max_entries:
            return ABSENT
        return self._touched.address(key) if self._dense is None else self.lookup(key)

    def move_to(self, pages: memoryview) -> None:
        """Keep the values of a new array there, laid out as in Linux."""
        if self._dense is None:
            raise InputError(f"map {self.name}: past the limit of 32 MiB for a mappable array")
        self._memory.move(self._dense, pages)

    def release(self) -> None:
        super().release()
        if self._dense is not None and not self._keeps_keys:
            self._memory.release(self._dense.first)

    def keys(self) -> list[bytes]:
        return list(split(self.dump()[0], 4))

    def packed_keys(self) -> bytes:
        touched = sorted(index_of(key) for _, key, _ in self._touched)
        return array("I", _maybe_written(self._dense) if self._dense else touched).tobytes()

    def dump(self) -> tuple[bytes, bytes]:
        keys, values = super().dump()
        size, zeros = self.value_size, bytes(self.value_size)
        kept, nonzero = array("I"), bytearray()
        for index, value in zip(memoryview(keys).cast("I"), split(values, size), strict=True):
            if value != zeros:
                kept.append(index)
                nonzero += value
        return kept.tobytes(), bytes(nonzero)

    def clear(self) -> None:
        for key in self.keys():
            self.update(key, bytes(self.value_size), 0)

    def key_of(self, address: int) -> bytes | None:
        if self._dense is None:
            return super().key_of(address) or self._touched.key_at(address)
        return key_at(address >> INDEX_SHIFT) if self.has_value_at(address) else None

    @compiled
    def lend_key_of(self, address: int) -> int:
        if self._dense is None:
            return super().lend_key_of(address)
        store(key := memoryview(bytearray(4)), 0, 4, address >> INDEX_SHIFT)
        is_own = address & (1 << INDEX_SHIFT) - 1 == self._dense.first
        return self.key_slab.take_with(key) if is_own else 0

    def has_value_at(self, address: int) -> bool:
        if self._dense is None:
            return super().has_value_at(address)
        return address == self._dense.address(address >> INDEX_SHIFT)


def _maybe_written(values: Space) -> Iterator[int]:
    """The indexes outside long stretches of zeros."""
    step = max(1, _SCAN_BYTES // values.stride)
    zeros = bytes(step * values.stride)
    for first in range(0, values.count, step):
        start = first * values.stride
        if not zeros.startswith(values.storage[start : start + len(zeros)]):
            yield from range(first, min(first + step, values.count))
