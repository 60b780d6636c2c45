"""`struct __sk_buff`, for tc and the other programs that are handed a socket buffer."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from emu.ebpf.contexts import flows, sock
from emu.ebpf.contexts.flows import AF_INET, AF_INET6, ETHERNET_BYTES, IPV4, IPV6, swap16
from emu.ebpf.contexts.structs import HiddenNumber, HiddenObject, PacketContext, Shape
from emu.ebpf.contexts.xdp import PAGE_END, metadata_size
from emu.ebpf.runtime.fields import Field, Layout
from emu.ebpf.runtime.invocation import Entry, FrameRule, Invocation, NativeLayout, ProgramContext
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.packet import MAX_PACKET_BYTES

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
_LENGTH, _LINEAR, _LINK, _NETWORK = range(-2, -6, -1)  # spare words

_HOST, _MULTICAST, _OTHER_HOST = 0, 2, 3
_HEADERS = ETHERNET_BYTES + flows.IP_HEADER_BYTES[IPV6]  # all that the rules look at
_TYPE_SHIFT = 8 * 12
_MAY_BE_802_3 = FrameRule(0xF8 << _TYPE_SHIFT, 0)  # its type is below IPv4's
# The protocol, its socket family and fields, and where its addresses start in a frame.
_ADDRESSES = ((IPV4, AF_INET, "ip4", 26), (IPV6, AF_INET6, "ip6", 22))
_FROM_FRAME = ("len", "pkt_type", "protocol", "data_meta", *sock.END_MIRRORS)
_LINEAR_FRAME = PAGE_END - 64  # what fits in a page behind the usual headroom
_NETWORK_RANGE, _LINK_RANGE = -0x100000, -0x200000  # SKF_NET_OFF and SKF_LL_OFF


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
    defaults: ClassVar = sock.BARE_SOCKET | {"ifindex": 1, "sk.cookie": 0}
    mirrors: ClassVar = sock.END_MIRRORS
    pointers = ("data", "data_end")
    skipped_bytes = ETHERNET_BYTES  # of the frame, ahead of `data`
    takes_frames = True

    length, linear = HiddenNumber(_LENGTH), HiddenNumber(_LINEAR)
    unseen_link, network = HiddenNumber(_LINK), HiddenNumber(_NETWORK)
    transport, verified_checksums = HiddenNumber(-6), HiddenNumber(-7)
    is_encapsulated, has_hash = HiddenNumber(-8), HiddenNumber(-9)
    tunnel = HiddenObject[Tunnel](-10)

    def __init__(self, memory: Memory, run: Invocation, entry: Entry) -> None:
        super().__init__(memory, run, entry)
        self.words = self.struct.words
        self._metadata = self._start = 0
        self._layout_for_frames = NativeLayout(
            range(_HEADERS, _LINEAR_FRAME + 1),
            0,
            self.struct.space,
            self.struct.template,
            tuple(4 * (word % len(self.words)) for word in (LEN, _DATA_END, _LENGTH, _LINEAR)),
            self.skipped_bytes,
            tuple(self._rules()),
            _MAY_BE_802_3,
        )

    def _rules(self) -> Iterator[FrameRule]:
        """What the test run learns from a frame. The device is loopback, whose address is 0."""
        struct, socket = self.struct, self.socket

        def constant(place: memoryview, value: int) -> tuple[memoryview, bytearray]:
            return place, bytearray(value.to_bytes(len(place), "little"))

        def both_views(name: str) -> tuple[memoryview, memoryview]:
            return struct.view(name), socket.view(sock.END_MIRRORS[name].removeprefix("sk."))

        packet_type = struct.view("pkt_type")
        always = (socket.storage, socket.template), (struct.view("protocol"), slice(12, 14))
        yield FrameRule(0, 0, (*always, constant(packet_type, _OTHER_HOST)))
        yield FrameRule((1 << 48) - 1, 0, (constant(packet_type, _HOST),))
        yield FrameRule(1, 1, (constant(packet_type, _MULTICAST),))
        for protocol, family, name, start in _ADDRESSES:
            copies: list[tuple[memoryview, bytearray | slice]] = [
                constant(place, family) for place in both_views("family")
            ]
            for index, end in enumerate(("local", "remote")):
                for place in both_views(f"{end}_{name}"):
                    first = start + index * len(place)
                    copies.append((place, slice(first, first + len(place))))
            yield FrameRule(0xFFFF << _TYPE_SHIFT, swap16(protocol) << _TYPE_SHIFT, tuple(copies))

    def make_templates(self, given: Mapping[str, Any]) -> None:
        super().make_templates(given)
        words, skipped = memoryview(self.struct.template).cast("I"), self.skipped_bytes
        self._metadata = metadata_size(words[_DATA_META])
        self._start = self._metadata + skipped
        words[_DATA_META] = self.packet.address
        words[_DATA] = self.packet.address + self._metadata
        words[_LINK], words[_NETWORK] = skipped, (ETHERNET_BYTES - skipped) * self.takes_frames
        self.tcp.reset()
        self.native_layout = None
        if self.takes_frames and not any(map(self.is_given, _FROM_FRAME)):
            self.native_layout = self._layout_for_frames
            words[LEN] = words[_LENGTH] = words[_LINEAR] = -skipped & 0xFFFFFFFF
            words[_DATA_END] = words[_DATA] - skipped

    def load(self, frame: bytes) -> None:
        self.struct.reset()
        self.packet.load(frame, 0)
        frame, skipped = frame[self._metadata :], self.skipped_bytes
        self.resize(max(len(frame) - skipped, 0), max(min(len(frame), _LINEAR_FRAME) - skipped, 0))
        if self.takes_frames and len(frame) >= ETHERNET_BYTES:
            self._classify(frame[:_HEADERS].ljust(_HEADERS, b"\0"))
        else:
            self.socket.reset()
        self.restore_given()

    def _classify(self, headers: bytes) -> None:
        head = int.from_bytes(headers[:ETHERNET_BYTES], "little")
        for mask, value, copies in self._layout_for_frames.rules:
            if head & mask == value:
                for target, source in copies:
                    target[:] = headers[source] if isinstance(source, slice) else source
        if not head & _MAY_BE_802_3.mask:
            self.protocol = flows.protocol_at(headers, 12)

    @property
    def link(self) -> int:
        return -self.unseen_link

    @property
    def protocol(self) -> int:
        return swap16(self.words[PROTOCOL])

    @protocol.setter
    def protocol(self, protocol: int) -> None:
        self.words[PROTOCOL] = swap16(protocol)

    def data(self) -> memoryview:
        return self.packet.storage[self._start : self._start + self.words[_LENGTH]]

    def headers(self) -> tuple[memoryview, memoryview]:
        linear = self.packet.storage[: self._start + self.linear]
        return linear[self._start + self.link :], linear[self._start + self.network :]

    def resize(self, length: int, linear: int) -> None:
        words, metadata = self.words, self._metadata
        words[LEN], words[_LENGTH], words[_LINEAR] = length, length, linear
        self.packet.move(self._start - metadata, metadata + linear)
        words[_DATA_END] = self.packet.address + metadata + linear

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
        self.packet.storage[start : start + len(rest)] = rest
        self.resize(self.length + growth, self.linear + growth)
        return True

    def clear_hash(self) -> None:
        self.words[HASH], self.has_hash = 0, False

    def output(self) -> bytes:
        """The test run gives zeros for a link header that the program did not see."""
        return bytes(self.skipped_bytes) + self.data()

    def legacy_bytes(self, offset: int, size: int) -> bytes:
        if offset < 0:
            if offset < _LINK_RANGE:
                return b""
            is_network = offset >= _NETWORK_RANGE
            offset += self.network - _NETWORK_RANGE if is_network else self.link - _LINK_RANGE
        if offset + size > self.words[_LENGTH]:
            return b""
        start = self._start + offset
        return self.packet.storage[start : start + size].tobytes()


class Tc(Skb):
    skipped_bytes = 0


class SkSkb(Skb):
    """The input is a stream's bytes, with no headers."""

    defaults: ClassVar = sock.CONNECTED_SOCKET | {"ifindex": 1, "protocol": IPV4}
    default_frame, default_input = sock.REQUEST, sock.REQUEST_TEXT
    skipped_bytes, takes_frames = 0, False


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

    def __init__(self, memory: Memory, run: Invocation, entry: Entry) -> None:
        super().__init__(memory, run, entry)
        self._keys = self.attach("flow_keys", _FLOW_KEYS)

    def load(self, frame: bytes) -> None:
        super().load(frame)
        packet, words = self.packet, self.struct.words
        packet.load(frame, 0)
        words[_DATA], words[_DATA_END] = packet.address, packet.address + len(frame)
        self._keys["n_proto"] = int.from_bytes(frame[12:ETHERNET_BYTES], "big")
        self.restore_given()

    def output(self) -> bytes:
        """The flow keys, with their offsets brought inside the packet, as the test run has it."""
        keys, lowest = bytearray(self._keys.storage[: _KEYS.size]), ETHERNET_BYTES
        for name in ("nhoff", "thoff"):
            lowest = min(max(self._keys[name], lowest), self.packet.size)
            _KEYS[name].write(keys, lowest)
        return bytes(keys)


CONTEXTS: dict[str, type[ProgramContext]] = {
    "tc": Tc,
    "socket_filter": Skb,
    "cgroup_skb": Skb,
    "lwt": Skb,
    "sk_skb": SkSkb,
    "flow_dissector": FlowDissector,
}
