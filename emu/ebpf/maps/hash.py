"""Hash maps, and the base of every map whose entries come and go."""

from collections.abc import Callable
from functools import cached_property

from emu.ebpf.maps.base import ABSENT, EXIST, LOCK, NOEXIST, Definition, KeyedMap
from emu.ebpf.maps.entries import Entries
from emu.ebpf.maps.flags import NO_PREALLOC
from emu.ebpf.runtime.errno import E2BIG, EEXIST, EINVAL, ENOENT
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled, load, store, u64, when_hot


class Hash(KeyedMap):
    """An update makes a new value, so a pointer to the old one goes on showing the old one."""

    when_full: int = -E2BIG
    is_walkable: bool  # by a program
    _entries: Entries
    _updates_in_place: bool
    _spare: u64  # Linux sets one value aside, so that a full map can still be updated

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._entries = Entries(self.key_size)
        self._updates_in_place = self.is_per_cpu or self.kind.name == "rhash"
        self.is_walkable = self.kind.name.removeprefix("lru_").removeprefix("percpu_") in (
            "hash",
            "rhash",
        )

    @property
    @compiled
    def rows(self) -> Entries:
        return self._entries

    @compiled
    def lookup(self, key: Bytes) -> int:
        return self._entries.address(key)

    @compiled
    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        row = self._entries.find(key)
        if flags and (refusal := self._refusal(flags, len(row) > 0)):
            return refusal
        if not row:
            if self._entries.size >= self.max_entries:
                return self.when_full
            self._entries.add(key, address := self._slab.take())
        elif self._updates_in_place or flags & LOCK:
            address = load(row, 0, 8)
        else:
            store(row, 0, 8, address := self._replace(load(row, 0, 8)))
        self._write(address, key, value)
        return 0

    @compiled
    def delete(self, key: Bytes) -> int:
        if not (address := self._entries.remove(key)):
            return -ENOENT
        self._retire(address)
        self._slab.free(address)
        return 0

    @compiled
    def find(self, key: Bytes) -> int:
        return self._entries.address(key) or ABSENT

    @cached_property
    def copy_keys(self) -> Callable[[int, memoryview], tuple[int, int]]:
        return when_hot(self._entries.copy_keys)

    def update_all(self, keys: bytes, values: bytes, flags: int) -> tuple[int, int] | None:
        self._entries.expect(min(len(keys) // self.key_size, self.max_entries))
        return super().update_all(keys, values, flags)

    def keys(self) -> list[bytes]:
        return [key for _, key, _ in self._entries]

    def key_of(self, address: int) -> bytes | None:
        return super().key_of(address) or self._entries.key_at(address)

    def __len__(self) -> int:
        return self._entries.size

    @compiled
    def _refusal(self, flags: int, exists: bool) -> int:
        if flags & ~LOCK > EXIST or (flags & LOCK and not self.has_lock):
            return -EINVAL
        if exists:
            return -EEXIST if flags & NOEXIST else 0
        return -ENOENT if flags & EXIST else 0

    @compiled
    def _replace(self, old: int) -> int:
        self._retire(old)
        if self.flags & NO_PREALLOC:
            address = self._slab.take()
            self._slab.free(old)
        else:
            address, self._spare = self._spare or self._slab.take(), old
        return address
