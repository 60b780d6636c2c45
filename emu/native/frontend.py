"""The way in for Linux programs. Importing it is cheap."""

import os

from emu.errors import InputError, UsageError, naming
from emu.files import read_bytes
from emu.instrument.guest import Program
from emu.loaders.scripts import MAX_SCRIPTS, interpreter_line

_NOT_OURS = (b"\xf7\0", b"\0\xf7")  # e_machine of an eBPF object, in either byte order


def recognises(data: bytes, name: str) -> bool:
    """Scripts and any ELF file but eBPF's, so that `load` can say what is wrong with them."""
    return data.startswith((b"\x7fELF", b"#!")) and data[18:20] not in _NOT_OURS


def load(data: bytes, name: str, isa: str | None) -> Program:
    from emu.native.program import NativeProgram

    path, script = name, [os.fsencode(name)]
    for _ in range(MAX_SCRIPTS + 1):
        if not data.startswith(b"#!"):
            return NativeProgram(data, path, isa, script if len(script) > 1 else ())
        if not (line := interpreter_line(data)):
            raise InputError(f"{path}: its #! line names no interpreter")
        if line[-1].endswith(b"\r"):
            raise InputError(f"{path}: its #! line ends as on Windows, which Linux does not accept")
        with naming(f"{path}: its interpreter"):
            path, script = os.fsdecode(line[0]), [*line, *script]
            data = read_bytes(path)
    raise InputError(f"{name}: has over {MAX_SCRIPTS} scripts as interpreters, one of another")


def assemble(text: str, name: str, isa: str | None) -> bytes:
    raise UsageError(f"{name}: emu has no assembler for {isa or 'native code'}; use as or clang")
