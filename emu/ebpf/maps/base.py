"""What every map has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from emu.ebpf.maps.lookup_cache import LookupCache
from emu.ebpf.memory import Pool, Space
from emu.loaders.bpf_types import MapSpec

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

ANY, NOEXIST, EXIST = range(3)


class Map(ABC):
    """Methods answer as the helpers do: an address or 0, and 0 or a negative error number."""

    def __init__(self, machine: BpfMachine, spec: MapSpec, handle: int) -> None:
        self.machine, self.spec, self.handle = machine, spec, handle
        self.name, self.key_size, self.value_size = spec.name, spec.key_size, spec.value_size

    @abstractmethod
    def lookup(self, key: bytes) -> int: ...

    @abstractmethod
    def update(self, key: bytes, value: bytes, flags: int) -> int: ...

    @abstractmethod
    def delete(self, key: bytes) -> int: ...

    @abstractmethod
    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        """Keys and values, without an array's all-zero values."""

    def native_lookup(self) -> Space | LookupCache | None:
        """How native code may look up: by index in a space, through a cache, or not at all.

        From then on, a map that gives a cache must tell it whenever `lookup` would change.
        """
        return None

    def new_pool(self) -> Pool:
        machine, name = self.machine, f"a value of map {self.name}"
        return Pool(machine.memory, name, self.value_size, lambda: machine.invocation)
