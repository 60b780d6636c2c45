"""Longest-prefix match."""

from emu.ebpf.maps.base import EXIST, Definition
from emu.ebpf.maps.hash import Hash
from emu.ebpf.runtime.errno import EINVAL, ENOENT, ENOSPC
from emu.ebpf.runtime.memory import Memory


class LpmTrie(Hash):
    """One table for each prefix length in use, so a lookup does not slow as entries are added.

    Bits past the prefix do not tell keys apart, but an entry keeps the ones it was last given.
    """

    when_full = -ENOSPC

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._bits = 8 * (self.key_size - 4)
        self._keys_by_length: dict[int, dict[int, bytes]] = {}  # the longest first

    def lookup(self, key: bytes) -> int:
        most, data = int.from_bytes(key[:4], "little"), int.from_bytes(key[4:], "big")
        if most <= (bits := self._bits):
            for length, keys in self._keys_by_length.items():
                if length <= most and (found := keys.get(data >> bits - length)):
                    return self._addresses[found]
        return 0

    def update(self, key: bytes, value: bytes, flags: int) -> int:
        if flags > EXIST or not (place := self._place(key)):
            return -EINVAL
        length, prefix = place
        stored = self._keys_by_length.get(length, {}).get(prefix)
        if refusal := super().update(stored or key, value, flags):
            return refusal
        if stored:
            self._addresses[key] = self._addresses.pop(stored)
        if length not in self._keys_by_length:
            tables = [*self._keys_by_length.items(), (length, {})]
            self._keys_by_length = dict(sorted(tables, key=lambda table: -table[0]))
        self._keys_by_length[length][prefix] = key
        return 0

    def delete(self, key: bytes) -> int:
        if not (place := self._place(key)):
            return -EINVAL
        length, prefix = place
        keys = self._keys_by_length.get(length, {})
        if not (stored := keys.pop(prefix, None)):
            return -ENOENT
        if not keys:
            del self._keys_by_length[length]
        return super().delete(stored)

    def value(self, key: bytes) -> bytes | None:
        address = self._addresses.get(key) or self.lookup(key)
        return self._read(address) if address else None

    def _place(self, key: bytes) -> tuple[int, int] | None:
        """The prefix's length and bits."""
        length = int.from_bytes(key[:4], "little")
        if length > self._bits:
            return None
        return length, int.from_bytes(key[4:], "big") >> self._bits - length

    def _changed(self, key: bytes) -> None:
        self.forget_lookups()
