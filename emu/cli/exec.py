"""`emu exec`."""

import os
import sys
from contextlib import ExitStack
from typing import IO

import click

from emu import files, guests
from emu.cli import options
from emu.cli.gates import Gates, gate_option
from emu.cli.reporting import check_outputs, event_printer, print_report
from emu.session import Session
from emu.toolbox import split_spec


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="COMMAND...", nargs=-1, required=True)
@options.tools
@options.trace
@click.option(
    "--object",
    "objects",
    multiple=True,
    type=click.Path(),
    help="An object file that the command loads, for its inlined functions.",
)
@options.engine
@options.events
@options.json
@options.report
@gate_option
def command(
    words: tuple[str, ...],
    tools: tuple[str, ...],
    output: str | None,
    objects: tuple[str, ...],
    engine: str,
    events: bool,
    as_json: bool,
    report: str | None,
    gates: Gates,
) -> int:
    """Run a command, and answer its bpf() calls.

    \b
    Examples:
      emu exec -t coverage:lcov=bpf.lcov -o run.trace -- go test ./...
      emu exec -t inscount --require 'inscount.max<=250' -- ./tests
    """
    with ExitStack() as stack:
        inputs = [*words, *objects, *(split_spec(tool)[0] for tool in tools)]
        stack.enter_context(files.protecting(filter(os.path.isfile, inputs)))
        check_outputs([report, output])
        stack.enter_context(files.reserving(report))
        out = sys.stderr
        if report:
            out = stack.enter_context(files.open_output(report, private=output is not None))
        kernel = guests.load_kernel(os.path.basename(words[0]) or words[0])
        on_event = event_printer(sys.stderr) if events else None
        with Session(kernel, tools, engine, trace=output, on_event=on_event) as session:
            session.run_job(command=words, objects=objects)
        _print(session, out, as_json)
        gates.check(session.report())
    return gates.status(session.status)


def _print(session: Session, out: IO[str], as_json: bool) -> None:
    """Each program that ran, with what belongs to the whole command."""
    whole = session.report()
    programs = whole.pop("programs")
    whole.pop("return_names", None)
    for program in programs:
        print_report({**whole, **program} if as_json else program, {}, out, as_json)
    if not as_json:
        print_report({**whole, "returns": {}}, session.rendered(), out, as_json)
    elif not programs:
        print_report(whole, {}, out, as_json)
