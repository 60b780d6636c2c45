"""Making sense of an invocation that ended early: a fault, a tool's stop, or Ctrl-C."""

import struct

from emu.ebpf.engine.executor import Guest
from emu.ebpf.engine.plan import Plan
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.cells import PHASE_MASK, Phase, Trap
from emu.errors import Fault
from emu.instrument.args import Arg, ArgKind
from emu.instrument.image import Instruction
from emu.instrument.journal import INTERRUPTIONS
from emu.instrument.probes import Place
from emu.instrument.runs import Run

_FAILED_ACCESS = (Trap, struct.error, IndexError, TypeError)  # as either tier raises it


class Abort:
    """Reads the abort cells, and clears them for the next invocation."""

    def __init__(self, guest: Guest, plan: Plan) -> None:
        self._guest, self._plan, self._cells = guest, plan, guest.run.cells
        site, self._count, self._depth, self._address = self._cells[
            cells.ABORT_SITE : cells.ABORT_ADDRESS + 1
        ]
        self._pc, self._phase = site & ~PHASE_MASK, Phase(site & PHASE_MASK)
        self._cells[cells.ABORT_SITE] = 0

    def settle(self, run: Run, error: BaseException) -> bool:
        """Complete `run`, unless `error` is not the guest's doing and must simply pass."""
        ins = self._guest.programs.instruction_at(self._pc)
        self._plan.take_back(ins, self._phase)
        run.instructions = max(0, self._count - self._plan.unreached(ins, self._phase))
        run.fault = self._fault(ins, error)
        if run.fault:
            self._locate(run.fault, ins, run.index)
        elif isinstance(error, (Trap, *INTERRUPTIONS)):
            run.stopped = True
        else:
            return False
        self._close_routines(run.instructions)
        return True

    def _fault(self, ins: Instruction, error: BaseException) -> Fault | None:
        guest = self._guest
        if self._phase is Phase.ACCESS and isinstance(error, _FAILED_ACCESS):
            size = guest.programs.operation(ins).form.bits // 8
            return guest.memory.fault(self._address, size, ins.is_store)
        if self._phase is Phase.BUDGET and isinstance(error, Trap):
            return Fault(
                f"the budget of {guest.run.budget:,} instructions is spent",
                kind="budget",
                hint="if this is no endless loop, raise --max-instructions",
            )
        if isinstance(error, Fault) and error.kind == "memory" and ins.is_syscall:
            error.reason = f"{ins.callee}: {error.reason}"
        return error if isinstance(error, Fault) else None

    def _locate(self, fault: Fault, ins: Instruction, invocation: int) -> None:
        context = self._guest.live_context
        frames = [context.frame_at(pc) for pc in context.frame_pcs(self._pc, self._depth)]
        # A tail call from the outermost frame never returns, so each is still part of the story.
        chain = [pc for pc, depth in reversed(self._guest.calls.tail_calls) if depth == 0]
        fault.call_stack = [*frames, *map(context.frame_at, dict.fromkeys(chain))]
        fault.instruction, fault.invocation = ins.text, invocation

    def _close_routines(self, instructions: int) -> None:
        """Fire the exit probes of each frame that is still open, so that they pair with entries."""
        state, context = self._cells, self._guest.live_context
        for outwards, pc in enumerate(context.frame_pcs(self._pc, self._depth)):
            ins, depth = self._guest.programs.instruction_at(pc), self._depth - outwards
            probes = self._plan.probes.at(Place.EXIT, ins.routine.pc)
            if not probes or (outwards == 0 and self._phase >= Phase.LEFT):
                continue
            first, width = (
                cells.ABANDONED + depth * cells.MUTABLE_REGISTERS,
                cells.MUTABLE_REGISTERS,
            )
            state[cells.REGISTERS : cells.REGISTERS + width] = state[first : first + width]
            state[cells.SITE], state[cells.DEPTH] = pc | Phase.SKIPPED, depth
            state[cells.COUNT] = instructions
            for probe in probes:
                probe.fire(self._read)

    def _read(self, arg: Arg) -> object:
        context = self._guest.live_context
        if arg.kind is ArgKind.CONTEXT:
            return context
        if arg.kind is ArgKind.PC:
            return context.pc
        value = context.get_register("r" + (arg.register[1:] or "0"))
        return value & 0xFFFFFFFF if arg.register.startswith("w") else value
