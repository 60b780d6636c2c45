"""`--maps-out`, and then `--maps`."""

import json

import needs
import pytest

import emu

FOLDER = needs.FIXTURES / "sessions"


@pytest.fixture
def carried_on(tmp_path, engine):
    def carry_on(session):
        session.maps.save(first := tmp_path / "first.json")
        (new := emu.Session(session.program, engine=engine)).maps.load(first)
        new.maps.save(second := tmp_path / "second.json")
        assert first.read_text() == second.read_text()
        return new

    return carry_on


@pytest.mark.parametrize(
    ("name", "start", "values"),
    [("inner_map", {"outer": {"0": {"0": 5}}}, [5, 5]), ("state", {}, [101, 201, 301])],
)
def test_runs_go_on_from_each_other(cli, tmp_path, engine, name, start, values):
    (tmp_path / "0").write_text(json.dumps(start))
    for n, value in enumerate(values):
        files = ("--maps", tmp_path / str(n), "--maps-out", tmp_path / str(n + 1))
        out = cli("run", FOLDER / f"{name}.bpf.o", *files, "--engine", engine, "--json")[1]
        assert json.loads(out)["returns"] == {str(value): 1}


def test_every_kind_of_map(carried_on):
    session = emu.Session(needs.FIXTURES / "maps" / "state.bpf.o")
    maps = session.maps
    maps["waiting"].extend([16, 2])
    maps["undo"].extend([16, 2])
    maps["known"].push(77)
    maps["stages"][0], maps["ports"][0x8080], session.globals["level"] = "later", 0x10, 0
    maps["tenants"][8] = maps["tenants"].create(7, max_entries=5)
    maps["tenants"][8][1] = 42

    session = carried_on(session)
    maps = session.maps
    assert (list(maps["waiting"]), list(maps["undo"])) == ([16, 2], [2, 16])
    assert 77 in maps["known"] and 78 not in maps["known"]
    assert maps["ports"] == {0x8080: 0x10}
    assert maps["tenants"][7] is maps["tenants"][8] and maps["tenants"][7].max_entries == 5
    assert (session.run("chain").value, session.run("limit").value) == (3, 42)


def test_other_cpus_and_emptied_slots(carried_on, engine):
    session = emu.Session(FOLDER / "saved.bpf.o", engine=engine)
    assert session.run("on_second_cpu", repeat=3).value == 3
    del session.maps["preset"][1]
    session = carried_on(session)
    assert session.run("on_second_cpu").value == 4
    assert session.maps["spread"] == session.maps["preset"] == {}


def test_untouched_state_is_left_out(tmp_path):
    emu.Session(FOLDER / "saved.bpf.o").maps.save(tmp_path / "out")
    assert json.loads((tmp_path / "out").read_text()) == {"spread": [], "flows": [], "many": []}
