"""Reading, writing and controlling descriptors."""

import errno
import fcntl
import os
from collections.abc import Sequence
from typing import NamedTuple

from emu.native.engine.hooks.layout import READ, WRITE
from emu.native.linux.calls.base import outside, require_linux
from emu.native.linux.calls.files import CLOSE_ON_EXEC, guest_flags, host_flags
from emu.native.linux.state.descriptors import MAX_DESCRIPTORS, Descriptor, Descriptors
from emu.native.linux.state.errors import Unmodelled, failure
from emu.native.linux.state.outside import Span
from emu.native.linux.state.sharing import SharedMappings
from emu.native.linux.state.user import UserMemory

MAX_VECTORS = 1024
_LARGEST_TRANSFER = 0x7FFFF000

# The requests that pass to the host: how many bytes each reads from the guest, and gives back.
# None of their structures holds a pointer or a descriptor.
_IOCTLS = {
    0x5401: (0, 36),  # TCGETS
    **dict.fromkeys((0x5402, 0x5403, 0x5404), (36, 0)),  # TCSETS and its kin
    0x802C542A: (0, 44),  # TCGETS2
    **dict.fromkeys((0x402C542B, 0x402C542C, 0x402C542D), (44, 0)),  # TCSETS2 and its kin
    0x540F: (0, 4),  # TIOCGPGRP
    0x5413: (0, 8),  # TIOCGWINSZ
    0x541B: (0, 4),  # FIONREAD
    0x5421: (4, 0),  # FIONBIO
}
_KEEP_ON_EXEC, _CLOSE_ON_EXEC_REQUEST, _CLONE_FILE = 0x5450, 0x5451, 0x40049409
_DUPLICATE, _GET_FD, _SET_FD, _GET_FLAGS, _SET_FLAGS, _DUPLICATE_CLOSING = 0, 1, 2, 3, 4, 1030
_LOCKS, _LOCK_BYTES = (5, 6, 7, 36, 37, 38), 32
_PIPE_SIZES = (1031, 1032)


class StreamCalls(NamedTuple):
    user: UserMemory
    descriptors: Descriptors
    shared: SharedMappings
    isa: str

    def _read_into(self, number: int, spans: Sequence[Span], offset: int | None) -> int:
        host = self.descriptors[number].host
        for address, size in spans:
            self.user.memory.require(address, size, WRITE)
        wanted = min(sum(size for _, size in spans), _LARGEST_TRANSFER)
        with self.shared.around(host, offset, wanted):
            data = os.read(host, wanted) if offset is None else os.pread(host, wanted, offset)
        done = 0
        for address, size in spans:
            self.user.put(address, data[done : done + size])
            done += size
        return len(data)

    def _write_from(self, number: int, spans: Sequence[Span], offset: int | None) -> int:
        host, data = self.descriptors[number].host, bytearray()
        for address, size in spans:
            self.user.memory.require(address, size, READ)
            data += self.user.memory.read(address, min(size, _LARGEST_TRANSFER - len(data)))
        with self.shared.around(host, offset, len(data)):
            return os.write(host, data) if offset is None else os.pwrite(host, data, offset)

    def _vectors(self, address: int, count: int) -> list[Span]:
        if not 0 <= count <= MAX_VECTORS:
            raise failure(errno.EINVAL)
        words = self.user.unpack(f"{2 * count}Q", address)
        return list(zip(words[::2], words[1::2], strict=True))

    @outside("pread64")
    def read(self, number: int, address: int, size: int, offset: int | None = None) -> int:
        return self._read_into(number, [(address, size)], offset)

    @outside("pwrite64")
    def write(self, number: int, address: int, size: int, offset: int | None = None) -> int:
        return self._write_from(number, [(address, size)], offset)

    @outside("preadv")
    def readv(self, number: int, address: int, count: int, offset: int | None = None) -> int:
        return self._read_into(number, self._vectors(address, count), offset)

    @outside("pwritev")
    def writev(self, number: int, address: int, count: int, offset: int | None = None) -> int:
        return self._write_from(number, self._vectors(address, count), offset)

    @outside()
    def copy_file_range(
        self, source: int, source_at: int, sink: int, sink_at: int, size: int, flags: int
    ) -> int:
        require_linux("copy_file_range")
        hosts = self.descriptors[source].host, self.descriptors[sink].host
        offsets = [self.user.unpack("q", at)[0] if at else None for at in (source_at, sink_at)]
        copied = os.copy_file_range(*hosts, min(size, _LARGEST_TRANSFER), *offsets)
        for address, offset in zip((source_at, sink_at), offsets, strict=True):
            if offset is not None:
                self.user.pack(address, "q", offset + copied)
        return copied

    @outside()
    def sendfile(self, sink: int, source: int, source_at: int, size: int) -> int:
        require_linux("sendfile")
        hosts = self.descriptors[sink].host, self.descriptors[source].host
        offset = self.user.unpack("q", source_at)[0] if source_at else None
        sent = os.sendfile(*hosts, offset, min(size, _LARGEST_TRANSFER))
        if offset is not None:
            self.user.pack(source_at, "q", offset + sent)
        return sent

    @outside()
    def lseek(self, number: int, offset: int, whence: int) -> int:
        descriptor = self.descriptors[number]
        listing = descriptor.listing
        if listing.entries is None:
            return os.lseek(descriptor.host, offset, whence)
        position = offset + listing.position * (whence == os.SEEK_CUR)
        if position < 0:
            raise failure(errno.EINVAL)
        listing.position, listing.entries = position, listing.entries if position else None
        return position

    @outside()
    def close(self, number: int) -> None:
        self.descriptors.close(number)

    @outside()
    def close_range(self, first: int, last: int, flags: int) -> None:
        for number in [n for n in self.descriptors if first & 0xFFFFFFFF <= n <= last & 0xFFFFFFFF]:
            if flags & 4:
                self.descriptors[number].closes_on_exec = True
            else:
                self.descriptors.close(number)

    @outside()
    def dup(self, number: int) -> int:
        return self.fcntl_(number, _DUPLICATE, 0)

    @outside()
    def dup2(self, old: int, new: int) -> int:
        return new if old == new and self.descriptors[old] else self.dup3(old, new, 0)

    @outside()
    def dup3(self, old: int, new: int, flags: int) -> int:
        if old == new or not 0 <= new < MAX_DESCRIPTORS:
            raise failure(errno.EINVAL if old == new else errno.EBADF)
        copy = self.descriptors.duplicate(old, bool(flags & CLOSE_ON_EXEC))
        if new in self.descriptors:
            self.descriptors.close(new)
        return self.descriptors.add(copy, new)

    @outside("pipe")
    def pipe2(self, address: int, flags: int = 0) -> None:
        self.user.memory.require(address, 8, WRITE)
        numbers = []
        for host in os.pipe():
            os.set_blocking(host, not host_flags(self.isa, flags) & os.O_NONBLOCK)
            numbers.append(
                self.descriptors.add(Descriptor(host, None, bool(flags & CLOSE_ON_EXEC)))
            )
        self.user.pack(address, "2i", *numbers)

    @outside()
    def fcntl_(self, number: int, command: int, argument: int) -> int:
        descriptors, descriptor = self.descriptors, self.descriptors[number]
        value = argument & 0xFFFFFFFF
        if command in (_DUPLICATE, _DUPLICATE_CLOSING):
            if value >= MAX_DESCRIPTORS:
                raise failure(errno.EINVAL)
            return descriptors.add(descriptors.duplicate(number, command != _DUPLICATE), value)
        if command == _GET_FD:
            return int(descriptor.closes_on_exec)
        if command == _SET_FD:
            descriptor.closes_on_exec = bool(value & 1)
            return 0
        if command == _GET_FLAGS:
            return guest_flags(self.isa, fcntl.fcntl(descriptor.host, fcntl.F_GETFL))
        if command == _SET_FLAGS:
            return fcntl.fcntl(descriptor.host, fcntl.F_SETFL, host_flags(self.isa, value))
        if command not in (*_LOCKS, *_PIPE_SIZES):
            raise Unmodelled(f"fcntl command {command}")
        require_linux(f"fcntl command {command}")
        if command in _PIPE_SIZES:
            return fcntl.fcntl(descriptor.host, command, value)
        given = self.user.memory.read(argument, _LOCK_BYTES)
        if (answer := fcntl.fcntl(descriptor.host, command, given)) != given:
            self.user.put(argument, answer)
        return 0

    @outside()
    def ioctl(self, number: int, request: int, address: int) -> None:
        descriptor, request = self.descriptors[number], request & 0xFFFFFFFF
        if request in (_KEEP_ON_EXEC, _CLOSE_ON_EXEC_REQUEST):
            descriptor.closes_on_exec = request != _KEEP_ON_EXEC
            return
        if request == _CLONE_FILE:  # as on most file systems; programs then copy
            raise failure(errno.ENOTSUP)
        if request not in _IOCTLS:
            raise Unmodelled(f"ioctl request {request:#x}", errno.ENOTTY)
        require_linux(f"ioctl request {request:#x}")
        taken, given = _IOCTLS[request]
        answer = fcntl.ioctl(
            descriptor.host, request, self.user.memory.read(address, taken) + bytes(given)
        )
        self.user.put(address, answer[:given])

    @outside("getsockname")
    def getpeername(self, number: int, *ignored: int) -> None:
        """Shells ask this of their input, and take any other error to mean a remote login."""
        raise failure(errno.ENOTSOCK if number in self.descriptors else errno.EBADF)

    @outside()
    def flock(self, number: int, operation: int) -> None:
        fcntl.flock(self.descriptors[number].host, operation)

    @outside("fdatasync")
    def fsync(self, number: int) -> None:
        self.shared.flush()
        os.fsync(self.descriptors[number].host)

    @outside()
    def sync(self) -> None:
        os.sync()

    @outside()
    def ftruncate(self, number: int, size: int) -> None:
        os.ftruncate(self.descriptors[number].host, size)

    @outside()
    def fallocate(self, number: int, mode: int, offset: int, size: int) -> None:
        if mode:
            raise Unmodelled(f"fallocate mode {mode:#x}", errno.ENOTSUP)
        require_linux("fallocate")
        os.posix_fallocate(self.descriptors[number].host, offset, size)

    @outside()
    def fadvise64(self, number: int, offset: int, size: int, advice: int) -> None:
        """Advice is optional; errors are not."""
        os.lseek(self.descriptors[number].host, 0, os.SEEK_CUR)
