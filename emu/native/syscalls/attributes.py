"""Extended attributes. A call's `file` is a path or a descriptor."""

from __future__ import annotations

import errno
import os
from typing import TYPE_CHECKING

from emu.native.syscalls.base import failure, outside, require_linux
from emu.native.syscalls.files import EMPTY_PATH, NO_FOLLOW, Path, Subject, subject
from emu.native.syscalls.paths import CURRENT_FOLDER

if TYPE_CHECKING:
    from emu.native.process import Process


def _subject(process: Process, file: int | Path, flags: int) -> Subject:
    require_linux("extended attributes")
    if isinstance(file, int):
        return subject(process, file, b"", EMPTY_PATH)
    return subject(process, CURRENT_FOLDER, file, flags)


def _give(process: Process, value: bytes, address: int, size: int) -> int:
    if 0 < size < len(value):
        raise failure(errno.ERANGE)
    process.put(address, value if size else b"")
    return len(value)


@outside("fgetxattr")
def getxattr(
    process: Process, file: int | Path, name: Path, address: int, size: int, flags: int = 0
) -> int:
    target, follows = _subject(process, file, flags)
    value = os.getxattr(target, name or b"", follow_symlinks=follows)
    return _give(process, value, address, size)


@outside()
def lgetxattr(process: Process, path: Path, name: Path, address: int, size: int) -> int:
    return getxattr(process, path, name, address, size, NO_FOLLOW)


@outside("flistxattr")
def listxattr(process: Process, file: int | Path, address: int, size: int, flags: int = 0) -> int:
    target, follows = _subject(process, file, flags)
    names = (os.fsencode(name) + b"\0" for name in os.listxattr(target, follow_symlinks=follows))
    return _give(process, b"".join(names), address, size)


@outside()
def llistxattr(process: Process, path: Path, address: int, size: int) -> int:
    return listxattr(process, path, address, size, NO_FOLLOW)


@outside("fsetxattr")
def setxattr(
    process: Process,
    file: int | Path,
    name: Path,
    address: int,
    size: int,
    how: int,
    flags: int = 0,
) -> None:
    target, follows = _subject(process, file, flags)
    value = process.memory.read(address, size)
    os.setxattr(target, name or b"", value, how, follow_symlinks=follows)


@outside()
def lsetxattr(process: Process, path: Path, name: Path, address: int, size: int, how: int) -> None:
    setxattr(process, path, name, address, size, how, NO_FOLLOW)


@outside("fremovexattr")
def removexattr(process: Process, file: int | Path, name: Path, flags: int = 0) -> None:
    target, follows = _subject(process, file, flags)
    os.removexattr(target, name or b"", follow_symlinks=follows)


@outside()
def lremovexattr(process: Process, path: Path, name: Path) -> None:
    removexattr(process, path, name, NO_FOLLOW)
