"""Ring buffers and perf event arrays, from the user's side."""

import json
import struct

import needs
import pytest
from btf_builder import BtfBuilder

import emu
from emu.ebpf.maps import buffers
from emu.ebpf.maps.event_types import EventType

PATH = needs.FIXTURES / "maps" / "events.bpf.o"
EVENTS = emu.load(PATH)
FIRST = {"pid": 1, "comm": "first", "low": 7, "high": 0, "side": "RIGHT"}
SECOND = {"pid": 2, "comm": "second", "low": 1, "high": 17, "side": "LEFT"}
FRAME = bytes(range(20))


@pytest.fixture
def session():
    return emu.Session(EVENTS)


def test_events_come_in_the_order_of_reserving_with_a_type_from_dwarf(engine):
    session = emu.Session(EVENTS, engine=engine)
    session.run("greet")
    assert session.maps["ring"].events() == [FIRST, SECOND]
    assert session.maps["ring"].events() == []


def test_an_event_of_no_known_type_is_bytes_unless_one_is_named(session):
    ring = session.maps["ring"]
    for type_, wanted in ((None, b"\5\0\0\0"), ("__u32", 5), (bytes, b"\5\0\0\0")):
        session.run("send_number")
        assert ring.events(type_) == [wanted]
    with pytest.raises(emu.UsageError, match="did you mean 'greeting'"):
        ring.event_type = "struct greting"


def test_a_perf_event_has_its_maps_type_and_the_packets_start(session):
    assert session.run("sample", packet=FRAME).value == 0
    assert session.maps["perf"].events() == [{"length": 2, "text": "hi", "packet": FRAME[:3]}]
    session.maps["perf"].reader = False
    assert session.run("sample", packet=FRAME).value == 2**32 - 2


def test_perf_counters_are_the_users(session):
    assert session.run("read_counter").value == 2**32 - 2
    session.maps["perf"].counters[1] = 1234
    assert session.run("read_counter").value == 1234


def test_a_ring_fills_until_it_is_read(session):
    session.run("send_number", repeat=300)
    assert session.maps["ring"].lost == 300 - 255  # 16 bytes each, and 4096 is one too many
    assert len(session.maps["ring"].events()) == 255
    assert session.run("send_number").value == 0
    assert "ring buffer ring filled up" in " ".join(session.report()["notes"])


def test_with_a_reader_only_the_latest_events_are_kept(monkeypatch):
    monkeypatch.setattr(buffers, "MAX_UNREAD_BYTES", 10_000)
    session = emu.Session(EVENTS)
    session.maps["ring"].reader = True
    session.run("send_number", repeat=1000)
    kept = len(session.maps["ring"].events())
    assert 0 < kept == 1000 - session.maps["ring"].lost < 100
    assert session.report()["returns"] == {"0": 1000}


def test_the_report_shows_the_first_events_and_the_stream_all(cli, tmp_path):
    (tmp_path / "in.json").write_text('{"ring": {"reader": true}}')
    flags = ("--prog", "greet", "--repeat", 100, "--maps", tmp_path / "in.json")
    *events, report = map(
        json.loads, cli("run", PATH, *flags, "--json", "--events")[1].splitlines()
    )
    assert [event["data"] for event in events] == [SECOND, FIRST] * 100
    assert (report["map_events"][1]["data"], report["map_events_not_shown"]) == (FIRST, 180)
    assert "comm: second" in cli("run", PATH, *flags)[1]


def test_a_program_drains_samples_until_its_callback_stops(engine):
    session = emu.Session(EVENTS, engine=engine)
    commands = session.maps["commands"]
    commands.sample_type = "struct command"
    commands.extend([{"amount": 5}, b"x", struct.pack("<2I", 7, 1), {"amount": 9}])
    assert [session.run("drain").value for _ in range(3)] == [3 << 16 | 1012, 1 << 16 | 9, 0]
    with pytest.raises(emu.Error, match="ENOSPC"):
        commands.extend([bytes(2040)] * 3)
    assert len(commands) == 2


def test_debians_execsnoop_event_is_cut_short_and_still_typed():
    (path,) = (path for path in needs.debian_objects() if "execsnoop" in path.name)
    table = emu.Session(path).machine.kernel.maps
    event = buffers.Event(0, struct.pack("<I", 42).ljust(50, b"\0"))
    assert table.by_name["events"].type_of(event).decode(event.data)["pid"] == 42


def test_text_that_is_sent_cut_to_its_length_is_shown_whole():
    types = BtfBuilder()
    text = types.array(types.integer("char", 1), 8)
    event = types.struct("event", 12, [("pid", types.integer(), 0), ("args", text, 32)])
    decode = EventType(types.btf(), event, "event").decode
    assert decode(b"\1\0\0\0ls\0-l\0") == {"pid": 1, "args": "ls\0-l"}
    assert decode(b"\1\0\0\0ls\0stale") == {"pid": 1, "args": "ls"}


@pytest.mark.parametrize(("maps", "sent"), [({}, 300), ({"ring": {"reader": False}}, 255)])
def test_the_command_line_reads_a_ring_unless_told_not_to(cli, tmp_path, engine, maps, sent):
    (tmp_path / "in.json").write_text(json.dumps(maps))
    flags = ("--prog", "send_number", "--repeat", 300, "--maps", tmp_path / "in.json")
    trace = tmp_path / "run.trace"
    out = cli("run", PATH, *flags, "--engine", engine, "--json", "-o", trace)[1]
    assert json.loads(out)["returns"]["0"] == sent
    assert [session.report()["returns"]["0"] for session in emu.replay(trace)] == [sent]
