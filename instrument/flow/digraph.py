"""Algorithms on directed graphs whose nodes are 0, 1, 2... None of them recurses."""

from collections.abc import Iterable, Sequence

Adjacency = Sequence[Sequence[int]]


def reverse(successors: Adjacency) -> list[list[int]]:
    predecessors: list[list[int]] = [[] for _ in successors]
    for node, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(node)
    return predecessors


def postorder(successors: Sequence[Iterable[int]], roots: Iterable[int]) -> list[int]:
    """The nodes that `roots` reach, in the order that a depth-first search finishes them."""
    seen = [False] * len(successors)
    order: list[int] = []
    path, pending = [], [iter(roots)]
    while pending:
        for node in pending[-1]:
            if not seen[node]:
                seen[node] = True
                path.append(node)
                pending.append(iter(successors[node]))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def components(successors: Adjacency) -> list[list[int]]:
    """The strongly connected components, each after all those that it leads to (Kosaraju)."""
    predecessors = reverse(successors)
    placed = [False] * len(successors)
    found = []
    for start in reversed(postorder(successors, range(len(successors)))):
        if not placed[start]:
            placed[start] = True
            members = [start]
            for member in members:
                for node in predecessors[member]:
                    if not placed[node]:
                        placed[node] = True
                        members.append(node)
            found.append(members)
    return found[::-1]


def immediate_dominators(successors: Adjacency, root: int) -> dict[int, int]:
    """For each node that `root` reaches, parents first; `root` maps to itself.

    This is Lengauer and Tarjan's method. Iterating to a fixed point is simpler, but quadratic on a
    chain of overlapping loops.
    """
    order, parent = _preorder(successors, root)
    rank = {node: number for number, node in enumerate(order)}
    predecessors = reverse([[rank[target] for target in successors[node]] for node in order])
    semi, dominator = list(range(len(order))), [0] * len(order)
    ancestor, least = parent.copy(), semi.copy()
    waiting: list[list[int]] = [[] for _ in order]  # by semidominator

    def least_above(node: int, done: int) -> int:
        """Of `node` and its ancestors after `done`, the one with the earliest semidominator."""
        path = []
        while ancestor[node] > done:
            path.append(node)
            node = ancestor[node]
        for below in reversed(path):
            if semi[least[node]] < semi[least[below]]:
                least[below] = least[node]
            ancestor[below], node = ancestor[node], below
        return least[node]

    for node in reversed(range(len(order))):
        for below in waiting[node]:
            best = least_above(below, node)
            dominator[below] = best if semi[best] < node else node
        if node:
            semi[node] = min(
                other if other <= node else semi[least_above(other, node)]
                for other in predecessors[node]
            )
            waiting[semi[node]].append(node)
    for node in range(1, len(order)):
        if dominator[node] != semi[node]:
            dominator[node] = dominator[dominator[node]]
    return {node: order[above] for node, above in zip(order, dominator, strict=True)}


def _preorder(successors: Adjacency, root: int) -> tuple[list[int], list[int]]:
    """The nodes as a depth-first search finds them, and the position of each one's parent."""
    order: list[int] = []
    parents, seen, pending = [], [False] * len(successors), [(root, 0)]
    while pending:
        node, parent = pending.pop()
        if not seen[node]:
            seen[node] = True
            pending += [(target, len(order)) for target in reversed(successors[node])]
            order.append(node)
            parents.append(parent)
    return order, parents
