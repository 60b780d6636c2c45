"""Matrix multiplies, whose operands are spread over the lanes of a SIMD group."""

from collections.abc import Callable, Sequence
from functools import cache

from emu.agx.lanes import state as at
from emu.agx.lanes.emitter import EACH_LANE, F32, U32, Emitter, Lanes, unknown
from emu.agx.semantics import formats
from emu.agx.semantics.operands import ORDER, Operands, computes, halves, split

# The row and column that a lane holds in each of its slots.
_Layout = Callable[[int, int], tuple[int, int]]


def _pairs(lane: int, slot: int) -> tuple[int, int]:
    """8x8 matrices, in every role."""
    return lane >> 2 & 4 | lane >> 1 & 3, lane >> 1 & 4 | lane << 1 & 2 | slot


def _tile(lane: int, slot: int) -> tuple[int, int]:
    """16x16 matrices: the left one, and the result."""
    return lane >> 1 & 8 | lane & 6 | slot >> 2, lane & 8 | lane << 2 & 4 | slot & 3


def _right_tile(lane: int, slot: int) -> tuple[int, int]:
    row, column = _tile(lane, slot)
    return row >> 1 | row << 3 & 8, column


def _transposed_right(lane: int, slot: int) -> tuple[int, int]:
    return _right_tile(lane, slot)[::-1]


def _transposed_left(lane: int, slot: int) -> tuple[int, int]:
    column, row = _right_tile(lane, slot)
    return row << 1 & 14 | row >> 3, column


@cache
def _holders(layout: _Layout, slots: int) -> dict[tuple[int, int], tuple[int, int]]:
    return {layout(lane, slot): (lane, slot) for lane in EACH_LANE for slot in range(slots)}


def _fetch(
    emit: Emitter, matrix: Sequence[Lanes], layout: _Layout, places: list[tuple[int, int]]
) -> Lanes:
    """For each lane, the element at its place."""
    lanes, slots = zip(*map(_holders(layout, len(matrix)).__getitem__, places), strict=True)
    found = emit.permute(matrix[slots[0]], lanes)
    for slot in sorted(set(slots) - {slots[0]}):
        found = emit.where(emit.lanes(slots, U32) == slot, emit.permute(matrix[slot], lanes), found)
    return found


@computes("simd.mma", "tensor.mul", "tensor.mac")
def multiply(op: Operands) -> None:
    """It sums in 32 bits, from the first term to the last."""
    emit, is_tensor = op.emit, op.mnemonic != "simd.mma"
    emit.require(
        op.active,
        emit.number(op.mask != 0) * at.ALL_LANES,
        unknown("a matrix multiply with inactive lanes"),
    )
    op.rests_on.append(ORDER)
    side, slots, layout = (16, 8, _tile) if is_tensor else (8, 2, _pairs)
    left = _transposed_left if "transpose.a" in op.options else layout
    right = (
        _transposed_right if "transpose.b" in op.options else _right_tile if is_tensor else layout
    )
    a, b, *c = ([op.real(part) for part in split(m, halves(m) // slots)] for m in op.sources)
    if is_tensor:  # it keeps 10 bits of a float's fraction
        b = [(real.view(U32) & 0xFFFFE000).view(F32) for real in b]
    results, totals = split(op.result, halves(op.result) // slots), []
    for slot, result in enumerate(results):
        total = c[0][slot] if c else emit.lanes(0.0, F32)
        places = [layout(lane, slot) for lane in EACH_LANE]
        for k in range(side):
            x = _fetch(emit, a, left, [(row, k) for row, _ in places])
            y = _fetch(emit, b, right, [(k, column) for _, column in places])
            total = formats.flushed(emit, emit.function("fma", x, y, total).view(U32)).view(F32)
        totals.append(op.encoded(result, total))
    for result, bits in zip(results, totals, strict=True):
        op.write(result, bits)
