"""Reading and writing a socket buffer's bytes, and what it carries beside them."""

from emu.ebpf.contexts import flows
from emu.ebpf.contexts.flows import IP_HEADER_BYTES, IPV4
from emu.ebpf.contexts.skb import HASH, PKT_TYPE, FlowDissector, Skb
from emu.ebpf.contexts.structs import PacketContext
from emu.ebpf.helpers.net.checksums import fold
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.runtime.errno import EFAULT, EINVAL, ENOMEM, EOPNOTSUPP
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory

_RECOMPUTE_CHECKSUM, _INVALIDATE_HASH = 1, 2
_LAST_SETTABLE_TYPE = 3  # PACKET_OTHERHOST
_REAL_TIME, _LAST_CLOCK = 0, 2
_ECN_MASK = _CONGESTION = 3


def fill(memory: Memory, buffer: int, size: int, data: bytes, result: int) -> int:
    """Put what fits of `data` in the program's buffer, then zeros, and give `result`."""
    target = memory.view(buffer, size, write=True)
    target[:] = data[:size].ljust(size, b"\0")
    return result


def _load(memory: Memory, data: memoryview, offset: int, buffer: int, size: int) -> int:
    if offset + size > len(data):
        return fill(memory, buffer, size, b"", -EFAULT)
    memory.write(buffer, data[offset : offset + size])
    return 0


@helper("bpf_skb_load_bytes")
def load_bytes(
    run: Invocation, memory: Memory, ctx: int, offset: int, buffer: int, size: int
) -> int:
    context = run.context_at(ctx, PacketContext)
    if type(context) is FlowDissector:  # the test run gives it a bare frame
        return fill(memory, buffer, size & U32, b"", -EFAULT)
    return _load(memory, context.data(), offset & U32, buffer, size & U32)


@helper("bpf_skb_load_bytes_relative")
def load_relative(
    run: Invocation, memory: Memory, ctx: int, offset: int, buffer: int, size: int, header: int
) -> int:
    headers = run.context_at(ctx, PacketContext).headers()
    if header & U32 >= len(headers) or offset & U32 > 0xFFFF:
        return fill(memory, buffer, size & U32, b"", -EFAULT)
    return _load(memory, headers[header & U32], offset & U32, buffer, size & U32)


@helper("bpf_skb_store_bytes")
def store_bytes(
    run: Invocation, memory: Memory, ctx: int, offset: int, buffer: int, size: int, flags: int
) -> int:
    skb, offset, size = run.context_at(ctx, Skb), offset & U32, size & U32
    if flags & ~(_RECOMPUTE_CHECKSUM | _INVALIDATE_HASH):
        return -EINVAL
    if not skb.pull(offset + size):
        return -EFAULT
    skb.data()[offset : offset + size] = memory.read(buffer, size)
    if flags & _INVALIDATE_HASH:
        skb.clear_hash()
    return 0


@helper("bpf_skb_pull_data")
def pull_data(run: Invocation, ctx: int, size: int) -> int:
    return 0 if run.context_at(ctx, Skb).pull(size & U32) else -ENOMEM


@helper("bpf_skb_ecn_set_ce")
def mark_congestion(run: Invocation, ctx: int) -> int:
    skb = run.context_at(ctx, Skb)
    _, header = skb.headers()
    # Linux looks for tags an Ethernet header into the data, wherever the data starts.
    protocol, _ = flows.skip_vlan_tags(skb.protocol, skb.data(), flows.ETHERNET_BYTES)
    if protocol not in IP_HEADER_BYTES or len(header) < IP_HEADER_BYTES[protocol]:
        return 0
    shift = 0 if protocol == IPV4 else 4
    ecn = header[1] >> shift & _ECN_MASK
    if ecn in (0, _CONGESTION):
        return int(ecn == _CONGESTION)
    header[1] |= _CONGESTION << shift
    if protocol == IPV4:
        check = int.from_bytes(header[10:12], "big") + (_CONGESTION - ecn ^ 0xFFFF)
        header[10:12] = fold(check).to_bytes(2, "big")
    return 1


@helper("bpf_skb_change_type")
def change_type(run: Invocation, ctx: int, packet_type: int) -> int:
    words = run.context_at(ctx, Skb).words
    if max(words[PKT_TYPE], packet_type & U32) > _LAST_SETTABLE_TYPE:
        return -EINVAL
    words[PKT_TYPE] = packet_type & U32
    return 0


@helper("bpf_get_hash_recalc")
def get_hash(run: Invocation, ctx: int) -> int:
    skb = run.context_at(ctx, Skb)
    if not skb.has_hash and not skb.words[HASH]:
        skb.words[HASH] = flows.find_flow(skb.protocol, skb.data(), skb.network).hash()
    return skb.words[HASH]


@helper("bpf_set_hash")
def set_hash(run: Invocation, ctx: int, value: int) -> int:
    skb = run.context_at(ctx, Skb)
    skb.words[HASH], skb.has_hash = value & U32, True
    return 0


@helper("bpf_set_hash_invalid")
def invalidate_hash(run: Invocation, ctx: int) -> int:
    run.context_at(ctx, Skb).clear_hash()
    return 0


@helper("bpf_skb_set_tstamp")
def set_timestamp(run: Invocation, ctx: int, time: int, clock: int) -> int:
    skb, clock = run.context_at(ctx, Skb), clock & U32
    if skb.protocol not in IP_HEADER_BYTES:
        return -EOPNOTSUPP
    if clock > _LAST_CLOCK or (clock != _REAL_TIME and not time):
        return -EINVAL
    skb.struct["tstamp"], skb.struct["tstamp_type"] = time, clock
    return 0
