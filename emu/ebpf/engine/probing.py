"""Generating the code of probes, for either tier."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from emu.ebpf.engine.emitter import Emitter, Object, Value
from emu.ebpf.engine.plan import Plan, is_plain_count
from emu.ebpf.isa.decoder import REGISTERS
from emu.ebpf.runtime import cells
from emu.instrument.args import COMPARISONS, Arg, ArgKind, Binary, Expression, LiveCounter
from emu.instrument.context import Context
from emu.instrument.probes import Call, Count, Place, Probe, Record

Lazy = Callable[[], Value]

_ALU_OPS = {"&": "and", "|": "or", "^": "xor", "+": "add", "-": "sub", ">>": "rsh"}


def _unavailable() -> Value:
    raise AssertionError("placement lets no probe ask for this here")


class Access(NamedTuple):
    address: Lazy
    size: int
    is_write: bool
    value: Value = ""


class Moment(NamedTuple):
    """What only the instruction can tell a probe. Each part is generated only if one asks."""

    accesses: Sequence[Access] = ()
    taken: Lazy = _unavailable
    target: Lazy = _unavailable
    helper_number: Lazy = _unavailable


class Deleted(Exception):
    """Ends the translation of a deleted instruction, once the probes before it are in place."""


class Prober:
    def __init__(
        self, emitter: Emitter, plan: Plan, context: Context, transfers: Callable[[], object]
    ) -> None:
        self._emit, self._plan, self._context = emitter, plan, Object(context)
        self._transfers, self._deleted = transfers, plan.deleted

    def wants_transfers(self, pc: int) -> bool:
        return any(ArgKind.TRANSFERS in p.kinds for p in self._plan.probes.after.get(pc, ()))

    def watches(self, place: Place, pc: int) -> bool:
        return bool(self._plan.probes.at(place, pc))

    def fire(
        self, place: Place, pc: int, moment: Moment, *, at: int | None = None, merged: bool = False
    ) -> bool:
        """Generate the probes of a place, and say whether one of them was given the context.

        `at` is the current instruction, where that is not `pc`. Plain counts are left out when
        they are `merged` into their segment's.
        """
        probes = self._plan.probes.at(place, pc)
        had_context = bool(probes) and self._fire(probes, place, pc, moment, at, merged)
        if pc in self._deleted and place is Place.BEFORE:
            raise Deleted(moment)
        return had_context

    def _fire(
        self,
        probes: Sequence[Probe],
        place: Place,
        pc: int,
        moment: Moment,
        at: int | None,
        merged: bool,
    ) -> bool:
        emit, now = self._emit, pc if at is None else at
        if not merged:
            counts = [p for p in probes if isinstance(p, Count) and is_plain_count(p)]
            for bump in self._plan.bumps((place, pc), counts):
                emit.bump(bump)
        for probe in probes:
            if probe.per_access:
                for access in moment.accesses:
                    self._guarded(probe, _Reader(emit, now, moment, access))
            elif not is_plain_count(probe):
                self._guarded(probe, _Reader(emit, now, moment, None))
        if not any(probe.takes_context for probe in probes):
            return False
        with emit.when(emit.test("!=", 64, emit.cell(cells.STOP), "0")):
            emit.abort()
        return True

    def publish_position(self) -> None:
        """Tell Python where the run is."""
        emit = self._emit
        emit.set_cell(cells.SITE, str(emit.site))
        emit.set_cell(cells.COUNT, emit.get("n"))
        emit.set_cell(cells.DEPTH, emit.get("depth"))

    def _guarded(self, probe: Probe, reader: _Reader) -> None:
        if probe.when is None:
            self._act(probe, reader)
        else:
            with self._emit.when(reader.condition(probe.when)):
                self._act(probe, reader)

    def _act(self, probe: Probe, reader: _Reader) -> None:
        emit = self._emit
        if isinstance(probe, Count):
            for bump in self._plan.bumps(probe, [probe]):
                emit.bump(bump)
        elif isinstance(probe, Record):
            emit.record(probe.buffer, [reader.value(arg) for arg in probe.args])
        else:
            assert isinstance(probe, Call)
            if ArgKind.TRANSFERS in probe.kinds:
                probe = probe.supplied(lambda arg: self._transfers)
            args = [self._call_argument(arg, reader) for arg in probe.args]
            registers = list(enumerate(REGISTERS[:10], cells.REGISTERS)) * probe.takes_context
            if registers:
                self.publish_position()
            for cell, register in registers:
                emit.set_cell(cell, emit.get(register))
            emit.call_host(probe.function, args)
            for cell, register in registers:
                emit.set(register, emit.cell(cell))

    def _call_argument(self, arg: object, reader: _Reader) -> Value | Object:
        if not isinstance(arg, Expression):
            return Object(arg)
        if isinstance(arg, Arg) and arg.kind is ArgKind.CONTEXT:
            return self._context
        return reader.value(arg)


class _Reader(NamedTuple):
    """Turns Args and expressions into values."""

    emit: Emitter
    pc: int
    moment: Moment
    access: Access | None

    def condition(self, expression: Expression) -> Value:
        if isinstance(expression, Binary) and expression.symbol in COMPARISONS:
            left, right = self.value(expression.left), self.value(expression.right)
            return self.emit.test(expression.symbol, 64, left, right)
        return self.emit.test("!=", 64, self.value(expression), "0")

    def value(self, expression: object) -> Value:
        if isinstance(expression, Arg):
            return self._arg(expression)
        if not isinstance(expression, Binary):
            assert isinstance(expression, int)
            return str(int(expression))
        if expression.symbol in COMPARISONS:
            return self.emit.select(self.condition(expression), "1", "0")
        left, right = self.value(expression.left), self.value(expression.right)
        return self.emit.alu(_ALU_OPS[expression.symbol], 64, left, right)

    def _arg(self, arg: Arg) -> Value:
        emit, access = self.emit, self.access
        if isinstance(arg, LiveCounter):
            return emit.ask_host(arg.tally.read, [])
        match arg.kind:
            case ArgKind.PC:
                return str(self.pc)
            case ArgKind.REGISTER:
                whole = emit.get("r" + arg.register[1:])
                return emit.alu("mov", 32, "0", whole) if arg.register[0] == "w" else whole
            case ArgKind.FUNCTION_ARG:
                return emit.get(f"r{arg.position + 1}")
            case ArgKind.RETURN_VALUE:
                return emit.get("r0")
            case ArgKind.BRANCH_TAKEN:
                return self.moment.taken()
            case ArgKind.BRANCH_TARGET:
                return self.moment.target()
            case ArgKind.SYSCALL_NUMBER:
                return self.moment.helper_number()
        assert access is not None
        match arg.kind:
            case ArgKind.MEM_ADDRESS:
                return access.address()
            case ArgKind.MEM_SIZE:
                return str(access.size)
            case ArgKind.MEM_IS_WRITE:
                return str(int(access.is_write))
        return access.value
