"""Helpers that edit the message of an sk_msg program."""

from emu.ebpf.contexts.sockets import SkMsg
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.runtime.errno import EINVAL, ENOMEM
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.packet import MAX_PACKET_BYTES


@helper("bpf_msg_apply_bytes")
def apply_bytes(run: Invocation, ctx: int, size: int) -> int:
    run.context_at(ctx, SkMsg).struct["apply_bytes"] = size & U32
    return 0


@helper("bpf_msg_cork_bytes")
def cork_bytes(run: Invocation, ctx: int, size: int) -> int:
    run.context_at(ctx, SkMsg).struct["cork_bytes"] = size & U32
    return 0


@helper("bpf_msg_pull_data")
def pull_data(run: Invocation, ctx: int, start: int, end: int, flags: int) -> int:
    message = run.context_at(ctx, SkMsg)
    if flags or not start & U32 < end & U32 <= len(message.data()):
        return -EINVAL
    message.show(start & U32, end & U32)
    return 0


@helper("bpf_msg_push_data")
def push_data(run: Invocation, ctx: int, start: int, size: int, flags: int) -> int:
    message, start, size = run.context_at(ctx, SkMsg), start & U32, size & U32
    old = message.data()
    if flags or start > len(old):
        return -EINVAL
    if len(old) + size > MAX_PACKET_BYTES:
        return -ENOMEM
    message.splice(start, 0, size)
    return 0


@helper("bpf_msg_pop_data")
def pop_data(run: Invocation, ctx: int, start: int, size: int, flags: int) -> int:
    message, start, size = run.context_at(ctx, SkMsg), start & U32, size & U32
    old = message.data()
    if flags or (size and start + size > len(old)):
        return -EINVAL
    message.splice(start, size, 0)
    return 0
