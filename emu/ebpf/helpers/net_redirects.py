"""Sending a packet elsewhere. As in the test run, it goes nowhere: the context notes where."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.contexts.skb import Skb
from emu.ebpf.contexts.sockets import SkReuseport, SockOps
from emu.ebpf.contexts.structs import PacketContext, Redirect
from emu.ebpf.contexts.xdp import Xdp
from emu.ebpf.errno import EINVAL, ENOENT, EOPNOTSUPP, ERANGE
from emu.ebpf.helpers.net_routes import has_device
from emu.ebpf.helpers.registry import helper
from emu.ebpf.integers import U32, s32
from emu.ebpf.maps.base import index_of, key_at
from emu.ebpf.maps.slab import backing
from emu.ebpf.maps.targets import CpuMap, DeviceMap, SocketMap, XskMap

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

_XDP_ABORTED, _XDP_REDIRECT, _XDP_ACTION = 0, 4, 3
_TC_SHOT, _TC_REDIRECT = 2, 7
_SK_DROP, _SK_PASS = 0, 1
_INGRESS, _EGRESS, _BROADCAST, _EXCLUDE_INGRESS = 1, 2, 8, 16
_NEXT_HOP_BYTES = 20
_MAY_ADD_SOCKETS = (4, 5, 11)  # the two ESTABLISHED operations, and TCP_LISTEN_CB
_DROPPED_BY_QUEUE = 2  # NET_XMIT_CN, which a device that is down answers


def _redirect_skb(machine: BpfMachine, where: Redirect, *, is_valid: bool) -> int:
    skb = machine.context_at(machine.context.address, Skb)
    if not is_valid:
        return _TC_SHOT
    skb.redirect = where
    return _TC_REDIRECT


@helper("bpf_redirect")
def redirect(machine: BpfMachine, index: int, flags: int) -> int:
    context, where = machine.context, Redirect("device", index & U32, flags)
    if not isinstance(context, Xdp):
        return _redirect_skb(machine, where, is_valid=not flags & ~_INGRESS)
    if flags:
        return _XDP_ABORTED
    context.redirect = where
    return _XDP_REDIRECT


@helper("bpf_redirect_peer")
def redirect_to_peer(machine: BpfMachine, index: int, flags: int) -> int:
    where = Redirect("peer", index & U32, flags)
    return _redirect_skb(machine, where, is_valid=not flags & ~_EGRESS)


@helper("bpf_redirect_neigh")
def redirect_to_neighbour(machine: BpfMachine, index: int, hop: int, size: int, flags: int) -> int:
    is_valid = not flags and not 0 < s32(size) < _NEXT_HOP_BYTES
    return _redirect_skb(machine, Redirect("neighbour", index & U32), is_valid=is_valid)


@helper("bpf_clone_redirect")
def send_copy(machine: BpfMachine, ctx: int, index: int, flags: int) -> int:
    skb, index = machine.context_at(ctx, Skb), index & U32
    if flags & ~_INGRESS or not has_device(skb, index):
        return -EINVAL
    if skb.link >= skb.network or not skb.length:
        return -ERANGE
    machine.output("clone", ifindex=index, flags=flags, packet=bytes(skb.data()))
    return 1 if flags else _DROPPED_BY_QUEUE


@helper("bpf_redirect_map")
def redirect_by_map(machine: BpfMachine, handle: int, key: int, flags: int) -> int:
    """The low bits of `flags` are the answer for an empty slot."""
    context = machine.context_at(machine.context.address, Xdp)
    targets = machine.map_table.at(handle, (DeviceMap, XskMap))
    allowed = 0 if isinstance(targets, CpuMap | XskMap) else _BROADCAST | _EXCLUDE_INGRESS
    if flags & ~(_XDP_ACTION | allowed):
        return _XDP_ABORTED
    if not flags & _BROADCAST and targets.number_at(key) is None:
        context.redirect = None
        return flags & _XDP_ACTION
    context.redirect = Redirect("map", key & U32, flags, targets.name)
    return _XDP_REDIRECT


def _choose_socket(context: PacketContext, sockets: SocketMap, key: bytes, flags: int) -> bool:
    if (value := sockets.value(key)) is not None:
        context.redirect = Redirect("socket", index_of(value), flags, sockets.name)
    return value is not None


def _redirect_stream(machine: BpfMachine, ctx: int, handle: int, key: bytes, flags: int) -> int:
    context = machine.context_at(ctx, PacketContext)
    sockets = machine.map_table.at(handle, SocketMap)
    is_sent = not flags & ~_INGRESS and _choose_socket(context, sockets, key, flags)
    return _SK_PASS if is_sent else _SK_DROP


def _key(machine: BpfMachine, handle: int, address: int) -> bytes:
    return machine.memory.read(address, machine.map_table.at(handle, SocketMap).key_size)


@helper("bpf_sk_redirect_map", "bpf_msg_redirect_map")
def redirect_by_index(machine: BpfMachine, ctx: int, handle: int, index: int, flags: int) -> int:
    return _redirect_stream(machine, ctx, handle, key_at(index), flags)


@helper("bpf_sk_redirect_hash", "bpf_msg_redirect_hash")
def redirect_by_key(machine: BpfMachine, ctx: int, handle: int, key: int, flags: int) -> int:
    return _redirect_stream(machine, ctx, handle, _key(machine, handle, key), flags)


@helper("bpf_sk_select_reuseport")
def select_listener(machine: BpfMachine, ctx: int, handle: int, key: int) -> int:
    context, sockets = machine.context_at(ctx, SkReuseport), machine.map_table.at(handle, SocketMap)
    return 0 if _choose_socket(context, sockets, _key(machine, handle, key), 0) else -ENOENT


@helper("bpf_sock_map_update", "bpf_sock_hash_update")
def add_socket(machine: BpfMachine, ctx: int, handle: int, key_address: int, flags: int) -> int:
    """The map gets the socket's cookie, and keeps a copy of its fields for later lookups."""
    context, sockets = machine.context_at(ctx, SockOps), machine.map_table.at(handle, SocketMap)
    if context.struct["op"] not in _MAY_ADD_SOCKETS:
        return -EOPNOTSUPP
    socket, key = context.socket, _key(machine, handle, key_address)
    cookie = socket["cookie"].to_bytes(8, "little")[: sockets.value_size]
    if not (error := sockets.update(key, cookie, flags)):
        fields = machine.memory.rest(socket.address)
        backing(machine.memory, sockets.lookup(key), len(fields))[:] = fields
    return error
