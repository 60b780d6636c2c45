"""The base of the maps that stand for the kernel's own objects."""

from emu.ebpf.maps.base import Definition, index_of
from emu.ebpf.maps.hash import Hash
from emu.ebpf.runtime.errno import E2BIG
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled, load, store


class Slots(Hash):
    """Unless its type says "hash", the keys are indexes below `max_entries`. Slots start empty."""

    values_are_writable = False
    is_hash: bool

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self.is_hash = "hash" in self.kind.name

    @compiled
    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        return super().update(key, value, flags) if self.has_slot(key) else -E2BIG

    @compiled
    def has_slot(self, key: Bytes) -> bool:
        return self.is_hash or index_of(key) < self.max_entries

    @compiled
    def number_of(self, key: Bytes) -> int:
        """The first 32 bits of a slot's value; -1 if the slot is empty or out of range."""
        address = self._entries.address(key)
        return load(self._memory.backing(address), 0, 4) if address else -1

    @compiled
    def number_in(self, index: int) -> int:
        store(key := memoryview(bytearray(4)), 0, 4, index)
        return self.number_of(key) if self.key_size == 4 else -1
