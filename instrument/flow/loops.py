"""Natural loops with their nesting, and the cycles that are not natural loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Generic, NamedTuple

from emu.instrument.flow import digraph
from emu.instrument.flow.code import Block, Ins
from emu.instrument.flow.graph import Graph

_by_pc = attrgetter("pc")


class Loop(Generic[Block]):
    """All that reaches a back edge to `header` without passing through it."""

    def __init__(self, header: Block, latches: Sequence[Block]) -> None:
        self.header, self.latches = header, latches
        self.parent: Loop[Block] | None = None
        self.children: list[Loop[Block]] = []
        self.own_blocks = [header]  # those in no inner loop
        self.depth = 1
        self.block_count = self.instruction_count = 0  # inner loops included

    @property
    def blocks(self) -> list[Block]:
        """In address order, inner loops included."""
        loops = [self]
        for loop in loops:
            loops += loop.children
        return sorted((block for loop in loops for block in loop.own_blocks), key=_by_pc)

    def __repr__(self) -> str:
        return f"<Loop at {self.header.pc:#x}, depth {self.depth}, {self.block_count} blocks>"


class IrreducibleRegion(NamedTuple, Generic[Block]):
    """Blocks on cycles that can be entered at several places, so that none is their header."""

    entries: Sequence[Block]
    blocks: Sequence[Block]


def natural_loops(cfg: Graph[Block, Ins]) -> list[Loop[Block]]:
    """In the address order of their headers. Back edges to one header make one loop."""
    if not (headers := {edge.target for edge in cfg.edges if edge.is_back}):
        return []
    dominators = cfg.dominators
    loops: dict[Block, Loop[Block]] = {}
    # A finished loop shrinks to its header, so no block is walked twice.
    merged_into: dict[Block, Block] = {}

    def outermost(block: Block) -> Block:
        path = []
        while block in merged_into:
            path.append(block)
            block = merged_into[block]
        merged_into.update(dict.fromkeys(path, block))
        return block

    for header in filter(headers.__contains__, reversed(list(dominators))):  # inner ones first
        latches = [b for b in cfg.predecessors(header) if dominators.dominates(header, b)]
        loop = loops[header] = Loop(header, latches)
        pending = list(latches)
        while pending:
            block = outermost(pending.pop())
            if block is header or block not in dominators:
                continue
            merged_into[block] = header
            pending += cfg.predecessors(block)
            if inner := loops.get(block):
                inner.parent = loop
                loop.children.append(inner)
            else:
                loop.own_blocks.append(block)
        _tally(loop, cfg)
    for loop in reversed(loops.values()):
        loop.depth = loop.parent.depth + 1 if loop.parent else 1
    return sorted(loops.values(), key=attrgetter("header.pc"))


def _tally(loop: Loop[Block], cfg: Graph[Block, Ins]) -> None:
    loop.own_blocks.sort(key=_by_pc)
    loop.children.sort(key=attrgetter("header.pc"))
    loop.block_count = len(loop.own_blocks) + sum(inner.block_count for inner in loop.children)
    loop.instruction_count = sum(len(cfg.code[block]) for block in loop.own_blocks)
    loop.instruction_count += sum(inner.instruction_count for inner in loop.children)


def irreducible_regions(cfg: Graph[Block, Ins]) -> Iterator[IrreducibleRegion[Block]]:
    """The cycles that are left when every back edge is taken away."""
    blocks, dominators = cfg.blocks, cfg.dominators
    forward = [
        [target for target in targets if not dominators.dominates(blocks[target], block)]
        if block in dominators
        else []
        for block, targets in zip(blocks, cfg.adjacency, strict=True)
    ]
    sources = digraph.reverse(forward)
    for members in sorted(sorted(c) for c in digraph.components(forward) if len(c) > 1):
        inside = set(members)
        entries = [blocks[node] for node in members if not inside.issuperset(sources[node])]
        yield IrreducibleRegion(entries, [blocks[node] for node in members])
