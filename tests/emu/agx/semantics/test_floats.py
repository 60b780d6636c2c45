"""Float instructions against exact fractions and NumPy, on both encodings and both tiers."""

import itertools
import math
import operator
import struct
from fractions import Fraction

import numpy
import pytest
import shaders
from hypothesis import example, given, settings
from hypothesis import strategies as st

import emu

SINGLE, HALF, BFLOAT = (8, 23), (5, 10), (8, 7)
EDGES = {
    SINGLE: [
        0,
        1,
        0x7FFFFF,
        0x800000,
        0x33800000,
        0x3F000000,
        0x3F800001,
        0x3FC00000,
        0x477FF000,
        0x4F000000,
        0x7F7FFFFF,
        0x7F800000,
        0x7F800001,
    ],
    HALF: [0, 1, 0x3FF, 0x400, 0x1000, 0x3800, 0x3C01, 0x3E00, 0x7BFF, 0x7C00, 0x7C01],
    BFLOAT: [0, 0x3B80, 0x3F00, 0x3F81, 0x3FC0, 0x4381, 0x7F7F, 0x7F80, 0x7F81],
}
ROWS = st.lists(st.tuples(*[st.integers(0, 2**32 - 1)] * 3), min_size=1, max_size=8)
few = settings(max_examples=5)


def edges(kind, count):
    both = [bits | sign << sum(kind) for bits in EDGES[kind] for sign in (0, 1)]
    return list(itertools.product(both, repeat=count))[:: 1 + 12 * (count > 2)]


def value(bits, kind=SINGLE):
    if kind == HALF:
        return struct.unpack("<e", struct.pack("<H", bits & 0xFFFF))[0]
    real = struct.unpack("<f", struct.pack("<I", bits << 23 - kind[1] & 0xFFFFFFFF))[0]
    return math.copysign(0, real) if abs(real) < 2**-126 else real


def rounded(real, kind=SINGLE, exact=None, whole=round):
    """The bits of `exact`, where `real` is near enough to give its sign, infinity or NaN."""
    (width, places), sign = kind, (math.copysign(1, real) < 0) << sum(kind)
    infinity, least = 2**width - 1 << places, 2 - 2 ** (width - 1)
    if not math.isfinite(real):
        return infinity | (1 << places - 1 if math.isnan(real) else sign)
    size = abs(Fraction(real) if exact is None else exact)
    exponent = next((e for e in range(300, least, -1) if size >= 2.0**e), least) if size else least
    code = (exponent - least << places) + whole(size / Fraction(2) ** (exponent - places))
    return sign | (
        0 if kind == SINGLE and code < 1 << places else min(code, infinity - (whole is int))
    )


def arithmetic(function, sources, kind):
    real = function(*sources)
    return rounded(real, kind, function(*map(Fraction, sources)) if math.isfinite(real) else None)


def results(line, rows):
    return [row[0] for row in shaders.compute(line, rows)]


OPERATIONS = {"fadd": operator.add, "fmul": operator.mul, "ffma": lambda a, b, c: a * b + c}
SUFFIXES = {SINGLE: "", HALF: "l", BFLOAT: "l.bf"}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(
    ("to", "kind"),
    [(SINGLE, SINGLE), (HALF, HALF), (HALF, SINGLE), (SINGLE, HALF), (BFLOAT, BFLOAT)],
)
@few
@given(rows=ROWS)
@example(rows=None)
def test_arithmetic_rounds_once(name, to, kind, rows):
    count = 2 + (name == "ffma")
    if rows and kind == BFLOAT:  # away from denormals, which are not established
        rows = [[bits & 0x87FF | 0x3800 for bits in row] for row in rows]
    rows = rows or edges(kind, count)
    line = f"{name} r8{SUFFIXES[to]}, " + ", ".join(f"r{n}{SUFFIXES[kind]}" for n in range(count))
    sources = [[value(bits, kind) for bits in row[:count]] for row in rows]
    assert results(line, rows) == [arithmetic(OPERATIONS[name], some, to) for some in sources]


def test_ffma_keeps_what_a_double_would_lose():
    a, b, c = 0x3F800800, 0x3F800800, 0x1E000000  # halfway between two floats, and a little
    assert results("ffma r8, r0, r1, r2", [(a, b, c), (a, b, 0)]) == [0x3F801001, 0x3F801000]


def test_marks_and_saturation():
    rows = edges(SINGLE, 2)
    sums = (value(arithmetic(operator.add, (-abs(value(a)), value(b)), SINGLE)) for a, b in rows)
    expected = [rounded(min(total, 1.0) if total > 0 else 0.0) for total in sums]
    assert results("fadd r8, r0.abs.neg, r1, sat", rows) == expected


def test_a_bfloat_denormal_is_a_fault():
    with pytest.raises(emu.Fault, match="bfloat's denormals"):
        results("fadd r8, r0l.bf, r1", [(1, 0)])


@pytest.mark.parametrize("name", ["rint", "floor", "ceil", "trunc"])
@pytest.mark.parametrize("kind", [SINGLE, HALF])
@few
@given(rows=ROWS)
def test_rounding_to_whole_numbers(name, kind, rows):
    rows = rows + edges(kind, 1)
    expected = [rounded(float(getattr(numpy, name)(value(row[0], kind))), kind) for row in rows]
    assert results(f"{name} r8{SUFFIXES[kind]}, r0{SUFFIXES[kind]}", rows) == expected


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("rcp", numpy.reciprocal),
        ("rsqrt", lambda x: 1 / numpy.sqrt(x)),
        ("exp2", numpy.exp2),
        ("log2", numpy.log2),
        ("sinc", lambda x: numpy.sinc(x / 2) * numpy.pi / 2),
        ("rsqrt.step", lambda x: 1.0 if x in (0, math.inf) else 1 / numpy.sqrt(x)),
    ],
)
@few
@given(rows=ROWS)
def test_estimates_are_within_one_unit(name, function, rows):
    rows = [row for row in rows + edges(SINGLE, 1) if name != "sinc" or abs(value(row[0])) <= 1]
    with numpy.errstate(all="ignore"):
        expected = [rounded(float(function(numpy.float64(value(row[0]))))) for row in rows]
    for ours, theirs in zip(results(f"{name} r8, r0", rows), expected, strict=True):
        assert abs(ours - theirs) <= math.isfinite(value(theirs))


def test_half_estimates_are_correctly_rounded_as_on_hardware():
    bits = numpy.arange(0, 1 << 16, 37)
    with numpy.errstate(all="ignore"):
        exact = (1 / bits.astype("u2").view("f2").astype("f8")).astype("f2")
    expected = numpy.where(numpy.isnan(exact), 0x7E00, exact.view("u2"))
    assert results("rcp r8l, r0l", bits[:, None].tolist()) == expected.tolist()


@pytest.mark.parametrize("name", ["gt", "lt", "eq", "ge", "le"])
def test_compares_flush_denormals(name):
    rows = edges(SINGLE, 2)
    expected = [getattr(operator, name)(value(a), value(b)) for a, b in rows]
    assert results(f"sel r8, f{name}, r0, r1, 1, 0", rows) == expected


@pytest.mark.parametrize(("name", "wins"), [("fmin", operator.lt), ("fmax", operator.gt)])
def test_extremes_avoid_nan_and_give_the_second_on_a_tie(name, wins):
    rows = [
        (a, b) for a, b in edges(SINGLE, 2) if not (math.isnan(value(a)) and math.isnan(value(b)))
    ]
    expected = [a if math.isnan(value(b)) or wins(value(a), value(b)) else b for a, b in rows]
    assert results(f"{name} r8, r0, r1", rows) == expected
    assert results(f"{name} r8, r0.keep, 0.5", [(0x7FC00000,)]) == [0x3F000000]


@pytest.mark.parametrize("kind", ["u32", "s32", "u16", "s16", "u8", "s8", "s32, rte"])
@few
@given(rows=ROWS)
def test_floats_to_integers_saturate(kind, rows):
    rows, limits = rows + edges(SINGLE, 1), numpy.iinfo(f"{'u' * (kind[0] == 'u')}int{kind[1:3]}")
    reals = (numpy.clip(numpy.nan_to_num(value(row[0])), limits.min, limits.max) for row in rows)
    expected = [(round if "rte" in kind else int)(real) % 2**32 for real in reals]
    assert results(f"cvt.f2i r8, r0, {kind}", rows) == expected


@pytest.mark.parametrize(
    ("operands", "source", "to"),
    [
        *(
            ("r8, r0", "u4", SINGLE),
            ("r8, r0, signed", "i4", SINGLE),
            ("r8, r0, rtz", "u4", SINGLE),
        ),
        *(("r8l, r0, signed", "i4", HALF), ("r8l, r0, rtz", "u4", HALF)),
        *(("r8, r0l, signed", "i2", SINGLE), ("r8, r0l, signed, byte", "i1", SINGLE)),
    ],
)
@few
@given(rows=ROWS)
def test_integers_to_floats(operands, source, to, rows):
    rows = [*rows, *((n,) for n in (0, 0x80, 2049, 65519, 65520, 2**24 + 1, 2**31, 2**32 - 1))]
    numbers = numpy.array([row[0] for row in rows], "u4").astype(source).tolist()
    whole = int if "rtz" in operands else round
    assert results(f"cvt.i2f {operands}", rows) == [
        rounded(float(n), to, whole=whole) for n in numbers
    ]


@pytest.mark.parametrize("name", ["unorm8", "snorm8", "unorm16", "snorm16"])
@few
@given(rows=ROWS)
def test_packing_and_unpacking(name, rows):
    bits, least = int(name[5:]), -(name[0] == "s")
    most, rows = 2 ** (bits + least) - 1, rows + edges(SINGLE, 2)[::5]
    reals = numpy.nan_to_num([[value(word) for word in row[:2]] for row in rows]).clip(least, 1)
    steps = [[round(Fraction(real) * most) for real in pair] for pair in reals.tolist()]
    packed = [a % 2**bits | b % 2**bits << bits for a, b in steps]
    lines = f"pack r10{'l' * (bits == 8)}, r0, r1, {name}\nunpack r8..r9, r10, {name}, two"
    unpacked = [
        [rounded(step / most, exact=Fraction(step, most)) for step in pair] for pair in steps
    ]
    assert shaders.compute(lines, rows) == [
        [*a, b, 0] for a, b in zip(unpacked, packed, strict=True)
    ]


def test_pixel_formats():
    def floats(line, word):
        return [value(bits) for bits in shaders.compute(line, [(word,)])[0]]

    assert floats("unpack r8..r11, r0, rgb10a2", 3 << 30 | 1023) == [1, 0, 0, 1]
    assert floats("unpack r8..r10, r0, rg11b10", 0x1E0 << 22 | 1 << 11 | 0x3E0) == [
        1.5,
        2**-20,
        1,
        0,
    ]
    assert floats("unpack r8..r10, r0, rgb9e5", 16 << 27 | 3 << 9 | 256) == [1, 3 / 256, 0, 0]
    codes = [(n,) for n in range(256)]
    assert results("unpack r1, r0l, srgb8\npack r8l, r1, srgb8", codes) == list(range(256))
    assert floats("unpack r8, r0l, srgb8", 188)[0] == pytest.approx(0.50289, abs=1e-5)
