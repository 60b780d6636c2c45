"""What each instruction means, written once for both tiers. Calls are in `calls`."""

from collections.abc import Callable
from contextlib import suppress
from typing import cast

from emu.ebpf.engine.calls import Calls
from emu.ebpf.engine.emitter import Emitter, Value
from emu.ebpf.engine.executor import Guest
from emu.ebpf.engine.plan import Plan, Segment, loop_heads, runs_straight_on, segments
from emu.ebpf.engine.probing import Access, Deleted, Moment, Prober
from emu.ebpf.helpers.calls import MAX_LOOPS
from emu.ebpf.isa.decoder import REGISTERS, Decoded, decode
from emu.ebpf.isa.image import section_start
from emu.ebpf.isa.integers import U32, WORD
from emu.ebpf.isa.table import INTO_ARENA, STACK_ARGUMENTS, Kind
from emu.ebpf.maps.arena import Arena
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.cells import ARGUMENT_1, Phase
from emu.ebpf.runtime.invocation import NARROW_OFFSETS
from emu.instrument.image import Instruction, Routine
from emu.instrument.instruction import Flow
from emu.instrument.probes import Place

_NOTHING = Moment()
_ACCESS = Phase.ACCESS.value  # reading an enum's member is slow, and this is per instruction


class Translator:
    def __init__(self, guest: Guest, plan: Plan, emitter: Emitter) -> None:
        self._guest, self._plan, self._emit = guest, plan, emitter
        self._prober = Prober(emitter, plan, guest.live_context, guest.transfers.latest)
        self._calls = Calls(guest, emitter, self._prober)
        self._watched = plan.watched
        self._handlers: dict[Kind, Callable[[Instruction, Decoded], None]] = {
            Kind.ALU: self._alu,
            Kind.CONSTANT: self._constant,
            Kind.LOAD: self._load,
            Kind.STORE: self._store,
            Kind.ATOMIC: self._atomic,
            Kind.PACKET_LOAD: self._packet_load,
            Kind.ARGUMENT: self._argument,
            Kind.ARENA_CAST: self._arena_cast,
            Kind.JUMP: self._jump,
            Kind.INDIRECT_JUMP: self._indirect_jump,
            Kind.BRANCH: self._branch,
            Kind.MAY_GOTO: self._branch,
            Kind.HELPER: self._calls.helper,
            Kind.LOCAL_CALL: self._calls.local,
            Kind.INDIRECT_CALL: self._calls.indirect,
            Kind.EXIT: self._calls.exit,
        }

    def routine(self, routine: Routine) -> None:
        emit = self._emit
        self.opening(routine)
        heads, after_branch = loop_heads(routine), False
        for segment in segments(routine):
            pc = segment[0].pc
            emit.label(pc, sole_entry_from_above=after_branch and pc not in routine.jump_targets)
            self.segment(segment, polls=pc in heads)
            after_branch = segment[-1].is_conditional
        emit.end()

    def opening(self, routine: Routine) -> None:
        emit = self._emit
        emit.site = routine.pc | Phase.ENTRY
        stack = self._guest.programs.stack_of(routine)
        emit.begin(routine, stack, keeps_registers=routine.pc in self._plan.probes.exit)
        if any(block.instructions[-1].mnemonic == "may_goto" for block in routine.blocks):
            emit.set("rounds", str(MAX_LOOPS))
        self._calls.enter(routine)
        emit.goto(routine.pc)

    def segment(self, segment: Segment, *, polls: bool = False) -> None:
        self._program = self._guest.programs.at(segment[0].pc)
        emit, links, handlers = self._emit, self._program.links, self._handlers
        edits = self._plan.probes.edits
        emit.site = segment[0].pc | Phase.BUDGET
        emit.charge(len(segment), polls=polls)
        if self._watched:
            counts = (count for _, count in self._plan.segment_counts(segment))
            for bump in self._plan.bumps(segment[0].pc, counts):
                emit.bump(bump)
        for ins in segment:
            if ins.pc in links.faults:
                with suppress(Deleted):
                    self._calls.fire_before_fault(ins)
                self._calls.fail(ins, *links.faults[ins.pc])
                return
            operation = links.operation(ins)
            if edits and (code := edits.get((ins.pc, ins.raw))):
                operation = cast(Decoded, decode(code))
            try:
                handlers[operation.form.kind](ins, operation)
            except Deleted as deleted:
                self._calls.pass_over(ins, deleted.args[0])
        if segment[-1].continues and operation.flow is not Flow.JUMP:
            emit.site = segment[-1].pc | Phase.AFTER
            emit.goto(segment[-1].next_pc)

    def _before(self, ins: Instruction, moment: Moment = _NOTHING) -> None:
        if ins.pc in self._watched:
            self._emit.site = ins.pc | Phase.BEFORE
            self._prober.fire(Place.BEFORE, ins.pc, moment, merged=True)

    def _after(self, ins: Instruction, moment: Moment = _NOTHING) -> None:
        if ins.pc in self._watched:
            self._emit.site = ins.pc | Phase.AFTER
            self._prober.fire(Place.AFTER, ins.pc, moment, merged=runs_straight_on(ins))

    def _source(self, op: Decoded) -> Value:
        return self._emit.get(REGISTERS[op.src]) if op.form.uses_src else str(op.imm & WORD)

    def _alu(self, ins: Instruction, op: Decoded) -> None:
        emit, form, dst = self._emit, op.form, REGISTERS[op.dst]
        self._before(ins)
        left = emit.get(dst) if "d" in form.reads else "0"
        right = left if form.op.startswith(("neg", "low", "swap")) else self._source(op)
        emit.set(dst, emit.alu(form.op, form.bits, left, right))
        self._after(ins)

    def _constant(self, ins: Instruction, op: Decoded) -> None:
        self._before(ins)
        self._emit.set(REGISTERS[op.dst], str(op.imm))
        self._after(ins)

    def _arena_cast(self, ins: Instruction, op: Decoded) -> None:
        """To the 32 bits that an access uses, or back to the address that user space has."""
        emit, arena = self._emit, self._guest.calls.arena_of(self._program)
        if arena is None:
            self._calls.fire_before_fault(ins)
            self._calls.fail(ins, "addr_space_cast needs a map of type arena", "instruction")
            return
        self._before(ins)
        value = emit.hold(emit.alu("mov", 32, "0", self._source(op)))
        if op.imm != INTO_ARENA:
            whole = emit.alu("or", 64, value, str(arena.high_bits))
            value = emit.select(emit.test("==", 64, value, "0"), "0", whole)
        emit.set(REGISTERS[op.dst], value)
        self._after(ins)

    def _argument(self, ins: Instruction, op: Decoded) -> None:
        emit, first = self._emit, cells.ARGUMENTS + abs(op.offset) // 8 - 1
        self._before(ins)
        row = emit.alu("mul", 64, emit.get("depth"), str(STACK_ARGUMENTS))
        if op.writes:
            emit.set(REGISTERS[op.dst], emit.cell(first, row))
        else:
            emit.set_cell(first + STACK_ARGUMENTS, self._source(op), row)
        self._after(ins)

    # An instruction that touches memory opens with `_begin_access` and closes with `_end_access`.

    def _arena(self, ins: Instruction) -> Arena | None:
        """The one that this access goes to, if any."""
        is_inside = ins.pc in self._program.pointers.arena_accesses
        return self._guest.calls.arena_of(self._program) if is_inside else None

    def _address(self, ins: Instruction, register: str, offset: int) -> Value:
        emit, arena = self._emit, self._arena(ins)
        address = emit.alu("add", 32 if arena else 64, emit.get(register), str(offset & WORD))
        return emit.alu("or", 64, address, str(arena.start & ~U32)) if arena else address

    def _read(self, ins: Instruction, op: Decoded, base: str) -> Value:
        emit, arena, bits = self._emit, self._arena(ins), op.form.bits
        if ins.pc in self._program.pointers.map_loads:
            emit.site = ins.pc | Phase.BEFORE
            where = self._address(ins, base, op.offset)
            emit.call_host(self._guest.memory.admit, [where, str(bits // 8)])
            emit.site = ins.pc | _ACCESS
        if not arena and ins.pc not in self._program.pointers.kernel_loads:
            return emit.load(base, op.offset, bits, for_update=op.is_store)
        emit.site = ins.pc | Phase.BEFORE
        load = (arena or self._guest.kernel_memory).load
        return emit.ask_host(load, [self._address(ins, base, op.offset), str(bits // 8)])

    def _write(self, ins: Instruction, op: Decoded, value: Value) -> None:
        emit, base, bits = self._emit, REGISTERS[op.dst], op.form.bits
        if arena := self._arena(ins):
            emit.site = ins.pc | Phase.BEFORE
            where = self._address(ins, base, op.offset)
            emit.call_host(arena.store, [where, str(bits // 8), value])
        else:
            emit.store(base, op.offset, bits, value)

    def _begin_access(self, ins: Instruction, bits: int, address: Callable[[], Value]) -> Value:
        """Returns the address, for the probes that follow, if there are any."""
        held = ""
        if ins.pc in self._watched:
            writes = [False] * ins.is_load + [True] * ins.is_store
            self._before(ins, Moment([Access(address, bits // 8, write) for write in writes]))
            if ins.pc in self._plan.probes.after:
                held = self._emit.hold(address())
        self._emit.site = ins.pc | _ACCESS
        return held

    def _end_access(
        self, ins: Instruction, bits: int, address: Value, read: Value, written: Value
    ) -> None:
        if address:
            accesses = [
                Access(lambda: address, bits // 8, write, self._emit.alu(f"low{bits}", 64, "0", v))
                for write, v in ((False, read), (True, written))
                if v
            ]
            self._after(ins, Moment(accesses))

    def _load(self, ins: Instruction, op: Decoded) -> None:
        emit, bits, base = self._emit, op.form.bits, REGISTERS[op.src]
        address = self._begin_access(ins, bits, lambda: self._address(ins, base, op.offset))
        value = self._read(ins, op, base)
        if address:
            value = emit.hold(value)
        emit.set(REGISTERS[op.dst], emit.alu(op.form.op, 64, "0", value) if op.form.op else value)
        self._end_access(ins, bits, address, value, "")

    def _store(self, ins: Instruction, op: Decoded) -> None:
        emit, bits, base = self._emit, op.form.bits, REGISTERS[op.dst]
        address = self._begin_access(ins, bits, lambda: self._address(ins, base, op.offset))
        value = emit.hold(self._source(op)) if address else self._source(op)
        if bits == 32 and op.offset in NARROW_OFFSETS and base != "r10":
            value = self._narrowed(base, op.offset, value)
        self._write(ins, op, value)
        self._end_access(ins, bits, address, "", value)

    def _narrowed(self, base: str, offset: int, value: Value) -> Value:
        """Linux keeps less than all of some fields of a context."""
        emit, kept = self._emit, self._guest.calls.kept_by_context
        emit.set("stored", value)
        with emit.when(emit.test("==", 64, emit.get(base), emit.cell(ARGUMENT_1))):
            emit.set("stored", emit.ask_host(kept, [str(offset), value]))
        return emit.get("stored")

    def _atomic(self, ins: Instruction, op: Decoded) -> None:
        emit, bits, base = self._emit, op.form.bits, REGISTERS[op.dst]
        address = self._begin_access(ins, bits, lambda: self._address(ins, base, op.offset))
        old = emit.hold(self._read(ins, op, base))
        if op.form.op == "cmpxchg":
            new = emit.select(emit.test("==", bits, old, emit.get("r0")), self._source(op), old)
        else:
            new = emit.alu(op.form.op, bits, old, self._source(op))
        new = emit.hold(new)
        self._write(ins, op, new)
        for register in op.writes:
            emit.set(register, old)
        self._end_access(ins, bits, address, old, new)

    def _packet_load(self, ins: Instruction, op: Decoded) -> None:
        emit, guest, bits = self._emit, self._guest, op.form.bits

        def offset() -> Value:
            index = emit.get(REGISTERS[op.src]) if op.form.uses_src else "0"
            return emit.alu("sext32", 64, "0", emit.alu("add", 32, index, str(op.imm & WORD)))

        start = str(guest.run.packet.address)
        address = self._begin_access(ins, bits, lambda: emit.alu("add", 64, start, offset()))
        emit.site = ins.pc | Phase.BEFORE
        value = emit.ask_host(guest.calls.load_from_packet, [offset(), str(bits // 8)])
        with emit.when(emit.test("==", 64, value, str(WORD))):
            emit.set("r0", "0")
            self._calls.close_routine(ins)
            emit.leave()
        emit.set("r0", value)
        self._end_access(ins, bits, address, value, "")

    def _jump(self, ins: Instruction, op: Decoded) -> None:
        self._before(ins, Moment(taken=lambda: "1", target=lambda: str(ins.target)))
        self._take(ins)

    def _indirect_jump(self, ins: Instruction, op: Decoded) -> None:
        emit, start = self._emit, section_start(self._program.code.source, ins.pc)

        def target() -> Value:
            return emit.alu("add", 64, emit.get(REGISTERS[op.dst]), str(start))

        self._before(ins, Moment(taken=lambda: "1", target=target))
        pc = emit.hold(target())
        for case in ins.routine.cases:
            with emit.when(emit.test("==", 64, pc, str(case))):
                self._calls.fire_taken(ins, lambda: pc)
                emit.goto(case)
        self._calls.fail(ins, "this is no case of the function's jump tables", "instruction")

    def _branch(self, ins: Instruction, op: Decoded) -> None:
        emit, may_goto = self._emit, op.form.kind is Kind.MAY_GOTO

        def condition() -> Value:
            if may_goto:
                return emit.test("==", 64, emit.get("rounds"), "0")
            left = emit.get(REGISTERS[op.dst])
            return emit.test(op.form.op, op.form.bits, left, self._source(op))

        def target() -> Value:
            return str(ins.target)

        self._before(ins, Moment((), lambda: emit.select(condition(), "1", "0"), target))
        with emit.when(condition()):
            if may_goto:
                emit.site = ins.pc | Phase.BEFORE
                emit.call_host(self._guest.calls.give_up_loop, [])
            self._take(ins)
        if may_goto:
            emit.set("rounds", emit.alu("sub", 64, emit.get("rounds"), "1"))
        self._after(ins, Moment((), lambda: "0", target))

    def _take(self, ins: Instruction) -> None:
        assert ins.target is not None
        self._calls.fire_taken(ins, lambda: str(ins.target))
        self._emit.goto(ins.target)
