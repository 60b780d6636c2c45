"""A trace's framing: the header, and chunks under a running checksum."""

import os
import stat
import zlib
from collections.abc import Container, Iterator
from typing import IO, Any, NamedTuple

import msgpack

from emu.errors import InputError
from emu.instrument.tracefile.plain import unpack
from emu.instrument.tracefile.streams import LOOKAHEAD, ZSTD_MAGIC, Expander, Plain

FORMAT, VERSION = "emu-trace", 1
HEADER: bytes = msgpack.packb({"format": FORMAT, "version": VERSION})

MAX_CHUNK_BYTES = 16 << 20
MAX_RECORD_BYTES = 528 << 20  # one value, over several chunks: the largest program and its name

_HEAD_BYTES = LOOKAHEAD  # what comes before a chunk's data fits in this
_HEADER_BYTES = 4096
_LENGTH_BYTES = {0xC4: 1, 0xC5: 2, 0xC6: 4}  # by the first byte of a msgpack bin
_WORTH_SKIPPING = 64 << 10


class NotATrace(InputError):
    """The file is of some other kind."""


class TraceCut(InputError):
    """A trace ends before its closing record. All that came before this error is sound."""


def damaged(path: str, offset: int, why: str) -> InputError:
    return InputError(f"{path}: the trace is damaged in the chunk at byte {offset:,}: {why}")


class Entrance(NamedTuple):
    """A record's start, from which a trace can be read with no look at what comes before."""

    offset: int
    in_file: int  # which differs under zstd
    checksum: int  # so far


class Record(NamedTuple):
    """The value that a chunk holds, with the `part` chunks before it."""

    type: str
    data: bytes  # empty, if the reader did not ask for this type
    path: str
    offset: int
    size: int
    entrance: Entrance | None = None  # the last, up to here

    def value(self) -> Any:
        try:
            return unpack(self.data)
        except ValueError as error:
            raise self.malformed(str(error)) from None

    def entries(self) -> list[Any]:
        if not isinstance(entries := self.value(), list):
            raise self.malformed()
        return entries

    def malformed(self, why: str = "") -> InputError:
        what = f"its {self.type!r} record is malformed"
        return damaged(self.path, self.offset, f"{what}: {why}" if why else what)


class Framer:
    """Turns records into chunks."""

    def __init__(self) -> None:
        self._crc = 0

    def frame(self, type: str, data: bytes) -> Iterator[bytes | memoryview]:
        rest = memoryview(data)
        while rest:
            piece, rest = rest[:MAX_CHUNK_BYTES], rest[MAX_CHUNK_BYTES:]
            name = "part" if rest else type
            self._crc = _checksum(name, piece, self._crc)
            head = {"type": name, "size": len(piece), "crc32": self._crc, "data": None}
            yield msgpack.packb(head)[:-1] + b"\xc6" + len(piece).to_bytes(4, "big")
            yield piece


def check_header(path: str) -> None:
    with _open(path) as file:
        _Parser(path, file).header()


def read_records(
    path: str, wanted: Container[str], *, check_all: bool = True, after: Record | None = None
) -> Iterator[Record]:
    """Every record before the closing one. Only `wanted` types come with their data.

    Without `check_all`, it does not read the others that are large.
    """
    with _open(path) as file:
        parser, entrance = _Parser(path, file), after.entrance if after else None
        records = parser.records(wanted, check_all, entrance)
        yield from (record for record in records if not after or record.offset > after.offset)


def _checksum(type: str, data: bytes | memoryview, previous: int) -> int:
    return zlib.crc32(data, zlib.crc32(type.encode(), previous))


def _open(path: str) -> IO[bytes]:
    try:
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            raise InputError(f"{path}: a trace is read more than once, so save it to a file first")
        return open(path, "rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


class _Parser:
    def __init__(self, path: str, file: IO[bytes]) -> None:
        self._path, self._file, self._buffer = path, file, bytearray()
        self._offset = self._start = 0  # of the next byte, and of the record that is being read
        self._compressed = file.read(4) == ZSTD_MAGIC
        file.seek(0)
        self._source = Expander(file) if self._compressed else Plain(file)

    def header(self) -> None:
        start = self._peek(_HEADER_BYTES)
        if len(start) < len(HEADER) and HEADER.startswith(start):
            raise InputError(f"{self._path}: {'ends in its header' if start else 'is empty'}")
        unpacker = msgpack.Unpacker(max_buffer_size=_HEADER_BYTES)
        unpacker.feed(start)
        try:
            header = unpacker.unpack()
        except (msgpack.UnpackException, ValueError):
            header = None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise NotATrace(f"{self._path}: not an emu trace; `emu run -o TRACE` writes one")
        version = header.get("version")
        if type(version) is not int or version < 1:
            raise InputError(f"{self._path}: the trace is damaged: its header has no version")
        if version > VERSION:
            raise InputError(
                f"{self._path}: the trace has version {version}, but this emu reads up to "
                f"version {VERSION}; use a newer emu"
            )
        self._take(unpacker.tell())

    def records(
        self, wanted: Container[str], check_all: bool, entrance: Entrance | None
    ) -> Iterator[Record]:
        if entrance:
            self._offset, in_file, previous = entrance
            self._file.seek(in_file)
        else:
            self.header()
            previous = 0
        while True:
            if not self._buffer and (place := self._source.tell()) is not None:
                entrance = Entrance(self._offset, place, previous)
            self._start, type, parts, total = self._offset, "part", [], 0
            while type == "part":
                type, size, crc = self._head()
                if (total := total + size) > MAX_RECORD_BYTES:
                    raise self._damaged(f"it is past the limit of {MAX_RECORD_BYTES >> 20} MiB")
                if check_all or size < _WORTH_SKIPPING or type == "part" or type in wanted:
                    parts.append(self._take(size))
                    if _checksum(type, parts[-1], previous) != crc:
                        raise self._damaged("its checksum does not match")
                else:
                    self._skip(size)
                previous = crc
            if type == "end":
                break
            data = b"".join(parts) if type in wanted else b""
            parts.clear()
            yield Record(type, data, self._path, self._start, self._offset - self._start, entrance)
        if self._peek(1):
            raise self._damaged("more data follows the closing record")

    def _head(self) -> tuple[str, int, int]:
        """Read up to a chunk's data, and give its type, size and checksum."""
        head = self._peek(_HEAD_BYTES)
        unpacker = msgpack.Unpacker(max_buffer_size=_HEAD_BYTES)
        unpacker.feed(head)
        try:
            fields = [unpacker.read_map_header(), *(unpacker.unpack() for _ in range(7))]
        except msgpack.OutOfData:
            if len(head) < _HEAD_BYTES:
                raise self._cut() from None
            fields = []
        except (msgpack.UnpackException, ValueError):
            fields = []
        match fields:
            case [4, "type", str(type), "size", int(size), "crc32", int(crc), "data"]:
                if size > MAX_CHUNK_BYTES:
                    raise self._damaged(f"it is past the limit of {MAX_CHUNK_BYTES >> 20} MiB")
                # The size is there twice, which tells a damaged one from a file that was cut.
                width = _LENGTH_BYTES.get(self._take(unpacker.tell() + 1)[-1])
                if width and int.from_bytes(self._take(width), "big") == size:
                    return type, size, crc
        raise self._damaged("it is not laid out as a chunk")

    def _read(self, wanted: int) -> bytes | None:
        try:
            return self._source.read(wanted)
        except ValueError as error:
            raise self._damaged(str(error)) from None

    def _peek(self, size: int) -> bytes:
        while (lack := size - len(self._buffer)) > 0 and (piece := self._read(lack)) is not None:
            self._buffer += piece
        return bytes(self._buffer[:size])

    def _take(self, size: int) -> bytes:
        pieces = []
        while size:
            pieces.append(piece := self._next_piece(size))
            size -= len(piece)
        return b"".join(pieces)

    def _skip(self, size: int) -> None:
        while size:
            skipped = 0 if self._buffer else self._source.skip(size)
            self._offset += skipped
            size -= skipped or len(self._next_piece(size))

    def _next_piece(self, most: int) -> bytes | bytearray:
        piece: bytes | bytearray | None
        if self._buffer:
            piece = self._buffer[:most]
            del self._buffer[:most]
        elif (piece := self._read(most)) is None:
            raise self._cut()
        elif len(piece) > most:
            self._buffer += memoryview(piece)[most:]
            piece = piece[:most]
        self._offset += len(piece)
        return piece

    def _damaged(self, why: str) -> InputError:
        return damaged(self._path, self._start, why)

    def _cut(self) -> TraceCut:
        return TraceCut(
            f"{self._path}: the trace is cut short: it ends at byte {self._start:,}"
            + (" of its uncompressed form" if self._compressed else "")
        )
