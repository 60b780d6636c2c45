"""Reading and writing a socket buffer's bytes, and what it carries beside them."""

from emu.ebpf.contexts import flows
from emu.ebpf.contexts.flows import IPV4, ip_header_bytes
from emu.ebpf.contexts.skb import HASH, PKT_TYPE, SK_BUFF, Skb
from emu.ebpf.contexts.structs import PacketContext
from emu.ebpf.helpers.net.checksums import fold
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.runtime.errno import EFAULT, EINVAL, ENOMEM, EOPNOTSUPP
from emu.ebpf.runtime.invocation import NETWORK, Invocation
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled, store

_RECOMPUTE_CHECKSUM, _INVALIDATE_HASH = 1, 2
_LAST_SETTABLE_TYPE = 3  # PACKET_OTHERHOST
_REAL_TIME, _LAST_CLOCK = 0, 2
_TIMESTAMP, _TIMESTAMP_TYPE = SK_BUFF.offset("tstamp"), SK_BUFF.offset("tstamp_type")
_ECN_MASK = _CONGESTION = 3


@compiled
def fill(memory: Memory, buffer: int, size: int, data: Bytes, result: int) -> int:
    """Put what fits of `data` in the program's buffer, then zeros, and give `result`."""
    target = memory.view(buffer, size, write=True)
    kept = min(len(data), size)
    target[:kept] = data[:kept]
    target[kept:] = bytes(size - kept)
    return result


@compiled
def _load(memory: Memory, data: memoryview, offset: int, buffer: int, size: int) -> int:
    if offset + size > len(data):
        return fill(memory, buffer, size, b"", -EFAULT)
    memory.note(data[offset : offset + size], False)
    memory.write(buffer, data[offset : offset + size])
    return 0


@helper("bpf_skb_load_bytes")
@compiled
def load_bytes(
    run: Invocation, memory: Memory, ctx: int, offset: int, buffer: int, size: int
) -> int:
    context = run.context_at(ctx, PacketContext)
    if context.is_bare:  # the test run gives it a bare frame
        return fill(memory, buffer, size & U32, b"", -EFAULT)
    return _load(memory, context.data(), offset & U32, buffer, size & U32)


@helper("bpf_skb_load_bytes_relative")
@compiled
def load_relative(
    run: Invocation, memory: Memory, ctx: int, offset: int, buffer: int, size: int, header: int
) -> int:
    context = run.context_at(ctx, PacketContext)
    if header & U32 > NETWORK or offset & U32 > 0xFFFF:
        return fill(memory, buffer, size & U32, b"", -EFAULT)
    return _load(memory, context.header(header & U32), offset & U32, buffer, size & U32)


@helper("bpf_skb_store_bytes")
@compiled
def store_bytes(
    run: Invocation, memory: Memory, ctx: int, offset: int, buffer: int, size: int, flags: int
) -> int:
    skb, offset, size = run.context_at(ctx, Skb), offset & U32, size & U32
    if flags & ~(_RECOMPUTE_CHECKSUM | _INVALIDATE_HASH):
        return -EINVAL
    if not skb.pull(offset + size):
        return -EFAULT
    skb.data()[offset : offset + size] = memory.view(buffer, size)
    memory.note(skb.data()[offset : offset + size], True)
    if flags & _INVALIDATE_HASH:
        skb.clear_hash()
    return 0


@helper("bpf_skb_pull_data")
@compiled
def pull_data(run: Invocation, ctx: int, size: int) -> int:
    return 0 if run.context_at(ctx, Skb).pull(size & U32) else -ENOMEM


@helper("bpf_skb_ecn_set_ce")
@compiled
def mark_congestion(run: Invocation, ctx: int) -> int:
    skb = run.context_at(ctx, Skb)
    header = skb.header(NETWORK)
    # Linux looks for tags an Ethernet header into the data, wherever the data starts.
    protocol, _ = flows.skip_vlan_tags(skb.protocol, skb.data(), flows.ETHERNET_BYTES)
    if not 0 < ip_header_bytes(protocol) <= len(header):
        return 0
    shift = 0 if protocol == IPV4 else 4
    ecn = header[1] >> shift & _ECN_MASK
    if ecn in (0, _CONGESTION):
        return int(ecn == _CONGESTION)
    header[1] |= _CONGESTION << shift
    if protocol == IPV4:
        check = int.from_bytes(header[10:12], "big") + (_CONGESTION - ecn ^ 0xFFFF)
        store(header, 10, 2, fold(check), "big")
    return 1


@helper("bpf_skb_change_type")
@compiled
def change_type(run: Invocation, ctx: int, packet_type: int) -> int:
    words = run.context_at(ctx, Skb).words
    if max(words[PKT_TYPE], packet_type & U32) > _LAST_SETTABLE_TYPE:
        return -EINVAL
    words[PKT_TYPE] = packet_type & U32
    return 0


@helper("bpf_get_hash_recalc")
@compiled
def get_hash(run: Invocation, ctx: int) -> int:
    skb = run.context_at(ctx, Skb)
    if not skb.has_hash and not skb.words[HASH]:
        skb.words[HASH] = flows.flow_hash(skb.protocol, skb.data(), skb.network)
    return skb.words[HASH]


@helper("bpf_set_hash")
@compiled
def set_hash(run: Invocation, ctx: int, value: int) -> int:
    skb = run.context_at(ctx, Skb)
    skb.words[HASH], skb.has_hash = value & U32, True
    return 0


@helper("bpf_set_hash_invalid")
@compiled
def invalidate_hash(run: Invocation, ctx: int) -> int:
    run.context_at(ctx, Skb).clear_hash()
    return 0


@helper("bpf_skb_set_tstamp")
@compiled
def set_timestamp(run: Invocation, ctx: int, time: int, clock: int) -> int:
    skb, clock = run.context_at(ctx, Skb), clock & U32
    if not ip_header_bytes(skb.protocol):
        return -EOPNOTSUPP
    if clock > _LAST_CLOCK or (clock != _REAL_TIME and not time):
        return -EINVAL
    store(skb.struct.storage, _TIMESTAMP, 8, time)
    skb.struct.storage[_TIMESTAMP_TYPE] = clock
    return 0
