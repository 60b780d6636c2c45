"""Reads packet captures as batches of Ethernet frames, and writes pcap."""

import struct
from collections.abc import Callable, Iterator
from typing import IO, BinaryIO

from emu.errors import InputError
from emu.loaders.capture import pcapng as capture_ng
from emu.loaders.capture.links import ETHERNET, converter
from emu.loaders.capture.packets import RECORD, PacketBatch, make_record, whole_records
from emu.loaders.capture.source import Source

_HEADER = "I2H4I"  # magic, version, two unused words, snap length, link type
_HEADER_SIZE = 24
_MAGIC_BY_TICK = {1000: 0xA1B2C3D4, 1: 0xA1B23C4D}
_PCAP_FORMS = {
    struct.pack(order + "I", magic): (order, tick)
    for tick, magic in _MAGIC_BY_TICK.items()
    for order in "<>"
}
_OTHER_COMPRESSORS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zX": "xz",
    b"BZh9": "bzip2",
    b"PK\x03\x04": "zip",
}
_SNAP_LENGTH = 262144  # tcpdump's own


def read_capture(stream: BinaryIO) -> Iterator[PacketBatch]:
    """Stream a pcap or pcapng file, which may be gzipped.

    A damaged file gives the packets before the damage, and then an InputError.
    """
    source, packets = Source(stream), 0
    try:
        for batch in _batches(source):
            packets += batch.packets
            yield batch
        source.finish()
    except InputError as error:
        if not packets:
            raise
        raise InputError(f"after packet {packets:,}: {error}") from None


def _batches(source: Source) -> Iterator[PacketBatch]:
    header = bytes(source.fill(_HEADER_SIZE))
    magic = header[:4]
    if magic == capture_ng.MAGIC:
        yield from capture_ng.Reader(source).batches()
    elif magic in _OTHER_COMPRESSORS:
        raise InputError(f"compressed with {_OTHER_COMPRESSORS[magic]}; unpack it, or use gzip")
    elif not header:
        source.finish()
        raise InputError("empty, so not a pcap or pcapng capture")
    elif magic not in _PCAP_FORMS:
        raise InputError("not a pcap or pcapng capture")
    elif len(header) >= _HEADER_SIZE:
        order, tick = _PCAP_FORMS[magic]
        link_type = struct.unpack_from(order + _HEADER, header)[-1] & 0xFFFF  # above it are flags
        source.use(_HEADER_SIZE)
        yield from _pcap_batches(source, order, tick, link_type)


def _pcap_batches(source: Source, order: str, tick: int, link_type: int) -> Iterator[PacketBatch]:
    to_ethernet = converter(link_type)
    while True:
        data = source.fill()
        packets, end = whole_records(data, order)
        if not packets:
            return
        records = bytes(data[:end])
        source.use(end)
        if (order, link_type) != ("<", ETHERNET):
            records = b"".join(_converted(records, order, to_ethernet))
        yield PacketBatch(records, packets, tick, source.progress)


def _converted(
    records: bytes, order: str, to_ethernet: Callable[[bytes], bytes]
) -> Iterator[bytes]:
    header, at = struct.Struct(order + "4I").unpack_from, 0
    while at < len(records):
        seconds, fraction, stored, original = header(records, at)
        at += RECORD.size + stored
        frame = to_ethernet(records[at - stored : at])
        yield make_record(seconds, fraction, frame, original - stored)


class PcapWriter:
    """Writes Ethernet frames, with times in nanoseconds."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        magic = _MAGIC_BY_TICK[1]
        stream.write(struct.pack("<" + _HEADER, magic, 2, 4, 0, 0, _SNAP_LENGTH, ETHERNET))

    def write(self, nanoseconds: int, frame: bytes) -> None:
        seconds, rest = divmod(nanoseconds, 10**9)
        uncaptured = len(frame) - _SNAP_LENGTH
        self._stream.write(make_record(seconds % (1 << 32), rest, frame[:_SNAP_LENGTH], uncaptured))
