"""`Arg.CONTEXT` for eBPF: a view of the cells that generated code publishes."""

from collections.abc import Sequence

from emu.ebpf.isa.decoder import REGISTERS
from emu.ebpf.isa.integers import WORD
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.cells import PHASE_MASK, Phase
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.programs import Programs
from emu.errors import Fault, ToolError
from emu.instrument.context import Context, Frame


class LiveContext(Context):
    def __init__(self, memory: Memory, run: Invocation, programs: Programs) -> None:
        self._memory, self._run, self._programs, self._cells = memory, run, programs, run.cells
        self._skips_asked = 0

    @property
    def pc(self) -> int:
        return self._cells[cells.SITE] & ~PHASE_MASK

    @property
    def instructions(self) -> int:
        ins = self._programs.instruction_at(self.pc)
        return self._cells[cells.COUNT] - self._run.tier.unreached(ins, self._phase)

    @property
    def skips(self) -> int:
        return self._skips_asked - self._cells[cells.SKIP]

    @property
    def call_stack(self) -> Sequence[Frame]:
        return [self.frame_at(pc) for pc in self.frame_pcs(self.pc, self._cells[cells.DEPTH])]

    @property
    def depth(self) -> int:
        return self._cells[cells.DEPTH] + 1

    @property
    def register_names(self) -> Sequence[str]:
        return REGISTERS

    def get_register(self, name: str) -> int:
        if name == "r10":
            stack = self._programs.stack_of(self._programs.instruction_at(self.pc).routine)
            return stack.address(self._cells[cells.DEPTH]) + stack.stride
        return self._cells[cells.REGISTERS + int(name[1])]

    def set_register(self, name: str, value: int) -> None:
        if name == "r10":
            raise ToolError("r10, the frame pointer, is read-only")
        self._cells[cells.REGISTERS + int(name[1])] = value

    def read(self, address: int, size: int) -> bytes:
        try:
            return self._memory.read(address, size)
        except Fault as fault:
            raise ToolError(f"context.read: {fault.reason}") from None

    def write(self, address: int, data: bytes) -> None:
        try:
            self._memory.write(address, bytes(data))
        except Fault as fault:
            raise ToolError(f"context.write: {fault.reason}") from None

    def stop(self) -> None:
        self._cells[cells.STOP] = 1

    def skip(self, value: int = 0) -> None:
        before_call = self._phase is Phase.BEFORE and self._programs.instruction_at(self.pc).is_call
        if not before_call and self._phase is not Phase.ENTRY:
            raise ToolError("context.skip works BEFORE a call and at a routine's entry")
        self._skips_asked = self.skips + 1
        self._cells[cells.SKIP], self._cells[cells.SKIP_VALUE] = 1, value & WORD

    def frame_pcs(self, pc: int, depth: int) -> list[int]:
        """Where each open frame is, the innermost first."""
        callers = self._cells[cells.CALLERS + 1 : cells.CALLERS + 1 + depth]
        return [pc, *(caller & ~cells.NO_RETURN for caller in reversed(callers))]

    def frame_at(self, pc: int) -> Frame:
        ins = self._programs.instruction_at(pc)
        return Frame(ins.routine.name, pc, ins.source, ins.inlined)

    @property
    def _phase(self) -> Phase:
        return Phase(self._cells[cells.SITE] & PHASE_MASK)
