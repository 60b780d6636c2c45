"""Bob Jenkins's lookup3 hash, which decides Linux's bloom filter bits and stack ids."""

import struct

_MASK = 0xFFFFFFFF
_MIX_ROTATIONS = (4, 6, 8, 16, 19, 4)
_FINAL_ROTATIONS = (14, 11, 25, 16, 4, 14, 24)


def jhash(data: bytes, seed: int = 0) -> int:
    """Of data that is not empty."""
    a = b = c = 0xDEADBEEF + len(data) + seed & _MASK
    *blocks, last = struct.iter_unpack("<3I", data + bytes(-len(data) % 12))
    for x, y, z in blocks:
        a, b, c = a + x & _MASK, b + y & _MASK, c + z & _MASK
        for bits in _MIX_ROTATIONS:  # each round does the same, with the words' roles moved on
            a, b, c = b, c + b & _MASK, (a - c ^ (c << bits | c >> 32 - bits)) & _MASK
    a, b, c = a + last[0] & _MASK, b + last[1] & _MASK, c + last[2] & _MASK
    for bits in _FINAL_ROTATIONS:
        a, b, c = b, (c ^ b) - (b << bits | b >> 32 - bits) & _MASK, a
    return int(b)
