"""A tier, as the kernel sees it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from emu.ebpf.engine.plan import Plan
from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.helpers.registry import Helpers
from emu.ebpf.model.memory import KernelMemory
from emu.ebpf.runtime.cells import Phase
from emu.ebpf.runtime.invocation import Invocation, Tier
from emu.ebpf.runtime.live_context import LiveContext
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.programs import Programs
from emu.instrument.image import Instruction
from emu.jit.language.marks import Function
from emu.loaders.capture.packets import PacketBatch

Report = Callable[[Sequence[int], Sequence[int]], object]


class Guest(NamedTuple):
    """The parts of a kernel that generated code reads, writes or calls."""

    memory: Memory
    run: Invocation
    programs: Programs
    helpers: Helpers
    calls: HostCalls
    live_context: LiveContext
    kernel_memory: KernelMemory


class Executor(Tier):
    """Translates routines as they are first called, and runs them."""

    drives = False  # whether it has `drive`

    def __init__(self, guest: Guest, plan: Plan) -> None:
        self._guest, self.plan = guest, plan

    def unreached(self, ins: Instruction, phase: Phase) -> int:
        return self.plan.unreached(ins, phase)

    def quickest(self, function: Function) -> Function:
        """A record's method, as Python should call it on this tier."""
        return function

    def drive(self, pc: int, batch: PacketBatch, repeat: int, owed: int, report: Report) -> None:
        """Run the loaded input `owed` more times, then a whole batch.

        `report` gets the counts and values of the invocations that finish.
        """
        raise NotImplementedError
