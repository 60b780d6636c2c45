"""One instruction's text to its bytes, by the syntax column of the instruction table."""

import re
import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from emu.ebpf.asm.text import NAME, Place, Value, parse_value
from emu.ebpf.isa.decoder import Invalid, decode
from emu.ebpf.isa.table import FORMS, FRAME_POINTER, PLACEHOLDER_FIELDS, WIDE_LOAD, Form, Kind
from emu.errors import InputError, unknown_name

_SIGNS = r"(?:[-+]\s*+){0,2}"
_TOKEN = re.compile(
    rf"(?P<register>(?!(?<=\()r11\b)[rw](?:\d{{1,9}}|{{\w}})(?![\w.$]))"
    rf"|(?P<value>{_SIGNS}(?:\d\w*?(?=ll\b|\b)|{{\w+}}))"
    rf"|(?P<word>{NAME})|\S",
    re.IGNORECASE | re.ASCII,
)
_ADDEND = re.compile(r"\s*[-+]\s*\d\w*")
_BEFORE_TARGET = ("goto", "gotol", "may_goto", "call", "local")
_VALUE = "#"

# The least and greatest number for each placeholder. As in LLVM, either signedness will do.
_16, _32 = (-(1 << 15), (1 << 15) - 1), (-(1 << 31), (1 << 32) - 1)
_RANGES = {
    **dict.fromkeys(("imm", "low", "high"), _32),
    **dict.fromkeys(("off", "jump", "n"), _16),
    **dict.fromkeys(("to", "from"), (0, 0xFFFF)),
    "far": (-(1 << 31), (1 << 31) - 1),
    "wide": (-(1 << 63), (1 << 64) - 1),
    "kind": (0, 15),
}
_SHIFTS = {"high": 32, "to": 16}


class _Token(NamedTuple):
    shape: str  # "r" or "w" for a register, _VALUE for a number or name, else the text itself
    text: str
    start: int


class _Spelling(NamedTuple):
    form: Form
    syntax: str
    operands: list[str]  # a placeholder's name, or the number of a register that is fixed


class Parsed(NamedTuple):
    """An instruction. At most one operand, `pending`, names a symbol."""

    form: Form
    numbers: dict[str, int]
    pending: str = ""
    value: Value = Value(0)
    column: int = 0  # of the pending operand within the statement

    def encode(self, place: Place, resolved: int = 0) -> bytes:
        """Little-endian. `resolved` is the number for the pending operand."""
        fields = {"dst": 0, "src": 0, "offset": 0, "imm": 0, **self.form.fixed}
        numbers = self.numbers
        if self.pending:
            numbers = {**numbers, self.pending: _fit(self.pending, resolved, place.at(self.column))}
        for name, number in numbers.items():
            bits = number if name == "wide" else number & 0xFFFFFFFF
            fields[PLACEHOLDER_FIELDS[name]] |= bits << _SHIFTS.get(name, 0)
        dst, src, offset, imm = fields.values()
        raw = struct.pack("<BBHI", self.form.opcode, src << 4 | dst, offset & 0xFFFF, imm % 2**32)
        if self.form.opcode == WIDE_LOAD:
            raw += struct.pack("<II", 0, (imm >> 32) % 2**32)
        if isinstance(operation := decode(raw), Invalid):
            raise place.error(operation.problem)
        return raw


def is_instruction(text: str) -> bool:
    return tuple(token.shape for token in _tokens(text)) in _spellings()


def parse(text: str, place: Place) -> Parsed:
    tokens = _tokens(text)
    spelling = _spellings().get(tuple(token.shape for token in tokens))
    if spelling is None:
        raise _misspelt(tokens, place.at(len(text)), place)
    parsed = Parsed(spelling.form, {})
    for name, token in zip(spelling.operands, _operands(tokens), strict=True):
        here = place.at(token.start)
        if token.shape != _VALUE:
            number = int(token.text[1:])
            if number > FRAME_POINTER:
                raise here.error(f"there is no register {token.text}")
            wanted = int(name) if name.isdigit() else parsed.numbers.setdefault(name, number)
            if number != wanted:
                raise here.error(f"this operand must be {token.shape}{wanted}")
        elif not (value := parse_value(token.text, here)).symbol:
            parsed.numbers[name] = _fit(name, value.number, here)
        elif parsed.pending:
            raise here.error("only one operand can be a name")
        else:
            parsed = Parsed(spelling.form, parsed.numbers, name, value, token.start)
    return parsed


def as_local_call(call: Parsed) -> Parsed:
    """`call NAME`, once NAME has turned out to be no helper."""
    form = next(form for form in FORMS if form.kind is Kind.LOCAL_CALL)
    return call._replace(form=form, pending="far")


def _fit(name: str, number: int, place: Place) -> int:
    least, most = _RANGES[name]
    if name != "wide" and number >> 63 == 1:  # a negative number, written out in 64 bits
        number -= 1 << 64
    if not least <= number <= most:
        hint = {"imm": "; `rN = VALUE ll` loads 64 bits", "jump": "; `gotol` reaches further"}
        raise place.error(f"{number} is not between {least} and {most}{hint.get(name, '')}")
    return number


def _tokens(text: str) -> list[_Token]:
    tokens: list[_Token] = []
    position = 0
    while found := _TOKEN.search(text, position):
        shape, position = found[0].lower(), found.end()
        is_target = position == len(text) and tokens and tokens[-1].shape in _BEFORE_TARGET
        if found["value"]:
            shape = _VALUE
        elif found["word"] and (is_target or shape not in _keywords()):
            addend = _ADDEND.match(text, position)
            shape, position = _VALUE, addend.end() if addend else position
        elif found["register"]:
            shape = _VALUE if is_target else shape[0]
        tokens.append(_Token(shape, text[found.start() : position], found.start()))
    return tokens


def _operands(tokens: list[_Token]) -> list[_Token]:
    return [token for token in tokens if token.shape in ("r", "w", _VALUE)]


def _syntaxes(form: Form) -> Iterator[str]:
    """The table's spellings, and the others that LLVM reads."""
    yield from filter(None, (form.syntax, form.exact))
    if form.kind in (Kind.LOAD, Kind.STORE, Kind.ATOMIC):
        for syntax in (form.syntax, form.syntax.replace("w{", "r{")):
            yield from (syntax, syntax.replace(" {off}", ""))


@cache
def _keywords() -> frozenset[str]:
    text = " ".join(f"{form.syntax} {form.exact}" for form in FORMS)
    return frozenset(re.findall(NAME, re.sub(r"[rw]?{\w+}|[rw]0", "", text)))


@cache
def _spellings() -> dict[tuple[str, ...], _Spelling]:
    """By shape. Where forms print alike, the first is meant."""
    spellings: dict[tuple[str, ...], _Spelling] = {}
    for form in FORMS:
        for syntax in _syntaxes(form):
            tokens = _tokens(syntax)
            names = [token.text.lstrip("rw+ ").strip("{}") for token in _operands(tokens)]
            shapes = tuple(token.shape for token in tokens)
            spellings.setdefault(shapes, _Spelling(form, syntax, names))
    return spellings


def _misspelt(tokens: list[_Token], end: Place, place: Place) -> InputError:
    """Point at the first token that no instruction has there, and say what could stand there."""
    candidates, depth = list(_spellings()), 0
    for token in tokens:
        fitting = [shapes for shapes in candidates if shapes[depth : depth + 1] == (token.shape,)]
        if not fitting:
            break
        candidates, depth = fitting, depth + 1
    if depth == 0:
        starts = {shapes[0] for shapes in candidates if len(shapes[0]) > 1}
        word = tokens[0].text[:40] if tokens else ""
        mnemonics = {form.mnemonic for form in FORMS} - starts
        if word.lower().removesuffix("64") in mnemonics:
            return place.error(f"write {word!r} in LLVM's syntax, such as `r1 += 2`")
        return place.error(unknown_name("instruction", word, starts))
    words = {"r": "a register r0-r10", "w": "a register w0-w10", _VALUE: "a number or label"}
    wanted = {shapes[depth] if depth < len(shapes) else "" for shapes in candidates}
    options = [words.get(shape, repr(shape)) if shape else "the end" for shape in sorted(wanted)]
    expected = ", ".join(options[:8]) + (", ..." if len(options) > 8 else "")
    if depth == len(tokens):
        return end.error(f"the instruction is cut short; expected {expected}")
    found = tokens[depth]
    return place.at(found.start).error(f"unexpected {found.text[:40]!r}; expected {expected}")
