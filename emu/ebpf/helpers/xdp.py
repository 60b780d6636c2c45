"""Helpers that move an XDP packet's ends."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.contexts.xdp import POINTERS, Xdp
from emu.ebpf.errno import EINVAL
from emu.ebpf.helpers.registry import helper

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

_XDP_FRAME_BYTES = 40
_ETHERNET_BYTES = 14


@helper("bpf_xdp_adjust_head")
def xdp_adjust_head(machine: BpfMachine, ctx: int, delta: int) -> int:
    context, packet = machine.context_at(ctx, Xdp), machine.packet
    delta = (delta & 0xFFFFFFFF ^ 1 << 31) - (1 << 31)
    start, size = packet.start + delta, packet.size - delta
    if start < _XDP_FRAME_BYTES or size < _ETHERNET_BYTES:
        return -EINVAL
    packet.move(start, size)
    data = packet.address
    POINTERS.pack_into(context.space.storage, 0, data, data + size, data)
    return 0
