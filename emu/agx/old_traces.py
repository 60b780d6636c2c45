"""Loading a shader from a trace of emu 0.1.0, with its spellings and its rules for lengths."""

import re

from emu.agx import frontend
from emu.agx.encodings import lengths
from emu.agx.encodings.stream import cut
from emu.agx.program import ShaderProgram
from emu.errors import InputError

_ASSEMBLED_SHORTER = re.compile(r"(?im)^[^;#/\n]*(fmul\.persp|cube\.face)(?!/8)")
# What the assembler took then. A walk computes nothing, so only lengths and registers matter.
_RESPELLED = {r"(\bsel\S* +flag\d *, *)!": r"\1"}
_RESPELLED_ON_APPLE9 = _RESPELLED | {
    "apple9-mesa": "apple9",
    "minmax64": "cmpxchg",
    r"(\b(?:simd|quad)\.\w+ .*), *mode=\w+": r"\1",
}


def load(data: bytes, name: str, isa: str) -> ShaderProgram:
    """Its `apple9-mesa` was today's rule."""
    source = saved = frontend.text_of(data)
    for old, new in (_RESPELLED if isa == "apple10" else _RESPELLED_ON_APPLE9).items():
        source = re.sub(old, new, source, flags=re.IGNORECASE)
    encoding = isa.removesuffix("-mesa")
    program = frontend.load(data if source == saved else source.encode(), name, encoding)
    if isa == "apple9":
        _check_lengths(program, source)
    return program


def _check_lengths(program: ShaderProgram, source: str) -> None:
    """`apple9` took two instructions as 2 bytes shorter, wherever that reached the code's end."""
    codes = (b"".join(framing.raws) for framing in {one.framing for one in program.routines})
    cuts = ((cut(code, _shorter), cut(code, lengths.apple9)) for code in codes)
    if _ASSEMBLED_SHORTER.search(source) or any(old != new and not old[1] for old, new in cuts):
        raise InputError(
            f"{program.image.name}: the saved run took wrong lengths for fmul.persp or cube.face, "
            "so it cannot be repeated; run the shader again. "
            "The saved results and events still open without -t"
        )


def _shorter(code: bytes, at: int) -> int | None:
    size = lengths.apple9(code, at)
    is_multiply = size == 8 and code[at] & 7 == 1 and code[at + 2] & 7 == 7 and not code[at + 4] & 3
    return 6 if is_multiply else 10 if code[at] == 0x17 and code[at + 1] & 7 == 1 else size
