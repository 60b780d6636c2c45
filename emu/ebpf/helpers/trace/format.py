"""Linux's format strings for eBPF, which are a narrow part of printf's."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from emu.ebpf.model.memory import KernelMemory
from emu.ebpf.model.symbols import Symbols
from emu.ebpf.runtime.errno import EINVAL, ENOSPC

MAX_FORMAT_BYTES = 1 << 16

_ARGUMENT_BYTES = 512  # Linux packs one call's arguments, with their strings, into this much
_WIDEST = (1 << 23) - 1
_FIRST_ERROR_POINTER = (1 << 64) - 4095
_PIECE = re.compile(
    rb"""(?P<text>[^%\x00-\x08\x0e-\x1f\x7f]+) | %(?P<percent>%)
    | %(?P<flags>[-+ 0]*+)(?P<width>[0-9]*+)
      (?: (?P<string>s|p[ku]s)(?![0-9A-Za-z\x80-\xff])
        | (?P<pointer>p[KxsSB]|p[iI][46]|p(?![0-9A-Za-z\x80-\xff]))[0-9A-Za-z]*
        | (?P<number>c|l{0,2}[diuxX]) )""",
    re.VERBOSE,
)


class FormatError(Exception):
    def __init__(self, number: int) -> None:
        self.result = -number


class Conversion(NamedTuple):
    kind: str  # as written after the width: `d`, `llx`, `pI4`
    flags: bytes
    width: int


def hashed_pointer(address: int) -> int:
    """What `%p` shows. Linux's key is secret, so any stable 32 bits will do."""
    if address == 0 or address >= _FIRST_ERROR_POINTER:
        return address
    return zlib.crc32(address.to_bytes(8, "little"))


@lru_cache(maxsize=256)
def _parse(template: bytes) -> tuple[Sequence[bytes | Conversion], int]:
    pieces: list[bytes | Conversion] = []
    position = 0
    while position < len(template):
        if not (match := _PIECE.match(template, position)):
            raise FormatError(EINVAL)
        position = match.end()
        if literal := match["text"] or match["percent"]:
            pieces.append(literal)
        else:
            kind = match["string"] or match["pointer"] or match["number"]
            width = min(int(match["width"][:9] or 0), _WIDEST)
            pieces.append(Conversion(kind.decode(), match["flags"], width))
    return pieces, sum(isinstance(piece, Conversion) for piece in pieces)


class Formatter:
    def __init__(self, kernel: KernelMemory, symbols: Symbols) -> None:
        self._kernel, self._symbols, self._packed = kernel, symbols, 0

    def text(self, template: bytes, args: Sequence[int], room: int) -> tuple[bytes, int]:
        """The text's first `room` bytes, and the length of all of it."""
        pieces, conversions = _parse(template)
        if conversions > len(args):
            raise FormatError(EINVAL)
        self._packed, values = 0, iter(args)
        parts, unwritten = [], 0
        for piece in pieces:
            if isinstance(piece, bytes):
                parts.append(piece)
                continue
            # Padding that cannot be seen is only counted.
            width = min(piece.width, room + 2 * _ARGUMENT_BYTES)
            text = self._convert(piece.kind, piece.flags, width, next(values))
            unwritten += piece.width - width if len(text) == width else 0
            parts.append(text)
        text = b"".join(parts)
        return text[:room], len(text) + unwritten

    def _convert(self, kind: str, flags: bytes, width: int, value: int) -> bytes:
        if kind == "c":
            self._pack(1)
            return _pad(bytes([value & 0xFF]), flags, width)
        if kind == "s":
            return _pad(self._string(value, None), flags, width)
        if kind[0] != "p":
            size = 8 if kind[0] == "l" else 4
            self._pack(-self._packed % 4 + size)
            return _number(value & (1 << 8 * size) - 1, size, kind[-1], flags, width)
        # The kinds that Linux spells out while it packs the arguments lose their width.
        if kind in ("pks", "pus"):
            return self._string(value, kind == "pus")
        if kind[1:2] in ("i", "I", "B"):
            return self._spelled_out(kind, value)
        self._pack(-self._packed % 4 + 8)
        if kind in ("ps", "pS"):
            return _pad(self._symbol(value, with_offset=kind == "pS"), flags, width)
        shown = value if kind == "px" else hashed_pointer(value)
        return _number(shown, 8, "x", flags if width else flags + b"0", width or 16)

    def _pack(self, size: int) -> None:
        self._packed += size
        if self._packed > _ARGUMENT_BYTES:
            raise FormatError(ENOSPC)

    def _string(self, address: int, user: bool | None) -> bytes:
        self._pack(1)
        text = self._kernel.read_string(address, _ARGUMENT_BYTES - self._packed, user=user) or b""
        self._packed += len(text)
        return text

    def _spelled_out(self, kind: str, address: int) -> bytes:
        if kind == "pB":
            text = self._symbol(address, with_offset=True)
        else:
            size = 4 if kind[2] == "4" else 16
            if self._packed + size > _ARGUMENT_BYTES:
                raise FormatError(ENOSPC)
            data = self._kernel.read(address, size, user=False) or bytes(size)
            if size == 4:
                text = b".".join((b"%d" if kind == "pI4" else b"%03d") % byte for byte in data)
            else:
                text = (data.hex(":", 2) if kind == "pI6" else data.hex()).encode()
        shown = text[: max(_ARGUMENT_BYTES - self._packed - 1, 0)]
        self._packed += len(text) + 1
        return shown

    def _symbol(self, address: int, *, with_offset: bool) -> bytes:
        return self._symbols.describe(address, with_offset=with_offset).encode()


def _pad(text: bytes, flags: bytes, width: int) -> bytes:
    return text.ljust(width) if b"-" in flags else text.rjust(width)


def _number(value: int, size: int, letter: str, flags: bytes, width: int) -> bytes:
    sign = b""
    if letter in "di":
        sign = b"+" if b"+" in flags else b" " if b" " in flags else b""
        if value >> 8 * size - 1:
            sign, value = b"-", (1 << 8 * size) - value
    digits = format(value, letter if letter in "xX" else "d").encode()
    if b"0" in flags and b"-" not in flags:
        digits = digits.zfill(width - len(sign))
    return _pad(sign + digits, flags, width)
