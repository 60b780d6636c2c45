"""A replay must give what the live run gave, or say where it does not."""

import shutil
import struct
from contextlib import suppress

import bpf_code as b
import pytest
import random_programs
import traces
from hypothesis import given, settings
from needs import EXAMPLES, FIXTURES, ROOT, program
from traces import GATEWAY, GATEWAY_JOB

import emu
from emu import Arg, IPoint

BUNDLED = sorted(path.stem for path in (ROOT / "tools").glob("[a-z]*.py"))
FOR_OTHER_GUESTS = {"clauses", "malloctrace"}
EBPF_TOOLS = [name for name in BUNDLED if name not in FOR_OTHER_GUESTS]
OTHER_ENGINE = {"python": "llvm", "llvm": "python"}


class Meddler(emu.Tool):
    """Writes that would show if they were made twice, and a skip now and then."""

    def __init__(self):
        self.entries = self.exits = 0

    def on_routine(self, routine):
        if routine.name == "count":
            routine.insert_call(IPoint.BEFORE, self.enter, Arg.CONTEXT)

    def on_ins(self, ins):
        if ins.callee == "bpf_map_lookup_elem" and ins.routine.name == "count":
            ins.insert_call(IPoint.AFTER, self.bump, Arg.CONTEXT, when=Arg.reg("r0") != 0)
        if ins.is_return and ins.routine.name == "gateway":
            ins.insert_call(IPoint.BEFORE, self.leave, Arg.CONTEXT)

    def enter(self, context):
        self.entries += 1
        if self.entries % 7 == 0:
            context.skip(9)

    def bump(self, context):
        address = context.registers["r0"]
        (value,) = struct.unpack("<Q", context.read(address, 8))
        context.write(address, struct.pack("<Q", value + 1000))

    def leave(self, context):
        self.exits += 1
        if self.exits % 3 == 0:
            context.registers["r0"] += 10
        self.emit("left", r0=context.registers["r0"])


class Results(emu.Tool):
    """r0 at each return, as a tool in this position sees it."""

    def __init__(self):
        self.seen = []

    def on_ins(self, ins):
        if ins.is_return:
            ins.insert_call(IPoint.BEFORE, self.seen.append, Arg.reg("r0"))

    def finish(self):
        return self.seen


class Later(Results):
    pass


def by_tool(events):
    return sorted(events, key=lambda event: event["tool"])


def live(path, tools, engine="python", packets=None):
    job = {**GATEWAY_JOB, "pcap": packets or GATEWAY_JOB["pcap"]}
    with emu.Session(GATEWAY, tools, engine, trace=path) as session:
        session.run_job("gateway", **job)
    return session.report()


def replayed(path, tools, engine="python", **options):
    events = []
    (session,) = emu.replay(path, tools, engine, on_event=events.append, **options)
    return session.report(), events


@pytest.fixture
def few_packets(tmp_path):
    data, end = GATEWAY_JOB["pcap"].read_bytes(), 24
    for _ in range(60):
        end += 16 + struct.unpack_from("<I", data, end + 8)[0]
    (tmp_path / "few.pcap").write_bytes(data[:end])
    return tmp_path / "few.pcap"


@pytest.mark.parametrize("meddler", [[], [Meddler]], ids=["watching", "meddling"])
def test_every_bundled_tool_gives_the_live_results(tmp_path, engine, few_packets, meddler):
    # These two read the value that the meddler changes, so they must keep their side of it.
    before = sorted({*EBPF_TOOLS[::2], "calltrace", "explain"})
    after = [name for name in EBPF_TOOLS if name not in before]
    report = live(tmp_path / "t", [*before, *meddler, *after], engine, few_packets)
    few_packets.unlink()
    saved = [event for event in emu.open_trace(tmp_path / "t") if event["tool"] != "meddler"]
    assert emu.open_trace(tmp_path / "t").reports[0]["returns"] == report["returns"]
    report["tools"].pop("meddler", None)
    again, events = replayed(tmp_path / "t", EBPF_TOOLS, OTHER_ENGINE[engine])
    assert again == report
    assert by_tool(events) == by_tool(saved) != []


def test_every_bundled_tool_gives_the_live_results_with_mocks(tmp_path, engine):
    code = b.copy(6, 1) + b.helper(traces.KTIME) + b.branch(b.JGT, 0, 5, 1) + b.load(1, 0, 6)
    code += b.copy(7, 0) + b.helper(7) + b.ins(b.ALU64 | b.ADD | b.X, 0, 7) + b.EXIT
    times = iter([3, 50, 4])

    def clock(call):
        call.write(call.args[0] if call.args else address, b"\x20")
        return next(times)

    address = emu.Session(b.copy(0, 1) + b.EXIT, isa="ebpf").run(mem=b"\1").value
    with emu.Session(code, EBPF_TOOLS, engine, isa="ebpf", trace=tmp_path / "t") as session:
        session.mock("bpf_ktime_get_ns", clock)
        session.mock("bpf_get_prandom_u32", 1)
        assert [session.run(mem=b"\1").value for _ in range(3)] == [0x21, 51, 0x21]
    again, events = replayed(tmp_path / "t", EBPF_TOOLS, engine)
    assert again == session.report()
    assert by_tool(events) == by_tool(emu.open_trace(tmp_path / "t"))


@settings(max_examples=25)
@given(code=random_programs.programs(faults=True))
def test_random_programs_replay_through_their_faults(tmp_path, code):
    options = {"isa": "ebpf", "max_instructions": 2000, "trace": tmp_path / "t"}
    session = emu.Session(code, ["inscount", Results], "python", **options)
    with suppress(emu.Fault), session:
        session.run(mem=random_programs.MEM, repeat=2)
    assert replayed(tmp_path / "t", ["inscount", Results])[0] == session.report()


def test_tools_see_a_write_from_the_side_that_they_saw_it_live(tmp_path, engine):
    report = live(tmp_path / "t", [Results, Meddler, Later], engine)
    before, after = report["tools"]["results"], report["tools"]["later"]
    assert before != after
    assert replayed(tmp_path / "t", [Results, Later], engine)[0]["tools"] == {
        "results": before,
        "later": after,
    }

    class Newcomer(Results):
        pass

    assert replayed(tmp_path / "t", [Newcomer])[0]["tools"] == {"newcomer": after}


def test_the_tool_that_wrote_can_be_replayed_without_writing_twice(tmp_path, engine):
    tools = [Results, Meddler, Later]
    report = live(tmp_path / "t", tools, engine)
    assert replayed(tmp_path / "t", tools, engine) == (report, list(emu.open_trace(tmp_path / "t")))


def test_a_tool_that_would_change_the_run_is_refused(tmp_path, few_packets):
    live(tmp_path / "t", [], packets=few_packets)
    with pytest.raises(emu.ToolError, match=r"tool meddler would change the run \(a write to"):
        replayed(tmp_path / "t", [Meddler])


def test_each_round_of_a_skipped_callback_gets_its_own_changes(tmp_path, engine):
    class Skipper(emu.Tool):
        answers = iter([0, 0, 1])  # the third ends the loop

        def on_routine(self, routine):
            if routine.name == "add_index":
                routine.insert_call(IPoint.BEFORE, self.skip, Arg.CONTEXT)

        def skip(self, context):
            context.skip(next(self.answers))

    calls = FIXTURES / "engine/calls.bpf.o"
    with emu.Session(calls, [Skipper], engine, trace=tmp_path / "t") as session:
        assert session.run("summing", packet=b"\x05").value == 3000
    assert replayed(tmp_path / "t", ["inscount"], engine)[0]["returns"] == {"3000": 1}


def test_a_stop_is_part_of_the_run(tmp_path, engine):
    class Stopper(emu.Tool):
        def on_routine(self, routine):
            if routine.name == "tunnel":
                routine.insert_call(IPoint.BEFORE, lambda context: context.stop(), Arg.CONTEXT)

    report = live(tmp_path / "t", [Stopper, "inscount"], engine)
    del report["tools"]["stopper"]
    assert report["invocations"] < 1000
    assert replayed(tmp_path / "t", ["inscount"], engine)[0] == report


def test_only_watches_one_invocation_after_the_writes_of_the_others(tmp_path, engine):
    class Loaded(emu.Tool):
        def on_ins(self, ins):
            if ins.is_load:
                ins.insert_call(IPoint.AFTER, self.note, Arg.MEM_VALUE)

        def on_start(self, run):
            self.index = run.index

        def note(self, value):
            self.emit("load", invocation=self.index, value=value)

    report = live(tmp_path / "t", [Meddler, Loaded, "inscount"], engine)
    dearest, most = (report["tools"]["inscount"][key] for key in ("dearest", "max"))
    again, events = replayed(tmp_path / "t", [Loaded, "inscount"], engine, only=dearest)
    assert again["tools"]["inscount"]["instructions"] == most
    saved = emu.open_trace(tmp_path / "t").events("loaded")
    assert events == [event for event in saved if event["invocation"] == dearest] != []
    with pytest.raises(emu.UsageError, match=r"no invocation 1000: .* 0 to 999"):
        replayed(tmp_path / "t", ["inscount"], only=1000)


def test_a_tool_s_writes_replay_across_a_restore(tmp_path, engine, few_packets):
    with emu.Session(GATEWAY, [Meddler, Results], engine, trace=tmp_path / "t") as session:
        start = session.snapshot()
        for _ in range(3):
            session.run_job("gateway", maps=GATEWAY_JOB["maps"], pcap=few_packets, show_maps=True)
            session.restore(start)
    report = session.report()
    del report["tools"]["meddler"]
    assert replayed(tmp_path / "t", [Results], OTHER_ENGINE[engine])[0] == report


def test_a_replay_can_be_saved_and_replayed(tmp_path, few_packets):
    report = live(tmp_path / "t", [Results, Meddler], packets=few_packets)
    _, events = replayed(tmp_path / "t", [Results, Meddler], trace=tmp_path / "u")
    assert list(emu.open_trace(tmp_path / "u")) == events
    replayed(tmp_path / "u", [Results], trace=tmp_path / "v")
    assert replayed(tmp_path / "v", [Results, Meddler])[0] == report


def test_a_session_that_went_on_after_errors_replays(tmp_path):
    with emu.Session(traces.FIRST_BYTE, ["inscount"], isa="ebpf", trace=tmp_path / "t") as session:
        with pytest.raises(emu.Fault):
            session.run(mem=b"")
        with pytest.raises(emu.UsageError):
            session.run(mem=b"\1", repeat=0)
        session.run(mem=b"\2")
    assert replayed(tmp_path / "t", ["inscount"])[0] == session.report()


def test_changes_to_maps_between_runs_replay(tmp_path):
    frame = bytes(12) + bytes.fromhex("0800 4500002e 00000000 40110000 0a010203") + bytes(30)
    with emu.Session(GATEWAY, [Results], trace=tmp_path / "t") as session:
        passed = session.run("gateway", packet=frame).value
        session.maps["blocked"][struct.pack("<I4B", 8, 10, 0, 0, 0)] = struct.pack("<I", 1)
        assert session.run("gateway", packet=frame).value != passed
    assert replayed(tmp_path / "t", [Results])[0] == session.report()


def test_a_replay_that_strays_says_at_which_invocation(tmp_path, engine):
    live(tmp_path / "t", [], engine)
    records = traces.read_records(tmp_path / "t")
    step = next(e[1] for e in traces.entries(records, "journal") if "records" in str(e)[:99])
    data, at = bytearray(step["records"]), 0
    for _ in range(617):
        at += 16 + struct.unpack_from("<I", data, at + 8)[0]
    data[at + 16 + 12 : at + 16 + 14] = b"\xff\xff"  # the EtherType
    step["records"] = bytes(data)
    with pytest.raises(emu.Error, match="strays from the saved run at invocation 617:"):
        replayed(traces.write_records(tmp_path / "u", records), ["inscount"], engine)
    assert emu.open_trace(tmp_path / "u").reports == emu.open_trace(tmp_path / "t").reports


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda entry: entry.__setitem__(1, "bpf_other"), "needs bpf_ktime_get_ns where"),
        (lambda entry: entry.__setitem__(2, [256 + 5, []]), "at invocation 0: its result"),
    ],
)
def test_a_wrong_answer_is_noticed(tmp_path, change, message):
    with emu.Session(b.helper(traces.KTIME) + b.EXIT, isa="ebpf", trace=tmp_path / "t") as session:
        session.mock(traces.KTIME, lambda call: 5)
        session.run(mem=b"")
    records = traces.read_records(tmp_path / "t")
    change(next(entry for entry in traces.entries(records, "journal") if entry[0] == "answer"))
    with pytest.raises(emu.Error, match=message):
        replayed(traces.write_records(tmp_path / "t", records), [])


@pytest.mark.parametrize("only", [None, 5])
def test_an_interrupted_run_replays_its_whole_invocations(tmp_path, engine, only):
    class Impatient(Meddler):
        def leave(self, context):
            super().leave(context)
            if self.exits == 40:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        live(tmp_path / "t", [Impatient], engine)
    whole = live(tmp_path / "whole", [Meddler, Results])["tools"]["results"]
    sessions = emu.replay(tmp_path / "t", [Results], engine, only=only)
    report = next(sessions).report()
    with pytest.raises(emu.TraceCut, match="whole invocations"):
        next(sessions)
    seen = report["tools"]["results"]
    if only is None:
        assert report["invocations"] == emu.open_trace(tmp_path / "t").runs[0].invocations > 30
        assert seen == whole[: len(seen)]
    else:
        assert seen == replayed(tmp_path / "whole", [Results], only=only)[0]["tools"]["results"]


def test_a_shader_replays(tmp_path):
    tools = ["inscount", "clauses", "itrace", "reglife"]
    with emu.Session(EXAMPLES / "shaders/row_sum.m4.s", tools, trace=tmp_path / "t") as session:
        session.run()
    assert replayed(tmp_path / "t", tools) == (
        session.report(),
        list(emu.open_trace(tmp_path / "t")),
    )


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_process_replays_with_a_tool_s_writes_and_touches_nothing(tmp_path, interrupted):
    class Failer(emu.Tool):
        def on_routine(self, routine):
            if "_exit" in (routine.name, *routine.aliases):
                routine.insert_call(IPoint.BEFORE, self.fail, Arg.CONTEXT, routine.image)

        def fail(self, context, image):
            if interrupted:
                raise KeyboardInterrupt
            context.registers[image.architecture.argument_registers[0]] += 7

    session = emu.Session(program("mkdir"), [Failer, "inscount"], trace=tmp_path / "t")
    with suppress(KeyboardInterrupt), session:
        session.run(args=[tmp_path / "made"])
    (tmp_path / "made").rmdir()
    again = next(emu.replay(tmp_path / "t", ["inscount"]))
    assert not (tmp_path / "made").exists()
    assert (tmp_path / "t").stat().st_mode & 0o777 == 0o600
    counts = [each.finish()["inscount"]["instructions"] for each in (again, session)]
    if interrupted:
        assert counts[1] / 2 < counts[0] < counts[1]
    else:
        assert counts[0] == counts[1] and again.report()["returns"] == {"7": 1}


def test_a_session_s_trace_cannot_be_its_capture(few_packets):
    data = few_packets.read_bytes()
    with pytest.raises(emu.UsageError, match="is an input too"):
        live(few_packets, [], packets=few_packets)
    assert few_packets.read_bytes() == data


def test_a_trace_names_no_file_that_a_replay_would_open(tmp_path):
    live(tmp_path / "t", [])
    for hostile in ({"btf": str(GATEWAY)}, {"trace": str(tmp_path / "made")}):
        records = traces.read_records(tmp_path / "t")
        dict(records)["settings"].update(hostile)
        with pytest.raises(emu.InputError):
            replayed(traces.write_records(tmp_path / "u", records), [])
    assert not (tmp_path / "made").exists()


def test_the_stored_version_1_trace_opens_and_replays(tmp_path, engine):
    """tests/fixtures/traces/record.py made it. Never make it again: later releases must read it."""
    path = shutil.copy(FIXTURES / "traces/version-1.trace", tmp_path)
    trace = emu.open_trace(path)
    (report,) = trace.reports
    # By hand from record.py: 3 + 100, then 5 + 200 + 1000, then a load past the end.
    assert report["returns"] == {"103": 1, "1205": 1}
    assert report["tools"]["inscount"]["instructions"] == 5 + 5 + 3
    assert report["fault_details"]["invocation"] == 2
    assert list(trace.events("witness", "result")) == [
        {"tool": "witness", "kind": "result", "value": value, "wide": 2**100}
        for value in (103, 1205)
    ]
    assert [event["pc"] for event in trace.events(kind="ran")] == [0, 8, 16, 24, 32] * 2 + [
        0,
        8,
        16,
    ]
    again, _ = replayed(path, ["inscount", Results], engine)
    assert again["tools"]["results"] == [103, 1205]
    assert again["tools"]["inscount"]["instructions"] == 13
