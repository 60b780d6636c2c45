"""The process itself: one thread on one CPU, with no children."""

from __future__ import annotations

import errno
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from emu.errors import Fault
from emu.native.faults import unsupported
from emu.native.layout import MAX_ADDRESS, WRITE
from emu.native.syscalls.base import Exited, Unmodelled, failure, inside, pack, unpack
from emu.native.syscalls.clocks import read_time, sleep

if TYPE_CHECKING:
    from emu.native.process import Process

_NEW_THREAD = 0x10000
_WAIT_FOR, _WAIT_UNTIL, _WAKES, _BY_REAL_TIME = 0, 9, (1, 3, 4, 10), 0x100
_SET_BASE, _GET_BASE = (
    {0x1001: "gs_base", 0x1002: "fs_base"},
    {0x1003: "fs_base", 0x1004: "gs_base"},
)
_SHADOW_STACK = (*range(0x3001, 0x3005), *range(0x5001, 0x5006))
_SET_NAME, _GET_NAME = 15, 16
_KEY_BYTES = 16  # malloc draws fewer than this, for its own checks
_LARGEST_DRAW = (1 << 25) - 1


@inside("exit")
def exit_group(process: Process, status: int) -> NoReturn:
    raise Exited(status & 0xFF)


@inside("vfork")
def fork(process: Process) -> NoReturn:
    raise unsupported("fork", "the program tried to start a child process")


@inside()
def clone(process: Process, flags: int, *ignored: int) -> NoReturn:
    if flags & _NEW_THREAD:
        raise unsupported("threads", "the program tried to start one with clone")
    fork(process)


@inside()
def clone3(process: Process, address: int, size: int) -> NoReturn:
    clone(process, *unpack(process, "Q", address))


@inside()
def execve(process: Process, path: bytes | None, *ignored: int) -> NoReturn:
    name = (path or b"").decode(errors="replace")
    raise unsupported("exec", f"the program tried to run {name!r} with execve")


@inside()
def execveat(process: Process, folder: int, path: bytes | None, *ignored: int) -> NoReturn:
    execve(process, path)


@inside("waitid")
def wait4(process: Process, *ignored: int) -> NoReturn:
    raise failure(errno.ECHILD)


@inside()
def futex(process: Process, address: int, operation: int, expected: int, timeout: int) -> None:
    """With one thread, nobody is woken and nothing ends a wait but its timeout."""
    clock = 0 if operation & _BY_REAL_TIME else 1
    operation &= 0x7F
    if operation in _WAKES:
        return
    if operation not in (_WAIT_FOR, _WAIT_UNTIL):
        raise Unmodelled(f"futex operation {operation}", errno.ENOSYS)
    if unpack(process, "i", address)[0] != expected:
        raise failure(errno.EAGAIN)
    if not timeout:
        raise Fault(
            "deadlock: the program waits on a futex, and has no other threads", kind="deadlock"
        )
    wait = partial(sleep, read_time(process, timeout), clock if operation == _WAIT_UNTIL else None)
    process.outside.ask("futex", wait, type(None))
    raise failure(errno.ETIMEDOUT)


@inside("sched_yield")
def set_robust_list(process: Process, *ignored: int) -> None:
    """These matter only to other threads."""


@inside()
def rseq(process: Process, *ignored: int) -> NoReturn:
    """Every program asks, and carries on as it would on a kernel without it."""
    raise failure(errno.ENOSYS)


@inside()
def sched_getaffinity(process: Process, target: int, size: int, address: int) -> int:
    if size < 8:
        raise failure(errno.EINVAL)
    pack(process, address, "Q", 1)
    return 8


@inside()
def getcpu(process: Process, *addresses: int) -> None:
    for address in filter(None, addresses):
        pack(process, address, "I", 0)


@inside()
def arch_prctl(process: Process, request: int, address: int) -> None:
    if request in _SET_BASE:
        if address >= MAX_ADDRESS:
            raise failure(errno.EPERM)
        process.engine.set(_SET_BASE[request], address)
    elif request in _GET_BASE:
        pack(process, address, "Q", process.engine.get(_GET_BASE[request]))
    elif request in _SHADOW_STACK:  # this processor has none
        raise failure(errno.EINVAL)
    else:
        raise Unmodelled(f"arch_prctl request {request:#x}")


@inside()
def prctl(process: Process, option: int, argument: int, *ignored: int) -> int:
    if option == _SET_NAME:
        process.name = process.memory.read_string(argument, 15)
    elif option == _GET_NAME:
        pack(process, argument, "16s", process.name)
    else:
        raise Unmodelled(f"prctl option {option}")
    return 0


@inside()
def getrandom(process: Process, address: int, size: int, flags: int) -> int:
    size = min(size, _LARGEST_DRAW)
    process.memory.require(address, size, WRITE)
    process.put(address, process.random_bytes(size))
    note = f"getrandom gave bytes from seed {process.launch.seed}, which are no secret; see --seed"
    if size >= _KEY_BYTES and note not in process.notes:
        process.notes.append(note)
    return size
