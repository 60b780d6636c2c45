"""Traces and maps files that release 0.1.0 wrote. Their folder's record.py tells how."""

import json

import pytest
from needs import EXAMPLES, FIXTURES
from old_traces import findings

import emu

FOLDER = FIXTURES / "traces/0.1.0"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
EACH_TIER = [
    (name, engine)
    for name in EXPECTED
    for engine in (("python", "llvm") if name.startswith("ebpf") else ("auto",))
]


@pytest.mark.parametrize(("name", "engine"), EACH_TIER)
def test_it_opens_whole_and_replays_under_new_tools(name, engine):
    assert findings(FOLDER / name, engine) == EXPECTED[name]


@pytest.mark.parametrize("name", ["capture", "effects", "maps", "events", "kernel"])
def test_a_replay_reaches_the_saved_state_and_output(name, engine):
    trace, sent = emu.open_trace(FOLDER / f"ebpf-{name}.trace.zst"), []
    (session,) = emu.replay(trace, [], engine, on_event=sent.append)
    for key in ("maps", "globals", "map_events", "printk"):
        assert session.report().get(key) == trace.reports[0].get(key)
    assert sent == list(trace.events("guest"))


def test_a_maps_file_loads_the_same():
    session = emu.Session(FIXTURES / "maps/state.bpf.o")
    session.maps.load(FOLDER / "state.maps-out.json")
    maps = session.maps
    assert maps["rules_for_each_remote_peer"]["10.0.0.1", 6, 443]["name"] == "web"
    assert (maps["counts"], maps["ports"]) == ({1: 300}, {80: 266, 443: 1})
    assert (maps["routes"]["10.1.2.3"], maps["defaults"]) == (4, {1: 42})
    assert maps["untyped"].raw == {bytes(range(6)): b"\1\2\3\4"}


def test_the_gateway_s_maps_file_loads_every_entry():
    session = emu.Session(EXAMPLES / "gateway.bpf.o")
    session.maps.load(FOLDER / "gateway.maps-out.json")
    for name, entries in json.loads((FOLDER / "gateway.maps-out.json").read_text()).items():
        saved = {bytes.fromhex(entry["key"]): bytes.fromhex(entry["value"]) for entry in entries}
        assert session.maps[name].raw == saved
