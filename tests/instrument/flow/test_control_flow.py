"""Dominators, loops and conditionals, against networkx and their definitions."""

import bpf_code as b
import needs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from listings import graph_code, routines

import emu
from emu.instrument.flow import digraph


def graphs(degree):
    def with_nodes(count):
        targets = st.lists(st.integers(0, count - 1), min_size=0, max_size=degree)
        dense = st.lists(st.integers(0, count - 1), min_size=degree, max_size=degree)
        return st.lists(st.one_of(targets, dense, dense), min_size=count, max_size=count)

    return st.integers(1, 40).flatmap(with_nodes)


def cfg_of(code):
    return emu.load(code, "ebpf").image.routines[0].cfg


def network(cfg):
    graph = needs.module("networkx").DiGraph((edge.source, edge.target) for edge in cfg.edges)
    graph.add_nodes_from(cfg.blocks)
    return graph


def reference_tree(graph, root):
    found = needs.module("networkx").immediate_dominators(graph, root)
    return {node: parent for node, parent in found.items() if node != root}


@given(graphs(4))
def test_algorithms_agree_with_networkx(successors):
    nx = needs.module("networkx")
    graph = nx.DiGraph(dict(enumerate(successors)))
    assert digraph.immediate_dominators(successors, 0) == {0: 0, **reference_tree(graph, 0)}
    components = digraph.components(successors)
    assert sorted(map(sorted, components)) == sorted(
        map(sorted, nx.strongly_connected_components(graph))
    )
    place = {node: index for index, members in enumerate(components) for node in members}
    assert all(place[target] <= place[source] for source, target in graph.edges)


@given(graphs(2))
def test_trees_agree_with_networkx(successors):
    cfg = cfg_of(graph_code(successors))
    graph, entry = network(cfg), cfg.blocks[0]
    assert dict(cfg.dominators) == {entry: None, **reference_tree(graph, entry)}
    backwards = graph.reverse()
    backwards.add_node("exit")
    backwards.add_edges_from(("exit", x) for x in cfg.blocks if x.instructions[-1].is_return)
    expected = reference_tree(backwards, "exit")
    assert dict(cfg.post_dominators) == {x: None if p == "exit" else p for x, p in expected.items()}


@given(graphs(2))
def test_loops_agree_with_networkx(successors):
    nx = needs.module("networkx")
    cfg = cfg_of(graph_code(successors))
    entry = cfg.blocks[0]
    graph = network(cfg)
    graph = graph.subgraph(nx.descendants(graph, entry) | {entry}).copy()
    tree = nx.DiGraph((parent, node) for node, parent in reference_tree(graph, entry).items())
    tree.add_node(entry)
    back = {(tail, head) for tail, head in graph.edges if nx.has_path(tree, head, tail)}
    assert {(edge.source, edge.target) for edge in cfg.edges if edge.is_back} == back

    bodies = {}
    for tail, head in back:
        inside = nx.ancestors(nx.restricted_view(graph, [head], []), tail) if tail != head else ()
        bodies.setdefault(head, {head}).update(inside, {tail})
    assert {loop.header: set(loop.blocks) for loop in cfg.loops} == bodies
    for loop in cfg.loops:
        around = [head for head, body in bodies.items() if body > bodies[loop.header]]
        nearest = min(around, key=lambda head: len(bodies[head]), default=None)
        assert (loop.depth, loop.parent and loop.parent.header) == (len(around) + 1, nearest)
        assert loop.block_count == len(bodies[loop.header])

    graph.remove_edges_from(back)
    cycles = {frozenset(c) for c in nx.strongly_connected_components(graph) if len(c) > 1}
    assert {frozenset(region.blocks) for region in cfg.irreducible_regions} == cycles
    assert all(len(region.entries) > 1 for region in cfg.irreducible_regions)


def test_edges_say_how_control_moves():
    (main,) = routines("r0 = 0\ntop: r0 += 1\ncall 5\nif r0 < 9 goto top\nif r0 > 0 goto +0\nexit")
    assert [(e.source.pc, e.target.pc, e.kind, e.is_back) for e in main.cfg.edges] == [
        (0, 8, "fallthrough", False),
        (8, 24, "fallthrough", False),
        (24, 32, "fallthrough", False),
        (24, 8, "taken", True),
        (32, 40, "fallthrough", False),
        (32, 40, "taken", False),
    ]
    assert main.cfg.block_at(16).pc == 8
    assert main.cfg.block_at(48) is None


def test_a_cycle_with_two_entries_is_irreducible():
    (main,) = routines("if r1 == 0 goto b\na: r0 = 1\nb: if r0 == 0 goto a\nexit")
    (region,) = main.cfg.irreducible_regions
    assert [block.pc for block in region.entries] == [8, 16]
    assert main.cfg.loops == []


def test_conditionals_know_where_paths_rejoin():
    (main,) = routines(
        """
        if r1 == 0 goto other
        r0 = 1
        goto join
        other: r0 = 2
        join: if r2 == 0 goto last
        exit
        last: exit
        """
    )
    diamond, apart = main.cfg.conditionals
    assert (diamond.kind, diamond.rejoin, [x.pc for x in diamond.region()]) == (
        "branch",
        32,
        [8, 24],
    )
    assert apart.rejoin is None


COUNT = 5_000
SHAPES = {
    "early exits": [[n + 1, COUNT] for n in range(COUNT)] + [[]],
    "nested loops": [[n + 1] for n in range(COUNT // 2)]
    + [[n + 1, COUNT - 1 - n] for n in range(COUNT // 2, COUNT)]
    + [[]],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_nothing_recurses_on_a_routines_size(shape):
    cfg = cfg_of(graph_code(SHAPES[shape]))
    assert len(cfg.dominators) == len(cfg.post_dominators) == len(cfg.blocks) > COUNT
    assert max((loop.depth for loop in cfg.loops), default=0) == (shape == "nested loops") * 2_500
    assert cfg.irreducible_regions == []
    assert cfg.max_pressure == 1
    assert len(list(cfg.def_use.by_use(8))) > COUNT // 2


def test_a_long_chain_of_overlapping_loops_entered_from_both_ends():
    count = 50_000
    chain = [[max(n - 1, 1), min(n + 1, count)] for n in range(1, count + 1)]
    assert set(digraph.immediate_dominators([[1, count], *chain], 0).values()) == {0}


def test_nothing_recurses_on_the_depth_of_calls():
    code = b.mov(3, 1) + (b.call(1) + b.EXIT) * 2_000 + b.copy(0, 3) + b.EXIT
    assert cfg_of(code).dead_writes == []
    assert [dead.pc for dead in cfg_of(b.mov(4, 1) + code).dead_writes] == [0]
