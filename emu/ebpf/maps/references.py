"""Maps that hold programs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from emu.ebpf.errno import EINVAL
from emu.ebpf.maps.base import Map
from emu.loaders.bpf_types import MapSpec

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


class ProgramArray(Map):
    def __init__(self, machine: BpfMachine, spec: MapSpec, handle: int) -> None:
        super().__init__(machine, spec, handle)
        self.pcs = {index: reference.offset for index, reference in spec.initial}

    def lookup(self, key: bytes) -> int:
        return 0

    def update(self, key: bytes, value: bytes, flags: int) -> int:
        return -EINVAL

    def delete(self, key: bytes) -> int:
        return -EINVAL

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        return iter(())
