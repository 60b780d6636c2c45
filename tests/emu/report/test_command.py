import html
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from needs import EXAMPLES, ROOT
from traces import GATEWAY, chunks_of, read_records

import emu
from emu.report import chapter, choice, drawings
from emu.report.costs import CostSpread


@pytest.fixture(autouse=True)
def trace(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("run", "-o", "run.trace", GATEWAY, "--repeat", 2)
    return Path("run.trace")


def commands(page):
    found = re.findall(r'class="command"><code>(.+?)</code>', page)
    return [shlex.split(html.unescape(command)) for command in found]


def test_writes_one_file_or_to_standard_output(cli, trace):
    assert cli("report", trace) == (0, "wrote report.html\n", "")
    assert sorted(path.name for path in Path().iterdir()) == ["report.html", "run.trace"]
    assert cli("report", trace, "-o", "-") == (0, Path("report.html").read_text(), "")


def test_one_program(cli, trace):
    assert re.findall("<h1>(.*)</h1>", cli("report", trace, "-o", "-")[1]) == ["tunnel", "gateway"]
    page = cli("report", trace, "-o", "-", "--prog", "gateway")[1]
    assert re.findall("<h1>(.*)</h1>", page) == ["gateway"]
    status, _, err = cli("report", trace, "--prog", "gatewy")
    assert status == 2
    assert "did you mean 'gateway'" in err


@pytest.mark.parametrize("name", ["it's a $(run) & <b>.trace", "-run.trace"])
def test_the_commands_on_the_page_trace_that_invocation(cli, trace, name):
    shutil.copy(trace, name)
    command = commands(cli("report", "-o", "-", "--", name)[1])[-1]
    assert command[:7] == ["emu", "replay", "--only", "1", "-t", "itrace", "--events"]
    status, out, _ = cli(command[1], "--json", *command[2:])
    *events, report = map(json.loads, out.splitlines())
    assert (status, report["program"]) == (0, "gateway")
    assert len(events) == report["tools"]["itrace"]["instructions"] > 0


def test_source_is_read_only_when_asked_for(cli, trace, monkeypatch):
    include = r"#include \u003clinux/bpf.h\u003e"
    path = trace.resolve()
    monkeypatch.chdir(ROOT)  # where the object's own paths lead to the file
    assert include not in cli("report", path, "-o", "-")[1]
    assert include in cli("report", path, "-o", "-", "--source", EXAMPLES)[1]


def test_packets_stay_out(cli):
    with emu.Session(GATEWAY, ["memtrace"], trace="packet.trace") as session:
        session.run("gateway", packet=b"hunter2!" * 8)
    page = cli("report", "packet.trace", "-o", "-")[1]
    assert "hunter2" not in page
    assert b"hunter2".hex() not in page


@pytest.mark.parametrize("output", ["run.trace", "gateway.bpf.c"])
def test_an_input_is_not_overwritten(cli, trace, output):
    shutil.copy(EXAMPLES / "gateway.bpf.c", ".")
    before = Path(output).read_bytes()
    status, _, err = cli("report", trace, "-o", output, "--source", ".")
    assert (status, Path(output).read_bytes()) == (2, before)
    assert "is an input too" in err


def test_a_bad_trace_leaves_the_old_report(cli, trace):
    whole = trace.read_bytes()
    empty = b"".join(chunks_of(read_records(trace)[-1:]))
    Path("report.html").write_text("old")
    for data in (b"", b"text", whole[:100], whole.replace(b"gateway", b"getaway"), empty):
        trace.write_bytes(data)
        status, out, err = cli("report", trace)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert Path("report.html").read_text() == "old"


def test_ctrl_c_leaves_the_old_report(cli, trace, monkeypatch):
    def interrupt(self, runs):
        monkeypatch.setattr(CostSpread, "on_runs", lambda self, runs: None)
        raise KeyboardInterrupt

    monkeypatch.setattr(CostSpread, "on_runs", interrupt)
    Path("report.html").write_text("old")
    assert cli("report", trace)[:2] == (130, "")
    assert Path("report.html").read_text() == "old"


def test_a_trace_cut_after_any_chunk(cli, trace):
    chunks, written = list(chunks_of(read_records(trace))), 0
    for count in range(1, len(chunks), 2):
        trace.write_bytes(b"".join(chunks[:count]))
        status, page, err = cli("report", trace, "-o", "-", "--quick")
        assert status == 2
        assert "cut short" in err
        assert not page or "cut short" in page
        written += bool(page)
    assert written > 1


def test_it_says_what_it_leaves_out(cli, trace, monkeypatch):
    assert "Left out</b>" not in cli("report", trace, "-o", "-")[1]
    monkeypatch.setattr(choice, "MAX_LISTED_INSTRUCTIONS", 50)
    monkeypatch.setattr(choice, "MAX_IDLE_INSTRUCTIONS", 0)
    monkeypatch.setattr(drawings, "MAX_GRAPH_BLOCKS", 1)
    monkeypatch.setattr(chapter, "MAX_FLAME_NODES", 1)
    page = html.unescape(cli("report", trace, "-o", "-", "--prog", "gateway")[1])
    assert (
        "1 of the routines that ran; 1 of the routines that never ran; "
        "1 of the control-flow graphs; 1 of the flame graph's lightest calls"
    ) in page


def test_scripts_never_parse_text_as_html():
    for script in (ROOT / "emu" / "report").glob("*.js"):
        assert not re.search(r"HTML\b|text/html|document\.write|\beval\b", script.read_text())
