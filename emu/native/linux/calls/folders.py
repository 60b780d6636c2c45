"""Listing folders and changing their entries."""

import errno
import os
import stat
import struct
from typing import NamedTuple

from emu.native.linux.calls.base import host_call, outside
from emu.native.linux.state.descriptors import Descriptor, Descriptors
from emu.native.linux.state.errors import Unmodelled, failure
from emu.native.linux.state.paths import CURRENT_FOLDER, Path, Paths
from emu.native.linux.state.user import UserMemory

_UNKNOWN, _FOLDER, _FILE, _LINK = 0, 4, 8, 10
_REMOVE_FOLDER, _FOLLOW = 0x200, 0x400
_ENTRY = struct.Struct("<QqHB")


def _kind(entry: os.DirEntry[str]) -> int:
    if entry.is_symlink():
        return _LINK
    return _FOLDER if entry.is_dir() else _FILE if entry.is_file() else _UNKNOWN


class FolderCalls(NamedTuple):
    user: UserMemory
    descriptors: Descriptors
    paths: Paths

    @outside()
    def getdents64(self, number: int, address: int, size: int) -> int:
        descriptor = self.descriptors[number]
        listing = descriptor.listing
        if listing.entries is None:
            listing.entries = self._entries(descriptor)
        records, position = bytearray(), listing.position
        while position < len(listing.entries):
            name, inode, kind = listing.entries[position]
            length = _ENTRY.size + len(name) + 8 & -8
            if len(records) + length > size:
                if not records:
                    raise failure(errno.EINVAL)
                break
            position += 1
            records += (_ENTRY.pack(inode, position, length, kind) + name).ljust(length, b"\0")
        self.user.put(address, bytes(records))
        listing.position = position
        return len(records)

    def _entries(self, descriptor: Descriptor) -> list[tuple[bytes, int, int]]:
        with os.scandir(descriptor.host) as scan:
            entries = [(os.fsencode(entry.name), entry.inode(), _kind(entry)) for entry in scan]
        if self.paths.lists_descriptors(descriptor.path):
            entries = [(b"%d" % number, 1, _LINK) for number in sorted(self.descriptors)]
        own = os.fstat(descriptor.host).st_ino
        parent = os.stat(os.path.dirname(descriptor.path)).st_ino
        return [(b".", own, _FOLDER), (b"..", parent, _FOLDER), *entries]

    @outside()
    def getcwd(self, address: int, size: int) -> int:
        path = self.paths.current + b"\0"
        if len(path) > size:
            raise failure(errno.ERANGE)
        self.user.put(address, path)
        return len(path)

    @outside()
    def chdir(self, path: Path, folder: int = CURRENT_FOLDER) -> None:
        found = self.paths.find(path, folder)
        os.stat(found.host + b"/.")  # it must be a folder that the user may search
        self.paths.current = found.path

    @outside()
    def fchdir(self, number: int) -> None:
        self.chdir(b".", number)

    @outside()
    def umask(self, mask: int) -> int:
        previous, self.paths.mask = self.paths.mask, mask & 0o777
        return previous

    @outside()
    def mkdirat(self, folder: int, path: Path, mode: int) -> None:
        with self.paths.creating():
            os.mkdir(self.paths.entry(path, folder), mode & 0o7777)

    @outside()
    def mkdir(self, path: Path, mode: int) -> None:
        self.mkdirat(CURRENT_FOLDER, path, mode)

    @outside()
    def mknodat(self, folder: int, path: Path, mode: int, device: int) -> None:
        if not stat.S_ISFIFO(mode & 0xFFFF):  # a new device could stand for the host's memory
            raise Unmodelled("mknod of anything but a FIFO", errno.EPERM)
        with self.paths.creating():
            os.mkfifo(self.paths.entry(path, folder), mode & 0o7777)

    @outside()
    def mknod(self, path: Path, mode: int, device: int) -> None:
        self.mknodat(CURRENT_FOLDER, path, mode, device)

    @outside()
    def unlinkat(self, folder: int, path: Path, flags: int) -> None:
        (os.rmdir if flags & _REMOVE_FOLDER else os.unlink)(self.paths.entry(path, folder))

    @outside()
    def unlink(self, path: Path) -> None:
        self.unlinkat(CURRENT_FOLDER, path, 0)

    @outside()
    def rmdir(self, path: Path) -> None:
        self.unlinkat(CURRENT_FOLDER, path, _REMOVE_FOLDER)

    @outside("renameat")
    def renameat2(
        self, old_folder: int, old: Path, new_folder: int, new: Path, flags: int = 0
    ) -> None:
        source, destination = self.paths.entry(old, old_folder), self.paths.entry(new, new_folder)
        if flags > 1:  # more than "do not replace"
            raise Unmodelled(f"renameat2 with flags {flags:#x}")
        if flags:
            host_call("renameat2", CURRENT_FOLDER, source, CURRENT_FOLDER, destination, flags)
        else:
            os.rename(source, destination)
        self.paths.note_renaming(source, destination)

    @outside()
    def rename(self, old: Path, new: Path) -> None:
        self.renameat2(CURRENT_FOLDER, old, CURRENT_FOLDER, new)

    @outside()
    def linkat(self, old_folder: int, old: Path, new_folder: int, new: Path, flags: int) -> None:
        source = self.paths.find(old, old_folder, follow=bool(flags & _FOLLOW))
        destination = self.paths.entry(new, new_folder)
        # Python heeds `follow_symlinks` only beside a folder, which an absolute path ignores.
        os.link(source.host, destination, src_dir_fd=0, follow_symlinks=source.follows)

    @outside()
    def link(self, old: Path, new: Path) -> None:
        self.linkat(CURRENT_FOLDER, old, CURRENT_FOLDER, new, 0)

    @outside()
    def symlinkat(self, target: Path, folder: int, path: Path) -> None:
        os.symlink(target or b"", self.paths.entry(path, folder))

    @outside()
    def symlink(self, target: Path, path: Path) -> None:
        self.symlinkat(target, CURRENT_FOLDER, path)
