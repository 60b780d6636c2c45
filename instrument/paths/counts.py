"""How often each instruction ran. The engine merges a block's counts into one."""

import collections
from collections.abc import Callable, Sequence
from itertools import repeat

from emu.instrument.image import Image, Instruction, Trace
from emu.instrument.instruction import BRANCH, JUMP
from emu.instrument.paths.analysis import Analysis
from emu.instrument.probes import IPoint, attacher
from emu.instrument.storage import Counter
from emu.instrument.tool import Tool

_TAKEN = IPoint.TAKEN_BRANCH
_RUNS = 0
_WORDS = {IPoint.BEFORE: _RUNS, IPoint.AFTER: 1, _TAKEN: 2}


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
        self._binding = tool._emu
        self._word: int | None = None  # which of a block's has the count, where the engine counts

    def on_image(self, image: Image) -> None:
        self._word = _WORDS.get(self._point) if image.architecture.counts_blocks else None
        if self._word == _RUNS:
            self._stop_hook("on_trace")
        elif self._word:
            attacher().probes_in(image).counts_edges = True

    def on_trace(self, trace: Trace) -> None:
        for block in trace.blocks:
            for ins in self._needing_probes(block.instructions):
                ins.insert_count(self._point, self._counters[ins])

    def totals(self) -> collections.Counter[Instruction]:
        """Those that are 0 are left out."""
        counts = {ins: n for ins, counter in self._counters.items() if (n := counter.value)}
        word, is_new, wanted = self._word or _RUNS, counts.keys().isdisjoint, self._wanted
        for code, words, index in () if self._word is None else self._binding.answers.block_runs:
            if not (times := words[index + word]):
                continue
            if word != _RUNS:
                if _shows_its_way(last := code[-1]) and (wanted is None or wanted(last)):
                    counts[last] = counts.get(last, 0) + times
            elif is_new(code):
                counts.update(zip(filter(wanted, code), repeat(times)))
            else:
                counts.update([(ins, counts.get(ins, 0) + times) for ins in filter(wanted, code)])
        return collections.Counter(counts)

    def _needing_probes(self, code: Sequence[Instruction]) -> list[Instruction]:
        end = -1 if self._word and _shows_its_way(code[-1]) else None
        return [*filter(self._wanted, code[-1 if self._point is _TAKEN else 0 : end])]

    _look_at = _needing_probes


def _shows_its_way(ins: Instruction) -> bool:
    """Whether it ends its block, and where it lands tells whether it jumped."""
    return ins.operation.flow in (BRANCH, JUMP) and ins.target not in (None, ins.pc + len(ins.raw))
