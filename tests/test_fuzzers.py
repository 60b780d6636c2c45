"""Each fuzz target on its seeds and a few mutations, without atheris."""

import importlib
import random
import re
from contextlib import suppress

import pytest
from needs import ROOT

import emu

# How many seeds and how many mutations take about a second.
EFFORT = {
    "assemblers": (None, 100),
    "btf": (None, 60),
    "executables": (None, 4),
    "inputs": (None, 300),
    "objects": (12, 25),
    "programs": (8, 4),
    "shaders": (None, 60),
    "traces": (None, 30),
}


@pytest.fixture
def fuzz(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "fuzz")
    return importlib.import_module


@pytest.mark.parametrize("name", EFFORT)
def test_only_emus_own_errors_escape(fuzz, name):
    target, rng = fuzz(f"fuzz_{name}"), random.Random(name)
    seeds, (most, mutations), accepted = target.seeds(), EFFORT[name], 0
    inputs = [b"", *rng.sample(seeds, most or len(seeds))]
    inputs += (target.mutate(rng.choice(seeds), rng) for _ in range(mutations))
    for data in inputs:
        with suppress(emu.Error):
            target.check(data)
            accepted += 1
    assert accepted > len(inputs) / 5, "most inputs are refused before they reach anything"


def test_every_target_is_tested_and_documented():
    targets = {path.stem.removeprefix("fuzz_") for path in (ROOT / "fuzz").glob("fuzz_*.py")}
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/limits.md").read_text(), re.M)
    assert targets == set(EFFORT) == set(listed)


def test_a_command_lets_a_traceback_through(fuzz, monkeypatch):
    sandbox = fuzz("sandbox")
    assert not sandbox.command("info", sandbox.saved("empty"))
    monkeypatch.setattr("emu.guests.load", lambda *args: [][0])
    with pytest.raises(IndexError):
        sandbox.command("info", sandbox.saved("empty"))


def test_a_seed_reaches_the_comparison_of_tiers(fuzz):
    """An error of emu's own ends a check quietly, so one that every input meets would hide all."""
    target = fuzz("fuzz_programs")
    assert target.check(target.seeds()[0]) is None


def test_tiers_that_differ_are_a_finding(fuzz, monkeypatch):
    from emu.ebpf.engine.python.tier import PythonTier

    target = fuzz("fuzz_programs")
    monkeypatch.setattr(PythonTier, "call", lambda *args: 12345)
    with pytest.raises(AssertionError, match="the tiers differ"):
        target.check(target.seeds()[0])
