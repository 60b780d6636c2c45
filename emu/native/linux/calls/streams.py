"""Reading and writing, and copying from one descriptor to another."""

import errno
import os
import select
import stat
from collections.abc import Callable, Sequence
from resource import RLIMIT_FSIZE
from typing import NamedTuple

from emu.native.engine.hooks.layout import PAGE, READ
from emu.native.linux.calls.base import outside
from emu.native.linux.state.blocking import Block, Waits, retrying, until_ready
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.errors import failure, require
from emu.native.linux.state.host import READABLE, WRITABLE, HostFile, buffer, host_call
from emu.native.linux.state.outside import Outside, Span
from emu.native.linux.state.sharing import SharedFiles
from emu.native.linux.state.signals import FROM_USER, INFO_BYTES, XFSZ, signal_info, signalfd_record
from emu.native.linux.state.tasks import Thread
from emu.native.linux.state.transfers import DONT_WAIT, breaking_pipe, socket_waits, write_all
from emu.native.linux.state.user import LARGEST_TRANSFER, UserMemory

_LARGEST_PIECE = 1 << 22  # for a socket
_HERE = -1  # an offset of preadv2 and pwritev2


class StreamCalls(NamedTuple):
    user: UserMemory
    descriptors: Descriptors
    shared: SharedFiles
    thread: Thread
    world: Outside

    def _read_into(self, number: int, spans: Sequence[Span], offset: int | None) -> Waits[int]:
        file, wanted = self.descriptors[number].file, self.user.room(spans)
        host, asked = file.number, sum(size for _, size in spans)
        if (mask := self.descriptors[number].description.signals) is not None:
            data = yield from self._read_signal(file, mask, wanted)
        elif asked and not wanted:  # only the host knows whether there is anything to fault on
            return host_call("read" if offset is None else "pread64", host, 0, asked, offset or 0)
        elif offset is not None:
            data = os.pread(host, wanted, offset)
        elif file.is_socket and wanted:
            room = buffer(min(wanted, _LARGEST_PIECE))
            size = yield from retrying(
                lambda: host_call("recvfrom", host, room, len(room), DONT_WAIT, 0, 0),
                socket_waits(file, READABLE),
            )
            data = bytes(memoryview(room)[:size])
        else:
            if wanted and file.may_wait:
                yield from until_ready(file, READABLE)
            data = os.read(host, wanted)
        self.user.scatter(spans, data)
        return len(data)

    def _read_signal(self, file: HostFile, mask: int, wanted: int) -> Waits[bytes]:
        require(wanted >= INFO_BYTES)
        thread = self.thread
        while not (info := thread.pending.first(mask) or thread.process.pending.first(mask)):
            require(not file.flags & os.O_NONBLOCK, errno.EAGAIN)
            yield Block([(file, READABLE)])
        self.world.cause("taken", info[0])
        return signalfd_record(info)

    def _write_from(self, number: int, spans: Sequence[Span], offset: int | None) -> Waits[int]:
        descriptor = self.descriptors[number]
        file = descriptor.file
        host, asked = file.number, sum(size for _, size in spans)
        if self.user.room(spans, READ) < min(asked, PAGE if file.may_wait else 1):
            require(not file.may_wait, errno.EFAULT)
            # Only the host knows whether it would fault, fail sooner, or never look.
            return host_call("write" if offset is None else "pwrite64", host, 0, asked, offset or 0)
        data = self.user.gather(spans)
        if offset is not None or not file.may_wait:
            data = self._within_limit(file, offset, data)
            clean = self.thread.space.mappings.clean_pages(file, offset, len(data))
            size = os.write(host, data) if offset is None else os.pwrite(host, data, offset)
            for address, read in clean:
                self.user.refresh(address, read())
            self._note_writing(file, offset, size)
            return size

        def attempt(part: memoryview) -> int:
            if file.is_socket:
                piece = bytes(part[:_LARGEST_PIECE])
                return host_call("sendto", host, piece, len(piece), DONT_WAIT, 0, 0)
            if descriptor.description.is_inherited:
                require(file.is_ready(WRITABLE) or not file.flags & os.O_ACCMODE, errno.EAGAIN)
                part = part[: select.PIPE_BUF]
            with descriptor.without_waiting():
                return os.write(host, part)

        def block() -> Block | None:
            return None if file.flags & os.O_NONBLOCK else Block([(file, WRITABLE)])

        waits = socket_waits(file, WRITABLE) if file.is_socket else block
        with breaking_pipe(self.world, self.thread):
            return (yield from write_all(data, attempt, waits))

    def _within_limit(self, file: HostFile, offset: int | None, data: bytes) -> bytes:
        process = self.thread.process
        if RLIMIT_FSIZE not in process.limits or not stat.S_ISREG(file.status.st_mode):
            return data
        room = process.limits[RLIMIT_FSIZE][0] - file.place_of_write(offset)
        if data and room <= 0:
            self.world.cause("signal", process.id, self.thread.id, signal_info(XFSZ, FROM_USER))
            raise failure(errno.EFBIG)
        return data[:room]

    def _note_writing(self, file: HostFile, offset: int | None, size: int) -> None:
        if self.shared.holds(file):
            start = os.lseek(file.number, 0, os.SEEK_CUR) - size if offset is None else offset
            self.shared.note_change(file, start, size)

    @outside("pread64")
    def read(self, number: int, address: int, size: int, offset: int | None = None) -> Waits[int]:
        require(not size >> 63, errno.EFAULT)
        return self._read_into(number, [(address, size)], offset)

    @outside("pwrite64")
    def write(self, number: int, address: int, size: int, offset: int | None = None) -> Waits[int]:
        require(not size >> 63, errno.EFAULT)
        return self._write_from(number, [(address, size)], offset)

    @outside("preadv")
    def readv(self, number: int, address: int, count: int, offset: int | None = None) -> Waits[int]:
        return self._read_into(number, self.user.vectors(address, count), offset)

    @outside("pwritev")
    def writev(
        self, number: int, address: int, count: int, offset: int | None = None
    ) -> Waits[int]:
        return self._write_from(number, self.user.vectors(address, count), offset)

    @outside()
    def preadv2(
        self, number: int, address: int, count: int, at: int, _: int, flags: int
    ) -> Waits[int]:
        require(not flags & 0xFFFFFFFF, errno.EOPNOTSUPP)
        return self.readv(number, address, count, None if at == _HERE else at)

    @outside()
    def pwritev2(
        self, number: int, address: int, count: int, at: int, _: int, flags: int
    ) -> Waits[int]:
        require(not flags & 0xFFFFFFFF, errno.EOPNOTSUPP)
        return self.writev(number, address, count, None if at == _HERE else at)

    def _copy(
        self, source: int, source_at: int, sink: int, sink_at: int, call: Callable[..., int]
    ) -> Waits[int]:
        """`call` takes each host descriptor with a pointer to its offset, or None."""
        reader, writer = self.descriptors[source].file, self.descriptors[sink].file
        addresses, promptly = (source_at, sink_at), self.descriptors[sink].without_waiting
        offsets = [buffer(self.user.memory.read(at, 8), 8) if at else None for at in addresses]
        while True:
            yield from until_ready(reader, READABLE)
            yield from until_ready(writer, WRITABLE)
            try:
                with breaking_pipe(self.world, self.thread), promptly():
                    size = call(reader.number, offsets[0], writer.number, offsets[1])
                break
            except BlockingIOError:
                require(not (reader.flags | writer.flags) & os.O_NONBLOCK, errno.EAGAIN)
        for address, offset in zip(addresses, offsets, strict=True):
            self.user.put(address, offset.raw if offset else b"")
        self._note_writing(writer, self.user.word(sink_at) - size if sink_at else None, size)
        return size

    @outside()
    def copy_file_range(self, *words: int) -> Waits[int]:
        source, source_at, sink, sink_at, size, flags = words
        size = min(size, LARGEST_TRANSFER)
        return self._copy(
            source,
            source_at,
            sink,
            sink_at,
            lambda *e: host_call("copy_file_range", *e, size, flags),
        )

    @outside()
    def splice(self, *words: int) -> Waits[int]:
        source, source_at, sink, sink_at, size, flags = words
        if flags & os.SPLICE_F_NONBLOCK:
            ends = (source, READABLE), (sink, WRITABLE)
            require(all(self.descriptors[n].file.is_ready(e) for n, e in ends), errno.EAGAIN)
        return self._copy(
            source, source_at, sink, sink_at, lambda *ends: host_call("splice", *ends, size, flags)
        )

    @outside()
    def tee(self, source: int, sink: int, size: int, flags: int) -> Waits[int]:
        return self._copy(
            source, 0, sink, 0, lambda a, _, b, __: host_call("tee", a, b, size, flags)
        )

    @outside()
    def sendfile(self, sink: int, source: int, at: int, size: int) -> Waits[int]:
        return self._copy(
            source, at, sink, 0, lambda a, p, b, _: host_call("sendfile", b, a, p, size)
        )

    @outside()
    def lseek(self, number: int, offset: int, whence: int) -> int:
        descriptor = self.descriptors[number]
        descriptor.description.names = None
        return host_call("lseek", descriptor.host, offset, whence)

    @outside("fdatasync")
    def fsync(self, number: int) -> None:
        os.fsync(self.descriptors[number].host)

    @outside()
    def sync(self) -> None:
        os.sync()

    @outside()
    def syncfs(self, number: int) -> None:
        host_call("syncfs", self.descriptors[number].host)

    @outside()
    def sync_file_range(self, number: int, *rest: int) -> None:
        host_call("sync_file_range", self.descriptors[number].host, *rest)

    @outside()
    def ftruncate(self, number: int, size: int) -> None:
        os.ftruncate(self.descriptors[number].host, size)
        self.shared.note_change()

    @outside()
    def fallocate(self, number: int, mode: int, offset: int, size: int) -> None:
        file = self.descriptors[number].file
        host_call("fallocate", file.number, mode, offset, size)
        self.shared.note_change(file, offset, 1 << 62 if mode > 1 else 0)  # others move or erase

    @outside()
    def fadvise64(self, number: int, *rest: int) -> None:
        host_call("fadvise64", self.descriptors[number].host, *rest)

    @outside()
    def readahead(self, number: int, *rest: int) -> None:
        host_call("readahead", self.descriptors[number].host, *rest)
