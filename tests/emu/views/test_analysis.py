"""`emu analyze` and `emu diff`."""

import json

import needs
import pytest

from emu.views import analysis

SHADERS = needs.EXAMPLES / "shaders"
LOOP = "r0 = 0\nr2 = 9\ntop: r0 += r1\nif r0 < 5 goto top\nexit"


@pytest.fixture
def saved(tmp_path):
    def save(*texts):
        for letter, text in zip("abc", texts, strict=False):
            (tmp_path / f"{letter}.s").write_text(text)
        return sorted(tmp_path.glob("*.s"))

    return save


def test_analyze_gives_each_analysis(cli, saved):
    (main,) = json.loads(cli("analyze", "--json", *saved(LOOP))[1])["routines"]
    assert [(b["pc"], b["idom"], b["ipdom"], b["loop"], b["live_in"]) for b in main["blocks"]] == [
        (0, None, 16, None, ["r1"]),
        (16, 0, 32, 16, ["r0", "r1"]),
        (32, 16, None, None, ["r0"]),
    ]
    assert [(loop["header"], loop["depth"], loop["members"]) for loop in main["loops"]] == [
        (16, 1, [16])
    ]
    assert [(dead["pc"], dead["register"]) for dead in main["dead_writes"]] == [(8, "r2")]
    assert [(c["pc"], c["kind"], c["rejoin"]) for c in main["conditionals"]] == [(24, "branch", 32)]
    assert main["def_use"][:2] == [
        {"use": 16, "register": "r0", "definitions": [0, 16]},
        {"use": 16, "register": "r1", "definitions": [None]},
    ]
    assert main["summary"]["pressure"] == 2


def test_analyze_prints_tables(cli, saved):
    out = cli("analyze", "--def-use", *saved(LOOP))[1]
    for title in ("blocks:", "loops:", "conditionals:", "dead writes:", "def use:"):
        assert title in out
    assert "r2 = 0x9" in out
    assert "blocks:" not in cli("analyze", "--summary", *saved(LOOP))[1]


def test_lists_that_would_be_quadratic_are_left_out(cli, saved, monkeypatch):
    monkeypatch.setattr(analysis, "MAX_LISTED", 0)
    paths = saved("r0 = 0\n" + "if r1 == 0 goto +1\nr0 += 1\n" * 20 + "exit")
    (main,) = json.loads(cli("analyze", "--json", *paths)[1])["routines"]
    of_r0 = [use["definitions"] for use in main["def_use"] if use["register"] == "r0"]
    assert [found and len(found) for found in of_r0] == [*range(1, 9), *[None] * 13]
    assert "many" in cli("analyze", "--def-use", *paths)[1]


def changes(cli, *paths):
    (function,) = json.loads(cli("diff", "--json", *paths)[1])["functions"]
    return function, [rows and [row["change"] for row in rows] for rows in function["listings"]]


def test_diff_aligns_listings_and_ignores_moved_jumps(cli, saved):
    paths = saved(LOOP, LOOP.replace("r0 += r1", "r0 += r1\nr0 ^= 1"), LOOP.replace("= 9", "= 8"))
    function, listings = changes(cli, *paths)
    assert [figures["instructions"] for figures in function["figures"]] == [5, 6, 5]
    assert listings == [
        None,
        ["same", "same", "same", "added", "same", "same"],
        ["same", "changed", "same", "same", "same"],
    ]
    assert ">     18: r0 ^= 0x1" in cli("diff", *paths)[1]


def test_diff_sees_a_jump_that_lands_elsewhere(cli, saved):
    function, listings = changes(cli, *saved(LOOP, LOOP.replace("goto top", "goto -3")))
    assert not function["same"]
    assert listings[1] == ["same", "same", "same", "changed", "same"]


def test_diff_matches_functions_by_name(cli):
    gateway, crunch = (needs.EXAMPLES / f"{name}.bpf.o" for name in ("gateway", "crunch"))
    assert "tunnel: the same" in cli("diff", gateway, gateway)[1]
    assert "tunnel: not in crunch.bpf.o" in cli("diff", gateway, crunch)[1]
    assert cli("diff", gateway)[0] == 2


def test_diff_compares_two_encodings_without_aligning_them(cli):
    paths = SHADERS / "row_sum.m4.s", SHADERS / "row_sum.m5.s"
    function, listings = changes(cli, *paths)
    assert [figures["loops"] for figures in function["figures"]] == [1, 1]
    assert listings == [None, None]
    assert "(apple10)" in cli("diff", *paths)[1]
