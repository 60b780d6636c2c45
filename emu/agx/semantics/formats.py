"""Floats as the GPU keeps them. 32-bit denormals are zero; a NaN result has one pattern."""

from typing import NamedTuple

from emu.agx.lanes.emitter import F32, F64, I32, U32, U64, Emitter, Lanes

SIGN, EXPONENT = 0x80000000, 0x7F800000


class Format(NamedTuple):
    exponent: int
    fraction: int

    @property
    def infinity(self) -> int:
        return (1 << self.exponent) - 1 << self.fraction

    @property
    def sign(self) -> int:
        return 1 << self.exponent + self.fraction


SINGLE, HALF, BFLOAT = Format(8, 23), Format(5, 10), Format(8, 7)


def flushed(emit: Emitter, bits: Lanes) -> Lanes:
    return emit.where(bits & EXPONENT == 0, bits & SIGN, bits)


def decode(emit: Emitter, bits: Lanes, kind: Format) -> Lanes:
    """As 32-bit floats."""
    if kind is not HALF:
        return flushed(emit, bits << SINGLE.fraction - kind.fraction).view(F32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + (112 << 23)
    denormal = (magnitude.view(I32).astype(F32) * 2.0**-24).view(U32)
    single = emit.where(magnitude >= HALF.infinity, normal | EXPONENT, normal)
    return (emit.where(magnitude < 0x400, denormal, single) | (bits & 0x8000) << 16).view(F32)


def encode(emit: Emitter, real: Lanes, kind: Format, toward_zero: bool = False) -> Lanes:
    """The bits of floats or doubles, rounded once."""
    if kind is SINGLE and not toward_zero:
        bits = flushed(emit, real.astype(F32).view(U32))
    else:
        bits = _rounded(emit, real.astype(F64), kind, toward_zero)
    return emit.where(real == real, bits, kind.infinity | 1 << kind.fraction - 1)


def _rounded(emit: Emitter, double: Lanes, kind: Format, toward_zero: bool) -> Lanes:
    """It counts units of the last place, which carry into the exponent by themselves."""
    least = 1025 - (1 << kind.exponent - 1)  # the exponent of the smallest normal, in a double
    magnitude = emit.where(abs(double) < 2.0**200, abs(double), 2.0**200)
    exponent = magnitude.view(U64) >> 52
    exponent = emit.where(exponent > least, exponent, least)
    scale = ((2046 + kind.fraction - exponent) << 52).view(F64)
    units = emit.function("trunc" if toward_zero else "rint", magnitude * scale)
    code = ((exponent - least).astype(U32) << kind.fraction) + units.astype(I32).view(U32)
    most = kind.infinity - toward_zero
    return emit.where(code < most, code, most) | (double.view(U64) >> 63).astype(U32) * kind.sign


def clamped(emit: Emitter, real: Lanes, least: float, most: float) -> Lanes:
    """NaN gives 0."""
    real = emit.where(real == real, real, 0.0)
    return emit.where(real > least, emit.where(real < most, real, most), least)
