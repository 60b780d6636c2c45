"""`emu diff`."""

import os

import click

from emu.cli import viewing
from emu.errors import UsageError
from emu.terminal import json_line
from emu.views import comparison
from emu.views.text import one_line


@click.command("diff")
@click.argument("paths", nargs=-1, required=True, metavar="A B [C]...", type=click.Path())
@viewing.function_option
@click.option(
    "--isa", "isas", multiple=True, metavar="ISA", help="For raw streams: once, or once a file."
)
@click.option("--summary", is_flag=True, help="Leave out the aligned listings.")
@click.option("--full", is_flag=True, help="Show unchanged instructions and mnemonics too.")
@click.option("--json", "as_json", is_flag=True, help="One line of JSON.")
@viewing.colour_option
@viewing.output_option
def command(
    paths: tuple[str, ...],
    name: str | None,
    isas: tuple[str, ...],
    summary: bool,
    full: bool,
    as_json: bool,
    colour: str,
    output: str | None,
) -> None:
    """Compare builds function by function, each against the first.

    \b
    Examples:
      emu diff before.o after.o
      emu diff --isa m4 --isa m5 kernel-m4.bin kernel-m5.bin
    """
    if len(paths) < 2:
        raise UsageError("diff needs two files or more")
    if len(isas) not in (0, 1, len(paths)):
        raise UsageError(f"give --isa once, or once for each of the {len(paths)} files")
    each = isas if len(isas) > 1 else [isas[0] if isas else None] * len(paths)
    with viewing.viewing(paths, output) as out:
        programs = [viewing.load(path, isa) for path, isa in zip(paths, each, strict=True)]
        functions = comparison.compare(viewing.select(programs, name), not summary)
        names = [program.image.isa for program in programs]
        if as_json:
            print(json_line({"files": paths, "isas": names, "functions": [*functions]}), file=out)
            return
        headings, palette = _headings(paths, names), viewing.palette(colour, output)
        for function in functions:
            viewing.write_lines(comparison.as_text(function, headings, palette, full), out)


def _headings(paths: tuple[str, ...], isas: list[str]) -> list[str]:
    short = [os.path.basename(path) for path in paths]
    names = short if len(set(short)) == len(set(paths)) else paths
    return [
        one_line(f"{name} ({isa})" if len(set(isas)) > 1 else name)
        for name, isa in zip(names, isas, strict=True)
    ]
