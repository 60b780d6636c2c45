"""Devices, routes and connection tracking, on a machine that has only its loopback device."""

from emu.ebpf.contexts.flows import AF_INET, AF_INET6, ETHERNET_BYTES, TCP, UDP, VLAN_TYPES
from emu.ebpf.contexts.skb import GSO_SIZE, SK_BUFF, Skb
from emu.ebpf.contexts.structs import PacketContext
from emu.ebpf.contexts.xdp import XDP_MD, Xdp
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.runtime.errno import EAFNOSUPPORT, EINVAL, ENODEV, ENOENT, ENONET, EPROTO
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled, load

_LOOPBACK, _MTU = 1, 65536
_XDP_INGRESS = XDP_MD.offset("ingress_ifindex") // 4
_SKB_INGRESS, _SKB_DEVICE = (SK_BUFF.offset(name) // 4 for name in ("ingress_ifindex", "ifindex"))
_CHECK_SEGMENTS, _FRAGMENTATION_NEEDED = 1, 1

_ROUTE_QUERY_BYTES, _ROUTE_FLAGS = 64, 0xFF
_OUTPUT, _BY_TABLE, _TO_VLAN, _FROM_VLAN = 2, 8, 64, 128
_NOT_FORWARDED, _FORWARDING_DISABLED = 4, 5

_TUPLE_SIZES, _OPTIONS_SIZES = (12, 36), (12, 16)
_CURRENT_NAMESPACE = -1


@compiled
def has_device(context: PacketContext, index: int) -> bool:
    """The devices that the user named in the context exist too."""
    if index == _LOOPBACK or not index:
        return index == _LOOPBACK
    words = context.struct.words
    if isinstance(context, Xdp):
        return index == words[_XDP_INGRESS]
    return isinstance(context, Skb) and index in (words[_SKB_INGRESS], words[_SKB_DEVICE])


@helper("bpf_check_mtu")
@compiled
def check_mtu(
    run: Invocation, memory: Memory, ctx: int, index: int, mtu: int, delta: int, flags: int
) -> int:
    context, asked = run.context_at(ctx, PacketContext), memory.read_int(mtu, 4)
    if isinstance(context, Skb):
        allowed = 0 if asked or delta & U32 else _CHECK_SEGMENTS
        length, is_segmented = context.length, bool(context.words[GSO_SIZE])
    else:
        allowed, is_segmented = 0, False
        length = run.packet.size - context.metadata
    if flags & ~allowed:
        return -EINVAL
    if index & U32 and not has_device(context, index & U32):
        return -ENODEV
    memory.write_int(mtu, 4, _MTU)
    fits = s32((asked + ETHERNET_BYTES if asked else length) + delta) <= _MTU + ETHERNET_BYTES
    return 0 if fits or is_segmented else _FRAGMENTATION_NEEDED


@helper("bpf_fib_lookup")
@compiled
def find_route(
    run: Invocation, memory: Memory, ctx: int, address: int, size: int, flags: int
) -> int:
    context = run.context_at(ctx, PacketContext)
    if s32(size) < _ROUTE_QUERY_BYTES or flags & U32 & ~_ROUTE_FLAGS:
        return -EINVAL
    if flags & _FROM_VLAN and flags & (_OUTPUT | _BY_TABLE):
        return -EINVAL
    if flags & _TO_VLAN and isinstance(context, Skb):
        return -EINVAL
    query = memory.view(address, _ROUTE_QUERY_BYTES)
    if query[0] not in (AF_INET, AF_INET6):
        return -EAFNOSUPPORT
    if query[0] == AF_INET6 and (_is_scoped(query[16:32]) or _is_scoped(query[32:48])):
        return _NOT_FORWARDED
    if not has_device(context, int.from_bytes(query[8:12], "little")):
        return -ENODEV
    if flags & _FROM_VLAN:
        return _NOT_FORWARDED if int.from_bytes(query[48:50], "big") in VLAN_TYPES else -EINVAL
    return _FORWARDING_DISABLED


@compiled
def _is_scoped(address: Bytes) -> bool:
    """Multicast, link-local or loopback."""
    high, low = load(address, 0, 8, "big"), load(address, 8, 8, "big")
    return high >> 56 == 0xFF or high >> 54 == 0xFE80 >> 6 or (not high and low == 1)


@helper("bpf_get_route_realm")
@compiled
def route_realm(run: Invocation, ctx: int) -> int:
    """No packet has a route, so none has a realm."""
    run.context_at(ctx, Skb)
    return 0


@helper("bpf_xdp_ct_lookup", "bpf_skb_ct_lookup")
@compiled
def find_connection(
    run: Invocation,
    memory: Memory,
    ctx: int,
    tuple_: int,
    tuple_size: int,
    options: int,
    options_size: int,
) -> int:
    """NULL, with the reason in the options' `error`."""
    run.context_at(ctx, PacketContext)
    given = memory.view(options, options_size & U32)
    error = _why_no_connection(given, tuple_size & U32)
    if len(given) >= 8:
        memory.write_int(options + 4, 4, -error)
    return 0


@compiled
def _why_no_connection(options: Bytes, tuple_size: int) -> int:
    reserved = options[13:] if len(options) == _OPTIONS_SIZES[1] else options[10:]
    if len(options) not in _OPTIONS_SIZES or int.from_bytes(reserved, "little"):
        return EINVAL
    if options[8] not in (TCP, UDP):
        return EPROTO
    namespace = s32(load(options, 0, 4))
    if namespace < _CURRENT_NAMESPACE:
        return EINVAL
    if tuple_size not in _TUPLE_SIZES:
        return EAFNOSUPPORT
    return ENOENT if namespace == _CURRENT_NAMESPACE else ENONET
