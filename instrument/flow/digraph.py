"""Algorithms on directed graphs whose nodes are 0, 1, 2... None of them recurses."""

from collections.abc import Iterable, Sequence

Adjacency = Sequence[Sequence[int]]


def reverse(successors: Adjacency) -> list[list[int]]:
    predecessors: list[list[int]] = [[] for _ in successors]
    for node, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(node)
    return predecessors


def postorder(successors: Adjacency, roots: Iterable[int]) -> list[int]:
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

    This is the iteration of Cooper, Harvey and Kennedy. Their walk up the tree is quadratic on a
    long chain of early exits, so each node also keeps a skew-binary shortcut to an ancestor.
    """
    order = postorder(successors, [root])[::-1]
    rank = {node: number for number, node in enumerate(order)}
    predecessors = reverse([[rank[target] for target in successors[node]] for node in order])
    parent = [0] + [-1] * (len(order) - 1)
    shortcut, depth = [0] * len(order), [0] * len(order)

    changed = True
    while changed:
        changed = False
        for node in range(1, len(order)):
            best = parent[node] if parent[node] >= 0 else predecessors[node][0]
            for other in predecessors[node]:
                if parent[other] < 0:
                    continue
                while other != best:
                    if other < best:
                        other, best = best, other
                    other = shortcut[other] if shortcut[other] >= best else parent[other]
            changed |= best != parent[node]
            parent[node], depth[node], hop = best, depth[best] + 1, shortcut[best]
            even = depth[best] - depth[hop] == depth[hop] - depth[shortcut[hop]]
            shortcut[node] = shortcut[hop] if even else best
    return {node: order[above] for node, above in zip(order, parent, strict=True)}
