"""Hex as people type and paste it."""

import codecs
import re
from collections.abc import Sequence

from emu.errors import InputError
from emu.loaders.hex.dumps import parse_dump

MAX_HEX_CHARACTERS = 16 << 20

# `|(?!)` for Python before 3.11.5, whose possessive repeats keep a failed round's text.
_STRING = r"""(?:"(?:[^"\\\n]|\\.|(?!))*+"|'(?:[^'\\\n]|\\.|(?!))*+')"""
_COMMENT = r"/\*(?s:.*?)(?:\*/|\Z)|(?://|#|```).*|(?m:^[ \t]*+;.*|(?<=\s);[^;\n]*+$)"
_ESCAPE = r"""\\(?:[\\'"abfnrtv]|x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[0-7]{1,2}+(?![0-7]))"""
_NUMBER = r"(?:0?[xX])?[0-9a-fA-F]{2,}"
_SEPARATORS = r"[\s,:;\-_.|<>\"'()\[\]{}]+"
_DIGITS = frozenset("0123456789abcdefABCDEF")
_SAMPLE_BYTES = 4096


def parse_hex(text: str) -> bytes:
    """The bytes in plain hex, a C or Python literal, or a dump with offsets."""
    if len(text) > MAX_HEX_CHARACTERS:
        raise InputError(f"hex text is longer than the limit of {MAX_HEX_CHARACTERS >> 20} MiB")
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    if text.isascii() and text.isalnum() and len(text) % 2 == 0 and _DIGITS.issuperset(text):
        return bytes.fromhex(text)  # the commonest case needs no pattern compiled
    lines = text.splitlines()
    dumped = parse_dump(lines)
    if dumped is not None:
        return dumped
    text = "\n".join(lines)
    if re.search(r"\\x[0-9a-fA-F]", text) and (strings := _strings(text)):
        return b"".join(map(_unescape, strings))
    text = re.sub(_COMMENT, lambda comment: "\n" * comment[0].count("\n"), text)
    if opening := re.search(r"(?:=|\A)[\s&]*+[{\[]", text):
        return _parse_array(text[: opening.end()], text[opening.end() :])
    return _parse_plain(text.replace("bytes.fromhex(", ""))


def looks_like_hex(data: bytes) -> bool:
    """Whether a file is hex text rather than binary or source code.

    Hex with a typing error counts, so that `parse_hex` gets to name the error.
    """
    sample = data[:_SAMPLE_BYTES].decode("utf-8-sig", errors="replace")
    if re.search(r"[\x00-\x08\x0e-\x1f]", sample) or sample.count("\ufffd") * 50 > len(sample):
        return False
    try:
        return bool(parse_hex(data[: MAX_HEX_CHARACTERS + 1].decode(errors="replace")))
    except InputError:
        words = re.findall(r"\w+", sample)
        hex_words = [word for word in words if re.fullmatch(_NUMBER, word)]
        return sum(map(len, hex_words)) * 3 > sum(map(len, words)) * 2 or (
            len(hex_words) * 3 > len(words) * 2
        )


def _strings(text: str) -> list[str]:
    """The contents of the string literals, outside comments."""
    found = re.finditer(rf"({_STRING})|{_COMMENT}|[\"'].*", text)
    return [match[1][1:-1] for match in found if match[1]]


def _unescape(string: str) -> bytes:
    if not re.fullmatch(rf"(?:[ -\[\]-~]|{_ESCAPE}|(?!))*+", string):
        raise InputError(f"the string {string[:40]!r} has a malformed escape")
    return codecs.decode(string, "unicode_escape").encode("latin-1")


def _parse_array(head: str, body: str) -> bytes:
    """A list in braces or brackets, where a number without 0x may be decimal."""
    first_line = head.count("\n") + 1
    if wide := re.search(r"\b(?:_*[us](?:16|32|64)|u?int(?:16|32|64)_t|short|int|long)\b", head):
        raise InputError(
            f"line {first_line}: an array of {wide[0]} has no single byte order; list the bytes"
        )
    if second := re.search(r"=\s*+[{\[]", body):
        line = first_line + body.count("\n", 0, second.start())
        raise InputError(f"line {line}: a second array starts here; give one at a time")
    body = body[: max(body.rfind("}"), body.rfind("]")) + 1] or body
    words = _words(body.split("\n"), first_line)
    decimal = [bool(re.fullmatch(r"0|[1-9][0-9]{0,2}", word)) for _, word in words]
    if any(word[:2] in ("0x", "0X") for _, word in words):
        for index, (line, word) in enumerate(words):
            if decimal[index] and int(word) < 256:
                words[index] = line, f"{int(word):02x}"
            elif len(word) > 4 or word[:2] not in ("0x", "0X"):
                raise InputError(f"line {line}: {word[:40]!r} is not one byte, such as 0x2a")
    elif words and all(decimal):
        raise InputError(
            f"line {first_line}: the numbers could be decimal or hex; write 0x on each"
        )
    return b"".join(_word_bytes(line, word) for line, word in words)


def _parse_plain(text: str) -> bytes:
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if _is_title(line):
            lines[index] = ""
        elif line.strip():
            label = re.match(r"\s*+([\w ]++)[:=]", line)
            if label and _is_title(label[1] + ":"):
                lines[index] = line[label.end() :]
            break
    words = _words(lines, 1)
    if not words and text.strip():
        words = _words(text.split("\n"), 1)  # it was no title after all
    if len({line for line, _ in words}) == len(words) > 1:
        joined = "".join(word for _, word in words)
        if len(joined) % 2 == 0 and _DIGITS.issuperset(joined) and len(words[0][1]) > 16:
            return bytes.fromhex(joined)  # one long word, wrapped at any column
    # ifconfig and arp drop leading zeros, as in 0:1b:2.
    short = ":" in text and all(len(word) <= 2 for _, word in words)
    return b"".join(_word_bytes(line, word.zfill(2) if short else word) for line, word in words)


def _is_title(line: str) -> bool:
    """Whether a line is mostly words. One that goes on with data after a label is not."""
    words = re.findall(r"\w+", line)
    numbers = [word for word in words if re.fullmatch(_NUMBER, word)]
    if line.rstrip().endswith(":"):
        return any(_other_letters(word) for word in words) and len(numbers) <= 1
    prose = [
        word for word in words if len(word) > 2 and _other_letters(word) >= max(2, len(word) / 4)
    ]
    ends_in_data = re.search(r"[:=]", line) and words[-1:] == numbers[-1:]
    mostly_data = len(numbers) > len(prose) or any(len(word) > 10 for word in numbers)
    return bool(prose) and not (mostly_data or ends_in_data)


def _other_letters(word: str) -> int:
    return sum(each.isalpha() and each not in _DIGITS for each in word.removeprefix("0x"))


def _words(lines: Sequence[str], first_line: int) -> list[tuple[int, str]]:
    return [
        (number, word)
        for number, line in enumerate(lines, first_line)
        for word in re.split(_SEPARATORS, re.sub(r"\\x|(?=0[xX])", " ", line).rstrip("\\ "))
        if word
    ]


def _word_bytes(line: int, word: str) -> bytes:
    digits = word[2:].zfill(2) if word[:2] in ("0x", "0X") and len(word) > 2 else word
    shown = repr(word if len(word) <= 40 else word[:37] + "...")
    if not _DIGITS.issuperset(digits):
        wrong = next(each for each in digits if each not in _DIGITS)
        raise InputError(f"line {line}: {shown} is not hex: it has {wrong!r}")
    if len(digits) % 2:
        raise InputError(f"line {line}: {shown} has an odd number of hex digits")
    return bytes.fromhex(digits)
