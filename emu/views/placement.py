"""Order and position within the layers of a layered graph, whose links join neighbouring layers."""

from array import array
from collections.abc import Sequence
from itertools import accumulate, chain

from emu.instrument.flow.digraph import Adjacency
from emu.jit import Array, Record, compiled, i64, native, when_hot

_SWEEPS = 4
_FAR = 1 << 60
_MANY_NODES = 5_000  # are worth compiling for, even in one graph


def centres(
    layers: Adjacency, below: Adjacency, widths: Sequence[int], first_dummy: int
) -> list[float]:
    """Each node's x, by the method of Brandes and Köpf, which keeps chains of dummies straight."""
    graph = _Graph(layers, below, widths, first_dummy)
    (native(_place) if len(widths) > _MANY_NODES else _place_when_hot)(graph)
    return [quarters / 4 for quarters in graph.xs[: len(widths)]]


def _numbers(items: Sequence[int]) -> memoryview:
    return memoryview(array("q", items))


def _zeros(count: int) -> memoryview:
    return memoryview(bytearray(8 * count)).cast("q")


class _Lists(Record):
    """Lists of nodes, end to end."""

    starts: Array[i64]
    nodes: Array[i64]

    def __init__(self, lists: Adjacency) -> None:
        self.starts = _numbers([0, *accumulate(map(len, lists))])
        self.nodes = _numbers([*chain.from_iterable(lists)])

    @compiled(inline=True)
    def of(self, number: int) -> Array[i64]:
        return self.nodes[self.starts[number] : self.starts[number + 1]]

    @compiled(inline=False)
    def turn_round(self, links: "_Lists", order: Array[i64]) -> None:
        """Become the reverse of `links`, with each list in this order."""
        for node in range(len(self.starts)):
            self.starts[node] = 0
        for node in links.nodes:
            self.starts[node] += 1
        for node in range(1, len(self.starts)):
            self.starts[node] += self.starts[node - 1]
        for n in range(len(order) - 1, -1, -1):
            for node in links.of(order[n]):
                self.starts[node] -= 1
                self.nodes[self.starts[node]] = order[n]


class _Graph(Record):
    layers: _Lists
    above: _Lists
    below: _Lists
    first_dummy: int
    widths: Array[i64]
    xs: Array[i64]  # four ways to place the nodes, in half pixels; at last one, in quarters
    position: Array[i64]  # this and the rest are by node
    mean: Array[i64]
    bounds: Array[i64]  # two for each: its links up cross a chain if they go outside these
    column: Array[i64]  # which goes by its first node
    next_in_column: Array[i64]
    beside: Array[i64]
    waiting: Array[i64]
    queue: Array[i64]

    def __init__(
        self, layers: Adjacency, below: Adjacency, widths: Sequence[int], first_dummy: int
    ) -> None:
        self.layers, self.above, self.below = _Lists(layers), _Lists(below), _Lists(below)
        self.widths, self.first_dummy, count = _numbers(widths), first_dummy, len(widths)
        self.xs, self.bounds = _zeros(4 * count), _zeros(2 * count)
        for name in ("position", "mean", "column", "next_in_column", "beside", "waiting", "queue"):
            setattr(self, name, _zeros(count))

    @compiled(inline=False)
    def reduce_crossings(self) -> None:
        """Sort each layer by the mean position of its neighbours, up and down a few times."""
        count = len(self.layers.starts) - 1
        for number in range(count):
            layer = self.layers.of(number)
            for index in range(len(layer)):
                self.position[layer[index]] = index
        self.above.turn_round(self.below, self.layers.nodes)
        for _ in range(_SWEEPS):
            for number in range(count - 1, -1, -1):
                self._sort(self.layers.of(number), self.below)
            for number in range(count):
                self._sort(self.layers.of(number), self.above)
        self.above.turn_round(self.below, self.layers.nodes)
        self.below.turn_round(self.above, self.layers.nodes)

    @compiled(inline=False)
    def _sort(self, layer: Array[i64], neighbours: _Lists) -> None:
        """Nodes with no neighbour stay where they are."""
        if len(layer) < 2:
            return
        linked, count = self.queue, 0
        for node in layer:
            total, near = 0, neighbours.of(node)
            for other in near:
                total += self.position[other]
            if len(near):
                self.mean[node], linked[count] = (total << 32) // len(near), node
                count += 1
        gap = count
        while gap > 1:  # Shell's sort
            gap = gap // 3 + 1 if gap > 2 else 1
            for index in range(gap, count):
                node, at = linked[index], index
                while at >= gap and self._rank(linked[at - gap]) > self._rank(node):
                    linked[at] = linked[at - gap]
                    at -= gap
                linked[at] = node
        for index in range(len(layer) - 1, -1, -1):
            if len(neighbours.of(layer[index])):
                count -= 1
                layer[index], self.position[linked[count]] = linked[count], index

    @compiled(inline=True)
    def _rank(self, node: int) -> int:
        return self.mean[node] << 32 | self.position[node]

    @compiled(inline=False)
    def find_chains(self, sign: int) -> None:
        """Of links between two dummies, on one side of each node."""
        for number in range(len(self.layers.starts) - 1):
            layer, bound = self.layers.of(number), -_FAR
            for index in range(len(layer)):
                node = layer[_from_side(index, sign)]
                self.bounds[2 * node + (sign < 0)] = bound
                for upper in self.above.of(node):
                    if min(node, upper) >= self.first_dummy:
                        bound = max(bound, sign * self.position[upper])

    @compiled(inline=False)
    def line_up(self, goes_down: bool, sign: int) -> None:
        """Put nodes in a column with a median neighbour."""
        count = len(self.layers.starts) - 1
        neighbours = self.above if goes_down else self.below
        for number in range(count):
            layer, reached = self.layers.of(number if goes_down else count - 1 - number), -_FAR
            for index in range(len(layer)):
                node = layer[_from_side(index, sign)]
                self.column[node], self.next_in_column[node] = node, -1
                is_last = index + 1 == len(layer)
                self.beside[node] = -1 if is_last else layer[_from_side(index + 1, sign)]
                near = neighbours.of(node)
                for median in range((len(near) - 1) // 2, len(near) // 2 + 1 if len(near) else -1):
                    other = near[_from_side(median, sign)]
                    lower, upper = (node, other) if goes_down else (other, node)
                    is_clear = self.bounds[2 * lower] <= self.position[upper]
                    is_clear = is_clear and self.bounds[2 * lower + 1] <= -self.position[upper]
                    if is_clear and sign * self.position[other] > reached:
                        self.column[node], self.next_in_column[other] = self.column[other], node
                        reached = sign * self.position[other]
                        break

    @compiled(inline=False)
    def pack(self, xs: Array[i64], sign: int) -> None:
        """Push the columns to one side, then draw each up to its neighbours on the other."""
        column, waiting, queue, count = self.column, self.waiting, self.queue, 0
        for other in self.beside:
            if other >= 0:
                waiting[column[other]] += 1
        for node in range(len(xs)):
            if column[node] == node and not waiting[node]:
                queue[count] = node
                count += 1
        done = 0
        while done < count:
            node = first = queue[done]
            done += 1
            while node >= 0:
                if self.beside[node] >= 0:
                    other = column[self.beside[node]]
                    xs[other] = max(xs[other], xs[first] + self._gap_after(node))
                    waiting[other] -= 1
                    if not waiting[other]:
                        queue[count] = other
                        count += 1
                node = self.next_in_column[node]
        for index in range(count - 1, -1, -1):
            node, nearest = queue[index], _FAR
            while node >= 0:
                if self.beside[node] >= 0:
                    nearest = min(nearest, xs[column[self.beside[node]]] - self._gap_after(node))
                node = self.next_in_column[node]
            if nearest < _FAR:
                xs[queue[index]] = nearest
        for node in range(len(xs)):
            xs[node] = xs[column[node]]
        for node in range(len(xs)):
            xs[node] *= sign

    @compiled(inline=True)
    def _gap_after(self, node: int) -> int:
        return self.widths[node] + self.widths[self.beside[node]]


@compiled(inline=True)
def _from_side(index: int, sign: int) -> int:
    return index if sign > 0 else -1 - index


@compiled(inline=False)
def _extent(xs: Array[i64]) -> tuple[int, int]:
    least, most = _FAR, -_FAR
    for x in xs:
        least, most = min(least, x), max(most, x)
    return least, most


@compiled
def _place(graph: _Graph) -> None:
    """Each node goes between the middle two of its four places, once those are shifted together."""
    graph.reduce_crossings()
    graph.find_chains(1)
    graph.find_chains(-1)
    xs, count, left, right = graph.xs, len(graph.widths), 0, _FAR
    for way in range(4):
        graph.line_up(way < 2, 1 - way % 2 * 2)
        graph.pack(xs[way * count : (way + 1) * count], 1 - way % 2 * 2)
        least, most = _extent(xs[way * count : (way + 1) * count])
        if most - least < right - left:
            left, right = least, most
    for way in range(4):
        least, most = _extent(xs[way * count : (way + 1) * count])
        for node in range(way * count, (way + 1) * count):
            xs[node] += right - most if way % 2 else left - least
    for node in range(count):
        a, b, c, d = xs[node], xs[count + node], xs[2 * count + node], xs[3 * count + node]
        xs[node] = a + b + c + d - min(a, b, c, d) - max(a, b, c, d)


_place_when_hot = when_hot(_place)
