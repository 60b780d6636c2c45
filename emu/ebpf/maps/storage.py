"""Values that belong to a task, inode, socket or cgroup."""

from emu.ebpf.maps.base import ANY, NOEXIST, Definition
from emu.ebpf.maps.entries import Entries
from emu.ebpf.maps.hash import Hash
from emu.ebpf.runtime.data import ROOT_CGROUP
from emu.ebpf.runtime.errno import EINVAL
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled, store


class LocalStorage(Hash):
    """Where Linux has a file descriptor as the key, this has the owner's address or cookie."""

    is_for_sockets: bool
    _occupants: Entries  # each one's key, by its address
    _zeros: bytes

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self.key_size, self.max_entries = 8, 1 << 32
        self._entries, self._occupants = Entries(8), Entries(8, 8)
        self.is_for_sockets, self._zeros = self.kind.name == "sk_storage", bytes(self.value_size)

    @compiled
    def create(self, key: Bytes, initial: int) -> int:
        """From the value at `initial`, or else from zeros."""
        value = self._memory.view(initial, self.value_size) if initial else self._zeros
        self.update(key, value, NOEXIST)
        return self.lookup(key)

    @compiled
    def succeed(self, address: int, key: Bytes) -> None:
        """The owner at `address` has this key, so any other that was there has gone."""
        store(place := memoryview(bytearray(8)), 0, 8, address)
        if not (row := self._occupants.find(place)):
            row = self._occupants.add(place, address)
        elif row[16:] != key:
            self.delete(row[16:])
        row[16:] = key


class CgroupStorage(Hash):
    """The program is attached to one cgroup, so every key leads to the same value."""

    _key: bytes

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self.max_entries, self._updates_in_place = 1, True
        self._key = ROOT_CGROUP.to_bytes(self.key_size, "little")
        self.clear()

    @compiled
    def lookup(self, key: Bytes = b"") -> int:
        return super().lookup(self._key)

    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        return super().update(self._key, value, flags)

    def delete(self, key: Bytes) -> int:
        return -EINVAL

    def find(self, key: Bytes) -> int:
        return super().find(self._key)

    def clear(self) -> None:
        self.update(self._key, bytes(self.value_size), ANY)
