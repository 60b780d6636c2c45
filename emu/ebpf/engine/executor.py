"""A tier, as the kernel sees it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from emu.ebpf.engine.plan import Plan
from emu.ebpf.engine.transfers import Transfers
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


class Guest(NamedTuple):
    """The parts of a kernel that generated code reads, writes or calls."""

    memory: Memory
    run: Invocation
    programs: Programs
    helpers: Helpers
    calls: HostCalls
    live_context: LiveContext
    kernel_memory: KernelMemory
    transfers: Transfers


class Executor(Tier):
    """Translates routines as they are first called, and runs them."""

    def __init__(self, guest: Guest, plan: Plan) -> None:
        self._guest, self.plan = guest, plan
        self.setting_up = 0.0  # the seconds that have gone into what is done only once

    def unreached(self, ins: Instruction, phase: Phase) -> int:
        return self.plan.unreached(ins, phase)

    def resume(self, pc: int, label: int, variables: Mapping[str, int]) -> Sequence[int]:
        """Go on with another tier's frame, from a loop's head. Gives r0-r5 and `n`."""
        raise NotImplementedError

    def code_of(self, pc: int) -> int:
        """What `Emitter.resolve` gives for a routine."""
        raise NotImplementedError

    def quickest(self, function: Function) -> Function:
        """A record's method, as Python should call it on this tier."""
        return function
