"""Listing folders and changing their entries."""

from __future__ import annotations

import errno
import os
import stat
import struct
from typing import TYPE_CHECKING

from emu.native.syscalls.base import Unmodelled, failure, host_call, outside
from emu.native.syscalls.descriptors import Descriptor
from emu.native.syscalls.files import Path
from emu.native.syscalls.paths import CURRENT_FOLDER

if TYPE_CHECKING:
    from emu.native.process import Process

_UNKNOWN, _FOLDER, _FILE, _LINK = 0, 4, 8, 10
_REMOVE_FOLDER, _FOLLOW = 0x200, 0x400
_ENTRY = struct.Struct("<QqHB")


@outside()
def getdents64(process: Process, number: int, address: int, size: int) -> int:
    descriptor = process.descriptors[number]
    listing = descriptor.listing
    if listing.entries is None:
        listing.entries = _entries(process, descriptor)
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
    process.put(address, bytes(records))
    listing.position = position
    return len(records)


def _entries(process: Process, descriptor: Descriptor) -> list[tuple[bytes, int, int]]:
    with os.scandir(descriptor.host) as scan:
        entries = [(os.fsencode(entry.name), entry.inode(), _kind(entry)) for entry in scan]
    if process.paths.lists_descriptors(descriptor.path):
        entries = [(b"%d" % number, 1, _LINK) for number in sorted(process.descriptors)]
    own = os.fstat(descriptor.host).st_ino
    parent = os.stat(os.path.dirname(descriptor.path)).st_ino
    return [(b".", own, _FOLDER), (b"..", parent, _FOLDER), *entries]


def _kind(entry: os.DirEntry[str]) -> int:
    if entry.is_symlink():
        return _LINK
    return _FOLDER if entry.is_dir() else _FILE if entry.is_file() else _UNKNOWN


@outside()
def getcwd(process: Process, address: int, size: int) -> int:
    path = process.paths.current + b"\0"
    if len(path) > size:
        raise failure(errno.ERANGE)
    process.put(address, path)
    return len(path)


@outside()
def chdir(process: Process, path: Path, folder: int = CURRENT_FOLDER) -> None:
    found = process.paths.find(path, folder)
    os.stat(found.host + b"/.")  # it must be a folder that the user may search
    process.paths.current = found.path


@outside()
def fchdir(process: Process, number: int) -> None:
    chdir(process, b".", number)


@outside()
def umask(process: Process, mask: int) -> int:
    previous, process.paths.mask = process.paths.mask, mask & 0o777
    return previous


@outside()
def mkdirat(process: Process, folder: int, path: Path, mode: int) -> None:
    with process.paths.creating():
        os.mkdir(process.paths.entry(path, folder), mode & 0o7777)


@outside()
def mkdir(process: Process, path: Path, mode: int) -> None:
    mkdirat(process, CURRENT_FOLDER, path, mode)


@outside()
def mknodat(process: Process, folder: int, path: Path, mode: int, device: int) -> None:
    if not stat.S_ISFIFO(mode & 0xFFFF):  # a new device could stand for the host's memory
        raise Unmodelled("mknod of anything but a FIFO", errno.EPERM)
    with process.paths.creating():
        os.mkfifo(process.paths.entry(path, folder), mode & 0o7777)


@outside()
def mknod(process: Process, path: Path, mode: int, device: int) -> None:
    mknodat(process, CURRENT_FOLDER, path, mode, device)


@outside()
def unlinkat(process: Process, folder: int, path: Path, flags: int) -> None:
    (os.rmdir if flags & _REMOVE_FOLDER else os.unlink)(process.paths.entry(path, folder))


@outside()
def unlink(process: Process, path: Path) -> None:
    unlinkat(process, CURRENT_FOLDER, path, 0)


@outside()
def rmdir(process: Process, path: Path) -> None:
    unlinkat(process, CURRENT_FOLDER, path, _REMOVE_FOLDER)


@outside("renameat")
def renameat2(
    process: Process, old_folder: int, old: Path, new_folder: int, new: Path, flags: int = 0
) -> None:
    source, destination = process.paths.entry(old, old_folder), process.paths.entry(new, new_folder)
    if flags > 1:  # more than "do not replace"
        raise Unmodelled(f"renameat2 with flags {flags:#x}")
    if flags:
        host_call("renameat2", CURRENT_FOLDER, source, CURRENT_FOLDER, destination, flags)
    else:
        os.rename(source, destination)
    process.paths.note_renaming(source, destination)


@outside()
def rename(process: Process, old: Path, new: Path) -> None:
    renameat2(process, CURRENT_FOLDER, old, CURRENT_FOLDER, new)


@outside()
def linkat(
    process: Process, old_folder: int, old: Path, new_folder: int, new: Path, flags: int
) -> None:
    source = process.paths.find(old, old_folder, follow=bool(flags & _FOLLOW))
    destination = process.paths.entry(new, new_folder)
    # Python heeds `follow_symlinks` only beside a folder, which an absolute path ignores.
    os.link(source.host, destination, src_dir_fd=0, follow_symlinks=source.follows)


@outside()
def link(process: Process, old: Path, new: Path) -> None:
    linkat(process, CURRENT_FOLDER, old, CURRENT_FOLDER, new, 0)


@outside()
def symlinkat(process: Process, target: Path, folder: int, path: Path) -> None:
    os.symlink(target or b"", process.paths.entry(path, folder))


@outside()
def symlink(process: Process, target: Path, path: Path) -> None:
    symlinkat(process, target, CURRENT_FOLDER, path)
