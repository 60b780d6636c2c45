"""Packets in bulk, in a layout that native code can walk."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from emu.errors import InputError
from emu.jit import compiled, load, when_hot

# A classic little-endian pcap record: seconds, fraction, stored length, length on the wire.
RECORD = struct.Struct("<4I")
HEADER_BYTES = RECORD.size


def make_record(seconds: int, fraction: int, frame: bytes, uncaptured: int = 0) -> bytes:
    """`uncaptured` counts the bytes that were on the wire beyond `frame`."""
    return RECORD.pack(seconds, fraction, len(frame), len(frame) + max(uncaptured, 0)) + frame


@compiled
def _whole_records(data: bytes | memoryview) -> tuple[int, int, bool]:
    """How many complete records `data` starts with, where the last of them ends, and whether a
    snap length has cut any."""
    records = end = 0
    is_cut = False
    while end + HEADER_BYTES <= len(data):
        size = load(data, end + 8, 4)
        if end + HEADER_BYTES + size > len(data):
            break
        if load(data, end + 12, 4) > size:
            is_cut = True
        records, end = records + 1, end + HEADER_BYTES + size
    return records, end, is_cut


whole_records = when_hot(_whole_records)


class PacketBatch(NamedTuple):
    """`packets` Ethernet frames, each behind a RECORD."""

    records: bytes
    packets: int
    tick: int = 1  # nanoseconds in one unit of the fraction
    progress: float | None = None  # the share of the file read so far, if its size is known
    padded: int = 0  # how many had been cut by a snap length

    @classmethod
    def of_frame(cls, frame: bytes, nanoseconds: int = 0) -> "PacketBatch":
        return cls(make_record(*divmod(nanoseconds, 10**9), frame), 1)

    def checked(self) -> "PacketBatch":
        """This batch, if it is safe to walk. Call it on any that was stored."""
        if not (
            type(self.records) is bytes
            and type(self.packets) is type(self.tick) is int
            and 0 < self.tick <= 10**9
            and whole_records(self.records)[:2] == (self.packets, len(self.records))
        ):
            raise InputError("a batch of packets is damaged: its records do not match its count")
        return self

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Each frame with its time in nanoseconds."""
        offset = 0
        for _ in range(self.packets):
            seconds, fraction, size, _ = RECORD.unpack_from(self.records, offset)
            offset += RECORD.size + size
            yield seconds * 10**9 + fraction * self.tick, self.records[offset - size : offset]
