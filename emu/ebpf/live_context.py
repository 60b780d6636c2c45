"""`Arg.CONTEXT` for eBPF: a view of the cells that generated code publishes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from emu.ebpf import cells
from emu.ebpf.cells import PHASE_MASK, Phase
from emu.ebpf.decoder import REGISTERS
from emu.ebpf.integers import WORD
from emu.errors import Fault, ToolError
from emu.instrument.context import Context, Frame

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


class LiveContext(Context):
    def __init__(self, machine: BpfMachine) -> None:
        self._machine, self._cells = machine, machine.cells
        self._skips_asked = 0

    @property
    def pc(self) -> int:
        return self._cells[cells.SITE] & ~PHASE_MASK

    @property
    def instructions(self) -> int:
        ins = self._machine.instruction_at(self.pc)
        plan = self._machine.runner.executor.plan
        return self._cells[cells.COUNT] - plan.unreached(ins, self._phase)

    @property
    def skips(self) -> int:
        return self._skips_asked - self._cells[cells.SKIP]

    @property
    def call_stack(self) -> Sequence[Frame]:
        return [self.frame_at(pc) for pc in self.frame_pcs(self.pc, self._cells[cells.DEPTH])]

    @property
    def register_names(self) -> Sequence[str]:
        return REGISTERS

    def get_register(self, name: str) -> int:
        if name == "r10":
            return self._machine.stack.address(self._cells[cells.DEPTH]) + cells.FRAME_BYTES
        return self._cells[cells.REGISTERS + int(name[1])]

    def set_register(self, name: str, value: int) -> None:
        if name == "r10":
            raise ToolError("r10, the frame pointer, is read-only")
        self._cells[cells.REGISTERS + int(name[1])] = value

    def read(self, address: int, size: int) -> bytes:
        try:
            return self._machine.memory.read(address, size)
        except Fault as fault:
            raise ToolError(f"context.read: {fault.reason}") from None

    def write(self, address: int, data: bytes) -> None:
        try:
            self._machine.memory.write(address, bytes(data))
        except Fault as fault:
            raise ToolError(f"context.write: {fault.reason}") from None

    def stop(self) -> None:
        self._cells[cells.STOP] = 1

    def skip(self, value: int = 0) -> None:
        before_call = self._phase is Phase.BEFORE and self._machine.instruction_at(self.pc).is_call
        if not before_call and self._phase is not Phase.ENTRY:
            raise ToolError("context.skip works BEFORE a call and at a routine's entry")
        self._skips_asked = self.skips + 1
        self._cells[cells.SKIP], self._cells[cells.SKIP_VALUE] = 1, value & WORD

    def frame_pcs(self, pc: int, depth: int) -> list[int]:
        """Where each open frame is, the innermost first."""
        callers = self._cells[cells.CALLERS + 1 : cells.CALLERS + 1 + depth]
        return [pc, *(caller & ~cells.NO_RETURN for caller in reversed(callers))]

    def frame_at(self, pc: int) -> Frame:
        ins = self._machine.instruction_at(pc)
        return Frame(ins.routine.name, pc, ins.source)

    @property
    def _phase(self) -> Phase:
        return Phase(self._cells[cells.SITE] & PHASE_MASK)
