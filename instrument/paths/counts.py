"""How often each instruction ran. The engine merges a block's counts into one."""

import collections
from collections.abc import Callable

from emu.instrument.image import Image, Instruction
from emu.instrument.paths.analysis import Analysis
from emu.instrument.probes import IPoint
from emu.instrument.storage import Counter
from emu.instrument.tool import Tool

_WAYS = {IPoint.AFTER: 1, IPoint.TAKEN_BRANCH: 2}  # the word that counts each, after a block's runs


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
        self._binding, self._engine_counts = tool._emu, False
        self._in_blocks: set[Instruction] = set()  # those that need no probe, if not all

    def on_image(self, image: Image) -> None:
        self._engine_counts = image.architecture.counts_blocks

    def on_ins(self, ins: Instruction) -> None:
        if self._wanted and not self._wanted(ins):
            return
        if self._engine_counts and self._point is IPoint.BEFORE:
            if self._wanted:
                self._in_blocks.add(ins)
        elif self._engine_counts and self._point in _WAYS and _shows_its_way(ins):
            self._in_blocks.add(ins)
        else:
            self._counters[ins] = counter = Counter()
            ins.insert_count(self._point, counter)

    def totals(self) -> collections.Counter[Instruction]:
        """Those that are 0 are left out."""
        counts = {ins: n for ins, counter in self._counters.items() if (n := counter.value)}
        way, is_all = _WAYS.get(self._point, 0), self._point is IPoint.BEFORE and not self._wanted
        for instructions, words, index in self._binding.answers.block_runs:
            if times := words[index + way]:
                for ins in instructions[-1:] if way else instructions:
                    if is_all or ins in self._in_blocks:
                        counts[ins] = counts.get(ins, 0) + times
        return collections.Counter(counts)


def _shows_its_way(ins: Instruction) -> bool:
    """Whether it ends its block, and where it lands tells which way it went."""
    return ins.is_conditional and ins.target != ins.next_pc
