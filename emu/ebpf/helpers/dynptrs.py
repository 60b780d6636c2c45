"""Dynptrs: pointers with a size, to plain memory, a ring buffer's record or a packet."""

import struct
from typing import NamedTuple

from emu.ebpf.contexts.structs import PacketContext
from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.helpers.outputs import WAKEUP_FLAGS
from emu.ebpf.helpers.registry import Helpers, helper
from emu.ebpf.maps.buffers import Reservations, RingBuffer, UserRingBuffer
from emu.ebpf.maps.slab import Slab
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.errno import E2BIG, EBUSY, EFAULT, EINVAL, ERANGE
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory

_LOCAL, _RING, _SKB, _XDP = range(1, 5)
_READ_ONLY = 0x80
_MOST_BYTES = (1 << 24) - 1
_MOST_SAMPLES = 128 << 10  # in one drain
_PACKET_WRITERS = ("tc", "sk_skb", "xdp")
_LAYOUT = struct.Struct("<Q2I")


class _Dynptr(NamedTuple):
    """`base` is an address; for a packet it is the context's. A null dynptr has none."""

    base: int = 0
    kind: int = 0
    size: int = 0
    start: int = 0
    read_only: bool = False

    @property
    def is_packet(self) -> bool:
        return self.kind in (_SKB, _XDP)

    def holds(self, offset: int, size: int) -> bool:
        return offset + size <= self.size

    def packed(self) -> bytes:
        tag = self.kind | _READ_ONLY * self.read_only
        return _LAYOUT.pack(self.base, tag << 24 | self.size, self.start & 0xFFFFFFFF)


def _load(memory: Memory, address: int) -> _Dynptr:
    base, tagged, start = _LAYOUT.unpack(memory.read(address, _LAYOUT.size))
    tag = tagged >> 24
    return _Dynptr(base, tag & ~_READ_ONLY, tagged & _MOST_BYTES, start, tag >= _READ_ONLY)


def _make(memory: Memory, address: int, dynptr: _Dynptr, error: int = 0) -> int:
    memory.write(address, (_Dynptr() if error else dynptr).packed())
    return error


def _u32(register: int) -> int:
    return register & 0xFFFFFFFF


@helper("bpf_dynptr_from_mem")
def from_memory(memory: Memory, data: int, size: int, flags: int, into: int) -> int:
    error = -E2BIG if _u32(size) > _MOST_BYTES else -EINVAL if flags else 0
    return _make(memory, into, _Dynptr(data, _LOCAL, _u32(size)), error)


@helper("bpf_dynptr_from_skb")
def from_skb(run: Invocation, memory: Memory, skb: int, flags: int, into: int) -> int:
    return _from_packet(run, memory, skb, flags, into, _SKB)


@helper("bpf_dynptr_from_xdp")
def from_xdp(run: Invocation, memory: Memory, xdp: int, flags: int, into: int) -> int:
    return _from_packet(run, memory, xdp, flags, into, _XDP)


def _from_packet(
    run: Invocation, memory: Memory, ctx: int, flags: int, into: int, kind: int
) -> int:
    context = run.context_at(ctx, PacketContext)
    writable = context.type.name in _PACKET_WRITERS or "lwt_xmit" in context.function.section
    dynptr = _Dynptr(ctx, kind, len(context.data()), 0, not writable)
    return _make(memory, into, dynptr, -EINVAL if flags else 0)


@helper("bpf_ringbuf_reserve_dynptr")
def reserve(maps: MapTable, memory: Memory, handle: int, size: int, flags: int, into: int) -> int:
    ring, size = maps.at(handle, RingBuffer), _u32(size)
    error = -EINVAL if flags else -E2BIG if size > _MOST_BYTES else 0
    # The dynptr checks the bounds, so records of many sizes can share a few sizes of object.
    record = 0 if error else ring.reserve(size, 1 << size.bit_length())
    return _make(memory, into, _Dynptr(record, _RING, size), 0 if record else error or -EINVAL)


@helper("bpf_ringbuf_submit_dynptr")
def submit(memory: Memory, reserved: Reservations, address: int) -> int:
    return _release(memory, reserved, address, discard=False)


@helper("bpf_ringbuf_discard_dynptr")
def discard(memory: Memory, reserved: Reservations, address: int) -> int:
    return _release(memory, reserved, address, discard=True)


def _release(memory: Memory, reserved: Reservations, address: int, *, discard: bool) -> int:
    if record := _load(memory, address).base:
        reserved.commit(record, discard=discard)
    return _make(memory, address, _Dynptr())


@helper("bpf_dynptr_read")
def read(
    memory: Memory, helpers: Helpers, into: int, size: int, address: int, offset: int, flags: int
) -> int:
    dynptr, offset, size = _load(memory, address), _u32(offset), _u32(size)
    if not dynptr.base or flags:
        return -EINVAL
    if not dynptr.holds(offset, size):
        return -E2BIG
    if dynptr.is_packet:
        return _on_packet(helpers, dynptr, "load", offset, into, size)
    memory.write(into, memory.read(dynptr.base + dynptr.start + offset, size))
    return 0


@helper("bpf_dynptr_write")
def write(
    memory: Memory, helpers: Helpers, address: int, offset: int, data: int, size: int, flags: int
) -> int:
    dynptr, offset, size = _load(memory, address), _u32(offset), _u32(size)
    if refusal := _write_refusal(dynptr, offset, size):
        return refusal
    if flags and dynptr.kind != _SKB:
        return -EINVAL
    if dynptr.is_packet:
        return _on_packet(helpers, dynptr, "store", offset, data, size, flags)
    memory.write(dynptr.base + dynptr.start + offset, memory.read(data, size))
    return 0


def _write_refusal(dynptr: _Dynptr, offset: int, size: int) -> int:
    if not dynptr.base or dynptr.read_only:
        return -EINVAL
    return 0 if dynptr.holds(offset, size) else -E2BIG


def _on_packet(helpers: Helpers, dynptr: _Dynptr, verb: str, offset: int, *rest: int) -> int:
    model = helpers.unmocked(f"bpf_{'skb' if dynptr.kind == _SKB else 'xdp'}_{verb}_bytes")
    assert model is not None
    arguments = (dynptr.base, dynptr.start + offset, *rest)
    return model.function(*arguments[: model.arguments])


def _bytes(
    run: Invocation, memory: Memory, dynptr: _Dynptr, offset: int, size: int, write: bool
) -> memoryview:
    """Fewer than `size` if the packet has shrunk since the dynptr was made."""
    start = dynptr.start + offset
    if dynptr.is_packet:
        return run.context_at(dynptr.base, PacketContext).data()[start : start + size]
    return memory.view(dynptr.base + start, size, write=write)


@helper("bpf_dynptr_copy")
def copy(
    run: Invocation, memory: Memory, to: int, to_offset: int, address: int, offset: int, size: int
) -> int:
    target, source, size = _load(memory, to), _load(memory, address), _u32(size)
    if not source.base:
        return -EINVAL
    if not source.holds(_u32(offset), size):
        return -E2BIG
    if refusal := _write_refusal(target, _u32(to_offset), size):
        return refusal
    data = _bytes(run, memory, source, _u32(offset), size, False).tobytes()
    return _fill(_bytes(run, memory, target, _u32(to_offset), size, True), data, size)


@helper("bpf_dynptr_memset")
def memset(run: Invocation, memory: Memory, address: int, offset: int, size: int, byte: int) -> int:
    dynptr, offset, size = _load(memory, address), _u32(offset), _u32(size)
    if refusal := _write_refusal(dynptr, offset, size):
        return refusal
    return _fill(_bytes(run, memory, dynptr, offset, size, True), bytes([byte & 0xFF]) * size, size)


def _fill(target: memoryview, data: bytes, size: int) -> int:
    if not len(target) == len(data) == size:
        return -EFAULT
    target[:] = data
    return 0


@helper("bpf_dynptr_data")
def data_pointer(memory: Memory, address: int, offset: int, size: int) -> int:
    dynptr = _load(memory, address)
    if dynptr.is_packet or _write_refusal(dynptr, _u32(offset), _u32(size)):
        return 0
    return dynptr.base + dynptr.start + _u32(offset)


@helper("bpf_dynptr_slice")
def slice_pointer(
    run: Invocation,
    memory: Memory,
    helpers: Helpers,
    address: int,
    offset: int,
    buffer: int,
    size: int,
) -> int:
    """Bytes beyond a packet's linear part are copied into `buffer`."""
    dynptr, offset, size = _load(memory, address), _u32(offset), _u32(size)
    if not dynptr.base or not dynptr.holds(offset, size):
        return 0
    if not dynptr.is_packet:
        return dynptr.base + dynptr.start + offset
    fields = run.context_at(dynptr.base, PacketContext).struct
    start: int = fields["data"] + dynptr.start + offset
    if start + size <= fields["data_end"]:
        return start
    return buffer if buffer and not read(memory, helpers, buffer, size, address, offset, 0) else 0


@helper("bpf_dynptr_slice_rdwr")
def writable_slice(
    run: Invocation,
    memory: Memory,
    helpers: Helpers,
    address: int,
    offset: int,
    buffer: int,
    size: int,
) -> int:
    if _load(memory, address).read_only:
        return 0
    return slice_pointer(run, memory, helpers, address, offset, buffer, size)


@helper("bpf_dynptr_adjust")
def adjust(memory: Memory, address: int, start: int, end: int) -> int:
    dynptr, start, end = _load(memory, address), _u32(start), _u32(end)
    if not dynptr.base or start > end:
        return -EINVAL
    if end > dynptr.size:
        return -ERANGE
    return _make(memory, address, dynptr._replace(start=dynptr.start + start, size=end - start))


@helper("bpf_dynptr_clone")
def clone(memory: Memory, address: int, into: int) -> int:
    dynptr = _load(memory, address)
    return _make(memory, into, dynptr, 0 if dynptr.base else -EINVAL)


@helper("bpf_dynptr_size")
def size_of(memory: Memory, address: int) -> int:
    dynptr = _load(memory, address)
    return dynptr.size if dynptr.base else -EINVAL


@helper("bpf_dynptr_is_null")
def is_null(memory: Memory, address: int) -> int:
    return int(not _load(memory, address).base)


@helper("bpf_dynptr_is_rdonly")
def is_read_only(memory: Memory, address: int) -> int:
    return int(_load(memory, address).read_only)


class _Samples:
    """Room for a user ring buffer's sample, behind the dynptr that the callback gets."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._slabs: dict[int, Slab] = {}

    def slab_for(self, sample: bytes) -> Slab:
        room = _LAYOUT.size + (1 << len(sample).bit_length())
        if room not in self._slabs:
            self._slabs[room] = Slab(self._memory, "a sample of a user ring buffer", room)
        return self._slabs[room]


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
            slab = samples.slab_for(sample := ring.pop())
            address = slab.take()
            dynptr = _Dynptr(address + _LAYOUT.size, _LOCAL, len(sample))
            memory.write(address, dynptr.packed() + sample)
            stop = calls.call_back(callback, address, data)
            slab.free(address)
            drained += 1
    finally:
        ring.is_draining = False
    return drained
