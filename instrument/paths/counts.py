"""How often each instruction ran. The engine merges a block's counts into one."""

import collections
from collections.abc import Callable

from emu.instrument.image import Instruction
from emu.instrument.paths.analysis import Analysis
from emu.instrument.probes import IPoint
from emu.instrument.storage import Counter
from emu.instrument.tool import Tool


class InstructionCounts(Analysis):
    """How often `point` was reached, at each instruction that is `wanted`; by default, all."""

    def __init__(
        self,
        tool: Tool,
        point: IPoint = IPoint.BEFORE,
        wanted: Callable[[Instruction], bool] | None = None,
    ) -> None:
        super().__init__(tool)
        self._point, self._wanted = point, wanted
        self._counters: dict[Instruction, Counter] = {}

    def on_ins(self, ins: Instruction) -> None:
        if not self._wanted or self._wanted(ins):
            self._counters[ins] = counter = Counter()
            ins.insert_count(self._point, counter)

    def totals(self) -> collections.Counter[Instruction]:
        """Those that are 0 are left out."""
        counts = {ins: n for ins, counter in self._counters.items() if (n := counter.value)}
        return collections.Counter(counts)
