"""A tier, as the machine sees it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from emu.ebpf.contexts.base import ProgramContext
from emu.ebpf.engine.plan import Plan
from emu.loaders.capture.packets import PacketBatch

Report = Callable[[Sequence[int], Sequence[int]], object]


class Executor(ABC):
    """Translates routines as they are first called, and runs them."""

    drives = False  # whether it has `drive`

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @abstractmethod
    def call(self, pc: int, arguments: Sequence[int], depth: int, count: int) -> tuple[int, int]:
        """Run a routine with r1-r5 and the count so far, and return r0 and the new count.

        When it raises, the abort cells say where the run was.
        """

    def drive(
        self, pc: int, context: ProgramContext, batch: PacketBatch, repeat: int, report: Report
    ) -> None:
        """Run a whole batch, and `report` the counts and values of the invocations that finish."""
        raise NotImplementedError
