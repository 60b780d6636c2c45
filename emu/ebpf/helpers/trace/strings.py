"""Helpers and kfuncs that compare, search and parse strings."""

import re
from collections.abc import Callable

from emu.ebpf.helpers.registry import helper
from emu.ebpf.helpers.trace.text import constant_string
from emu.ebpf.isa.integers import U32
from emu.ebpf.model.memory import KernelMemory, read_error
from emu.ebpf.runtime.errno import E2BIG, EINVAL, ENOENT, ERANGE
from emu.ebpf.runtime.memory import Memory

_LONGEST = 1 << 16  # Linux's kfuncs give up on a string of this length
_NUMBER_BYTES = 63  # all that strtol looks at, after the sign
_START = re.compile(rb"[ \t-\r\xa0]*(-?)")
_DIGITS = {8: rb"()([0-7]*)", 10: rb"()([0-9]*)", 16: rb"(?>(0[xX])?)([0-9a-fA-F]*)"}
# Linux's tolower knows Latin-1.
_CAPITALS = bytes((*range(0x41, 0x5B), *range(0xC0, 0xD7), *range(0xD8, 0xDF)))
_FOLD = bytes.maketrans(_CAPITALS, bytes(letter + 0x20 for letter in _CAPITALS))


@helper("bpf_strncmp")
def strncmp(memory: Memory, one: int, size: int, other: int) -> int:
    theirs = constant_string(memory, other, _LONGEST)[: size & U32]
    ours = bytes(memory.view(one, size & U32)[: len(theirs) + 1]).partition(b"\0")[0]
    return _order(ours, theirs)


@helper("bpf_strtol")
def strtol(memory: Memory, text: int, size: int, flags: int, into: int) -> int:
    return _parse(memory, text, size, flags, into, range(-(1 << 63), 1 << 63))


@helper("bpf_strtoul")
def strtoul(memory: Memory, text: int, size: int, flags: int, into: int) -> int:
    return _parse(memory, text, size, flags, into, range(1 << 64))


def _parse(memory: Memory, address: int, size: int, base: int, into: int, fits: range) -> int:
    memory.write_int(into, 8, 0)
    text = memory.view(address, size)
    if base not in (0, *_DIGITS) or not (start := _START.match(text)):
        return -EINVAL
    rest = bytes(text[start.end() :][:_NUMBER_BYTES])
    base = base or (16 if re.match(rb"0[xX][0-9a-fA-F]", rest) else 8 if rest[:1] == b"0" else 10)
    if not (match := re.match(_DIGITS[base], rest)) or not match[2]:
        return -EINVAL
    if (value := int(match[2], base)) >> 64:
        return -ERANGE
    if start[1] and not fits.start:
        return -EINVAL
    if (value := -value if start[1] else value) not in fits:
        return -ERANGE
    memory.write_int(into, 8, value)
    return start.end() + match.end()


def _order(one: bytes, other: bytes) -> int:
    return (one > other) - (one < other)


def _compare(one: bytes, other: bytes, count: int) -> int:
    order = _order(one[:count], other[:count])
    return -E2BIG if not order and min(len(one), count) >= _LONGEST else order


def _found(index: int, text: bytes, count: int = _LONGEST) -> int:
    return index if index >= 0 else -E2BIG if min(len(text), count) >= _LONGEST else -ENOENT


def _length(length: int) -> int:
    return -E2BIG if length >= _LONGEST else length


def _find_byte(text: bytes, count: int, byte: int) -> int:
    return _found((text + b"\0")[: min(count, _LONGEST)].find(byte & 0xFF), text, count)


def _find_or_end(text: bytes, byte: int) -> int:
    return _length(index if (index := text.find(byte & 0xFF)) >= 0 else len(text))


def _find_last(text: bytes, byte: int) -> int:
    index = (text + b"\0").rfind(byte & U32) if byte & U32 <= 0xFF else -1  # this one takes an int
    return -E2BIG if len(text) >= _LONGEST else _found(index, text)


def _find_text(text: bytes, part: bytes, count: int) -> int:
    return _found(text.find(part, 0, min(count, _LONGEST)), text, count)


def _span(text: bytes, letters: bytes, *, inside: bool) -> int:
    members = set(letters) if inside else set(range(256)) - set(letters)
    return _length(len(text) - len(text.lstrip(bytes(members))))


def _declare(name: str, strings: int, model: Callable[..., int], *, fold: bool = False) -> None:
    """A kfunc whose first arguments are kernel strings. `model` takes them as bytes."""
    count = model.__code__.co_argcount

    @helper(f"bpf_{name}")
    def kfunc(kernel: KernelMemory, one: int, two: int, three: int) -> int:
        args = (one, two, three)[:count]
        texts = [kernel.read_string(address, _LONGEST, user=False) for address in args[:strings]]
        if missing := [address for address, text in zip(args, texts, strict=False) if text is None]:
            return read_error(min(missing), user=False)
        return model(
            *(t.translate(_FOLD if fold else None) for t in texts if t is not None), *args[strings:]
        )


for _case, _fold in (("", False), ("case", True)):
    _declare(f"str{_case}cmp", 2, lambda one, two: _compare(one, two, _LONGEST), fold=_fold)
    _declare(f"str{_case}str", 2, lambda text, part: _find_text(text, part, _LONGEST), fold=_fold)
    _declare(f"strn{_case}str", 2, _find_text, fold=_fold)
_declare("strncasecmp", 2, _compare, fold=True)
_declare("strlen", 1, lambda text: _length(len(text)))
_declare("strnlen", 1, lambda text, count: _length(min(len(text), count)))
_declare("strchr", 1, lambda text, byte: _find_byte(text, _LONGEST, byte))
_declare("strnchr", 1, _find_byte)
_declare("strchrnul", 1, _find_or_end)
_declare("strrchr", 1, _find_last)
_declare("strspn", 2, lambda text, letters: _span(text, letters, inside=True))
_declare("strcspn", 2, lambda text, letters: _span(text, letters, inside=False))
