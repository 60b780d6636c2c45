"""How often each block and edge of a control-flow graph ran."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from emu.instrument.flow.graph import FALL_THROUGH, TAKEN, Edge, Graph
from emu.instrument.image import Block, Image, Instruction
from emu.instrument.paths.counts import InstructionCounts
from emu.instrument.probes import IPoint
from emu.instrument.tool import Tool


class Counts(NamedTuple):
    """Of one image, by pc."""

    executed: Mapping[int, int]
    taken: Mapping[int, int]

    def of_edges(self, cfg: Graph[Block, Instruction]) -> dict[Edge[Block], int]:
        counts, jumped_to = {}, Counter[int]()
        for edge in cfg.edges:
            if edge.kind == TAKEN:
                counts[edge] = self.taken.get(edge.source.instructions[-1].pc, 0)
                jumped_to[edge.target.pc] += counts[edge]
        for edge in cfg.edges:
            if edge.kind != TAKEN:
                last, target = edge.source.instructions[-1].pc, edge.target.pc
                left = self.executed.get(last, 0)
                left -= self.taken.get(last, 0) if edge.kind == FALL_THROUGH else 0
                # A call may not come back, so count what arrived.
                counts[edge] = min(left, self.executed.get(target, 0) - jumped_to[target])
        return counts


class FlowCounter(Tool):
    """Counts every instruction, and every jump that is taken."""

    def __init__(self) -> None:
        self.images: list[Image] = []
        self.executed = InstructionCounts(self)
        self.taken = InstructionCounts(self, IPoint.TAKEN_BRANCH, lambda ins: ins.is_branch)

    def on_image(self, image: Image) -> None:
        self.images.append(image)


def by_pc(counts: Mapping[Instruction, int]) -> Counter[int]:
    """Those of all images, where they were loaded."""
    found = Counter[int]()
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
