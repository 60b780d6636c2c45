"""Helpers that move an XDP packet's ends and reach into its fragments."""

from emu.ebpf.contexts.xdp import HEADROOM, MAX_METADATA, PAGE, PAGE_END, Xdp
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.model.structs import KernelStructs
from emu.ebpf.runtime.errno import EACCES, EFAULT, EINVAL, EOPNOTSUPP
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.jit import compiled

_PAGE_START = HEADROOM - MAX_METADATA
_SHORTEST = 14  # an Ethernet header


@helper("bpf_xdp_adjust_head")
@compiled
def adjust_head(run: Invocation, ctx: int, delta: int) -> int:
    context, packet, delta = run.context_at(ctx, Xdp), run.packet, s32(delta)
    old, metadata = packet.start, context.metadata
    start, size = old + delta, packet.size - delta
    if start < _PAGE_START or size - metadata < _SHORTEST:
        return -EINVAL
    if metadata:
        packet.storage[start : start + metadata] = packet.storage[old : old + metadata]
    context.place(start, metadata, size, context.fragment_bytes)
    return 0


@helper("bpf_xdp_adjust_tail")
@compiled
def adjust_tail(run: Invocation, ctx: int, delta: int) -> int:
    context, packet, delta = run.context_at(ctx, Xdp), run.packet, s32(delta)
    start, size, fragments = packet.start, packet.size, context.fragment_bytes
    # Each fragment but the last fills a page, and only the last piece of a packet can grow.
    room = -fragments % PAGE if fragments else PAGE_END - start - size
    if delta > room or size + fragments + delta - context.metadata < _SHORTEST:
        return -EINVAL
    if delta > 0:
        end = start + size + fragments
        packet.storage[end : end + delta] = bytes(delta)
    left = max(fragments + delta, 0) if fragments else 0
    context.place(start, context.metadata, size + fragments + delta - left, left)
    return 0


@helper("bpf_xdp_adjust_meta")
@compiled
def adjust_meta(run: Invocation, ctx: int, delta: int) -> int:
    context, packet, delta = run.context_at(ctx, Xdp), run.packet, s32(delta)
    start, metadata = packet.start + delta, context.metadata - delta
    if start < _PAGE_START or metadata < 0 or delta > packet.size:
        return -EINVAL
    if metadata % 4 or metadata > 255:
        return -EACCES
    context.place(start, metadata, packet.size - delta, context.fragment_bytes)
    return 0


@helper("bpf_xdp_pull_data")
@compiled
def pull_data(run: Invocation, ctx: int, wanted: int) -> int:
    context, packet = run.context_at(ctx, Xdp), run.packet
    old, metadata, size = packet.start, context.metadata, packet.size
    missing = metadata + (wanted & U32) - size
    if missing <= 0:
        return 0
    if missing > context.fragment_bytes or size + missing > PAGE_END - _PAGE_START:
        return -EINVAL
    start, whole = min(old, PAGE_END - size - missing), context.with_metadata()
    packet.storage[start : start + len(whole)] = whole
    context.place(start, metadata, size + missing, context.fragment_bytes - missing)
    return 0


@helper("bpf_xdp_get_buff_len")
@compiled
def buffer_length(run: Invocation, structs: KernelStructs, ctx: int) -> int:
    if run.context.has_kernel_structs:
        return structs.xdp_length(ctx)
    return len(run.context_at(ctx, Xdp).data())


@compiled
def _refusal(data: memoryview, offset: int, size: int) -> int:
    if offset > 0xFFFF or size > 0xFFFF:
        return -EFAULT
    return -EINVAL if offset + size > len(data) else 0


@helper("bpf_xdp_load_bytes")
@compiled
def load_bytes(
    run: Invocation, memory: Memory, ctx: int, offset: int, buffer: int, size: int
) -> int:
    data, offset, size = run.context_at(ctx, Xdp).data(), offset & U32, size & U32
    if not (error := _refusal(data, offset, size)):
        memory.note(data[offset : offset + size], False)
        memory.write(buffer, data[offset : offset + size])
    return error


@helper("bpf_xdp_store_bytes")
@compiled
def store_bytes(
    run: Invocation, memory: Memory, ctx: int, offset: int, buffer: int, size: int
) -> int:
    data, offset, size = run.context_at(ctx, Xdp).data(), offset & U32, size & U32
    if not (error := _refusal(data, offset, size)):
        data[offset : offset + size] = memory.view(buffer, size)
        memory.note(data[offset : offset + size], True)
    return error


@helper("bpf_xdp_metadata_rx_timestamp", "bpf_xdp_metadata_rx_hash", "bpf_xdp_metadata_rx_vlan_tag")
@compiled
def hardware_hint(run: Invocation, ctx: int) -> int:
    """The loopback device's driver gives no hints."""
    run.context_at(ctx, Xdp)
    return -EOPNOTSUPP
