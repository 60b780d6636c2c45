"""Who and where the process is, and what it may use. The guest has emu's own identity."""

import errno
import os
import resource
import struct
from collections.abc import Callable
from typing import NamedTuple

from emu.native.linux.calls.base import MODELS, Model, host_structure, outside
from emu.native.linux.state.errors import failure
from emu.native.linux.state.startup import STACK_BYTES
from emu.native.linux.state.user import UserMemory

_LIMITS = ("CPU", "FSIZE", "DATA", "STACK", "CORE", "RSS", "NPROC", "NOFILE", "MEMLOCK", "AS")
_LIMIT_COUNT, _UNLIMITED = 16, -1
_LIMIT = struct.Struct("<2q")


def _forward(name: str, function: Callable[..., int]) -> None:
    MODELS[name] = Model(lambda family, *args: function(*args), asks_host=True, family=__name__)


for _name in ("pid", "ppid", "uid", "euid", "gid", "egid", "pgrp", "pgid", "sid"):
    _forward(f"get{_name}", getattr(os, f"get{_name}"))
_forward("getpriority", lambda which, who: 20 - os.getpriority(which, who))


def _first_limit(which: int) -> tuple[int, int]:
    if which >= len(_LIMITS):
        return _UNLIMITED, _UNLIMITED
    if _LIMITS[which] == "STACK":
        return STACK_BYTES, _UNLIMITED
    return resource.getrlimit(getattr(resource, f"RLIMIT_{_LIMITS[which]}"))


class IdentityCalls(NamedTuple):
    user: UserMemory
    limits: dict[int, bytes]
    machine_name: bytes

    @outside("set_tid_address")
    def gettid(self, *ignored: int) -> int:
        return os.getpid()

    @outside()
    def getresuid(self, *addresses: int) -> None:
        for address, user in zip(addresses, (os.getuid(), os.geteuid(), os.geteuid()), strict=True):
            self.user.pack(address, "I", user)

    @outside()
    def getresgid(self, *addresses: int) -> None:
        groups = os.getgid(), os.getegid(), os.getegid()
        for address, group in zip(addresses, groups, strict=True):
            self.user.pack(address, "I", group)

    @outside()
    def getgroups(self, room: int, address: int) -> int:
        groups = os.getgroups()
        if room:
            if room < len(groups):
                raise failure(errno.EINVAL)
            self.user.pack(address, f"{len(groups)}I", *groups)
        return len(groups)

    @outside()
    def uname(self, address: int) -> None:
        node, release, version = (os.fsencode(text)[:64] for text in os.uname()[1:4])
        fields = b"Linux", node, release, version, self.machine_name, b"(none)"
        self.user.pack(address, "65s" * len(fields), *fields)

    @outside()
    def sysinfo(self, address: int) -> None:
        self.user.put(address, host_structure("sysinfo", 112))

    @outside()
    def prlimit64(self, target: int, which: int, new: int, old: int) -> None:
        """Limits that the guest sets are remembered, but bind neither it nor emu."""
        if target not in (0, os.getpid()):
            raise failure(errno.EPERM)
        if not 0 <= which < _LIMIT_COUNT:
            raise failure(errno.EINVAL)
        previous = self.limits.get(which) or _LIMIT.pack(*_first_limit(which))
        if new:
            self.limits[which] = self.user.memory.read(new, _LIMIT.size)
        if old:
            self.user.put(old, previous)

    @outside()
    def getrlimit(self, which: int, address: int) -> None:
        self.prlimit64(0, which, 0, address)

    @outside()
    def setrlimit(self, which: int, address: int) -> None:
        self.prlimit64(0, which, address, 0)
