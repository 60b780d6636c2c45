"""`emu cfg`."""

import os

import click

from emu.cli import options, viewing
from emu.errors import InputError, UsageError
from emu.instrument.guest import Program
from emu.terminal import json_line
from emu.views import dot, graphs, svg
from emu.views.counts import Counts, FlowCounter, total

_FORMATS = ("dot", "json", "svg")


@click.command("cfg")
@click.argument("paths", nargs=-1, metavar="[FILE]...", type=click.Path())
@viewing.function_option
@options.isa
@click.option(
    "--format",
    "form",
    type=click.Choice(_FORMATS, case_sensitive=False),
    help="Default: the output's suffix, or else dot.",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--trace", type=click.Path(), help="Add a saved run's counts, as heat.")
@click.option("--compact", is_flag=True, help="Leave the code out of the boxes.")
@viewing.output_option
def command(
    paths: tuple[str, ...],
    name: str | None,
    isa: str | None,
    form: str | None,
    as_json: bool,
    trace: str | None,
    compact: bool,
    output: str | None,
) -> None:
    """Draw control-flow graphs. With --trace, FILE defaults to the program that was run.

    \b
    Examples:
      emu cfg firewall.o --function filter -o filter.svg
      emu cfg firewall.o | dot -Tpdf -o firewall.pdf
      emu cfg --trace run.trace -o heat.svg
    """
    if not paths and not trace:
        raise UsageError("name a file, or give --trace")
    form = form or ("json" if as_json else _format_of(output))
    with viewing.viewing([*paths, *filter(None, [trace])], output, private=bool(trace)) as out:
        programs = [viewing.load(path, isa) for path in paths]
        counts: list[Counts | None] = [None] * len(programs)
        if trace:
            ran, counters = _replay(trace)
            programs = programs or [ran]
            counts = [_counts(program, ran, counters, trace) for program in programs]
        shown = list(zip(programs, viewing.select(programs, name), counts, strict=True))
        if form == "json":
            for program, routines, found in shown:
                data = [graphs.as_data(routine, found) for routine in routines]
                image = program.image
                print(json_line({"file": image.name, "isa": image.isa, "routines": data}), file=out)
            return
        pictures = (graphs.picture(r, found, compact) for _, some, found in shown for r in some)
        lines = [svg.render(pictures)] if form == "svg" else dot.render(pictures)
        viewing.write_lines(lines, out)


def _format_of(output: str | None) -> str:
    suffix = os.path.splitext(output or "")[1][1:].lower()
    if suffix in ("png", "pdf", "jpg"):
        raise UsageError(f"{output}: write .svg, or pipe the graph to `dot -T{suffix}`")
    return suffix if suffix in _FORMATS else "dot"


def _replay(trace: str) -> tuple[Program, list[FlowCounter]]:
    from emu.replaying.session import replay

    counters: list[FlowCounter] = []

    def fresh_tools() -> list[FlowCounter]:
        counters.append(FlowCounter())
        return counters[-1:]

    with viewing.collecting(True):
        programs = [session.program for session in replay(trace, fresh_tools)]
    if not programs:
        raise InputError(f"{trace}: holds no run")
    return programs[0], counters


def _counts(program: Program, ran: Program, counters: list[FlowCounter], trace: str) -> Counts:
    is_main = program.data == ran.data
    counts = total(counters, program.image, is_main)
    if not is_main and not counts.executed:
        raise UsageError(
            f"{program.image.name}: is not the build that {trace} ran; "
            "leave the file out to draw the one in the trace"
        )
    return counts
