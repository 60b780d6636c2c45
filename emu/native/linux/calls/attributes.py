"""Extended attributes. A call's `file` is a path or a descriptor."""

import errno
import os
from typing import NamedTuple

from emu.native.linux.calls.base import outside
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.errors import failure
from emu.native.linux.state.paths import NO_FOLLOW, Path, Paths
from emu.native.linux.state.user import UserMemory


class AttributeCalls(NamedTuple):
    user: UserMemory
    descriptors: Descriptors
    paths: Paths

    def _subject(self, file: int | Path, flags: int) -> tuple[int | bytes, bool]:
        """What to give the functions of `os`, and whether they must follow it."""
        if isinstance(file, int):
            return self.descriptors[file].host, True
        return self.paths.find(file, follow=not flags).host, not flags

    def _give(self, value: bytes, address: int, size: int) -> int:
        if 0 < size < len(value):
            raise failure(errno.ERANGE)
        self.user.put(address, value if size else b"")
        return len(value)

    @outside("fgetxattr")
    def getxattr(
        self, file: int | Path, name: Path, address: int, size: int, flags: int = 0
    ) -> int:
        target, follows = self._subject(file, flags)
        value = os.getxattr(target, name or b"", follow_symlinks=follows)
        return self._give(value, address, size)

    @outside()
    def lgetxattr(self, path: Path, name: Path, address: int, size: int) -> int:
        return self.getxattr(path, name, address, size, NO_FOLLOW)

    @outside("flistxattr")
    def listxattr(self, file: int | Path, address: int, size: int, flags: int = 0) -> int:
        target, follows = self._subject(file, flags)
        names = (
            os.fsencode(name) + b"\0" for name in os.listxattr(target, follow_symlinks=follows)
        )
        return self._give(b"".join(names), address, size)

    @outside()
    def llistxattr(self, path: Path, address: int, size: int) -> int:
        return self.listxattr(path, address, size, NO_FOLLOW)

    @outside("fsetxattr")
    def setxattr(
        self, file: int | Path, name: Path, address: int, size: int, how: int, flags: int = 0
    ) -> None:
        target, follows = self._subject(file, flags)
        value = self.user.memory.read(address, size)
        os.setxattr(target, name or b"", value, how, follow_symlinks=follows)

    @outside()
    def lsetxattr(self, path: Path, name: Path, address: int, size: int, how: int) -> None:
        self.setxattr(path, name, address, size, how, NO_FOLLOW)

    @outside("fremovexattr")
    def removexattr(self, file: int | Path, name: Path, flags: int = 0) -> None:
        target, follows = self._subject(file, flags)
        os.removexattr(target, name or b"", follow_symlinks=follows)

    @outside()
    def lremovexattr(self, path: Path, name: Path) -> None:
        self.removexattr(path, name, NO_FOLLOW)
