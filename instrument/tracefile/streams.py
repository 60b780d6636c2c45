"""A trace's bytes, plain or under zstd, with a quick way past those that are not wanted."""

import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
LOOKAHEAD = 64  # a reader may take this much of a chunk's data before it decides to skip the rest

_BITE = 512  # zstd expands at most 32,768-fold, so one bite gives at most 16 MiB
_LEVEL = 1
_FIRST_FRAME_BYTES = 2 << 20  # a short trace is one frame
_OWN_FRAME_SIZES = range(64 << 10, (16 << 20) + 1)
_FRAME_HEAD_BYTES, _BLOCK_HEAD_BYTES, _CHECKSUM_BYTES = 18, 3, 4
_REPEATED_BYTE = 1  # a type of block


class Plain:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, wanted: int) -> bytes | None:
        """Some bytes, perhaps none, or more than are wanted. None at the end."""
        return self._file.read(wanted) or None

    def skip(self, most: int) -> int:
        """Pass over as many bytes as is quick to do, and say how many."""
        size = max(min(most, os.fstat(self._file.fileno()).st_size - self._file.tell()), 0)
        self._file.seek(size, os.SEEK_CUR)
        return size

    def tell(self) -> int | None:
        """The place in the file, if another reader could start there."""
        return self._file.tell()


class Expander(Plain):
    """Damage is a ValueError."""

    def __init__(self, file: IO[bytes]) -> None:
        import zstandard

        super().__init__(file)
        self._zstd, self._context = zstandard, zstandard.ZstdDecompressor()
        self._frame: Any = None  # that has been begun

    def read(self, wanted: int) -> bytes | None:
        try:
            stored, size = self._whole_frame()
            return self._context.decompress(self._file.read(stored)) if size else self._bite()
        except self._zstd.ZstdError as error:
            raise ValueError(str(error)) from None

    def skip(self, most: int) -> int:
        stored, size = self._whole_frame()
        return size if 0 < size <= most and super().skip(stored) else 0

    def tell(self) -> int | None:
        return None if self._frame else self._file.tell()

    def _bite(self) -> bytes | None:
        """Unlike the stream readers, this gives all that an unfinished frame holds."""
        if not (bite := self._file.read(_BITE)):
            return None
        frame = self._frame = self._frame or self._context.decompressobj()
        data: bytes = frame.decompress(bite)
        if frame.eof:
            self._file.seek(-len(frame.unused_data), os.SEEK_CUR)
            self._frame = None
        return data

    def _whole_frame(self) -> tuple[int, int]:
        """If one of a chunk's own starts here, its size as stored and as expanded. Else zeros."""
        if self._frame:
            return 0, 0
        descriptor, start = self._file.fileno(), self._file.tell()
        head = os.pread(descriptor, _FRAME_HEAD_BYTES, start)
        try:
            frame = self._zstd.get_frame_parameters(head)
        except self._zstd.ZstdError:
            return 0, 0
        if not head.startswith(ZSTD_MAGIC) or frame.content_size not in _OWN_FRAME_SIZES:
            return 0, 0
        at, room = self._zstd.frame_header_size(head), os.fstat(descriptor).st_size - start
        while at < min(room, 2 * frame.content_size):
            block = int.from_bytes(os.pread(descriptor, _BLOCK_HEAD_BYTES, start + at), "little")
            at += _BLOCK_HEAD_BYTES + (1 if block >> 1 & 3 == _REPEATED_BYTE else block >> 3)
            if block & 1:  # the last
                at += _CHECKSUM_BYTES * frame.has_checksum
                return (at, frame.content_size) if at <= room else (0, 0)
        return 0, 0


class Compressor:
    def __init__(self) -> None:
        import zstandard

        self._zstd, self._context = zstandard, zstandard.ZstdCompressor(_LEVEL, write_checksum=True)
        self._frame, self._taken = self._context.compressobj(), 0

    def compress(self, pieces: Iterable[bytes | memoryview], *, last: bool) -> Iterator[bytes]:
        """What it gives is enough to expand them all. A large one gets a frame of its own."""
        for piece in pieces:
            if self._taken > _FIRST_FRAME_BYTES and len(piece) - LOOKAHEAD in _OWN_FRAME_SIZES:
                yield self._frame.compress(piece[:LOOKAHEAD]) + self._frame.flush()
                yield self._context.compress(piece[LOOKAHEAD:])
                self._frame = self._context.compressobj()
            else:
                yield self._frame.compress(piece)
            self._taken += len(piece)
        zstd = self._zstd
        yield self._frame.flush(
            zstd.COMPRESSOBJ_FLUSH_FINISH if last else zstd.COMPRESSOBJ_FLUSH_BLOCK
        )
