"""`emu.Replay` stops at any invocation, and goes on from there as if it had not."""

import json
import struct

import bpf_code as b
import pytest
import traces
from hypothesis import given, settings
from hypothesis import strategies as st
from needs import FIXTURES
from old_traces import Path
from traces import GATEWAY, GATEWAY_JOB

import emu

OLD = FIXTURES / "traces/0.1.0"
EXPECTED = json.loads((OLD / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_one_invocation_at_a_time_gives_the_straight_replay(name):
    expected = EXPECTED[name]["runs"][-1]
    with emu.Replay(OLD / name, [Path], "python", run=len(EXPECTED[name]["runs"]) - 1) as replay:
        for position in range(expected["invocations"] + 1):
            replay.advance(position)
            assert replay.position == position
    assert replay.finish()["path"].items() <= expected.items()
    assert replay.report()["returns"] == expected["returns"]
    assert replay.ended or not EXPECTED[name]["complete"]


@settings(max_examples=5)
@given(st.sampled_from(["capture", "effects", "interrupted"]), st.lists(st.integers(0, 170)))
def test_any_stops_give_the_straight_replay_in_bulk(engine, name, stops):
    name = f"ebpf-{name}.trace.zst"
    (expected,) = EXPECTED[name]["runs"]
    with emu.Replay(OLD / name, "inscount", engine) as replay:
        for position in sorted(stops):
            replay.advance(position)
            assert replay.position == min(position, expected["invocations"])
        replay.advance()
    assert replay.ended and replay.interrupted != EXPECTED[name]["complete"]
    assert replay.finish()["inscount"]["instructions"] == expected["instructions"]
    assert replay.report()["returns"] == expected["returns"]


@pytest.fixture(scope="module")
def gateway_trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("driver") / "t"
    with emu.Session(GATEWAY, trace=path) as session:
        session.run_job("gateway", **GATEWAY_JOB)
    return path


def first_packets(count, path):
    data, end = GATEWAY_JOB["pcap"].read_bytes(), 24
    for _ in range(count):
        end += 16 + struct.unpack_from("<I", data, end + 8)[0]
    path.write_bytes(data[:end])
    return path


def test_the_state_at_a_position_is_that_of_a_shorter_run(gateway_trace, tmp_path, engine):
    replay = emu.Replay(gateway_trace, engine=engine, run="gateway")
    replay.advance(0)
    assert len(replay.maps["blocked"]) > 0 and not replay.ended
    for count in (1, 300):
        replay.advance(count)
        live = emu.Session(GATEWAY)
        live.run_job("gateway", maps=GATEWAY_JOB["maps"], pcap=first_packets(count, tmp_path / "p"))
        replay.maps.save(tmp_path / "replayed")
        live.maps.save(tmp_path / "live")
        assert (tmp_path / "replayed").read_text() == (tmp_path / "live").read_text()


def test_only_stops_after_its_invocation(gateway_trace, tmp_path, engine):
    (session,) = emu.replay(gateway_trace, ["inscount"], engine, only=5, trace=tmp_path / "u")
    assert session.report()["invocations"] == 6 and session.status == 0
    (again,) = emu.replay(tmp_path / "u", ["inscount"], engine, only=5)
    assert again.report() == session.report()


def test_a_stray_is_noticed_before_the_end_of_its_batch(gateway_trace, tmp_path):
    records = traces.read_records(gateway_trace)
    step = next(e[1] for e in traces.entries(records, "journal") if "records" in str(e)[:99])
    step["records"] = step["records"][:28] + b"\xff\xff" + step["records"][30:]  # an EtherType
    replay = emu.Replay(traces.write_records(tmp_path / "u", records))
    with pytest.raises(emu.Error, match="strays from the saved run at invocation 0:"):
        replay.advance(3)
    assert replay.ended


def test_a_cut_trace_ends_inside_an_invocation_that_lacks_an_answer(tmp_path, engine):
    code = b.helper(traces.KTIME) * 3 + b.EXIT
    with emu.Session(code, isa="ebpf", trace=tmp_path / "t") as session:
        session.mock(traces.KTIME, lambda call: 5)
        session.run(mem=b"", repeat=4)
    records = traces.read_records(tmp_path / "t")
    kept = [record for record in records if record[0] in ("program", "start", "settings")]
    journal = traces.entries(records, "journal")
    answers = [at for at, entry in enumerate(journal) if entry[0] == "answer"]
    traces.write_records(tmp_path / "t", [*kept, ["journal", journal[: answers[5]]]])
    ends = []
    replay = emu.Replay(tmp_path / "t", [traces.Emitter(ends.append)], engine)
    replay.advance()
    assert (replay.ended, replay.interrupted, len(ends)) == (True, True, 2)
    assert replay.report()["returns"] == {"5": 1} and not replay.report()["fault"]


def test_misuse_is_named(gateway_trace):
    replay = emu.Replay(gateway_trace)
    snapshot = replay.snapshot()
    replay.advance(5)
    for misuse, words in (
        (lambda: replay.advance(4), "cannot go back"),
        (lambda: replay.run("gateway"), "only do what was saved"),
        (lambda: replay.restore(snapshot), "only do what was saved"),
        (lambda: emu.Replay(gateway_trace, run=1), "no run 1"),
        (lambda: emu.Replay(gateway_trace, run="gatway"), "did you mean 'gateway'"),
        (lambda: emu.Replay(gateway_trace, seed=1), "takes no seed"),
        (lambda: emu.Replay(gateway_trace, trace=gateway_trace), "is an input too"),
    ):
        with pytest.raises(emu.UsageError, match=words):
            misuse()
    replay.advance()
    assert replay.position == 1000


def test_a_damaged_step_is_refused_when_it_is_split(tmp_path):
    with emu.Session(traces.FIRST_BYTE, isa="ebpf", trace=tmp_path / "t") as session:
        session.run(mem=b"\1")
    records = traces.read_records(tmp_path / "t")
    next(e[1] for e in traces.entries(records, "journal") if e[0] == "step")["short"] = -5
    with pytest.raises(emu.InputError, match="damaged"):
        emu.Replay(traces.write_records(tmp_path / "t", records)).advance(3)
