"""No command harms an existing file by failing, or by writing over its own input."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import bpf_code as b
import pytest
from needs import EXAMPLES

import emu

RUN = "run prog.o --pcap in.pcap --maps maps.json"
RUN_OUTPUTS = (
    *("-o {}", "--report {}", "--results {}", "--maps-out {}", "--pcap-out {}"),
    *("-t coverage:lcov={}", "-t coverage:drcov={}", "-t profile:callgrind={}"),
)
# Each has {} for its output.
COMMANDS = (
    *(f"{RUN} {output}" for output in RUN_OUTPUTS),
    *(f"{view} prog.o other.o -o {{}}" for view in ("info", "dis", "cfg", "analyze", "diff")),
    "asm code.s -o {}",
    "cfg prog.o --trace run.trace -o {}",
    "replay run.trace --report {}",
    "replay run.trace -t inscount -o {}",
    "replay run.trace -t coverage:lcov={}",
    "trace export run.trace -o {}",
    "trace export run.trace --format perfetto -o {}",
    "report run.trace -o {}",
)
each_command = pytest.mark.parametrize("command", COMMANDS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    for name in ("prog.o", "other.o"):
        shutil.copy(EXAMPLES / "firewall" / "firewall.bpf.o", name)
    shutil.copy(EXAMPLES / "firewall" / "rules.json", "maps.json")
    shutil.copy(EXAMPLES / "traffic.pcap", "in.pcap")
    Path("code.s").write_text("r0 = 0\nexit\n")
    Path("old").write_text("precious")
    assert cli("run", "prog.o", "-t", "itrace", "-o", "run.trace")[0] == 0


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def inputs_of(command):
    return [word for word in command.split() if Path(word).is_file()]


@each_command
def test_bad_input_leaves_the_output_as_it_was(cli, command):
    for name in inputs_of(command):
        sound = Path(name).read_bytes()
        Path(name).write_bytes(sound[:-9] + b"\xff" * 3 if name != "run.trace" else sound + b"\xff")
        before = contents()
        status, _, error = cli(*command.format("old").split())
        assert status == 2 and name in error
        assert contents() == before
        Path(name).write_bytes(sound)
    assert cli(*command.format("old").split())[0] == 0
    assert contents()["old"] != b"precious"


@each_command
def test_an_input_is_no_output(cli, command):
    for name in inputs_of(command):
        Path("link").symlink_to(name)
        before = contents()
        for spelling in (name, "link"):
            status, _, error = cli(*command.format(spelling).split())
            assert status == 2 and "is an input too" in error
        assert contents() == before
        Path("link").unlink()


@pytest.mark.parametrize("flag", ["--results", "--maps-out", "--pcap-out"])
def test_a_fault_leaves_the_end_state_unwritten(cli, flag):
    Path("fault.bin").write_bytes(b.load(1, 0, 1, 999) + b.EXIT)
    before = contents()
    assert cli("run", "fault.bin", "--isa", "ebpf", "--type", "xdp", flag, "old")[0] == 1
    assert contents() == before


def test_new_tool_writes_over_nothing(cli):
    Path("mine.py").write_text("precious")
    assert cli("new-tool", "mine")[0] == 2
    assert Path("mine.py").read_text() == "precious"


@pytest.mark.parametrize("name", ["new", "old"])
@pytest.mark.parametrize(
    "command",
    [f"{RUN} -o {{}}", *(c for c in COMMANDS if "run.trace" in c and "coverage" not in c)],
)
def test_a_trace_and_what_comes_of_it_are_private(cli, command, name):
    Path("old").chmod(0o666)
    assert cli(*command.format(name).split())[0] == 0
    assert Path(name).stat().st_mode & 0o777 == 0o600


def test_two_outputs_at_one_path_are_refused(cli):
    before = contents()
    for n, first in enumerate(RUN_OUTPUTS):
        for second in RUN_OUTPUTS[:n]:
            words = f"{RUN} {first.format('new')} {second.format('./new')}".split()
            status, _, error = cli(*words)
            assert status == 2 and "is named for two outputs" in error
    assert cli("replay", "run.trace", "-t", "coverage:lcov=old", "--report", "old")[0] == 2
    with pytest.raises(emu.UsageError, match="two outputs"):
        emu.Session("prog.o").run_job(results="old", maps_out="old")
    assert contents() == before


def test_a_cut_capture_reports_its_whole_packets(cli, engine):
    os.truncate("in.pcap", Path("in.pcap").stat().st_size - 5)
    outputs = "--results results -o cut.trace -t coverage:lcov=lcov --maps-out maps"
    status, out, error = cli(*f"{RUN} {outputs} --json --engine {engine}".split())
    assert (status, json.loads(out)["invocations"]) == (2, 999)
    assert "in.pcap: after packet 999: the capture is cut short" in error
    assert len(Path("results").read_text().splitlines()) == 999
    assert Path("lcov").exists() and Path("maps").exists()
    status, again, _ = cli("replay", "cut.trace", "-t", "coverage", "--json", "--engine", engine)
    assert (status, json.loads(again)) == (2, json.loads(out))


def test_a_snap_length_changes_no_length(cli, engine):
    Path("length.s").write_text("r0 = *(u32 *)(r1 + 0)\nexit\n")
    data, at, cut = Path("in.pcap").read_bytes(), 24, 0
    snapped = data[:at]
    while at < len(data):
        size = int.from_bytes(data[at + 8 : at + 12], "little")
        kept = min(size, 96)
        snapped += data[at : at + 8] + kept.to_bytes(4, "little") + data[at + 12 : at + 16 + kept]
        at, cut = at + 16 + size, cut + (kept < size)
    Path("snapped.pcap").write_bytes(snapped)
    run = f"run length.s --type tc --json --engine {engine} -o t --pcap".split()
    whole, padded = (json.loads(cli(*run, name)[1]) for name in ("in.pcap", "snapped.pcap"))
    assert padded["returns"] == whole["returns"]
    assert padded["padded_packets"] == cut > 0 and "padded_packets" not in whole
    assert json.loads(cli("replay", "t", "-t", "inscount", "--json")[1])["padded_packets"] == cut


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("run prog.o >&-", 2, "emu: standard output is closed\n"),
        ("dis prog.o >/dev/full", 2, "emu: No space left on device\n"),
        ("run prog.o --report new <&- >&- 2>&-", 0, ""),
    ],
)
def test_closed_streams(words, status, message):
    done = subprocess.run(f"{sys.executable} -m emu {words}", shell=True, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (status, message)


def test_an_empty_packet_flag_is_a_mistake(cli):
    status, _, error = cli("run", "prog.o", "--packet", "")
    assert status == 2 and "--packet is empty" in error
