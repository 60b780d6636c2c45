"""Streaming records into a trace."""

import threading
from collections import deque
from queue import Empty, SimpleQueue
from typing import IO, Any

from emu.errors import Error, InputError
from emu.instrument.tracefile.chunks import HEADER, MAX_RECORD_BYTES, Framer
from emu.instrument.tracefile.plain import (
    MAX_NESTING,
    MAX_RECORD_VALUES,
    check_shape,
    has_too_many_values,
    new_packer,
)
from emu.instrument.tracefile.streams import Compressor

# Records that are lists of entries. They are written in this order, so that wherever a trace is
# cut, what it holds of each is backed by the ones before.
STREAMS = ("sites", "effects", "journal", "events", "checks")

_FLUSH_BYTES = 1 << 20
_LARGE_ENTRY_BYTES = 4 << 20  # it gets a record of its own, so that no record outgrows a limit
_FLUSH_SECONDS = 0.2

_Record = tuple[str, bytes]


class TraceWriter:
    """Gathers entries, and has a thread write them out when they are many or have waited.

    The thread keeps the file current while the guest is busy or blocked, and Ctrl-C, which only
    the main thread sees, cannot tear a chunk.
    """

    def __init__(self, file: IO[bytes], name: str, *, compress: bool = False) -> None:
        """`file` is unbuffered, and stays the caller's to close."""
        self._file, self._name, self._framer = file, name, Framer()
        self.failure: OSError | None = None
        self._pack = new_packer().pack
        self._pending: dict[str, deque[bytes]] = {stream: deque() for stream in STREAMS}
        self._pending_bytes = 0
        self._compressor = Compressor() if compress else None
        self._started = False
        self._in_flight: SimpleQueue[None] | None = None
        self._requests: SimpleQueue[tuple[_Record | None, SimpleQueue[None]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="emu trace writer", daemon=True)
        self._thread.start()

    def add(self, stream: str, entry: Any) -> int:
        """Append an entry to one of `STREAMS`, and give its size."""
        packed = self._pack(entry)
        if len(packed) > _LARGE_ENTRY_BYTES:
            self.write(stream, [entry])
            return len(packed)
        if len(packed) >= MAX_NESTING:
            check_shape(packed, MAX_NESTING - 1)  # it goes into an array
        self._pending[stream].append(packed)
        self._pending_bytes += len(packed)
        if self._pending_bytes > _FLUSH_BYTES or self.failure:
            self._wait()  # for the last flush, not this one: the guest runs on meanwhile
            self._request(None)
        return len(packed)

    def write(self, type: str, value: Any) -> None:
        """Write a record now, after all the entries so far."""
        packed = self._pack(value)
        check_shape(packed)
        self._check_size(type, packed)
        self._request((type, packed))
        self._wait()

    def stop(self) -> None:
        """Write what is pending and take no more. `failure` tells whether all was written."""
        self._requests.put(None)
        self._thread.join()

    def check(self) -> None:
        if self.failure:
            raise Error(f"{self._name}: {self.failure.strerror}; the trace is cut short")

    def _check_size(self, type: str, packed: bytes) -> None:
        """Refuse what a reader would."""
        if len(packed) > MAX_RECORD_BYTES:
            limit = f"{MAX_RECORD_BYTES >> 20} MiB"
        elif has_too_many_values(packed, MAX_RECORD_VALUES):
            limit = f"{MAX_RECORD_VALUES:,} values"
        else:
            return
        raise InputError(f"{self._name}: its {type!r} record would be past the limit of {limit}")

    def _request(self, record: _Record | None) -> None:
        if not self._thread.is_alive():
            raise Error(f"{self._name}: the trace is closed")
        done: SimpleQueue[None] = SimpleQueue()
        self._pending_bytes = 0
        self._requests.put((record, done))
        self._in_flight = done

    def _wait(self) -> None:
        done, self._in_flight = self._in_flight, None
        if done:
            done.get()
        self.check()

    def _serve(self) -> None:
        while True:
            try:
                request = self._requests.get(timeout=_FLUSH_SECONDS)
            except Empty:
                self._write_out(None)
                continue
            if request is None:
                return self._write_out(None, last=True)
            try:
                self._write_out(request[0])
            finally:
                request[1].put(None)

    def _write_out(self, record: _Record | None, *, last: bool = False) -> None:
        records = [*self._gather(), *filter(None, [record])]
        if self.failure or not (records or last):
            return
        pieces: list[bytes | memoryview] = [] if self._started else [HEADER]
        self._started = True
        for type, data in records:
            pieces += self._framer.frame(type, data)
        if self._compressor:
            pieces = [*self._compressor.compress(pieces, last=last)]
        try:
            for piece in pieces:
                rest = memoryview(piece)
                while rest:
                    rest = rest[self._file.write(rest) :]
        except OSError as error:
            self.failure = error

    def _gather(self) -> list[_Record]:
        # Counted in reverse, since entries may be arriving: see STREAMS.
        counts = {stream: len(self._pending[stream]) for stream in reversed(STREAMS)}
        records = []
        for stream, entries in self._pending.items():
            if count := counts[stream]:
                array_header = b"\xdd" + count.to_bytes(4, "big")
                taken = [entries.popleft() for _ in range(count)]
                records.append((stream, b"".join([array_header, *taken])))
        return records
