"""The bytes of a capture, from a file or a pipe, compressed or not."""

import os
import stat
import zlib
from typing import BinaryIO

from emu.errors import CutShort, InputError

MAX_RECORD_BYTES = 1 << 20  # of a packet or block with its header; also the size of a batch
CUT_SHORT = "the capture is cut short"
TOO_LONG = f"a packet is damaged, or longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"

_PIECE_BYTES = 1 << 16
_GZIP = b"\x1f\x8b"
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


class Source:
    """A window on the stream. A reader looks at `fill()`, then says how much it used."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._size, self._position = stream, _remaining_size(stream), 0
        # One buffer, filled in small pieces: fresh memory would cost more than the reading does.
        self._window, self._unused = memoryview(bytearray(MAX_RECORD_BYTES)), 0
        self._compressed = b""
        self._inflater = None
        self._damage: InputError | None = None
        if self.fill(len(_GZIP)) == _GZIP:
            self._unused, self._compressed = 0, _GZIP
            self._inflater = zlib.decompressobj(_GZIP_FORMAT)

    @property
    def progress(self) -> float | None:
        return min(self._position / self._size, 1.0) if self._size else None

    def fill(self, size: int = MAX_RECORD_BYTES) -> memoryview:
        """The unused bytes: at least `size`, unless the stream ends. They last until `use`."""
        read = self._inflate if self._inflater else self._read
        while self._unused < size and (piece := read(min(size - self._unused, _PIECE_BYTES))):
            self._window[self._unused : self._unused + len(piece)] = piece
            self._unused += len(piece)
        return self._window[: self._unused]

    def use(self, size: int) -> None:
        self._unused -= size
        self._window[: self._unused] = self._window[size : size + self._unused]

    def finish(self) -> None:
        """A reader can use no more. Say why, unless the capture ended where it should."""
        if self._damage:
            raise self._damage
        if self._unused == MAX_RECORD_BYTES:
            raise InputError(TOO_LONG)
        if self._unused:
            raise CutShort(CUT_SHORT)

    def _read(self, size: int) -> bytes:
        try:
            piece = self._stream.read(size)
        except OSError as error:
            raise InputError(error.strerror or str(error)) from None
        self._position += len(piece)
        return piece

    def _inflate(self, size: int) -> bytes:
        assert self._inflater
        piece = b""
        while not piece and not self._damage:
            compressed = self._compressed or self._read(_PIECE_BYTES)
            if self._inflater.eof:  # another gzip member may follow
                if not compressed:
                    break
                self._inflater = zlib.decompressobj(_GZIP_FORMAT)
            try:
                piece = self._inflater.decompress(compressed, size)
            except zlib.error:
                self._damage = InputError("the gzip data is damaged")
                break
            finished = self._inflater.eof
            self._compressed = (
                self._inflater.unused_data if finished else self._inflater.unconsumed_tail
            )
            if not (piece or compressed or finished):
                self._damage = CutShort("the gzip data is cut short")
        return piece


def _remaining_size(stream: BinaryIO) -> int | None:
    try:
        status = os.fstat(stream.fileno())
        return status.st_size - stream.tell() if stat.S_ISREG(status.st_mode) else None
    except OSError:
        return None
