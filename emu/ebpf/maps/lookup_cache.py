"""A read-through cache that lets native code answer repeated lookups without calling Python."""

from array import array
from struct import Struct

from emu.ebpf.isa.integers import WORD
from emu.ebpf.runtime.memory import zeroed

MULTIPLIER = 0x9E3779B97F4A7C15
MAX_CACHED_KEY_BYTES = 128


class LookupCache:
    """Direct-mapped. Native code fills it, with misses too; the map says what has gone stale.

    An entry is the value's address, the epoch in which it was filled, and the key's words.
    """

    def __init__(self, key_size: int, bits: int = 16) -> None:
        self.key_size, self.shift = key_size, 64 - bits
        self.width = 2 + -(-key_size // 8)
        self.entries = zeroed(8 * self.width << bits).cast("Q")
        self.epoch = array("Q", [1])
        self._words, self._padding = Struct(f"<{self.width - 2}Q").unpack, bytes(-key_size % 8)

    def forget(self, key: bytes) -> None:
        mixed = 0
        for word in self._words(key + self._padding):
            mixed = (mixed ^ word) * MULTIPLIER & WORD
            mixed ^= mixed >> 32
        self.entries[((mixed * MULTIPLIER & WORD) >> self.shift) * self.width + 1] = 0

    def forget_all(self) -> None:
        self.epoch[0] += 1
