"""Dominator and post-dominator trees."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from emu.instrument.flow import digraph
from emu.instrument.flow.code import Block


class DominatorTree(Mapping[Block, Block | None]):
    """Maps each block to its immediate dominator, or to None where no block dominates it.

    Blocks that the root does not reach are left out. Iteration gives parents before children.
    """

    def __init__(
        self, blocks: Sequence[Block], successors: digraph.Adjacency, roots: Sequence[int]
    ) -> None:
        above_all = len(blocks)
        parents = digraph.immediate_dominators([*successors, roots], above_all)
        del parents[above_all]
        self._parents = {
            blocks[node]: None if parent == above_all else blocks[parent]
            for node, parent in parents.items()
        }

    def __getitem__(self, block: Block) -> Block | None:
        return self._parents[block]

    def __contains__(self, block: object) -> bool:
        return block in self._parents

    def __iter__(self) -> Iterator[Block]:
        return iter(self._parents)

    def __len__(self) -> int:
        return len(self._parents)

    def children(self, block: Block | None) -> Sequence[Block]:
        """The blocks that `block` immediately dominates; for None, the tops of the tree."""
        return self._children.get(block, ())

    def dominates(self, above: Block, below: Block) -> bool:
        """In constant time. A block dominates itself."""
        spans = self._spans
        return above in spans and below in spans and spans[below].start in spans[above]

    @cached_property
    def _children(self) -> dict[Block | None, list[Block]]:
        children: dict[Block | None, list[Block]] = {}
        for block, parent in self._parents.items():
            children.setdefault(parent, []).append(block)
        return children

    @cached_property
    def _spans(self) -> dict[Block, range]:
        """The preorder numbers of each block's subtree."""
        sizes = dict.fromkeys(self._parents, 1)
        for block, parent in reversed(self._parents.items()):
            if parent is not None:
                sizes[parent] += sizes[block]
        next_free: dict[Block | None, int] = {None: 0}
        spans = {}
        for block, parent in self._parents.items():
            start = next_free[parent]
            spans[block] = range(start, start + sizes[block])
            next_free[parent], next_free[block] = spans[block].stop, start + 1
        return spans
