"""`emu dis`."""

from collections.abc import Iterable, Iterator

import click

from emu.cli import options, viewing
from emu.terminal import json_line
from emu.views import listing
from emu.views.text import Data, one_line, sections


@click.command("dis")
@viewing.paths_argument
@viewing.function_option
@options.isa
@click.option("--raw", is_flag=True, help="Decode-level text, laid out as llvm-objdump does it.")
@click.option("--clean", is_flag=True, help="No bytes or comments: what `emu asm` reads.")
@click.option("--no-comments", is_flag=True, help="Leave out what each instruction does.")
@click.option("--no-source", is_flag=True, help="Leave out source lines.")
@click.option("--summary", is_flag=True, help="The instruction mix alone.")
@click.option("--json", "as_json", is_flag=True, help="A line of JSON for each instruction.")
@viewing.colour_option
@viewing.output_option
def command(
    paths: tuple[str, ...],
    name: str | None,
    isa: str | None,
    raw: bool,
    clean: bool,
    no_comments: bool,
    no_source: bool,
    summary: bool,
    as_json: bool,
    colour: str,
    output: str | None,
) -> None:
    """Disassemble eBPF, Apple GPU or native code.

    \b
    Examples:
      emu dis firewall.o --function filter
      emu dis --clean firewall.o > firewall.s
      emu dis --summary --isa m4 shader.bin
    """
    palette = viewing.palette(colour, output)
    with viewing.viewing(paths, output) as out:
        programs = [viewing.load(path, isa) for path in paths]
        for program, routines in zip(programs, viewing.select(programs, name), strict=True):
            origin = {"file": program.image.name} if len(paths) > 1 else {}
            if origin and not as_json:
                print(palette.faint(f"; {one_line(program.image.name)}"), file=out)
            lines: Iterable[str]
            if summary:
                mix = listing.instruction_mix(routines)
                lines = [json_line(origin | mix) if as_json else "\n\n".join(_mix_tables(mix))]
            elif as_json:
                lines = listing.json_lines(routines, raw, origin)
            elif raw and clean:
                lines = (text for routine in routines for _, _, text in program.raw_rows(routine))
            elif raw:
                lines = listing.raw(program, routines)
            elif clean:
                lines = listing.clean(program, routines, palette)
            else:
                columns = listing.Columns(not no_comments, not no_source)
                lines = listing.annotated(routines, palette, columns)
            viewing.write_lines(lines, out)


def _mix_tables(mix: Data) -> Iterator[str]:
    def rows(heading: str, counts: dict[str, int]) -> list[Data]:
        return [
            {heading: key, "count": count, "share": f"{count / mix['instructions']:6.1%}"}
            for key, count in counts.items()
        ]

    classes, mnemonics = rows("class", mix["classes"]), rows("mnemonic", mix["mnemonics"])
    return sections(mix | {"classes": classes, "mnemonics": mnemonics})
