"""`emu trace info` and `emu trace export`."""

import sys
from contextlib import ExitStack
from typing import Any

import click

from emu import files
from emu.cli.progress import Progress
from emu.errors import Error, UsageError, unknown_name
from emu.instrument.table import table
from emu.instrument.tracefile.chunks import TraceCut
from emu.instrument.tracefile.export import write_jsonl
from emu.instrument.tracefile.reader import open_trace
from emu.terminal import json_line, printable

_GUEST = "guest"  # the `tool` of what the guest itself sends out


@click.group("trace")
def command() -> None:
    """Look into a trace that `emu run -o` saved.

    \b
    Examples:
      emu trace info run.trace
      emu trace export run.trace --format perfetto -o run.json
    """


@command.command()
@click.argument("trace", type=click.Path())
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON.")
def info(trace: str, as_json: bool) -> None:
    """Check a trace, and list its runs, tools and events.

    \b
    Example:
      emu trace info run.trace
    """
    reader = open_trace(trace)
    with Progress().showing(trace):
        found = reader.info()
    print(json_line(found) if as_json else printable(_as_text(trace, found)))
    reader.check_complete()


@command.command()
@click.argument("trace", type=click.Path())
@click.option(
    "--format",
    "form",
    type=click.Choice(("jsonl", "perfetto"), case_sensitive=False),
    default="jsonl",
    help="jsonl (default): a line for each event. perfetto: a timeline for ui.perfetto.dev.",
)
@click.option("--tool", metavar="NAME", help="Only this tool's events.")
@click.option("--kind", metavar="KIND", help="Only events of this kind.")
@click.option("-o", "--output", type=click.Path(), help="Write to a file.")
def export(trace: str, form: str, tool: str | None, kind: str | None, output: str | None) -> None:
    """Write a trace's events as JSON.

    \b
    Examples:
      emu trace export run.trace --tool memtrace | jq .address
      emu trace export run.trace --format perfetto -o run.json
    """
    reader = open_trace(trace)
    if tool not in (None, _GUEST):
        names = {name for run in reader.runs for name in run.tools}
        if tool not in names:
            raise UsageError(unknown_name("saved tool", tool, names))
    failure: Error | None = None
    with ExitStack() as stack:
        stack.enter_context(files.protecting([trace]))
        out = stack.enter_context(files.open_output(output, private=True)) if output else sys.stdout
        stack.enter_context(Progress(shares_output=not output).showing(trace))
        if form == "perfetto":
            from emu.replaying.timeline import write_perfetto

            failure = write_perfetto(reader, out, tool, kind)
        else:
            try:
                for _, item in reader.batches(tool, kind):
                    write_jsonl(item, out)
            except TraceCut as cut:  # what there is is worth keeping
                failure = cut
    if failure:
        raise failure


def _as_text(path: str, found: dict[str, Any]) -> str:
    state = "complete" if found["complete"] else "cut short"
    lines = [
        f"{path}: version {found['version']}, {state}, {found['bytes']:,} bytes, "
        f"{found['events']:,} events"
    ]
    for run in found["runs"]:
        count = f"{run['invocations']:,} invocation{'' if run['invocations'] == 1 else 's'}"
        lines.append(f"{run['program'] or 'a run'} of {run['file']}: {count}")
        lines.append(f"  tools: {', '.join(run['tools']) or 'none'}")
        if run["changed_by"]:
            lines.append(f"  changed by: {', '.join(run['changed_by'])}")
        if run["fault"]:
            lines.append(f"  fault: {run['fault'].splitlines()[0]}")
        rows = [(tool, *item) for tool, kinds in run["events"].items() for item in kinds.items()]
        if rows:
            lines += (f"  {line}" for line in table(("tool", "kind", "events"), rows).split("\n"))
    return "\n".join(lines)
