"""Loads, stores and atomics, in device memory, threadgroup memory and the stack."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from emu.agx.encodings.forms import Evidence
from emu.agx.encodings.meanings import STATE, Kind
from emu.agx.encodings.values import Register, Value
from emu.agx.lanes import state as at
from emu.agx.lanes.emitter import F32, I32, U32, U64, Access, Emitter, LaneFault, Lanes, unknown
from emu.agx.lanes.state import OFFSET_BITS, STACK_BYTES
from emu.agx.semantics import formats
from emu.agx.semantics.choices import EXTREMES, RELATIONS
from emu.agx.semantics.operands import ORDER, Operands, computes, halves, marks, split

SPACES = {"dev": "device", "tg": "threadgroup", "stack": "stack"}


class Touch(NamedTuple):
    """One element, as tools see it. `value` can be called once the instruction has run."""

    address: Lanes
    size: int
    is_write: bool
    value: Callable[[], Lanes]


def _data(op: Operands) -> Value:
    kind = op.parts.form.kind
    return op.result if kind is Kind.LOAD else op.sources[0 if kind is Kind.STORE else -1]


def _elements(op: Operands) -> tuple[int, Sequence[int]]:
    """Their size, and their places."""
    if op.mnemonic == "atom":
        return 4, range(2 if op.sources[0].text == "umax64" else 1)
    size = 1 if "i8" in op.options else 2 if "i16" in op.options else 4
    names = op.options.get("elements")
    count = 1 if halves(_data(op)) == 1 else 2 * halves(_data(op)) // size
    return size, ["xyzw".index(name) for name in str(names)] if names else range(count)


def access_of(op: Operands) -> Access:
    emit, space, kind = op.emit, op.parts.form.space, op.parts.form.kind
    address = op.sources[kind is not Kind.LOAD : -1 if kind is Kind.ATOMIC else None]
    if len(address) > 2 - (space == "stack"):
        raise unknown("what an access does with a mask of elements")
    index = op.integer(address[-1]).view(I32 if "sx" in marks(address[-1]) else U32)
    rest = index, op.number("scale", 1), op.number("offset"), *_elements(op)
    if space == "stack":
        own = Access(at.STACK_REGION, 0, True, *rest)
        fault = LaneFault(f"an access is outside the stack's {STACK_BYTES:,} bytes", kind="memory")
        op.require(own.address(emit) <= STACK_BYTES - own.extent, fault)
        base = emit.row(at.LOCAL + 3).astype(U64) * STACK_BYTES + (own.region << OFFSET_BITS)
        return own._replace(base=base, is_uniform=False)
    region, base = 0 if space == "device" else at.THREADGROUP_REGION, address[0]
    if isinstance(base, Register) and base.file == "r":
        return Access(region, op.wide(base) + (region << OFFSET_BITS), False, *rest)
    start = op.uniform(base) if isinstance(base, Register) else base.number
    return Access(region, start + (region << OFFSET_BITS), True, *rest)


def _element(op: Operands, size: int, n: int) -> Lanes:
    """Bytes lie two to a half."""
    parts = split(_data(op), max(size // 2, 1))
    return op.bits(parts[n >> 1]) >> 8 * (n & 1) & 0xFF if size == 1 else op.bits(parts[n])


def touches(op: Operands) -> list[Touch]:
    emit, access, kind = op.emit, access_of(op), op.parts.form.kind
    address, size = access.address(emit), access.size
    if kind is Kind.ATOMIC:
        return [
            Touch(address + 4 * n, 4, is_write, partial(emit.row, row + n))
            for is_write, row in ((False, at.FETCHED), (True, at.STORED))
            for n in access.elements
        ]
    return [
        Touch(address + size * place, size, kind is Kind.STORE, partial(_element, op, size, n))
        for n, place in enumerate(access.elements)
    ]


@computes(*(f"ld.{name}" for name in SPACES))
def load(op: Operands) -> None:
    access = access_of(op)
    values = op.emit.load(access, op.mask)
    if access.size == 1:
        values = [a | b << 8 for a, b in zip(values[::2], [*values[1::2], 0], strict=False)]
    for part, value in zip(split(op.result, max(access.size // 2, 1)), values, strict=True):
        op.write(part, value)


@computes(*(f"st.{name}" for name in SPACES))
def store(op: Operands) -> None:
    access = access_of(op)
    values = [_element(op, access.size, n) for n in range(len(access.elements))]
    op.emit.store(access, values, op.mask)


_UPDATES: dict[str, Callable[[Lanes, Lanes], Lanes]] = {
    "add": operator.add,
    "sub": operator.sub,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "xchg": lambda old, value: value,
}


def _updated(emit: Emitter, name: str, old: list[Lanes], data: list[Lanes]) -> list[Lanes]:
    if name == "umax64":
        is_more = (data[1] > old[1]) | (data[1] == old[1]) & (data[0] > old[0])
        return [emit.where(is_more, new, word) for new, word in zip(data, old, strict=True)]
    if name == "cmpxchg":
        return [emit.where(old[0] == data[1], data[0], old[0])]
    if name == "fadd":
        a, b = (formats.flushed(emit, bits[0]).view(F32) for bits in (old, data))
        return [formats.encode(emit, a + b, formats.SINGLE)]
    if name in EXTREMES:
        return [emit.where(RELATIONS[EXTREMES[name]](old[0], data[0]), old[0], data[0])]
    return [_UPDATES[name](old[0], data[0])]


@computes("atom")
def atomic(op: Operands) -> None:
    emit, name, access = op.emit, op.sources[0].text, access_of(op)
    if name == "minmax64":
        raise unknown("whether this takes the minimum or the maximum")
    data = [op.bits(part) for part in split(_data(op), 2)]
    emit.check_store(access, op.mask)
    for lane in emit.each_lane(op.mask):
        old, is_its_turn = emit.load(access, 1 << lane), emit.truths(1 << lane)
        new = _updated(emit, name, old, data)
        emit.store(access, new, 1 << lane)
        for first, words in ((at.FETCHED, old), (at.STORED, new)):
            for row, word in enumerate(words, first):
                emit.set_row(row, emit.where(is_its_turn, word, emit.row(row)))
    if op.parts.results:
        op.give(emit.row(at.FETCHED))
    elif op.parts.form.writes == STATE:
        op.write_row(at.STATE, emit.row(at.FETCHED))
    if op.parts.results or op.parts.form.writes or name in ("fadd", "xchg", "cmpxchg"):
        op.rests_on.append(ORDER)


@computes("get.state")
def fetch(op: Operands) -> None:
    """Only the word that takes an atomic's result is established, and in one form."""
    if op.sources[0].number or op.parts.form.evidence is not Evidence.HARDWARE:
        raise unknown(
            "the table that get.state reads",
            "start past a constant program with --entry, and give the uniforms that it writes",
        )
    op.give(op.emit.row(at.STATE))
