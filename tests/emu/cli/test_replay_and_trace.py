"""`emu replay` and `emu trace`."""

import json
import shutil
import subprocess
import sys

import bpf_code as b
import pytest
import traces
from needs import EXAMPLES, FIXTURES
from traces import GATEWAY, GATEWAY_ARGS

import emu

TAKEN = EXAMPLES / "taken.py"


@pytest.mark.parametrize("form", [[], ["--json"], ["--events"]])
def test_replay_prints_what_run_printed_with_the_files_gone(cli, tmp_path, form):
    folder = shutil.copytree(EXAMPLES, tmp_path / "files")
    inputs = [str(arg).replace(str(EXAMPLES), str(folder)) for arg in GATEWAY_ARGS]
    tools = ["-t", folder / "taken.py", "-t", "inscount"]
    results = ["--results", folder / "results.jsonl"]
    printed = cli("run", *tools, "-o", tmp_path / "t.zst", *inputs, *results, *form)
    shutil.rmtree(folder)
    assert printed[0] == 0
    assert cli("replay", tmp_path / "t.zst", *form) == printed
    again = ["-t", TAKEN, "-t", "inscount", "-o", tmp_path / "u"]
    assert cli("replay", *again, tmp_path / "t.zst", *form) == printed
    assert not folder.exists()


def test_programs_in_turn_share_a_trace(cli, tmp_path):
    printed = cli("run", "-t", TAKEN, "--events", "--json", "-o", tmp_path / "t", GATEWAY)
    assert cli("replay", "--events", "--json", tmp_path / "t") == printed
    assert cli("replay", "-t", TAKEN, "--events", "--json", tmp_path / "t") == printed
    assert [kind for kind, _ in traces.read_records(tmp_path / "t")].count("program") == 1
    one = cli("run", "-t", TAKEN, "--events", "--json", "--prog", "gateway", GATEWAY)
    for tools in ([], ["-t", TAKEN]):
        assert cli("replay", *tools, "--events", "--json", "--prog=gateway", tmp_path / "t") == one
    assert "did you mean 'gateway'" in cli("replay", "--prog", "gatway", tmp_path / "t")[2]
    with pytest.raises(emu.UsageError, match="fresh tools"):
        next(emu.replay(tmp_path / "t", [emu.Tool()]))


def test_only_finds_the_dearest_packet_again(cli, tmp_path):
    _, out, _ = cli("run", "-t", "inscount", "--json", "-o", tmp_path / "t", *GATEWAY_ARGS)
    counts = json.loads(out)["tools"]["inscount"]
    _, out, _ = cli(
        "replay", "-t", "inscount", "--json", "--only", counts["dearest"], tmp_path / "t"
    )
    assert json.loads(out)["tools"]["inscount"]["instructions"] == counts["max"]
    assert "name one with -t" in cli("replay", "--only", 1, tmp_path / "t")[2]


def test_saved_results_open_with_no_engine():
    script = (
        "import sys, emu.cli.main as m; sys.modules['emu.ebpf'] = None; p = sys.argv[1];"
        "print([m.run([*c.split(), p]) for c in ('replay --events', 'trace info', 'trace export')])"
    )
    command = [sys.executable, "-c", script, FIXTURES / "traces/version-1.trace"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.endswith("[1, 0, 0]\n") and "13 instructions" in done.stdout


@pytest.mark.parametrize("command", [["replay"], ["trace", "info"], ["trace", "export"]])
def test_a_file_that_is_no_sound_trace_is_status_2(cli, tmp_path, command):
    data = bytearray((FIXTURES / "traces/version-1.trace").read_bytes())
    data[100] ^= 4
    (tmp_path / "t").write_bytes(data)
    for path, message in (
        (tmp_path / "t", "damaged"),
        (GATEWAY, "not an emu trace"),
        (tmp_path / "none", "No such file"),
        (tmp_path, "Is a directory"),
    ):
        status, out, err = cli(*command, path)
        assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_an_output_cannot_be_the_trace(cli, tmp_path):
    path = shutil.copy(FIXTURES / "traces/version-1.trace", tmp_path)
    for command in (["trace", "export", "-o"], ["replay", "--report"], ["replay", "-tx", "-o"]):
        assert "is an input too" in cli(*command, path, path)[2]


def test_info_and_export_agree_with_the_stored_run(cli):
    path = FIXTURES / "traces/version-1.trace"
    (run,) = json.loads(cli("trace", "info", "--json", path)[1])["runs"]
    assert run["events"] == {"witness": {"ran": 13, "result": 2}}
    assert (run["invocations"], run["changed_by"], run["status"]) == (3, ["witness"], 1)
    assert "witness  ran" in cli("trace", "info", path)[1]
    lines = cli("trace", "export", "--kind", "result", path)[1].splitlines()
    assert [json.loads(line)["value"] for line in lines] == [103, 1205]
    assert "did you mean 'witness'" in cli("trace", "export", "--tool", "witnes", path)[2]


def spans(text):
    """Each slice of a Perfetto file as (start, end, depth), once they are seen to nest."""
    found, stack, now = [], [], 0
    for event in json.loads(text)["traceEvents"]:
        if event["ph"] in "BE":
            assert event["ts"] >= now
            now = event["ts"]
        if event["ph"] == "B":
            stack.append(event)
        elif event["ph"] == "E":
            begin = stack.pop()
            assert begin["name"] == event["name"]
            found.append((begin["ts"], event["ts"], len(stack)))
    assert not stack
    return found


def test_perfetto_counts_time_in_instructions_and_closes_a_fault_s_frames(cli, tmp_path):
    code = b.mov(0, 0) + b.call(1) + b.EXIT + b.load(1, 0, 1) + b.mov(0, 1) + b.EXIT
    tool = traces.Emitter(lambda tool: tool.emit("k", invocation=1, instructions=2, v=[2**63, 7]))
    with emu.Session(code, [tool], isa="ebpf", trace=tmp_path / "t") as session:
        session.run(mem=b"\0")
        with pytest.raises(emu.Fault):
            session.run(mem=b"")
    status, out, _ = cli("trace", "export", "--format", "perfetto", tmp_path / "t")
    assert status == 0
    assert spans(out) == [(2, 5, 1), (0, 6, 0), (8, 9, 1), (6, 9, 0)]
    instant = json.loads(out)["traceEvents"][-1]
    assert (instant["ph"], instant["ts"], instant["args"]["v"]) == ("i", 8, [hex(2**63), 7])


def test_perfetto_puts_an_event_in_the_invocation_that_emitted_it(cli, tmp_path):
    code = b.mov(0, 0) * 3 + b.jump(0) * 2 + b.EXIT
    with emu.Session(code, [TAKEN], isa="ebpf", trace=tmp_path / "t") as session:
        session.run(mem=b"", repeat=3)
    events = json.loads(cli("trace", "export", "--format", "perfetto", tmp_path / "t")[1])
    times = [event["ts"] for event in events["traceEvents"] if event["ph"] == "i"]
    assert [time // 6 for time in times] == [0, 0, 1, 1, 2, 2]


def test_perfetto_nests_through_tail_calls_and_is_whole_for_a_cut_trace(cli, tmp_path):
    _, out, _ = cli("run", "-t", "inscount", "--json", "-o", tmp_path / "t", *GATEWAY_ARGS)
    total = json.loads(out)["tools"]["inscount"]["instructions"]
    traces.write_records(tmp_path / "t", traces.read_records(tmp_path / "t")[:-1])
    export = ["trace", "export", "--format", "perfetto", "-o", tmp_path / "p.json"]
    status, _, err = cli(*export, tmp_path / "t")
    assert status == 2 and "cut short" in err
    text = (tmp_path / "p.json").read_text()
    assert '"tunnel"' in text
    assert sum(end - start for start, end, depth in spans(text) if depth == 0) == total
