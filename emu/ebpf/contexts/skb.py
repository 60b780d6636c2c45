"""`struct __sk_buff`, for tc and the other programs that are handed a socket buffer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from emu.ebpf.contexts import flows, sock
from emu.ebpf.contexts.fields import Field, Layout
from emu.ebpf.contexts.flows import AF_INET, AF_INET6, ETHERNET_BYTES, IPV4, IPV6, swap16
from emu.ebpf.contexts.structs import PacketContext, Shape
from emu.ebpf.contexts.xdp import PAGE_END, metadata_size
from emu.ebpf.packet import MAX_PACKET_BYTES

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine
    from emu.ebpf.program_types import ProgramType
    from emu.loaders.bpf_types import Function

SK_BUFF = Layout.parse(
    "__sk_buff",
    "u32 len pkt_type mark queue_mapping; be16 protocol; u32 vlan_present vlan_tci;"
    "be16 vlan_proto; u32 priority ingress_ifindex ifindex tc_index cb[5] hash tc_classid;"
    f"u32 data data_end napi_id; {sock.ENDS}; u32 data_meta; u64 flow_keys tstamp;"
    "u32 wire_len gso_segs; u64 sk; u32 gso_size; u8 tstamp_type; u64 hwtstamp",
)
# Indices into the struct's words, for the fields that every packet touches.
LEN, PKT_TYPE, PROTOCOL, HASH, GSO_SIZE, _DATA, _DATA_END, _DATA_META = (
    SK_BUFF.offset(name) // 4
    for name in ("len", "pkt_type", "protocol", "hash", "gso_size", "data", "data_end", "data_meta")
)
_SOCKET_FAMILY, _COOKIE = (sock.SOCKET.layout.offset(name) // 4 for name in ("family", "cookie"))

_MULTICAST, _OTHER_HOST = 2, 3
_LOOPBACK_ADDRESS = bytes(6)
_LINEAR_FRAME = PAGE_END - 64  # what fits in a page behind the usual headroom
_NETWORK_RANGE, _LINK_RANGE = -0x100000, -0x200000  # SKF_NET_OFF and SKF_LL_OFF


class _Addresses(NamedTuple):
    """How the test run fills a socket from an IP header."""

    family: int
    source: slice  # of the frame
    destination: slice
    local: slice  # of the socket
    remote: slice


_ADDRESSES = {
    protocol: _Addresses(
        family,
        slice(start, start + size),
        slice(start + size, start + 2 * size),
        sock.SOCKET.layout[f"src_{name}"].span,
        sock.SOCKET.layout[f"dst_{name}"].span,
    )
    for protocol, family, name, start, size in (
        (IPV4, AF_INET, "ip4", 26, 4),
        (IPV6, AF_INET6, "ip6", 22, 16),
    )
}


class Tunnel(NamedTuple):
    """What the program asked a tunnel device to send with."""

    key: bytes  # a `struct bpf_tunnel_key`
    flags: int
    options: bytes = b""


class Skb(sock.SocketContext, PacketContext):
    """`data` never moves in the packet's storage; the bytes behind a change do.

    `link`, `network` and `transport` are the headers' offsets from `data`.
    """

    shape = Shape(SK_BUFF, SK_BUFF.size, writable=True)
    defaults: ClassVar = sock.BARE_SOCKET | {"ifindex": 1}
    mirrors: ClassVar = sock.END_MIRRORS
    pointers = ("data", "data_end")
    hidden_bytes = ETHERNET_BYTES  # of the frame, ahead of `data`

    def __init__(self, machine: BpfMachine, function: Function, program_type: ProgramType) -> None:
        super().__init__(machine, function, program_type)
        self._packet, self.words = machine.packet, self.struct.words
        self._metadata = self._start = self._sockets = 0
        self.length = self.linear = self.link = self.network = self.transport = 0
        self.is_encapsulated = self.has_hash = False
        self.verified_checksums = 0
        self.tunnel: Tunnel | None = None

    def make_templates(self, given: Mapping[str, Any]) -> None:
        super().make_templates(given)
        words = memoryview(self.struct.template).cast("I")
        self._metadata = metadata_size(words[_DATA_META])
        self._start = self._metadata + self.hidden_bytes
        words[_DATA_META] = self._packet.address
        words[_DATA] = self._packet.address + self._metadata
        self.tcp.reset()

    def load(self, frame: bytes) -> None:
        struct, socket, words, hidden = self.struct, self.socket, self.words, self.hidden_bytes
        struct.storage[:], socket.storage[:] = struct.template, socket.template
        self._packet.load(frame, 0)
        if self._metadata:
            frame = frame[self._metadata :]
        self.redirect = self.tunnel = None
        self.is_encapsulated = self.has_hash = False
        self.link, self.network = -hidden, ETHERNET_BYTES - hidden
        self.transport = self.verified_checksums = 0
        size = len(frame)
        if hidden or size > _LINEAR_FRAME or size < ETHERNET_BYTES:
            self.resize(max(size - hidden, 0), max(min(size, _LINEAR_FRAME) - hidden, 0))
        else:
            self.length = self.linear = words[LEN] = size
            words[_DATA_END] = words[_DATA] + size
        self.classify(frame)
        if self._given:
            self.restore_given()

    def classify(self, frame: bytes) -> None:
        """Fill in what Linux learns from a frame, and give it a socket of its own."""
        socket, words = self.socket, self.words
        self._sockets = socket.words[_COOKIE] = self._sockets % 0xFFFFFFFF + 1
        if len(frame) < ETHERNET_BYTES:
            return
        if frame[0] & 1:
            words[PKT_TYPE] = _MULTICAST
        elif not frame.startswith(_LOOPBACK_ADDRESS):
            words[PKT_TYPE] = _OTHER_HOST
        if addresses := _ADDRESSES.get(frame[12] << 8 | frame[13]):
            words[PROTOCOL] = frame[13] << 8 | frame[12]
            socket.words[_SOCKET_FAMILY], source, destination, local, remote = addresses
            if len(frame) >= destination.stop:
                socket.storage[local], socket.storage[remote] = frame[source], frame[destination]
        else:
            self.protocol = flows.protocol_at(frame, 12)

    @property
    def protocol(self) -> int:
        return swap16(self.words[PROTOCOL])

    @protocol.setter
    def protocol(self, protocol: int) -> None:
        self.words[PROTOCOL] = swap16(protocol)

    def data(self) -> memoryview:
        return self._packet.storage[self._start : self._start + self.length]

    def headers(self) -> tuple[memoryview, memoryview]:
        linear = self._packet.storage[: self._start + self.linear]
        return linear[self._start + self.link :], linear[self._start + self.network :]

    def resize(self, length: int, linear: int) -> None:
        self.length = self.words[LEN] = length
        self.linear, metadata = linear, self._metadata
        self._packet.move(self._start - metadata, metadata + linear)
        self.words[_DATA_END] = self._packet.address + metadata + linear

    def pull(self, size: int) -> bool:
        """Make the first `size` bytes linear, if there are so many."""
        if self.linear < size <= self.length:
            self.resize(self.length, size)
        return size <= self.linear

    def splice(self, offset: int, removed: int, inserted: bytes = b"") -> bool:
        """Replace `removed` bytes at `offset`; False if they are not there, or there is no room."""
        growth = len(inserted) - removed
        if self.length + growth > MAX_PACKET_BYTES or not self.pull(offset + removed):
            return False
        rest, start = inserted + self.data()[offset + removed :], self._start + offset
        self._packet.storage[start : start + len(rest)] = rest
        self.resize(self.length + growth, self.linear + growth)
        return True

    def clear_hash(self) -> None:
        self.words[HASH], self.has_hash = 0, False

    def output(self) -> bytes:
        """The test run gives zeros for a link header that the program did not see."""
        return bytes(self.hidden_bytes) + self.data()

    def legacy_bytes(self, offset: int, size: int) -> bytes:
        if offset < 0:
            if offset < _LINK_RANGE:
                return b""
            is_network = offset >= _NETWORK_RANGE
            offset += self.network - _NETWORK_RANGE if is_network else self.link - _LINK_RANGE
        if offset + size > self.length:
            return b""
        start = self._start + offset
        return self._packet.storage[start : start + size].tobytes()


class Tc(Skb):
    hidden_bytes = 0


class SocketFilter(Skb):
    pass


class Lwt(Skb):
    pass


class CgroupSkb(Skb):
    _ENDS = tuple(
        (SK_BUFF[name].span, sock.SOCKET.layout[shown.removeprefix("sk.")].span)
        for name, shown in sock.END_MIRRORS.items()
        if not name.endswith("port")
    )

    def classify(self, frame: bytes) -> None:
        super().classify(frame)
        for own, shown in self._ENDS:
            self.struct.storage[own] = self.socket.storage[shown]


class SkSkb(Skb):
    """The input is a stream's bytes, with no headers."""

    defaults: ClassVar = sock.CONNECTED_SOCKET | {"ifindex": 1, "protocol": IPV4}
    default_frame, default_input = sock.REQUEST, sock.REQUEST_TEXT
    hidden_bytes = 0

    def classify(self, frame: bytes) -> None:
        self.network = 0


_KEYS = Layout.parse(
    "bpf_flow_keys",
    "u16 nhoff thoff addr_proto; u8 is_frag is_first_frag is_encap ip_proto;"
    "be16 n_proto sport dport; ip6 ipv6_src ipv6_dst; u32 flags; be32 flow_label",
)
_IPV4_KEYS = (Field("ipv4_src", 16, 4, kind="ip"), Field("ipv4_dst", 20, 4, kind="ip"))
_FLOW_KEYS = Shape(Layout(_KEYS.name, (*_KEYS.fields.values(), *_IPV4_KEYS)), _KEYS.size, True)


class FlowDissector(PacketContext):
    shape = Shape(SK_BUFF, SK_BUFF.size)
    defaults: ClassVar = {"flow_keys.nhoff": ETHERNET_BYTES, "flow_keys.thoff": ETHERNET_BYTES}
    pointers = ("data", "data_end")

    def __init__(self, machine: BpfMachine, function: Function, program_type: ProgramType) -> None:
        super().__init__(machine, function, program_type)
        self._keys = self.attach("flow_keys", _FLOW_KEYS)

    def load(self, frame: bytes) -> None:
        super().load(frame)
        packet, words = self.machine.packet, self.struct.words
        packet.load(frame, 0)
        words[_DATA], words[_DATA_END] = packet.address, packet.address + len(frame)
        self._keys["n_proto"] = int.from_bytes(frame[12:ETHERNET_BYTES], "big")
        self.restore_given()

    def output(self) -> bytes:
        """The flow keys, with their offsets brought inside the packet, as the test run has it."""
        keys, lowest = bytearray(self._keys.storage), ETHERNET_BYTES
        for name in ("nhoff", "thoff"):
            lowest = min(max(self._keys[name], lowest), self.machine.packet.size)
            _KEYS[name].write(keys, lowest)
        return bytes(keys)
