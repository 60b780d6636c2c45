"""Tunnel metadata and encapsulation. No packet has come through a tunnel or IPsec."""

from emu.ebpf.contexts.flows import IP_HEADER_BYTES, IPV4, IPV6, UDP
from emu.ebpf.contexts.skb import Skb, Tunnel
from emu.ebpf.helpers.net.checksums import checksum
from emu.ebpf.helpers.net.skb import fill
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.runtime.errno import EINVAL, ENOENT, ENOMEM, EPROTO
from emu.ebpf.runtime.fields import Fields, Layout
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory

_KEY = Layout.parse(
    "bpf_tunnel_key", "u32 id remote[4]; u8 tos ttl; u16 extension; u32 label local[4]"
)
_KEY_SIZES = (8, 22, 24, 28, _KEY.size)  # as it has grown over the years
_IPV6, _NO_CHECKSUM, _DONT_FRAGMENT, _SEQUENCE, _NO_KEY = 1, 2, 4, 8, 16
_WANTS_FLAGS = 16
_SET_FLAGS = _IPV6 | _NO_CHECKSUM | _DONT_FRAGMENT | _SEQUENCE | _NO_KEY
# In `tunnel_flags`.
_HAS_CHECKSUM, _HAS_KEY, _HAS_SEQUENCE, _IS_WHOLE, _UNCACHED = 1, 4, 8, 0x100, 0x2000
_HAS_OPTIONS = 0xD800
_MAX_OPTIONS, _LABEL_MASK = 255, 0xFFFFF
_ENCAPSULATE_IN_IP, _MAX_OUTER_HEADERS, _UDP_HEADER_BYTES = 2, 256, 8


@helper("bpf_skb_set_tunnel_key")
def set_key(run: Invocation, memory: Memory, ctx: int, source: int, size: int, flags: int) -> int:
    skb = run.context_at(ctx, Skb)
    if flags & ~_SET_FLAGS or size & U32 not in _KEY_SIZES:
        return -EINVAL
    key = memory.read(source, size & U32).ljust(_KEY.size, b"\0")
    fields = Fields(_KEY, bytearray(key))
    if fields["extension"] or (fields["label"] and not flags & _IPV6):
        return -EINVAL
    skb.tunnel = Tunnel(key, flags)
    return 0


@helper("bpf_skb_get_tunnel_key")
def get_key(run: Invocation, memory: Memory, ctx: int, buffer: int, size: int, flags: int) -> int:
    tunnel, size = run.context_at(ctx, Skb).tunnel, size & U32
    if tunnel is None or flags & ~(_IPV6 | _WANTS_FLAGS):
        return fill(memory, buffer, size, b"", -EINVAL)
    if (tunnel.flags ^ flags) & _IPV6:
        return fill(memory, buffer, size, b"", -EPROTO)
    if size not in _KEY_SIZES or (size == _KEY_SIZES[0] and flags & _IPV6):
        return fill(memory, buffer, size, b"", -EINVAL)
    # The key is read as the far end would receive it, so the two addresses change places.
    sent, words = Fields(_KEY, bytearray(tunnel.key)), 4 if flags & _IPV6 else 1
    received = {"remote": sent["local"][:words], "local": sent["remote"][:words]}
    received["label"] = sent["label"] & _LABEL_MASK
    received["extension"] = _described(tunnel).to_bytes(2, "big") if flags & _WANTS_FLAGS else 0
    return fill(memory, buffer, size, bytes(_KEY.pack(sent, received)), 0)


def _described(tunnel: Tunnel) -> int:
    flags = tunnel.flags
    return (
        _UNCACHED
        | _HAS_CHECKSUM * (not flags & _NO_CHECKSUM)
        | _HAS_KEY * (not flags & _NO_KEY)
        | _HAS_SEQUENCE * bool(flags & _SEQUENCE)
        | _IS_WHOLE * bool(flags & _DONT_FRAGMENT)
        | _HAS_OPTIONS * bool(tunnel.options)
    )


@helper("bpf_skb_set_tunnel_opt")
def set_options(run: Invocation, memory: Memory, ctx: int, source: int, size: int) -> int:
    skb, size = run.context_at(ctx, Skb), size & U32
    if skb.tunnel is None or size % 4:
        return -EINVAL
    if size > _MAX_OPTIONS:
        return -ENOMEM
    skb.tunnel = skb.tunnel._replace(options=memory.read(source, size))
    return 0


@helper("bpf_skb_get_tunnel_opt")
def get_options(run: Invocation, memory: Memory, ctx: int, buffer: int, size: int) -> int:
    tunnel, size = run.context_at(ctx, Skb).tunnel, size & U32
    if tunnel is None or not tunnel.options:
        return fill(memory, buffer, size, b"", -ENOENT)
    if size < len(tunnel.options):
        return fill(memory, buffer, size, b"", -ENOMEM)
    return fill(memory, buffer, size, tunnel.options, len(tunnel.options))


@helper("bpf_skb_get_xfrm_state")
def get_ipsec_state(
    run: Invocation, memory: Memory, ctx: int, index: int, buffer: int, size: int
) -> int:
    run.context_at(ctx, Skb)
    return fill(memory, buffer, size & U32, b"", -EINVAL)


@helper("bpf_skb_get_xfrm_info")
def get_ipsec_interface(run: Invocation, ctx: int) -> int:
    run.context_at(ctx, Skb)
    return -EINVAL


@helper("bpf_lwt_push_encap")
def encapsulate(
    run: Invocation, memory: Memory, ctx: int, kind: int, source: int, size: int
) -> int:
    """The machine has no segment routing, so IP is the only kind."""
    skb, size = run.context_at(ctx, Skb), size & U32
    if kind & U32 != _ENCAPSULATE_IN_IP or not IP_HEADER_BYTES[IPV4] <= size <= _MAX_OUTER_HEADERS:
        return -EINVAL
    outer = bytearray(memory.read(source, size))
    version = outer[0] >> 4
    if version == 4:
        protocol, length, inner = IPV4, 4 * (outer[0] & 15), outer[9]
    else:
        protocol, length, inner = IPV6, IP_HEADER_BYTES[IPV6], outer[6]
    if version not in (4, 6) or size < length + _UDP_HEADER_BYTES * (inner == UDP):
        return -EINVAL
    if protocol == IPV4 and not any(outer[10:12]):
        outer[10:12] = checksum(bytes(outer[:length]))
    if not skb.splice(0, 0, bytes(outer)):
        return -ENOMEM
    skb.protocol, skb.network, skb.is_encapsulated = protocol, 0, True
    skb.clear_hash()
    return 0
