"""Assembly text to bytes. It reads what `emu dis --clean` prints."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, NoReturn

from emu.agx.encodings.forms import Encoding, Form
from emu.agx.encodings.operands import Role
from emu.agx.encodings.stream import ENCODINGS, encoding_for, encoding_named
from emu.agx.encodings.values import (
    MINUS_ZERO,
    Distance,
    Integer,
    Option,
    Real,
    Register,
    Value,
    Waits,
)
from emu.errors import InputError, UsageError, unknown_name

_COMMENT = re.compile(r";|//|#")
_LABEL = re.compile(r"\s*([A-Za-z_$.][\w$.]*):")
_WORD = re.compile(r"\S+")
_OPERAND = re.compile(r"[^,\s](?:[^,]*[^,\s])?")
_UNEXPLAINED = re.compile(r"\{\s*m\s*:\s*(0x[0-9a-f]{1,64})\s*\}\s*", re.IGNORECASE)
_REGISTERS = re.compile(r"([ru])(\d{1,3})([lh]?)(?:\.\.\1(\d{1,3})([lh]?))?((?:\.[a-z]+)*)")
_WAITS = re.compile(r"wait=(\d(?:\+\d)*)")


class _Token(NamedTuple):
    text: str
    line: int
    column: int


class _Statement(NamedTuple):
    name: _Token
    operands: list[_Token]
    unexplained: int


def assemble(text: str, name: str, isa: str | None) -> bytes:
    return _Assembler(name, encoding_for(isa)).assemble(text)


@lru_cache(1 << 16)
def parse_operand(typed: str) -> Value:
    """What is none of these is a bare word, which equals the table's value of that spelling."""
    text = "".join(typed.lower().split())
    if text == MINUS_ZERO.text:
        return MINUS_ZERO
    if found := _REGISTERS.fullmatch(text):
        first = 2 * int(found[2]) + (found[3] == "h")
        last_number, last_half = found.group(4, 5) if found[4] else found.group(2, 3)
        if (count := 2 * int(last_number) + (last_half != "l") - first + 1) > 0:
            return Register(found[1], first, count, tuple(found[6].split(".")[1:]))
    if found := _WAITS.fullmatch(text):
        return Waits(sum({1 << int(slot) for slot in found[1].split("+")}))
    name, equals, digits = text.rpartition("=")
    with suppress(ValueError):
        if text.startswith((".+", ".-")):
            return Distance(int(text[1:], 0))
        number = int(digits, 10 if digits.isdigit() else 0)
        return Option(name, number) if equals else Integer(number)
    with suppress(ValueError):
        return Real(float(text))
    return Value(text)


class _Assembler:
    def __init__(self, file: str, encoding: str | None) -> None:
        self.file, self.encoding_name = file, encoding
        self.code = bytearray()
        self.labels: dict[str, int] = {}
        self.jumps: list[tuple[int, _Statement]] = []

    def assemble(self, text: str) -> bytes:
        for statement in self._statements(text):
            word = statement.name.text.lower()
            if word == ".isa":
                self._choose(statement)
            elif word == ".byte":
                self.code += bytes(map(self._byte, statement.operands))
            else:
                self.code += self._instruction(statement, len(self.code), resolve=False)
        for pc, statement in self.jumps:
            raw = self._instruction(statement, pc, resolve=True)
            self.code[pc : pc + len(raw)] = raw
        if not self.code:
            raise InputError(f"{self.file}: has no instructions")
        return bytes(self.code)

    def _statements(self, text: str) -> Iterator[_Statement]:
        for number, whole in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
            line, at = _COMMENT.split(whole, maxsplit=1)[0], 0
            while label := _LABEL.match(line, at):
                if label[1] in self.labels:
                    self._fail(_Token("", number, label.start(1)), f"{label[1]} is defined twice")
                self.labels[label[1]], at = len(self.code), label.end()
            end, unexplained = len(line), 0
            if (brace := line.find("{", at)) >= 0:
                if not (found := _UNEXPLAINED.fullmatch(line, brace)):
                    self._fail(_Token("", number, brace), "expected {m:0x...} to end the line")
                end, unexplained = brace, int(found[1], 16)
            if name := _WORD.search(line, at, end):
                parts = _OPERAND.finditer(line, name.end(), end)
                operands = [_Token(part[0], number, part.start()) for part in parts]
                yield _Statement(_Token(name[0], number, name.start()), operands, unexplained)
            elif brace >= 0:
                self._fail(_Token("", number, brace), "{m:0x...} needs an instruction before it")

    def _choose(self, statement: _Statement) -> None:
        token = statement.operands[0] if len(statement.operands) == 1 else statement.name
        chosen = encoding_for(token.text.lower())
        if chosen is None:
            self._fail(token, f".isa takes {' or '.join(ENCODINGS)}, or a chip such as m4")
        if self.encoding_name not in (None, chosen):
            self._fail(token, f"this says {chosen}, but {self.encoding_name} was already chosen")
        self.encoding_name = chosen

    def _byte(self, token: _Token) -> int:
        if re.fullmatch(r"0x[0-9a-f]{1,2}|\d{1,3}", token.text, re.IGNORECASE | re.ASCII):
            value = int(token.text, 10 if token.text.isdigit() else 16)
            if value < 256:
                return value
        self._fail(token, f"{token.text!r} is not a byte")

    @property
    def encoding(self) -> Encoding:
        if self.encoding_name is None:
            raise UsageError(
                f"{self.file}: say which encoding to use, with --isa or a first line of "
                "`.isa apple9` (M3, M4) or `.isa apple10` (M5)"
            )
        return encoding_named(self.encoding_name)

    def _instruction(self, statement: _Statement, pc: int, *, resolve: bool) -> bytes:
        """A jump to a label is encoded twice: for its size, and then to `resolve` it."""
        encoding = self.encoding
        mnemonic, slash, size = statement.name.text.lower().partition("/")
        if mnemonic not in encoding.by_mnemonic:
            what = f"{encoding.name} instruction"
            self._fail(statement.name, unknown_name(what, mnemonic, encoding.by_mnemonic))
        forms = [f for f in encoding.by_mnemonic[mnemonic] if not slash or str(f.size) == size]
        if not forms:
            self._fail(statement.name, f"{mnemonic} has no form of {size} bytes")
        values = [parse_operand(token.text) for token in statement.operands]
        if values and Role.TARGET in forms[0].place_of and not isinstance(values[0], Distance):
            values[0] = Distance(self._address(statement.operands[0]) - pc if resolve else 0)
            if not resolve:
                self.jumps.append((pc, statement))
        choice = encoding.encode(mnemonic, values, forms[0].size if slash else None)
        if choice is None:
            self._explain(statement, values, forms)
        form, word = choice
        word ^= statement.unexplained
        raw = word.to_bytes(32, "little")
        if word >> 8 * form.size or encoding.length(raw, 0) != form.size:
            self._fail(statement.name, f"these bits are not an instruction of {form.size} bytes")
        return raw[: form.size]

    def _address(self, label: _Token) -> int:
        if label.text not in self.labels:
            self._fail(label, unknown_name("label", label.text, self.labels))
        return self.labels[label.text]

    def _explain(self, statement: _Statement, values: list[Value], forms: list[Form]) -> NoReturn:
        """Point at the first operand that no form takes in its place."""
        mnemonic = forms[0].mnemonic
        least = min(form.positional for form in forms)
        if len(values) < least:
            self._fail(statement.name, f"{mnemonic} takes {least} operands, not {len(values)}")
        for place, (token, value) in enumerate(zip(statement.operands, values, strict=True)):
            candidates = (
                operand
                for form in forms
                for operand in form.operands[min(place, form.positional) :]
                if operand.is_option == (place >= form.positional)
                and (operand.is_option or operand is form.operands[place])
            )
            if not any(operand.encodings[value] for operand in candidates):
                self._fail(token, f"{mnemonic} cannot take {token.text!r} as operand {place + 1}")
        self._fail(statement.name, f"no one form of {mnemonic} takes all of these operands")

    def _fail(self, token: _Token, message: str) -> NoReturn:
        raise InputError(f"{self.file}:{token.line}:{token.column + 1}: {message}")
