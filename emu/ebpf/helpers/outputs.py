"""Sending events through ring buffers and perf event arrays, and reading perf counters."""

from emu.ebpf.contexts.structs import PacketContext
from emu.ebpf.helpers.registry import helper
from emu.ebpf.maps.buffers import PerfEventArray, Reservations, RingBuffer
from emu.ebpf.maps.table import MapTable
from emu.ebpf.model.memory import KernelMemory
from emu.ebpf.model.structs import KernelStructs
from emu.ebpf.runtime.clock import Clock
from emu.ebpf.runtime.errno import E2BIG, EAGAIN, EFAULT, EINVAL, ENOENT
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled, store

WAKEUP_FLAGS = 3
_UNREAD, _SIZE, _CONSUMED, _PRODUCED = range(4)
_CURRENT_CPU = 0xFFFFFFFF
_MOST_PACKET_BYTES = 0xFFFFF  # what the flags' upper half can ask for
_COUNTER_BYTES = 24  # its count, and for how long it was enabled and running


@helper("bpf_ringbuf_output")
@compiled
def ringbuf_output(
    maps: MapTable, memory: Memory, handle: int, data: int, size: int, flags: int
) -> int:
    ring = maps.at(handle, RingBuffer)
    if flags & ~WAKEUP_FLAGS:
        return -EINVAL
    event = memory.view(data, size)
    if (position := ring.make_room(size)) < 0:
        return -EAGAIN
    ring.send(position, event, data)
    return 0


@helper("bpf_ringbuf_reserve")
@compiled
def ringbuf_reserve(
    maps: MapTable, reserved: Reservations, handle: int, size: int, flags: int
) -> int:
    ring = maps.at(handle, RingBuffer)
    return 0 if flags else reserved.reserve(ring, size, size)


@helper("bpf_ringbuf_submit")
@compiled
def ringbuf_submit(reserved: Reservations, record: int) -> int:
    reserved.commit(record, discard=False)
    return 0


@helper("bpf_ringbuf_discard")
@compiled
def ringbuf_discard(reserved: Reservations, record: int) -> int:
    reserved.commit(record, discard=True)
    return 0


@helper("bpf_ringbuf_query")
@compiled
def ringbuf_query(maps: MapTable, handle: int, question: int) -> int:
    ring = maps.at(handle, RingBuffer)
    if question == _UNREAD:
        return ring.produced - ring.consumed
    if question == _CONSUMED:
        return ring.consumed
    return ring.max_entries if question == _SIZE else ring.produced if question == _PRODUCED else 0


@helper("bpf_perf_event_output")
@compiled
def perf_output(
    run: Invocation,
    maps: MapTable,
    memory: Memory,
    _: int,
    handle: int,
    flags: int,
    data: int,
    size: int,
) -> int:
    events, context, wanted = (maps.at(handle, PerfEventArray), run.context, flags >> 32)
    packet: Bytes = b""
    if wanted:
        if wanted > _MOST_PACKET_BYTES or not isinstance(context, PacketContext):
            return -EINVAL
        if len(packet := context.data()[:wanted]) < wanted:
            return -EFAULT
    return events.output(_slot(flags), memory.view(data, size), data, packet)


@helper("bpf_xdp_output")
def xdp_output(
    maps: MapTable,
    memory: Memory,
    kernel: KernelMemory,
    structs: KernelStructs,
    xdp: int,
    handle: int,
    flags: int,
    data: int,
    size: int,
) -> int:
    """For tracing programs, which have the kernel's own `struct xdp_buff`."""
    frame = structs.xdp_data(xdp), structs.xdp_length(xdp)
    return _traced_output(maps, memory, kernel, handle, flags, data, size, frame)


@helper("bpf_skb_output")
def skb_output(
    maps: MapTable,
    memory: Memory,
    kernel: KernelMemory,
    structs: KernelStructs,
    skb: int,
    handle: int,
    flags: int,
    data: int,
    size: int,
) -> int:
    """For tracing programs, which have the kernel's own `struct sk_buff`."""
    frame = structs.skb_data(skb), structs.skb_length(skb)
    return _traced_output(maps, memory, kernel, handle, flags, data, size, frame)


def _traced_output(
    maps: MapTable,
    memory: Memory,
    kernel: KernelMemory,
    handle: int,
    flags: int,
    data: int,
    size: int,
    frame: tuple[int, int],
) -> int:
    events, wanted = maps.at(handle, PerfEventArray), flags >> 32
    if wanted > _MOST_PACKET_BYTES:
        return -EINVAL
    if frame[1] < wanted:
        return -EFAULT
    packet = kernel.read(frame[0], wanted, user=None) if wanted else b""
    if packet is None:
        return -EFAULT
    return events.output(_slot(flags), memory.view(data, size), data, packet)


@helper("bpf_perf_event_read")
@compiled
def perf_read(maps: MapTable, memory: Memory, handle: int, flags: int) -> int:
    error, count = _read_counter(maps, memory, handle, flags)
    return error or count


@helper("bpf_perf_event_read_value")
@compiled
def perf_read_value(
    maps: MapTable, memory: Memory, clock: Clock, handle: int, flags: int, into: int, size: int
) -> int:
    error, count = _read_counter(maps, memory, handle, flags)
    target = memory.view(into, size & 0xFFFFFFFF, write=True)
    if error := -EINVAL if len(target) != _COUNTER_BYTES else error:
        target[:] = bytes(len(target))
    else:
        words = target.cast("Q")
        words[0], words[1], words[2] = count, clock.now, clock.now
    return error


@compiled
def _read_counter(maps: MapTable, memory: Memory, handle: int, flags: int) -> tuple[int, int]:
    events = maps.at(handle, PerfEventArray)
    if flags >> 32:
        return -EINVAL, 0
    if _slot(flags) >= events.max_entries:
        return -E2BIG, 0
    store(key := memoryview(bytearray(4)), 0, 4, _slot(flags))
    count = events.counters.lookup(key)
    return (0, memory.read_int(count, 8)) if count else (-ENOENT, 0)


@compiled
def _slot(flags: int) -> int:
    index = flags & 0xFFFFFFFF
    return 0 if index == _CURRENT_CPU else index
