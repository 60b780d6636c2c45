"""The file itself: what goes in comes out, and what is cut or damaged is told apart."""

import contextlib
import functools
import io
import json
import tracemalloc

import msgpack
import numpy
import pytest
import traces
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.instrument.tracefile import chunks, plain
from emu.instrument.tracefile.export import write_jsonl

SCALARS = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
PLAIN = st.recursive(
    SCALARS | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)


def numbered(path, runs=3):
    numbers = iter(range(runs))
    return traces.record_events(path, lambda tool: tool.emit("n", n=next(numbers)), runs)


def test_plain_msgpack_reads_the_events_and_results(tmp_path):
    records = traces.read_records(numbered(tmp_path / "t"))
    assert traces.entries(records, "events") == [
        ["emitter", "n", {"n": n}, n + 1] for n in range(3)
    ]
    assert dict(records)["report"]["report"]["returns"] == {"7": 3}
    assert records[-1] == ["end", {}]


def test_zst_is_one_zstd_frame_around_the_same_stream(tmp_path):
    packed = numbered(tmp_path / "t.zst").read_bytes()
    (tmp_path / "t").write_bytes(zstandard.ZstdDecompressor().decompressobj().decompress(packed))
    assert len(traces.entries(traces.read_records(tmp_path / "t"), "events")) == 3
    assert list(emu.open_trace(tmp_path / "t.zst")) == list(emu.open_trace(tmp_path / "t"))


@settings(max_examples=40)
@given(value=PLAIN)
def test_plain_data_comes_back_as_it_was(tmp_path, value):
    path = traces.record_events(tmp_path / "t", lambda tool: tool.emit("k", value=value))
    assert list(emu.open_trace(path)) == [{"tool": "emitter", "kind": "k", "value": value}]


def test_near_plain_data_is_simplified(tmp_path):
    given = {"a": numpy.uint64(5), "b": {2, 1}, "c": {(1, 2): 3}, "d": "\udc80", "e": -(2**127)}
    path = traces.record_events(tmp_path / "t", lambda tool: tool.emit("k", **given))
    assert list(emu.open_trace(path)) == [{"tool": "emitter", "kind": "k", **given, "b": [1, 2]}]


def test_data_that_is_not_plain_names_its_tool(tmp_path):
    with pytest.raises(emu.ToolError, match=r"tool emitter: the event 'k' must be plain.*object"):
        traces.record_events(tmp_path / "t", lambda tool: tool.emit("k", value=object()))

    class Odd(emu.Tool):
        def finish(self):
            return {"self": self}

    with pytest.raises(emu.ToolError, match="tool odd: its result must be plain"):
        emu.Session(traces.FIRST_BYTE, [Odd], isa="ebpf", trace=tmp_path / "t").finish()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", [0, 1, 300, 40_000])
@pytest.mark.parametrize("more", [[], [("f", "f4"), ("b", "?"), ("s", "U3"), ("y", "S2")]])
def test_rows_come_back_as_events_and_as_json(tmp_path, size, more):
    rows = numpy.zeros(size, [("small", "u8"), ('wide %"', "u8"), ("signed", ">i2"), *more])
    rows["small"], rows["signed"] = numpy.arange(size), -3
    rows['wide %"'] = 2**64 - 1
    for (name, _), value in zip(more, (0.5, True, "é", b"ab"), strict=False):
        rows[name] = value
    trace = emu.open_trace(traces.record_events(tmp_path / "t", lambda t: t.emit_rows("%d", rows)))
    names = ("tool", "kind", *rows.dtype.names)
    expected = [dict(zip(names, ("emitter", "%d", *row), strict=True)) for row in rows.tolist()]
    assert list(trace) == expected
    assert trace.info()["events"] == size
    out = io.StringIO()
    for _, item in trace.batches():
        write_jsonl(item, out)
    assert out.getvalue().splitlines() == [json.dumps(e, default=bytes.hex) for e in expected]


def test_rows_are_stored_as_narrow_columns(tmp_path):
    rows = numpy.arange(1000, dtype="u8").view([("pc", "u8")])
    path = traces.record_events(tmp_path / "t", lambda tool: tool.emit_rows("k", rows))
    column = ["pc", "u2", b"".join(n.to_bytes(2, "little") for n in range(1000))]
    assert traces.entries(traces.read_records(path), "events") == [["emitter", "k", 1000, [column]]]


def test_a_value_larger_than_a_chunk_spans_several(tmp_path):
    big = bytes(range(256)) * (chunks.MAX_CHUNK_BYTES // 256 + 1)
    path = traces.record_events(tmp_path / "t", lambda tool: tool.emit("k", big=big))
    assert next(iter(emu.open_trace(path)))["big"] == big
    assert traces.entries(traces.read_records(path), "events")[0][2]["big"] == big


def test_a_cut_anywhere_yields_the_whole_chunks_and_says_where(tmp_path):
    events = [["events", [["t", "n", {"n": n}, 0]]] for n in range(3)]
    records = traces.read_records(numbered(tmp_path / "t", runs=0))
    pieces = list(traces.chunks_of([*records[:2], *events, ["end", {}]]))
    ends = list(numpy.cumsum([len(piece) for piece in pieces]))
    for size in range(ends[0], ends[-1]):
        (tmp_path / "t").write_bytes(b"".join(pieces)[:size])
        whole, seen = [end for end in ends if end <= size], []
        with pytest.raises(emu.TraceCut, match=f"ends at byte {whole[-1]:,}, "):
            seen += (event["n"] for event in emu.open_trace(tmp_path / "t"))
        assert seen == list(range(len(whole) - 3))


def test_an_unfinished_zstd_frame_yields_all_that_it_holds(tmp_path):
    records = traces.read_records(numbered(tmp_path / "t", runs=0))[:2]
    records.append(["events", [["t", "k", {"n": n}, 0] for n in range(30_000)]])
    packer = zstandard.ZstdCompressor().compressobj()
    packed = packer.compress(b"".join(traces.chunks_of(records)))
    (tmp_path / "t").write_bytes(packed + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
    assert emu.open_trace(tmp_path / "t").info()["events"] == 30_000


@pytest.mark.parametrize("name", ["t", "t.zst"])
def test_no_flipped_bit_changes_what_is_read(tmp_path, name):
    path = numbered(tmp_path / name)
    data, events, refused = path.read_bytes(), list(emu.open_trace(path)), 0
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        try:
            assert list(emu.open_trace(path)) == events
        except emu.InputError as error:
            refused += 1
            if name == "t" and at < len(data) - 64:
                assert not isinstance(error, emu.TraceCut)
    assert refused >= len(data) - (name != "t") * 8  # zstd has a few bits that mean nothing


def test_a_lost_chunk_and_trailing_data_are_damage(tmp_path):
    pieces = list(traces.chunks_of(traces.read_records(numbered(tmp_path / "t"))))
    for bad, why in ((pieces[:4] + pieces[5:], "checksum"), (pieces * 2, "follows the closing")):
        (tmp_path / "t").write_bytes(b"".join(bad))
        with pytest.raises(emu.InputError, match=why):
            emu.open_trace(tmp_path / "t").info()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"\x7fELF" * 9, "not an emu trace"),
        (b"\xdd\xff\xff\xff\xff", "not an emu trace"),
        (msgpack.packb({"format": "other", "version": 1}), "not an emu trace"),
        (zstandard.compress(b"hello"), "not an emu trace"),
        (msgpack.packb({"format": "emu-trace", "version": 2}), "version 2, but .* newer emu"),
        (chunks.HEADER[:9], "ends in its header"),
    ],
)
def test_other_files_get_a_clear_error(tmp_path, data, message):
    (tmp_path / "t").write_bytes(data)
    with pytest.raises(emu.InputError, match=message):
        emu.open_trace(tmp_path / "t")


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_chunk_past_the_limit_is_refused_before_it_is_expanded(tmp_path):
    size = 256 << 20
    head = msgpack.packb({"type": "events", "size": size, "crc32": 0, "data": None})[:-1]
    with zstandard.open(tmp_path / "t", "wb") as file:
        file.write(chunks.HEADER + head + b"\xc6" + size.to_bytes(4, "big"))
        for _ in range(size >> 20):
            file.write(bytes(1 << 20))

    def read():
        with pytest.raises(emu.InputError, match="past the limit of 16 MiB"):
            list(emu.open_trace(tmp_path / "t"))

    assert peak_bytes(read) < 100 << 20


def test_a_record_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_RECORD_BYTES", 1 << 20)
    path = traces.write_records(tmp_path / "t", [["part", bytes(1 << 19)]] * 3)
    with pytest.raises(emu.InputError, match="past the limit of 1 MiB"):
        list(emu.open_trace(path))


def test_a_small_record_cannot_unpack_to_millions_of_lists(tmp_path):
    count = plain.MAX_RECORD_VALUES + 1
    bomb = b"\xdd" + count.to_bytes(4, "big") + b"\x90" * count
    records = [
        ["start", {"tools": []}],
        ["part", bomb[: count // 2]],
        ["events", bomb[count // 2 :]],
    ]
    with pytest.raises(emu.InputError, match="past the limit of 16,777,216 values"):
        list(emu.open_trace(traces.write_records(tmp_path / "t", records)))
    with pytest.raises(emu.InputError, match="would be past the limit of 16,777,216 values"):
        traces.record_events(tmp_path / "u", lambda tool: tool.emit("k", v=[None] * count))


def test_memory_does_not_grow_with_the_events(tmp_path):
    rows = numpy.full(1 << 14, 2**63, "u8").view([("value", "u8")])

    def write_and_read():
        path = traces.record_events(tmp_path / "t", lambda tool: tool.emit_rows("k", rows), 400)
        assert emu.open_trace(path).info()["events"] == 400 << 14
        assert next(iter(emu.open_trace(path)))["value"] == 2**63

    numbered(tmp_path / "imports")
    assert peak_bytes(write_and_read) < 8 << 20 < (tmp_path / "t").stat().st_size / 6


@settings(max_examples=150)
@given(data=st.data())
def test_any_value_under_a_good_checksum_is_read_or_refused(tmp_path, data):
    def action(tool):
        tool.emit_rows("k", numpy.zeros(2, [("a", "u1")]))

    if not (tmp_path / "good").exists():
        traces.record_events(tmp_path / "good", action)
    holder, key = traces.read_records(tmp_path / "good"), None
    records = holder
    while True:
        key = data.draw(
            st.sampled_from(list(holder if type(holder) is dict else range(len(holder))))
        )
        if holder in records and key == 0:
            key = 1
        if not (isinstance(holder[key], list | dict) and holder[key]):
            break
        if holder is not records and data.draw(st.integers(0, 4)) == 0:
            break
        holder = holder[key]
    holder[key] = data.draw(st.sampled_from([None, -1, 0, 3, "", "/x", b"\xc1", [], [[]], {}, 1.5]))
    path = traces.write_records(tmp_path / "t", records)
    with contextlib.suppress(emu.Error):
        assert emu.open_trace(path).info()["events"] == len(list(emu.open_trace(path)))
        assert all(session.report() for session in emu.replay(path, ["inscount"]))


def nested(levels):
    return functools.reduce(lambda inner, _: [inner], range(levels), 0)


def test_an_event_too_deep_to_read_back_is_not_written(tmp_path):
    room = 197  # the record, the entry and the fields take three levels
    path = traces.record_events(tmp_path / "t", lambda tool: tool.emit("deep", value=nested(room)))
    assert [event["value"] for event in emu.open_trace(path)] == [nested(room)]
    with pytest.raises(emu.ToolError, match="200 levels"):
        traces.record_events(path, lambda tool: tool.emit("deep", value=nested(room + 1)))


@pytest.mark.parametrize("names", [7, nested(900)], ids=["number", "deep"])
def test_a_report_with_odd_names_is_malformed(tmp_path, cli, names):
    records = traces.read_records(traces.record_events(tmp_path / "t", lambda tool: None))
    dict(records)["report"]["report"]["return_names"] = names
    status, _, error = cli("replay", traces.write_records(tmp_path / "t", records))
    assert status == 2 and "'report' record is malformed" in error
