"""Sending a packet elsewhere. As in the test run, it goes nowhere: the context notes where."""

from emu.ebpf.contexts.skb import Skb
from emu.ebpf.contexts.sockets import SkReuseport, SockOps
from emu.ebpf.contexts.structs import (
    NOWHERE,
    TO_DEVICE,
    TO_MAP,
    TO_NEIGHBOUR,
    TO_PEER,
    TO_SOCKET,
    PacketContext,
)
from emu.ebpf.contexts.xdp import Xdp
from emu.ebpf.helpers.net.routes import has_device
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.maps.table import MapTable
from emu.ebpf.maps.targets import RedirectTargets, SocketMap
from emu.ebpf.runtime.errno import EINVAL, ENOENT, EOPNOTSUPP, ERANGE
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.ebpf.runtime.output import Output
from emu.jit import compiled, store

_XDP_ABORTED, _XDP_REDIRECT, _XDP_ACTION = 0, 4, 3
_TC_SHOT, _TC_REDIRECT = 2, 7
_SK_DROP, _SK_PASS = 0, 1
_INGRESS, _EGRESS, _BROADCAST, _EXCLUDE_INGRESS = 1, 2, 8, 16
_NEXT_HOP_BYTES = 20
_MAY_ADD_SOCKETS = (4, 5, 11)  # the two ESTABLISHED operations, and TCP_LISTEN_CB
_DROPPED_BY_QUEUE = 2  # NET_XMIT_CN, which a device that is down answers


@compiled
def _redirect_skb(run: Invocation, kind: int, index: int, flags: int, *, is_valid: bool) -> int:
    skb = run.context_at(run.context.address, Skb)
    if not is_valid:
        return _TC_SHOT
    skb.redirect_to(kind, index & U32, flags)
    return _TC_REDIRECT


@helper("bpf_redirect")
@compiled
def redirect(run: Invocation, index: int, flags: int) -> int:
    context = run.context
    if not isinstance(context, Xdp):
        return _redirect_skb(run, TO_DEVICE, index, flags, is_valid=not flags & ~_INGRESS)
    if flags:
        return _XDP_ABORTED
    context.redirect_to(TO_DEVICE, index & U32)
    return _XDP_REDIRECT


@helper("bpf_redirect_peer")
@compiled
def redirect_to_peer(run: Invocation, index: int, flags: int) -> int:
    return _redirect_skb(run, TO_PEER, index, flags, is_valid=not flags & ~_EGRESS)


@helper("bpf_redirect_neigh")
@compiled
def redirect_to_neighbour(run: Invocation, index: int, hop: int, size: int, flags: int) -> int:
    is_valid = not flags and not 0 < s32(size) < _NEXT_HOP_BYTES
    return _redirect_skb(run, TO_NEIGHBOUR, index, 0, is_valid=is_valid)


@helper("bpf_clone_redirect")
@compiled
def send_copy(run: Invocation, output: Output, ctx: int, index: int, flags: int) -> int:
    skb, index = run.context_at(ctx, Skb), index & U32
    if flags & ~_INGRESS or not has_device(skb, index):
        return -EINVAL
    if skb.link >= skb.network or not skb.length:
        return -ERANGE
    if output.keeps_events:
        _show_copy(output, index, flags, skb.data())
    return 1 if flags else _DROPPED_BY_QUEUE


def _show_copy(output: Output, index: int, flags: int, packet: Bytes) -> None:
    output.event("clone", ifindex=index, flags=flags, packet=bytes(packet))


@helper("bpf_redirect_map")
@compiled
def redirect_by_map(run: Invocation, maps: MapTable, handle: int, key: int, flags: int) -> int:
    """The low bits of `flags` are the answer for an empty slot."""
    context = run.context_at(run.context.address, Xdp)
    targets = maps.at(handle, RedirectTargets)
    allowed = _BROADCAST | _EXCLUDE_INGRESS if targets.can_broadcast else 0
    if flags & ~(_XDP_ACTION | allowed):
        return _XDP_ABORTED
    if not flags & _BROADCAST and targets.number_in(key) < 0:
        context.redirect_kind = NOWHERE
        return flags & _XDP_ACTION
    context.redirect_to(TO_MAP, key & U32, flags, targets)
    return _XDP_REDIRECT


@compiled
def _choose_socket(context: PacketContext, sockets: SocketMap, key: Bytes, flags: int) -> bool:
    if (number := sockets.socket_in(key)) >= 0:
        context.redirect_to(TO_SOCKET, number, flags, sockets)
    return number >= 0


@compiled
def _redirect_stream(
    run: Invocation, maps: MapTable, ctx: int, handle: int, key: Bytes, flags: int
) -> int:
    context = run.context_at(ctx, PacketContext)
    sockets = maps.at(handle, SocketMap)
    is_sent = not flags & ~_INGRESS and _choose_socket(context, sockets, key, flags)
    return _SK_PASS if is_sent else _SK_DROP


@compiled
def _key(maps: MapTable, memory: Memory, handle: int, address: int) -> memoryview:
    return memory.view(address, maps.at(handle, SocketMap).key_size)


@helper("bpf_sk_redirect_map", "bpf_msg_redirect_map")
@compiled
def redirect_by_index(
    run: Invocation, maps: MapTable, ctx: int, handle: int, index: int, flags: int
) -> int:
    store(key := memoryview(bytearray(4)), 0, 4, index)
    return _redirect_stream(run, maps, ctx, handle, key, flags)


@helper("bpf_sk_redirect_hash", "bpf_msg_redirect_hash")
@compiled
def redirect_by_key(
    run: Invocation, maps: MapTable, memory: Memory, ctx: int, handle: int, key: int, flags: int
) -> int:
    return _redirect_stream(run, maps, ctx, handle, _key(maps, memory, handle, key), flags)


@helper("bpf_sk_select_reuseport")
@compiled
def select_listener(
    run: Invocation, maps: MapTable, memory: Memory, ctx: int, handle: int, key: int
) -> int:
    context, sockets = run.context_at(ctx, SkReuseport), maps.at(handle, SocketMap)
    return 0 if _choose_socket(context, sockets, _key(maps, memory, handle, key), 0) else -ENOENT


@helper("bpf_sock_map_update", "bpf_sock_hash_update")
def add_socket(
    run: Invocation,
    maps: MapTable,
    memory: Memory,
    ctx: int,
    handle: int,
    key_address: int,
    flags: int,
) -> int:
    """The map gets the socket's cookie, and keeps a copy of its fields for later lookups."""
    context, sockets = run.context_at(ctx, SockOps), maps.at(handle, SocketMap)
    if context.struct["op"] not in _MAY_ADD_SOCKETS:
        return -EOPNOTSUPP
    socket, key = context.socket, _key(maps, memory, handle, key_address)
    cookie = socket["cookie"].to_bytes(8, "little")[: sockets.value_size]
    if not (error := sockets.update(key, cookie, flags)):
        fields = memory.rest(socket.address)
        memory.backing(sockets.lookup(key))[: len(fields)] = fields
    return error
