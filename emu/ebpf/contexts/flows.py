"""The little of Ethernet and IP that contexts and helpers must understand."""

import zlib
from typing import NamedTuple

from emu.ebpf.runtime.memory import Bytes
from emu.jit import compiled

ETHERNET_BYTES = 14
VLAN_BYTES = 4
IPV4, IPV6, DOT1Q, DOT1AD = 0x0800, 0x86DD, 0x8100, 0x88A8
VLAN_TYPES = (DOT1Q, DOT1AD)
IP_HEADER_BYTES = {IPV4: 20, IPV6: 40}
AF_UNIX, AF_INET, AF_INET6 = 1, 2, 10
TCP, UDP = 6, 17

_WITH_PORTS = (TCP, UDP, 33, 132, 136)  # and DCCP, SCTP and UDP-Lite
_IPV6_OPTIONS = (0, 43, 60)
_FIRST_ETHERTYPE, _RAW_802_3, _LLC = 0x600, 1, 4
_MAX_NESTED_HEADERS = 8


@compiled
def swap16(value: int) -> int:
    return value >> 8 & 0xFF | (value & 0xFF) << 8


@compiled
def protocol_at(frame: Bytes, offset: int) -> int:
    """Linux's protocol for the type field at `offset`, which in 802.3 is a length instead."""
    ethertype = int.from_bytes(frame[offset : offset + 2], "big")
    if ethertype >= _FIRST_ETHERTYPE:
        return ethertype
    return _RAW_802_3 if frame[offset + 2 : offset + 4] == b"\xff\xff" else _LLC


class Flow(NamedTuple):
    protocol: int  # of the network layer
    ip_protocol: int = 0
    source: bytes = b""
    destination: bytes = b""
    ports: bytes = bytes(4)
    transport: int = 0  # where the transport header starts

    def hash(self) -> int:
        """The same in both directions and never 0, like Linux's, whose key is a secret."""
        ends = sorted((self.source + self.ports[:2], self.destination + self.ports[2:]))
        return zlib.crc32(b"".join(ends), self.protocol << 8 | self.ip_protocol) or 1


def skip_vlan_tags(protocol: int, packet: Bytes, start: int) -> tuple[int, int]:
    """The protocol behind any tags at `start`, and where its header is."""
    for _ in range(_MAX_NESTED_HEADERS):
        if protocol in VLAN_TYPES:
            protocol, start = protocol_at(packet, start + 2), start + VLAN_BYTES
    return protocol, start


def find_flow(protocol: int, packet: Bytes, start: int) -> Flow:
    """The flow of a packet whose network header, or VLAN tag, is at `start`."""
    protocol, start = skip_vlan_tags(protocol, packet, start)
    size = IP_HEADER_BYTES.get(protocol)
    if size is None or len(packet) < start + size:
        return Flow(protocol, transport=start)
    header, is_fragment = bytes(packet[start : start + size]), False
    if protocol == IPV4:
        inner, source, destination = header[9], header[12:16], header[16:20]
        start += 4 * (header[0] & 15)
        is_fragment = bool(header[6] & 0x3F or header[7])
    else:
        inner, source, destination, start = header[6], header[8:24], header[24:40], start + size
        for _ in range(_MAX_NESTED_HEADERS):
            if inner in _IPV6_OPTIONS and start + 2 <= len(packet):
                inner, start = packet[start], start + 8 + 8 * packet[start + 1]
    ports = bytes(packet[start : start + 4]) if inner in _WITH_PORTS and not is_fragment else b""
    return Flow(protocol, inner, source, destination, ports.ljust(4, b"\0"), start)
