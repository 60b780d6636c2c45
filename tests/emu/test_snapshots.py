"""A restored session goes on as the original did, and its trace replays."""

import os
from contextlib import suppress

import bpf_code as b
import processes
import pytest
import traces
from hypothesis import given, settings
from hypothesis import strategies as st
from needs import EXAMPLES
from traces import GATEWAY, GATEWAY_JOB

import emu

SHADER = EXAMPLES / "shaders/row_sum.m4.s"
RANDOM_PLUS_TIME = b.helper(7) + b.copy(6, 0) + b.helper(traces.KTIME)
RANDOM_PLUS_TIME += b.ins(b.ALU64 | b.ADD | b.X, 0, 6) + b.EXIT


class Ends(emu.Tool):
    def __init__(self):
        self.ends = []

    def on_end(self, run):
        self.ends.append([run.value, run.instructions, run.packet])

    def finish(self):
        return self.ends


def replayed(path, engine="auto", **options):
    (session,) = emu.replay(path, [Ends], engine, **options)
    return session.report()


def goes_on_the_same(session, prepare, proceed):
    """`proceed` gives what it can see of the state. Returns the invocations that it makes."""
    ends = session.tools["ends"].ends
    with session:
        prepare()
        before, snapshot = len(ends), session.snapshot()
        seen = proceed()
        original = ends[before:]
        for _ in range(2):
            session.restore(snapshot)
            assert proceed() == seen
    assert ends[before:] == original * 3 != []
    assert session.report()["invocations"] == len(ends)
    return original


def test_an_ebpf_session(tmp_path, engine):
    session = emu.Session(GATEWAY, [Ends], engine, trace=tmp_path / "t")

    def proceed():
        session.run("gateway")
        session.run_job("gateway", pcap=GATEWAY_JOB["pcap"], maps_out=tmp_path / "maps.json")
        seen = (tmp_path / "maps.json").read_text(), dict(session.globals)
        session.globals["tunnelled_port"] = 80
        session.maps["blocked"].clear()
        session.mock("bpf_xdp_adjust_head", -1)
        return seen

    goes_on_the_same(session, lambda: session.maps.load(GATEWAY_JOB["maps"]), proceed)
    assert replayed(tmp_path / "t", engine, trace=tmp_path / "u") == session.report()
    assert replayed(tmp_path / "u", engine) == session.report()


def test_a_mock_s_function_is_put_back(tmp_path, engine):
    code = b.helper(traces.KTIME) + b.EXIT
    with emu.Session(code, [Ends], engine, isa="ebpf", trace=tmp_path / "t") as session:
        session.mock(traces.KTIME, lambda call: 1)
        snapshot = session.snapshot()
        session.mock(traces.KTIME, lambda call: 2)
        assert session.run().value == 2
        session.restore(snapshot)
        assert session.run().value == 1
    assert replayed(tmp_path / "t", engine) == session.report()


def test_a_shader_s_session(tmp_path):
    session = emu.Session(SHADER, [Ends], trace=tmp_path / "t")

    def proceed():
        session.run_job(repeat=2)
        return session.machine.summary()

    goes_on_the_same(session, session.run, proceed)
    assert replayed(tmp_path / "t") == session.report()


@pytest.mark.parametrize("isa", processes.ISAS)
def test_a_linux_program_s_session(tmp_path, isa):
    session = emu.Session(processes.cases(isa), [Ends], trace=tmp_path / "t")

    def proceed():
        status = session.status
        session.run(args=["unknown_call"])
        return status, session.machine.summary()

    ends = goes_on_the_same(session, lambda: session.run(args=["rewrite"]), proceed)
    assert ends[0][0] == 38  # ENOSYS
    assert replayed(tmp_path / "t") == session.report()


def test_a_process_that_maps_files_replays_after_a_restore(tmp_path):
    session = emu.Session(processes.system_program("true"), [Ends], trace=tmp_path / "t")
    goes_on_the_same(session, lambda: None, lambda: session.run().value)
    assert replayed(tmp_path / "t") == session.report()


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(["run", "snapshot", "restore"]), st.integers(0, 2))))
def test_any_mix_of_snapshots_equals_a_straight_run_and_replays(tmp_path, moves):
    straight = emu.Session(RANDOM_PLUS_TIME, isa="ebpf")
    values, done, kept = [straight.run(mem=b"").value for _ in moves], 0, {}
    with emu.Session(RANDOM_PLUS_TIME, [Ends], isa="ebpf", trace=tmp_path / "t") as session:
        for move, name in moves:
            if move == "run":
                assert session.run(mem=b"").value == values[done]
                done += 1
            elif move == "snapshot":
                kept[name] = session.snapshot(), done
            elif name in kept:
                session.restore(kept[name][0])
                done = kept[name][1]
    assert replayed(tmp_path / "t") == session.report()


def test_a_replay_keeps_no_more_snapshots_than_the_session_did(tmp_path):
    with emu.Session(SHADER, trace=tmp_path / "t") as session:
        for _ in range(20):
            session.restore(session.snapshot())
    journal = traces.entries(traces.read_records(tmp_path / "t"), "journal")
    assert [entry[1] for entry in journal if entry[0] == "snapshot"] == [0] * 20


def test_a_trace_that_restores_what_it_never_took_is_damaged(tmp_path):
    with emu.Session(SHADER, trace=tmp_path / "t") as session:
        session.restore(session.snapshot())
    records = traces.read_records(tmp_path / "t")
    next(entry for entry in traces.entries(records, "journal") if entry[0] == "restore")[1] = 9
    with pytest.raises(emu.InputError, match="damaged"):
        replayed(traces.write_records(tmp_path / "t", records))


@pytest.mark.parametrize("source", [GATEWAY, SHADER, processes.X86], ids=os.path.basename)
def test_misuse_is_named(source):
    hooks = []
    session = emu.Session(source, [processes.tool(on_start=lambda run: hooks.pop()())])
    snapshot, entry_point = session.snapshot(), session.program.entry_points[0]
    for foreign in (emu.Session(source).snapshot(), None):
        with pytest.raises(emu.UsageError, match="this same session"):
            session.restore(foreign)
    for hook in (session.snapshot, lambda: session.restore(snapshot)):
        hooks.append(hook)
        with pytest.raises(emu.UsageError, match="a snapshot inside a run"), suppress(emu.Fault):
            session.run(entry_point)
    session.restore(snapshot)
    session.finish()
    with pytest.raises(emu.UsageError, match="has finished"):
        session.restore(snapshot)
