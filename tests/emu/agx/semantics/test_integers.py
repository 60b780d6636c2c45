"""Integer instructions against Python's own integers, on both encodings and both tiers."""

import itertools

import pytest
import shaders
from hypothesis import example, given, settings
from hypothesis import strategies as st

EDGES = [0, 1, 31, 32, 33, 64, 128, 0x7FFF, 0x8000, 0xFFFF, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]
WORD = st.one_of(st.sampled_from(EDGES), st.integers(0, 130), st.integers(0, 2**32 - 1))
AT_EDGES = [
    (a, b, c, 0xF0F0F0F0) for a, b in itertools.product(EDGES, EDGES) for c in (0, 2**32 - 1)
]


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def within(value, least, most):
    return max(least, min(value, most))


def inserted(bits, field, into):
    return bits & field | into & ~field


CASES = {
    "iadd r8, r0, r1": lambda a, b, c, d: a + b,
    "isub r8, r0, r1, lsl=3": lambda a, b, c, d: a - 8 * b,
    "iadd r8l, r0h, 200": lambda a, b, c, d: (a // 2**16 + 200) % 2**16,
    "iadd r8, r0l.sx, r1h": lambda a, b, c, d: signed(a, 16) + b // 2**16,
    "iadd r8, r0, r1, sat": lambda a, b, c, d: min(a + b, 2**32 - 1),
    "isub r8, r0, r1, sat": lambda a, b, c, d: max(a - b, 0),
    "iadd r8, r0.sx, r1.sx, sat": lambda a, b, c, d: within(
        signed(a) + signed(b), -(2**31), 2**31 - 1
    ),
    "isub r8l, r0l.sx, r1l.sx, sat": lambda a, b, c, d: (
        within(signed(a, 16) - signed(b, 16), -(2**15), 2**15 - 1) % 2**16
    ),
    "iadd r8..r9, r0..r1, r2.sx": lambda a, b, c, d: a + (b << 32) + signed(c),
    "isub r8..r9, r0..r1, r2..r3": lambda a, b, c, d: a - c + (b - d << 32),
    "imul r8, r0, r1": lambda a, b, c, d: a * b,
    "imul r8..r9, r0.sx, r1.sx": lambda a, b, c, d: signed(a) * signed(b),
    "imad r8..r9, r0, r1, r2..r3": lambda a, b, c, d: a * b + c + (d << 32),
    "imad r8, r0, r1, r2, sat": lambda a, b, c, d: min(a * b + c, 2**32 - 1),
    "imsub r8, r0, r1, r2": lambda a, b, c, d: a * b - c,
    "imsub r8, r0, r1, r2, sat": lambda a, b, c, d: within(a * b - c, 0, 2**32 - 1),
    "and r8, r0, r1": lambda a, b, c, d: a & b,
    "or r8, r0, r1": lambda a, b, c, d: a | b,
    "xor r8, r0, r1": lambda a, b, c, d: a ^ b,
    "nand r8, r0, r1": lambda a, b, c, d: ~(a & b),
    "nor r8, r0, r1": lambda a, b, c, d: ~(a | b),
    "xnor r8, r0, r1": lambda a, b, c, d: ~(a ^ b),
    "andn r8, r0, r1": lambda a, b, c, d: a & ~b,
    "andn.a r8, r0, r1": lambda a, b, c, d: ~a & b,
    "orn r8, r0, r1": lambda a, b, c, d: a | ~b,
    "orn.a r8, r0, r1": lambda a, b, c, d: ~a | b,
    "shl r8, r0, r1": lambda a, b, c, d: a << b % 128,
    "shr r8, r0, r1": lambda a, b, c, d: a >> b % 128,
    "shr r8, r0, r1, width=2": lambda a, b, c, d: (a >> b % 128) % 4,
    "asr r8, r0, r1": lambda a, b, c, d: signed(a) >> b % 128,
    "asr r8, r0l, r1": lambda a, b, c, d: signed(a, 16) >> b % 128,
    "asr.hi r8, r0, r1": lambda a, b, c, d: signed(a) << 32 >> b % 128,
    "bfi r8, r0, r1, r3, width=5": lambda a, b, c, d: inserted(a << b % 128, 31 << b % 128, d),
    "bfx r8, r0, r1, r3, width=5": lambda a, b, c, d: inserted(a >> b % 128, 31, d),
    "funnel r8, r0, r1, r3": lambda a, b, c, d: (a << 32 | d) >> b % 128,
    "shl.hi r8, r0, r1, r3": lambda a, b, c, d: inserted(
        a << b % 128 >> 32, -1 << max(b % 128 - 32, 0), d
    ),
    "shr.hi r8, r0, r1, r3": lambda a, b, c, d: inserted(
        a << 32 >> b % 128, -1 << max(32 - b % 128, 0), d
    ),
    "popcount r8, r0": lambda a, b, c, d: a.bit_count(),
    "msb r8, r0": lambda a, b, c, d: a.bit_length() - 1,
    "bitrev r8, r0": lambda a, b, c, d: int(f"{a:032b}"[::-1], 2),
    "umin r8, r0, r1": lambda a, b, c, d: min(a, b),
    "umax r8, r0, r1": lambda a, b, c, d: max(a, b),
    "smin r8, r0, r1": lambda a, b, c, d: min(signed(a), signed(b)),
    "smax r8, r0, r1": lambda a, b, c, d: max(signed(a), signed(b)),
    "sel r8, slt, r0l.sx, r1, r2, r3": lambda a, b, c, d: c if signed(a, 16) < signed(b) else d,
    "sel r8, test, r0, r1, 7, r3": lambda a, b, c, d: 7 if a & b else d,
}


@pytest.mark.parametrize("line", CASES)
@settings(max_examples=5)
@given(rows=st.lists(st.tuples(WORD, WORD, WORD, WORD), min_size=1, max_size=8))
@example(rows=AT_EDGES)
def test_it_computes_what_python_does(line, rows):
    modulus = 2**64 if "r8..r9" in line else 2**32
    found = [low + (high << 32) for low, high, *_ in shaders.compute(line, rows)]
    assert found == [CASES[line](*row) % modulus for row in rows]
