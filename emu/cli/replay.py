"""`emu replay`."""

import sys
from collections import deque
from contextlib import ExitStack, suppress
from typing import IO, Any

import click

from emu import files
from emu.cli import options
from emu.cli.progress import Progress
from emu.cli.reporting import check_outputs, event_printer, print_report, print_session
from emu.errors import UsageError
from emu.instrument.tracefile.chunks import TraceCut
from emu.instrument.tracefile.export import write_jsonl
from emu.instrument.tracefile.reader import TraceReader, open_trace
from emu.toolbox import split_spec


@click.command("replay")
@click.argument("trace", type=click.Path())
@options.tools
@click.option(
    "--only", type=options.Number(0), help="Let the tools watch invocation N alone, from 0."
)
@click.option("--prog", metavar="NAME", help="One program's run; default: each in turn.")
@options.engine
@click.option("-o", "--output", metavar="TRACE", type=click.Path(), help="Save a new trace.")
@options.events
@options.json
@options.report
def command(
    trace: str,
    tools: tuple[str, ...],
    only: int | None,
    prog: str | None,
    engine: str,
    output: str | None,
    events: bool,
    as_json: bool,
    report: str | None,
) -> int:
    """Show a trace's saved results, or with -t run new tools over the saved run.

    \b
    Examples:
      emu replay run.trace
      emu replay -t coverage -t deadwrites run.trace
      emu replay -t itrace --only 412 --events run.trace
    """
    if not tools and (only is not None or output is not None):
        flag = "--output" if only is None else "--only"
        raise UsageError(f"{flag} is for new tools; name one with -t")
    reader = open_trace(trace)
    with ExitStack() as stack:
        stack.enter_context(files.protecting([trace, *(split_spec(tool)[0] for tool in tools)]))
        check_outputs([report, output])
        stack.enter_context(files.reserving(report))
        out = stack.enter_context(files.open_output(report, private=True)) if report else sys.stdout
        with suppress(TraceCut):  # what there is goes into the report all the same
            if tools:
                options = {"engine": engine, "only": only, "program": prog, "trace": output}
                status = _run_tools(reader, out, as_json, events, tools=tools, **options)
            else:
                status = _show_saved(reader, out, as_json, events, prog)
    reader.check_complete()
    return status


def _run_tools(
    trace: TraceReader, out: IO[str], as_json: bool, events: bool, /, **given: Any
) -> int:
    from emu.replaying.session import replay  # saved results need no guest

    status, progress = 0, Progress(shares_output=events)
    on_event = event_printer(sys.stdout) if events else None
    sessions = replay(trace, on_event=on_event, progress=progress, **given)
    while True:
        with progress.showing(trace.path):
            session = next(sessions, None)
        if session is None:
            return status
        print_session(session, out, as_json)
        status = status or session.status


def _show_saved(
    trace: TraceReader, out: IO[str], as_json: bool, events: bool, program: str | None
) -> int:
    runs = trace.select_runs(program)
    waiting = deque(runs)

    def report_before(index: int) -> None:
        while waiting and waiting[0].index < index:
            if (run := waiting.popleft()).report:
                print_report(run.report, run.rendered, out, as_json)

    with suppress(TraceCut):
        for index, item in trace.batches() if events else ():
            report_before(index)
            if waiting and waiting[0].index == index:
                write_jsonl(item, sys.stdout)
    report_before(len(trace.runs))
    return next((run.status for run in runs if run.status), 0)
