"""`emu replay`."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import click

from emu import files
from emu.cli import options
from emu.cli.gates import Gates, gate_option
from emu.cli.progress import Progress
from emu.cli.reporting import check_outputs, event_printer, print_report
from emu.errors import UsageError
from emu.instrument.tracefile.chunks import TraceCut
from emu.instrument.tracefile.export import write_jsonl
from emu.instrument.tracefile.reader import TraceReader, open_trace
from emu.toolbox import split_spec

if TYPE_CHECKING:
    from emu.session import Session

Show = Callable[[Mapping[str, Any], Mapping[str, str]], None]  # a report, and its tools' text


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
@click.option(
    "--against",
    metavar="NEW",
    type=click.Path(),
    help="Give the saved inputs to another build; exit with status 3 if an answer changes.",
    **options.ONCE,
)
@gate_option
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
    against: str | None,
    gates: Gates,
) -> int:
    """Show a trace's saved results, or with -t run new tools over the saved run.

    \b
    Examples:
      emu replay run.trace
      emu replay -t coverage -t deadwrites run.trace
      emu replay -t itrace --only 412 --events run.trace
      emu replay --against new.bpf.o run.trace
    """
    if against and output:
        raise UsageError("--against saves no trace; save the new build's with `emu run -o`")
    if not (tools or against) and (only is not None or output is not None):
        flag = "--output" if only is None else "--only"
        raise UsageError(f"{flag} is for new tools; name one with -t")
    reader = open_trace(trace)
    with ExitStack() as stack:
        inputs = [trace, against or trace, *(split_spec(tool)[0] for tool in tools)]
        stack.enter_context(files.protecting(inputs))
        check_outputs([report, output])
        stack.enter_context(files.reserving(report))
        out = stack.enter_context(files.open_output(report, private=True)) if report else sys.stdout

        def show(report: Mapping[str, Any], rendered: Mapping[str, str]) -> None:
            print_report(report, rendered, out, as_json)
            gates.check(report)

        with suppress(TraceCut):  # what there is goes into the report all the same
            options = {"tools": tools, "engine": engine, "only": only, "program": prog}
            if against:
                status = _run_tools(reader, show, as_json, events, build=against, **options)
            elif tools:
                status = _run_tools(reader, show, as_json, events, trace=output, **options)
            else:
                status = _show_saved(reader, show, events, prog)
    reader.check_complete()
    return gates.status(status)


def _run_tools(trace: TraceReader, show: Show, as_json: bool, events: bool, /, **given: Any) -> int:
    start: Callable[..., Iterator[Session]]
    if "build" in given:  # imported here, since saved results need no guest
        from emu.replaying.against import compare as start
    else:
        from emu.replaying.session import replay as start
    status, progress = 0, Progress(shares_output=events)
    on_event = event_printer(sys.stdout) if events else None
    sessions = start(trace, on_event=on_event, progress=progress, **given)
    while True:
        with progress.showing(trace.path):
            session = next(sessions, None)
        if session is None:
            return status
        show(session.report(), {} if as_json else session.rendered())
        status = status or session.status


def _show_saved(trace: TraceReader, show: Show, events: bool, program: str | None) -> int:
    runs = trace.select_runs(program)
    waiting = deque(runs)

    def report_before(index: int) -> None:
        while waiting and waiting[0].index < index:
            if (run := waiting.popleft()).report:
                show(run.report, run.rendered)

    with suppress(TraceCut):
        for index, item in trace.batches() if events else ():
            report_before(index)
            if waiting and waiting[0].index == index:
                write_jsonl(item, sys.stdout)
    report_before(len(trace.runs))
    return next((run.status for run in runs if run.status), 0)
