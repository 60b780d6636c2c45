"""The base of the maps that stand for the kernel's own objects."""

from emu.ebpf.maps.base import index_of, key_at
from emu.ebpf.maps.hash import Hash
from emu.ebpf.runtime.errno import E2BIG


class Slots(Hash):
    """Unless its type says "hash", the keys are indexes below `max_entries`. Slots start empty."""

    values_are_writable = False

    def update(self, key: bytes, value: bytes, flags: int) -> int:
        return super().update(key, value, flags) if self.has_slot(key) else -E2BIG

    def has_slot(self, key: bytes) -> bool:
        return "hash" in self.kind.name or index_of(key) < self.max_entries

    def number_at(self, index: int) -> int | None:
        """The first 32 bits of a slot's value; None if the slot is empty or out of range."""
        value = self.value(key_at(index))
        return None if value is None else index_of(value[:4])
