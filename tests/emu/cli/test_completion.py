import pytest
from click.shell_completion import ShellComplete
from needs import EXAMPLES

from emu.cli.main import COMMANDS, cli
from emu.guests import declared_options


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


def test_run_has_each_flag_that_a_guest_declares_and_guests_agree_on_them(cli):
    options, shown = declared_options(), " ".join(cli("run", "--help")[1].split())
    assert len({option.name for option in options}) == len(options)
    assert [o.name for o in options if (f" {o.flag} " in shown) != bool(o.help)] == []
    assert all(option.help in shown for option in options)
