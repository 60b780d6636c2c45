"""How often each block and edge of a control-flow graph ran."""

import os
from collections import Counter as Tally
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from emu.instrument.flow.graph import FALL_THROUGH, TAKEN, Edge, Graph
from emu.instrument.image import Block, Image, Instruction
from emu.instrument.probes import IPoint
from emu.instrument.storage import Counter
from emu.instrument.tool import Tool


class Counts(NamedTuple):
    """Of one image, by pc."""

    executed: Mapping[int, int]
    taken: Mapping[int, int]

    def of_edges(self, cfg: Graph[Block, Instruction]) -> dict[Edge[Block], int]:
        counts, jumped_to = {}, Tally[int]()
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
        self.sites: list[tuple[Instruction, Counter, Counter | None]] = []

    def on_ins(self, ins: Instruction) -> None:
        executed, taken = self.counter(), self.counter() if ins.is_branch else None
        ins.insert_count(IPoint.BEFORE, executed)
        if taken is not None:
            ins.insert_count(IPoint.TAKEN_BRANCH, taken)
        self.sites.append((ins, executed, taken))


def total(counters: Iterable[FlowCounter], image: Image, is_main: bool = True) -> Counts:
    """The counts for the main image, or else for the library of `image`'s name, at its pcs."""
    executed, taken, name = Tally[int](), Tally[int](), os.path.basename(image.name)
    for ins, ran, jumped in (site for counter in counters for site in counter.sites):
        home = ins.routine.image
        if home.is_main == is_main and (is_main or os.path.basename(home.name) == name):
            pc = ins.pc - home.base + image.base
            executed[pc] += ran.value
            taken[pc] += 0 if jumped is None else jumped.value
    return Counts(executed, taken)
