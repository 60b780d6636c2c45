"""Sending events through ring buffers and perf event arrays, and reading perf counters."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from emu.ebpf.contexts.structs import PacketContext
from emu.ebpf.errno import E2BIG, EAGAIN, EFAULT, EINVAL, ENOENT
from emu.ebpf.helpers.registry import helper
from emu.ebpf.maps.base import index_of, key_at
from emu.ebpf.maps.buffers import PerfEventArray, RingBuffer, commit

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

WAKEUP_FLAGS = 3
_CURRENT_CPU = 0xFFFFFFFF
_MOST_PACKET_BYTES = 0xFFFFF  # what the flags' upper half can ask for
_COUNTER = struct.Struct("<3Q")  # its count, and for how long it was enabled and running


@helper("bpf_ringbuf_output")
def ringbuf_output(machine: BpfMachine, handle: int, data: int, size: int, flags: int) -> int:
    ring = machine.map_table.at(handle, RingBuffer)
    if flags & ~WAKEUP_FLAGS:
        return -EINVAL
    return 0 if ring.output(machine.memory.read(data, size), data) else -EAGAIN


@helper("bpf_ringbuf_reserve")
def ringbuf_reserve(machine: BpfMachine, handle: int, size: int, flags: int) -> int:
    ring = machine.map_table.at(handle, RingBuffer)
    return 0 if flags else ring.reserve(size, size)


@helper("bpf_ringbuf_submit")
def ringbuf_submit(machine: BpfMachine, record: int) -> int:
    commit(machine, record, discard=False)
    return 0


@helper("bpf_ringbuf_discard")
def ringbuf_discard(machine: BpfMachine, record: int) -> int:
    commit(machine, record, discard=True)
    return 0


@helper("bpf_ringbuf_query")
def ringbuf_query(machine: BpfMachine, handle: int, question: int) -> int:
    ring = machine.map_table.at(handle, RingBuffer)
    answers = (ring.produced - ring.consumed, ring.max_entries, ring.consumed, ring.produced)
    return answers[question] if question < len(answers) else 0


@helper("bpf_perf_event_output")
def perf_output(machine: BpfMachine, _: int, handle: int, flags: int, data: int, size: int) -> int:
    events, context, wanted = (
        machine.map_table.at(handle, PerfEventArray),
        machine.context,
        flags >> 32,
    )
    packet = b""
    if wanted:
        if wanted > _MOST_PACKET_BYTES or not isinstance(context, PacketContext):
            return -EINVAL
        if len(packet := context.data()[:wanted].tobytes()) < wanted:
            return -EFAULT
    return events.output(_slot(flags), machine.memory.read(data, size), data, packet)


@helper("bpf_xdp_output")
def xdp_output(machine: BpfMachine, xdp: int, handle: int, flags: int, data: int, size: int) -> int:
    """For tracing programs, which have the kernel's own `struct xdp_buff`."""
    start, end = machine.kernel.load(xdp, 8), machine.kernel.load(xdp + 8, 8)
    return _traced_output(machine, handle, flags, data, size, range(start, end))


@helper("bpf_skb_output")
def skb_output(machine: BpfMachine, skb: int, handle: int, flags: int, data: int, size: int) -> int:
    """For tracing programs, which have the kernel's own `struct sk_buff`."""
    start, length = _skb_field(machine, skb, "data", 8), _skb_field(machine, skb, "len", 4)
    return _traced_output(machine, handle, flags, data, size, range(start, start + length))


def _skb_field(machine: BpfMachine, skb: int, name: str, size: int) -> int:
    """A field that the types lack is 0, as is any that the user has not set."""
    btf = machine.kernel_btf
    layout = btf and btf.find("sk_buff")
    member = btf.member(layout.id, name) if btf and layout else None
    return machine.kernel.load(skb + member.offset, size) if member else 0


def _traced_output(
    machine: BpfMachine, handle: int, flags: int, data: int, size: int, addresses: range
) -> int:
    events, wanted = machine.map_table.at(handle, PerfEventArray), flags >> 32
    if wanted > _MOST_PACKET_BYTES:
        return -EINVAL
    if len(addresses := addresses[:wanted]) < wanted:
        return -EFAULT
    packet = machine.kernel.memory.read(addresses.start, wanted, user=None) if wanted else b""
    if packet is None:
        return -EFAULT
    return events.output(_slot(flags), machine.memory.read(data, size), data, packet)


@helper("bpf_perf_event_read")
def perf_read(machine: BpfMachine, handle: int, flags: int) -> int:
    error, count = _read_counter(machine, handle, flags)
    return error or count


@helper("bpf_perf_event_read_value")
def perf_read_value(machine: BpfMachine, handle: int, flags: int, into: int, size: int) -> int:
    error, count = _read_counter(machine, handle, flags)
    target = machine.memory.view(into, size & 0xFFFFFFFF, write=True)
    if len(target) != _COUNTER.size:
        error = -EINVAL
    target[:] = bytes(len(target)) if error else _COUNTER.pack(count, machine.now, machine.now)
    return error


def _read_counter(machine: BpfMachine, handle: int, flags: int) -> tuple[int, int]:
    events = machine.map_table.at(handle, PerfEventArray)
    if flags >> 32:
        return -EINVAL, 0
    if _slot(flags) >= events.max_entries:
        return -E2BIG, 0
    count = events.counters.value(key_at(_slot(flags)))
    return (-ENOENT, 0) if count is None else (0, index_of(count))


def _slot(flags: int) -> int:
    index = flags & 0xFFFFFFFF
    return 0 if index == _CURRENT_CPU else index
