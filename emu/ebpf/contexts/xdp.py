"""`struct xdp_md`."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from emu.ebpf.contexts.base import NativeLayout, ProgramContext

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine
    from emu.ebpf.program_types import ProgramType
    from emu.loaders.bpf_types import Function

HEADROOM = 256
POINTERS = struct.Struct("<3I")  # data, data_end, data_meta


class Xdp(ProgramContext):
    def __init__(self, machine: BpfMachine, function: Function, program_type: ProgramType) -> None:
        super().__init__(machine, function, program_type)
        self.space = machine.memory.allocate("the context, xdp_md", 24, writable=False)
        self.address, self._template = self.space.first, bytearray(24)
        self.native_layout = NativeLayout(range(3521), HEADROOM, self.space, self._template, (4,))

    def configure(self, fields: Mapping[str, Any], mem: bytes | None) -> None:
        start = self.machine.packet.address
        self._template[:] = struct.pack("<6I", start, start, start, 1, 0, 0)
        self.set_arguments(self.address)

    def load(self, frame: bytes) -> None:
        packet = self.machine.packet
        packet.load(frame, HEADROOM)
        self.space.storage[:] = self._template
        struct.pack_into("<I", self.space.storage, 4, packet.address + len(frame))
