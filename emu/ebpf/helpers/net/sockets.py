"""Finding sockets and asking about them. The machine has none but the context's own."""

from emu.ebpf.contexts import sock
from emu.ebpf.contexts.flows import AF_INET, AF_INET6, AF_UNIX, TCP, UDP
from emu.ebpf.contexts.skb import Skb
from emu.ebpf.contexts.sock import SocketContext
from emu.ebpf.contexts.sockets import SkLookup, SockAddr
from emu.ebpf.contexts.structs import NOWHERE, TO_SOCKET, StructContext
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.maps.targets import Sockets
from emu.ebpf.model.cgroups import ancestor_of
from emu.ebpf.runtime.data import ROOT_CGROUP
from emu.ebpf.runtime.errno import (
    EAFNOSUPPORT,
    EEXIST,
    EINVAL,
    EOPNOTSUPP,
    EPROTOTYPE,
    ESOCKTNOSUPPORT,
)
from emu.ebpf.runtime.fields import Fields
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.errors import Fault
from emu.jit import Record, compiled, load, store

_REPLACE, _NO_REUSEPORT = 1, 2
_SHORTEST_ADDRESS = {AF_INET: 16, AF_INET6: 24}
_FIRST_NAMESPACE = 1


# Offsets in a socket.
STATE, PROTOCOL, _COOKIE, _NAMESPACE, _CGROUP, _UID, _CLASS = map(
    sock.SOCKET.layout.offset,
    ("state", "protocol", "cookie", "netns_cookie", "cgroup_id", "uid", "classid"),
)
_FAMILY = sock.SOCKET.layout.offset("family")
_WANTED_FAMILY, _WANTED_PROTOCOL = map(SkLookup.shape.layout.offset, ("family", "protocol"))
_VISIBLE = sock.SOCKET.visible


class SocketFinder(Record):
    run: Invocation
    sockets: Sockets
    _memory: Memory
    _copy: memoryview

    def __init__(self, run: Invocation, memory: Memory, sockets: Sockets) -> None:
        self.run, self._memory, self.sockets = run, memory, sockets
        facts = {"netns_cookie": _FIRST_NAMESPACE, "cgroup_id": ROOT_CGROUP}
        self._copy = memoryview(sock.SOCKET.layout.pack(facts))

    @compiled
    def owner_of(self, address: int) -> SocketContext | None:
        """The context, if this is its own address or its socket's."""
        context = self.run.context
        if not isinstance(context, SocketContext):
            return None
        return context if address in (context.socket.address, context.address) else None

    @compiled
    def at(self, address: int) -> memoryview:
        """The fields of the context's socket, or else a copy of those of one from a map."""
        if (context := self.owner_of(address)) is not None:
            return context.socket.storage
        self._copy[:_VISIBLE] = self._memory.view(address, _VISIBLE)
        store(self._copy, _COOKIE, 8, self.sockets.number_of(address))
        return self._copy


@compiled
def is_full(socket: Bytes) -> bool:
    return load(socket, STATE, 4) not in (sock.TIME_WAIT, sock.NEW_SYN_RECV)


@helper("bpf_sk_lookup_tcp", "bpf_sk_lookup_udp", "bpf_skc_lookup_tcp")
@compiled
def find_socket(run: Invocation, memory: Memory, ctx: int, tuple_: int, size: int) -> int:
    run.context_at(ctx, StructContext)
    memory.view(tuple_, size & U32)
    return 0


@helper("bpf_sk_release", "bpf_ct_release")
@compiled
def release(address: int) -> int:
    """Only a mock or a map gives something to release, and neither counts references."""
    if not address:
        raise Fault("NULL cannot be released", kind="helper")
    return 0


@helper("bpf_sk_fullsock")
@compiled
def full_socket(finder: SocketFinder, address: int) -> int:
    return address if is_full(finder.at(address)) else 0


@helper("bpf_tcp_sock")
@compiled
def tcp_socket(finder: SocketFinder, address: int) -> int:
    socket, context = finder.at(address), finder.owner_of(address)
    if not is_full(socket) or load(socket, PROTOCOL, 4) != TCP:
        return 0
    if context is None and not finder.run.has_old_rules:
        raise Fault(
            "a socket from a map has no model of its TCP state",
            kind="helper",
            hint="mock bpf_tcp_sock",
        )
    return 0 if context is None else context.tcp.address


@helper("bpf_get_listener_sock")
@compiled
def listener(finder: SocketFinder, address: int) -> int:
    return address if load(finder.at(address), STATE, 4) == sock.LISTEN else 0


def _declare_cast(name: str, **wanted: int) -> None:
    @helper(f"bpf_skc_to_{name}")
    def cast(finder: SocketFinder, address: int) -> int:
        if not isinstance(finder.run.context, SocketContext):
            return address  # a tracing program's, which points at what the user put there
        socket = Fields(sock.SOCKET.layout, finder.at(address)) if address else None
        if socket is None or any(socket[field] != value for field, value in wanted.items()):
            return 0
        raise Fault(
            f"the kernel's struct {name} behind this socket has no model",
            kind="helper",
            hint=f"mock bpf_skc_to_{name} to give NULL, or the address of such a struct",
        )


_declare_cast("tcp_sock", protocol=TCP)
_declare_cast("tcp6_sock", protocol=TCP, family=AF_INET6)
_declare_cast("tcp_timewait_sock", protocol=TCP, state=sock.TIME_WAIT)
_declare_cast("tcp_request_sock", protocol=TCP, state=sock.NEW_SYN_RECV)
_declare_cast("udp6_sock", protocol=UDP, family=AF_INET6)
_declare_cast("unix_sock", family=AF_UNIX)
_declare_cast("mptcp_sock", protocol=262)


@helper("bpf_get_socket_cookie")
@compiled
def cookie(finder: SocketFinder, address: int) -> int:
    if not isinstance(finder.run.context, SocketContext):
        return address and finder.sockets.number_of(address)
    socket = finder.at(address)
    if finder.owner_of(address) is not None and not load(socket, _COOKIE, 8):
        store(socket, _COOKIE, 8, finder.run.index + 1)  # each packet's socket is new
    return load(socket, _COOKIE, 8)


@helper("bpf_get_netns_cookie")
@compiled
def namespace_cookie(finder: SocketFinder, ctx: int) -> int:
    if ctx and isinstance(finder.run.context, SocketContext):
        return load(finder.at(ctx), _NAMESPACE, 8)
    return _FIRST_NAMESPACE


@helper("bpf_get_socket_uid")
@compiled
def owner(finder: SocketFinder, ctx: int) -> int:
    return load(finder.at(ctx), _UID, 4)


@helper("bpf_skb_cgroup_id", "bpf_sk_cgroup_id")
@compiled
def cgroup(finder: SocketFinder, address: int) -> int:
    return load(finder.at(address), _CGROUP, 8)


@helper("bpf_skb_ancestor_cgroup_id", "bpf_sk_ancestor_cgroup_id")
@compiled
def ancestor_cgroup(finder: SocketFinder, address: int, level: int) -> int:
    return ancestor_of(cgroup(finder, address), level)


@helper("bpf_get_cgroup_classid", "bpf_skb_cgroup_classid")
@compiled
def traffic_class(run: Invocation) -> int:
    context = run.context
    if not isinstance(context, SocketContext):
        return 0
    return load(context.socket.storage, _CLASS, 4)


@compiled
def _mismatch(socket: Bytes, lookup: SkLookup) -> int:
    """Why it cannot take this connection. A blank one, which the user only named, takes any."""
    protocol, state, wanted = (
        load(socket, PROTOCOL, 4),
        load(socket, STATE, 4),
        lookup.struct.storage,
    )
    if not protocol:
        return 0
    if (protocol == TCP and state != sock.LISTEN) or (protocol == UDP and state != sock.CLOSE):
        return -ESOCKTNOSUPPORT
    if protocol != load(wanted, _WANTED_PROTOCOL, 4):
        return -EPROTOTYPE
    family = load(socket, _FAMILY, 4)
    return -EAFNOSUPPORT if family == AF_INET and load(wanted, _WANTED_FAMILY, 4) != family else 0


@helper("bpf_sk_assign")
@compiled
def assign(finder: SocketFinder, ctx: int, address: int, flags: int) -> int:
    if isinstance(finder.run.context_at(ctx, StructContext), Skb):
        return -EINVAL if flags or not address else -EOPNOTSUPP  # the test run is not at ingress
    context = finder.run.context_at(ctx, SkLookup)
    if flags & ~(_REPLACE | _NO_REUSEPORT):
        return -EINVAL
    if address and not context.has_old_rules and (error := _mismatch(finder.at(address), context)):
        return error
    chosen = context.struct.storage[:8].cast("Q")
    if chosen[0] and not flags & _REPLACE:
        return -EEXIST
    chosen[0], context.redirect_kind = address, NOWHERE
    if address:
        context.redirect_to(TO_SOCKET, load(finder.at(address), _COOKIE, 8), flags)
    return 0


@helper("bpf_bind")
def bind(run: Invocation, memory: Memory, ctx: int, address: int, size: int) -> int:
    """Every address is the machine's own, and every port is free."""
    socket, size = run.context_at(ctx, SockAddr).socket, s32(size)
    if size < 2:
        return -EINVAL
    given = memory.read(address, size)
    family = int.from_bytes(given[:2], "little")
    if family not in _SHORTEST_ADDRESS:
        return -EAFNOSUPPORT
    if size < _SHORTEST_ADDRESS[family] or socket["src_port"]:
        return -EINVAL
    socket["src_port"] = int.from_bytes(given[2:4], "big")
    if family == AF_INET:
        socket["src_ip4"] = given[4:8]
    else:
        socket["src_ip6"] = given[8:24]
    return 0
