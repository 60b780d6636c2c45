"""A layered layout for any directed graph of boxes, after Sugiyama. Node 0 goes at the top.

Edges leave boxes at the bottom and enter at the top. Long edges of one kind to one node share a
trunk, which keeps a function with many early exits narrow and its layout linear.
"""

from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from emu.instrument.flow import digraph
from emu.views import placement

# Trunks may pass through this many layers in all, and this many more for each node. The longest
# of those that do not fit get no route.
MAX_TRUNK_LAYERS, MAX_TRUNK_LAYERS_A_NODE = 20_000, 16

MARGIN = 16
_LAYER_GAP, _BOX_GAP, _TRUNK_GAP, _PORT_GAP = 44, 24, 14, 72

Point = tuple[float, float]


class Link(NamedTuple):
    source: int
    target: int
    kind: Hashable = None


class Step(NamedTuple):
    """To a point: straight there, or by a curve with these two control points."""

    to: Point
    controls: tuple[Point, ...] = ()


class Route(NamedTuple):
    start: Point
    steps: list[Step]  # none if there was no room for it
    reaches_target: bool  # else it ends where it joins a trunk


class Layout(NamedTuple):
    width: float
    height: float
    corners: list[Point]  # each box's top left
    routes: list[Route]  # one for each link


def lay_out(sizes: Sequence[tuple[float, float]], links: Sequence[Link]) -> Layout:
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
            return abs(self.rank[links[index].source] - self.rank[links[index].target])

        room = MAX_TRUNK_LAYERS + MAX_TRUNK_LAYERS_A_NODE * count
        for members in sorted(trunks.values(), key=lambda members: max(map(span, members))):
            members.sort(key=span)
            room -= span(members[-1])
            if room >= 0:
                self._add_trunk({index: links[index] for index in members})

        self.layers: placement.Layers = [[] for _ in range(max(self.rank) + 1)]
        for node in reversed(digraph.postorder([b[::-1] for b in self.below], self._tops())):
            self.layers[self.rank[node]].append(node)
        placement.reduce_crossings(self.layers, self.below)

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
    for link in links:
        successors[link.source].append(link.target)
    ranks, done = [1] * count, [False] * count
    for node in reversed(digraph.postorder(successors, range(count))):
        done[node] = True
        for target in successors[node]:
            if not done[target]:
                ranks[target] = max(ranks[target], ranks[node] + 1)
    # A node that nothing leads to, such as padding, goes just above where it leads.
    for node in set(range(1, count)) - {link.target for link in links}:
        ranks[node] = min((ranks[target] - 1 for target in successors[node]), default=1) or 1
    return ranks


class _Router:
    def __init__(
        self, graph: _Layered, sizes: Sequence[tuple[float, float]], links: Sequence[Link]
    ) -> None:
        self._graph, self._sizes, self._links = graph, sizes, links
        widths = [width + _BOX_GAP for width, _ in sizes]
        widths += [_TRUNK_GAP] * (len(graph.rank) - len(sizes))
        xs = placement.centres(graph.layers, graph.below, widths, len(sizes))
        left = min(x - width / 2 for x, width in zip(xs, widths, strict=True))
        self._xs = [x - left + MARGIN for x in xs]
        self._width = max(x + w / 2 for x, w in zip(self._xs, widths, strict=True)) + MARGIN

        self._heights = [0.0] * len(graph.layers)
        for rank, (_, height) in zip(graph.rank, sizes, strict=False):
            self._heights[rank] = max(self._heights[rank], height)
        self._tops = list(accumulate((h + _LAYER_GAP for h in self._heights), initial=0.0))

    def layout(self) -> Layout:
        leaving: dict[int, list[tuple[float, int]]] = {}
        arriving: dict[int, list[tuple[float, int]]] = {}
        for index, (source, target, _) in enumerate(self._links):
            dummies, reaches = self._graph.paths.get(index, ([], False))
            stops = [source, *dummies, target]
            leaving.setdefault(source, []).append((self._xs[stops[1]], index))
            if reaches:
                arriving.setdefault(target, []).append((self._xs[stops[-2]], index))
        starts, ends = self._ports(leaving), self._ports(arriving)
        routes = [self._route(n, starts[n], ends.get(n)) for n in range(len(self._links))]
        corners = [(self._xs[n] - w / 2, self._top(n)) for n, (w, _) in enumerate(self._sizes)]
        return Layout(
            self._width, self._tops[max(self._graph.rank[: len(corners)]) + 1], corners, routes
        )

    def _top(self, node: int) -> float:
        return self._tops[self._graph.rank[node]]

    def _floor(self, node: int) -> float:
        return self._top(node) + self._heights[self._graph.rank[node]]

    def _ports(self, by_box: dict[int, list[tuple[float, int]]]) -> dict[int, float]:
        """Spread links along a box's side, in the order of where they lead."""
        ports = {}
        for box, found in by_box.items():
            gap = min(_PORT_GAP, self._sizes[box][0] / len(found))
            for place, (_, index) in enumerate(sorted(found)):
                ports[index] = self._xs[box] + gap * (place - (len(found) - 1) / 2)
        return ports

    def _route(self, index: int, start_x: float, end_x: float | None) -> Route:
        source, target, _ = self._links[index]
        start = start_x, self._top(source) + self._sizes[source][1]
        if index not in self._graph.paths:
            return Route(start, [], False)
        goes_down = self._graph.rank[target] > self._graph.rank[source]
        steps, heading = [Step((start_x, self._floor(source)))], 1

        def curve(x: float, y: float, new_heading: int) -> None:
            (old_x, old_y), pull = steps[-1].to, _LAYER_GAP * 0.6
            controls = (old_x, old_y + heading * pull), (x, y - new_heading * pull)
            steps.append(Step((x, y), controls))

        for number, dummy in enumerate(self._graph.paths[index][0]):
            x, (near, far) = self._xs[dummy], (self._top(dummy), self._floor(dummy))
            near, far = (near, far) if goes_down else (far, near)
            if number and x == steps[-1].to[0]:
                steps.pop()
            else:
                curve(x, near, 1 if goes_down else -1)
            heading = 1 if goes_down else -1
            if end_x is not None:
                steps.append(Step((x, far)))
        if end_x is not None:
            curve(end_x, self._top(target), 1)
        return Route(start, steps, end_x is not None)
