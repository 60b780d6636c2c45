"""Where paths split, and where they meet again."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Generic

from emu.instrument.flow.code import Block, Ins
from emu.instrument.flow.graph import Graph


class Conditional(Generic[Block, Ins]):
    """A conditional jump, or a run of predicated instructions within one block.

    `rejoin` is the first pc that every path reaches, or None if they leave the routine apart.
    """

    def __init__(self, cfg: Graph[Block, Ins], block: Block, instructions: Sequence[Ins]) -> None:
        self._cfg, self.block, self.instructions = cfg, block, instructions
        self.pc = instructions[0].pc
        self.is_predicated = not instructions[0].is_conditional
        self.rejoin: int | None = instructions[-1].next_pc
        if not self.is_predicated:
            join = cfg.post_dominators.get(block)
            self.rejoin = join.pc if join else None

    @property
    def kind(self) -> str:
        return "predicated" if self.is_predicated else "branch"

    def region(self) -> Iterator[Block]:
        """The blocks that can run between the split and the rejoin, nearest first."""
        frontier = [] if self.is_predicated else [self.block]
        seen = set()
        for block in frontier:
            for successor in self._cfg.successors(block):
                if successor.pc != self.rejoin and successor not in seen:
                    seen.add(successor)
                    frontier.append(successor)
                    yield successor

    def __repr__(self) -> str:
        return f"<Conditional at {self.pc:#x}, {self.kind}>"


def find_conditionals(cfg: Graph[Block, Ins]) -> Iterator[Conditional[Block, Ins]]:
    for block, code in cfg.code.items():
        last = code[-1]
        body = code[:-1] if last.is_conditional else code
        for predicated, run in groupby(body, attrgetter("is_predicated")):
            if predicated:
                yield Conditional(cfg, block, list(run))
        if last.is_conditional:
            yield Conditional(cfg, block, [last])
