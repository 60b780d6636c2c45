"""One instruction with its probes and its control flow, for either emitter."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from emu.agx.dispatch.code import Op, Shader
from emu.agx.dispatch.probing import Moment, Prober
from emu.agx.encodings.forms import Evidence
from emu.agx.encodings.meanings import JUMP_KINDS, MASK_KINDS, Kind
from emu.agx.lanes import state as at
from emu.agx.lanes.emitter import U32, Emitter, LaneFault, Scalar, unknown
from emu.agx.semantics import memory
from emu.agx.semantics.operands import INFERRED, Operands
from emu.agx.semantics.table import COMPUTES
from emu.errors import Fault
from emu.instrument.probes import Probe, ProbeTable
from emu.instrument.storage import Counter

# How often a result has rested on something, by that and the mnemonic.
Reliances = defaultdict[tuple[str, str], Counter]

_CONTROL = JUMP_KINDS | {Kind.CALL, Kind.RETURN, Kind.END}


class Translator:
    def __init__(
        self,
        emit: Emitter,
        shader: Shader,
        probes: ProbeTable,
        prober: Prober,
        reliances: Reliances,
    ) -> None:
        self._emit, self._shader, self._probes = emit, shader, probes
        self._prober, self._reliances = prober, reliances

    def start(self) -> None:
        emit, entry = self._emit, self._shader.entry
        for row in self._shader.rows:
            emit.set_row(row, emit.lanes(0, U32))
        for cell in range(at.CALLS, at.RETURNS):
            emit.set_cell(cell, 0)
        emit.set_cell(at.MASK, emit.cell(at.PRESENT))
        emit.set_cell(at.PC, entry)
        self._fire(self._probes.entry.get(self._shader[entry].ins.routine.pc), Moment(entry))
        emit.go_to(entry)

    def instruction(self, op: Op, is_begun: bool = False) -> None:
        emit = self._emit
        if not is_begun:
            emit.count_instruction()
            if before := self._probes.before.get(op.pc):
                self._prober.fire(before, self._moment(op, before))
            emit.mark_begun()
        if self._probes.edits and (op.pc, op.ins.raw) in self._probes.edits:  # it is deleted
            self._go_on(op, Moment(op.pc, (), 0, op.ins.target or 0))
            return
        if op.kind in _CONTROL or op.kind in MASK_KINDS or op.form.mnemonic == "unknown":
            self._check_known(op)
        elif emit.interprets and not emit.cell(at.MASK):
            self._go_on(op, Moment(op.pc))
            return
        if op.kind in _CONTROL:
            self._rely(op, [])
            self._transfer(op, self._moment(op, ()))
        else:
            self._compute(op)

    def exit(self, op: Op) -> None:
        """Its routine ends here."""
        self._fire(self._probes.exit.get(op.ins.routine.pc), Moment(op.pc))

    def _fire(self, probes: Sequence[Probe] | None, moment: Moment) -> None:
        if probes:
            self._prober.fire(probes, moment)

    def _moment(self, op: Op, probes: Sequence[Probe]) -> Moment:
        emit = self._emit
        if op.kind in JUMP_KINDS:
            mask = emit.cell(at.MASK)
            taken = mask != 0 if op.kind is Kind.JUMP_ANY else mask == 0
            return Moment(op.pc, (), taken, op.ins.target or 0)
        if op.kind is Kind.RETURN:
            calls = emit.cell(at.CALLS)
            target = emit.cell(calls + (at.RETURNS - 1)) * emit.number(calls != 0)
            return Moment(op.pc, (), calls != 0, target)
        if any(probe.per_access for probe in probes) and (
            not emit.interprets or emit.cell(at.MASK)
        ):
            self._check_known(op)
            return Moment(op.pc, memory.touches(Operands(emit, op)))
        return Moment(op.pc, (), op.kind is Kind.CALL, op.ins.target or 0)

    def _check_known(self, op: Op) -> None:
        name = op.form.mnemonic
        if op.kind is Kind.DATA:
            raise LaneFault("this is not code", kind="instruction")
        if not op.form.known or not (name in COMPUTES or op.kind in _CONTROL or name == "barrier"):
            raise unknown(
                f"what {'this instruction' if name == 'unknown' else f'this {name}'} computes"
            )
        if op.unknown_bits:
            raise unknown(f"the meaning of bits {op.unknown_bits:#x} of this {name}")

    def _compute(self, op: Op) -> None:
        self._check_known(op)
        moment = self._moment(op, self._probes.after.get(op.pc, ()))
        if op.form.mnemonic == "barrier":
            self._wait(op, moment)
            return
        operands = Operands(self._emit, op)
        COMPUTES[op.form.mnemonic](operands)
        self._rely(op, operands.rests_on)
        self._go_on(op, moment)

    def _rely(self, op: Op, things: list[str]) -> None:
        emit = self._emit
        for thing in [*things, INFERRED] if op.form.evidence is Evidence.INFERRED else things:
            is_active = emit.number(emit.cell(at.MASK) != 0)
            emit.count(self._reliances[thing, op.form.mnemonic], 1, is_active)

    def _go_on(self, op: Op, moment: Moment) -> None:
        self._fire(self._probes.after.get(op.pc), moment)
        if op.is_last:
            raise LaneFault(f"control runs off the end of {op.ins.routine.name}", kind="jump")
        self._emit.go_to(op.ins.next_pc)

    def _wait(self, op: Op, moment: Moment) -> None:
        emit, mask = self._emit, self._emit.cell(at.MASK)
        for _ in emit.when(mask != 0):
            fault = LaneFault(
                "a barrier that not all threads reach: this one is inactive", kind="barrier"
            )
            emit.require(emit.truths(mask), emit.cell(at.PRESENT), fault)
            self._rely(op, [])
            self._fire(self._probes.after.get(op.pc), moment)
            if not op.is_last:
                emit.leave(at.WAITING, op.ins.next_pc)
        for _ in emit.when(op.is_last or mask == 0):
            self._go_on(op, moment)

    def _require(self, condition: Scalar, fault: Fault) -> None:
        self._emit.require(self._emit.truths(self._emit.number(condition)), 1, fault)

    def _transfer(self, op: Op, moment: Moment) -> None:
        emit, ins, taken = self._emit, op.ins, self._probes.taken.get(op.pc)
        if op.kind in (Kind.END, Kind.RETURN):
            self._leave(op, moment)
        elif op.kind is Kind.CALL:
            if ins.target is None or op.is_last:
                raise LaneFault("a call that leaves the file, or cannot return", kind="jump")
            calls, most = emit.cell(at.CALLS), at.CELLS - at.RETURNS
            self._require(calls < most, Fault(f"calls go more than {most} deep", kind="stack"))
            self._fire(taken, moment)
            emit.set_cell(calls + at.RETURNS, ins.next_pc)
            emit.set_cell(at.CALLS, calls + 1)
            emit.set_cell(at.PC, ins.target)
            self._fire(self._probes.entry.get(ins.target), Moment(ins.target))
            emit.go_to(ins.target)
        else:
            for _ in emit.when(moment.taken):
                if ins.target is None:
                    raise LaneFault(
                        f"a jump to where {ins.routine.name} has no instruction", kind="jump"
                    )
                self._fire(taken, moment)
                emit.go_to(ins.target)
            for _ in emit.when(emit.number(moment.taken) == 0):
                self._go_on(op, moment)

    def _leave(self, op: Op, moment: Moment) -> None:
        emit, calls = self._emit, self._emit.cell(at.CALLS)
        if op.kind is Kind.END:
            self._require(calls == 0, unknown("what end does inside a call"))
        for _ in emit.when(calls == 0):
            emit.set_cell(at.STATUS, at.ENDED)  # so that a stop here closes nothing twice
            self.exit(op)
            emit.leave(at.ENDED, op.pc)
        for _ in emit.when(op.kind is Kind.RETURN and calls != 0):
            self._fire(self._probes.taken.get(op.pc), moment)
            self.exit(op)
            emit.set_cell(at.CALLS, calls - 1)
            for call in self._watched_calls:
                for _ in emit.when(moment.target == call.ins.next_pc):
                    emit.set_cell(at.PC, call.pc)
                    back = Moment(call.pc, (), 0, call.ins.target or 0)
                    self._fire(self._probes.after[call.pc], back)
            emit.go_to(moment.target)

    @cached_property
    def _watched_calls(self) -> list[Op]:
        calls = (op for op in self._shader.values() if op.kind is Kind.CALL)
        return [op for op in calls if op.pc in self._probes.after]
