"""The way in for Linux programs. Importing it is cheap."""

from emu.errors import InputError, UsageError
from emu.instrument.guest import Program

_NOT_OURS = (b"\xf7\0", b"\0\xf7")  # e_machine of an eBPF object, in either byte order
_LONGEST_SHEBANG = 256


def recognises(data: bytes, name: str) -> bool:
    """Scripts and any ELF file but eBPF's, so that `load` can say what is wrong with them."""
    return data.startswith((b"\x7fELF", b"#!")) and data[18:20] not in _NOT_OURS


def load(data: bytes, name: str, isa: str | None) -> Program:
    from emu.native.program import NativeProgram

    if data.startswith(b"#!"):
        interpreter = data[2:_LONGEST_SHEBANG].partition(b"\n")[0].decode(errors="replace").split()
        command = " ".join([*(word for word in interpreter if not word.endswith("/env")), name])
        raise InputError(f"{name}: is a script; run its interpreter, as in: emu run -- {command}")
    return NativeProgram(data, name, isa)


def assemble(text: str, name: str, isa: str | None) -> bytes:
    raise UsageError(f"{name}: emu has no assembler for {isa or 'native code'}; use as or clang")
