"""Registers are unsigned; these read them as C's other integer types."""

from emu.jit import compiled

WORD, U32 = (1 << 64) - 1, (1 << 32) - 1


@compiled
def signed(value: int, bits: int = 64) -> int:
    sign = 1 << bits - 1
    return (value & 2 * sign - 1 ^ sign) - sign


@compiled
def s32(value: int) -> int:
    return (value & U32 ^ 1 << 31) - (1 << 31)
