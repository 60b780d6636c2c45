"""Moves, integer arithmetic, bitwise operations and shifts."""

from collections.abc import Callable

from emu.agx.encodings.compact import BITWISE
from emu.agx.lanes.emitter import F64, I32, I64, U32, U64, Emitter, Lanes, unknown
from emu.agx.semantics.operands import Operands, computes, halves, marks

_WORD = 0xFFFFFFFF
_TRUTH_TABLES = {name: table for table, name in BITWISE.items()}


@computes("nop", "wait", "fence")
def nothing(op: Operands) -> None:
    """Every access completes at once."""


@computes("mov")
def move(op: Operands) -> None:
    op.give(op.bits(op.sources[0]))


@computes("not")
def complement(op: Operands) -> None:
    op.give(~op.bits(op.sources[0]))


@computes(*_TRUTH_TABLES)
def bitwise(op: Operands) -> None:
    (a, b), table = map(op.bits, op.sources), _TRUTH_TABLES[op.mnemonic]
    result = op.emit.lanes(0, U32)
    for case in range(4):
        if table >> case & 1:
            result = result | (a if case & 1 else ~a) & (b if case & 2 else ~b)
    op.give(result)


@computes("iadd", "isub", "imul", "imad", "imsub")
def arithmetic(op: Operands) -> None:
    saturates, subtracts = "sat" in op.options, op.mnemonic in ("isub", "imsub")
    a, *rest = map(op.wide if saturates or halves(op.result) == 4 else op.integer, op.sources)
    if op.mnemonic.startswith("im"):
        a = a * rest.pop(0)
    b = rest[0] << op.number("lsl") if rest else 0
    total = a - b if subtracts else a + b
    op.give(_saturated(op, total, a < b if subtracts else None) if saturates else total)


def _saturated(op: Operands, total: Lanes, borrows: Lanes | None) -> Lanes:
    """The range is signed if any source is."""
    where, bits = op.emit.where, 16 * halves(op.result)
    if bits == 64:
        raise unknown("saturation to 64 bits")
    if any("sx" in marks(source) for source in op.sources):
        total, most = total.view(I64), (1 << bits - 1) - 1
        return where(total > most, most, where(total < ~most, ~most, total)).view(U64)
    total = where(total >> bits == 0, total, (1 << bits) - 1)
    return total if borrows is None else where(borrows, 0, total)


def _left(emit: Emitter, wide: Lanes, amount: Lanes) -> Lanes:
    return emit.where(amount < 64, wide << (amount & 63), 0)


def _right(emit: Emitter, wide: Lanes, amount: Lanes) -> Lanes:
    return emit.where(amount < 64, wide >> (amount & 63), 0)


def _shifted_left_high(e: Emitter, a: Lanes, n: Lanes, field: Lanes) -> tuple[Lanes, Lanes]:
    return _left(e, a, n) >> 32, _left(e, field, e.where(n > 32, n - 32, 0))


def _shifted_right_high(e: Emitter, a: Lanes, n: Lanes, field: Lanes) -> tuple[Lanes, Lanes]:
    return _right(e, a << 32, n), field << 32 >> e.where(n < 32, n, 32)


# From the value, the amount and the mask of the field's width: the bits, and which of them count.
_SHIFTS: dict[str, Callable[[Emitter, Lanes, Lanes, Lanes], tuple[Lanes, Lanes]]] = {
    **dict.fromkeys(("shl", "bfi"), lambda e, a, n, field: (_left(e, a, n), _left(e, field, n))),
    **dict.fromkeys(("shr", "bfx"), lambda e, a, n, field: (_right(e, a, n), field)),
    "shl.hi": _shifted_left_high,
    "shr.hi": _shifted_right_high,
}


@computes(*_SHIFTS, "funnel")
def shift(op: Operands) -> None:
    if "sx" in marks(op.sources[0]) and op.mnemonic not in ("shl", "bfi"):
        raise unknown(f"how far {op.mnemonic} extends a sign")
    a, amount, *into = (op.integer(source).astype(U64) for source in op.sources)
    field = op.emit.lanes((1 << op.number("width", 32)) - 1, U64)
    if op.mnemonic == "funnel":
        op.give(_right(op.emit, a << 32 | into[0], amount & 127) & field)
    else:
        bits, field = _SHIFTS[op.mnemonic](op.emit, a, amount & 127, field)
        op.give(bits & field | into[0] & ~field if into else bits & field)


@computes("asr", "asr.hi")
def shift_signed(op: Operands) -> None:
    a, amount = op.integer(op.sources[0], signed=True).view(I32), op.bits(op.sources[1]) & 127
    if op.mnemonic == "asr":
        op.give((a >> op.emit.where(amount < 31, amount, 31).view(I32)).view(U32))
    else:
        op.give(
            (a.astype(I64) << 32 >> op.emit.where(amount < 63, amount, 63).astype(I64)).view(U64)
        )


def count_bits(bits: Lanes) -> Lanes:
    for span in (1, 2, 4, 8, 16):
        low = _WORD // ((1 << span) + 1)
        bits = (bits & low) + (bits >> span & low)
    return bits


@computes("popcount")
def popcount(op: Operands) -> None:
    op.give(count_bits(op.bits(op.sources[0])))


@computes("bitrev")
def reverse(op: Operands) -> None:
    bits = op.bits(op.sources[0])
    for span in (1, 2, 4, 8, 16):
        low = _WORD // ((1 << span) + 1)
        bits = (bits & low) << span | bits >> span & low
    op.give(bits)


@computes("msb")
def highest_bit(op: Operands) -> None:
    bits = op.bits(op.sources[0])
    exponent = (bits.astype(F64).view(U64) >> 52).astype(U32)
    op.give(op.emit.where(bits == 0, _WORD, exponent - 1023))
