"""pcapng, the format that Wireshark saves."""

import struct
from collections.abc import Generator, Iterator
from typing import NamedTuple

from emu.errors import CutShort, InputError
from emu.loaders.capture.batching import Saved
from emu.loaders.capture.links import converter
from emu.loaders.capture.source import CUT_SHORT, Source

MAGIC = b"\n\r\r\n"
MAX_INTERFACES = 1 << 16  # in one section

_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_TIME_RESOLUTION, _TIME_OFFSET = 9, 14  # options of an interface
_DAMAGED = "a pcapng block is damaged"


class _Interface(NamedTuple):
    link_type: int
    snap_length: int
    ticks_per_second: int
    offset_seconds: int


class _Layouts(NamedTuple):
    """Of one section, in its byte order."""

    order: str
    block: struct.Struct
    packets: dict[int, struct.Struct]  # interface, time (high, low), stored and original length

    @classmethod
    def of(cls, order: str) -> "_Layouts":
        packets = {_PACKET: "8x5I", _OLD_PACKET: "8xH2x4I"}
        layouts = {kind: struct.Struct(order + fields) for kind, fields in packets.items()}
        return cls(order, struct.Struct(order + "2I"), layouts)


class Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._layouts = _Layouts.of("<")
        self._interfaces: list[_Interface] = []
        self._time = 0, 0  # of the last packet, which a simple packet block inherits

    def packets(self) -> Iterator[Saved]:
        try:
            while (yield from self._read_window()):
                pass
        except struct.error:
            raise InputError(_DAMAGED) from None

    def _read_window(self) -> Generator[Saved, None, bool]:
        """Gives whether it got any further."""
        data, at = bytes(self._source.fill()), 0
        while at + 12 <= len(data):
            kind, size = self._layouts.block.unpack_from(data, at)
            if kind == _SECTION:
                self._start_section(data[at + 8 : at + 12])
                kind, size = self._layouts.block.unpack_from(data, at)
            if size < 12 or size % 4:
                raise InputError(_DAMAGED)
            block = data[at : at + size]
            if len(block) < size:
                if at == 0 and kind not in (_INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET):
                    self._skip(size)  # TLS secrets and name tables can be of any length
                    return True
                break
            if block[4:8] != block[-4:]:
                raise InputError(_DAMAGED)
            if kind == _INTERFACE:
                self._add_interface(block)
            elif kind in (_PACKET, _OLD_PACKET, _SIMPLE_PACKET):
                yield self._packet(kind, block)
            at += size
        self._source.use(at)
        return at > 0

    def _skip(self, size: int) -> None:
        while size:
            step = min(size, len(self._source.fill()))
            if not step:
                raise CutShort(CUT_SHORT)
            self._source.use(step)
            size -= step

    def _start_section(self, magic: bytes) -> None:
        if magic not in _BYTE_ORDERS:
            raise InputError(_DAMAGED)
        self._layouts, self._interfaces = _Layouts.of(_BYTE_ORDERS[magic]), []

    def _add_interface(self, block: bytes) -> None:
        if len(self._interfaces) == MAX_INTERFACES:
            raise InputError(f"the capture has more than {MAX_INTERFACES:,} interfaces")
        order = self._layouts.order
        link_type, snap_length = struct.unpack_from(order + "8xH2xI", block)
        ticks_per_second, offset, at = 10**6, 0, 16
        while at + 4 < len(block):
            option, size = struct.unpack_from(order + "2H", block, at)
            if option == _TIME_RESOLUTION:
                exponent = block[at + 4]
                ticks_per_second = 2 ** (exponent & 127) if exponent & 128 else 10**exponent
            elif option == _TIME_OFFSET:
                (offset,) = struct.unpack_from(order + "q", block, at + 4)
            at += 4 + size + -size % 4
        self._interfaces.append(_Interface(link_type, snap_length, ticks_per_second, offset))

    def _packet(self, kind: int, block: bytes) -> Saved:
        if kind == _SIMPLE_PACKET:
            interface, start = self._interface(0), 12
            (original,) = struct.unpack_from(self._layouts.order + "I", block, 8)
            stored = min(original, interface.snap_length or original)
        else:
            number, high, low, stored, original = self._layouts.packets[kind].unpack_from(block)
            interface, start = self._interface(number), 28
            nanoseconds = (high << 32 | low) * 10**9 // interface.ticks_per_second
            self._time = divmod(nanoseconds + interface.offset_seconds * 10**9, 10**9)
            if not 0 <= self._time[0] < 1 << 32:
                raise InputError("a packet's time lies outside the years 1970 to 2106")
        if start + stored + 4 > len(block):
            raise InputError(_DAMAGED)
        return *self._time, block[start : start + stored], original, converter(interface.link_type)

    def _interface(self, number: int) -> _Interface:
        if number >= len(self._interfaces):
            raise InputError(f"a packet names interface {number}, which the capture lacks")
        return self._interfaces[number]
