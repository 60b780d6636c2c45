"""Values that belong to a task, inode, socket or cgroup."""

from emu.ebpf.maps.base import ANY, Definition
from emu.ebpf.maps.entries import Entries
from emu.ebpf.maps.hash import Hash
from emu.ebpf.runtime.data import ROOT_CGROUP
from emu.ebpf.runtime.errno import EINVAL
from emu.ebpf.runtime.memory import Bytes, Memory


class LocalStorage(Hash):
    """Where Linux has a file descriptor as the key, this has the owner's address or cookie."""

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self.key_size, self.max_entries = 8, 1 << 32
        self._entries = Entries(8)
        self._occupants: dict[int, bytes] = {}

    def succeed(self, address: int, key: bytes) -> None:
        """The owner at `address` has this key, so any other that was there has gone."""
        if (previous := self._occupants.get(address, key)) != key:
            self.delete(previous)
        self._occupants[address] = key


class CgroupStorage(Hash):
    """The program is attached to one cgroup, so every key leads to the same value."""

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self.max_entries, self._updates_in_place = 1, True
        self._key = ROOT_CGROUP.to_bytes(self.key_size, "little")
        self.clear()

    def lookup(self, key: Bytes = b"") -> int:
        return super().lookup(self._key)

    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        return super().update(self._key, value, flags)

    def delete(self, key: Bytes) -> int:
        return -EINVAL

    def value(self, key: Bytes) -> bytes | None:
        return super().value(self._key)

    def clear(self) -> None:
        self.update(self._key, bytes(self.value_size), ANY)
