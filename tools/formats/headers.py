"""The headers of an Ethernet frame, as far as they are whole and known."""

import ipaddress
from collections.abc import Callable, Iterator
from typing import Any

from emu import Data

_TCP_FLAGS = ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR")
_KINDS: dict[str, Callable[[int], object]] = {
    "": int,
    "hex": "{:#06x}".format,
    "mac": lambda bits: bits.to_bytes(6).hex(":"),
    "ip4": lambda bits: str(ipaddress.IPv4Address(bits)),
    "ip6": lambda bits: str(ipaddress.IPv6Address(bits)),
    "tcp": lambda bits: "|".join(f for n, f in enumerate(_TCP_FLAGS) if bits >> n & 1) or "none",
}
_ICMP = "type/8 code/8 checksum/16/hex -/32"
# Each field is its name, its bits and its kind. A name of "-" is left out.
_LAYOUTS = {
    "Ethernet": "destination/48/mac source/48/mac type/16/hex",
    "VLAN": "priority/3 -/1 id/12 type/16/hex",
    "ARP": "-/48 operation/16 sender_mac/48/mac sender/32/ip4 target_mac/48/mac target/32/ip4",
    "IPv4": "-/4 words/4 tos/8 length/16 id/16 flags/3 fragment/13 ttl/8 protocol/8 "
    "checksum/16/hex source/32/ip4 destination/32/ip4",
    "IPv6": "-/4 class/8 label/20 length/16 protocol/8 hop_limit/8 source/128/ip6 "
    "destination/128/ip6",
    "IPv6 extension": "protocol/8 length/8 -/48",
    "IPv6 fragment": "protocol/8 -/8 fragment/13 -/2 more/1 id/32",
    "TCP": "source/16 destination/16 sequence/32 acknowledged/32 words/4 -/4 flags/8/tcp "
    "window/16 checksum/16/hex urgent/16",
    "UDP": "source/16 destination/16 length/16 checksum/16/hex",
    "ICMP": _ICMP,
    "ICMPv6": _ICMP,
    "GRE": "flags/4 -/12 type/16/hex",
    "VXLAN": "-/32 vni/24 -/8",
    "Geneve": "-/2 options/6 -/8 type/16/hex vni/24 -/8",
}
_BY_TYPE = {
    "0x0800": "IPv4",
    "0x0806": "ARP",
    "0x86dd": "IPv6",
    "0x6558": "Ethernet",
    **dict.fromkeys(("0x8100", "0x88a8"), "VLAN"),
}
_BY_PROTOCOL = {
    1: "ICMP",
    4: "IPv4",
    6: "TCP",
    17: "UDP",
    41: "IPv6",
    47: "GRE",
    58: "ICMPv6",
    **dict.fromkeys((0, 43, 60), "IPv6 extension"),
    44: "IPv6 fragment",
}
_BY_PORT = {4789: "VXLAN", 8472: "VXLAN", 6081: "Geneve"}
_MOST_HEADERS = 16


def headers(frame: bytes) -> list[Data]:
    """Each one's `name`, `offset` and `fields`. One that is cut short has no fields."""
    found: list[Data] = []
    name: str | None = "Ethernet"
    offset = 0
    while name and len(found) < _MOST_HEADERS:
        layout = [field.split("/") for field in _LAYOUTS[name].split()]
        size = sum(int(field[1]) for field in layout) // 8
        data = frame[offset : offset + size]
        fields = dict(_fields(layout, data)) if len(data) == size else {}
        found.append({"name": name, "offset": offset, "fields": fields})
        offset += max(size, _size(name, fields))
        name = _following(name, fields)
    return found


def _fields(layout: list[list[str]], data: bytes) -> Iterator[tuple[str, object]]:
    bits, left = int.from_bytes(data), 8 * len(data)
    for name, width, *kind in layout:
        left -= int(width)
        if name != "-":
            yield name, _KINDS["".join(kind)](bits >> left & (1 << int(width)) - 1)


def _size(name: str, fields: dict[str, Any]) -> int:
    """With its options."""
    if not fields:
        return 0
    if name == "IPv6 extension":
        return int(8 + 8 * fields["length"])
    if name == "GRE":  # a checksum, a key and a sequence number
        return 4 + 4 * int(fields["flags"] & 0b1011).bit_count()
    return int(8 + 4 * fields["options"] if name == "Geneve" else 4 * fields.get("words", 0))


def _following(name: str, fields: dict[str, Any]) -> str | None:
    if not fields or fields.get("fragment"):
        return None
    if name in ("UDP", "VXLAN"):
        return _BY_PORT.get(fields["destination"]) if name == "UDP" else "Ethernet"
    return _BY_PROTOCOL.get(fields.get("protocol", -1)) or _BY_TYPE.get(fields.get("type", ""))
