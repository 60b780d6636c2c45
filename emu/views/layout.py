"""A layered layout for any directed graph of boxes, after Sugiyama. Node 0 goes at the top.

Edges leave boxes at the bottom and enter at the top. Long edges of one kind to one node share a
trunk, which keeps a function with many early exits narrow and its layout linear.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise
from operator import add, sub
from typing import NamedTuple

from emu.instrument.flow import digraph
from emu.views import placement

# Trunks may pass through this many layers in all, and this many more for each node. The longest
# of those that do not fit get no route.
MAX_TRUNK_LAYERS, MAX_TRUNK_LAYERS_A_NODE = 20_000, 16

MARGIN = 16
_LAYER_GAP, _BOX_GAP, _TRUNK_GAP, _PORT_GAP = 44, 24, 14, 72
_PULL = 0.6 * _LAYER_GAP  # from a curve's end to its control point

Point = tuple[float, float]
Link = tuple[int, int, Hashable]  # its source, target and kind


class Route(NamedTuple):
    moves: str  # as in SVG: M, and then each L or C; only the M if there was no room for it
    numbers: list[float]  # an x and a y for each move, after those of a C's two control points
    reaches_target: bool  # else it ends where it joins a trunk


class Layout(NamedTuple):
    width: float
    height: float
    corners: list[Point]  # each box's top left
    routes: list[Route]  # one for each link


def lay_out(sizes: Sequence[tuple[int, int]], links: Sequence[Link]) -> Layout:
    """`sizes` has each box's width and height."""
    if not sizes:
        return Layout(2 * MARGIN, 2 * MARGIN, [], [])
    return _Router(_Layered(len(sizes), links), sizes, links).layout()


class _Layered:
    """The boxes, and dummy nodes that hold room for trunks, in ordered layers."""

    def __init__(self, count: int, links: Sequence[Link]) -> None:
        self.rank = _ranks(count, links)
        self.below: list[list[int]] = [[] for _ in range(count)]
        # For each link that has a route: the dummies on it, and whether it goes on to the target.
        self.paths: dict[int, tuple[list[int], bool]] = {}
        trunks: dict[Hashable, list[int]] = {}
        for index, (source, target, kind) in enumerate(links):
            if self.rank[target] == self.rank[source] + 1:
                self.below[source].append(target)
                self.paths[index] = [], True
            else:
                key = target, kind, self.rank[target] > self.rank[source]
                trunks.setdefault(key, []).append(index)

        def span(index: int) -> int:
            return abs(self.rank[links[index][0]] - self.rank[links[index][1]])

        room = MAX_TRUNK_LAYERS + MAX_TRUNK_LAYERS_A_NODE * count
        for members in sorted(trunks.values(), key=lambda members: max(map(span, members))):
            members.sort(key=span)
            room -= span(members[-1])
            if room >= 0:
                self._add_trunk({index: links[index] for index in members})

        self.layers: list[list[int]] = [[] for _ in range(max(self.rank) + 1)]
        for node in reversed(digraph.postorder([b[::-1] for b in self.below], self._tops())):
            self.layers[self.rank[node]].append(node)

    def _tops(self) -> list[int]:
        return sorted(range(len(self.rank)), key=self.rank.__getitem__)

    def _dummy(self, rank: int, *below: int) -> int:
        self.rank.append(rank)
        self.below.append(list(below))
        return len(self.rank) - 1

    def _add_trunk(self, members: dict[int, Link]) -> None:
        """`members` go from shortest to longest. The longest draws the trunk itself."""
        longest, (far_end, target, _) = next(reversed(members.items()))
        rank = self.rank
        goes_down = rank[far_end] < rank[target]
        if goes_down:
            ranks = range(rank[far_end] + 1, rank[target])
        else:
            ranks = range(rank[target], rank[far_end] + 1)
        chain = [self._dummy(layer) for layer in ranks]
        for upper, lower in pairwise(chain):
            self.below[upper].append(lower)
        # An edge that turns round has a further dummy at each turn, to keep its ends together.
        if goes_down:
            self.below[chain[-1]].append(target)
        else:
            self._dummy(rank[target] - 1, target, chain[0])
        for index, (source, _, _) in members.items():
            join = chain[rank[source] + goes_down - ranks.start]
            if goes_down:
                self.below[source].append(join)
            else:
                turn = self._dummy(rank[source] + 1)
                self.below[source].append(turn)
                self.below[join].append(turn)
            self.paths[index] = [join], False
        self.paths[longest] = chain if goes_down else chain[::-1], True


def _ranks(count: int, links: Sequence[Link]) -> list[int]:
    """The longest path from the top, without the edges that close cycles. Layer 0 is for turns."""
    successors: list[list[int]] = [[] for _ in range(count)]
    for source, target, _ in links:
        successors[source].append(target)
    ranks, done = [1] * count, [False] * count
    for node in reversed(digraph.postorder(successors, range(count))):
        done[node] = True
        for target in successors[node]:
            if not done[target] and ranks[target] <= ranks[node]:
                ranks[target] = ranks[node] + 1
    # A node that nothing leads to, such as padding, goes just above where it leads.
    for node in set(range(1, count)) - {target for _, target, _ in links}:
        ranks[node] = min((ranks[target] - 1 for target in successors[node]), default=1) or 1
    return ranks


class _Router:
    def __init__(
        self, graph: _Layered, sizes: Sequence[tuple[int, int]], links: Sequence[Link]
    ) -> None:
        self._graph, self._sizes, self._links = graph, sizes, links
        widths = [width + _BOX_GAP for width, _ in sizes]
        widths += [_TRUNK_GAP] * (len(graph.rank) - len(sizes))
        xs = placement.centres(graph.layers, graph.below, widths, len(sizes))
        halves = [width / 2 for width in widths]
        left = min(map(sub, xs, halves))
        self._xs = [x - left + MARGIN for x in xs]
        self._width = max(map(add, self._xs, halves)) + MARGIN

        heights = [0] * len(graph.layers)
        for rank, (_, height) in zip(graph.rank, sizes, strict=False):
            if height > heights[rank]:
                heights[rank] = height
        tops = list(accumulate([height + _LAYER_GAP for height in heights], initial=0))
        self._height = tops[max(graph.rank[: len(sizes)]) + 1]
        self._tops = [tops[rank] for rank in graph.rank]  # these two are by node
        self._floors = [tops[rank] + heights[rank] for rank in graph.rank]

    def layout(self) -> Layout:
        leaving, arriving, xs = defaultdict(list), defaultdict(list), self._xs
        for index, (source, target, _) in enumerate(self._links):
            dummies, reaches = self._graph.paths.get(index, ((), False))
            leaving[source].append((xs[dummies[0] if dummies else target], index))
            if reaches:
                arriving[target].append((xs[dummies[-1] if dummies else source], index))
        starts, ends = self._ports(leaving), self._ports(arriving)
        routes = [self._route(n, starts[n], ends.get(n)) for n in range(len(self._links))]
        corners: list[Point] = [
            (xs[n] - w / 2, self._tops[n]) for n, (w, _) in enumerate(self._sizes)
        ]
        return Layout(self._width, self._height, corners, routes)

    def _ports(self, by_box: dict[int, list[tuple[float, int]]]) -> dict[int, float]:
        """Spread links along a box's side, in the order of where they lead."""
        ports = {}
        for box, found in by_box.items():
            if len(found) == 1:
                ports[found[0][1]] = self._xs[box]
                continue
            gap = min(_PORT_GAP, self._sizes[box][0] / len(found))
            for place, (_, index) in enumerate(sorted(found)):
                ports[index] = self._xs[box] + gap * (place - (len(found) - 1) / 2)
        return ports

    def _route(self, index: int, start_x: float, end_x: float | None) -> Route:
        source, target, _ = self._links[index]
        tops, floors = self._tops, self._floors
        numbers = [start_x, tops[source] + self._sizes[source][1]]
        if index not in self._graph.paths:
            return Route("M", numbers, False)
        x, y, moves, pull = start_x, floors[source], ["ML"], _PULL
        numbers += x, y
        goes_down = tops[target] > tops[source]
        nears, fars, new_pull = (tops, floors, _PULL) if goes_down else (floors, tops, -_PULL)
        for number, dummy in enumerate(self._graph.paths[index][0]):
            if number and self._xs[dummy] == x:
                y = numbers[-1] = fars[dummy]
                continue
            numbers += x, y + pull
            x, y, pull = self._xs[dummy], nears[dummy], new_pull
            numbers += x, y - pull, x, y
            moves.append("C")
            if end_x is not None:
                numbers += x, (y := fars[dummy])
                moves.append("L")
        if end_x is not None:
            numbers += x, y + pull, end_x, tops[target] - _PULL, end_x, tops[target]
            moves.append("C")
        return Route("".join(moves), numbers, end_x is not None)
