"""`emu new-tool`."""

import os
import re
import shlex

import click

from emu.errors import UsageError
from emu.files import open_output
from emu.terminal import printable

_STARTER = '''\
"""A tool for emu. Try it: emu run -t FILE_NAME:top=3 PROGRAM"""

from collections import Counter

from emu import Arg, IPoint, Tool


class CLASS_NAME(Tool):
    """Count instructions and taken branches.

    top: how many of the most common branches to report
    """

    def __init__(self, top: int = 10):  # keyword parameters are the tool's options
        self.top = top
        self.instructions = self.counter()
        self.edges = Counter()

    def on_ins(self, ins):  # once for each static instruction: attach probes here
        ins.insert_count(IPoint.BEFORE, self.instructions)  # inline, so nearly free
        if ins.is_branch:
            ins.insert_call(IPoint.TAKEN_BRANCH, self.taken, Arg.PC, Arg.BRANCH_TARGET)

    def taken(self, pc, target):  # each time it happens
        self.edges[pc, target] += 1
        self.emit("taken", pc=pc, target=target)  # saved by -o TRACE, printed by --events

    def finish(self):  # the tool's result: plain data
        return {
            "instructions": self.instructions.value,
            "edges": [
                {"pc": pc, "target": target, "count": count}
                for (pc, target), count in self.edges.most_common(self.top)
            ],
        }
'''


@click.command("new-tool")
@click.argument("name")
def command(name: str) -> None:
    """Write a working tool to NAME.py, to start from.

    \b
    Examples:
      emu new-tool hotspots
      emu run -t hotspots.py firewall.o --pcap traffic.pcap
    """
    path = name.removesuffix(".py") + ".py"
    stem = os.path.basename(path).removesuffix(".py")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", stem):
        raise UsageError(f"{stem!r}: a tool's name is a letter, then letters, digits, _ and -")
    if os.path.lexists(path):
        raise UsageError(f"{path}: exists already; choose another name")
    words = "".join(map(str.capitalize, re.split("[_-]", stem)))
    text = _STARTER.replace("CLASS_NAME", f"{words}Tool").replace("FILE_NAME", f"{stem}.py")
    with open_output(path) as file:
        file.write(text)
    print(printable(f"wrote {path}; try: emu run -t {shlex.quote(path)} PROGRAM"))
