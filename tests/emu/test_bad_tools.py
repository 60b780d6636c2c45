"""A tool that misbehaves gets an error that names it."""

import sys

import pytest
from needs import EXAMPLES

import emu

PROGRAM = EXAMPLES / "firewall" / "firewall.bpf.o"
BODIES = [
    "def on_trace(self, trace): trace.blocks[0].instructions.pop()",
    "def on_trace(self, trace): del trace.blocks[0].instructions[0]",
    "def on_trace(self, trace): trace.blocks[0].instructions = []",
    "def on_routine(self, routine): routine.blocks.reverse()",
    "def on_image(self, image): image.routines[0].instructions.clear()",
    "sys.exit()",
    "def __init__(self): sys.exit(0)",
    "def on_ins(self, ins): sys.exit(0)",
    "def on_ins(self, ins): ins.insert_call(emu.IPoint.BEFORE, lambda: sys.exit(0))",
    "def on_end(self, run): sys.exit(0)",
    "def finish(self): sys.exit(0)",
    "def render(self, result): sys.exit(0)",
    "def finish(self): loop = []; loop += [loop, {1: loop}]; return {'all': loop}",
]


@pytest.mark.parametrize("body", BODIES)
def test_live_and_in_a_replay(cli, tmp_path, engine, body):
    tool, trace = tmp_path / "rude.py", tmp_path / "run.trace"
    tool.write_text(f"import sys, emu\nclass Tool(emu.Tool):\n    {body}\n")
    assert cli("run", PROGRAM, "-o", trace)[0] == 0
    for command in (("run", PROGRAM), ("replay", trace)):
        status, _, error = cli(*command, "-t", "inscount", "-t", tool, "--engine", engine)
        assert status == 2 and error.startswith("emu: tool ") and "rude" in error


def test_only_a_tool_is_blamed_for_an_exit():
    class Quitter(emu.Tool):
        def on_end(self, run):
            sys.exit(3)

    with pytest.raises(emu.ToolError, match=r"tool quitter called sys.exit\(3\)"):
        emu.Session(PROGRAM, [Quitter()]).run()
    session = emu.Session(PROGRAM, ["inscount"])
    session.mock("bpf_map_lookup_elem", lambda call: sys.exit(4))
    with pytest.raises(SystemExit):
        session.run()
