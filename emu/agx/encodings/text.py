"""How an instruction is spelled.

`{m:...}` holds the bits that the operands do not explain, set where they differ from what the
assembler would choose.
"""

from collections.abc import Iterable

from emu.agx.encodings.forms import Decoded, Encoding
from emu.agx.encodings.meanings import Kind
from emu.agx.encodings.operands import Role
from emu.agx.encodings.values import ABSENT, Value

_DATA = Kind.DATA  # looking a member up costs as much as spelling an operand


def spell(decoded: Decoded, with_size: bool = False) -> str:
    form = decoded.form
    if form.kind is _DATA:
        raw = decoded.word.to_bytes(form.size, "little")
        return ".byte " + ", ".join(f"{byte:#04x}" for byte in raw)
    name = form.sized_name if with_size else form.mnemonic
    return _line(name, decoded.values, decoded.unexplained())


def spell_exactly(decoded: Decoded, encoding: Encoding, label: str | None = None) -> str:
    """Text that assembles to the same bytes. It names the size only if the assembler needs it."""
    form = decoded.form
    if form.kind is _DATA:
        return spell(decoded)
    values = [value for value in decoded.values if value is not ABSENT]
    for size in (None, form.size):
        choice = encoding.encode(form.mnemonic, values, size)
        if choice and choice[0].size == form.size:
            if label is not None and Role.TARGET in form.place_of:
                values[form.place_of[Role.TARGET]] = Value(label)
            name = form.sized_name if size else form.mnemonic
            return _line(name, values, decoded.word ^ choice[1])
    return _line(f"unknown/{form.size}", [], decoded.word)


def _line(name: str, values: Iterable[Value], unexplained: int) -> str:
    text = f"{name} {', '.join([one.text for one in values if one is not ABSENT])}".rstrip()
    return f"{text} {{m:{unexplained:#x}}}" if unexplained else text
