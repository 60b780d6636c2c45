"""`emu debug`."""

import os
import sys
import tempfile
from contextlib import ExitStack, redirect_stdout
from typing import Any

import click

from emu.cli import options, run
from emu.cli.gates import Gates
from emu.debug.cursor import Cursor
from emu.errors import UsageError
from emu.instrument.options import ARGUMENTS
from emu.instrument.tracefile.chunks import NotATrace
from emu.instrument.tracefile.reader import open_trace


@click.command("debug")
@click.argument("file", type=click.Path(), required=False)
@click.argument(ARGUMENTS.name, nargs=-1)
@click.option("--dap", is_flag=True, help="Serve an editor on standard input and output.")
@click.option("--gdb", is_flag=True, help="Serve gdb there: target remote | emu debug --gdb TRACE")
@click.option("--prog", metavar="NAME", help="The program; default: one that faults, or the first.")
@options.isa
@options.of_guests
@options.engine
def command(
    file: str | None, dap: bool, gdb: bool, prog: str | None, engine: str, **flags: Any
) -> None:
    """Debug a trace, forwards and backwards. Any other FILE is run first, with these flags.

    \b
    Examples:
      emu debug run.trace
      emu debug firewall.o --pcap traffic.pcap < commands.txt
      gdb -ex 'target remote | emu debug --gdb crash.trace'
    """
    if dap and gdb:
        raise UsageError("give --dap or --gdb, not both")
    flags = {name: value for name, value in flags.items() if value not in (None, ())}
    with ExitStack() as stack:
        if file is not None and not _is_trace(file):
            if dap or gdb:
                raise UsageError(f"{file}: not an emu trace; `emu run -o TRACE` writes one")
            trace = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "run.trace")
            with redirect_stdout(sys.stderr):
                given = {"file": file, "output": trace, "prog": prog, "engine": engine}
                click.get_current_context().invoke(run.command, **given, **flags, gates=Gates(()))
            file, prog = trace, None
        elif flags:
            raise UsageError("a trace has its own inputs and settings, and takes no others")

        def opened(path: str | None = None, program: str | None = None) -> Cursor:
            if not isinstance(path := path or file, str):
                raise UsageError("name the trace to debug")
            runs = (trace := open_trace(path)).select_runs(program or prog)
            faulted = [each for each in runs if each.report and each.report["fault"]]
            return Cursor(trace, next((each.index for each in (*faulted, *runs)), 0), engine)

        if dap:
            from emu.debug.frontends.dap import Adapter

            Adapter(opened, sys.stdin.buffer, sys.stdout.buffer).serve()
        elif gdb:
            from emu.debug.frontends.gdb import Stub

            Stub(stack.enter_context(opened()), sys.stdin.buffer, sys.stdout.buffer).serve()
        else:
            from emu.debug.frontends.terminal import converse

            converse(stack.enter_context(opened()))


def _is_trace(file: str) -> bool:
    try:
        return os.path.exists(file) and bool(open_trace(file))
    except NotATrace:
        return False
