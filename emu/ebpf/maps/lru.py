"""Hash maps that evict, and the same entries as Linux would.

Linux only approximates "least recently used". A lookup marks its entry. Entries are on a cold or
a hot list: a marked one moves to the hot list, an unmarked one drifts back, and the oldest
unmarked cold ones are evicted, a batch at a time and so before the map is full.
"""

from emu.ebpf.maps.base import EXIST, Definition
from emu.ebpf.maps.entries import Entries
from emu.ebpf.maps.flags import NO_COMMON_LRU, POSSIBLE_CPUS
from emu.ebpf.maps.hash import Hash
from emu.ebpf.runtime.errno import EINVAL, ENOENT
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import Array, Record, array, compiled, grown, load, store, u8, u32, u64

# The most entries that one pass looks at, or frees.
_SHARED_BATCH, _PER_CPU_BATCH = 128, 4
# With shared lists, a CPU claims a batch of free entries, and lists them when it runs out.
_COLD, _HOT, _FREE, _CLAIMED, _UNLISTED, _LISTS = range(6)


class _Lists(Record):
    """Nodes are numbers. Each list is a ring through the node with the list's own number."""

    count: u64
    hand: u64  # where the last sweep of the cold list stopped
    sizes: Array[u64]
    newer: Array[u32]
    older: Array[u32]
    home: memoryview  # the list that a node is on
    marks: memoryview
    addresses: Array[u64]
    keys: memoryview
    _key_size: u64

    def __init__(self, key_size: int) -> None:
        self._key_size, self.count, self.sizes = key_size, _LISTS, array(u64, _LISTS)
        self._enlarge()
        for ends in range(_LISTS):
            self.newer[ends] = self.older[ends] = ends

    @compiled
    def make(self, address: int, home: int) -> int:
        if (node := self.count) == len(self.marks):
            self._enlarge()
        self.count, self.addresses[node] = node + 1, address
        self._add(node, home)
        return node

    @compiled
    def move(self, node: int, home: int) -> int:
        """It becomes the newest there."""
        newer, older = self.newer[node], self.older[node]
        if node == self.hand:
            self.hand = newer
        self.older[newer], self.newer[older] = older, newer
        self.sizes[self.home[node]] -= 1
        self._add(node, home)
        return node

    @compiled
    def relist(self, node: int) -> None:
        """On the list that its mark earns it, which uses the mark up."""
        self.move(node, _HOT if self.marks[node] else _COLD)
        self.marks[node] = 0

    @compiled
    def key(self, node: int) -> memoryview:
        return self.keys[node * self._key_size : (node + 1) * self._key_size]

    @compiled
    def _add(self, node: int, home: int) -> None:
        last = self.older[home]
        self.newer[node], self.older[node], self.home[node] = home, last, home
        self.newer[last] = self.older[home] = node
        self.sizes[home] += 1

    @property
    def is_sound(self) -> bool:
        return sum(self.sizes) <= len(self.marks)

    def _enlarge(self) -> None:
        count = 4 * self.count
        self.newer, self.older = grown(self.newer, u32, count), grown(self.older, u32, count)
        self.home, self.marks = grown(self.home, u8, count), grown(self.marks, u8, count)
        self.addresses = grown(self.addresses, u64, count)
        self.keys = grown(self.keys, u8, count * self._key_size)


@compiled
def _node_of(row: memoryview) -> int:
    """0 for no row."""
    return load(row, len(row) - 4, 4) if row else 0


class LruHash(Hash):
    _lists: _Lists
    _shared: bool
    _unmade: u64
    _scan: u64
    _batch: u64

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._entries, self._lists = Entries(self.key_size, 4), _Lists(self.key_size)
        self._shared = not self.flags & NO_COMMON_LRU
        if self._shared:
            self._unmade, self._scan = self.max_entries, _SHARED_BATCH
            self._batch = max(1, min(self.max_entries // POSSIBLE_CPUS // 2, _SHARED_BATCH))
        else:
            self._unmade = -(-self.max_entries // POSSIBLE_CPUS)
            self._scan = self._batch = _PER_CPU_BATCH

    @compiled
    def lookup(self, key: Bytes) -> int:
        if not (row := self._entries.find(key)):
            return 0
        self._lists.marks[_node_of(row)] = 1
        return load(row, 0, 8)

    @compiled
    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        if flags > EXIST:
            return -EINVAL
        # Room is made first, even for an update that then fails, and may evict this very key.
        lists, new = self._lists, 0 if self._updates_in_place and flags == EXIST else self._obtain()
        old = _node_of(row := self._entries.find(key))
        refusal = flags and self._refusal(flags, old != 0)
        if new and not refusal and not (old and self._updates_in_place):
            address, lists.marks[new] = lists.addresses[new], int(old != 0)
            lists.key(new)[:] = key
            row = row or self._entries.add(key, address)
            store(row, 0, 8, address)
            store(row, len(row) - 4, 4, new)
            self._write(address, key, value)
            new = old
        elif old and not refusal:
            lists.marks[old] = 1
            self._write(lists.addresses[old], key, value)
        if new:
            self._release(new)
        return refusal

    @compiled
    def delete(self, key: Bytes) -> int:
        if not (node := _node_of(self._entries.find(key))):
            return -ENOENT
        self._entries.remove(key)
        self._release(node)
        return 0

    @compiled
    def _obtain(self) -> int:
        lists = self._lists
        if self._shared:
            if not lists.sizes[_CLAIMED]:
                self._claim_batch()
            node = lists.move(lists.older[_CLAIMED], _UNLISTED)
        else:
            self._age()
            if not lists.sizes[_FREE] and not self._unmade:
                self._evict(self._batch, _FREE)
            node = self._take_free(_COLD)
        lists.marks[node] = 0
        return node

    @compiled
    def _release(self, node: int) -> None:
        lists = self._lists
        self._retire(lists.addresses[node])
        lists.move(node, _CLAIMED if lists.home[node] == _UNLISTED else _FREE)

    @compiled(inline=False)
    def _claim_batch(self) -> None:
        lists = self._lists
        while lists.sizes[_UNLISTED]:
            lists.relist(lists.newer[_UNLISTED])
        self._age()
        available = min(self._batch, lists.sizes[_FREE] + self._unmade)
        for _ in range(available):
            self._take_free(_CLAIMED)
        if available < self._batch:
            self._evict(self._batch - available, _CLAIMED)

    @compiled
    def _take_free(self, home: int) -> int:
        if self._lists.sizes[_FREE]:
            return self._lists.move(self._lists.older[_FREE], home)
        self._unmade -= 1
        return self._lists.make(self._slab.take(), home)

    @compiled
    def _age(self) -> None:
        lists = self._lists
        if lists.sizes[_COLD] < lists.sizes[_HOT]:
            for _ in range(min(self._scan, lists.sizes[_HOT])):
                lists.relist(lists.newer[_HOT])
        for _ in range(min(self._scan, lists.sizes[_COLD])):
            node = lists.hand or lists.newer[_COLD]
            lists.hand = lists.newer[node]
            if lists.marks[node]:
                lists.relist(node)

    @compiled
    def _evict(self, wanted: int, home: int) -> None:
        lists, evicted = self._lists, 0
        for _ in range(min(self._scan, lists.sizes[_COLD])):
            if lists.marks[node := lists.newer[_COLD]]:
                lists.relist(node)
                continue
            self._expel(node, home)
            if (evicted := evicted + 1) == wanted:
                return
        if not evicted and (lists.sizes[_COLD] or lists.sizes[_HOT]):
            self._expel(lists.newer[_COLD if lists.sizes[_COLD] else _HOT], home)

    @compiled
    def _expel(self, node: int, home: int) -> None:
        self._retire(self._entries.remove(self._lists.key(node)))
        self._lists.move(node, home)
