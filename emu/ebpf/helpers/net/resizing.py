"""Helpers that add bytes to a socket buffer, or take them out."""

from emu.ebpf.contexts import flows
from emu.ebpf.contexts.flows import (
    DOT1Q,
    ETHERNET_BYTES,
    IP_HEADER_BYTES,
    IPV4,
    IPV6,
    VLAN_BYTES,
    VLAN_TYPES,
    swap16,
)
from emu.ebpf.contexts.skb import GSO_SIZE, Skb, SkSkb
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.runtime.errno import EALREADY, EFAULT, EINVAL, ENOMEM, ENOTSUPP
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.packet import MAX_PACKET_BYTES

_LONGEST = 4 * 4096 - 320  # what Linux lets a helper grow a packet to
_MOST_ROOM = 0xFFF
_TYPE_FIELD = 12  # of an Ethernet header

_BEHIND_NETWORK, _BEHIND_LINK = 0, 1
(
    _FIXED_GSO,
    _ENCAP_IPV4,
    _ENCAP_IPV6,
    _ENCAP_GRE,
    _ENCAP_UDP,
    _KEEP_CHECKSUM,
    _ENCAP_ETHERNET,
    _DECAP_IPV4,
    _DECAP_IPV6,
    _DECAP_GRE,
    _DECAP_UDP,
    _DECAP_IPIP4,
    _DECAP_IPIP6,
) = (1 << bit for bit in range(13))
_INNER_LINK_SHIFT = 56
_ENCAP_L3, _ENCAP_L4 = _ENCAP_IPV4 | _ENCAP_IPV6, _ENCAP_GRE | _ENCAP_UDP
_ENCAP = _ENCAP_L3 | _ENCAP_L4 | _ENCAP_ETHERNET | 0xFF << _INNER_LINK_SHIFT
_DECAP_L3, _DECAP_L4 = _DECAP_IPV4 | _DECAP_IPV6, _DECAP_GRE | _DECAP_UDP
_DECAP_TUNNEL = _DECAP_L4 | _DECAP_IPIP4 | _DECAP_IPIP6
_DECAP = _DECAP_L3 | _DECAP_TUNNEL


@helper("bpf_skb_change_head")
def change_head(run: Invocation, ctx: int, room: int, flags: int) -> int:
    skb, room = run.context_at(ctx, Skb), room & U32
    if flags or skb.length + room > (MAX_PACKET_BYTES if skb.words[GSO_SIZE] else _LONGEST):
        return -EINVAL
    skb.splice(0, 0, bytes(room))
    skb.unseen_link, skb.network = 0, skb.network + room
    skb.transport += room if skb.transport else 0
    return 0


@helper("bpf_skb_change_tail")
def change_tail(run: Invocation, ctx: int, length: int, flags: int) -> int:
    skb, length = run.context_at(ctx, Skb), length & U32
    if flags or not max(skb.network, skb.transport) <= length <= _LONGEST:
        return -EINVAL
    if skb.is_encapsulated:
        return -ENOTSUPP
    kept = min(length, skb.length)
    skb.splice(kept, skb.length - kept, bytes(length - kept))
    if skb.words[GSO_SIZE]:
        skb.struct["gso_size"] = skb.struct["gso_segs"] = 0
    return 0


def _make_room(skb: Skb, offset: int, delta: int) -> int:
    """Insert zeros at `offset`, or remove bytes there. The headers ahead of it stay in place."""
    if not skb.splice(offset, max(-delta, 0), bytes(max(delta, 0))):
        return -ENOMEM
    if skb.transport and skb.transport >= offset:
        skb.transport = max(skb.transport + delta, offset)
    return 0


@helper("bpf_skb_change_proto")
def change_protocol(run: Invocation, ctx: int, protocol: int, flags: int) -> int:
    skb, protocol = run.context_at(ctx, Skb), swap16(protocol)
    if flags:
        return -EINVAL
    if {skb.protocol, protocol} != {IPV4, IPV6}:
        return -ENOTSUPP
    delta = IP_HEADER_BYTES[protocol] - IP_HEADER_BYTES[skb.protocol]
    if error := _make_room(skb, skb.network - skb.link, delta):
        return error
    skb.protocol = protocol
    skb.clear_hash()
    return 0


@helper("bpf_skb_adjust_room")
def adjust_room(run: Invocation, ctx: int, delta: int, mode: int, flags: int) -> int:
    skb, delta, mode = run.context_at(ctx, Skb), s32(delta), mode & U32
    is_stream = isinstance(skb, SkSkb)
    if (flags or mode) if is_stream else flags & ~(_FIXED_GSO | _KEEP_CHECKSUM | _ENCAP | _DECAP):
        return -EINVAL
    if abs(delta) > _MOST_ROOM:
        return -EFAULT
    if is_stream:
        return _make_room(skb, 0, delta)
    if skb.protocol not in IP_HEADER_BYTES or mode not in (_BEHIND_NETWORK, _BEHIND_LINK):
        return -ENOTSUPP
    offset = skb.network - skb.link + IP_HEADER_BYTES[skb.protocol] * (mode == _BEHIND_NETWORK)
    error = _shrink(skb, offset, -delta, flags) if delta < 0 else _grow(skb, offset, delta, flags)
    if error:
        return error
    if not flags & _KEEP_CHECKSUM:
        skb.verified_checksums = 0
    if skb.words[GSO_SIZE]:
        skb.struct["gso_segs"] = 0
        if not flags & _FIXED_GSO:
            skb.words[GSO_SIZE] = skb.words[GSO_SIZE] - delta & 0xFFFF
    return 0


def _grow(skb: Skb, offset: int, size: int, flags: int) -> int:
    if flags & _DECAP:
        return -EINVAL
    if skb.length + size > _LONGEST and not skb.words[GSO_SIZE]:
        return -ENOTSUPP
    if not flags & _ENCAP_L3:
        return _make_room(skb, offset, size)
    inner_link = flags >> _INNER_LINK_SHIFT
    if flags & _ENCAP_L3 == _ENCAP_L3 or flags & _ENCAP_L4 == _ENCAP_L4:
        return -EINVAL
    if flags & _ENCAP_ETHERNET and inner_link < ETHERNET_BYTES:
        return -EINVAL
    if skb.is_encapsulated:
        return -EALREADY
    if inner_link > size:
        return -EINVAL
    if error := _make_room(skb, offset, size):
        return error
    skb.protocol, skb.is_encapsulated = IPV6 if flags & _ENCAP_IPV6 else IPV4, True
    if flags & _ENCAP_L4:
        skb.transport = skb.network + IP_HEADER_BYTES[skb.protocol]
    return 0


def _shrink(skb: Skb, offset: int, size: int, flags: int) -> int:
    outer = IP_HEADER_BYTES[skb.protocol]
    tunnel_bytes = {
        0: 0,
        _DECAP_GRE: outer + 4,
        _DECAP_UDP: outer + 8,
        _DECAP_IPIP4: IP_HEADER_BYTES[IPV4],
        _DECAP_IPIP6: IP_HEADER_BYTES[IPV6],
    }.get(flags & _DECAP_TUNNEL)
    inner = {0: skb.protocol, _DECAP_IPV4: IPV4, _DECAP_IPV6: IPV6}.get(flags & _DECAP_L3)
    if inner is None or tunnel_bytes is None or size < tunnel_bytes:
        return -EINVAL
    if skb.length - skb.network - size < IP_HEADER_BYTES[inner]:
        return -ENOTSUPP
    if flags & _ENCAP:
        return -EINVAL
    if error := _make_room(skb, offset, -size):
        return error
    skb.protocol = inner
    if flags & _DECAP_TUNNEL:
        skb.is_encapsulated = False
    return 0


def _set_tag(skb: Skb, protocol: int, tci: int) -> None:
    """The outermost VLAN tag is kept beside the packet, as a device would have stripped it."""
    struct = skb.struct
    struct["vlan_present"], struct["vlan_proto"], struct["vlan_tci"] = bool(protocol), protocol, tci


@helper("bpf_skb_vlan_push")
def vlan_push(run: Invocation, ctx: int, protocol: int, tci: int) -> int:
    skb, protocol = run.context_at(ctx, Skb), swap16(protocol)
    if skb.struct["vlan_present"]:
        inner = skb.struct["vlan_proto"]
        tag = inner << 16 | skb.struct["vlan_tci"] & 0xFFFF
        if not skb.splice(_TYPE_FIELD, 0, tag.to_bytes(VLAN_BYTES, "big")):
            return -ENOMEM
        skb.protocol = inner
        skb.transport += VLAN_BYTES if skb.transport else 0
    _set_tag(skb, protocol if protocol in VLAN_TYPES else DOT1Q, tci & 0xFFFF)
    return 0


@helper("bpf_skb_vlan_pop")
def vlan_pop(run: Invocation, ctx: int) -> int:
    skb = run.context_at(ctx, Skb)
    if skb.struct["vlan_present"]:
        _set_tag(skb, 0, 0)
    elif skb.protocol in VLAN_TYPES and _take_tag(skb) is None:
        return -ENOMEM
    if (protocol := skb.protocol) in VLAN_TYPES:
        if (tci := _take_tag(skb)) is None:
            return -ENOMEM
        _set_tag(skb, protocol, tci)
    return 0


def _take_tag(skb: Skb) -> int | None:
    """Remove the tag that is in the packet, and give its control information."""
    if not skb.pull(ETHERNET_BYTES + VLAN_BYTES):
        return None
    tci = int.from_bytes(skb.data()[ETHERNET_BYTES : ETHERNET_BYTES + 2], "big")
    skb.splice(_TYPE_FIELD, VLAN_BYTES)
    skb.protocol = flows.protocol_at(skb.data(), _TYPE_FIELD)
    skb.network = max(skb.network - VLAN_BYTES, ETHERNET_BYTES)
    skb.transport = max(skb.transport - VLAN_BYTES, 0)
    return tci
