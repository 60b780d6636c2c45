"""Helpers that add bytes to a socket buffer, or take them out."""

from emu.ebpf.contexts import flows
from emu.ebpf.contexts.flows import (
    DOT1Q,
    ETHERNET_BYTES,
    IPV4,
    IPV4_BYTES,
    IPV6,
    IPV6_BYTES,
    VLAN_BYTES,
    VLAN_TYPES,
    ip_header_bytes,
    swap16,
)
from emu.ebpf.contexts.skb import (
    GSO_SEGMENTS,
    GSO_SIZE,
    VLAN_PRESENT,
    VLAN_PROTOCOL,
    VLAN_TCI,
    Skb,
    SkSkb,
)
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.runtime.errno import EALREADY, EFAULT, EINVAL, ENOMEM, ENOTSUPP
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.packet import MAX_PACKET_BYTES
from emu.errors import Fault
from emu.jit import compiled, store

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
@compiled
def change_head(run: Invocation, ctx: int, room: int, flags: int) -> int:
    skb, room = run.context_at(ctx, Skb), room & U32
    if flags or skb.length + room > (MAX_PACKET_BYTES if skb.words[GSO_SIZE] else _LONGEST):
        return -EINVAL
    skb.splice(0, 0, room)
    skb.unseen_link, skb.network = 0, skb.network + room
    skb.transport += room if skb.transport else 0
    return 0


@helper("bpf_skb_change_tail")
@compiled
def change_tail(run: Invocation, ctx: int, length: int, flags: int) -> int:
    skb, length = run.context_at(ctx, Skb), length & U32
    if flags or not max(skb.network, skb.transport) <= length <= _LONGEST:
        return -EINVAL
    if skb.is_encapsulated:
        return -ENOTSUPP
    kept = min(length, skb.length)
    skb.splice(kept, skb.length - kept, length - kept)
    if skb.words[GSO_SIZE]:
        skb.words[GSO_SIZE] = skb.words[GSO_SEGMENTS] = 0
    return 0


@compiled
def _make_room(skb: Skb, offset: int, delta: int) -> int:
    """Insert zeros at `offset`, or remove bytes there. The headers ahead of it stay in place."""
    if not skb.splice(offset, max(-delta, 0), max(delta, 0)):
        return -ENOMEM
    if skb.transport and skb.transport >= offset:
        skb.transport = max(skb.transport + delta, offset)
    return 0


@helper("bpf_skb_change_proto")
@compiled
def change_protocol(run: Invocation, ctx: int, protocol: int, flags: int) -> int:
    skb, protocol = run.context_at(ctx, Skb), swap16(protocol)
    if flags:
        return -EINVAL
    if protocol == skb.protocol or not (
        ip_header_bytes(protocol) and ip_header_bytes(skb.protocol)
    ):
        return -ENOTSUPP
    delta = ip_header_bytes(protocol) - ip_header_bytes(skb.protocol)
    if error := _make_room(skb, skb.network - skb.link, delta):
        return error
    skb.set_protocol(protocol)
    skb.clear_hash()
    return 0


@helper("bpf_skb_adjust_room")
@compiled
def adjust_room(run: Invocation, ctx: int, delta: int, mode: int, flags: int) -> int:
    skb, delta, mode = run.context_at(ctx, Skb), s32(delta), mode & U32
    is_stream = isinstance(skb, SkSkb)
    if (flags or mode) if is_stream else flags & ~(_FIXED_GSO | _KEEP_CHECKSUM | _ENCAP | _DECAP):
        return -EINVAL
    if abs(delta) > _MOST_ROOM:
        return -EFAULT
    if is_stream:
        return _make_room(skb, 0, delta)
    if not ip_header_bytes(skb.protocol) or mode not in (_BEHIND_NETWORK, _BEHIND_LINK):
        return -ENOTSUPP
    if skb.words[GSO_SIZE] and not flags & _FIXED_GSO and _is_udp(skb) and not skb.has_old_rules:
        raise Fault(
            "this UDP packet has a gso_size, and Linux resizes its segments only if they are TCP's",
            kind="helper",
            hint="pass BPF_F_ADJ_ROOM_FIXED_GSO, or mock bpf_skb_adjust_room",
        )
    offset = skb.network - skb.link + ip_header_bytes(skb.protocol) * (mode == _BEHIND_NETWORK)
    error = _shrink(skb, offset, -delta, flags) if delta < 0 else _grow(skb, offset, delta, flags)
    if error:
        return error
    if not flags & _KEEP_CHECKSUM:
        skb.verified_checksums = 0
    if skb.words[GSO_SIZE]:
        skb.words[GSO_SEGMENTS] = 0
        if not flags & _FIXED_GSO:
            skb.words[GSO_SIZE] = skb.words[GSO_SIZE] - delta & 0xFFFF
    return 0


@compiled
def _is_udp(skb: Skb) -> bool:
    """And not because the program has put it in a tunnel."""
    inner = flows.find_transport(skb.protocol, skb.data(), skb.network)[0]
    return inner == flows.UDP and not skb.is_encapsulated


@compiled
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
    skb.set_protocol(IPV6 if flags & _ENCAP_IPV6 else IPV4)
    skb.is_encapsulated = True
    if flags & _ENCAP_L4:
        skb.transport = skb.network + ip_header_bytes(skb.protocol)
    return 0


@compiled
def _tunnel_bytes(outer: int, kind: int) -> int:
    """The least that goes when a tunnel is taken off; -1 for several kinds at once."""
    if kind in (_DECAP_GRE, _DECAP_UDP):
        return ip_header_bytes(outer) + (4 if kind == _DECAP_GRE else 8)
    if kind in (_DECAP_IPIP4, _DECAP_IPIP6):
        return IPV4_BYTES if kind == _DECAP_IPIP4 else IPV6_BYTES
    return -1 if kind else 0


@compiled
def _shrink(skb: Skb, offset: int, size: int, flags: int) -> int:
    inner = IPV4 if flags & _DECAP_IPV4 else IPV6 if flags & _DECAP_IPV6 else skb.protocol
    least = _tunnel_bytes(skb.protocol, flags & _DECAP_TUNNEL)
    if flags & _DECAP_L3 == _DECAP_L3 or not 0 <= least <= size:
        return -EINVAL
    if skb.length - skb.network - size < ip_header_bytes(inner):
        return -ENOTSUPP
    if flags & _ENCAP:
        return -EINVAL
    if error := _make_room(skb, offset, -size):
        return error
    skb.set_protocol(inner)
    if flags & _DECAP_TUNNEL:
        skb.is_encapsulated = False
    return 0


@compiled
def _set_tag(skb: Skb, protocol: int, tci: int) -> None:
    """The outermost VLAN tag is kept beside the packet, as a device would have stripped it."""
    words = skb.words
    words[VLAN_PRESENT], words[VLAN_TCI] = int(protocol != 0), tci
    store(skb.struct.storage, 4 * VLAN_PROTOCOL, 2, protocol, "big")


@helper("bpf_skb_vlan_push")
@compiled
def vlan_push(run: Invocation, ctx: int, protocol: int, tci: int) -> int:
    skb, protocol = run.context_at(ctx, Skb), swap16(protocol)
    if skb.words[VLAN_PRESENT]:
        inner = swap16(skb.words[VLAN_PROTOCOL])
        if not skb.splice(_TYPE_FIELD, 0, VLAN_BYTES):
            return -ENOMEM
        store(skb.data(), _TYPE_FIELD, 4, inner << 16 | skb.words[VLAN_TCI] & 0xFFFF, "big")
        skb.set_protocol(inner)
        skb.transport += VLAN_BYTES if skb.transport else 0
    _set_tag(skb, protocol if protocol in VLAN_TYPES else DOT1Q, tci & 0xFFFF)
    return 0


@helper("bpf_skb_vlan_pop")
@compiled
def vlan_pop(run: Invocation, ctx: int) -> int:
    skb = run.context_at(ctx, Skb)
    if skb.words[VLAN_PRESENT]:
        _set_tag(skb, 0, 0)
    elif skb.protocol in VLAN_TYPES and _take_tag(skb) < 0:
        return -ENOMEM
    if (protocol := skb.protocol) in VLAN_TYPES:
        if (tci := _take_tag(skb)) < 0:
            return -ENOMEM
        _set_tag(skb, protocol, tci)
    return 0


@compiled
def _take_tag(skb: Skb) -> int:
    """Remove the tag that is in the packet, and give its control information, or -1."""
    if not skb.pull(ETHERNET_BYTES + VLAN_BYTES):
        return -1
    tci = int.from_bytes(skb.data()[ETHERNET_BYTES : ETHERNET_BYTES + 2], "big")
    skb.splice(_TYPE_FIELD, VLAN_BYTES)
    skb.set_protocol(flows.protocol_at(skb.data(), _TYPE_FIELD))
    skb.network = max(skb.network - VLAN_BYTES, ETHERNET_BYTES)
    skb.transport = max(skb.transport - VLAN_BYTES, 0)
    return tci
