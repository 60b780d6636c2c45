"""The kernel that tracing programs look into."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from emu.instrument.journal import Step

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


class Kernel:
    def __init__(self, machine: BpfMachine) -> None:
        self._machine = machine

    def perform(self, step: Step) -> Any:
        raise NotImplementedError

    def pointer_loads(self) -> frozenset[int]:
        """The pcs of the loads whose base may be a kernel pointer."""
        return frozenset()

    def load(self, address: int, size: int) -> int:
        return self._machine.memory.read_int(address, size)
