"""Helpers that edit the message of an sk_msg program."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.contexts.sockets import SkMsg
from emu.ebpf.errno import EINVAL, ENOMEM
from emu.ebpf.helpers.registry import helper
from emu.ebpf.integers import U32
from emu.ebpf.packet import MAX_PACKET_BYTES

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


@helper("bpf_msg_apply_bytes")
def apply_bytes(machine: BpfMachine, ctx: int, size: int) -> int:
    machine.context_at(ctx, SkMsg).struct["apply_bytes"] = size & U32
    return 0


@helper("bpf_msg_cork_bytes")
def cork_bytes(machine: BpfMachine, ctx: int, size: int) -> int:
    machine.context_at(ctx, SkMsg).struct["cork_bytes"] = size & U32
    return 0


@helper("bpf_msg_pull_data")
def pull_data(machine: BpfMachine, ctx: int, start: int, end: int, flags: int) -> int:
    message = machine.context_at(ctx, SkMsg)
    if flags or not start & U32 < end & U32 <= len(message.data()):
        return -EINVAL
    message.show(start & U32, end & U32)
    return 0


@helper("bpf_msg_push_data")
def push_data(machine: BpfMachine, ctx: int, start: int, size: int, flags: int) -> int:
    message, start, size = machine.context_at(ctx, SkMsg), start & U32, size & U32
    old = message.output()
    if flags or start > len(old):
        return -EINVAL
    if len(old) + size > MAX_PACKET_BYTES:
        return -ENOMEM
    message.replace(old[:start] + bytes(size) + old[start:])
    return 0


@helper("bpf_msg_pop_data")
def pop_data(machine: BpfMachine, ctx: int, start: int, size: int, flags: int) -> int:
    message, start, size = machine.context_at(ctx, SkMsg), start & U32, size & U32
    old = message.output()
    if flags or (size and start + size > len(old)):
        return -EINVAL
    message.replace(old[:start] + old[start + size :])
    return 0
