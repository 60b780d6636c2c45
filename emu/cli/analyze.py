"""`emu analyze`."""

from collections.abc import Iterator, Sequence

import click

from emu.cli import options, viewing
from emu.instrument.guest import Program
from emu.instrument.image import Routine
from emu.terminal import json_line
from emu.views import analysis
from emu.views.text import Data, Palette, one_line, records


@click.command("analyze")
@viewing.paths_argument
@viewing.function_option
@options.isa
@click.option("--summary", is_flag=True, help="One row for each function, and no more.")
@click.option("--def-use", is_flag=True, help="Add the writes that each read can see.")
@click.option("--json", "as_json", is_flag=True, help="A line of JSON for each file.")
@viewing.colour_option
@viewing.output_option
def command(
    paths: tuple[str, ...],
    name: str | None,
    isa: str | None,
    summary: bool,
    def_use: bool,
    as_json: bool,
    colour: str,
    output: str | None,
) -> None:
    """Find dominators, loops, live registers, pressure, dead writes and conditionals.

    \b
    Examples:
      emu analyze firewall.o
      emu analyze --json --function filter firewall.o
      emu analyze --summary /bin/ls
    """
    palette = viewing.palette(colour, output)
    with viewing.viewing(paths, output) as out:
        programs = [viewing.load(path, isa) for path in paths]
        for program, routines in zip(programs, viewing.select(programs, name), strict=True):
            details = [] if summary else _details(program, routines, def_use or as_json)
            if as_json:
                print(json_line(_as_data(program, routines, details)), file=out)
            else:
                viewing.write_lines(_as_text(program, routines, details, palette), out)


def _details(program: Program, routines: Sequence[Routine], with_def_use: bool) -> list[Data]:
    of_guest = program.analyses()
    return [analysis.details(r, with_def_use) | of_guest.get(r.name, {}) for r in routines]


def _as_data(program: Program, routines: Sequence[Routine], details: list[Data]) -> Data:
    rows = [{"name": r.name, "pc": r.pc, "summary": analysis.summary(r)} for r in routines]
    for row, more in zip(rows, details, strict=False):
        row |= more
    return {"file": program.image.name, "isa": program.image.isa, "routines": rows}


def _as_text(
    program: Program, routines: Sequence[Routine], details: list[Data], palette: Palette
) -> Iterator[str]:
    yield palette.label(f"{one_line(program.image.name)} ({program.image.isa})")
    yield records([{"function": r.name, **analysis.summary(r)} for r in routines])
    if unknown := sum(not ins.known for routine in routines for ins in routine.instructions):
        yield f"Instructions of unknown effect: {unknown:,}. True pressure may be higher."
    for routine, data in zip(routines, details, strict=False):
        yield ""
        yield from analysis.as_text(routine, data, palette)
