"""Who waits on which word of memory."""

from collections.abc import Hashable
from contextlib import suppress

from emu.native.engine.memory import BadAddress
from emu.native.linux.state.sharing import Shared
from emu.native.linux.state.table import Table
from emu.native.linux.state.tasks import Thread

ANY = 0xFFFFFFFF  # a set of bits
HAS_WAITERS, OWNER_DIED, OWNER = 1 << 31, 1 << 30, (1 << 30) - 1  # in a lock's word
_LONGEST_ROBUST_LIST = 2048


class Waiter:
    def __init__(self, thread: Thread, key: Hashable, bits: int) -> None:
        self.thread, self.key, self.bits = thread, key, bits


def key_of(thread: Thread, address: int) -> Hashable:
    """A word of shared memory is the same in every mapping of it."""
    region = thread.space.processor.memory.regions.at(address)
    if region and isinstance(region.backing, Shared):
        return region.backing.store, region.offset + address - region.start
    return thread.space, address


class Futexes:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._waiters: dict[Thread, Waiter] = {}  # the oldest first

    def add(self, waiter: Waiter) -> None:
        self._waiters[waiter.thread] = waiter

    def remove(self, thread: Thread) -> None:
        self._waiters.pop(thread, None)

    def holds(self, thread: Thread) -> bool:
        """Whether it is still to be woken."""
        return thread in self._waiters

    def on(self, key: Hashable, bits: int = ANY) -> list[Waiter]:
        return [
            w
            for w in self._waiters.values()
            if w.key == key and w.bits & bits and not w.thread.must_end
        ]

    def wake(self, key: Hashable, most: int, bits: int = ANY) -> int:
        for waiter in (woken := self.on(key, bits)[:most]):
            self.remove(waiter.thread)
            self._table.wake(waiter.thread)
        return len(woken)

    def release(self, thread: Thread) -> None:
        """It is leaving its address space. Mark the locks that it holds, and tell who joins it."""
        self.remove(thread)
        user, head = thread.space.user, thread.robust_list
        with suppress(BadAddress):
            entry, offset, last = user.unpack("QqQ", head) if head else (0, 0, 0)
            for _ in range(_LONGEST_ROBUST_LIST):
                if (entry := entry & ~1) == head:
                    break
                self._abandon(thread, entry + offset)
                entry = user.word(entry)
            if last:
                self._abandon(thread, (last & ~1) + offset)
        with suppress(BadAddress):
            if thread.id_address:
                user.pack(thread.id_address, "I", 0)
                self.wake(key_of(thread, thread.id_address), 1)
        thread.robust_list = thread.id_address = 0

    def _abandon(self, thread: Thread, address: int) -> None:
        word = thread.space.user.word(address, "I")
        if word & OWNER == thread.id:
            thread.space.user.pack(address, "I", word & HAS_WAITERS | OWNER_DIED)
            self.wake(key_of(thread, address), 1)
