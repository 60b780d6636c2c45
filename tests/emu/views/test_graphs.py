"""`emu cfg`, and the layout behind its SVG."""

import json
import random
import subprocess
from itertools import accumulate, combinations, pairwise
from xml.etree import ElementTree

import needs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emu.views import layout, placement
from emu.views.layout import lay_out

QUOTING = needs.FIXTURES / "views" / "quoting.bpf.o"
LOOP = "r0 = 0\ntop: r0 += 1\nif r0 & 1 goto odd\nr1 = 0\nodd: if r0 < 5 goto top\nexit"


def texts(svg):
    elements = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return [element.text.replace("\xa0", " ") for element in elements]


@pytest.fixture
def loop(tmp_path):
    (tmp_path / "loop.s").write_text(LOOP)
    return tmp_path / "loop.s"


@pytest.mark.parametrize("form", ["dot", "svg"])
def test_source_text_stays_intact(cli, form):
    source = next(x for x in QUOTING.with_suffix(".c").read_text().splitlines() if "printk" in x)
    out = cli("cfg", QUOTING, "--format", form)[1]
    if form == "dot":
        out = subprocess.check_output([needs.program("dot"), "-Tsvg"], input=out, text=True)
    assert any(text.endswith(source.strip()) for text in texts(out))


@pytest.mark.parametrize("form", ["dot", "svg"])
def test_kinds_of_edge_are_drawn_apart(cli, loop, form):
    out = cli("cfg", loop, "--format", form)[1]
    marker = 'class="{}"' if form == "dot" else 'class="edge {}"'
    kinds = ("taken", "fallthrough", "back")
    assert [out.count(marker.format(kind)) for kind in kinds] == [1, 4, 1]


def test_a_trace_adds_counts(cli, loop, tmp_path):
    trace = tmp_path / "loop.trace"
    assert cli("run", loop, "-o", trace)[0] == 0
    (main,) = json.loads(cli("cfg", "--trace", trace, "--json")[1])["routines"]
    assert [block["count"] for block in main["blocks"]] == [1, 5, 2, 5, 1]
    assert {(e["source"], e["target"]): e["count"] for e in main["edges"]} == {
        (0, 8): 1,
        (8, 24): 2,
        (8, 32): 3,
        (24, 32): 2,
        (32, 40): 1,
        (32, 8): 4,
    }
    assert cli("cfg", loop, "--trace", trace, "-o", tmp_path / "heat.svg")[0] == 0
    assert "L_8   loop, depth 1   ran 5x" in texts((tmp_path / "heat.svg").read_text())

    status, _, err = cli("cfg", QUOTING, "--trace", trace)
    assert status == 2
    assert "is not the build" in err


@st.composite
def drawings(draw):
    sides = st.integers(10, 300)
    sizes = draw(st.lists(st.tuples(sides, sides), min_size=1, max_size=16))
    nodes = st.integers(0, len(sizes) - 1)
    return sizes, draw(st.lists(st.tuples(nodes, nodes, st.booleans()), max_size=32))


def stops(route):
    """The point that each move goes to."""
    ends = accumulate(6 if move == "C" else 2 for move in route.moves)
    return [route.numbers[end - 2 : end] for end in ends]


@given(drawings())
def test_boxes_keep_clear_of_each_other_and_of_edges(drawing):
    sizes, links = drawing
    found = lay_out(sizes, links)
    boxes = [(x, y, x + w, y + h) for (x, y), (w, h) in zip(found.corners, sizes, strict=True)]

    def overlap(a, b):
        return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]

    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    assert all(x >= 0 and y >= 0 and r <= found.width and d <= found.height for x, y, r, d in boxes)
    for (source, target, _), route in zip(links, found.routes, strict=True):
        points = stops(route)
        assert points[0][1] == boxes[source][3]
        assert points[1:]
        if route.reaches_target:
            assert points[-1][1] == boxes[target][1]
        for (x0, y0), (x1, y1) in pairwise(points):
            stretch = (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))
            assert not any(overlap(stretch, box) for box in boxes)
    arrivals = {link[1:] for link, r in zip(links, found.routes, strict=True) if r.reaches_target}
    assert arrivals == {link[1:] for link in links}


@settings(max_examples=40)
@given(drawings())
def test_native_code_lays_out_as_python_does(drawing):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(placement, "_place_when_hot", placement._place)
        slowly = lay_out(*drawing)
        patch.setattr(placement, "_MANY_NODES", 0)
        assert lay_out(*drawing) == slowly


def test_crossed_links_are_uncrossed():
    """Each of a row of boxes leads to one of the next row, which starts out shuffled."""
    count = 50
    partners = random.Random(1).sample(range(count, 2 * count), count)
    below = [[partner] for partner in partners] + [[]] * count
    xs = placement.centres([range(count), range(count, 2 * count)], below, [10] * 100, 100)
    assert xs[:count] == [xs[partner] for partner in partners]
    assert sorted(xs[:count]) == [min(xs) + 10 * n for n in range(count)]


def test_early_exits_share_a_trunk():
    count = 2_000
    links = [(n, target, target) for n in range(count) for target in (n + 1, count)]
    found = lay_out([(100, 20)] * (count + 1), links)
    assert found.width < 400
    assert all(stops(route)[1:] for route in found.routes)


def test_edges_past_the_limit_get_no_route(monkeypatch):
    monkeypatch.setattr(layout, "MAX_TRUNK_LAYERS", 0)
    links = [(n, n + 1, None) for n in range(199)] + [(n, 199 - n, None) for n in range(99)]
    routed = [bool(stops(route)[1:]) for route in lay_out([(100, 20)] * 200, links).routes]
    assert all(routed[:199])
    assert (routed[199], routed[-1]) == (False, True)
