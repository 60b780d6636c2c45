"""The process itself: one thread on one CPU, with no children."""

import errno
from typing import NamedTuple, NoReturn

from emu.native.arch.faults import unsupported
from emu.native.engine.hooks.layout import MAX_ADDRESS, WRITE
from emu.native.linux.calls.base import Block, Replace, inside
from emu.native.linux.calls.clocks import read_time
from emu.native.linux.state.entropy import Entropy
from emu.native.linux.state.errors import Exited, Unmodelled, failure
from emu.native.linux.state.thread import Thread
from emu.native.linux.state.user import UserMemory

_NEW_THREAD = 0x10000
_WAIT_FOR, _WAIT_UNTIL, _WAKES, _BY_REAL_TIME = 0, 9, (1, 3, 4, 10), 0x100
_SET_BASE = {0x1001: "gs_base", 0x1002: "fs_base"}
_GET_BASE = {0x1003: "fs_base", 0x1004: "gs_base"}
_SHADOW_STACK = (*range(0x3001, 0x3005), *range(0x5001, 0x5006))
_SET_NAME, _GET_NAME = 15, 16
_KEY_BYTES = 16  # malloc draws fewer than this, for its own checks
_LARGEST_DRAW = (1 << 25) - 1


class TaskCalls(NamedTuple):
    user: UserMemory
    thread: Thread
    entropy: Entropy
    notes: list[str]

    @inside("exit")
    def exit_group(self, status: int) -> NoReturn:
        raise Exited(status & 0xFF)

    @inside("vfork")
    def fork(self) -> NoReturn:
        raise unsupported("fork", "the program tried to start a child process")

    @inside()
    def clone(self, flags: int, *ignored: int) -> NoReturn:
        if flags & _NEW_THREAD:
            raise unsupported("threads", "the program tried to start one with clone")
        self.fork()

    @inside()
    def clone3(self, address: int, size: int) -> NoReturn:
        self.clone(*self.user.unpack("Q", address))

    @inside()
    def execve(self, path: bytes | None, *ignored: int) -> Replace:
        return Replace(path or b"")

    @inside()
    def execveat(self, folder: int, path: bytes | None, *ignored: int) -> Replace:
        return self.execve(path)

    @inside("waitid")
    def wait4(self, *ignored: int) -> NoReturn:
        raise failure(errno.ECHILD)

    @inside()
    def futex(self, address: int, operation: int, expected: int, timeout: int) -> Block | None:
        """With one thread, there is nobody to wake."""
        clock = 0 if operation & _BY_REAL_TIME else 1
        operation &= 0x7F
        if operation in _WAKES:
            return None
        if operation not in (_WAIT_FOR, _WAIT_UNTIL):
            raise Unmodelled(f"futex operation {operation}", errno.ENOSYS)
        if self.user.unpack("i", address)[0] != expected:
            raise failure(errno.EAGAIN)
        nanoseconds = read_time(self.user, timeout) if timeout else None
        return Block(nanoseconds, clock if operation == _WAIT_UNTIL else None)

    @inside("sched_yield")
    def set_robust_list(self, *ignored: int) -> None:
        """These matter only to other threads."""

    @inside()
    def rseq(self, *ignored: int) -> NoReturn:
        """Every program asks, and carries on as it would on a kernel without it."""
        raise failure(errno.ENOSYS)

    @inside()
    def sched_getaffinity(self, target: int, size: int, address: int) -> int:
        if size < 8:
            raise failure(errno.EINVAL)
        self.user.pack(address, "Q", 1)
        return 8

    @inside()
    def getcpu(self, *addresses: int) -> None:
        for address in filter(None, addresses):
            self.user.pack(address, "I", 0)

    @inside()
    def arch_prctl(self, request: int, address: int) -> None:
        if request in _SET_BASE:
            if address >= MAX_ADDRESS:
                raise failure(errno.EPERM)
            self.thread.registers.set(_SET_BASE[request], address)
        elif request in _GET_BASE:
            self.user.pack(address, "Q", self.thread.registers.get(_GET_BASE[request]))
        elif request in _SHADOW_STACK:  # this processor has none
            raise failure(errno.EINVAL)
        else:
            raise Unmodelled(f"arch_prctl request {request:#x}")

    @inside()
    def prctl(self, option: int, argument: int, *ignored: int) -> int:
        if option == _SET_NAME:
            self.thread.name = self.user.memory.read_string(argument, 15)
        elif option == _GET_NAME:
            self.user.pack(argument, "16s", self.thread.name)
        else:
            raise Unmodelled(f"prctl option {option}")
        return 0

    @inside()
    def getrandom(self, address: int, size: int, flags: int) -> int:
        size = min(size, _LARGEST_DRAW)
        self.user.memory.require(address, size, WRITE)
        self.user.put(address, self.entropy.draw(size))
        seed = self.entropy.seed
        note = f"getrandom gave bytes from seed {seed}, which are no secret; see --seed"
        if seed is not None and size >= _KEY_BYTES and note not in self.notes:
            self.notes.append(note)
        return size
