"""How an instruction is spelled.

`{m:...}` holds the bits that the operands do not explain, set where they differ from what the
assembler would choose.
"""

from emu.agx.forms import Decoded, Encoding, Kind
from emu.agx.operands import Role


def spell(decoded: Decoded, *, with_size: bool = False) -> str:
    form = decoded.form
    if form.kind is Kind.DATA:
        return _data(decoded)
    name = f"{form.mnemonic}/{form.size}" if with_size else form.mnemonic
    return _line(name, [value.text for value in decoded.values], decoded.unexplained())


def spell_exactly(decoded: Decoded, encoding: Encoding, label: str | None = None) -> str:
    """Text that assembles to the same bytes. It names the size only if the assembler needs it."""
    form = decoded.form
    if form.kind is Kind.DATA:
        return _data(decoded)
    texts = [value.text for value in decoded.values if value.text]
    for size in (None, form.size):
        choice = encoding.encode(form.mnemonic, texts, size)
        if choice and choice[0].size == form.size:
            if label is not None and Role.TARGET in form.place_of:
                texts[form.place_of[Role.TARGET]] = label
            name = f"{form.mnemonic}/{size}" if size else form.mnemonic
            return _line(name, texts, decoded.word ^ choice[1])
    return _line(f"unknown/{form.size}", [], decoded.word)


def _line(name: str, operands: list[str], unexplained: int) -> str:
    text = f"{name} {', '.join(filter(None, operands))}".rstrip()
    return f"{text} {{m:{unexplained:#x}}}" if unexplained else text


def _data(decoded: Decoded) -> str:
    raw = decoded.word.to_bytes(decoded.form.size, "little")
    return ".byte " + ", ".join(f"{byte:#04x}" for byte in raw)
