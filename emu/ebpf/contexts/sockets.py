"""The contexts of programs that run on a socket's events."""

from collections.abc import Mapping
from typing import Any, ClassVar

from emu.ebpf.contexts import flows, sock
from emu.ebpf.contexts.flows import AF_INET, AF_INET6, AF_UNIX, ETHERNET_BYTES, TCP, UDP
from emu.ebpf.contexts.sock import SocketContext
from emu.ebpf.contexts.structs import PacketContext, Shape, StructContext
from emu.ebpf.contexts.xdp import PAGE
from emu.ebpf.runtime.fields import Field, Layout
from emu.ebpf.runtime.invocation import LINK, ProgramContext
from emu.ebpf.runtime.memory import Bytes
from emu.jit import compiled

_UDP_SOCKET = {"sk.type": sock.DATAGRAM, "sk.protocol": UDP}


def _hook(context: StructContext) -> str:
    """The last word of the program's section, such as `connect6`."""
    return context.function.section.rpartition("/")[2]


def _with_aliases(layout: Layout, *aliases: Field) -> Layout:
    return Layout(layout.name, (*layout.fields.values(), *aliases))


class Sock(SocketContext):
    """The context is the socket itself."""

    shape = Shape(Layout.parse("bpf_sock", f"{sock.SOCKET_FIELDS}; s32 retval"), 80, writable=True)
    default_input = "a new TCP socket"

    def defaults_for_program(self) -> Mapping[str, Any]:
        defaults = {path.removeprefix("sk."): value for path, value in sock.NEW_SOCKET.items()}
        return defaults | {
            "post_bind4": {"src_ip4": "192.0.2.1", "src_port": 80},
            "post_bind6": {"family": AF_INET6, "src_ip6": "2001:db8::1", "src_port": 80},
        }.get(_hook(self), {})


class SockAddr(SocketContext):
    shape = Shape(
        Layout.parse(
            "bpf_sock_addr",
            "u32 user_family; ip4 user_ip4; ip6 user_ip6; be16 user_port; u32 family type protocol;"
            "ip4 msg_src_ip4; ip6 msg_src_ip6; u64 sk; s32 retval",
        ),
        72,
        writable=True,
    )
    mirrors: ClassVar = {name: f"sk.{name}" for name in ("family", "type", "protocol")}
    default_input = "port 80 of 192.0.2.1, or of 2001:db8::1 for an IPv6 hook"

    def defaults_for_program(self) -> Mapping[str, Any]:
        hook = _hook(self)
        family, address = AF_INET, {"user_ip4": "192.0.2.1", "user_port": 80}
        if hook.endswith("6"):
            family, address = AF_INET6, {"user_ip6": "2001:db8::1", "user_port": 80}
        elif hook.endswith("unix"):
            family, address = AF_UNIX, {"sk.protocol": 0}
        socket = sock.NEW_SOCKET | (_UDP_SOCKET if "msg" in hook else {})
        return socket | address | {"user_family": family, "sk.family": family}

    @compiled
    def kept(self, offset: int, value: int) -> int:
        return value & 0xFFFF if offset == _USER_PORT else value


_USER_PORT = SockAddr.shape.layout.offset("user_port")


class Sockopt(SocketContext):
    """The option's value is `--mem`, or else the integer `value`."""

    shape = Shape(
        Layout.parse(
            "bpf_sockopt", "u64 sk optval optval_end; s32 level optname optlen retval value"
        ),
        40,
        writable=True,
    )
    defaults: ClassVar = sock.NEW_SOCKET | {"level": 1, "optname": 9, "value": 1}
    default_input = "SO_KEEPALIVE with the value 1, on a new TCP socket"
    pointers = ("optval", "optval_end")
    takes_memory = True

    def load(self, frame: Bytes) -> None:
        super().load(frame)
        struct, packet = self.struct, self.packet
        value = self.mem or bytes(struct.view("value"))
        if not self.is_given("optlen"):
            struct["optlen"] = len(value)
        # Linux lends setsockopt programs 16 bytes at least, so that they can lengthen a value.
        room = min(max(struct["optlen"], 16 if _hook(self) == "setsockopt" else 0), PAGE)
        packet.load(value[:room].ljust(room, b"\0"), 0)
        struct["optval"], struct["optval_end"] = packet.address, packet.address + room

    def output(self) -> bytes:
        return bytes(self.packet.window()[: max(self.struct["optlen"], 0)])


_SOCK_OPS = Layout.parse(
    "bpf_sock_ops",
    f"u32 op args[4]; {sock.ENDS}; u32 is_fullsock snd_cwnd srtt_us bpf_sock_ops_cb_flags state;"
    f"u32 {sock.TCP_COUNTERS} sk_txhash; u64 bytes_received bytes_acked sk skb_data skb_data_end;"
    "u32 skb_len skb_tcp_flags; u64 skb_hwtstamp; u32 option_room",
)
PASSIVE_ESTABLISHED = 5
TCP_HEADER_BYTES, _MAX_TCP_HEADER, _TCP_FLAGS = 20, 60, 13


class SockOps(SocketContext):
    """`--mem` is the TCP header that the operations on header options see."""

    shape = Shape(
        _with_aliases(_SOCK_OPS, Field("reply", 4, 4), Field("replylong", 4, 4, 4)),
        _SOCK_OPS.offset("option_room"),
        writable=True,
    )
    defaults: ClassVar = sock.CONNECTED_SOCKET | {"op": PASSIVE_ESTABLISHED, "is_fullsock": 1}
    default_input = f"PASSIVE_ESTABLISHED_CB for {sock.CONNECTION_TEXT}"
    mirrors: ClassVar = (
        sock.END_MIRRORS
        | {"state": "sk.state"}
        | {
            name: f"tcp.{name}"
            for name in sock.TCP_SOCKET.layout.fields
            if name in _SOCK_OPS.fields
        }
    )
    pointers = ("skb_data", "skb_data_end")
    takes_memory = True

    def load(self, frame: Bytes) -> None:
        super().load(frame)
        header = self.mem[:_MAX_TCP_HEADER]
        self.show_header(header)
        self.struct["option_room"] = _MAX_TCP_HEADER - max(len(header), TCP_HEADER_BYTES)
        self.struct["skb_len"] = len(self.mem)
        self.struct["skb_tcp_flags"] = int.from_bytes(header[_TCP_FLAGS : _TCP_FLAGS + 1], "big")
        self.restore_given()

    def show_header(self, header: bytes) -> None:
        packet = self.packet
        packet.load(header, 0)
        start = packet.address if header else 0
        self.struct["skb_data"], self.struct["skb_data_end"] = start, start + len(header)

    def output(self) -> bytes | None:
        return bytes(self.packet.window()) or None


class SkMsg(SocketContext, PacketContext):
    """The input is the message, with no headers. Edits cut it into pieces."""

    shape = Shape(
        Layout.parse(
            "sk_msg_md",
            f"u64 data data_end; {sock.ENDS}; u32 size; u64 sk; u32 apply_bytes cork_bytes",
        ),
        80,
    )
    defaults: ClassVar = sock.CONNECTED_SOCKET
    default_frame, default_input = sock.REQUEST, sock.REQUEST_TEXT
    mirrors: ClassVar = sock.END_MIRRORS
    pointers = ("data", "data_end")
    _length: int

    def load(self, frame: Bytes) -> None:
        super().load(frame)
        self.cuts: list[int] = []  # where one piece ends and the next starts
        self._replace(frame)
        self.restore_given()

    def splice(self, start: int, removed: int, added: int) -> None:
        """The program then sees the first piece."""
        old, end = self.output(), start + removed
        later = (cut + added - removed for cut in self.cuts if cut > end)
        cuts = {*(cut for cut in self.cuts if cut < start), start, start + added, *later}
        if (removed or added) and not self.has_old_rules:
            self.cuts = sorted(cut for cut in cuts if 0 < cut < len(old) + added - removed)
        self._replace(old[:start] + bytes(added) + old[end:])

    def _replace(self, message: Bytes) -> None:
        self.packet.load(message, 0)
        self._length = self.struct["size"] = len(message)
        self.show(0, min(self.cuts, default=len(message)))

    def show(self, start: int, end: int) -> None:
        """The pieces that these bytes are in become one."""
        self.cuts = [cut for cut in self.cuts if not start < cut < end]
        packet = self.packet
        packet.move(start, end - start)
        self.struct["data"], self.struct["data_end"] = packet.address, packet.address + end - start

    @compiled
    def data(self) -> memoryview:
        return self.packet.storage[: self._length]

    def output(self) -> bytes:
        return bytes(self.data())


class SkLookup(StructContext):
    shape = Shape(
        Layout.parse(
            "bpf_sk_lookup",
            "u64 sk; u32 family protocol; ip4 remote_ip4; ip6 remote_ip6; be16 remote_port;"
            "ip4 local_ip4; ip6 local_ip6; u32 local_port ingress_ifindex",
        ),
        68,
    )
    defaults: ClassVar = {
        "family": AF_INET,
        "protocol": TCP,
        "remote_ip4": "198.51.100.1",
        "remote_port": 49152,
        "local_ip4": "192.0.2.1",
        "local_port": 80,
        "ingress_ifindex": 1,
    }
    default_input = sock.CONNECTION_TEXT


class SkReuseport(SocketContext, PacketContext):
    """The input is a frame, which the program sees from its TCP or UDP header on."""

    shape = Shape(
        Layout.parse(
            "sk_reuseport_md",
            "u64 data data_end; u32 len; be16 eth_protocol; u32 ip_protocol bind_inany hash;"
            "u64 sk migrating_sk",
        ),
        56,
    )
    defaults: ClassVar = sock.NEW_SOCKET | {"sk.state": sock.LISTEN}
    pointers = ("data", "data_end")

    def load(self, frame: Bytes) -> None:
        super().load(frame)
        struct, socket, packet = self.struct, self.socket, self.packet
        outer = flows.protocol_at(frame, 12)
        protocol, network = flows.skip_vlan_tags(outer, frame, ETHERNET_BYTES)
        inner, start, ports = flows.find_transport(protocol, frame, network)
        start = min(start, len(frame))
        packet.load(frame, 0)
        packet.move(start, len(frame) - start)
        struct["data"], struct["data_end"] = packet.address, packet.address + packet.size
        struct["len"], struct["hash"] = packet.size, flows.flow_hash(protocol, frame, network)
        struct["eth_protocol"], struct["ip_protocol"] = protocol, inner
        socket["src_port"] = ports & 0xFFFF
        if protocol == flows.IPV6:
            socket["family"] = AF_INET6
        if inner == UDP:
            socket["type"], socket["protocol"], socket["state"] = sock.DATAGRAM, UDP, sock.CLOSE
        self.restore_given()

    @compiled
    def header(self, which: int) -> memoryview:
        packet = self.packet
        return packet.storage[ETHERNET_BYTES * which : packet.start + packet.size]

    def output(self) -> bytes:
        return bytes(self.header(LINK))


CONTEXTS: dict[str, type[ProgramContext]] = {
    "cgroup_sock_addr": SockAddr,
    "cgroup_sock": Sock,
    "cgroup_sockopt": Sockopt,
    "sock_ops": SockOps,
    "sk_msg": SkMsg,
    "sk_lookup": SkLookup,
    "sk_reuseport": SkReuseport,
}
