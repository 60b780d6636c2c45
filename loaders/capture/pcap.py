"""Reads packet captures as batches of Ethernet frames, and writes pcap."""

import struct
from collections.abc import Iterator
from typing import IO, BinaryIO

from emu.errors import InputError
from emu.loaders.capture import pcapng as capture_ng
from emu.loaders.capture.batching import Saved, batched
from emu.loaders.capture.links import ETHERNET, converter
from emu.loaders.capture.packets import RECORD, PacketBatch, make_record, whole_records
from emu.loaders.capture.source import Source

_HEADER = "I2H4I"  # magic, version, two unused words, snap length, link type
_HEADER_SIZE = 24
_NANOSECOND_MAGIC = 0xA1B23C4D
# The tick, and the size of a record's header. The third is of Kuznetzov's patched libpcap.
_MAGICS = {0xA1B2C3D4: (1000, 16), _NANOSECOND_MAGIC: (1, 16), 0xA1B2CD34: (1000, 24)}
_PCAP_FORMS = {
    struct.pack(order + "I", magic): (order, *form)
    for magic, form in _MAGICS.items()
    for order in "<>"
}
_DG_UX = 543  # its tcpdump's major version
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
            raise InputError(str(error)) from None
        raise type(error)(f"after packet {packets:,}: {error}") from None


def _batches(source: Source) -> Iterator[PacketBatch]:
    header = bytes(source.fill(_HEADER_SIZE))
    magic = header[:4]
    if magic == capture_ng.MAGIC:
        yield from batched(capture_ng.Reader(source).packets(), 1, source)
    elif magic in _OTHER_COMPRESSORS:
        raise InputError(f"compressed with {_OTHER_COMPRESSORS[magic]}; unpack it, or use gzip")
    elif not header:
        source.finish()
        raise InputError("empty, so not a pcap or pcapng capture")
    elif magic not in _PCAP_FORMS:
        raise InputError("not a pcap or pcapng capture")
    elif len(header) >= _HEADER_SIZE:
        source.use(_HEADER_SIZE)
        yield from _pcap_batches(source, header)


def _pcap_batches(source: Source, header: bytes) -> Iterator[PacketBatch]:
    order, tick, header_size = _PCAP_FORMS[header[:4]]
    _, major, minor, *_, link_type = struct.unpack_from(order + _HEADER, header)
    if major not in (2, _DG_UX):
        raise InputError(f"pcap of version {major}.{minor} is not supported")
    link_type &= 0xFFFF  # above it are flags
    is_old = major == _DG_UX or minor < 4
    while (order, header_size, link_type, is_old) == ("<", RECORD.size, ETHERNET, False):
        packets, end, is_cut = whole_records(data := source.fill())
        if is_cut or not packets:
            break
        records = bytes(data[:end])
        source.use(end)
        yield PacketBatch(records, packets, tick, source.progress)
    layout = struct.Struct(f"{order}4I{header_size - RECORD.size}x")
    yield from batched(_packets(source, layout, link_type, is_old), tick, source)


def _packets(
    source: Source, header: struct.Struct, link_type: int, is_old: bool
) -> Iterator[Saved]:
    to_ethernet = converter(link_type)
    while True:
        data, at = bytes(source.fill()), 0
        while (start := at + header.size) <= len(data):
            seconds, fraction, stored, on_wire = header.unpack_from(data, at)
            if is_old and stored > on_wire:  # writers before 2.4 may swap the two
                stored, on_wire = on_wire, stored
            if start + stored > len(data):
                break
            yield seconds, fraction, data[start : (at := start + stored)], on_wire, to_ethernet
        if not at:
            return
        source.use(at)


class PcapWriter:
    """Writes Ethernet frames, with times in nanoseconds."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        fields = _NANOSECOND_MAGIC, 2, 4, 0, 0, _SNAP_LENGTH, ETHERNET
        stream.write(struct.pack("<" + _HEADER, *fields))

    def write(self, nanoseconds: int, frame: bytes) -> None:
        seconds, rest = divmod(nanoseconds, 10**9)
        uncaptured = len(frame) - _SNAP_LENGTH
        self._stream.write(make_record(seconds % (1 << 32), rest, frame[:_SNAP_LENGTH], uncaptured))
