"""`emu info`."""

import click

from emu.cli import options, viewing
from emu.terminal import json_line
from emu.views.text import sections


@click.command("info")
@viewing.paths_argument
@options.isa
@click.option("--json", "as_json", is_flag=True, help="A line of JSON for each file.")
@viewing.output_option
def command(paths: tuple[str, ...], isa: str | None, as_json: bool, output: str | None) -> None:
    """Show what a file holds: programs, maps, globals, sections, symbols.

    \b
    Examples:
      emu info firewall.o
      emu info --json firewall.o shader.metallib
    """
    with viewing.viewing(paths, output) as out:
        for number, path in enumerate(paths):
            program = viewing.load(path, isa)
            data = {"file": path, "isa": program.image.isa, **program.describe()}
            text = json_line(data) if as_json else "\n" * bool(number) + "\n\n".join(sections(data))
            print(text, file=out)
