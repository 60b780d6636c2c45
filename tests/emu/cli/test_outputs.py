"""No command harms an existing file by failing, or by writing over its own input."""

import shutil
from pathlib import Path

import bpf_code as b
import pytest
from needs import EXAMPLES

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
