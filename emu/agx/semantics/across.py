"""What depends on a lane's place or its neighbours: special registers, shuffles, reductions."""

import math
import operator
from collections.abc import Callable

from emu.agx.encodings.values import Integer, Special, Value
from emu.agx.lanes import state as at
from emu.agx.lanes.emitter import EACH_LANE, F32, U32, Emitter, Lanes, unknown
from emu.agx.lanes.state import LANES
from emu.agx.semantics import formats
from emu.agx.semantics.choices import EXTREMES, RELATIONS, holds
from emu.agx.semantics.floats import multiply_add
from emu.agx.semantics.integers import count_bits
from emu.agx.semantics.operands import ORDER, Operands, computes, format_of, halves, marks

_WIDTHS = {"simd": LANES, "quad": 4}
_QUAD = tuple(15 << (lane & ~3) for lane in EACH_LANE)
_BELOW = tuple((1 << lane) - 1 for lane in EACH_LANE)


def _active_among(emit: Emitter, *masks: tuple[int, ...]) -> Lanes:
    bits = emit.lanes(emit.cell(at.MASK), U32)
    for mask in masks:
        bits = bits & emit.lanes(mask, U32)
    return count_bits(bits)


def _shared(emit: Emitter, cell: int) -> Lanes:
    return emit.lanes(emit.shared(cell), U32)


def grid_position(emit: Emitter, axis: int) -> Lanes:
    corner = emit.shared(at.POSITION + axis) * emit.shared(at.FULL_SIZE + axis)
    return emit.lanes(corner, U32) + emit.row(at.LOCAL + axis)


# By the number of the first: how many there are, and the value of each.
_SPECIALS: dict[int, tuple[int, Callable[[Emitter, int], Lanes]]] = {
    2: (1, lambda emit, _: emit.lanes(EACH_LANE, U32)),
    4: (1, lambda emit, _: emit.lanes(1, U32)),
    5: (1, lambda emit, _: emit.lanes(emit.cell(at.NUMBER), U32)),
    20: (1, lambda emit, _: _active_among(emit, _BELOW, _QUAD)),
    21: (1, lambda emit, _: _active_among(emit, _BELOW)),
    23: (1, lambda emit, _: _active_among(emit)),
    24: (3, lambda emit, axis: _shared(emit, at.SIZE + axis)),
    28: (3, lambda emit, axis: _shared(emit, at.POSITION + axis)),
    32: (3, grid_position),
    36: (4, lambda emit, axis: emit.row(at.LOCAL + axis)),
    40: (3, lambda emit, axis: _shared(emit, at.FULL_SIZE + axis)),
}
SPECIALS = {
    first + n: (read, n) for first, (count, read) in _SPECIALS.items() for n in range(count)
}


def special(emit: Emitter, register: Value) -> Lanes:
    if not isinstance(register, Special) or register.number not in SPECIALS:
        raise unknown(f"the value of special register {register.text}")
    read, axis = SPECIALS[register.number]
    return read(emit, axis)


@computes("get.sr")
def get_special(op: Operands) -> None:
    op.give(special(op.emit, op.sources[0]))


@computes("simd.ballot", "quad.ballot")
def ballot(op: Operands) -> None:
    emit = op.emit
    bits = emit.lanes(emit.ballot(holds(op, *op.sources)) & op.mask, U32)
    op.give(bits >> (emit.lanes(EACH_LANE, U32) & 28) & 15 if "quad" in op.mnemonic else bits)


@computes(*(f"{scope}.shuffle{way}" for scope in _WIDTHS for way in ("", ".xor", ".up", ".down")))
def shuffle(op: Operands) -> None:
    """A lane that would read from outside its group keeps its value, as in Metal."""
    emit, width, way = op.emit, _WIDTHS[op.mnemonic[:4]], op.mnemonic.rpartition(".")[2]
    values, amounts, lane = *map(op.bits, op.sources), emit.lanes(EACH_LANE, U32)
    if width == LANES and not isinstance(op.sources[1], Integer):
        # Apple's compiler takes four shuffles for an index that may differ so.
        for bit in (1, 2) if way == "shuffle" else (1, 2, 4, 8, 16):
            is_set = amounts & bit != 0
            is_clear_in_all = emit.lanes(emit.number(emit.ballot(is_set) & op.mask == 0), U32) != 0
            what = "the low two bits of their index" if way == "shuffle" else "their distance"
            op.require(is_set | is_clear_in_all, unknown(f"a shuffle whose lanes differ in {what}"))
    own = lane & width - 1
    source = {"shuffle": amounts, "xor": own ^ amounts, "up": own - amounts, "down": own + amounts}[
        way
    ]
    op.give(emit.pick(values, emit.where(source < width, lane - own + source, lane)))


@computes("simd.rotate.up", "simd.rotate.down")
def rotate(op: Operands) -> None:
    distance = op.sources[1].number * (-1 if op.mnemonic.endswith("up") else 1)
    op.give(op.emit.permute(op.bits(op.sources[0]), [(n + distance) % LANES for n in EACH_LANE]))


_Combine = Callable[[Lanes, Lanes], Lanes]
_INTEGER_REDUCTIONS: dict[str, tuple[int, _Combine | None]] = {
    "and": (0xFFFFFFFF, operator.and_),
    "or": (0, operator.or_),
    "xor": (0, operator.xor),
    "iadd": (0, operator.add),
    "umin": (0xFFFFFFFF, None),
    "umax": (0, None),
    "smin": (0x7FFFFFFF, None),
    "smax": (0x80000000, None),
}
# What a prefix starts with, and what changes no value at all.
_FLOAT_IDENTITIES = {
    "fadd": (0.0, -0.0),
    "fmul": (1.0, 1.0),
    "fmin": (math.inf, math.nan),
    "fmax": (-math.inf, math.nan),
}


@computes(*(f"{s}.{name}" for s in _WIDTHS for name in (*_INTEGER_REDUCTIONS, *_FLOAT_IDENTITIES)))
def reduce(op: Operands) -> None:
    """Over the active lanes or, for a prefix, those of them below each lane."""
    emit, (scope, name) = op.emit, op.mnemonic.split(".")
    width, own = _WIDTHS[scope], emit.lanes(EACH_LANE, U32) & _WIDTHS[scope] - 1
    values, first, neutral, combine = (_floats if name[0] == "f" else _integers)(op, name)
    values = emit.where(op.active, values, neutral)
    steps = [1 << n for n in range(width.bit_length() - 1)]
    if "prefix" not in op.options:
        for step in steps:
            low, high = ([n & ~step | side for n in EACH_LANE] for side in (0, step))
            values = combine(emit.permute(values, low), emit.permute(values, high))
    else:
        values = emit.where(own == 0, first, emit.permute(values, _below(1)))
        for step in steps:
            values = emit.where(
                own >= step, combine(emit.permute(values, _below(step)), values), values
            )
    op.give(values)


def _below(distance: int) -> list[int]:
    return [max(lane - distance, 0) for lane in EACH_LANE]


def _integers(op: Operands, name: str) -> tuple[Lanes, Lanes, Lanes, _Combine]:
    """The values, what a prefix starts with, what an inactive lane gives, and the operation."""
    (source,), (identity, combine) = op.sources, _INTEGER_REDUCTIONS[name]
    is_signed = name.startswith("s")
    if name.startswith("u") and "sx" in marks(source):
        raise unknown(f"{op.mnemonic} of a signed source")
    if is_signed and halves(source) == 1:
        identity = {"smin": 0x7FFF, "smax": 0xFFFF8000}[name]

    def extreme(a: Lanes, b: Lanes) -> Lanes:
        return op.emit.where(RELATIONS[EXTREMES[name]](a, b), a, b)

    neutral = op.emit.lanes(identity, U32)
    return op.integer(source, is_signed), neutral, neutral, combine or extreme


def _floats(op: Operands, name: str) -> tuple[Lanes, Lanes, Lanes, _Combine]:
    emit, kind = op.emit, format_of(op.result)

    def combine(a_bits: Lanes, b_bits: Lanes) -> Lanes:
        a, b = formats.decode(emit, a_bits, kind), formats.decode(emit, b_bits, kind)
        if name in EXTREMES:
            return emit.where(RELATIONS[EXTREMES[name]](a, b), a_bits, b_bits)
        terms = (None, b) if name == "fadd" else (b, None)
        return formats.encode(emit, multiply_add(emit, kind, a, *terms), kind)

    first, neutral = (
        formats.encode(emit, emit.lanes(real, F32), kind) for real in _FLOAT_IDENTITIES[name]
    )
    if name not in EXTREMES:
        op.rests_on.append(ORDER)
    return op.bits(op.sources[0]), first, neutral, combine
