"""Floats to and from the channels of pixel formats."""

from emu.agx.lanes.emitter import F64, I32, U32, Lanes, unknown
from emu.agx.semantics import formats
from emu.agx.semantics.floats import exp2, log2
from emu.agx.semantics.operands import ESTIMATE, Operands, computes, halves, split

# The kind and the bits of each channel, from the lowest up.
_CHANNELS = {
    **{f"{kind}{bits}": [(kind, bits)] * 2 for kind in ("unorm", "snorm") for bits in (8, 16)},
    "srgb8": [("srgb", 8)] * 2,
    "unorm8.ls": [("unorm", 8), ("srgb", 8)],
    "unorm8.sl": [("srgb", 8), ("unorm", 8)],
    "rgb10a2": [("unorm", bits) for bits in (10, 10, 10, 2)],
    "rg11b10": [("float", bits) for bits in (11, 11, 10)],
    "rgb9e5": [("fraction", 9)] * 3,
}


@computes("pack")
def pack(op: Operands) -> None:
    emit, (*sources, name) = op.emit, op.sources
    packed, shift = emit.lanes(0, U32), 0
    for source, (kind, bits) in zip(sources, _CHANNELS[name.text], strict=False):
        if kind in ("float", "fraction"):
            raise unknown(f"how pack rounds to {name.text}")
        is_signed = kind == "snorm"
        real = formats.clamped(emit, op.real(source).astype(F64), -1.0 * is_signed, 1.0)
        if kind == "srgb":
            curve = _power(op, real, 1 / 2.4) * 1.055 - 0.055
            real = emit.where(real <= 0.0031308, real * 12.92, curve)
        steps = emit.function("rint", real * ((1 << bits - is_signed) - 1))
        packed = packed | (steps.astype(I32).view(U32) & (1 << bits) - 1) << shift
        shift += bits
    op.give(packed)


@computes("unpack")
def unpack(op: Operands) -> None:
    packed, channels = op.bits(op.sources[0]), _CHANNELS[op.sources[1].text]
    if len(channels) == 2 and "two" not in op.options:
        channels = channels[:1]
    results, shift = split(op.result, halves(op.result) // len(channels)), 0
    for result, (kind, bits) in zip(results, channels, strict=True):
        op.write(result, op.encoded(result, _channel(op, packed, kind, bits, shift)))
        shift += bits


def _channel(op: Operands, packed: Lanes, kind: str, bits: int, shift: int) -> Lanes:
    emit, at_top = op.emit, packed << 32 - bits - shift
    if kind == "snorm":
        real = (at_top.view(I32) >> 32 - bits).astype(F64) / ((1 << bits - 1) - 1)
        return emit.where(real < -1.0, -1.0, real)
    field = at_top >> 32 - bits
    if kind == "float":
        return formats.decode(emit, field << 15 - bits, formats.HALF)
    if kind == "fraction":
        return field.astype(F64) * exp2(emit, (packed >> 27).astype(F64) - 24.0)
    real = field.astype(F64) / ((1 << bits) - 1)
    if kind == "srgb":
        return emit.where(real <= 0.04045, real / 12.92, _power(op, (real + 0.055) / 1.055, 2.4))
    return real


def _power(op: Operands, real: Lanes, exponent: float) -> Lanes:
    op.rests_on.append(ESTIMATE)
    return exp2(op.emit, log2(op.emit, real) * exponent)
