"""`session.maps`."""

import json
import struct

import needs
import pytest

import emu

STATE = emu.load(needs.FIXTURES / "maps" / "state.bpf.o")
RULES = "rules_for_each_remote_peer"
PEER = {"address": "10.0.0.1", "protocol": 6, "port": 443}


@pytest.fixture
def maps():
    return emu.Session(STATE).maps


def test_typed_entries_have_the_layout_of_c(maps):
    maps[RULES][PEER] = {"action": "DENY", "name": "web", "high": 17, "quota": -5}
    assert dict(maps[RULES].raw) == {
        bytes([10, 0, 0, 1]) + struct.pack("<BxH", 6, 443): struct.pack(
            "<I8sHBxq", 1, b"web", 0, 17 << 3, -5
        )
    }
    maps[RULES].set_fields(("10.0.0.1", 6, 443), quota=9)
    assert maps[RULES][PEER].items() >= {"action": "DENY", "name": "web", "quota": 9}.items()


def test_a_key_with_dirty_padding_finds_its_entry_again(maps):
    maps[RULES][b"\xff" * 8] = {}
    (key,) = dict(maps[RULES])
    assert key == {"address": 0xFFFFFFFF, "protocol": 255, "port": 0xFFFF}
    del maps[RULES][key]
    assert not maps[RULES]


def test_it_behaves_as_a_dict(maps):
    ports = maps["ports"]
    ports.update({80: 1, 443: 2})
    assert (ports, len(ports), 80 in ports, ports.get(22)) == ({80: 1, 443: 2}, 2, True, None)
    assert (ports.pop(80), ports.setdefault(22, 5), ports) == (1, 5, {443: 2, 22: 5})
    with pytest.raises(KeyError, match=r"^map ports has no entry for 80$"):
        del ports[80]
    ports.clear()
    assert ports == {}


def test_an_array_has_every_index_but_lists_those_in_use(maps):
    maps["counts"][2] = 7
    assert (maps["counts"][0], maps["counts"], 3 in maps["counts"]) == (0, {2: 7}, False)
    maps["counts"].clear()
    assert maps["counts"] == {}


def test_a_trie_takes_networks_and_finds_the_longest(maps):
    maps["routes"].update({"10.0.0.0/8": 1, "10.1.0.0/16": 2})
    assert [maps["routes"].get(a) for a in ("10.1.2.3", "10.2.0.0", "11.0.0.0")] == [2, 1, None]


def test_a_map_without_types_takes_bytes_numbers_and_addresses(maps):
    maps["untyped"]["02:00:00:00:00:01"] = 258
    assert maps["untyped"].raw == {b"\2\0\0\0\0\1": b"\2\1\0\0"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["ports"].update(dict.fromkeys(range(5), 1)), r"key 4: it is full.*E2BIG"),
        (lambda m: m["ports"].put(1, 1, "exist"), "no such entry.*ENOENT"),
        (lambda m: m["counts"].put(1, 1, "BPF_NOEXIST"), "EEXIST"),
        (lambda m: m["counts"].put(3, 1), "its indexes are 0 to 2"),
        (lambda m: m["counts"].pop(0), "can only be overwritten"),
        (lambda m: m["ports"].put(70000, 1), "a key of map ports.*out of range"),
        (lambda m: m["ports"].put(1, b"x"), "expected 4 bytes"),
        (lambda m: m[RULES].put(PEER, {"qouta": 1}), "did you mean 'quota'"),
        (lambda m: m["routes"].put("10.0.0.0/33", 1), "must be 0 to 32"),
        (lambda m: m["waiting"].extend([1, 2, 3]), "it is full"),
        (lambda m: m["waiting"].pop(), "is empty"),
        (lambda m: m["stages"].put(0, "latter"), "did you mean 'later'"),
        (lambda m: m["stages"].put(2, "later"), "its indexes are 0 to 1"),
        (lambda m: m["tenants"].put(0, "ports"), "ports has key_size 2, not 4"),
        (lambda m: m["prots"], "did you mean 'ports'"),
    ],
)
def test_refusals_say_why(maps, change, message):
    with pytest.raises(emu.Error, match=message):
        change(maps)


def test_queues_stacks_and_bloom_filters(maps):
    for name in ("waiting", "undo", "known"):
        maps[name].extend([1, 2])
    maps["waiting"].push(3, "exist")
    assert (list(maps["waiting"]), list(maps["undo"])) == ([2, 3], [2, 1])
    assert (maps["undo"].pop(), maps["undo"].peek(), len(maps["undo"])) == (2, 1, 1)
    assert (2 in maps["known"], 3 in maps["known"]) == (True, False)


def test_programs_go_in_by_name(engine):
    session = emu.Session(STATE, engine=engine)
    assert session.run("chain").value == 1
    session.maps["stages"][1] = "later"
    assert (session.run("chain").value, session.maps["stages"]) == (3, {1: "later"})
    del session.maps["stages"][1]
    assert session.run("chain").value == 1


def test_inner_maps_are_made_replaced_and_removed(engine):
    session = emu.Session(STATE, engine=engine)
    tenants, limit = session.maps["tenants"], lambda: session.run("limit").value
    assert limit() == 0
    tenants.create(7)[1] = 10
    assert limit() == 10
    tenants[7] = {1: 20}
    assert (limit(), tenants[7]) == (20, {1: 20})
    tenants[7] = session.maps["defaults"]
    session.maps["defaults"][1] = 30
    assert limit() == 30
    del tenants[7]
    assert limit() == 0


def test_show_maps_reports_by_field_name(cli, tmp_path):
    (tmp_path / "in.json").write_text('{"routes": {"10.0.0.0/8": 4}, "tenants": {"7": {"1": 2}}}')
    flags = ("--prog", "limit", "--maps", tmp_path / "in.json", "--show-maps", "--json")
    report = json.loads(cli("run", needs.FIXTURES / "maps" / "state.bpf.o", *flags)[1])
    assert report["maps"]["routes"] == [
        {"key": {"length": 8, "address": [10, 0, 0, 0]}, "value": 4}
    ]
    assert report["maps"]["tenants[7]"] == [{"key": 1, "value": 2}]
    assert report["globals"]["level"] == 1


def test_a_trace_replays_changes_and_refusals(cli, tmp_path):
    with emu.Session(STATE, trace=tmp_path / "t.emu") as session:
        with pytest.raises(emu.Error):
            session.maps["counts"][9] = 1
        session.maps["tenants"][7] = {1: 20}
        session.maps["undo"].push(1)
        session.maps["undo"].pop()
        session.run("limit")
    status, out, _ = cli("replay", "-t", "inscount", "--json", tmp_path / "t.emu")
    assert (status, json.loads(out)["returns"]) == (0, {"20": 1})
