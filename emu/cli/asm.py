"""`emu asm`."""

import re
import sys

import click

from emu import files, guests
from emu.cli import viewing
from emu.errors import InputError

MAX_SOURCE_BYTES = 128 << 20

_ISA_DIRECTIVE = re.compile(r"^[ \t]*\.isa\b", re.MULTILINE | re.IGNORECASE)
_BYTES_A_LINE = 8


@click.command("asm")
@click.argument("path", metavar="FILE", type=click.Path())
@click.option("--isa", metavar="ISA", help="Default: what an .isa directive says, or else ebpf.")
@click.option("--hex", "as_hex", is_flag=True, help="Write hex text; the default on a terminal.")
@viewing.output_option
def command(path: str, isa: str | None, as_hex: bool, output: str | None) -> None:
    """Assemble eBPF or Apple GPU code. FILE may be - for standard input.

    \b
    Examples:
      emu asm filter.s -o filter.bin
      emu dis --clean filter.bin | emu asm - --hex
      emu asm --isa m4 shader.s -o shader.bin
    """
    name, path = ("<stdin>", "/dev/stdin") if path == "-" else (path, path)
    data = files.read_bytes(path, MAX_SOURCE_BYTES)
    if b"\0" in data:
        raise InputError(f"{name}: is not UTF-8 text; to read machine code, use emu dis")
    text = data.decode("utf-8-sig", "replace")
    isa = isa and guests.canonical_isa(isa)
    frontend = guests.frontend_for(isa or ("agx" if _ISA_DIRECTIVE.search(text) else "ebpf"))
    code = frontend.assemble(text, name, isa)
    if not code:
        raise InputError(f"{name}: has no instructions")
    if as_hex or (output is None and sys.stdout.isatty()):
        rows = (code[at : at + _BYTES_A_LINE] for at in range(0, len(code), _BYTES_A_LINE))
        code = "".join(f"{row.hex(' ')}\n" for row in rows).encode()
    if output is None or output == "-":
        sys.stdout.buffer.write(code)
    else:
        with files.protecting([path]), files.open_output(output, "wb") as out:
            out.write(code)
