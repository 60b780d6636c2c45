"""Apple GPU shaders as a guest."""

import re

from emu.agx.encodings import stream
from emu.agx.encodings.assembler import assemble as assemble
from emu.agx.encodings.stream import best_fit, encoding_for, is_plausible, older_refusal
from emu.agx.program import ShaderProgram
from emu.errors import InputError, UsageError, naming
from emu.loaders.hex.text import looks_like_hex, parse_hex
from emu.loaders.metal import archive as metal

MAX_CODE_BYTES = 16 << 20

_DIRECTIVE = re.compile(
    r"^[ \t]*\.isa[ \t]+(apple[\w-]+|m\d|a1\d\w*)", re.MULTILINE | re.IGNORECASE
)
_CONTROL_CHARACTERS = re.compile(r"[\0-\x08\x0e-\x1f]")
_TWO_WORDS = re.compile(r"\b(?:(?:0x)?[0-9a-f]{8}\b[\s,]*){2}", re.IGNORECASE)
_ASSEMBLY_SUFFIXES = (".s", ".asm", ".agx")
_OLDER_GPUS = ("g13", "g14")
_GPU_ENCODINGS = dict.fromkeys(("g15g", "g15s", "g16p"), "apple9")


def recognises(data: bytes, name: str) -> bool:
    if metal.is_container(data) or _DIRECTIVE.search(text := text_of(data)):
        return True

    try:
        code = _from_hex(text, []) if looks_like_hex(text.encode()) else data
    except InputError:
        return True  # so that `load` says what is wrong with the hex
    return is_plausible(code) or stream.stops_framing(code)


def load(data: bytes, name: str, isa: str | None) -> ShaderProgram:

    chosen, notes = encoding_for(isa), []
    if isa in ("a19", "a19pro"):
        notes.append("that A19 uses apple10, the encoding of M5, is unconfirmed")
    if metal.is_container(data):
        stages, chosen = _from_archive(data, name, chosen, notes)
    else:
        code, chosen = _from_stream(data, name, chosen, notes)
        stages = [metal.Stage("main", code, ())]
    code = b"".join(stage.code for stage in stages)
    if not code:
        raise InputError(f"{name}: holds no code")
    if len(code) > MAX_CODE_BYTES:
        raise InputError(f"{name}: has more than the limit of {MAX_CODE_BYTES >> 20} MiB of code")
    if chosen is None:
        encoding = stream.detect(code, name)
        notes.append(f"read as {encoding.name} ({encoding.chips}), which its bytes fit best")
    else:
        stream.refuse_older(code, name)
        encoding = stream.encoding_named(chosen)
    return ShaderProgram(data, name, stages, encoding, notes)


def text_of(data: bytes) -> str:
    """The file as text, or nothing if it is binary."""
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return "" if _CONTROL_CHARACTERS.search(text) else text


def _from_stream(
    data: bytes, name: str, chosen: str | None, notes: list[str]
) -> tuple[bytes, str | None]:
    """The code in a file of bytes, hex or assembly, and its encoding if that is settled."""

    text = text_of(data)
    if directive := _DIRECTIVE.search(text):
        return assemble(text, name, chosen), chosen or encoding_for(directive[1].lower())
    if looks_like_hex(text.encode()):
        with naming(name):
            return _from_hex(text, notes), chosen
    if text and name.lower().endswith(_ASSEMBLY_SUFFIXES):
        return assemble(text, name, chosen), chosen
    return data, chosen


def _from_hex(text: str, notes: list[str]) -> bytes:
    """Debuggers print memory as 32-bit words, which look just like bytes in groups of four."""

    code = parse_hex(text)
    if _TWO_WORDS.search(text) and not is_plausible(code):
        swapped = b"".join(code[at : at + 4][::-1] for at in range(0, len(code), 4))
        if is_plausible(swapped):
            notes.append("read the hex as little-endian 32-bit words, since only that gives code")
            return swapped
    return code


def _from_archive(
    data: bytes, name: str, chosen: str | None, notes: list[str]
) -> tuple[list[metal.Stage], str | None]:
    """The stages for one GPU, and their encoding if the archive's name for that GPU settles it."""

    slices = metal.read_archive(data, name)
    readable = [one for one in slices if not one.gpu.startswith(_OLDER_GPUS)]
    if not readable:
        raise InputError(f"{name}: {older_refusal(f'its code for {slices[0].gpu}')}")
    taken = _slice_for(chosen, readable) if chosen else readable[0]
    if taken is None:
        raise UsageError(f"{name}: holds code for {readable[0].gpu}, which is not {chosen}")
    if len(slices) > 1:
        notes.append(f"holds code for {', '.join(one.gpu for one in slices)}; took {taken.gpu}")
    if not chosen and (chosen := _GPU_ENCODINGS.get(taken.gpu)):
        notes.append(f"read as {chosen}, the encoding of {taken.gpu}")
    return taken.stages, chosen


def _slice_for(chosen: str, slices: list[metal.GpuCode]) -> metal.GpuCode | None:
    """The first in that encoding, by its GPU's name or else its bytes, or one that may be."""

    for one in slices:
        code = b"".join(stage.code for stage in one.stages)
        if (_GPU_ENCODINGS.get(one.gpu) or best_fit(code)) == chosen:
            return one
    return next((one for one in slices if one.gpu not in _GPU_ENCODINGS), None)
