"""Packets that must be rewritten, one by one, on their way into batches."""

from collections.abc import Callable, Iterable, Iterator

from emu.errors import InputError
from emu.loaders.capture.packets import PacketBatch, make_record
from emu.loaders.capture.source import MAX_RECORD_BYTES, TOO_LONG, Source

# Seconds, their fraction, the saved bytes, the length on the wire, and the way to Ethernet.
Saved = tuple[int, int, bytes, int, Callable[[bytes], bytes]]


def batched(packets: Iterable[Saved], tick: int, source: Source) -> Iterator[PacketBatch]:
    """Each is padded to its length on the wire. An error comes after the packets before it."""
    records: list[bytes] = []
    size = padded = 0
    failure = None
    try:
        for seconds, fraction, frame, on_wire, to_ethernet in packets:
            if on_wire > MAX_RECORD_BYTES:
                raise InputError(TOO_LONG)
            record = make_record(seconds, fraction, to_ethernet(frame.ljust(on_wire, b"\0")))
            if records and size + len(record) > MAX_RECORD_BYTES:
                yield PacketBatch(b"".join(records), len(records), tick, source.progress, padded)
                records, size, padded = [], 0, 0
            records.append(record)
            size, padded = size + len(record), padded + (on_wire > len(frame))
    except InputError as error:
        failure = error
    if records:
        yield PacketBatch(b"".join(records), len(records), tick, source.progress, padded)
    if failure:
        raise failure
