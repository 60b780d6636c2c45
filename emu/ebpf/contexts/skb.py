"""`struct __sk_buff`, for tc and the other programs that are handed a socket buffer."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from emu.ebpf.contexts import flows, sock
from emu.ebpf.contexts.flows import AF_INET, AF_INET6, ETHERNET_BYTES, IPV4, IPV6, swap16
from emu.ebpf.contexts.structs import NOWHERE, PacketContext, Shape
from emu.ebpf.contexts.xdp import PAGE_END, metadata_size
from emu.ebpf.runtime.fields import Layout
from emu.ebpf.runtime.invocation import NETWORK, Entry, Invocation, ProgramContext
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.ebpf.runtime.packet import MAX_PACKET_BYTES
from emu.jit import Array, Record, array, compiled, load, u8, u32

SK_BUFF = Layout.parse(
    "__sk_buff",
    "u32 len pkt_type mark queue_mapping; be16 protocol; u32 vlan_present vlan_tci;"
    "be16 vlan_proto; u32 priority ingress_ifindex ifindex tc_index cb[5] hash tc_classid;"
    f"u32 data data_end napi_id; {sock.ENDS}; u32 data_meta; u64 flow_keys tstamp;"
    "u32 wire_len gso_segs; u64 sk; u32 gso_size; u8 tstamp_type; u64 hwtstamp",
)
# Indices into the struct's words, for the fields that every packet touches.
LEN, PKT_TYPE, PROTOCOL, HASH, GSO_SIZE, DATA, DATA_END, _DATA_META = (
    SK_BUFF.offset(name) // 4
    for name in ("len", "pkt_type", "protocol", "hash", "gso_size", "data", "data_end", "data_meta")
)
VLAN_PRESENT, VLAN_TCI, VLAN_PROTOCOL, GSO_SEGMENTS = (
    SK_BUFF.offset(name) // 4 for name in ("vlan_present", "vlan_tci", "vlan_proto", "gso_segs")
)
_QUEUE, _INDEX, _CLASS = map(SK_BUFF.offset, ("queue_mapping", "tc_index", "tc_classid"))
_NO_QUEUE = 0xFFFF
_FAMILY, _SOCKET_FAMILY = SK_BUFF.offset("family") // 4, sock.SOCKET.layout.offset("family") // 4


def _address_fields(version: str) -> tuple[int, ...]:
    """The offsets of the local and the remote one: in the context, then in its socket."""
    own = (SK_BUFF.offset(f"{end}_{version}") for end in ("local", "remote"))
    return *own, *(sock.SOCKET.layout.offset(f"{side}_{version}") for side in ("src", "dst"))


_IP4_FIELDS, _IP6_FIELDS = _address_fields("ip4"), _address_fields("ip6")
_HOST, _MULTICAST, _OTHER_HOST = 0, 2, 3
_HEADERS = ETHERNET_BYTES + flows.IPV6_BYTES  # all that `load` looks at
_LINEAR_FRAME = PAGE_END - 64  # what fits in a page behind the usual headroom
TUNNEL_KEY_BYTES, _MOST_TUNNEL_OPTIONS = 44, 255
_NETWORK_RANGE, _LINK_RANGE = -0x100000, -0x200000  # SKF_NET_OFF and SKF_LL_OFF


class Tunnel(NamedTuple):
    """What the program asked a tunnel device to send with."""

    key: bytes  # a `struct bpf_tunnel_key`
    flags: int
    options: bytes = b""


class TunnelState(Record):
    key: memoryview
    flags: u32
    options: memoryview
    options_size: u32

    def __init__(self) -> None:
        self.key, self.options = array(u8, TUNNEL_KEY_BYTES), array(u8, _MOST_TUNNEL_OPTIONS)


class Skb(sock.SocketContext, PacketContext):
    """`data` never moves in the packet's storage; the bytes behind a change do.

    `link`, `network` and `transport` are the headers' offsets from `data`.
    """

    shape = Shape(SK_BUFF, SK_BUFF.size, writable=True)
    defaults: ClassVar = sock.BARE_SOCKET | {"ifindex": 1, "sk.cookie": 0}
    mirrors: ClassVar = sock.END_MIRRORS
    pointers = ("data", "data_end")
    narrow = ("queue_mapping", "vlan_tci", "tc_index", "tc_classid")
    derived = (
        "len",
        "pkt_type",
        "protocol",
        "family",
        "local_ip4",
        "remote_ip4",
        "local_ip6",
        "remote_ip6",
    )
    skipped_bytes: int = ETHERNET_BYTES  # of the frame, ahead of `data`
    takes_frames: bool = True

    words: Array[u32]
    length: u32
    linear: u32
    unseen_link: u32
    network: u32
    transport: u32
    verified_checksums: u32
    is_encapsulated: bool
    has_hash: bool
    has_tunnel: bool
    tunnel_state: TunnelState
    _start: int

    def __init__(self, memory: Memory, run: Invocation, entry: Entry) -> None:
        super().__init__(memory, run, entry)
        self.words, self.tunnel_state = self.struct.words, TunnelState()

    def make_templates(self, given: Mapping[str, Any]) -> None:
        super().make_templates(given)
        words = self.struct.template.cast("I")
        self.metadata = metadata_size(words[_DATA_META])
        self._start = self.metadata + self.skipped_bytes
        words[_DATA_META] = self.packet.address
        words[DATA] = self.packet.address + self.metadata
        self.has_passing_socket = not self.is_given("sk.cookie")
        self.tcp.reset()

    @compiled
    def load(self, frame: Bytes) -> None:
        self.struct.reset()
        self.socket.reset()
        self.packet.load(frame, 0)
        frame, skipped = frame[self.metadata :], self.skipped_bytes
        self.unseen_link, self.network = skipped, (ETHERNET_BYTES - skipped) * self.takes_frames
        self.transport = self.verified_checksums = 0
        self.redirect_kind = NOWHERE
        self.is_encapsulated = self.has_hash = self.has_tunnel = False
        self.resize(max(len(frame) - skipped, 0), max(min(len(frame), _LINEAR_FRAME) - skipped, 0))
        if self.takes_frames and len(frame) >= ETHERNET_BYTES:
            if len(frame) < _HEADERS:
                padded = memoryview(bytearray(_HEADERS))
                padded[: len(frame)] = frame
                frame = padded
            self._classify(frame)
        self.restore_given()

    @compiled
    def _classify(self, frame: Bytes) -> None:
        """What the test run learns from a frame. The device is loopback, whose address is 0."""
        words, protocol = self.words, flows.protocol_at(frame, 12)
        to_others = _MULTICAST if frame[0] & 1 else _OTHER_HOST
        words[PKT_TYPE], words[PROTOCOL] = (
            to_others if load(frame, 0, 6) else _HOST,
            swap16(protocol),
        )
        if protocol == IPV4:
            self._take_addresses(AF_INET, frame[26:30], frame[30:34], _IP4_FIELDS)
        elif protocol == IPV6:
            self._take_addresses(AF_INET6, frame[22:38], frame[38:54], _IP6_FIELDS)

    @compiled(inline=True)
    def _take_addresses(
        self, family: int, local: Bytes, remote: Bytes, at: tuple[int, ...]
    ) -> None:
        own, socket, size = self.struct.storage, self.socket.storage, len(local)
        self.words[_FAMILY] = self.socket.words[_SOCKET_FAMILY] = family
        own[at[0] : at[0] + size] = socket[at[2] : at[2] + size] = local
        own[at[1] : at[1] + size] = socket[at[3] : at[3] + size] = remote

    @property
    def tunnel(self) -> Tunnel | None:
        state = self.tunnel_state
        options = bytes(state.options[: state.options_size])
        return Tunnel(bytes(state.key), state.flags, options) if self.has_tunnel else None

    @property
    @compiled
    def link(self) -> int:
        return -self.unseen_link

    @property
    @compiled
    def protocol(self) -> int:
        return swap16(self.words[PROTOCOL])

    @compiled
    def set_protocol(self, protocol: int) -> None:
        self.words[PROTOCOL] = swap16(protocol)

    @compiled
    def data(self) -> memoryview:
        return self.packet.storage[self._start : self._start + self.length]

    @compiled
    def kept(self, offset: int, value: int) -> int:
        if offset == _QUEUE and value >= _NO_QUEUE:
            return self.words[offset // 4]
        return value & 0xFFFF if offset in (_INDEX, _CLASS) else value

    @compiled
    def header(self, which: int) -> memoryview:
        start = self._start + (self.network if which == NETWORK else self.link)
        return self.packet.storage[: self._start + self.linear][start:]

    @compiled
    def resize(self, length: int, linear: int) -> None:
        words, metadata = self.words, self.metadata
        words[LEN], self.length, self.linear = length, length, linear
        self.packet.move(self._start - metadata, metadata + linear)
        words[DATA_END] = self.packet.address + metadata + linear

    @compiled
    def pull(self, size: int) -> bool:
        """Make the first `size` bytes linear, if there are so many."""
        if self.linear < size <= self.length:
            self.resize(self.length, size)
        return size <= self.linear

    @compiled
    def splice(self, offset: int, removed: int, added: int = 0) -> bool:
        """Put `added` zeros for `removed` bytes; False if they are not there, or with no room."""
        growth = added - removed
        if self.length + growth > MAX_PACKET_BYTES or not self.pull(offset + removed):
            return False
        rest, room = self.data()[offset + removed :], self.packet.storage[self._start + offset :]
        room[added : added + len(rest)] = rest
        room[:added] = bytes(added)
        self.resize(self.length + growth, self.linear + growth)
        return True

    @compiled
    def clear_hash(self) -> None:
        self.words[HASH], self.has_hash = 0, False

    def output(self) -> bytes:
        """The test run gives zeros for a link header that the program did not see."""
        return bytes(self.skipped_bytes) + self.data()

    @compiled
    def legacy_bytes(self, offset: int, size: int) -> memoryview:
        if offset < 0:
            if offset < _LINK_RANGE:
                return self.packet.storage[:0]
            is_network = offset >= _NETWORK_RANGE
            offset += self.network - _NETWORK_RANGE if is_network else self.link - _LINK_RANGE
        if offset + size > self.length:
            return self.packet.storage[:0]
        start = self._start + offset
        return self.packet.storage[start : start + size]


class Tc(Skb):
    skipped_bytes = 0


class SkSkb(Skb):
    """The input is a stream's bytes, with no headers."""

    defaults: ClassVar = sock.CONNECTED_SOCKET | {"ifindex": 1, "protocol": IPV4}
    default_frame, default_input = sock.REQUEST, sock.REQUEST_TEXT
    skipped_bytes, takes_frames = 0, False


CONTEXTS: dict[str, type[ProgramContext]] = {
    "tc": Tc,
    "socket_filter": Skb,
    "cgroup_skb": Skb,
    "lwt": Skb,
    "sk_skb": SkSkb,
}
