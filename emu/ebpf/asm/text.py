"""Assembly text to labels, directives and instructions, each with its place."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from emu.errors import InputError

MAX_LINE_CHARACTERS = 1 << 20

NAME = r"[A-Za-z_.$][\w.$]*"
# `|(?!)` for Python before 3.11.5, whose possessive repeats keep a failed round's text.
STRING = r'"(?:[^"\\\n]|\\.|(?!))*+"'

_BLOCK_COMMENT = re.compile(rf"{STRING}?|(?:[#;]|//)[^\n]*|(/\*.*?(?:\*/|\Z))", re.DOTALL)
_UP_TO_COMMENT = re.compile(rf'(?:[^"#;/]+|/(?!/)|{STRING}|(?!))*+')
_LABEL = re.compile(rf"\s*({NAME}|\d+)\s*:")
_TERM = re.compile(
    rf"\s*(?P<signs>(?:[-+]\s*)*+)(?:(?P<name>\d+[bf]\b|{NAME})|(?P<number>\d\w*))\s*", re.ASCII
)
# What llvm-objdump prints around instructions.
_DUMP_HEADING = re.compile(
    r"Disassembly of section .*:|.*:\s++file format elf\S+"
    r"|[0-9a-f]{16} <.*>:|\s++[0-9a-f]{16}:\s++R_.*"
)
_DUMP_BYTES = re.compile(r"\s*((?:[0-9a-f]{2} ){7,15}[0-9a-f]{2})(?=\s)")
_DUMP_SYMBOL = re.compile(r"(?<=\s)<[^\s<=][^<]*>\s*$")


class Place(NamedTuple):
    file: str
    line: int
    text: str  # the whole line
    column: int = 0  # from 0

    def at(self, offset: int) -> "Place":
        return Place(self.file, self.line, self.text, self.column + offset)

    def error(self, problem: str) -> InputError:
        start = max(self.column - 80, 0)
        shown = self.text[start : start + 160].replace("\t", " ").rstrip()
        return InputError(
            f"{self.file}:{self.line}:{self.column + 1}: {problem}\n"
            f"  {shown}\n  {' ' * (self.column - start)}^"
        )


class Value(NamedTuple):
    """`symbol - base + number`, where either name may be empty."""

    number: int
    symbol: str = ""
    base: str = ""


class Statement(NamedTuple):
    place: Place
    text: str
    is_label: bool = False
    dumped: bytes = b""  # the bytes that a disassembler printed beside it
    # The character before the `;` that it follows. A `;` also starts comments.
    separator: str = ""


def lines(text: str, name: str) -> Iterator[Place]:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "/*" in text:
        text = _BLOCK_COMMENT.sub(_blanked, text)
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{name}:{number}: longer than {MAX_LINE_CHARACTERS:,} characters")
        if line and not _DUMP_HEADING.fullmatch(line):
            yield Place(name, number, line)


def statements(place: Place) -> Iterator[Statement]:
    """Of one line. The caller stops at one that turns out to be a comment."""
    line, start, separator = place.text, 0, ""
    while True:
        while not separator and (label := _LABEL.match(line, start)):
            yield Statement(place.at(label.start(1)), label[1], is_label=True)
            start = label.end()
        dumped = b""
        if found := _DUMP_BYTES.match(line, start):
            dumped, start = bytes.fromhex(found[1]), found.end()
        end = _UP_TO_COMMENT.match(line, start).end()  # type: ignore[union-attr]
        if line.startswith('"', end) and not separator:
            raise place.at(end).error("this string does not end")
        body = line[start:end].lstrip()
        if not body:
            return
        text = _DUMP_SYMBOL.sub("", body).rstrip()
        yield Statement(place.at(end - len(body)), text, False, dumped, separator)
        if not line.startswith(";", end):
            return
        start, separator = end + 1, line[end - 1]


def parse_value(text: str, place: Place) -> Value:
    """A sum of numbers, with at most one name added and one taken away."""
    number, names, position = 0, {1: "", -1: ""}, 0
    while position < len(text) or not position:
        term = _TERM.match(text, position)
        if not term or (position and not term["signs"]):
            raise place.at(position).error("expected a number or a name")
        sign = -1 if term["signs"].count("-") % 2 else 1
        if term["number"]:
            number += sign * _number(term["number"], place.at(term.start("number")))
        elif names[sign]:
            raise place.at(term.start("name")).error("two names cannot be added")
        else:
            names[sign] = term["name"]
        position = term.end()
    if names[-1] and not names[1]:
        raise place.error("a name cannot be negated")
    return Value(number, names[1], names[-1])


def parse_string(text: str, place: Place) -> bytes:
    if not re.fullmatch(STRING, text):
        raise place.error("expected a string in double quotes")
    return re.sub(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(.))", _unescaped, text[1:-1].encode())


def _number(text: str, place: Place) -> int:
    try:
        if len(text) <= 80:
            return int(text, 8 if text[0] == "0" and text.isdigit() else 0)
    except ValueError:
        pass
    hint = "; a leading 0 means octal" if text[0] == "0" and text.isdigit() else ""
    raise place.error(f"{text[:80]!r} is not a number{hint}")


def _unescaped(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = escape.groups()
    if letter:
        return letter.translate(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"))
    return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) & 0xFF])


def _blanked(found: re.Match[str]) -> str:
    """A block comment keeps its room, so that places stay true."""
    return re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0]
