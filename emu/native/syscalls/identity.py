"""Who and where the process is, and what it may use. The guest has emu's own identity."""

from __future__ import annotations

import errno
import os
import resource
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING

from emu.native.startup import STACK_BYTES
from emu.native.syscalls.base import MODELS, Model, failure, host_structure, outside, pack

if TYPE_CHECKING:
    from emu.native.process import Process

_LIMITS = ("CPU", "FSIZE", "DATA", "STACK", "CORE", "RSS", "NPROC", "NOFILE", "MEMLOCK", "AS")
_LIMIT_COUNT, _UNLIMITED = 16, -1
_LIMIT = struct.Struct("<2q")


def _forward(name: str, function: Callable[..., int]) -> None:
    MODELS[name] = Model(lambda process, *args: function(*args), asks_host=True)


for _name in (
    "getpid",
    "getppid",
    "getuid",
    "geteuid",
    "getgid",
    "getegid",
    "getpgrp",
    "getpgid",
    "getsid",
):
    _forward(_name, getattr(os, _name))
_forward("getpriority", lambda which, who: 20 - os.getpriority(which, who))


@outside("set_tid_address")
def gettid(process: Process, *ignored: int) -> int:
    return os.getpid()


@outside()
def getresuid(process: Process, *addresses: int) -> None:
    for address, user in zip(addresses, (os.getuid(), os.geteuid(), os.geteuid()), strict=True):
        pack(process, address, "I", user)


@outside()
def getresgid(process: Process, *addresses: int) -> None:
    for address, group in zip(addresses, (os.getgid(), os.getegid(), os.getegid()), strict=True):
        pack(process, address, "I", group)


@outside()
def getgroups(process: Process, room: int, address: int) -> int:
    groups = os.getgroups()
    if room:
        if room < len(groups):
            raise failure(errno.EINVAL)
        pack(process, address, f"{len(groups)}I", *groups)
    return len(groups)


@outside()
def uname(process: Process, address: int) -> None:
    node, release, version = (os.fsencode(text)[:64] for text in os.uname()[1:4])
    fields = b"Linux", node, release, version, process.isa.machine_name, b"(none)"
    pack(process, address, "65s" * len(fields), *fields)


@outside()
def sysinfo(process: Process, address: int) -> None:
    process.put(address, host_structure("sysinfo", 112))


@outside()
def prlimit64(process: Process, target: int, which: int, new: int, old: int) -> None:
    """Limits that the guest sets are remembered, but bind neither it nor emu."""
    if target not in (0, os.getpid()):
        raise failure(errno.EPERM)
    if not 0 <= which < _LIMIT_COUNT:
        raise failure(errno.EINVAL)
    previous = process.limits.get(which) or _LIMIT.pack(*_first_limit(which))
    if new:
        process.limits[which] = process.memory.read(new, _LIMIT.size)
    if old:
        process.put(old, previous)


def _first_limit(which: int) -> tuple[int, int]:
    if which >= len(_LIMITS):
        return _UNLIMITED, _UNLIMITED
    if _LIMITS[which] == "STACK":
        return STACK_BYTES, _UNLIMITED
    return resource.getrlimit(getattr(resource, f"RLIMIT_{_LIMITS[which]}"))


@outside()
def getrlimit(process: Process, which: int, address: int) -> None:
    prlimit64(process, 0, which, 0, address)


@outside()
def setrlimit(process: Process, which: int, address: int) -> None:
    prlimit64(process, 0, which, address, 0)
