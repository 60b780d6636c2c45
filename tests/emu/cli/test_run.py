"""`emu run`: flags, exit statuses, and what becomes of its files."""

import json
import os
import pty
import resource
import select
import signal
import stat
import subprocess
import sys
import time

import bpf_code as b
import pytest
import traces
from needs import EXAMPLES
from traces import GATEWAY, GATEWAY_ARGS

import emu

TAKEN = EXAMPLES / "taken.py"
EMU = [sys.executable, "-m", "emu"]
FOREVER = ["--repeat", "1e12", "--engine", "python"]


def raw(tmp_path, code):
    (tmp_path / "code.bin").write_bytes(code)
    return ["--isa", "ebpf", tmp_path / "code.bin"]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def start():
    children = []

    def popen(*args, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        children.append(subprocess.Popen([*EMU, *map(str, args)], **streams | options))
        return children[-1]

    yield popen
    for child in children:
        child.kill()
        child.communicate()


def has_invocations(paths):
    try:
        return any(run.invocations for path in paths for run in emu.open_trace(path).runs)
    except emu.InputError:  # it has no header yet
        return False


def test_json_has_a_line_for_each_program(cli):
    status, out, _ = cli("run", "-t", "inscount", "--json", "--repeat", "1_0", GATEWAY)
    reports = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert sorted(report["program"] for report in reports) == ["gateway", "tunnel"]
    for report in reports:
        assert report["invocations"] == sum(report["returns"].values()) == 10
        assert report["fault"] is None and report["tools"]["inscount"]["instructions"] > 0


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-t", "inscont"], "did you mean 'inscount'"),
        (["--prog", "gatewy"], "did you mean 'gateway'"),
        (["--repeat", "0"], "not between 1"),
        (["--repeat", "many"], "not a whole number"),
        (["--loop-trips", "3"], "does not apply"),
        (["stray"], "unexpected argument"),
        (["--results", "r"], "choose with --prog"),
        (["-o", GATEWAY], "is an input too"),
        (["-o", "x", "--report", "x"], "two outputs"),
        (["-o", "nowhere/x"], "folder does not exist"),
        (["-o", "."], "is a folder"),
        (["--prog", "gateway", "--results", "-"], "needs a file's name"),
        (["--packet", "00", "--packet", "01"], "--packet takes one value"),
        (["--prog", "gateway", "--prog", "tunnel"], "--prog takes one value"),
    ],
)
def test_bad_usage_is_status_2_and_leaves_no_file(cli, tmp_path, monkeypatch, args, message):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli("run", "-o", "t", GATEWAY, *args)
    assert (status, out) == (2, "")
    assert message in err and "Traceback" not in err
    assert not list(tmp_path.iterdir())


def test_several_maps_files_add_up(cli, tmp_path):
    flags = []
    for port in (80, 443):
        (tmp_path / f"{port}.json").write_text(json.dumps({"open_ports": {port: True}}))
        flags += ["--maps", tmp_path / f"{port}.json"]
    cli("run", EXAMPLES / "firewall/firewall.bpf.o", *flags, "--maps-out", tmp_path / "out")
    saved = json.loads((tmp_path / "out").read_text())["open_ports"]
    assert [entry["key"] for entry in saved] == ["5000", "bb01"]


def test_events_are_printed_or_saved_or_else_mentioned(cli, tmp_path):
    command = ["run", "-t", TAKEN, "--json", *raw(tmp_path, b.jump(0) + b.mov(0, 1) + b.EXIT)]
    event = {"tool": "taken", "kind": "taken", "pc": 0, "target": 8}
    assert "1 events that were not kept" in cli(*command)[1]
    assert "not kept" not in cli(*command, "-o", tmp_path / "t")[1]
    _, out, _ = cli(*command, "--events", "-o", tmp_path / "t", "--report", tmp_path / "r")
    assert [json.loads(out)] == list(emu.open_trace(tmp_path / "t")) == [event]
    assert json.loads((tmp_path / "r").read_text())["returns"] == {"1": 1}


def test_a_fault_is_status_1_and_its_trace_is_complete(cli, tmp_path):
    (tmp_path / "t").write_text("old")
    status, out, _ = cli("run", "-o", tmp_path / "t", *raw(tmp_path, b.load(8, 0, 10) + b.EXIT))
    assert status == 1 and "fault:" in out
    assert cli("replay", tmp_path / "t") == (1, out, "")
    assert cli("replay", "-t", "inscount", tmp_path / "t")[0] == 1


@pytest.mark.parametrize("failure", ["input", "tool"])
def test_a_failed_run_leaves_an_existing_trace_as_it_was(cli, tmp_path, failure):
    (tmp_path / "bad.py").write_text(
        "import emu\nclass Bad(emu.Tool):\n    def on_end(self, run):\n        1 / (run.index - 9)"
    )
    (tmp_path / "t").write_text("old")
    cause = ["-t", tmp_path / "bad.py"] if failure == "tool" else ["--pcap", tmp_path / "bad.py"]
    assert cli("run", "-o", tmp_path / "t", *GATEWAY_ARGS, *cause)[0] == 2
    assert (tmp_path / "t").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["bad.py", "t"]


def test_a_new_trace_keeps_the_old_one_s_mode_and_link(cli, tmp_path):
    (tmp_path / "t").touch(0o600)
    (tmp_path / "link").symlink_to("t")
    assert cli("run", "-o", tmp_path / "link", GATEWAY)[0] == 0
    assert (tmp_path / "link").is_symlink() and emu.open_trace(tmp_path / "t").complete
    assert stat.S_IMODE((tmp_path / "t").stat().st_mode) == 0o600


def test_ctrl_c_gives_the_partial_report_and_spares_the_old_trace(cli, start, tmp_path):
    (tmp_path / "t").write_text("old")
    child = start("run", "-t", "inscount", "--json", "-o", tmp_path / "t", *GATEWAY_ARGS, *FOREVER)
    wait_for(lambda: has_invocations(tmp_path.glob("*.partial")))
    child.send_signal(signal.SIGINT)
    out, err = child.communicate()
    (draft,) = tmp_path.glob("*.partial")
    assert child.returncode == 130 and "partial" in json.loads(out)["notes"][-1]
    assert draft.name in err and (tmp_path / "t").read_text() == "old"
    status, saved, err = cli("replay", "--json", draft)
    assert (status, saved) == (2, out) and "cut short" in err


@pytest.mark.parametrize("name", ["t", "t.zst"])
def test_a_killed_run_leaves_what_it_had_done(cli, start, tmp_path, name):
    child = start("run", "-t", TAKEN, "-o", tmp_path / name, *GATEWAY_ARGS, *FOREVER)
    wait_for(lambda: has_invocations(tmp_path.glob(name)))
    child.kill()
    child.wait()
    status, out, err = cli("replay", "-t", "inscount", "--json", tmp_path / name)
    count = json.loads(out)["invocations"]
    assert status == 2 and count > 0 and f"after {count:,} whole invocations" in err
    status, out, _ = cli("trace", "export", tmp_path / name)
    assert status == 2 and len(out.splitlines()) >= count


def test_a_full_disk_leaves_the_whole_chunks(cli, start, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    child = start(
        "run", "-t", TAKEN, "-o", tmp_path / "t", *GATEWAY_ARGS, *FOREVER, preexec_fn=limit
    )
    _, err = child.communicate()
    assert child.returncode == 2 and err.endswith("File too large; the trace is cut short\n")
    status, out, err = cli("trace", "info", "--json", tmp_path / "t")
    assert status == 2 and json.loads(out)["events"] > 0 and "ends at byte" in err


def test_a_long_run_shows_progress_on_a_terminal(start):
    ours, theirs = pty.openpty()
    start("run", *GATEWAY_ARGS, *FOREVER, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    shown = bytearray()

    def has_bar():
        if select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 4096))
        return b"gateway" in shown and b"0:00:0" in shown

    wait_for(has_bar)
    os.close(ours)
    os.close(theirs)


def test_a_run_with_no_trace_imports_nothing_for_one():
    script = "import sys, emu.cli.main as m; m.run(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "run", "-t", "inscount", traces.GATEWAY]
    loaded = set(subprocess.run(command, capture_output=True, text=True).stdout.split())
    assert "emu.session" in loaded
    assert not loaded & {
        "msgpack",
        "zstandard",
        "rich",
        "emu.recording",
        "emu.replaying",
    }


def test_wherever_a_kill_falls_the_whole_invocations_have_their_events(tmp_path):
    whole = traces.record_events(tmp_path / "t", lambda tool: tool.emit("ended"), runs=5)
    records = traces.read_records(whole)
    for kept in range(2, len(records)):
        trace = emu.open_trace(traces.write_records(tmp_path / "u", records[:kept]))
        assert trace.info()["events"] >= trace.runs[0].invocations


def test_a_program_of_unknown_type_stops_no_other(cli, tmp_path):
    parts = (("odd", "first"), ("xdp", "second"))
    text = "".join(f".section {s}\n.globl {n}\n{n}:\nr0 = 2\nexit\n" for s, n in parts)
    (source := tmp_path / "two.s").write_text(text)
    status, out, err = cli("run", source)
    assert (status, "second: 1 invocation" in out, "type of first" in err) == (2, True, True)
