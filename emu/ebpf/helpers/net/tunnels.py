"""Tunnel metadata and encapsulation. No packet has come through a tunnel or IPsec."""

from emu.ebpf.contexts.flows import IPV4, IPV4_BYTES, IPV6, IPV6_BYTES, UDP
from emu.ebpf.contexts.skb import TUNNEL_KEY_BYTES, Skb, TunnelState
from emu.ebpf.helpers.net.checksums import checksum
from emu.ebpf.helpers.net.skb import fill
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.runtime.errno import EINVAL, ENOENT, ENOMEM, EPROTO
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.jit import compiled, load, store

# The offsets in a `struct bpf_tunnel_key`, and the sizes that it has had over the years.
_REMOTE, _EXTENSION, _LABEL, _LOCAL = 4, 22, 24, 28
_KEY_SIZES = (8, _EXTENSION, _LABEL, _LOCAL, TUNNEL_KEY_BYTES)
_IPV6, _NO_CHECKSUM, _DONT_FRAGMENT, _SEQUENCE, _NO_KEY = 1, 2, 4, 8, 16
_WANTS_FLAGS = 16
_SET_FLAGS = _IPV6 | _NO_CHECKSUM | _DONT_FRAGMENT | _SEQUENCE | _NO_KEY
# In `tunnel_flags`.
_HAS_CHECKSUM, _HAS_KEY, _HAS_SEQUENCE, _IS_WHOLE, _UNCACHED = 1, 4, 8, 0x100, 0x2000
_HAS_OPTIONS = 0xD800
_LABEL_MASK = 0xFFFFF
_ENCAPSULATE_IN_IP, _MAX_OUTER_HEADERS, _UDP_HEADER_BYTES = 2, 256, 8


@helper("bpf_skb_set_tunnel_key")
@compiled
def set_key(run: Invocation, memory: Memory, ctx: int, source: int, size: int, flags: int) -> int:
    skb = run.context_at(ctx, Skb)
    if flags & ~_SET_FLAGS or size & U32 not in _KEY_SIZES:
        return -EINVAL
    key, tunnel = memoryview(bytearray(TUNNEL_KEY_BYTES)), skb.tunnel_state
    key[: size & U32] = memory.view(source, size & U32)
    if load(key, _EXTENSION, 2) or (load(key, _LABEL, 4) and not flags & _IPV6):
        return -EINVAL
    tunnel.key[:] = key
    tunnel.flags, tunnel.options_size, skb.has_tunnel = flags, 0, True
    return 0


@helper("bpf_skb_get_tunnel_key")
@compiled
def get_key(run: Invocation, memory: Memory, ctx: int, buffer: int, size: int, flags: int) -> int:
    skb, size = run.context_at(ctx, Skb), size & U32
    if not skb.has_tunnel or flags & ~(_IPV6 | _WANTS_FLAGS):
        return fill(memory, buffer, size, b"", -EINVAL)
    tunnel = skb.tunnel_state
    if (tunnel.flags ^ flags) & _IPV6:
        return fill(memory, buffer, size, b"", -EPROTO)
    if size not in _KEY_SIZES or (size == _KEY_SIZES[0] and flags & _IPV6):
        return fill(memory, buffer, size, b"", -EINVAL)
    # The key is read as the far end would receive it, so the two addresses change places.
    key, sent, width = (
        memoryview(bytearray(TUNNEL_KEY_BYTES)),
        tunnel.key,
        16 if flags & _IPV6 else 4,
    )
    key[:_REMOTE], key[_REMOTE + 16 : _EXTENSION] = sent[:_REMOTE], sent[_REMOTE + 16 : _EXTENSION]
    key[_REMOTE : _REMOTE + width] = sent[_LOCAL : _LOCAL + width]
    key[_LOCAL : _LOCAL + width] = sent[_REMOTE : _REMOTE + width]
    store(key, _LABEL, 4, load(sent, _LABEL, 4) & _LABEL_MASK)
    store(key, _EXTENSION, 2, _described(tunnel) if flags & _WANTS_FLAGS else 0, "big")
    return fill(memory, buffer, size, key, 0)


@compiled
def _described(tunnel: TunnelState) -> int:
    flags = tunnel.flags
    return (
        _UNCACHED
        | _HAS_CHECKSUM * (not flags & _NO_CHECKSUM)
        | _HAS_KEY * (not flags & _NO_KEY)
        | _HAS_SEQUENCE * bool(flags & _SEQUENCE)
        | _IS_WHOLE * bool(flags & _DONT_FRAGMENT)
        | _HAS_OPTIONS * bool(tunnel.options_size)
    )


@helper("bpf_skb_set_tunnel_opt")
@compiled
def set_options(run: Invocation, memory: Memory, ctx: int, source: int, size: int) -> int:
    skb, size = run.context_at(ctx, Skb), size & U32
    if not skb.has_tunnel or size % 4:
        return -EINVAL
    if size > len(skb.tunnel_state.options):
        return -ENOMEM
    skb.tunnel_state.options[:size] = memory.view(source, size)
    skb.tunnel_state.options_size = size
    return 0


@helper("bpf_skb_get_tunnel_opt")
@compiled
def get_options(run: Invocation, memory: Memory, ctx: int, buffer: int, size: int) -> int:
    skb, size = run.context_at(ctx, Skb), size & U32
    options = skb.tunnel_state.options[: skb.tunnel_state.options_size * skb.has_tunnel]
    if not options or size < len(options):
        return fill(memory, buffer, size, b"", -ENOMEM if options else -ENOENT)
    return fill(memory, buffer, size, options, len(options))


@helper("bpf_skb_get_xfrm_state")
@compiled
def get_ipsec_state(
    run: Invocation, memory: Memory, ctx: int, index: int, buffer: int, size: int
) -> int:
    run.context_at(ctx, Skb)
    return fill(memory, buffer, size & U32, b"", -EINVAL)


@helper("bpf_skb_get_xfrm_info")
@compiled
def get_ipsec_interface(run: Invocation, ctx: int) -> int:
    run.context_at(ctx, Skb)
    return -EINVAL


@helper("bpf_lwt_push_encap")
@compiled
def encapsulate(
    run: Invocation, memory: Memory, ctx: int, kind: int, source: int, size: int
) -> int:
    """The machine has no segment routing, so IP is the only kind."""
    skb, size = run.context_at(ctx, Skb), size & U32
    if kind & U32 != _ENCAPSULATE_IN_IP or not IPV4_BYTES <= size <= _MAX_OUTER_HEADERS:
        return -EINVAL
    outer = memoryview(bytearray(_MAX_OUTER_HEADERS))[:size]
    outer[:] = memory.view(source, size)
    version = outer[0] >> 4
    if version == 4:
        protocol, length, inner = IPV4, 4 * (outer[0] & 15), outer[9]
    else:
        protocol, length, inner = IPV6, IPV6_BYTES, outer[6]
    if version not in (4, 6) or size < length + _UDP_HEADER_BYTES * (inner == UDP):
        return -EINVAL
    if protocol == IPV4 and not load(outer, 10, 2):
        store(outer, 10, 2, checksum(outer[:length]))
    if not skb.splice(0, 0, size):
        return -ENOMEM
    skb.data()[:size] = outer
    skb.set_protocol(protocol)
    skb.network, skb.is_encapsulated = 0, True
    skb.clear_hash()
    return 0
