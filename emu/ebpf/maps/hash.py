"""Hash maps and longest-prefix tries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from emu.ebpf.errno import E2BIG, EEXIST, EINVAL, ENOENT
from emu.ebpf.maps.base import EXIST, NOEXIST, Map
from emu.ebpf.maps.lookup_cache import MAX_CACHED_KEY_BYTES, LookupCache
from emu.loaders.bpf_types import MapSpec

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


class Hash(Map):
    def __init__(self, machine: BpfMachine, spec: MapSpec, handle: int) -> None:
        super().__init__(machine, spec, handle)
        self._addresses: dict[bytes, int] = {}
        self._pool = self.new_pool()
        self._cache: LookupCache | None = None

    def lookup(self, key: bytes) -> int:
        return self._addresses.get(key, 0)

    def update(self, key: bytes, value: bytes, flags: int) -> int:
        old = self._addresses.get(key)
        if flags > EXIST:
            return -EINVAL
        if flags == (NOEXIST if old else EXIST):
            return -EEXIST if old else -ENOENT
        if old:
            self._pool.free(old)
        elif len(self._addresses) >= self.spec.max_entries:
            return -E2BIG
        self._addresses[key] = self._pool.allocate(value)
        self._changed(key)
        return 0

    def delete(self, key: bytes) -> int:
        if key not in self._addresses:
            return -ENOENT
        self._pool.free(self._addresses.pop(key))
        self._changed(key)
        return 0

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        read = self.machine.memory.read
        return ((key, read(address, self.value_size)) for key, address in self._addresses.items())

    def native_lookup(self) -> LookupCache | None:
        if self._cache is None and self.key_size <= MAX_CACHED_KEY_BYTES:
            self._cache = LookupCache(self.key_size)
        return self._cache

    def _changed(self, key: bytes) -> None:
        if self._cache:
            self._cache.forget(key)


class LpmTrie(Hash):
    def lookup(self, key: bytes) -> int:
        bits, best, found = 8 * (self.key_size - 4), -1, 0
        length, data = int.from_bytes(key[:4], "little"), int.from_bytes(key[4:], "big")
        for other, address in self._addresses.items():
            size = int.from_bytes(other[:4], "little")
            if (
                best < size <= length
                and not (data ^ int.from_bytes(other[4:], "big")) >> bits - size
            ):
                best, found = size, address
        return found

    def _changed(self, key: bytes) -> None:
        if self._cache:
            self._cache.forget_all()
