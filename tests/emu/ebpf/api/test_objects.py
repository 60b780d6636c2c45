"""Several objects in one session, and a context that passes from one program to the next."""

import json
import shutil

import needs
import pytest

import emu

FOLDER = needs.FIXTURES / "sessions"
ROOT, LEAF = FOLDER / "root.bpf.o", FOLDER / "leaf.bpf.o"
DROP, PASS, TX = 1, 2, 3


def counts(session):
    return {name: view[0] for name, view in session.maps.items() if name != "next"}


def test_a_tail_call_reaches_another_object(engine):
    session = emu.Session([ROOT, LEAF], engine=engine)
    assert session.run().value == PASS
    before = session.snapshot()
    session.maps["next"][0] = "leaf:entry"
    session.globals["leaf:step"] = 10
    assert session.run().value == TX
    assert counts(session) == {"hops": 12, "root:own": 2, "leaf:own": 10}
    assert session.maps["leaf:hops"][0] == 12 and session.maps["next"] == {0: "leaf:entry"}
    assert (session.run("refuse").value, session.run("leaf:entry").value) == (DROP, TX)
    session.restore(before)
    assert session.run().value == PASS and session.globals["leaf:step"] == 1
    assert "each object has its own own" in str(session.report()["notes"])


def test_a_map_that_is_not_pinned_is_shared_on_request(engine):
    session = emu.Session([ROOT, LEAF, LEAF], engine=engine, share="own")
    session.maps["next"][0] = "leaf#2:entry"
    assert session.run().value == TX and counts(session) == {"hops": 2, "own": 2}


def test_a_name_that_several_have_is_refused():
    session = emu.Session([ROOT, LEAF])
    for use in (
        lambda: session.maps["own"],
        lambda: session.globals["step"],
        lambda: session.run("entry"),
    ):
        with pytest.raises(emu.UsageError, match=r"write root:\w+ or leaf:\w+"):
            use()
    with pytest.raises(emu.UsageError, match="did you mean 'own'"):
        emu.Session([ROOT, LEAF], share=["onw"])


def test_shared_maps_must_agree(tmp_path):
    other = tmp_path / "other.o"
    other.write_bytes((FOLDER / "saved.bpf.o").read_bytes().replace(b"many\0", b"next\0"))
    with pytest.raises(emu.InputError, match=r"other.o: map next is shared, but has type 1"):
        emu.Session([ROOT, other], share="next")


def test_from_the_command_line_to_the_report(cli, tmp_path, monkeypatch, engine):
    monkeypatch.chdir(tmp_path)
    objects = [shutil.copy(path, tmp_path) for path in (ROOT, LEAF)]
    (tmp_path / "chain.json").write_text('{"next": {"0": "leaf:entry"}}')
    run = ("run", *objects, "--engine", engine, "--json")
    tools = ("-t", "coverage:lcov=lcov", "-t", "profile:callgrind=callgrind")
    start = ("--maps", "chain.json", "--set", "leaf:step=5")
    report = json.loads(cli(*run, *tools, *start, "--maps-out", "out", "-o", "t")[1])
    assert (report["program"], report["returns"]) == ("root:entry", {"3": 1})
    assert report["tools"]["coverage"]["routines"][-1]["name"] == "refuse"
    assert all(f"{name}.bpf.c" in (tmp_path / "lcov").read_text() for name in ("root", "leaf"))
    again = json.loads(cli(*run, "--maps", "out", "--show-maps")[1])
    assert again["maps"]["hops"] == [{"key": 0, "value": 12}]
    assert cli(*run, "--maps-out", objects[1])[0] == 2

    for path in objects:
        (tmp_path / path).unlink()
    assert json.loads(cli("replay", "t", *tools, "--engine", engine, "--json")[1]) == report
    assert cli("replay", "t", "-t", "explain")[0] == 0
    for build in (ROOT, LEAF):
        compared = json.loads(cli("replay", "t", "--against", build, "--json")[1])
        assert (compared["changed"], compared["notes"]) == (0, report["notes"])
    returns_tx, returns_drop = b"\0\0\0\3\0\0\0\x95", b"\0\0\0\1\0\0\0\x95"
    (tmp_path / LEAF.name).write_bytes(LEAF.read_bytes().replace(returns_tx, returns_drop))
    assert cli("replay", "t", "--against", LEAF.name)[0] == 3
    assert cli("report", "t")[0] == cli("cfg", "--trace", "t")[0] == 0
    assert "XDP_DROP" in (tmp_path / "report.html").read_text()  # a line of leaf that never ran


def test_a_context_passes_from_one_program_to_the_next(engine):
    session = emu.Session(FOLDER / "stages.bpf.o", engine=engine)
    result = session.run("gen", packet=bytes(20))
    assert (result.value, session.context.fields["protocol"]) == (0, 4)  # ETH_P_802_2
    result = session.run("setup", packet=result.packet, ctx=session.context.fields)
    assert (result.value, session.context.fields["protocol"]) == (72, 0x800)
    result = session.run("check", packet=result.packet, ctx={**session.context.fields, "mark": 8})
    assert result.value == 72 * 100 + 8 + 9


def test_every_type_takes_its_own_context_back():
    from emu.ebpf.runtime.program_types import TYPES

    for name in TYPES.keys() - {"raw"}:
        session = emu.Session(
            bytes.fromhex("b7" + "00" * 7 + "95" + "00" * 7), isa="ebpf", type=name
        )
        session.run()
        fields = dict(session.context.fields)
        session.run(ctx=session.context.fields)
        assert dict(session.context.fields) == fields, name


def test_metadata_passes_on_with_its_context(engine):
    session = emu.Session(FOLDER / "stages.bpf.o", engine=engine)
    result = session.run("xgen", packet=bytes(40), ctx={"data_meta": 8})
    assert len(session.run("xgen", packet=result.packet, ctx=session.context.fields).packet) == 72


def test_a_long_session_frees_its_contexts_strings(engine, monkeypatch):
    monkeypatch.setattr("emu.ebpf.model.memory.MAX_ARENA_BYTES", 8 << 20)
    session = emu.Session(FOLDER / "saved.bpf.o", engine=engine)
    session.run("first_letters", ctx={"arg0": "held"})
    holder = session.kernel.place([session.context.fields["arg0"]])
    for n in range(500):
        text = f"k{n:03}"
        value = session.run("first_letters", ctx={"arg0": text.ljust(40_000, "x")}).value
        assert value.to_bytes(4, "little") == text.encode()
    held = int.from_bytes(session.kernel.read_bytes(holder, 8), "little")
    assert session.kernel.read_string(held) == "held"
