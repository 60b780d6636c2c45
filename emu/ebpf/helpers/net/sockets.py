"""Finding sockets and asking about them. The machine has none but the context's own."""

from emu.ebpf.contexts import sock
from emu.ebpf.contexts.flows import AF_INET, AF_INET6, AF_UNIX, TCP, UDP
from emu.ebpf.contexts.skb import Skb
from emu.ebpf.contexts.sock import SocketContext
from emu.ebpf.contexts.sockets import SkLookup, SockAddr
from emu.ebpf.contexts.structs import GuestStruct, Redirect, StructContext
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.maps.targets import Sockets
from emu.ebpf.runtime.data import ROOT_CGROUP
from emu.ebpf.runtime.errno import EAFNOSUPPORT, EEXIST, EINVAL, EOPNOTSUPP
from emu.ebpf.runtime.fields import Fields
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.errors import Fault

_REPLACE, _NO_REUSEPORT = 1, 2
_SHORTEST_ADDRESS = {AF_INET: 16, AF_INET6: 24}
_FIRST_NAMESPACE = 1


def socket_at(
    run: Invocation, memory: Memory, sockets: Sockets, address: int
) -> GuestStruct | Fields:
    """The context's socket, by its own address or by the context's, or else one from a map."""
    context = run.context
    if isinstance(context, SocketContext) and address in (context.socket.address, context.address):
        return context.socket
    fields = sock.SOCKET.layout.pack({"netns_cookie": _FIRST_NAMESPACE, "cgroup_id": ROOT_CGROUP})
    fields[: sock.SOCKET.visible] = memory.read(address, sock.SOCKET.visible)
    sock.SOCKET.layout["cookie"].write(fields, sockets.number_of(address))
    return Fields(sock.SOCKET.layout, fields)


def is_full(socket: GuestStruct | Fields) -> bool:
    return socket["state"] not in (sock.TIME_WAIT, sock.NEW_SYN_RECV)


@helper("bpf_sk_lookup_tcp", "bpf_sk_lookup_udp", "bpf_skc_lookup_tcp")
def find_socket(run: Invocation, memory: Memory, ctx: int, tuple_: int, size: int) -> int:
    run.context_at(ctx, StructContext)
    memory.read(tuple_, size & U32)
    return 0


@helper("bpf_sk_release", "bpf_ct_release")
def release(address: int) -> int:
    """Only a mock or a map gives something to release, and neither counts references."""
    if not address:
        raise Fault("NULL cannot be released", kind="helper")
    return 0


@helper("bpf_sk_fullsock")
def full_socket(run: Invocation, memory: Memory, sockets: Sockets, address: int) -> int:
    return address if is_full(socket_at(run, memory, sockets, address)) else 0


@helper("bpf_tcp_sock")
def tcp_socket(run: Invocation, memory: Memory, sockets: Sockets, address: int) -> int:
    socket, context = socket_at(run, memory, sockets, address), run.context
    if not isinstance(context, SocketContext) or socket is not context.socket:
        return 0  # a map keeps no TCP state
    return context.tcp.address if is_full(socket) and socket["protocol"] == TCP else 0


@helper("bpf_get_listener_sock")
def listener(run: Invocation, memory: Memory, sockets: Sockets, address: int) -> int:
    return address if socket_at(run, memory, sockets, address)["state"] == sock.LISTEN else 0


def _declare_cast(name: str, **wanted: int) -> None:
    @helper(f"bpf_skc_to_{name}")
    def cast(run: Invocation, memory: Memory, sockets: Sockets, address: int) -> int:
        if not isinstance(run.context, SocketContext):
            return address  # a tracing program's, which points at what the user put there
        socket = socket_at(run, memory, sockets, address) if address else None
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
def cookie(run: Invocation, memory: Memory, sockets: Sockets, address: int) -> int:
    if not isinstance(run.context, SocketContext):
        return address and sockets.number_of(address)
    socket = socket_at(run, memory, sockets, address)
    if isinstance(socket, GuestStruct) and not socket["cookie"]:  # each packet's socket is new
        socket["cookie"] = run.index + 1
    return int(socket["cookie"])


@helper("bpf_get_netns_cookie")
def namespace_cookie(run: Invocation, memory: Memory, sockets: Sockets, ctx: int) -> int:
    if ctx and isinstance(run.context, SocketContext):
        return int(socket_at(run, memory, sockets, ctx)["netns_cookie"])
    return _FIRST_NAMESPACE


@helper("bpf_get_socket_uid")
def owner(run: Invocation, memory: Memory, sockets: Sockets, ctx: int) -> int:
    return int(socket_at(run, memory, sockets, ctx)["uid"])


@helper("bpf_skb_cgroup_id", "bpf_sk_cgroup_id")
def cgroup(run: Invocation, memory: Memory, sockets: Sockets, address: int) -> int:
    return int(socket_at(run, memory, sockets, address)["cgroup_id"])


@helper("bpf_skb_ancestor_cgroup_id", "bpf_sk_ancestor_cgroup_id")
def ancestor_cgroup(
    run: Invocation, memory: Memory, sockets: Sockets, address: int, level: int
) -> int:
    """Any cgroup but the root is a child of the root."""
    own = cgroup(run, memory, sockets, address)
    return {0: ROOT_CGROUP, 1: own if own != ROOT_CGROUP else 0}.get(level & U32, 0)


@helper("bpf_get_cgroup_classid", "bpf_skb_cgroup_classid")
def traffic_class(run: Invocation) -> int:
    context = run.context
    return int(context.socket["classid"]) if isinstance(context, SocketContext) else 0


@helper("bpf_sk_assign")
def assign(
    run: Invocation, memory: Memory, sockets: Sockets, ctx: int, address: int, flags: int
) -> int:
    context = run.context_at(ctx, StructContext)
    if isinstance(context, Skb):  # the test run is not at tc's ingress hook
        return -EINVAL if flags or not address else -EOPNOTSUPP
    context = run.context_at(ctx, SkLookup)
    if flags & ~(_REPLACE | _NO_REUSEPORT):
        return -EINVAL
    if context.struct["sk"] and not flags & _REPLACE:
        return -EEXIST
    context.struct["sk"] = address
    context.redirect = (
        Redirect("socket", socket_at(run, memory, sockets, address)["cookie"], flags)
        if address
        else None
    )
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
