"""How an instruction is spelled.

`{m:...}` holds the bits that the operands do not explain, set where they differ from what the
assembler would choose.
"""

from collections.abc import Iterable, Sequence

from emu.agx.forms import Decoded, Encoding, Form, Kind
from emu.agx.operands import Role, Value

_DATA = Kind.DATA  # looking a member up costs as much as spelling an operand


def spell(form: Form, word: int, values: Sequence[Value], with_size: bool = False) -> str:
    if form.kind is _DATA:
        return _data(form, word)
    name = form.sized_name if with_size else form.mnemonic
    return line(name, [value.text for value in values], form.unexplained(word, values))


def spell_exactly(decoded: Decoded, encoding: Encoding, label: str | None = None) -> str:
    """Text that assembles to the same bytes. It names the size only if the assembler needs it."""
    form = decoded.form
    if form.kind is _DATA:
        return _data(form, decoded.word)
    texts = [value.text for value in decoded.values if value.text]
    for size in (None, form.size):
        choice = encoding.encode(form.mnemonic, texts, size)
        if choice and choice[0].size == form.size:
            if label is not None and Role.TARGET in form.place_of:
                texts[form.place_of[Role.TARGET]] = label
            name = form.sized_name if size else form.mnemonic
            return line(name, texts, decoded.word ^ choice[1])
    return line(f"unknown/{form.size}", [], decoded.word)


def line(name: str, operands: Iterable[str], unexplained: int) -> str:
    """An option at its default has no text."""
    text = f"{name} {', '.join(filter(None, operands))}".rstrip()
    return f"{text} {{m:{unexplained:#x}}}" if unexplained else text


def _data(form: Form, word: int) -> str:
    raw = word.to_bytes(form.size, "little")
    return ".byte " + ", ".join(f"{byte:#04x}" for byte in raw)
