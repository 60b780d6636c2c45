import pytest
from click.shell_completion import ShellComplete
from needs import EXAMPLES

from emu.cli.main import COMMANDS, cli


@pytest.mark.parametrize(
    ("words", "start", "expected"),
    [
        ([], "re", ["replay", "report"]),
        (["run"], "--pca", ["--pcap", "--pcap-out"]),
        (["replay", "-t"], "insc", ["inscount"]),
        (["run", "-t"], f"{EXAMPLES}/tak", [f"{EXAMPLES}/taken.py"]),
        (["dis", "--isa"], "a18", ["a18", "a18pro"]),
        (["run", f"{EXAMPLES}/crunch.bpf.o", "--prog"], "", ["mix", "scatter", "collatz"]),
        (["run", "absent.o", "--prog"], "", []),
    ],
)
def test_completions(words, start, expected):
    found = ShellComplete(cli, {}, "emu", "_EMU_COMPLETE").get_completions(words, start)
    assert [item.value for item in found] == expected


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(cli, command):
    status, out, _ = cli(command, "--help")
    assert status == 0
    assert f"  emu {command}" in out
