"""Firing probes, on either tier."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from emu.agx.analysis.routines import RESULT_REGISTER
from emu.agx.encodings.values import FLAGS, KNOWN_SPECIALS, Flag, Register, Special, Value
from emu.agx.lanes import state as at
from emu.agx.lanes.emitter import EACH_LANE, U32, U64, Emitter, Lanes, Scalar
from emu.agx.semantics.across import grid_position, special
from emu.agx.semantics.memory import Touch
from emu.agx.semantics.operands import Registers
from emu.errors import Fault, ToolError
from emu.instrument.args import (
    MEMORY_KINDS,
    OPERATORS,
    Arg,
    ArgKind,
    Binary,
    Expression,
    LiveCounter,
)
from emu.instrument.context import Context
from emu.instrument.probes import Call, Count, Probe, Record

_PER_LANE = MEMORY_KINDS | {
    ArgKind.REGISTER,
    ArgKind.RETURN_VALUE,
    ArgKind.LANE,
    ArgKind.GRID_INDEX,
}


class Stopped(BaseException):
    """A tool ended the run."""


class Moment(NamedTuple):
    """What only the instruction can tell a probe."""

    pc: int
    touches: Sequence[Touch] = ()
    taken: Scalar = 0
    target: Scalar = 0


@cache
def named(name: str) -> Value:
    """One of `READABLE`."""
    if found := re.fullmatch(r"([ru])(\d+)([lh]?)", name):
        return Register(found[1], 2 * int(found[2]) + (found[3] == "h"), 1 if found[3] else 2)
    others = (*map(Flag, range(FLAGS)), *map(Special, KNOWN_SPECIALS))
    return next((value for value in others if value.text == name), Value(name))


def register(emit: Emitter, name: str) -> Lanes:
    if name == "exec":
        return emit.lanes(emit.cell(at.MASK), U32)
    value = named(name)
    return special(emit, value) if isinstance(value, Special) else Registers(emit).bits(value)


class Prober:
    """`context` gives the live context at a pc, and `is_stopped` whether a tool has used it so."""

    def __init__(
        self, emit: Emitter, context: Callable[[int], Context], is_stopped: Callable[[], bool]
    ) -> None:
        self._emit, self._context, self._is_stopped = emit, context, is_stopped

    def fire(self, probes: Sequence[Probe], moment: Moment) -> None:
        emit = self._emit
        for probe in probes:
            if probe.takes_context and not emit.interprets:
                raise Fault("only the interpreter has a context")
            if probe.kinds.isdisjoint(_PER_LANE):
                self._act(probe, lambda arg: self._scalar(arg, moment, None))
                continue
            for touch in moment.touches if probe.per_access else (None,):
                self._in_each_lane(probe, moment, touch)
        if self._is_stopped():
            raise Stopped

    def _in_each_lane(self, probe: Probe, moment: Moment, touch: Touch | None) -> None:
        emit = self._emit
        if emit.interprets and not emit.cell(at.MASK):
            return
        varying = ((id(arg), self._lanes(arg, touch)) for arg in probe.leaves())
        columns = {key: emit.scalars(values) for key, values in varying if values is not None}
        for lane in emit.each_lane(emit.cell(at.MASK)):

            def read(arg: Arg, lane: Scalar = lane) -> Scalar:
                column = columns.get(id(arg))
                return self._scalar(arg, moment, touch) if column is None else column[lane]

            self._act(probe, read)

    def _act(self, probe: Probe, read: Callable[[Arg], Scalar]) -> None:
        emit = self._emit
        for _ in emit.when(probe.when is None or self._value(probe.when, read) != 0):
            values = [self._value(a, read) if isinstance(a, Expression) else a for a in probe.args]
            if isinstance(probe, Count):
                emit.count(probe.counter, probe.amount)
            elif isinstance(probe, Record):
                emit.record(probe.buffer, values)
            else:
                assert isinstance(probe, Call)
                emit.call(probe, values)

    def _value(self, part: Expression | int, read: Callable[[Arg], Scalar]) -> Scalar:
        if isinstance(part, Binary):
            left, right = self._value(part.left, read), self._value(part.right, read)
            return self._emit.number(OPERATORS[part.symbol](left, right))
        return read(part) if isinstance(part, Arg) else part

    def _lanes(self, arg: Arg, touch: Touch | None) -> Lanes | None:
        """For those that differ from lane to lane."""
        emit = self._emit
        match arg.kind:
            case ArgKind.REGISTER:
                return register(emit, arg.register)
            case ArgKind.RETURN_VALUE:
                return register(emit, RESULT_REGISTER)
            case ArgKind.LANE:
                return emit.lanes(EACH_LANE, U32)
            case ArgKind.GRID_INDEX:
                x, y, z = (grid_position(emit, axis).astype(U64) for axis in range(3))
                width, height = (emit.lanes(emit.shared(at.GRID + axis), U64) for axis in range(2))
                return x + width * (y + height * z)
            case ArgKind.MEM_ADDRESS if touch:
                return touch.address
            case ArgKind.MEM_VALUE if touch:
                return touch.value()
        return None

    def _scalar(self, arg: Arg, moment: Moment, touch: Touch | None) -> Scalar:
        emit = self._emit
        if isinstance(arg, LiveCounter):
            return emit.host_word(arg.tally.words)
        match arg.kind:
            case ArgKind.PC:
                return moment.pc
            case ArgKind.BRANCH_TAKEN:
                return emit.number(moment.taken)
            case ArgKind.BRANCH_TARGET:
                return moment.target
            case ArgKind.ACTIVE_MASK:
                return emit.cell(at.MASK)
            case ArgKind.SIMD_GROUP:
                return emit.cell(at.NUMBER)
            case ArgKind.THREADGROUP:
                return emit.shared(at.THREADGROUP)
            case ArgKind.CONTEXT:
                return self._context(moment.pc)
            case ArgKind.MEM_SIZE if touch:
                return touch.size
            case ArgKind.MEM_IS_WRITE if touch:
                return int(touch.is_write)
        raise ToolError(f"a shader has no {arg!r}")
