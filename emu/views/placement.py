"""Order and position within the layers of a layered graph, whose links join neighbouring layers."""

from collections.abc import Sequence
from itertools import compress, pairwise

from emu.instrument.flow import digraph

_SWEEPS = 4

Layers = list[list[int]]


def reduce_crossings(layers: Layers, below: digraph.Adjacency) -> None:
    """Sort each layer by the mean position of its neighbours, up and down a few times."""
    above = digraph.reverse(below)
    position = _positions(layers, len(below))

    wide = [layer for layer in layers if len(layer) > 1]

    def sweep(ordered: Layers, neighbours: digraph.Adjacency) -> None:
        for layer in ordered:
            means = {
                node: sum(map(position.__getitem__, near)) / len(near)
                for node in layer
                if (near := neighbours[node])
            }
            if (linked := sorted(means, key=means.__getitem__)) != list(means):
                refill = iter(linked)  # nodes with no neighbour stay where they are
                layer[:] = [next(refill) if node in means else node for node in layer]
                for index, node in enumerate(layer):
                    position[node] = index

    for _ in range(_SWEEPS):
        before = position.copy()
        sweep(wide[::-1], below)
        sweep(wide, above)
        if position == before:
            break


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
        if max(layer, default=0) < first_dummy:
            continue
        for sign in (1, -1):
            bound = -len(above)
            for node in layer[::sign]:
                for upper in above[node]:
                    if sign * position[upper] < bound:
                        crossing |= {(node, upper), (upper, node)}
                for upper in above[node] if node >= first_dummy else ():
                    if upper >= first_dummy:
                        bound = max(bound, sign * position[upper])
    return crossing


def _columns(
    layers: Layers, neighbours: digraph.Adjacency, crossing: set[tuple[int, int]]
) -> list[int]:
    """Put nodes in line with a median neighbour. A column goes by its first node."""
    position, column = _positions(layers, len(neighbours)), list(range(len(neighbours)))
    for layer in layers:
        reached = -1
        for node in layer:
            if (count := len(medians := neighbours[node])) > 1:
                medians = sorted(medians, key=position.__getitem__)
                medians = medians[(count - 1) // 2 : count // 2 + 1]
            for other in medians:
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
            if needed > known.get(column[right], -1):
                known[column[right]] = needed
    order = [n for n in digraph.postorder(gaps, compress(range(len(gaps)), gaps)) if gaps[n]]
    xs = [0.0] * len(gaps)
    for left in reversed(order):
        for right, gap in gaps[left].items():
            xs[right] = max(xs[right], xs[left] + gap)
    for left in order:
        xs[left] = min([xs[right] - gap for right, gap in gaps[left].items()])
    return [xs[first] for first in column]
