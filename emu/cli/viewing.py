"""What the commands that show a file have in common."""

import gc
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO

import click

from emu import files, guests
from emu.errors import UsageError, unknown_name
from emu.instrument.guest import Program
from emu.instrument.image import Routine
from emu.views.text import Palette, coloured_palette, one_line

_LINES_A_WRITE = 4096

paths_argument = click.argument(
    "paths", nargs=-1, required=True, metavar="FILE...", type=click.Path()
)
function_option = click.option(
    "-f", "--function", "--prog", "name", metavar="NAME", help="One function, or one section's."
)
output_option = click.option(
    "-o", "--output", type=click.Path(), help="Write to a file rather than standard output."
)
colour_option = click.option(
    "--color",
    "colour",
    type=click.Choice(("auto", "always", "never"), case_sensitive=False),
    default="auto",
    help="By default, on a terminal unless NO_COLOR is set.",
)


def load(path: str, isa: str | None) -> Program:
    program = guests.load(path, isa)
    for note in program.notes:
        print(one_line(f"emu: {path}: {note}"), file=sys.stderr)
    return program


def named(program: Program, name: str | None) -> Sequence[Routine]:
    """The routines that have this name, or else those in the section that has it."""
    image = program.image
    if name is None:
        return image.routines
    spans = [range(s.pc, s.pc + s.size) for s in image.sections if s.name == name]
    found = [r for r in image.routines if name == r.name or name in r.aliases]
    return [each for r in found for each in (*r.implementations, r)] or [
        routine for routine in image.routines if any(routine.pc in span for span in spans)
    ]


def select(programs: Sequence[Program], name: str | None) -> list[Sequence[Routine]]:
    """Each program's routines of that name. At least one must have some."""
    selected = [named(program, name) for program in programs]
    if name is not None and not any(selected):
        choices = {routine.name for program in programs for routine in program.image.routines}
        raise UsageError(unknown_name("function", name, choices))
    return selected


def palette(colour: str, output: str | None) -> Palette:
    on_terminal = output in (None, "-") and sys.stdout.isatty()
    wanted = on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return coloured_palette() if colour == "always" or (colour == "auto" and wanted) else Palette()


@contextmanager
def collecting(enabled: bool) -> Iterator[None]:
    """Turn Python's cycle collector on or off for a block."""
    was_enabled = gc.isenabled()
    (gc.enable if enabled else gc.disable)()
    try:
        yield
    finally:
        if not enabled:  # make what it built old, which spares a look at all of it
            gc.freeze()
            gc.unfreeze()
        (gc.enable if was_enabled else gc.disable)()


@contextmanager
def viewing(
    inputs: Iterable[str], output: str | None, *, private: bool = False
) -> Iterator[IO[str]]:
    """Gives the stream to write to."""
    # A view keeps nearly all that it allocates, so looking for cycles would only cost time.
    with collecting(False):
        if output is None or output == "-":
            yield sys.stdout
        else:
            with files.protecting(inputs), files.open_output(output, private=private) as out:
                yield out


def write_lines(lines: Iterable[str], out: IO[str]) -> None:
    remaining = iter(lines)
    while batch := list(islice(remaining, _LINES_A_WRITE)):
        out.write("\n".join(batch) + "\n")
