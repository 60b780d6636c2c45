"""Apple GPU shaders as a guest."""

from emu.errors import InputError
from emu.instrument.guest import Program

_CONTAINER_MAGICS = (b"\xcb\xfe\xba\xbe", b"\xbe\xba\xfe\xcb", b"\xcf\xfa\xed\xfe", b"MTLB")


def recognises(data: bytes, name: str) -> bool:
    return data.startswith(_CONTAINER_MAGICS)


def load(data: bytes, name: str, isa: str | None) -> Program:
    raise InputError(f"{name}: Apple GPU code cannot be loaded yet")


def assemble(text: str, name: str, isa: str | None) -> bytes:
    raise InputError(f"{name}: Apple GPU code cannot be assembled yet")
