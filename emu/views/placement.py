"""Order and position within the layers of a layered graph, whose links join neighbouring layers."""

from collections.abc import Sequence
from itertools import pairwise

from emu.instrument.flow import digraph

_SWEEPS = 4

Layers = list[list[int]]


def reduce_crossings(layers: Layers, below: digraph.Adjacency) -> None:
    """Sort each layer by the mean position of its neighbours, up and down a few times."""
    above = digraph.reverse(below)
    position = _positions(layers, len(below))

    def sweep(ordered: Layers, neighbours: digraph.Adjacency) -> None:
        for layer in ordered:
            linked = [node for node in layer if neighbours[node]]
            linked.sort(key=lambda n: sum(position[m] for m in neighbours[n]) / len(neighbours[n]))
            refill = iter(linked)  # nodes with no neighbour stay where they are
            layer[:] = [next(refill) if neighbours[node] else node for node in layer]
            for index, node in enumerate(layer):
                position[node] = index

    for _ in range(_SWEEPS):
        sweep(layers[::-1], below)
        sweep(layers, above)


def centres(
    layers: Layers, below: digraph.Adjacency, widths: Sequence[float], first_dummy: int
) -> list[float]:
    """Each node's x, by the method of Brandes and Köpf, which keeps chains of dummies straight."""
    above = digraph.reverse(below)
    crossing = _crossing_chains(layers, above, first_dummy)
    candidates = []
    for rows, neighbours in ((layers, above), (layers[::-1], below)):
        for sign in (1, -1):
            ordered = [row[::sign] for row in rows]
            packed = _pack(ordered, _columns(ordered, neighbours, crossing), widths)
            candidates.append([sign * x for x in packed])
    narrowest = min(candidates, key=lambda xs: max(xs) - min(xs))
    shifts = [
        edge(narrowest) - edge(xs) for xs, edge in zip(candidates, (min, max) * 2, strict=True)
    ]
    shifted = [[x + shift for x in xs] for xs, shift in zip(candidates, shifts, strict=True)]
    return [sum(sorted(options)[1:3]) / 2 for options in zip(*shifted, strict=True)]


def _positions(layers: Layers, count: int) -> list[int]:
    position = [0] * count
    for layer in layers:
        for index, node in enumerate(layer):
            position[node] = index
    return position


def _crossing_chains(
    layers: Layers, above: digraph.Adjacency, first_dummy: int
) -> set[tuple[int, int]]:
    """The links, both ways round, that cross one between two dummies."""
    position, crossing = _positions(layers, len(above)), set()
    for layer in layers:
        for sign in (1, -1):
            bound = -len(above)
            for node in layer[::sign]:
                for upper in above[node]:
                    if sign * position[upper] < bound:
                        crossing |= {(node, upper), (upper, node)}
                chained = [sign * position[n] for n in above[node] if min(n, node) >= first_dummy]
                bound = max([bound, *chained])
    return crossing


def _columns(
    layers: Layers, neighbours: digraph.Adjacency, crossing: set[tuple[int, int]]
) -> list[int]:
    """Put nodes in line with a median neighbour. A column goes by its first node."""
    position, column = _positions(layers, len(neighbours)), list(range(len(neighbours)))
    for layer in layers:
        reached = -1
        for node in layer:
            options = sorted(neighbours[node], key=position.__getitem__)
            for other in options[max(len(options) - 1, 0) // 2 : len(options) // 2 + 1]:
                if position[other] > reached and (node, other) not in crossing:
                    column[node], reached = column[other], position[other]
                    break
    return column


def _pack(layers: Layers, column: Sequence[int], widths: Sequence[float]) -> list[float]:
    """Push the columns left, then draw each up to its neighbours on the right."""
    gaps: list[dict[int, float]] = [{} for _ in column]
    for layer in layers:
        for left, right in pairwise(layer):
            needed, known = (widths[left] + widths[right]) / 2, gaps[column[left]]
            known[column[right]] = max(needed, known.get(column[right], 0))
    order = digraph.postorder([list(known) for known in gaps], range(len(gaps)))
    xs = [0.0] * len(gaps)
    for left in reversed(order):
        for right, gap in gaps[left].items():
            xs[right] = max(xs[right], xs[left] + gap)
    for left in order:
        xs[left] = min((xs[right] - gap for right, gap in gaps[left].items()), default=xs[left])
    return [xs[first] for first in column]
