"""Translating all that opens or closes a frame or calls the host, for either tier."""

from collections.abc import Callable

from emu.ebpf.engine.emitter import Emitter, Object, Value
from emu.ebpf.engine.executor import Guest
from emu.ebpf.engine.plan import runs_straight_on
from emu.ebpf.engine.probing import Lazy, Moment, Prober
from emu.ebpf.helpers.registry import Model
from emu.ebpf.isa.decoder import REGISTERS, Decoded
from emu.ebpf.isa.helper_numbers import TAIL_CALL, signature
from emu.ebpf.isa.integers import WORD
from emu.ebpf.isa.table import FRAME_BYTES, SLOT
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.cells import Phase
from emu.errors import Fault
from emu.instrument.image import Instruction, Routine
from emu.instrument.probes import Place

_NONE = str(WORD)  # what the host's -1 becomes
_LOOP_BODY, _LOOP_END = 1, 2  # added to a pc, labels that no instruction has


def _raise_fault(reason: str, kind: str) -> None:
    raise Fault(reason, kind=kind)


class Calls:
    def __init__(self, guest: Guest, emitter: Emitter, prober: Prober) -> None:
        self._guest, self._host, self._emit, self._prober = (guest, guest.calls, emitter, prober)

    def enter(self, routine: Routine) -> None:
        emit = self._emit
        if self._prober.fire(Place.ENTRY, routine.pc, Moment()):
            with emit.when(self._skipped()):
                self._take_skip_value()
                self.close_routine(routine.instructions[0], Phase.SKIPPED)
                emit.leave()

    def close_routine(self, ins: Instruction, phase: Phase = Phase.LEFT) -> None:
        self._emit.site = ins.pc | phase
        self._prober.fire(Place.EXIT, ins.routine.pc, Moment(), at=ins.pc)

    def fire_taken(self, ins: Instruction, target: Lazy, helper_number: Lazy = lambda: "0") -> None:
        self._emit.site = ins.pc | Phase.AFTER
        self._prober.fire(Place.TAKEN, ins.pc, Moment((), lambda: "1", target, helper_number))

    def fire_before_fault(self, ins: Instruction) -> None:
        """An instruction that cannot run. It has no address or target to tell a probe."""
        self._fire_before(ins, Moment((), lambda: "0", lambda: "0", lambda: "0"))

    def pass_over(self, ins: Instruction, moment: Moment) -> None:
        """What follows the probes before a deleted instruction."""
        if ins.is_call:
            with self._emit.when(self._skipped()):
                self._take_skip_value()
        self._fire_after(ins, moment._replace(accesses=()))

    def fail(self, ins: Instruction, reason: str, kind: str) -> None:
        self._emit.site = ins.pc | Phase.BEFORE
        self._emit.call_host(_raise_fault, [Object(reason), Object(kind)])
        self._emit.abort()

    def exit(self, ins: Instruction, op: Decoded) -> None:
        emit = self._emit

        def caller() -> Value:
            return emit.cell(cells.CALLERS, emit.get("depth"))

        def returns() -> Value:
            return emit.test("==", 64, emit.alu("and", 64, caller(), str(cells.NO_RETURN)), "0")

        def target() -> Value:
            return emit.select(returns(), emit.alu("add", 64, caller(), str(SLOT)), "0")

        self._fire_before(
            ins, Moment(taken=lambda: emit.select(returns(), "1", "0"), target=target)
        )
        self.close_routine(ins)
        if self._prober.watches(Place.TAKEN, ins.pc):
            with emit.when(returns()):
                self._prober.fire(Place.TAKEN, ins.pc, Moment(taken=lambda: "1", target=target))
        emit.leave()

    def local(self, ins: Instruction, op: Decoded) -> None:
        assert ins.target is not None
        self._open(ins, Moment(taken=lambda: "1", target=lambda: str(ins.target)))
        self._descend(ins, self._guest.programs.routines[ins.target], lambda: str(ins.target))

    def indirect(self, ins: Instruction, op: Decoded) -> None:
        """The register holds a function's address, or else a helper's number."""
        emit = self._emit

        def find() -> Value:
            return emit.ask_host(self._host.function_at, [emit.get(op.reads[0])])

        self._open(ins, self._foreseen(find))
        likely = self._guest.programs.at(ins.pc).code.likely_helpers.get(ins.pc)
        if likely is None:
            self._call_any(ins, op, find())
            return
        with emit.when(emit.test("!=", 64, emit.get(op.reads[0]), str(likely))):
            self._call_any(ins, op, find())
            emit.goto(ins.next_pc)
        emit.site = ins.pc | Phase.BEFORE
        self._run_helper(ins, self._guest.helpers.model(signature(likely).name))
        self._fire_after(ins, Moment())

    def _call_any(self, ins: Instruction, op: Decoded, pc: Value) -> None:
        emit = self._emit
        with emit.when(emit.test("!=", 64, pc, _NONE)):
            self._descend(ins, emit.resolve(pc), lambda: pc)
            emit.goto(ins.next_pc)
        if not (self._guest.run.has_old_rules or self._guest.helpers.is_mocked("bpf_tail_call")):
            with emit.when(emit.test("==", 64, emit.get(op.reads[0]), str(TAIL_CALL))):
                self._replace_program(ins, Moment(helper_number=lambda: str(TAIL_CALL)))
                emit.goto(ins.next_pc)
            emit.site = ins.pc | Phase.BEFORE
        args = [emit.get(register) for register in (op.reads[0], *REGISTERS[1:6])]
        self._prober.publish_position()
        emit.set("r0", self._ask_helper(ins, self._guest.helpers.call_by_number, args))
        emit.set("n", emit.cell(cells.COUNT))
        self._fire_after(ins, Moment())

    def helper(self, ins: Instruction, op: Decoded) -> None:
        assert ins.callee is not None
        moment = Moment(helper_number=lambda: str(0 if op.form.op else op.imm & WORD))
        if ins.is_tail_call and not self._guest.helpers.is_mocked(ins.callee):
            self._tail_call(ins, moment)  # it has no model, and a search would import them all
            return
        model = self._guest.helpers.model(ins.callee)
        self._open(ins, moment._replace(taken=lambda: "0", target=lambda: "0"))
        self._run_helper(ins, model)
        self._fire_after(ins, moment)

    def _run_helper(self, ins: Instruction, model: Model) -> None:
        if model.name == "bpf_loop" and not model.is_mock:
            self._loop(ins)
        elif model.name == "bpf_iter_num_next" and not model.is_mock:
            self._next_number(ins, model)
        elif model.name == "bpf_throw" and model.needs_position and not model.is_mock:
            self._emit.set("r0", self._emit.get("r1"))
            self._unwind(ins)
        else:
            self._plain_helper(ins, model)

    def _plain_helper(self, ins: Instruction, model: Model) -> None:
        emit = self._emit
        args = [emit.get(register) for register in REGISTERS[1 : 1 + model.arguments]]
        if model.needs_position:
            self._prober.publish_position()
        emit.set("r0", self._ask_helper(ins, model.function, args))
        if model.needs_position:
            emit.set("n", emit.cell(cells.COUNT))  # a callback may have run

    def _ask_helper(self, ins: Instruction, helper: Callable[..., int], args: list[Value]) -> Value:
        if self._prober.wants_transfers(ins.pc):
            return self._emit.ask_host(self._guest.transfers.call, [Object(helper), *args])
        return self._emit.ask_host(helper, args)

    def _tail_call(self, ins: Instruction, moment: Moment) -> None:
        emit = self._emit

        def peek() -> Value:
            return emit.ask_host(self._host.tail_call_target, [emit.get("r2"), emit.get("r3")])

        self._open(ins, self._foreseen(peek)._replace(helper_number=moment.helper_number))
        self._replace_program(ins, moment)

    def _replace_program(self, ins: Instruction, moment: Moment) -> None:
        emit = self._emit
        args = [emit.get("r2"), emit.get("r3"), str(ins.pc), emit.get("depth")]
        pc = emit.ask_host(self._host.take_tail_call, args)
        with emit.when(emit.test("!=", 64, pc, _NONE)):
            callee = emit.resolve(pc)
            self.fire_taken(ins, lambda: pc, moment.helper_number)
            self.close_routine(ins)
            limit = emit.hold(emit.cell(cells.DEPTH_LIMIT))
            own_limit = emit.alu("add", 64, emit.get("depth"), str(self._guest.run.max_frames))
            emit.set_cell(cells.DEPTH_LIMIT, own_limit)
            emit.call_routine(callee, emit.get("depth"))
            emit.set_cell(cells.DEPTH_LIMIT, limit)
            emit.leave()
        self._fire_after(ins, moment)  # r0 stays as it was: the verifier lets nobody read it

    def _loop(self, ins: Instruction) -> None:
        """`bpf_loop`, in generated code because its callbacks run millions of times."""
        emit, body, end = self._emit, ins.pc + _LOOP_BODY, ins.pc + _LOOP_END
        emit.set("r0", emit.ask_host(self._host.check_loop, [emit.get(r) for r in ("r1", "r4")]))
        emit.set("loops", emit.alu("mov", 32, "0", emit.get("r1")))
        for refused in (("!=", "r0"), ("==", "loops")):
            with emit.when(emit.test(refused[0], 64, emit.get(refused[1]), "0")):
                emit.goto(end)
        emit.set("callback", emit.resolve(emit.ask_host(self._host.callback_at, [emit.get("r2")])))
        emit.set("data", emit.get("r3"))
        emit.set("done", "0")
        self._push_frame(ins.pc | cells.NO_RETURN)
        emit.goto(body)

        emit.label(body)
        emit.charge(0, polls=True)
        emit.set("r1", emit.get("done"))
        emit.set("r2", emit.get("data"))
        emit.call_routine(emit.get("callback"), emit.alu("add", 64, emit.get("depth"), "1"))
        emit.set("done", emit.alu("add", 64, emit.get("done"), "1"))
        with (
            emit.when(emit.test("==", 64, emit.get("r0"), "0")),
            emit.when(emit.test("<", 64, emit.get("done"), emit.get("loops"))),
        ):
            emit.goto(body)
        emit.set("r0", emit.get("done"))
        emit.goto(end)
        emit.label(end)

    def _next_number(self, ins: Instruction, check: Model) -> None:
        """`bpf_iter_num_next`, in generated code because it costs less than a call.

        The number is the iterator's first word, so the pointer to it is the iterator.
        """
        emit = self._emit
        below = emit.alu("sub", 64, emit.alu("sub", 64, emit.get("r10"), "8"), emit.get("r1"))
        with emit.when(emit.test(">", 64, below, str(FRAME_BYTES - 8))):
            self._plain_helper(ins, check)
        number = emit.hold(emit.alu("add", 32, emit.load("r1", 0, 32), "1"))
        end = emit.hold(emit.load("r1", 4, 32))
        goes_on = emit.hold(emit.test("s<", 32, number, end))
        self._note_iterator(ins, is_write=False)
        emit.store("r1", 0, 32, emit.select(goes_on, number, "0"))
        emit.store("r1", 4, 32, emit.select(goes_on, end, "0"))
        self._note_iterator(ins, is_write=True)
        emit.set("r0", emit.select(goes_on, emit.get("r1"), "0"))

    def _note_iterator(self, ins: Instruction, *, is_write: bool) -> None:
        if self._prober.wants_transfers(ins.pc):
            args = [self._emit.get("r1"), "8", str(int(is_write))]
            self._emit.call_host(self._guest.transfers.add, args)

    def _foreseen(self, find: Lazy) -> Moment:
        """For probes before a call whose target, if it has one, `find` asks the host for."""
        emit = self._emit

        def target() -> Value:
            pc = find()
            return emit.select(emit.test("!=", 64, pc, _NONE), pc, "0")

        return Moment((), lambda: emit.select(emit.test("!=", 64, find(), _NONE), "1", "0"), target)

    def _open(self, ins: Instruction, moment: Moment) -> None:
        """The probes before a call, which may have it skipped."""
        if self._fire_before(ins, moment):
            with self._emit.when(self._skipped()):
                self._take_skip_value()
                self._fire_after(ins, moment)
                self._emit.goto(ins.next_pc)
            self._emit.site = ins.pc | Phase.BEFORE

    def _descend(self, ins: Instruction, callee: Routine | Value, target: Lazy) -> None:
        emit = self._emit
        self._push_frame(ins.pc)
        self.fire_taken(ins, target)
        emit.call_routine(callee, emit.alu("add", 64, emit.get("depth"), "1"))
        emit.site = ins.pc | Phase.BEFORE
        if self._guest.programs.at(ins.pc).code.throws:
            left = emit.cell(cells.CALLERS + 1, emit.get("depth"))
            with emit.when(emit.test("&", 64, left, str(cells.THROWN))):
                self._unwind(ins)
        self._fire_after(ins, Moment())

    def _unwind(self, ins: Instruction) -> None:
        """Leave the frame with an exception, whose cookie is in r0. A program's own catches it."""
        emit, programs, depth = self._emit, self._guest.programs, self._emit.get("depth")
        own_limit = emit.alu("add", 64, depth, str(self._guest.run.max_frames))
        is_program = emit.hold(emit.test("==", 64, own_limit, emit.cell(cells.DEPTH_LIMIT)))
        with emit.when(is_program):
            callback = programs.at(ins.pc).code.exception_callbacks.get(ins.routine.pc)
            if callback is not None:
                self._push_frame(ins.pc | cells.NO_RETURN)
                emit.set("r1", emit.get("r0"))
                emit.call_routine(programs.routines[callback], emit.alu("add", 64, depth, "1"))
            self.close_routine(ins)
            emit.leave()
        self.close_routine(ins)
        emit.set_cell(cells.CALLERS, str(cells.THROWN), depth)
        emit.leave()

    def _push_frame(self, caller: int) -> None:
        emit = self._emit
        deeper = emit.alu("add", 64, emit.get("depth"), "1")
        with emit.when(emit.test(">=", 64, deeper, emit.cell(cells.DEPTH_LIMIT))):
            emit.call_host(self._host.overflow, [])
            emit.abort()
        emit.set_cell(cells.CALLERS + 1, str(caller), emit.get("depth"))

    def _fire_before(self, ins: Instruction, moment: Moment) -> bool:
        self._emit.site = ins.pc | Phase.BEFORE
        return self._prober.fire(Place.BEFORE, ins.pc, moment, merged=True)

    def _fire_after(self, ins: Instruction, moment: Moment) -> None:
        self._emit.site = ins.pc | Phase.AFTER
        if self._prober.wants_transfers(ins.pc):
            self._emit.call_host(self._guest.transfers.publish, [])
        not_taken = moment._replace(taken=lambda: "0", target=lambda: str(ins.target or 0))
        self._prober.fire(Place.AFTER, ins.pc, not_taken, merged=runs_straight_on(ins))

    def _skipped(self) -> Value:
        return self._emit.test("!=", 64, self._emit.cell(cells.SKIP), "0")

    def _take_skip_value(self) -> None:
        self._emit.set_cell(cells.SKIP, "0")
        self._emit.set("r0", self._emit.cell(cells.SKIP_VALUE))
