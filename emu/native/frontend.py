"""The way in for Linux programs. Importing it is cheap."""

from emu.errors import UsageError
from emu.instrument.guest import Program

_NOT_OURS = (b"\xf7\0", b"\0\xf7")  # e_machine of an eBPF object, in either byte order


def recognises(data: bytes, name: str) -> bool:
    """Any ELF file but eBPF's, so that `load` can say what is wrong with another machine's."""
    return data.startswith(b"\x7fELF") and data[18:20] not in _NOT_OURS


def load(data: bytes, name: str, isa: str | None) -> Program:
    from emu.native.program import NativeProgram

    return NativeProgram(data, name, isa)


def assemble(text: str, name: str, isa: str | None) -> bytes:
    raise UsageError(f"{name}: emu has no assembler for {isa or 'native code'}; use as or clang")
