"""Dynptrs: pointers with a size, to plain memory, a ring buffer's record or a packet."""

from emu.ebpf.contexts.structs import PacketContext
from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.helpers.net import skb, xdp
from emu.ebpf.helpers.outputs import WAKEUP_FLAGS
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.maps.buffers import Reservations, RingBuffer, UserRingBuffer
from emu.ebpf.maps.slab import Slabs
from emu.ebpf.maps.table import MapTable
from emu.ebpf.model.structs import KernelStructs
from emu.ebpf.runtime.errno import E2BIG, EBUSY, EFAULT, EINVAL, ERANGE
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.jit import compiled, load, store

_LOCAL, _RING, _SKB, _XDP = range(1, 5)
_READ_ONLY = 0x80  # beside the kind, in a dynptr's tag
_MOST_BYTES = (1 << 24) - 1
_MOST_SAMPLES = 128 << 10  # in one drain
_DYNPTR_BYTES = 16

# Its base, tag, size and start. The base is an address, a packet's context, or 0 if it is null.
_Dynptr = tuple[int, int, int, int]
_NULL = (0, 0, 0, 0)


@compiled(inline=True)
def _load(memory: Memory, address: int) -> _Dynptr:
    fields = memory.view(address, _DYNPTR_BYTES)
    return load(fields, 0, 8), fields[11], load(fields, 8, 4) & _MOST_BYTES, load(fields, 12, 4)


@compiled(inline=True)
def _make(memory: Memory, address: int, dynptr: _Dynptr, error: int = 0) -> int:
    base, tag, size, start = _NULL if error else dynptr
    fields = memory.view(address, _DYNPTR_BYTES, write=True)
    store(fields, 0, 8, base)
    store(fields, 8, 8, size | tag << 24 | start << 32)
    return error


@compiled
def _is_packet(tag: int) -> bool:
    return tag & ~_READ_ONLY in (_SKB, _XDP)


@compiled
def _refusal(dynptr: _Dynptr, offset: int, size: int, *, write: bool) -> int:
    base, tag, length, _ = dynptr
    if not base or (write and tag & _READ_ONLY):
        return -EINVAL
    return 0 if offset + size <= length else -E2BIG


@helper("bpf_dynptr_from_mem")
@compiled
def from_memory(
    run: Invocation, memory: Memory, data: int, size: int, flags: int, into: int
) -> int:
    size &= run.size_mask
    error = -E2BIG if size > _MOST_BYTES else -EINVAL if flags else 0
    return _make(memory, into, (data, _LOCAL, size, 0), error)


@helper("bpf_dynptr_from_skb")
@compiled
def from_skb(
    run: Invocation, memory: Memory, structs: KernelStructs, ctx: int, flags: int, into: int
) -> int:
    if run.context.has_kernel_structs:
        size = min(structs.skb_length(ctx), _MOST_BYTES)
        dynptr = structs.skb_data(ctx), _LOCAL | _READ_ONLY, size, 0
        return _make(memory, into, dynptr, -EINVAL if flags else 0)
    return _from_packet(run, memory, ctx, flags, into, _SKB)


@helper("bpf_dynptr_from_xdp")
@compiled
def from_xdp(run: Invocation, memory: Memory, ctx: int, flags: int, into: int) -> int:
    return _from_packet(run, memory, ctx, flags, into, _XDP)


@compiled
def _from_packet(
    run: Invocation, memory: Memory, ctx: int, flags: int, into: int, kind: int
) -> int:
    context = run.context_at(ctx, PacketContext)
    tag = kind if context.writes_packets else kind | _READ_ONLY
    return _make(memory, into, (ctx, tag, len(context.data()), 0), -EINVAL if flags else 0)


@helper("bpf_ringbuf_reserve_dynptr")
@compiled
def reserve(
    maps: MapTable,
    memory: Memory,
    reserved: Reservations,
    handle: int,
    size: int,
    flags: int,
    into: int,
) -> int:
    ring, size = maps.at(handle, RingBuffer), size & U32
    error = -EINVAL if flags else -E2BIG if size > _MOST_BYTES else 0
    # The dynptr checks the bounds, so records of many sizes can share a few sizes of object.
    record = 0 if error else reserved.reserve(ring, size, 1 << size.bit_length())
    return _make(memory, into, (record, _RING, size, 0), 0 if record else error or -EINVAL)


@helper("bpf_ringbuf_submit_dynptr")
@compiled
def submit(memory: Memory, reserved: Reservations, address: int) -> int:
    return _release(memory, reserved, address, discard=False)


@helper("bpf_ringbuf_discard_dynptr")
@compiled
def discard(memory: Memory, reserved: Reservations, address: int) -> int:
    return _release(memory, reserved, address, discard=True)


@compiled
def _release(memory: Memory, reserved: Reservations, address: int, *, discard: bool) -> int:
    if record := _load(memory, address)[0]:
        reserved.commit(record, discard=discard)
    return _make(memory, address, _NULL)


@helper("bpf_dynptr_read")
@compiled
def read(
    run: Invocation, memory: Memory, into: int, size: int, address: int, offset: int, flags: int
) -> int:
    dynptr, offset, size = _load(memory, address), offset & run.size_mask, size & run.size_mask
    if refusal := -EINVAL if flags else _refusal(dynptr, offset, size, write=False):
        return refusal
    base, tag, _, start = dynptr
    if tag & ~_READ_ONLY == _SKB:
        return skb.load_bytes(run, memory, base, start + offset, into, size)
    if tag & ~_READ_ONLY == _XDP:
        return xdp.load_bytes(run, memory, base, start + offset, into, size)
    memory.write(into, memory.view(base + start + offset, size))
    return 0


@helper("bpf_dynptr_write")
@compiled
def write(
    run: Invocation, memory: Memory, address: int, offset: int, data: int, size: int, flags: int
) -> int:
    dynptr, offset, size = _load(memory, address), offset & run.size_mask, size & run.size_mask
    if refusal := _refusal(dynptr, offset, size, write=True):
        return refusal
    base, tag, _, start = dynptr
    if tag == _SKB:
        return skb.store_bytes(run, memory, base, start + offset, data, size, flags)
    if flags:
        return -EINVAL
    if tag == _XDP:
        return xdp.store_bytes(run, memory, base, start + offset, data, size)
    memory.write(base + start + offset, memory.view(data, size))
    return 0


@compiled
def _bytes(
    run: Invocation, memory: Memory, dynptr: _Dynptr, offset: int, size: int, write: bool
) -> memoryview:
    """Fewer than `size` if the packet has shrunk since the dynptr was made."""
    base, tag, _, start = dynptr
    if _is_packet(tag):
        return run.context_at(base, PacketContext).data()[start + offset :][:size]
    return memory.view(base + start + offset, size, write=write)


@helper("bpf_dynptr_copy")
@compiled
def copy(
    run: Invocation, memory: Memory, to: int, to_offset: int, address: int, offset: int, size: int
) -> int:
    target, source, mask = _load(memory, to), _load(memory, address), run.size_mask
    to_offset, offset, size = to_offset & mask, offset & mask, size & mask
    refusal = _refusal(source, offset, size, write=False)
    if refusal := refusal or _refusal(target, to_offset, size, write=True):
        return refusal
    data = _bytes(run, memory, source, offset, size, False)
    out = _bytes(run, memory, target, to_offset, size, True)
    if not len(out) == len(data) == size:
        return -EFAULT
    out[:] = data
    return 0


@helper("bpf_dynptr_memset")
@compiled
def memset(run: Invocation, memory: Memory, address: int, offset: int, size: int, byte: int) -> int:
    dynptr, offset, size = _load(memory, address), offset & run.size_mask, size & run.size_mask
    if refusal := _refusal(dynptr, offset, size, write=True):
        return refusal
    if len(out := _bytes(run, memory, dynptr, offset, size, True)) != size:
        return -EFAULT
    if size:
        out[0], done = byte & 0xFF, 1
        while done < size:
            out[done : 2 * done] = out[: min(done, size - done)]
            done *= 2
    return 0


@helper("bpf_dynptr_data")
@compiled
def data_pointer(run: Invocation, memory: Memory, address: int, offset: int, size: int) -> int:
    dynptr, offset, size = _load(memory, address), offset & run.size_mask, size & run.size_mask
    base, tag, _, start = dynptr
    return (
        0
        if _is_packet(tag) or _refusal(dynptr, offset, size, write=True)
        else base + start + offset
    )


@helper("bpf_dynptr_slice")
@compiled
def slice_pointer(
    run: Invocation, memory: Memory, address: int, offset: int, buffer: int, size: int
) -> int:
    """Bytes beyond a packet's linear part are copied into `buffer`."""
    dynptr, offset, size = _load(memory, address), offset & run.size_mask, size & run.size_mask
    if _refusal(dynptr, offset, size, write=False):
        return 0
    base, tag, _, start = dynptr
    if not _is_packet(tag):
        return base + start + offset
    start += run.context_at(base, PacketContext).metadata + offset
    if start + size <= run.packet.size:
        return run.packet.address + start
    return buffer if buffer and not read(run, memory, buffer, size, address, offset, 0) else 0


@helper("bpf_dynptr_slice_rdwr")
@compiled
def writable_slice(
    run: Invocation, memory: Memory, address: int, offset: int, buffer: int, size: int
) -> int:
    if is_read_only(memory, address):
        return 0
    return slice_pointer(run, memory, address, offset, buffer, size)


@helper("bpf_dynptr_adjust")
@compiled
def adjust(run: Invocation, memory: Memory, address: int, first: int, end: int) -> int:
    base, tag, size, start = _load(memory, address)
    first, end = first & run.size_mask, end & run.size_mask
    if not base or first > end:
        return -EINVAL
    return (
        -ERANGE if end > size else _make(memory, address, (base, tag, end - first, start + first))
    )


@helper("bpf_dynptr_clone")
@compiled
def clone(memory: Memory, address: int, into: int) -> int:
    dynptr = _load(memory, address)
    return _make(memory, into, dynptr, 0 if dynptr[0] else -EINVAL)


@helper("bpf_dynptr_size")
@compiled
def size_of(memory: Memory, address: int) -> int:
    base, _, size, _ = _load(memory, address)
    return size if base else -EINVAL


@helper("bpf_dynptr_is_null")
@compiled
def is_null(memory: Memory, address: int) -> int:
    return int(not _load(memory, address)[0])


@helper("bpf_dynptr_is_rdonly")
@compiled
def is_read_only(memory: Memory, address: int) -> int:
    return int(_load(memory, address)[1] >= _READ_ONLY)


class _Samples(Slabs):
    """Room for a user ring buffer's sample, behind the dynptr that the callback gets."""

    def __init__(self, memory: Memory) -> None:
        super().__init__(memory, "a sample of a user ring buffer")


@helper("bpf_user_ringbuf_drain", needs_position=True)
def drain(
    maps: MapTable,
    memory: Memory,
    calls: HostCalls,
    samples: _Samples,
    handle: int,
    callback: int,
    data: int,
    flags: int,
) -> int:
    ring = maps.at(handle, UserRingBuffer)
    if flags & ~WAKEUP_FLAGS:
        return -EINVAL
    if ring.is_draining:
        return -EBUSY
    ring.is_draining, drained, stop = True, 0, 0
    try:
        while ring.samples and not stop and drained < _MOST_SAMPLES:
            if len(ring.samples[0]) > _MOST_BYTES:
                return -E2BIG
            sample = ring.pop()
            slab = samples.of(_DYNPTR_BYTES + (1 << len(sample).bit_length()))
            address = slab.take()
            _make(memory, address, (address + _DYNPTR_BYTES, _LOCAL, len(sample), 0))
            memory.write(address + _DYNPTR_BYTES, sample)
            stop = calls.call_back(callback, address, data)
            slab.free(address)
            drained += 1
    finally:
        ring.is_draining = False
    return drained
