"""A routine's blocks, the edges between them, and which dominate which."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, Generic, NamedTuple

from emu.instrument.flow import digraph
from emu.instrument.flow.code import Block, Ins, Instruction
from emu.instrument.flow.dominators import DominatorTree

TAKEN, FALL_THROUGH, INDIRECT = "taken", "fallthrough", "indirect"


class Edge(NamedTuple, Generic[Block]):
    source: Block
    target: Block
    kind: str  # TAKEN, FALL_THROUGH or INDIRECT
    is_back: bool  # its target dominates its source


class Graph(Generic[Block, Ins]):
    """Calls fall through. `adjacency` is the graph by position in `blocks`; the entry is first."""

    def __init__(self, code: Mapping[Block, Sequence[Ins]]) -> None:
        self.code = code  # of each block, in address order
        self.blocks: Sequence[Block] = list(code)
        self._positions = {block.pc: index for index, block in enumerate(self.blocks)}
        # Blocks that can go on in code that the graph lacks, other than by returning.
        self.departures: set[Block] = set()
        self._links = list(map(self._direct_links, self.blocks))
        self.adjacency = [list(dict.fromkeys(links.values())) for links in self._links]
        self._guessed = list(self._indirect_links())
        for source, target in self._guessed:
            self.adjacency[source].append(target)

    def successors(self, block: Block) -> list[Block]:
        return [self.blocks[index] for index in self.adjacency[self._positions[block.pc]]]

    def predecessors(self, block: Block) -> list[Block]:
        return [self.blocks[index] for index in self._sources[self._positions[block.pc]]]

    def block_at(self, pc: int) -> Block | None:
        """The block that holds `pc`."""
        index = bisect_right(self.blocks, pc, key=lambda block: block.pc) - 1
        block = self.blocks[index] if index >= 0 else None
        return block if block and pc < self.code[block][-1].next_pc else None

    @cached_property
    def edges(self) -> Sequence[Edge[Block]]:
        """A conditional jump to the next instruction has two."""
        blocks = self.blocks
        links = [(n, to, kind) for n, found in enumerate(self._links) for kind, to in found.items()]
        links += [(source, target, INDIRECT) for source, target in self._guessed]
        # A search finishes a block before any that dominates it, so few edges need the tree.
        finished = dict(zip(digraph.postorder(self.adjacency, [0][: len(blocks)]), count()))
        back = {
            (n, to)
            for n, to, _ in links
            if n in finished
            and finished[to] >= finished[n]
            and self.dominators.dominates(blocks[to], blocks[n])
        }
        return [Edge(blocks[n], blocks[to], kind, (n, to) in back) for n, to, kind in links]

    @cached_property
    def exits(self) -> Sequence[Block]:
        """The blocks where control can leave the routine or stop."""
        switches = {source for source, _ in self._guessed}
        return [
            block
            for index, block in enumerate(self.blocks)
            if not self.adjacency[index] or (block in self.departures and index not in switches)
        ]

    @cached_property
    def dominators(self) -> DominatorTree[Block]:
        return DominatorTree(self.blocks, self.adjacency, [0] if self.blocks else [])

    @cached_property
    def post_dominators(self) -> DominatorTree[Block]:
        """Blocks from which there is no way out are left out."""
        exits = [self._positions[block.pc] for block in self.exits]
        return DominatorTree(self.blocks, self._sources, exits)

    def __repr__(self) -> str:
        return f"<ControlFlowGraph of {len(self.blocks)} blocks>"

    @cached_property
    def _sources(self) -> list[list[int]]:
        return digraph.reverse(self.adjacency)

    def _direct_links(self, block: Block) -> dict[str, int]:
        last = self.code[block][-1]
        ways: dict[str, Any] = {}
        if last.continues:
            ways[FALL_THROUGH] = self._positions.get(last.next_pc)
        if last.is_branch:
            ways[TAKEN] = None if last.target is None else self._positions.get(last.target)
        if None not in ways.values():
            return ways
        self.departures.add(block)
        return {kind: position for kind, position in ways.items() if position is not None}

    def _indirect_links(self) -> Iterator[tuple[int, int]]:
        """A block that nothing else leads to is taken for a case of the indirect jump before it."""
        reached = {0, *(target for targets in self.adjacency for target in targets)}
        switch = None
        for index, block in enumerate(self.blocks):
            if switch is not None and index not in reached and not _is_padding(self.code[block]):
                yield switch, index
            last = self.code[block][-1]
            if last.target is None and last.is_branch:
                switch = index


def _is_padding(code: Sequence[Instruction]) -> bool:
    return not any(ins.can_be_taken or ins.is_syscall or ins.writes or ins.is_store for ins in code)
