"""The events that the user has yet to read, in flat memory."""

from typing import NamedTuple

from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import Record, array, compiled, load, store, u8, u64

# Each starts with its position, its source, and the lengths of its data and of its packet.
_SOURCE, _DATA_LENGTH, _PACKET_LENGTH, _HEADER_BYTES = 8, 16, 20, 24
_BYTES_TO_TRACK_AN_EVENT = 160  # once it has been read


class Event(NamedTuple):
    position: int  # events are read in this order
    data: bytes
    source: int = 0  # the address that it was copied from, which may tell its type
    packet: bytes = b""


class Backlog(Record):
    count: u64
    _start: u64
    _end: u64
    _bytes: memoryview

    def __init__(self, memory: Memory, owner: str) -> None:
        self._memory, self._owner = memory, owner

    @property
    @compiled
    def footprint(self) -> int:
        return self._end - self._start + self.count * (_BYTES_TO_TRACK_AN_EVENT - _HEADER_BYTES)

    @compiled(inline=True)
    def add(self, position: int, data: Bytes, source: int, packet: Bytes) -> None:
        size = _HEADER_BYTES + len(data) + len(packet)
        if self._end + size > len(self._bytes):
            self._make_room(size)
        row = self._bytes[self._end : self._end + size]
        store(row, 0, 8, position)
        store(row, _SOURCE, 8, source)
        store(row, _DATA_LENGTH, 8, len(data) | len(packet) << 32)
        row[_HEADER_BYTES : _HEADER_BYTES + len(data)] = data
        if packet:
            row[_HEADER_BYTES + len(data) :] = packet
        self._end, self.count = self._end + size, self.count + 1

    @compiled
    def drop_oldest(self) -> None:
        lengths = load(self._bytes, self._start + _DATA_LENGTH, 8)
        self._start += _HEADER_BYTES + (lengths & 0xFFFFFFFF) + (lengths >> 32)
        self.count -= 1

    def take_all(self) -> list[Event]:
        events = []
        while self.count:
            row = self._bytes[self._start :]
            self.drop_oldest()
            split = _HEADER_BYTES + load(row, _DATA_LENGTH, 4)
            data, packet = (
                row[_HEADER_BYTES:split],
                row[split : split + load(row, _PACKET_LENGTH, 4)],
            )
            events.append(Event(load(row, 0, 8), bytes(data), load(row, _SOURCE, 8), bytes(packet)))
        self._start = self._end = 0
        return sorted(events)

    def _make_room(self, size: int) -> None:
        kept = self._bytes[self._start : self._end]
        if (wanted := 2 * (len(kept) + size)) > len(self._bytes):
            wanted = max(wanted, 2 * len(self._bytes))
            self._memory.charge(wanted - len(self._bytes), self._owner)
            # Pages that are only reserved cost nothing, whereas a copy touches new ones.
            whole = memoryview(self._bytes.obj)
            self._bytes = (whole if wanted <= len(whole) else array(u8, 8 * wanted))[:wanted]
        self._bytes[: len(kept)] = kept
        self._start, self._end = 0, len(kept)
