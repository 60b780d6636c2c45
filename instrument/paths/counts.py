"""How often each instruction ran. The engine merges a block's counts into one."""

import collections
from collections.abc import Callable

from emu.instrument.image import Image, Instruction, Trace
from emu.instrument.paths.analysis import Analysis
from emu.instrument.probes import IPoint
from emu.instrument.storage import Counter
from emu.instrument.tool import Tool

_TAKEN = IPoint.TAKEN_BRANCH
_WAYS = {IPoint.AFTER: 1, _TAKEN: 2}  # the word that counts each, after a block's runs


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
        self._counters = collections.defaultdict[Instruction, Counter](Counter)
        self._binding, self._engine_counts = tool._emu, False

    def on_image(self, image: Image) -> None:
        self._engine_counts = image.architecture.counts_blocks

    def on_trace(self, trace: Trace) -> None:
        if self._engine_counts and self._point is IPoint.BEFORE:
            return
        for block in trace.blocks:
            code = block.instructions
            for ins in filter(self._wanted, code[-1:] if self._point is _TAKEN else code):
                if not (self._engine_counts and self._point in _WAYS and _shows_its_way(ins)):
                    ins.insert_count(self._point, self._counters[ins])

    def totals(self) -> collections.Counter[Instruction]:
        """Those that are 0 are left out."""
        counts = {ins: n for ins, counter in self._counters.items() if (n := counter.value)}
        if (way := _WAYS.get(self._point, 0)) or self._point is IPoint.BEFORE:
            for instructions, words, index in self._binding.answers.block_runs:
                if (times := words[index + way]) and (not way or _shows_its_way(instructions[-1])):
                    for ins in filter(self._wanted, instructions[-1:] if way else instructions):
                        counts[ins] = counts.get(ins, 0) + times
        return collections.Counter(counts)


def _shows_its_way(ins: Instruction) -> bool:
    """Whether it ends its block, and where it lands tells which way it went."""
    return ins.is_conditional and ins.target != ins.next_pc
