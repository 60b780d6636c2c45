"""Opening files, and reading and changing what is known of them."""

import errno
import os
import stat
import struct
from typing import NamedTuple

from emu.native.arch.isa import Isa
from emu.native.linux.calls.base import CLOSE_ON_EXEC, outside, read_time
from emu.native.linux.state.blocking import Waits, retrying, soon
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.errors import require
from emu.native.linux.state.host import HOST_ISA, READABLE, HostFile, host_call, host_structure
from emu.native.linux.state.paths import CURRENT_FOLDER, EMPTY_PATH, NO_FOLLOW, Path, Paths
from emu.native.linux.state.sharing import SharedFiles
from emu.native.linux.state.timers import SECOND
from emu.native.linux.state.user import UserMemory

# The flags of open that differ by machine: DIRECTORY, NOFOLLOW, DIRECT and LARGEFILE.
_OWN_FLAGS = {
    "x86-64": (1 << 16, 1 << 17, 1 << 14, 1 << 15),
    "aarch64": (1 << 14, 1 << 15, 1 << 16, 1 << 17),
}
# A struct stat, in which the link count and mode change places.
_STATUS = {"x86-64": struct.Struct("<3Q3I4xQ9q24x"), "aarch64": struct.Struct("<2Q4IQ8xqi4x7q8x")}


def translated_flags(flags: int, source: str, target: str) -> int:
    pairs = zip(_OWN_FLAGS[source], _OWN_FLAGS[target], strict=True)
    return flags & ~sum(_OWN_FLAGS[source]) | sum(new for old, new in pairs if flags & old)


def _file_holding(contents: bytes) -> int:
    host = os.memfd_create("proc")
    os.pwrite(host, contents, 0)
    return host


def _has_met_writer(fifo: HostFile) -> bool:
    """With no data, a copy of it ends at once if there is no writer, and would wait if there is."""
    scratch = [HostFile(end) for end in os.pipe()]
    try:
        host_call("tee", fifo.number, scratch[1].number, 1, os.SPLICE_F_NONBLOCK)
    except BlockingIOError:
        return True
    return fifo.is_ready(READABLE)


def _open_fifo(path: bytes, flags: int) -> Waits[int]:
    """Each end waits for the other."""

    def attempt() -> HostFile:
        try:
            return HostFile(os.open(path, flags | os.O_NONBLOCK))
        except OSError as error:
            require(error.errno != errno.ENXIO, errno.EAGAIN)
            raise

    fifo = yield from retrying(attempt, soon)
    while flags & os.O_ACCMODE == os.O_RDONLY and not _has_met_writer(fifo):
        yield soon()
    os.set_blocking(fifo.number, True)
    return os.dup(fifo.number)


def _is_named_fifo(path: bytes) -> bool:
    try:
        return stat.S_ISFIFO(os.lstat(path).st_mode)
    except OSError:
        return False


class FileCalls(NamedTuple):
    user: UserMemory
    descriptors: Descriptors
    paths: Paths
    shared: SharedFiles
    isa: Isa

    @outside()
    def openat(self, folder: int, path: Path, flags: int, mode: int) -> Waits[int]:
        wanted = translated_flags(flags & 0x7FFFFFFF, self.isa.architecture.name, HOST_ISA)
        wanted, exclusive = wanted | os.O_NOCTTY, os.O_CREAT | os.O_EXCL  # emu keeps its terminal
        follow = not wanted & os.O_NOFOLLOW and wanted & exclusive != exclusive
        self.descriptors.first_free()
        found = self.paths.find(path, folder, follow)
        added = 0 if found.follows else os.O_NOFOLLOW & ~wanted
        if found.contents is not None:
            host = _file_holding(found.contents)
        elif not wanted & (os.O_NONBLOCK | os.O_PATH) and _is_named_fifo(found.host):
            host = yield from _open_fifo(found.host, wanted | added)
        else:
            with self.paths.folders.creating():
                host = os.open(found.host, wanted | added, mode & 0o7777)
        number = self.descriptors.adopt(host, flags & CLOSE_ON_EXEC, found.path)
        self.descriptors[number].description.hidden_flags = added
        if wanted & os.O_TRUNC:
            self.shared.note_change()
        return number

    @outside()
    def open_(self, path: Path, flags: int, mode: int) -> Waits[int]:
        return self.openat(CURRENT_FOLDER, path, flags, mode)

    @outside()
    def creat(self, path: Path, mode: int) -> Waits[int]:
        return self.open_(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)

    @outside()
    def memfd_create(self, name: Path, flags: int) -> int:
        return self.descriptors.adopt(host_call("memfd_create", name, flags | 1), flags & 1)

    @outside()
    def newfstatat(self, folder: int, path: Path, address: int, flags: int) -> None:
        folder, path, flags = self.paths.subject(folder, path, flags)
        host, guest = _STATUS[HOST_ISA], _STATUS[self.isa.architecture.name]
        data = host_structure("newfstatat", host.size, folder, path, last=flags)
        if guest is not host:
            device, inode, first, second, *rest = host.unpack(data)
            data = guest.pack(device, inode, second, first, *rest)
        self.user.put(address, data)

    @outside()
    def stat(self, path: Path, address: int) -> None:
        self.newfstatat(CURRENT_FOLDER, path, address, 0)

    @outside()
    def lstat(self, path: Path, address: int) -> None:
        self.newfstatat(CURRENT_FOLDER, path, address, NO_FOLLOW)

    @outside()
    def fstat(self, number: int, address: int) -> None:
        require(number >= 0, errno.EBADF)
        self.newfstatat(number, b"", address, EMPTY_PATH)

    @outside()
    def statx(self, folder: int, path: Path, flags: int, mask: int, address: int) -> None:
        subject = self.paths.subject(folder, path, flags)
        self.user.put(address, host_structure("statx", 256, *subject, mask))

    @outside()
    def statfs(self, path: Path, address: int) -> None:
        self.user.put(address, host_structure("statfs", 120, self.paths.find(path).host))

    @outside()
    def fstatfs(self, number: int, address: int) -> None:
        self.user.put(address, host_structure("fstatfs", 120, self.descriptors[number].host))

    @outside("faccessat")
    def faccessat2(self, folder: int, path: Path, mode: int, flags: int = 0) -> None:
        *subject, flags = self.paths.subject(folder, path, flags)
        host_call("faccessat2" if flags else "faccessat", *subject, mode, flags)

    @outside()
    def access(self, path: Path, mode: int) -> None:
        self.faccessat2(CURRENT_FOLDER, path, mode)

    @outside()
    def readlinkat(self, folder: int, path: Path, address: int, size: int) -> int:
        require(size > 0)
        if path == b"" and folder != CURRENT_FOLDER:
            link = os.readlink(path, dir_fd=self.descriptors[folder].host)
        else:
            found = self.paths.find(path, folder, follow=False)
            link = found.link or os.readlink(found.host)
        self.user.put(address, link[:size])
        return len(link[:size])

    @outside()
    def readlink(self, path: Path, address: int, size: int) -> int:
        return self.readlinkat(CURRENT_FOLDER, path, address, size)

    @outside()
    def truncate(self, path: Path, size: int) -> None:
        os.truncate(self.paths.find(path).host, size)
        self.shared.note_change()

    @outside("fchmodat")
    def fchmodat2(self, folder: int, path: Path, mode: int, flags: int = 0) -> None:
        *subject, flags = self.paths.subject(folder, path, flags)
        host_call("fchmodat2" if flags else "fchmodat", *subject, mode, flags)

    @outside()
    def chmod(self, path: Path, mode: int) -> None:
        self.fchmodat2(CURRENT_FOLDER, path, mode)

    @outside()
    def fchmod(self, number: int, mode: int) -> None:
        host_call("fchmod", self.descriptors[number].host, mode)

    @outside()
    def fchownat(self, folder: int, path: Path, user: int, group: int, flags: int) -> None:
        *subject, flags = self.paths.subject(folder, path, flags)
        host_call("fchownat", *subject, user, group, flags)

    @outside()
    def chown(self, path: Path, user: int, group: int) -> None:
        self.fchownat(CURRENT_FOLDER, path, user, group, 0)

    @outside()
    def lchown(self, path: Path, user: int, group: int) -> None:
        self.fchownat(CURRENT_FOLDER, path, user, group, NO_FOLLOW)

    @outside()
    def fchown(self, number: int, user: int, group: int) -> None:
        host_call("fchown", self.descriptors[number].host, user, group)

    @outside()
    def utimensat(self, folder: int, path: Path, address: int, flags: int) -> None:
        times = self.user.optional(address, 32)
        if path is None and folder != CURRENT_FOLDER:
            host_call("utimensat", self.descriptors[folder].host, None, times, flags)
        else:
            *subject, flags = self.paths.subject(folder, path, flags)
            host_call("utimensat", *subject, times, flags)

    @outside()
    def utimes(self, path: Path, address: int) -> None:
        times = [read_time(self.user, address + at, 1000) for at in (0, 16) if address]
        self._set_times(path, times)

    @outside()
    def utime(self, path: Path, address: int) -> None:
        self._set_times(
            path, [n * SECOND for n in self.user.unpack("2q", address)] if address else []
        )

    def _set_times(self, path: Path, times: list[int]) -> None:
        packed = b"".join(struct.pack("<2q", *divmod(time, SECOND)) for time in times)
        host_call("utimensat", CURRENT_FOLDER, self.paths.find(path).host, packed or None, 0)
