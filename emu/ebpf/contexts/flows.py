"""The little of Ethernet and IP that contexts and helpers must understand."""

import zlib

from emu.ebpf.isa.integers import U32
from emu.ebpf.runtime.memory import Bytes
from emu.jit import compiled, load, store

ETHERNET_BYTES = 14
VLAN_BYTES = 4
IPV4, IPV6, DOT1Q, DOT1AD = 0x0800, 0x86DD, 0x8100, 0x88A8
VLAN_TYPES = (DOT1Q, DOT1AD)
IPV4_BYTES, IPV6_BYTES = 20, 40
AF_UNIX, AF_INET, AF_INET6 = 1, 2, 10
TCP, UDP = 6, 17

_WITH_PORTS = (TCP, UDP, 33, 132, 136)  # and DCCP, SCTP and UDP-Lite
_IPV6_OPTIONS = (0, 43, 60)
_FIRST_ETHERTYPE, _RAW_802_3, _LLC = 0x600, 1, 4
_MAX_NESTED_HEADERS = 8
_CRC_STEPS = tuple(zlib.crc32(bytes([byte]), U32) ^ U32 for byte in range(256))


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


@compiled
def ip_header_bytes(protocol: int) -> int:
    """0 if it is no IP."""
    return IPV4_BYTES if protocol == IPV4 else IPV6_BYTES if protocol == IPV6 else 0


@compiled
def skip_vlan_tags(protocol: int, packet: Bytes, start: int) -> tuple[int, int]:
    """The protocol behind any tags at `start`, and where its header is."""
    for _ in range(_MAX_NESTED_HEADERS):
        if protocol not in VLAN_TYPES:
            break
        protocol, start = protocol_at(packet, start + 2), start + VLAN_BYTES
    return protocol, start


@compiled
def find_transport(protocol: int, packet: Bytes, start: int) -> tuple[int, int, int]:
    """Behind the network header at `start`: the protocol, where it starts, and both its ports."""
    size, is_fragment = ip_header_bytes(protocol), False
    if not size or len(packet) < start + size:
        return 0, start, 0
    if protocol == IPV4:
        inner, is_fragment = packet[start + 9], load(packet, start + 6, 2, "big") & 0x3FFF != 0
        start += 4 * (packet[start] & 15)
    else:
        inner, start = packet[start + 6], start + size
        for _ in range(_MAX_NESTED_HEADERS):
            if inner in _IPV6_OPTIONS and start + 2 <= len(packet):
                inner, start = packet[start], start + 8 + 8 * packet[start + 1]
    ports = packet[start : start + 4 * (inner in _WITH_PORTS and not is_fragment)]
    return inner, start, int.from_bytes(ports, "big") << 8 * (4 - len(ports))


@compiled
def addresses_in(protocol: int, header: Bytes) -> Bytes:
    """An IP header's source, and then its destination."""
    size = ip_header_bytes(protocol)
    return header[12 if protocol == IPV4 else 8 : size if len(header) >= size else 0]


@compiled
def flow_hash(protocol: int, packet: Bytes, start: int) -> int:
    """The same in both directions and never 0, like Linux's, whose key is a secret.

    The network header, or a VLAN tag, is at `start`.
    """
    protocol, start = skip_vlan_tags(protocol, packet, start)
    inner, _, ports = find_transport(protocol, packet, start)
    both = addresses_in(protocol, packet[start:])
    size, ends = len(both) // 2, memoryview(bytearray(36))
    one, other = ends[: size + 2], ends[size + 2 : 2 * size + 4]
    one[:size], other[:size] = both[:size], both[size:]
    store(one, size, 2, ports >> 16, "big")
    store(other, size, 2, ports, "big")
    at = 0
    while at <= size and one[at] == other[at]:
        at += 1
    if one[at] > other[at]:
        one, other = other, one
    return crc32(other, crc32(one, protocol << 8 | inner)) or 1


@compiled(inline=False)
def crc32(data: Bytes, start: int = 0) -> int:
    """zlib's."""
    remainder = start ^ U32
    for byte in data:
        remainder = _CRC_STEPS[(remainder ^ byte) & 0xFF] ^ remainder >> 8
    return remainder ^ U32
