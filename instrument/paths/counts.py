"""How often each instruction ran. The engine merges a block's counts into one."""

import collections
from collections.abc import Callable

from emu.instrument.image import Image, Instruction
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
        self._binding, self._uses_blocks = tool._emu, False
        self._unwanted: set[Instruction] = set()

    def on_image(self, image: Image) -> None:
        self._uses_blocks = image.architecture.counts_blocks and self._point is IPoint.BEFORE

    def on_ins(self, ins: Instruction) -> None:
        if self._wanted and not self._wanted(ins):
            if self._uses_blocks:
                self._unwanted.add(ins)
        elif not self._uses_blocks:
            self._counters[ins] = counter = Counter()
            ins.insert_count(self._point, counter)

    def totals(self) -> collections.Counter[Instruction]:
        """Those that are 0 are left out."""
        counts = {ins: n for ins, counter in self._counters.items() if (n := counter.value)}
        for instructions, words, index in (
            self._binding.answers.block_runs if self._uses_blocks else ()
        ):
            if runs := words[index]:
                for ins in instructions:
                    counts[ins] = counts.get(ins, 0) + runs
        for ins in self._unwanted:
            counts.pop(ins, None)
        return collections.Counter(counts)
