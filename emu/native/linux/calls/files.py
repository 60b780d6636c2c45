"""Opening files, and reading and changing what is known of them."""

import errno
import os
import time
from functools import cache
from typing import NamedTuple

from emu.native.linux.calls.base import host_structure, outside
from emu.native.linux.state.descriptors import Descriptor, Descriptors
from emu.native.linux.state.errors import failure
from emu.native.linux.state.paths import CURRENT_FOLDER, EMPTY_PATH, NO_FOLLOW, Path, Paths
from emu.native.linux.state.user import UserMemory

CLOSE_ON_EXEC = 0o2000000

_EFFECTIVE_IDS = 0x200
_NOW, _UNCHANGED = (1 << 30) - 1, (1 << 30) - 2
_OPEN_FLAGS = {
    "WRONLY": 1,
    "RDWR": 2,
    "CREAT": 0o100,
    "EXCL": 0o200,
    "NOCTTY": 0o400,
    "TRUNC": 0o1000,
    "APPEND": 0o2000,
    "NONBLOCK": 0o4000,
    "DSYNC": 0o10000,
    "NOATIME": 0o1000000,
    "SYNC": 0o4010000,
    "PATH": 0o10000000,
}
_OWN_OPEN_FLAGS = {
    "x86-64": {"DIRECTORY": 0o200000, "NOFOLLOW": 0o400000, "TMPFILE": 0o20200000},
    "aarch64": {"DIRECTORY": 0o40000, "NOFOLLOW": 0o100000, "TMPFILE": 0o20040000},
}


@cache
def _flag_pairs(isa: str) -> list[tuple[int, int]]:
    flags = {**_OPEN_FLAGS, **_OWN_OPEN_FLAGS[isa]}
    return [(bits, getattr(os, f"O_{n}")) for n, bits in flags.items() if hasattr(os, f"O_{n}")]


def host_flags(isa: str, flags: int) -> int:
    return _translated(flags, _flag_pairs(isa))


def guest_flags(isa: str, flags: int) -> int:
    pairs = _flag_pairs(isa)
    return _translated(flags & ~os.O_NOFOLLOW, [(host, guest) for guest, host in pairs])


def _translated(flags: int, pairs: list[tuple[int, int]]) -> int:
    result = 0
    for given, wanted in pairs:
        result |= wanted if flags & given == given else 0
    return result


def _file_holding(contents: bytes) -> int:
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(contents)
        file.seek(0)
        return os.dup(file.fileno())


class FileCalls(NamedTuple):
    user: UserMemory
    descriptors: Descriptors
    paths: Paths
    isa: str

    @outside()
    def openat(self, folder: int, path: Path, flags: int, mode: int) -> int:
        wanted, exclusive = host_flags(self.isa, flags), os.O_CREAT | os.O_EXCL
        follow = not wanted & os.O_NOFOLLOW and wanted & exclusive != exclusive
        found = self.paths.find(path, folder, follow)
        if found.contents is not None:
            host = _file_holding(found.contents)
        else:
            wanted |= 0 if found.follows else os.O_NOFOLLOW
            with self.paths.creating():
                host = os.open(found.host, wanted, mode & 0o7777)
        return self.descriptors.add(Descriptor(host, found.path, bool(flags & CLOSE_ON_EXEC)))

    @outside()
    def open_(self, path: Path, flags: int, mode: int) -> int:
        return self.openat(CURRENT_FOLDER, path, flags, mode)

    @outside()
    def creat(self, path: Path, mode: int) -> int:
        return self.open_(path, sum(_OPEN_FLAGS[n] for n in ("WRONLY", "CREAT", "TRUNC")), mode)

    @outside()
    def memfd_create(self, name: Path, flags: int) -> int:
        return self.descriptors.add(Descriptor(_file_holding(b""), None, bool(flags & 1)))

    @outside()
    def newfstatat(self, folder: int, path: Path, address: int, flags: int) -> None:
        target, follows = self.paths.subject(folder, path, flags)
        s = os.stat(target, follow_symlinks=follows)
        stamps = s.st_atime_ns, s.st_mtime_ns, s.st_ctime_ns
        times = [part for nanoseconds in stamps for part in divmod(nanoseconds, 10**9)]
        rest = s.st_uid, s.st_gid, s.st_rdev, s.st_size, s.st_blksize, s.st_blocks, *times
        if self.isa == "x86-64":
            layout, middle = "3Q3I4xQ9q24x", (s.st_nlink, s.st_mode)
        else:
            layout, middle = "2Q4IQ8xqi4x7q8x", (s.st_mode, s.st_nlink)
        self.user.pack(address, layout, s.st_dev, s.st_ino, *middle, *rest)

    @outside()
    def stat(self, path: Path, address: int) -> None:
        self.newfstatat(CURRENT_FOLDER, path, address, 0)

    @outside()
    def lstat(self, path: Path, address: int) -> None:
        self.newfstatat(CURRENT_FOLDER, path, address, NO_FOLLOW)

    @outside()
    def fstat(self, number: int, address: int) -> None:
        self.newfstatat(number, b"", address, EMPTY_PATH)

    @outside()
    def statx(self, folder: int, path: Path, flags: int, mask: int, address: int) -> None:
        target, follows = self.paths.subject(folder, path, flags)
        if isinstance(target, int):
            where = target, b"", EMPTY_PATH
        else:
            where = CURRENT_FOLDER, target, 0 if follows else NO_FOLLOW
        self.user.put(address, host_structure("statx", 256, *where, mask & 0xFFF))

    @outside()
    def statfs(self, path: Path, address: int) -> None:
        self.user.put(address, host_structure("statfs", 120, self.paths.find(path).host))

    @outside()
    def fstatfs(self, number: int, address: int) -> None:
        self.user.put(address, host_structure("fstatfs", 120, self.descriptors[number].host))

    @outside("faccessat")
    def faccessat2(self, folder: int, path: Path, mode: int, flags: int = 0) -> None:
        target, follows = self.paths.subject(folder, path, flags)
        target = b"/dev/fd/%d" % target if isinstance(target, int) else target
        os.stat(target, follow_symlinks=follows)  # `os.access` does not say why it fails
        effective = bool(flags & _EFFECTIVE_IDS)
        if not os.access(target, mode, effective_ids=effective, follow_symlinks=follows):
            raise failure(errno.EACCES)

    @outside()
    def access(self, path: Path, mode: int) -> None:
        self.faccessat2(CURRENT_FOLDER, path, mode)

    @outside()
    def readlinkat(self, folder: int, path: Path, address: int, size: int) -> int:
        found = self.paths.find(path, folder, follow=False)
        link = (found.link or os.readlink(found.host))[:size]
        self.user.put(address, link)
        return len(link)

    @outside()
    def readlink(self, path: Path, address: int, size: int) -> int:
        return self.readlinkat(CURRENT_FOLDER, path, address, size)

    @outside()
    def truncate(self, path: Path, size: int) -> None:
        os.truncate(self.paths.find(path).host, size)

    @outside()
    def fchmodat(self, folder: int, path: Path, mode: int) -> None:
        os.chmod(self.paths.find(path, folder).host, mode & 0o7777)

    @outside()
    def chmod(self, path: Path, mode: int) -> None:
        self.fchmodat(CURRENT_FOLDER, path, mode)

    @outside()
    def fchmod(self, number: int, mode: int) -> None:
        os.chmod(self.descriptors[number].host, mode & 0o7777)

    @outside()
    def fchownat(self, folder: int, path: Path, user: int, group: int, flags: int) -> None:
        target, follows = self.paths.subject(folder, path, flags)
        user, group = (n if n == -1 else n & 0xFFFFFFFF for n in (user, group))
        os.chown(target, user, group, follow_symlinks=follows)

    @outside()
    def chown(self, path: Path, user: int, group: int) -> None:
        self.fchownat(CURRENT_FOLDER, path, user, group, 0)

    @outside()
    def lchown(self, path: Path, user: int, group: int) -> None:
        self.fchownat(CURRENT_FOLDER, path, user, group, NO_FOLLOW)

    @outside()
    def fchown(self, number: int, user: int, group: int) -> None:
        self.fchownat(number, b"", user, group, EMPTY_PATH)

    @outside()
    def utimensat(self, folder: int, path: Path, address: int, flags: int) -> None:
        target, follows = self.paths.subject(folder, path, flags | EMPTY_PATH * (path is None))
        given = self.user.unpack("4q", address) if address else (0, _NOW, 0, _NOW)
        if given[1] == given[3] == _NOW:  # the one form that a mere writer may use
            os.utime(target, follow_symlinks=follows)
            return
        old, now = os.stat(target, follow_symlinks=follows), time.time_ns()
        read, written = (
            {_NOW: now, _UNCHANGED: before}.get(nanoseconds, seconds * 10**9 + nanoseconds)
            for before, seconds, nanoseconds in (
                (old.st_atime_ns, *given[:2]),
                (old.st_mtime_ns, *given[2:]),
            )
        )
        os.utime(target, ns=(read, written), follow_symlinks=follows)
