"""Float arithmetic, and conversions to and from integers."""

import math
from collections.abc import Callable, Sequence

from emu.agx.lanes.emitter import F64, I32, I64, U32, U64, Emitter, Lanes, sum_to_odd, unknown
from emu.agx.semantics import formats
from emu.agx.semantics.operands import ESTIMATE, Operands, computes, format_of, halves


def multiply_add(emit: Emitter, kind: formats.Format, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """a * b + c, fit to be rounded to `kind`. Either of b and c can be None."""
    if kind is formats.SINGLE:
        return a * b if c is None else a + c if b is None else emit.function("fma", a, b, c)
    product = a.astype(F64) if b is None else a.astype(F64) * b.astype(F64)
    return product if c is None else sum_to_odd(emit, product, c.astype(F64))


@computes("fadd", "fmul", "ffma")
def arithmetic(op: Operands) -> None:
    a, *rest = map(op.real, op.sources)
    b, c = None if op.mnemonic == "fadd" else rest[0], None if op.mnemonic == "fmul" else rest[-1]
    op.give_real(multiply_add(op.emit, format_of(op.result), a, b, c))


@computes("rint", "floor", "ceil", "trunc")
def to_whole(op: Operands) -> None:
    op.give_real(op.emit.function(op.mnemonic, op.real(op.sources[0])))


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """A series, since the tiers' own libraries differ in the last bit."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


def exp2(emit: Emitter, x: Lanes) -> Lanes:
    bounded = formats.clamped(emit, x, -300.0, 300.0)
    whole = emit.function("rint", bounded)
    series = _polynomial(bounded - whole, [math.log(2) ** n / math.factorial(n) for n in range(12)])
    power = (whole.astype(I32).astype(I64) + 1023 << 52).view(F64)
    return emit.where(x == x, series * power, x)


def log2(emit: Emitter, x: Lanes) -> Lanes:
    exponent = ((x * math.sqrt(2)).view(I64) >> 52) - 1023
    near_one = (x.view(I64) - (exponent << 52)).view(F64)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    series = _polynomial(ratio * ratio, [2 / math.log(2) / n for n in range(1, 19, 2)])
    finite = exponent.astype(I32).astype(F64) + ratio * series
    outside = emit.where(x == 0.0, -math.inf, emit.where(x > 0.0, x, math.nan))
    return emit.where((x > 0.0) & (x < math.inf), finite, outside)


def _sinc(emit: Emitter, x: Lanes) -> Lanes:
    """sin(x * pi / 2) / x."""
    odd = range(1, 19, 2)
    return _polynomial(-(x * x), [(math.pi / 2) ** n / math.factorial(n) for n in odd])


def _root_factor(emit: Emitter, x: Lanes) -> Lanes:
    return emit.where((x == 0.0) | (x == math.inf), 1.0, 1.0 / emit.function("sqrt", x))


_ESTIMATES: dict[str, Callable[[Emitter, Lanes], Lanes]] = {
    "rcp": lambda emit, x: 1.0 / x,
    "rsqrt": lambda emit, x: 1.0 / emit.function("sqrt", x),
    "rsqrt.step": _root_factor,
    "exp2": exp2,
    "log2": log2,
    "sinc": _sinc,
}


@computes(*_ESTIMATES)
def estimate(op: Operands) -> None:
    x = op.real(op.sources[0]).astype(F64)
    if op.mnemonic == "sinc":
        op.require(~(abs(x) > 1.0), unknown("sinc outside -1 to 1"))
    op.rests_on.append(ESTIMATE)
    op.give_real(_ESTIMATES[op.mnemonic](op.emit, x))


@computes("cvt.f2i")
def to_integer(op: Operands) -> None:
    source, kind = op.sources
    whole = op.emit.function("rint" if "rte" in op.options else "trunc", op.real(source))
    span = 1 << int(kind.text[1:])
    least = -span // 2 if kind.text.startswith("s") else 0
    bounded = formats.clamped(op.emit, whole.astype(F64), float(least), float(least + span - 1))
    op.give(bounded.astype(I64).view(U64))


@computes("cvt.i2f")
def from_integer(op: Operands) -> None:
    (source,) = op.sources
    unused = 0 if halves(source) == 2 else 24 if "byte" in op.options else 16
    bits = (op.bits(source) << unused).view(I32 if "signed" in op.options else U32) >> unused
    op.give(formats.encode(op.emit, bits.astype(F64), format_of(op.result), "rtz" in op.options))
