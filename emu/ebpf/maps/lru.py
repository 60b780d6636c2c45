"""Hash maps that evict, and the same entries as Linux would.

Linux only approximates "least recently used". A lookup marks its entry. Entries are on a cold or
a hot list: a marked one moves to the hot list, an unmarked one drifts back, and the oldest
unmarked cold ones are evicted, a batch at a time and so before the map is full.
"""

from collections import OrderedDict
from itertools import islice

from emu.ebpf.maps.base import EXIST, Definition
from emu.ebpf.maps.flags import NO_COMMON_LRU, POSSIBLE_CPUS
from emu.ebpf.maps.hash import Hash
from emu.ebpf.runtime.errno import EINVAL, ENOENT
from emu.ebpf.runtime.memory import Memory

# The most entries that one pass looks at, or frees.
_SHARED_BATCH, _PER_CPU_BATCH = 128, 4


class _Entry:
    __slots__ = ("address", "key", "marked", "newer", "older")

    def __init__(self, address: int) -> None:
        self.address, self.key, self.marked = address, b"", False
        self.newer = self.older = self


class _ColdList:
    """A ring, with a hand that sweeps from old to new and remembers where it stopped."""

    def __init__(self) -> None:
        self._hand = self._ends = _Entry(0)
        self.size = 0

    def add(self, entry: _Entry) -> None:
        entry.newer, entry.older = self._ends, self._ends.older
        entry.newer.older = entry.older.newer = entry
        self.size += 1

    def remove(self, entry: _Entry) -> None:
        if entry is self._hand:
            self._hand = entry.newer
        entry.newer.older, entry.older.newer = entry.older, entry.newer
        self.size -= 1

    def oldest(self) -> _Entry:
        return self._ends.newer

    def sweep(self, count: int) -> list[_Entry]:
        """The marked ones among the next `count`."""
        marked, hand = [], self._hand
        for _ in range(min(count, self.size)):
            if hand is self._ends:
                hand = hand.newer
            if hand.marked:
                marked.append(hand)
            hand = hand.newer
        self._hand = hand
        return marked


class LruHash(Hash):
    """Native code caches a lookup only while its entry is marked, so it need not mark again."""

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._shared = not self.spec.flags & NO_COMMON_LRU
        if self._shared:
            self._unmade, self._scan = self.max_entries, _SHARED_BATCH
            self._batch = max(1, min(self.max_entries // POSSIBLE_CPUS // 2, _SHARED_BATCH))
        else:
            self._unmade = -(-self.max_entries // POSSIBLE_CPUS)
            self._scan = self._batch = _PER_CPU_BATCH
        self._entries: dict[bytes, _Entry] = {}
        self._cold = _ColdList()
        self._hot: OrderedDict[_Entry, None] = OrderedDict()
        self._free: list[_Entry] = []
        # With shared lists, a CPU claims a batch of free entries and lists them when it runs out.
        self._claimed: list[_Entry] = []
        self._unlisted: dict[_Entry, None] = {}

    def lookup(self, key: bytes) -> int:
        if (entry := self._entries.get(key)) is None:
            return 0
        entry.marked = True
        return entry.address

    def update(self, key: bytes, value: bytes, flags: int) -> int:
        if flags > EXIST:
            return -EINVAL
        # Room is made first, even for an update that then fails, and may evict this very key.
        new = None if self._updates_in_place and flags == EXIST else self._obtain()
        old = self._entries.get(key)
        refusal = flags and self._refusal(flags, old is not None)
        if new and not refusal and not (old and self._updates_in_place):
            self._write(new.address, key, value)
            new.key, new.marked = key, old is not None
            self._entries[key], self._addresses[key] = new, new.address
            self._changed(key)
            new = old
        elif old and not refusal:
            old.marked = True
            self._write(old.address, key, value)
        if new:
            self._release(new)
        return refusal

    def delete(self, key: bytes) -> int:
        if (entry := self._entries.get(key)) is None:
            return -ENOENT
        self._forget(entry)
        self._release(entry)
        return 0

    def _obtain(self) -> _Entry:
        if self._shared:
            if not self._claimed:
                self._claim_batch()
            entry = self._claimed.pop()
            self._unlisted[entry] = None
        else:
            self._age()
            if not self._free and not self._unmade:
                self._free = self._evict(self._batch)
            entry = self._take_free()
            self._cold.add(entry)
        entry.marked = False
        return entry

    def _release(self, entry: _Entry) -> None:
        self._retire(entry.address)
        if entry in self._unlisted:
            del self._unlisted[entry]
            self._claimed.append(entry)
        else:
            self._unlist(entry)
            self._free.append(entry)

    def _claim_batch(self) -> None:
        for entry in self._unlisted:
            self._list(entry)
        self._unlisted.clear()
        self._age()
        available = min(self._batch, len(self._free) + self._unmade)
        self._claimed = [self._take_free() for _ in range(available)]
        if available < self._batch:
            self._claimed += self._evict(self._batch - available)

    def _take_free(self) -> _Entry:
        if self._free:
            return self._free.pop()
        self._unmade -= 1
        return _Entry(self._slab.take())

    def _age(self) -> None:
        if self._cold.size < len(self._hot):
            for entry in list(islice(self._hot, self._scan)):
                del self._hot[entry]
                self._list(entry)
        for entry in self._cold.sweep(self._scan):
            self._cold.remove(entry)
            self._list(entry)

    def _evict(self, wanted: int) -> list[_Entry]:
        victims: list[_Entry] = []
        for _ in range(min(self._scan, self._cold.size)):
            self._cold.remove(entry := self._cold.oldest())
            if entry.marked:
                self._list(entry)
                continue
            victims.append(entry)
            if len(victims) == wanted:
                break
        if not victims and (self._cold.size or self._hot):
            victims = [self._cold.oldest() if self._cold.size else next(iter(self._hot))]
            self._unlist(victims[0])
        for entry in victims:
            self._forget(entry)
            self._retire(entry.address)
        return victims

    def _list(self, entry: _Entry) -> None:
        """As the newest of the list that its mark earns it, which uses the mark up."""
        if entry.marked:
            entry.marked = False
            self._hot[entry] = None
            self._changed(entry.key)
        else:
            self._cold.add(entry)

    def _unlist(self, entry: _Entry) -> None:
        if entry in self._hot:
            del self._hot[entry]
        else:
            self._cold.remove(entry)

    def _forget(self, entry: _Entry) -> None:
        del self._entries[entry.key], self._addresses[entry.key]
        if entry.marked:
            self._changed(entry.key)
