"""Linux's format strings for eBPF, which are a narrow part of printf's."""

from emu.ebpf.contexts.flows import crc32
from emu.ebpf.isa.integers import U32, WORD
from emu.ebpf.model.memory import OF_EITHER, OF_KERNEL, OF_USER, KernelMemory
from emu.ebpf.model.symbols import Symbols
from emu.ebpf.runtime.errno import EINVAL, ENOSPC
from emu.ebpf.runtime.memory import Bytes
from emu.jit import Record, compiled, find, grown, load, store, u8, u64

MAX_FORMAT_BYTES = 1 << 16

_ARGUMENT_BYTES = 512  # Linux packs one call's arguments, with their strings, into this much
_WIDEST = (1 << 23) - 1
_FIRST_ERROR_POINTER = (1 << 64) - 4095
_FLAGS, (_LEFT, _PLUS, _SPACE, _ZEROS) = b"-+ 0", (1, 2, 4, 8)
_PERCENT, _ZERO, _BLANK, _LONG, _POINTER, _STRING, _CHARACTER, _HEX, _UPPER_HEX = b"%0 lpscxX"
_U, _BACKTRACE, _SYMBOL, _PUNCTUATED, _VERSION_4 = b"uBSI4"


@compiled
def hashed_pointer(address: int) -> int:
    """What `%p` shows. Linux's key is secret, so any stable 32 bits will do."""
    if address == 0 or address >= _FIRST_ERROR_POINTER:
        return address
    store(word := memoryview(bytearray(8)), 0, 8, address)
    return crc32(word)


@compiled
def _has(text: Bytes, at: int, letters: Bytes) -> bool:
    return at < len(text) and find(letters, text[at]) >= 0


@compiled
def _is_alphanumeric(text: Bytes, at: int) -> bool:
    return at < len(text) and (0 <= text[at] - _ZERO <= 9 or 0x61 <= text[at] | 0x20 <= 0x7A)


@compiled
def _ends_word(text: Bytes, at: int) -> bool:
    return at == len(text) or not (_is_alphanumeric(text, at) or text[at] > 0x7F)


@compiled
def _kind_length(text: Bytes) -> int:
    """Of the `d`, `llx` or `pI4` that `text` starts with; 0 if Linux takes none such."""
    if not text:
        return 0
    if text[0] == _STRING:
        return int(_ends_word(text, 1))
    if text[0] == _POINTER:
        if _has(text, 1, b"ku") and _has(text, 2, b"s"):
            return 3 if _ends_word(text, 3) else 0
        if _has(text, 1, b"iI") and _has(text, 2, b"46"):
            return 3
        return 2 if _has(text, 1, b"KxsSB") else int(_ends_word(text, 1))
    longs = 0 if text[0] != _LONG else 2 if _has(text, 1, b"l") else 1
    return longs + 1 if _has(text, longs, b"diuxX") else int(text[0] == _CHARACTER)


class Formatter(Record):
    _kernel: KernelMemory
    _text: memoryview
    _room: u64
    _length: u64  # with what did not fit
    _packed: u64
    _overflows: bool
    _symbol: bytes

    def __init__(self, kernel: KernelMemory, symbols: Symbols) -> None:
        self._kernel, self._symbols = kernel, symbols

    @property
    @compiled
    def text(self) -> memoryview:
        """As much of the last one as there was room for."""
        return self._text[: min(self._length, self._room)]

    @compiled(inline=False)
    def format(self, template: Bytes, args: Bytes, room: int) -> int:
        """The length of the whole text, or an error. Each argument has 8 bytes."""
        self._room, self._length, self._packed, at = room, 0, 0, 0
        self._overflows = False
        while at < len(template):
            start = at
            while at < len(template) and template[at] != _PERCENT:
                if template[at] < 9 or 14 <= template[at] < 32 or template[at] == 0x7F:
                    return -EINVAL
                at += 1
            self._put(template[start:at])
            if template[at : at + 2] == b"%%":
                self._put(b"%")
                at += 2
            elif at < len(template):
                if not args or not (used := self._conversion(template[at + 1 :], load(args, 0, 8))):
                    return -EINVAL
                at, args = at + 1 + used, args[8:]
        return -ENOSPC if self._overflows else self._length

    @compiled
    def _conversion(self, text: Bytes, value: int) -> int:
        """How much of the text after a percent sign it takes; 0 if that is not valid."""
        at = flags = width = 0
        while at < len(text) and text[at] <= _ZERO and (flag := find(_FLAGS, text[at])) >= 0:
            flags, at = flags | 1 << flag, at + 1
        while at < len(text) and 0 <= text[at] - _ZERO <= 9:
            width, at = min(10 * width + text[at] - _ZERO, _WIDEST), at + 1
        if not (kind := text[at : at + _kind_length(text[at:])]):
            return 0
        at += len(kind)
        if kind[0] == _POINTER:
            self._pointer(kind, flags, width, value)
            while _is_alphanumeric(text, at):
                at += 1
        elif kind[0] == _STRING:
            self._padded(self._string(value, OF_EITHER), flags, width)
        elif kind[0] == _CHARACTER:
            self._pack(1)
            character = memoryview(bytearray(1))
            character[0] = value & 0xFF
            self._padded(character, flags, width)
        else:
            self._pack(-self._packed % 4 + (8 if len(kind) > 1 else 4))
            mask = WORD if len(kind) > 1 else U32
            self._integer(value & mask, mask, kind[-1], flags, width)
        return at

    @compiled(inline=False)
    def _pointer(self, kind: Bytes, flags: int, width: int, value: int) -> None:
        # The kinds that Linux spells out while it packs the arguments lose their width.
        if _has(kind, 1, b"ku"):
            self._put(self._string(value, OF_USER if kind[1] == _U else OF_KERNEL))
        elif _has(kind, 1, b"iIB"):
            start, left = self._length, max(_ARGUMENT_BYTES - self._packed - 1, 0)
            if kind[1] == _BACKTRACE:
                self._describe(value, True)
                self._put(self._symbol)
            else:
                self._address(value, 4 if kind[2] == _VERSION_4 else 16, kind[1] == _PUNCTUATED)
            self._packed += self._length - start + 1
            self._length = min(self._length, start + left)
        else:
            self._pack(-self._packed % 4 + 8)
            if _has(kind, 1, b"sS"):
                self._describe(value, kind[1] == _SYMBOL)
                self._padded(self._symbol, flags, width)
            else:
                shown = value if _has(kind, 1, b"x") else hashed_pointer(value)
                self._digits(shown, b"", _HEX, flags if width else flags | _ZEROS, width or 16)

    @compiled
    def _address(self, pointer: int, size: int, is_punctuated: bool) -> None:
        if self._packed + size > _ARGUMENT_BYTES:
            self._pack(size)
        data = memoryview(bytearray(16))[:size]
        self._kernel.copy(data, pointer, OF_KERNEL)
        for n in range(size):
            if size == 4:
                self._put(b"." if n else b"")
                self._digits(data[n], b"", _U, _ZEROS, 0 if is_punctuated else 3)
            else:
                self._put(b":" if is_punctuated and n and not n % 2 else b"")
                self._digits(data[n], b"", _HEX, _ZEROS, 2)

    def _describe(self, address: int, with_offset: bool) -> None:
        self._symbol = self._symbols.describe(address, with_offset=with_offset).encode()

    @compiled
    def _pack(self, size: int) -> None:
        self._packed += size
        self._overflows = self._overflows or self._packed > _ARGUMENT_BYTES

    @compiled
    def _string(self, address: int, sides: int) -> memoryview:
        self._pack(1)
        room = max(_ARGUMENT_BYTES - self._packed, 0)
        text = self._kernel.string_at(self._kernel.bytes_at(address, sides), room)
        self._packed += len(text)
        return text

    @compiled
    def _integer(self, value: int, mask: int, letter: int, flags: int, width: int) -> None:
        sign = b""
        if letter not in (_U, _HEX, _UPPER_HEX):
            sign = b"+" if flags & _PLUS else b" " if flags & _SPACE else b""
            if value > mask >> 1:
                sign, value = b"-", -value & mask
        self._digits(value, sign, letter, flags, width)

    @compiled(inline=False)
    def _digits(self, value: int, sign: Bytes, letter: int, flags: int, width: int) -> None:
        text, at, value = memoryview(bytearray(21)), 21, value & WORD
        digits = b"0123456789ABCDEF" if letter == _UPPER_HEX else b"0123456789abcdef"
        while value or at == 21:
            at -= 1
            if letter in (_HEX, _UPPER_HEX):
                text[at], value = digits[value & 15], value >> 4
            else:
                text[at], value = digits[value % 10], value // 10
        if flags & (_ZEROS | _LEFT) == _ZEROS:
            self._put(sign)
            self._repeat(_ZERO, width - len(sign) - len(text[at:]))
            self._put(text[at:])
        else:
            text[at - len(sign) : at] = sign
            self._padded(text[at - len(sign) :], flags, width)

    @compiled
    def _padded(self, text: Bytes, flags: int, width: int) -> None:
        if width > len(text) and not flags & _LEFT:
            self._repeat(_BLANK, width - len(text))
        self._put(text)
        if flags & _LEFT:
            self._repeat(_BLANK, width - len(text))

    @compiled
    def _put(self, text: Bytes) -> None:
        out = self._extend(len(text))
        out[:] = text[: len(out)]

    @compiled(inline=False)
    def _repeat(self, byte: int, count: int) -> None:
        out = self._extend(max(count, 0))
        for n in range(len(out)):
            out[n] = byte

    @compiled(inline=True)
    def _extend(self, size: int) -> memoryview:
        """The part of the next `size` bytes that there is room for."""
        start = self._length
        self._length = start + size
        end = min(start + size, self._room)
        if end > len(self._text):
            self._enlarge(end)
        return self._text[min(start, end) : end]

    def _enlarge(self, size: int) -> None:
        self._text = grown(self._text, u8, 2 * size)
