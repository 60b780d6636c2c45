"""Hash maps, and the base of every map whose entries come and go."""

from collections.abc import Iterator

from emu.ebpf.maps.base import EXIST, LOCK, NOEXIST, Definition, KeyedMap
from emu.ebpf.maps.flags import NO_PREALLOC
from emu.ebpf.runtime.errno import E2BIG, EEXIST, EINVAL, ENOENT
from emu.ebpf.runtime.memory import Memory


class Hash(KeyedMap):
    """An update makes a new value, so a pointer to the old one goes on showing the old one."""

    when_full = -E2BIG

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._addresses: dict[bytes, int] = {}
        self._updates_in_place = self.kind.per_cpu
        self._spare = 0  # Linux sets one value aside, so that a full map can still be updated

    def lookup(self, key: bytes) -> int:
        return self._addresses.get(key, 0)

    def update(self, key: bytes, value: bytes, flags: int) -> int:
        old = self._addresses.get(key)
        if flags and (refusal := self._refusal(flags, old is not None)):
            return refusal
        if old is None:
            if len(self._addresses) >= self.max_entries:
                return self.when_full
            address = self._slab.take()
        elif self._updates_in_place or flags & LOCK:
            self._write(old, key, value)
            return 0
        else:
            address = self._replace(old)
        self._write(address, key, value)
        self._addresses[key] = address
        self._changed(key)
        return 0

    def delete(self, key: bytes) -> int:
        if not (address := self._addresses.pop(key, 0)):
            return -ENOENT
        self._retire(address)
        self._slab.free(address)
        self._changed(key)
        return 0

    def value(self, key: bytes) -> bytes | None:
        address = self._addresses.get(key)
        return self._read(address) if address else None

    def keys(self) -> list[bytes]:
        return list(self._addresses)

    def walk(self) -> Iterator[tuple[bytes, int]]:
        return ((key, self._addresses[key]) for key in self.keys() if key in self._addresses)

    def __len__(self) -> int:
        return len(self._addresses)

    def _refusal(self, flags: int, exists: bool) -> int:
        if flags & ~LOCK > EXIST or (flags & LOCK and not self._has_lock):
            return -EINVAL
        if exists:
            return -EEXIST if flags & NOEXIST else 0
        return -ENOENT if flags & EXIST else 0

    def _replace(self, old: int) -> int:
        self._retire(old)
        if self.spec.flags & NO_PREALLOC:
            address = self._slab.take()
            self._slab.free(old)
        else:
            address, self._spare = self._spare or self._slab.take(), old
        return address

    def _changed(self, key: bytes) -> None:
        if self._cache:
            self._cache.forget(key)
