"""divergence, coalescing and races, on kernels whose answers can be worked out by hand."""

import pytest
import shaders

import emu

EXCHANGE = "st.dev r2, u0..u1, r0, scale=4\nxor r0, r0, {}\n{}\nld.dev r2, u0..u1, r0, scale=4"


def result(tool, source, engine="python", threadgroup=64, repeat=1):
    session = shaders.session(source, "apple9", engine, [tool])
    for _ in range(repeat):
        buffers = {0: bytes(1 << 14), 1: bytes(64)}
        session.run(buffers=buffers, uniforms={"u4l": 0}, grid=128, threadgroup=threadgroup)
    assert session.rendered()[tool]
    return session.finish()[tool]


def kernel(lines):
    return f"get.sr r0, sr_grid_x\nget.sr r1l, sr_local_x\n{lines}\nend"


def test_divergence(engine):
    source = kernel("cmp flag0, ult, r0, 40\npush flag0, 1\nmov r2, 1\npop 1")
    found = result("divergence", source, engine)
    assert [site["active_lanes"] for site in found["sites"]] == [128] * 4 + [40, 40, 128]
    (branch,) = found["branches"]
    assert [branch[key] for key in ("executed", "diverged", "lanes_in", "lanes_on")] == [
        4,
        1,
        128,
        40,
    ]


def test_coalescing(engine):
    lines = """
        ld.dev r2, u0..u1, r0, scale=4
        ld.dev r2, u0..u1, r0, scale=4, offset=4
        st.dev r4..r7, u0..u1, r0, scale=16
        ld.dev r2, u0..u1, 0
        shl r0, r0, 5
        ld.dev r2, u0..u1, r0, scale=4"""
    sites = sorted(
        result("coalescing", kernel(lines), engine)["sites"], key=lambda site: site["pc"]
    )
    assert [(s["lines"] / 4, s["ideal_lines"] / 4) for s in sites] == [
        (1, 1),
        (2, 1),
        (4, 4),
        (1, 1),
        (32, 1),
    ]


def test_races_finds_the_reductions_barrier_when_it_is_taken_out(engine):
    source = shaders.example("reduce.s")
    assert result("races", source, engine, 128, repeat=2) == {
        "count": 0,
        "races": [],
        "unwritten": [],
    }
    found = result("races", source.replace("    barrier\n", ""), engine, 128)
    assert {(race["text"][:5], race["other"]["text"][:5]) for race in found["races"]} == {
        ("st.tg", "ld.tg")
    }
    assert [read["text"][:5] for read in found["unwritten"]] == ["ld.tg"]


@pytest.mark.parametrize(
    ("lines", "races"),
    [
        ("ld.dev r2, u0..u1, 0\nst.dev r2, u0..u1, r0, scale=4, offset=4", []),
        ("st.dev r2l, u0..u1, r0, i8", []),
        ("atom add, u0..u1, 0, r0", []),
        (
            EXCHANGE.format(32, "barrier"),
            [],
        ),
        (EXCHANGE.format(1, ""), []),
        (
            EXCHANGE.format(64, "barrier"),
            ["read write", "write read"],
        ),
        ("shr r0, r0, 1\nst.dev r2, u0..u1, r0, scale=4", ["write write"]),
        ("atom add, u0..u1, 0, r0\nld.dev r2l, u0..u1, 3, i8", ["atomic read", "read atomic"]),
    ],
)
def test_races_in_device_memory(lines, races):
    found = result("races", kernel(lines))["races"]
    assert sorted(f"{race['other']['access']} {race['access']}" for race in found) == races
    assert all(race["buffer"] == 0 and race["thread"] != race["other"]["thread"] for race in found)


def test_what_another_threadgroup_wrote_is_unwritten():
    lines = "cmp flag0, ult, r0, 64\npush flag0, 1\nst.tg r0, u4l, r1l, scale=4\npop 1\n"
    found = result("races", kernel(lines + "ld.tg r2, u4l, r1l, scale=4"))
    assert ([(read["count"], read["thread"]) for read in found["unwritten"]], found["races"]) == (
        [(64, 64)],
        [],
    )


@pytest.mark.parametrize("tool", ["divergence", "coalescing", "races"])
def test_they_need_a_grid(tool):
    with pytest.raises(emu.ToolError, match="--grid"):
        shaders.session(shaders.example("reduce.s"), tools=[tool]).run()
