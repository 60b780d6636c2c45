"""How often each block and edge of a control-flow graph ran."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from emu.instrument.flow.graph import FALL_THROUGH, TAKEN, Edge
from emu.instrument.image import Block, Image, Instruction
from emu.instrument.paths.counts import InstructionCounts
from emu.instrument.probes import IPoint
from emu.instrument.tool import Tool


class Counts(NamedTuple):
    """Of one image, by pc."""

    executed: Mapping[int, int]
    taken: Mapping[int, int]

    def of_edges(self, edges: Sequence[Edge[Block]]) -> list[int]:
        """They must include each jump to any of their targets that was taken."""
        executed, taken, jumped_to = self.executed.get, self.taken.get, defaultdict[int, int](int)
        for source, target, kind, _ in edges:
            if kind == TAKEN:
                jumped_to[target.pc] += taken(source.instructions[-1].pc, 0)
        counts = []
        for source, target, kind, _ in edges:
            last = source.instructions[-1].pc
            if kind == TAKEN:
                counts.append(taken(last, 0))
            else:
                left = executed(last, 0) - (taken(last, 0) if kind == FALL_THROUGH else 0)
                # A call may not come back, so count what arrived.
                counts.append(min(left, executed(target.pc, 0) - jumped_to[target.pc]))
        return counts


class FlowCounter(Tool):
    """Counts every instruction, and every jump that is taken."""

    def __init__(self) -> None:
        self.images: list[Image] = []
        self.executed = InstructionCounts(self)
        self.taken = InstructionCounts(self, IPoint.TAKEN_BRANCH, lambda ins: ins.is_branch)

    def on_image(self, image: Image) -> None:
        self.images.append(image)


def by_pc(counts: Mapping[Instruction, int]) -> dict[int, int]:
    """Those of all images, where they were loaded."""
    found: dict[int, int] = {}
    for ins, count in counts.items():
        found[ins.pc] = found.get(ins.pc, 0) + count
    return found


def total(counters: Iterable[FlowCounter], image: Image, is_main: bool = True) -> Counts:
    """The counts for the first main image, or else for that of `image`'s name, at its pcs."""
    executed, taken = Counter[int](), Counter[int]()
    for counter in counters:
        main = next((each for each in counter.images if each.is_main), None)
        for found, counts in ((executed, counter.executed), (taken, counter.taken)):
            for ins, count in counts.totals().items():
                home = ins.routine.image
                if home is main if is_main else _name(home) == _name(image):
                    found[ins.pc - home.base + image.base] += count
    return Counts(executed, taken)


def _name(image: Image) -> str:
    return os.path.basename(image.name)
