"""Listing folders and changing their entries."""

import errno
import os
import stat
import struct
from typing import NamedTuple

from emu.native.linux.calls.base import outside
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.errors import Unmodelled, require
from emu.native.linux.state.host import HostFile, buffer, host_call
from emu.native.linux.state.paths import CURRENT_FOLDER, EMPTY_PATH, Path, Paths
from emu.native.linux.state.user import UserMemory

_FOLDER, _LINK = 4, 10
_REMOVE_FOLDER, _FOLLOW = 0x200, 0x400
_ENTRY, _LARGEST_LISTING = struct.Struct("<QqHB"), 1 << 20


def _entries(names: list[bytes], kind: int, room: int) -> bytes:
    """Take as many as fit."""
    records = b""
    while names and len(records) + (length := _ENTRY.size + len(names[0]) + 8 & -8) <= room:
        entry = _ENTRY.pack(1, 0, length, kind if names[0].isdigit() else _FOLDER)
        records += (entry + names.pop(0)).ljust(length, b"\0")
    require(records or not names)
    return records


class FolderCalls(NamedTuple):
    user: UserMemory
    descriptors: Descriptors
    paths: Paths

    @outside()
    def getdents64(self, number: int, address: int, size: int) -> int:
        descriptor, size = self.descriptors[number], min(size & 0xFFFFFFFF, _LARGEST_LISTING)
        description, room = descriptor.description, self.user.room([(address, size)])
        require(room or not size, errno.EFAULT)
        if description.names is None:
            description.names = self.paths.made_up_names(descriptor.path)
        if description.names is None:
            length = host_call("getdents64", descriptor.host, listed := buffer(room), room)
            records = listed.raw[:length]
        else:
            kind = _LINK if descriptor.path.endswith(b"/fd") else _FOLDER
            records = _entries(description.names, kind, room)
        self.user.put(address, records)
        return len(records)

    @outside()
    def getdents(self, number: int, address: int, size: int) -> int:
        """The older form has each entry's kind after its name."""
        length = self.getdents64(number, address, size)
        records, at = bytearray(self.user.memory.peek(address, length)), 0
        while at < length:
            kind_at, end = at + _ENTRY.size - 1, at + _ENTRY.unpack_from(records, at)[2]
            records[kind_at:end], at = (
                records[kind_at + 1 : end] + records[kind_at : kind_at + 1],
                end,
            )
        self.user.put(address, bytes(records))
        return length

    @outside()
    def getcwd(self, address: int, size: int) -> int:
        require(not self.paths.folders.current.is_removed, errno.ENOENT)
        path = self.paths.folder_path() + b"\0"
        require(len(path) <= size, errno.ERANGE)
        self.user.put(address, path)
        return len(path)

    @outside()
    def chdir(self, path: Path, folder: int = CURRENT_FOLDER) -> None:
        inside = self.paths.find(path, folder).host + b"/."  # which the user must be able to search
        self.paths.folders.current = HostFile(os.open(inside, os.O_PATH))

    @outside()
    def fchdir(self, number: int) -> None:
        self.chdir(b".", number)

    @outside()
    def umask(self, mask: int) -> int:
        previous, self.paths.folders.mask = self.paths.folders.mask, mask & 0o777
        return previous

    @outside()
    def mkdirat(self, folder: int, path: Path, mode: int) -> None:
        with self.paths.folders.creating():
            os.mkdir(self.paths.entry(path, folder), mode & 0o7777)

    @outside()
    def mkdir(self, path: Path, mode: int) -> None:
        self.mkdirat(CURRENT_FOLDER, path, mode)

    @outside()
    def mknodat(self, folder: int, path: Path, mode: int, device: int) -> None:
        if stat.S_IFMT(mode & 0xFFFF) in (stat.S_IFCHR, stat.S_IFBLK):
            raise Unmodelled("mknod of a device", errno.EPERM)  # it could be the host's memory
        with self.paths.folders.creating():
            host_call("mknodat", CURRENT_FOLDER, self.paths.entry(path, folder), mode, 0)

    @outside()
    def mknod(self, path: Path, mode: int, device: int) -> None:
        self.mknodat(CURRENT_FOLDER, path, mode, device)

    @outside()
    def unlinkat(self, folder: int, path: Path, flags: int) -> None:
        host_call("unlinkat", CURRENT_FOLDER, self.paths.entry(path, folder), flags)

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
        host_call("renameat2", CURRENT_FOLDER, source, CURRENT_FOLDER, destination, flags)

    @outside()
    def rename(self, old: Path, new: Path) -> None:
        self.renameat2(CURRENT_FOLDER, old, CURRENT_FOLDER, new)

    @outside()
    def linkat(self, old_folder: int, old: Path, new_folder: int, new: Path, flags: int) -> None:
        if old == b"" and flags & EMPTY_PATH:
            source = self.descriptors[old_folder].host, old
        else:
            source = CURRENT_FOLDER, self.paths.find(old, old_folder, bool(flags & _FOLLOW)).host
        host_call("linkat", *source, CURRENT_FOLDER, self.paths.entry(new, new_folder), flags)

    @outside()
    def link(self, old: Path, new: Path) -> None:
        self.linkat(CURRENT_FOLDER, old, CURRENT_FOLDER, new, 0)

    @outside()
    def symlinkat(self, target: Path, folder: int, path: Path) -> None:
        os.symlink(target or b"", self.paths.entry(path, folder))

    @outside()
    def symlink(self, target: Path, path: Path) -> None:
        self.symlinkat(target, CURRENT_FOLDER, path)
