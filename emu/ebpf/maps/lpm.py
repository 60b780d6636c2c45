"""Longest-prefix match."""

from emu.ebpf.maps.base import ABSENT, EXIST, Definition
from emu.ebpf.maps.entries import Entries
from emu.ebpf.maps.hash import Hash
from emu.ebpf.runtime.errno import EINVAL, ENOSPC
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import Array, array, compiled, load, store, u8, u32, u64

_IPV4_KEY_BYTES = 8


class LpmTrie(Hash):
    """A lookup tries each prefix length in use, so it does not slow as entries are added.

    Bits past the prefix do not tell keys apart, so rows are found with those cleared. A row's spare
    bytes have the key as it was last given.
    """

    when_full = -ENOSPC
    _counts: Array[u32]  # of entries, by length
    _in_use: Array[u64]  # a bit for each length
    _cleared: memoryview

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._entries, bits = Entries(self.key_size, self.key_size), 8 * (self.key_size - 4)
        self._counts, self._in_use = array(u32, bits + 1), array(u64, bits // 64 + 1)
        self._cleared = array(u8, self.key_size)

    @compiled
    def lookup(self, key: Bytes) -> int:
        if (most := load(key, 0, 4)) >= len(self._counts):
            return 0
        for word in range(most >> 6, -1, -1):
            lengths = self._in_use[word] & (2 << min(most - 64 * word, 63)) - 1
            while lengths:
                bit = lengths.bit_length() - 1
                if address := self._entries.address(self._prefix(key, 64 * word + bit)):
                    return address
                lengths ^= 1 << bit
        return 0

    @compiled
    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        if flags > EXIST or (length := load(key, 0, 4)) >= len(self._counts):
            return -EINVAL
        prefix, entries, before = self._prefix(key, length), self._entries, self._entries.size
        if refusal := super().update(prefix, value, flags):
            return refusal
        is_new = entries.size > before
        row = (
            entries.row(entries.used - 1) if is_new else entries.add(prefix, entries.remove(prefix))
        )
        row[-len(key) :] = key
        self._count(length, is_new)
        return 0

    @compiled
    def delete(self, key: Bytes) -> int:
        if (length := load(key, 0, 4)) >= len(self._counts):
            return -EINVAL
        if not (refusal := super().delete(self._prefix(key, length))):
            self._count(length, -1)
        return refusal

    @compiled
    def find(self, key: Bytes) -> int:
        return self.lookup(key) or ABSENT

    def keys(self) -> list[bytes]:
        return [key for _, _, key in self._entries]

    @compiled
    def _prefix(self, key: Bytes, length: int) -> memoryview:
        cleared, end = self._cleared, 4 + (length >> 3)
        if len(key) == _IPV4_KEY_BYTES:  # as one word, with no call of memcpy
            kept = (0xFF00 >> (length & 7) & 0xFF) << (length & ~7) | (1 << (length & ~7)) - 1
            store(cleared, 0, 8, length | (load(key, 4, 4) & kept) << 32)
            return cleared
        cleared[:] = key
        store(cleared, 0, 4, length)
        if end < len(cleared):
            cleared[end] &= 0xFF00 >> (length & 7)
            cleared[end + 1 :] = bytes(len(cleared) - end - 1)
        return cleared

    @compiled
    def _count(self, length: int, change: int) -> None:
        self._counts[length] += change
        others = self._in_use[length >> 6] & ~(1 << (length & 63))
        self._in_use[length >> 6] = others | (self._counts[length] > 0) << (length & 63)
