"""Bob Jenkins's lookup3 hash, which decides Linux's bloom filter bits and stack ids."""

from emu.ebpf.isa.integers import U32
from emu.ebpf.runtime.memory import Bytes
from emu.jit import compiled, load

_MIX_ROTATIONS = (4, 6, 8, 16, 19, 4)
_FINAL_ROTATIONS = (14, 11, 25, 16, 4, 14, 24)


@compiled(inline=True)
def jhash(data: Bytes, seed: int = 0) -> int:
    """Of data that is not empty."""
    a = b = c = 0xDEADBEEF + len(data) + seed & U32
    while True:
        a, b, c = a + _word(data, 0) & U32, b + _word(data, 4) & U32, c + _word(data, 8) & U32
        if len(data) <= 12:
            break
        for bits in _MIX_ROTATIONS:  # each round does the same, with the words' roles moved on
            a, b, c = b, c + b & U32, (a - c ^ (c << bits | c >> 32 - bits)) & U32
        data = data[12:]
    for bits in _FINAL_ROTATIONS:
        a, b, c = b, (c ^ b) - (b << bits | b >> 32 - bits) & U32, a
    return b


@compiled(inline=True)
def _word(data: Bytes, start: int) -> int:
    """Zeros follow the data."""
    if start + 4 <= len(data):
        return load(data, start, 4)
    return int.from_bytes(data[start:], "little") if start < len(data) else 0
