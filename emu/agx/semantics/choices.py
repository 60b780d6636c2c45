"""Compares, selects, and the mask stack that their flags drive."""

import operator
from collections.abc import Callable

from emu.agx.encodings.operands import Role
from emu.agx.encodings.values import Condition, Flag, Real, Value
from emu.agx.lanes import state as at
from emu.agx.lanes.emitter import I32, Lanes, unknown
from emu.agx.semantics.operands import Operands, computes, halves

_Relation = Callable[[Lanes, Lanes], Lanes]

RELATIONS: dict[str, _Relation] = {
    "fgt.nan": lambda a, b: (a > b) | (a == a) & (b != b),
    "flt.nan": lambda a, b: (a < b) | (a == a) & (b != b),
    **{f"f{name}": getattr(operator, name) for name in ("gt", "lt", "eq", "ge", "le")},
    "ugt": operator.gt,
    "ult": operator.lt,
    "sgt": lambda a, b: a.view(I32) > b.view(I32),
    "slt": lambda a, b: a.view(I32) < b.view(I32),
    "eq": operator.eq,
    "test": lambda a, b: a & b != 0,
}
# Each is the first source if this holds, and else the second.
EXTREMES = {
    "fmax": "fgt.nan",
    "fmin": "flt.nan",
    "fmax.b": "fgt",
    "fmin.b": "flt",
    "umax": "ugt",
    "umin": "ult",
    "smax": "sgt",
    "smin": "slt",
}


def holds(op: Operands, condition: Value, a: Value, b: Value) -> Lanes:
    assert isinstance(condition, Condition)
    read = op.real if condition.name.startswith("f") else op.integer
    truths = RELATIONS[condition.name](read(a), read(b))
    return ~truths if condition.inverted else truths


@computes("cmp")
def compare(op: Operands) -> None:
    op.give(holds(op, *op.sources))


def _chosen(op: Operands, value: Value, is_float: bool) -> Lanes:
    """A select passes bits on. It neither flushes nor converts them."""
    if isinstance(value, Real):
        return op.encoded(op.result, op.real(value))
    return op.signed_bits(value) if is_float else op.bits(value)


@computes("sel")
def select(op: Operands) -> None:
    choices = (_chosen(op, value, "float" in op.options) for value in op.sources[3:])
    op.give(op.emit.where(holds(op, *op.sources[:3]), *choices))


@computes(*EXTREMES)
def extreme(op: Operands) -> None:
    if any(value.storage and halves(value) != halves(op.result) for value in op.sources):
        raise unknown(f"{op.mnemonic} of registers of different sizes")
    is_float = op.mnemonic.startswith("f")
    choices = (_chosen(op, value, is_float) for value in op.sources)
    op.give(op.emit.where(holds(op, Condition(EXTREMES[op.mnemonic]), *op.sources), *choices))


def _passing(op: Operands) -> Lanes:
    (test,) = op.sources
    assert isinstance(test, Flag | Condition)
    if isinstance(test, Flag):
        mask = op.emit.cell(at.FLAG + test.number)
    else:
        mask = at.ALL_LANES * (test.name == "true")
    return op.emit.truths(mask ^ at.ALL_LANES * test.inverted)


@computes("push", "else", "while", "break", "pop")
def change_mask(op: Operands) -> None:
    emit, where, levels = op.emit, op.emit.where, op.parts.decoded.number(Role.LEVELS) or 0
    depth = emit.row(at.DEPTH)
    match op.mnemonic:
        case "push":
            depth = where(depth == 0, where(_passing(op), depth, 1), depth + levels)
        case "else":
            depth = where(depth == 0, levels, where((depth == 1) & _passing(op), 0, depth))
        case "while":
            depth = where(depth < levels, where(_passing(op), depth & 0, levels), depth)
        case "break":
            depth = where(depth == 0, levels, depth)
        case _:
            depth = where(depth > levels, depth - levels, 0)
    emit.set_row(at.DEPTH, depth)
    emit.set_cell(at.MASK, emit.ballot(depth == 0) & emit.cell(at.PRESENT))
