"""Packets in bulk, in a layout that native code can walk."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

# A classic little-endian pcap record: seconds, fraction, stored length, length on the wire.
RECORD = struct.Struct("<4I")


class PacketBatch(NamedTuple):
    """`packets` Ethernet frames, each behind a RECORD."""

    records: bytes
    packets: int
    tick: int = 1  # nanoseconds in one unit of the fraction
    progress: float | None = None  # the share of the file read so far, if its size is known

    @classmethod
    def of_frame(cls, frame: bytes, nanoseconds: int = 0) -> "PacketBatch":
        return cls(RECORD.pack(*divmod(nanoseconds, 10**9), len(frame), len(frame)) + frame, 1)

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Each frame with its time in nanoseconds."""
        offset = 0
        for _ in range(self.packets):
            seconds, fraction, size, _ = RECORD.unpack_from(self.records, offset)
            offset += RECORD.size + size
            yield seconds * 10**9 + fraction * self.tick, self.records[offset - size : offset]
