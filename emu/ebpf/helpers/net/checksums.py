"""Internet checksums. Sums are of little-endian words, as the program's own loads see them."""

from emu.ebpf.contexts.skb import Skb
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, WORD
from emu.ebpf.runtime.errno import EACCES, EFAULT, EINVAL, ENOTSUPP
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled, load

_FIELD_SIZE, _PSEUDO_HEADER, _ZERO_MEANS_NONE, _ENFORCE, _IPV6 = 0xF, 0x10, 0x20, 0x40, 0x80
_L4_FLAGS = _FIELD_SIZE | _PSEUDO_HEADER | _ZERO_MEANS_NONE | _ENFORCE | _IPV6
_QUERY, _RAISE, _LOWER, _RESET = range(4)
_MOST_VERIFIED = 4


@compiled
def fold(total: int) -> int:
    """The 16-bit ones' complement sum of a number's words, which is 0 for 0 alone."""
    return total and (total - 1 & WORD) % 0xFFFF + 1


@compiled(inline=True)
def _sum(data: Bytes) -> int:
    """Of its 32-bit words."""
    total, whole = 0, len(data) & ~3
    for start in range(0, whole, 4):
        total = total + load(data, start, 4) & WORD
    return total + int.from_bytes(data[whole:], "little") if whole < len(data) else total


@compiled
def checksum(data: Bytes) -> int:
    return fold(_sum(data)) ^ 0xFFFF


@helper("bpf_csum_diff")
@compiled
def difference(memory: Memory, old: int, old_size: int, new: int, new_size: int, seed: int) -> int:
    total = (seed & U32) + _sum(memory.view(new, new_size & U32))
    if not old_size & U32:
        return fold(total)
    removed = _sum(memory.view(old, old_size & U32))
    if new_size & U32:
        return fold(total + _negated(removed))
    # Linux computes the complement of the old bytes' sum with the seed's complement.
    return fold(_negated(removed + (total ^ U32)))


@compiled
def _negated(total: int) -> int:
    """The complement of the 32-bit ones' complement sum."""
    return (total and (total - 1 & WORD) % U32 + 1) ^ U32


@compiled(inline=True)
def _replace(skb: Skb, offset: int, old: int, new: int, flags: int, *, is_l4: bool) -> int:
    if offset > 0xFFFF or offset & 1 or not skb.pull(offset + 2):
        return -EFAULT
    field, size = skb.data()[offset : offset + 2].cast("H"), flags & _FIELD_SIZE
    if flags & _ZERO_MEANS_NONE and not flags & _ENFORCE and not field[0]:
        return 0
    if size not in (0, 2, 4) or (old and not size):
        return -EINVAL
    # A sum of 32 bits starts from the widened checksum's complement, and so is never zero.
    mask = 0xFFFF if size == 2 and not is_l4 else U32
    width = 0xFFFF if size == 2 else U32
    removed = old & width ^ mask if size else 0
    field[0] = fold((field[0] ^ mask) + removed + (new & width)) ^ 0xFFFF
    if flags & _ZERO_MEANS_NONE and not field[0]:
        field[0] = 0xFFFF
    return 0


@helper("bpf_l3_csum_replace")
@compiled
def replace_l3(run: Invocation, ctx: int, offset: int, old: int, new: int, flags: int) -> int:
    skb = run.context_at(ctx, Skb)
    if flags & ~_FIELD_SIZE:
        return -EINVAL
    return _replace(skb, offset & U32, old, new, flags, is_l4=False)


@helper("bpf_l4_csum_replace")
@compiled
def replace_l4(run: Invocation, ctx: int, offset: int, old: int, new: int, flags: int) -> int:
    skb = run.context_at(ctx, Skb)
    if flags & ~_L4_FLAGS:
        return -EINVAL
    return _replace(skb, offset & U32, old, new, flags, is_l4=True)


@helper("bpf_csum_update")
@compiled
def update(run: Invocation, ctx: int) -> int:
    """No device has summed the packet, so there is no sum to update."""
    run.context_at(ctx, Skb)
    return -ENOTSUPP


@helper("bpf_csum_level")
@compiled
def level(run: Invocation, ctx: int, action: int) -> int:
    skb = run.context_at(ctx, Skb)
    count = skb.verified_checksums
    if action == _QUERY:
        return count - 1 if count else -EACCES
    if action > _RESET:
        return -EINVAL
    count = count + 1 if action == _RAISE else count - 1 if action == _LOWER else 0
    skb.verified_checksums = min(max(count, 0), _MOST_VERIFIED)
    return 0
