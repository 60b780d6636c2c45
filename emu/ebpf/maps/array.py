"""Arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from emu.ebpf.errno import E2BIG, EEXIST, EINVAL
from emu.ebpf.maps.base import EXIST, NOEXIST, Map
from emu.ebpf.memory import Space
from emu.loaders.bpf_types import MapSpec

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


class Array(Map):
    def __init__(self, machine: BpfMachine, spec: MapSpec, handle: int) -> None:
        super().__init__(machine, spec, handle)
        self._values = machine.memory.allocate(
            lambda index: f"value {index} of map {spec.name}", spec.value_size, spec.max_entries
        )

    def lookup(self, key: bytes) -> int:
        index = int.from_bytes(key, "little")
        return self._values.address(index) if index < self._values.count else 0

    def update(self, key: bytes, value: bytes, flags: int) -> int:
        if flags > EXIST:
            return -EINVAL
        if not (address := self.lookup(key)):
            return -E2BIG
        if flags == NOEXIST:
            return -EEXIST
        self.machine.memory.write(address, value)
        return 0

    def delete(self, key: bytes) -> int:
        return -EINVAL

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        for index in range(self._values.count):
            start = index * self._values.stride
            if any(value := bytes(self._values.storage[start : start + self.value_size])):
                yield index.to_bytes(4, "little"), value

    def native_lookup(self) -> Space:
        return self._values
