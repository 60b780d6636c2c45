"""A replay that skips to a checkpoint ends as one does that runs every invocation."""

import random

import msgpack
import pytest
import traces
import zstandard
from needs import FIXTURES

import emu
from emu.ebpf.kernel import changes
from emu.ebpf.kernel.catalogue import all_models
from emu.instrument.tracefile import streams
from emu.jit import Record
from emu.recording import checkpoints

PROGRAM = FIXTURES / "sessions" / "long.bpf.o"
BATCH, BATCHES = 50, 10


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    monkeypatch.setattr(checkpoints, "BEFORE_BASE", 1)
    monkeypatch.setattr(checkpoints, "SPACING", 1)
    monkeypatch.setattr(checkpoints, "_SHARE", 0)
    monkeypatch.setattr(streams, "_FIRST_FRAME_BYTES", 0)


def record(path, program="stateful", engine="python", between=lambda session, batch: None):
    with emu.Session(PROGRAM, engine=engine, trace=path) as session:
        for batch in range(BATCHES):
            with open(path.with_name("in.pcap"), "wb") as file:
                writer = emu.PcapWriter(file)
                for number in range(batch * BATCH, (batch + 1) * BATCH):
                    writer.write(number * 1000, bytes([number % 256]) * 1400)
            session.run_job(program, pcap=path.with_name("in.pcap"), reader=True)
            between(session, batch)
    return path


def outcome(path, only, engine="python", **options):
    """With how many invocations ran."""
    ran = []
    with emu.Replay(path, ["inscount"], engine, only=only, **options) as replay:
        replay.machine.host.instrumentation.listeners.append(lambda r: ran.extend(r.instructions))
        replay.advance()
        state = {name: view.as_data() for name, view in replay.maps.items()}, dict(replay.globals)
    return (replay.report(), state), len(ran)


def last_changes(records):
    return [value for kind, value in records if kind == "changes"][-1]["guest"]


def without_checkpoints(path):
    kept = (r for r in traces.read_records(path) if r[0] not in ("checkpoint", "changes"))
    return traces.write_records(path.with_name("plain"), kept)


@pytest.mark.parametrize("program", ["stateful", "sending", "printing"])
def test_skipping_changes_nothing(program, engine, tmp_path):
    other = "python" if engine == "llvm" else "llvm"
    plain = without_checkpoints(path := record(tmp_path / "t", program, other))
    for only in (BATCH * 5, BATCH * BATCHES - 1):
        (found, ran), (wanted, every) = outcome(path, only, engine), outcome(plain, only, engine)
        assert found == wanted
        assert ran < every == only + 1
    assert program == "printing" or ran <= 4 * BATCH


def test_what_happens_between_runs_is_not_skipped(tmp_path):
    snapshots = []

    def between(session, batch):
        if batch == 2:
            snapshots.append(session.snapshot())
        elif batch == 5:
            session.restore(snapshots[0])
            session.mock("bpf_ktime_get_ns", lambda call: len(snapshots))

    plain = without_checkpoints(path := record(tmp_path / "t", between=between))
    (found, ran), (wanted, every) = outcome(path, 499), outcome(plain, 499)
    assert (found, ran < every) == (wanted, True)


def test_the_guests_events_and_a_new_trace_are_whole(tmp_path):
    path, events = record(tmp_path / "t", "sending"), []
    assert outcome(path, 499, on_event=events.append)[1] == len(events) == 500
    assert outcome(path, 499, trace=tmp_path / "again")[1] == 500


def test_another_emu_runs_every_invocation(tmp_path, monkeypatch):
    wanted = outcome(path := record(tmp_path / "t"), 499)[0]
    monkeypatch.setattr(changes, "_build", lambda: b"another")
    assert outcome(path, 499) == (wanted, 500)


def test_a_compressed_trace_skips_and_is_still_plain_zstd(tmp_path):
    path = record(tmp_path / "t.zst")
    with open(path, "rb") as file:
        objects = msgpack.Unpacker(zstandard.ZstdDecompressor().stream_reader(file))
        (tmp_path / "t").write_bytes(b"".join(map(msgpack.packb, objects)))
    assert outcome(path, 499) == outcome(tmp_path / "t", 499)
    assert outcome(path, 499)[1] < 500
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(emu.TraceCut):
        list(emu.replay(path, ["inscount"], only=5))


def test_what_runs_after_a_skip_is_checked(tmp_path):
    records = traces.read_records(record(tmp_path / "t"))
    del last_changes(records)["fields"]["_Draws _used"]
    with pytest.raises(emu.Error, match="strays from the saved run at invocation 450"):
        outcome(traces.write_records(tmp_path / "t", records), 499)


def test_a_forged_checkpoint_is_an_error_at_worst(tmp_path):
    records, chance = traces.read_records(record(tmp_path / "t")), random.Random(0)
    guest = last_changes(records)
    whole = guest["fields"]
    forbidden = ["map recent calls", "MapTable _records", "map recent _object", "cell 8"]
    for name in forbidden + chance.sample(sorted(whole), 20):
        value = chance.choice([1 << 62, -1, "x", [8, {}], [1 << 40, {}], [4096, {9000: b"x"}]])
        guest["fields"] = whole | {name: value}
        try:
            outcome(traces.write_records(tmp_path / "t", records), 450)
        except emu.Error:
            continue
        assert name not in forbidden


def test_a_table_with_no_free_slot_is_refused(tmp_path):
    records = traces.read_records(record(tmp_path / "t"))
    last_changes(records)["fields"]["map recent._entries _slots"] = [64, {0: b"\1" * 64}]
    with pytest.raises(emu.InputError, match="a checkpoint is malformed"):
        outcome(traces.write_records(tmp_path / "t", records), 499)


def test_only_fields_that_exist_are_listed():
    def subclasses(kind):
        return [kind, *(each for child in kind.__subclasses__() for each in subclasses(child))]

    all_models()
    kinds = {k.__name__: k for k in subclasses(Record) if k.__module__.startswith("emu.ebpf.")}
    for name, fields in changes.SAVED.items():
        assert {*fields.split()} <= kinds[name]._layout_.keys()
