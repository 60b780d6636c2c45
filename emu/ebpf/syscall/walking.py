"""The order of a map's keys, for clients that walk it."""

from array import array
from weakref import WeakKeyDictionary

from emu.ebpf.maps.base import KeyedMap, index_of, key_at
from emu.ebpf.maps.hash import Hash
from emu.ebpf.maps.lpm import LpmTrie
from emu.ebpf.maps.slots import Slots
from emu.ebpf.syscall.maps import HeldMap


class Walks:
    """A position is an index, a row of a hash table, or a place in a trie's sorted keys."""

    def __init__(self) -> None:
        self._tries = WeakKeyDictionary[HeldMap, tuple[object, list[bytes], dict[bytes, int]]]()

    def after(self, held: HeldMap, map_: KeyedMap, key: bytes) -> int:
        """A key that is not there leads back to the start."""
        if isinstance(map_, LpmTrie):
            return self._sorted(held, map_)[1].get(_post_order(key), -1) + 1
        if _is_hashed(map_):
            assert isinstance(map_, Hash)
            return map_.rows.number_of(key) + 1
        return index_of(key) + 1 if index_of(key) < map_.max_entries else 0

    def keys(self, held: HeldMap, map_: KeyedMap, start: int, most: int) -> tuple[bytes, int]:
        """End to end, and the position that follows them."""
        if isinstance(map_, LpmTrie):
            if not start:
                self._tries.pop(held, None)
            some = self._sorted(held, map_)[0][start : start + most]
            return b"".join(some), start + len(some)
        if _is_hashed(map_):
            assert isinstance(map_, Hash)
            into = memoryview(bytearray(min(most, len(map_)) * map_.key_size))
            size, end = map_.copy_keys(start, into)
            return into[:size].tobytes(), end
        end = max(min(start + most, map_.max_entries), start)
        return key_at(start) if end == start + 1 else array("I", range(start, end)).tobytes(), end

    def _sorted(self, held: HeldMap, trie: LpmTrie) -> tuple[list[bytes], dict[bytes, int]]:
        state = trie.rows.used, trie.rows.size
        if held not in self._tries or self._tries[held][0] != state:
            keys = sorted(trie.keys(), key=_post_order)
            self._tries[held] = state, keys, {_post_order(key): n for n, key in enumerate(keys)}
        return self._tries[held][1:]


def _is_hashed(map_: KeyedMap) -> bool:
    return map_.is_hash if isinstance(map_, Slots) else isinstance(map_, Hash)


def _post_order(key: bytes) -> bytes:
    """Linux gives a prefix after the longer ones that it covers."""
    bits = f"{int.from_bytes(key[4:]):0{8 * len(key) - 32}b}"
    return f"{bits[: index_of(key[:4])]}2".encode()
