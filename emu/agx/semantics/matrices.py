"""Matrix multiplies, whose operands are spread over the lanes of a SIMD group."""

from emu.agx.lanes import state as at
from emu.agx.lanes.emitter import EACH_LANE, unknown
from emu.agx.semantics import formats
from emu.agx.semantics.operands import ORDER, Operands, computes, halves, split

# A lane holds two neighbours in a row of an 8x8 matrix: the row, and the first one's column.
_PLACES = [(lane >> 2 & 4 | lane >> 1 & 3, lane >> 1 & 4 | lane << 1 & 2) for lane in EACH_LANE]


def _require_all_lanes(op: Operands) -> None:
    fault = unknown("a matrix multiply with inactive lanes")
    op.require(op.emit.truths(op.emit.number(op.mask == at.ALL_LANES) * at.ALL_LANES), fault)
    op.rests_on.append(ORDER)


@computes("simd.mma")
def multiply_8x8(op: Operands) -> None:
    emit, size = op.emit, halves(op.result) // 2
    _require_all_lanes(op)
    a, b, totals = ([op.real(part) for part in split(source, size)] for source in op.sources)
    for k in range(8):
        left = emit.permute(a[k & 1], [_PLACES.index((row, k & 6)) for row, _ in _PLACES])
        for n in range(2):
            right = emit.permute(b[n], [_PLACES.index((k, column)) for _, column in _PLACES])
            bits = formats.encode(
                emit, emit.function("fma", left, right, totals[n]), formats.SINGLE
            )
            totals[n] = formats.decode(emit, bits, formats.SINGLE)
    for part, total in zip(split(op.result, size), totals, strict=True):
        op.write(part, op.encoded(part, total))
