"""The guest as release 0.1.0 had it, for the replay of its traces.

It had 64 GiB of addresses, one thread, no handlers, fewer calls, and copies for shared mappings.
"""

import errno
from typing import NamedTuple, NoReturn

from emu.native.arch.faults import Trapped, unsupported
from emu.native.engine.hooks.layout import WRITE
from emu.native.linux.calls.base import Model, inside, read_time
from emu.native.linux.calls.catalogue import find_model
from emu.native.linux.calls.mappings import MappingCalls
from emu.native.linux.calls.tasks import TaskCalls
from emu.native.linux.delivery import Delivery
from emu.native.linux.events import Events
from emu.native.linux.state import signals
from emu.native.linux.state.entropy import Entropy
from emu.native.linux.state.errors import Unmodelled, failure, require
from emu.native.linux.state.layout import Layout
from emu.native.linux.state.mappings import Copied
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.table import Table
from emu.native.linux.state.tasks import Thread
from emu.native.linux.state.user import UserMemory
from emu.native.linux.system import Rules

_ANSWERED = """
read pread64 write pwrite64 readv preadv writev pwritev copy_file_range sendfile lseek
close close_range dup dup2 dup3 pipe pipe2 fcntl ioctl getsockname getpeername flock fsync fdatasync
sync ftruncate fallocate fadvise64 getdents64 getcwd chdir fchdir umask mkdirat mkdir mknodat mknod
unlinkat unlink rmdir renameat renameat2 rename linkat link symlinkat symlink getxattr lgetxattr
fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr removexattr lremovexattr
fremovexattr openat open creat memfd_create newfstatat stat lstat fstat statx statfs fstatfs
faccessat faccessat2 access readlinkat readlink truncate fchmodat chmod fchmod fchownat chown lchown
fchown utimensat gettid set_tid_address getpid getppid getuid geteuid getgid getegid getpgrp getpgid
getsid getpriority getresuid getresgid getgroups uname sysinfo prlimit64 getrlimit setrlimit poll
ppoll select pselect6 clock_gettime clock_getres gettimeofday time clock_nanosleep nanosleep times
getrusage"""
_UNCHANGED = "brk mlock munlock rt_sigprocmask exit exit_group sched_yield rseq getcpu arch_prctl"
_DELIVERY = "signal delivery"


def _saved_only(*ignored: object) -> NoReturn:
    raise unsupported("this revision", "it is only for the replay of a trace")


_MODELS = {name: model for name in _UNCHANGED.split() if (model := find_model(name))}
_MODELS |= dict.fromkeys(_ANSWERED.split(), Model(_saved_only, asks_host=True))


class _Calls(NamedTuple):
    """Those that it took more lightly than Linux does, or refused."""

    user: UserMemory
    thread: Thread
    table: Table
    world: Outside
    entropy: Entropy
    notes: list[str]

    @property
    def _mappings(self) -> MappingCalls:
        space = self.thread.space
        parts = space.mappings, self.thread.process.descriptors, self.world, space.processor.isa
        return MappingCalls(self.user, *parts)

    def _has_file(self, address: int, size: int) -> bool:
        regions = self.user.memory.regions.within(address, address + size)
        return any(isinstance(region.backing, Copied) for region in regions)

    @inside(into=_MODELS)
    def mmap(self, hint: int, size: int, access: int, flags: int, number: int, offset: int) -> int:
        require(flags & 3)
        flags = flags & ~0x4000F | (flags & 1 or 2)  # it knew no huge pages, and two kinds
        if flags & 0x20:  # anonymous memory was always private
            flags = flags & ~1 | 2
        return self._mappings.mmap(hint, size, access, flags, number, offset)

    @inside(into=_MODELS)
    def munmap(self, address: int, size: int) -> None:
        require(size and not address % 4096)
        if (size := min(size, _Layout.end - address)) > 0:
            self._mappings.munmap(address, size)

    @inside(into=_MODELS)
    def mprotect(self, address: int, size: int, access: int) -> None:
        self._mappings.msync(address, size, 0)  # all of it must be mapped
        self._mappings.mprotect(address, size, access & 7)

    @inside(into=_MODELS)
    def msync(self, address: int, size: int, flags: int) -> None:
        self._mappings.msync(address, size, 0)

    @inside(into=_MODELS)
    def getrandom(self, address: int, size: int, flags: int) -> int:
        self.user.memory.require(address, min(size, (1 << 25) - 1), WRITE)
        parts = self.thread, self.thread.process, self.table, self.entropy, self.notes, self.world
        return TaskCalls(self.user, *parts).getrandom(address, size, 0)

    @inside(into=_MODELS)
    def sched_getaffinity(self, target: int, size: int, address: int) -> int:
        require(size >= 8)
        self.user.pack(address, "Q", 1)
        return 8

    @inside(into=_MODELS)
    def set_robust_list(self, *ignored: int) -> None:
        pass

    @inside(into=_MODELS)
    def rt_sigaction(self, number: int, new: int, old: int, size: int) -> None:
        require(0 < number <= signals.LAST and size == 8)
        require(not (new and signals.signal_bit(number) & signals.UNCATCHABLE))
        actions = self.thread.process.actions
        previous = actions[number]
        if new:
            actions[number] = signals.Action(*self.user.unpack("4Q", new))
        if old:
            self.user.pack(old, "4Q", *previous)

    @inside(into=_MODELS)
    def rt_sigpending(self, address: int, size: int) -> None:
        self.user.pack(address, "Q", self.thread.all_pending)

    @inside(into=_MODELS)
    def mremap(self, address: int, old: int, new: int, flags: int, wanted: int) -> int:
        require(old and new and not address % 4096)
        require(self.user.memory.allows(address, old), errno.EFAULT)
        if flags & 0xFFFFFFFE:
            raise Unmodelled(f"mremap with flags {flags:#x}")
        if new > old and self._has_file(address, old):
            raise Unmodelled("mremap that grows a mapped file", errno.ENOMEM)
        return self._mappings.mremap(address, old, new, flags, wanted)

    @inside(into=_MODELS)
    def madvise(self, address: int, size: int, advice: int) -> None:
        if advice == 4 and self._has_file(address, size):
            raise Unmodelled("madvise that discards a mapped file")
        self._mappings.msync(address, size, 0)
        self._mappings.madvise(address, size, advice if advice == 4 else 0)

    @inside("vfork", "clone", "clone3", "execve", "execveat", into=_MODELS)
    def fork(self, *ignored: object) -> NoReturn:
        raise unsupported("threads, fork or exec in a trace of 0.1.0", "run the program again")

    @inside("waitid", into=_MODELS)
    def wait4(self, *ignored: int) -> NoReturn:
        raise failure(errno.ECHILD)

    @inside(into=_MODELS)
    def futex(self, address: int, operation: int, expected: int, timeout: int, *_: int) -> None:
        if (operation := operation & 0x7F) in (1, 3, 4, 10):
            return
        if operation not in (0, 9):
            raise Unmodelled(f"futex operation {operation}", errno.ENOSYS)
        require(self.user.word(address, "i") == expected, errno.EAGAIN)
        if not timeout:
            self.world.apply([["deadlock"]])
        read_time(self.user, timeout)
        self.world.ask("futex", _saved_only, type(None))
        raise failure(errno.ETIMEDOUT)

    @inside(into=_MODELS)
    def prctl(self, option: int, argument: int, *ignored: int) -> None:
        if option == 15:
            self.thread.name = self.user.memory.read_string(argument, 15)
        elif option == 16:
            self.user.pack(argument, "16s", self.thread.name)
        else:
            raise Unmodelled(f"prctl option {option}")

    @inside(into=_MODELS)
    def sigaltstack(self, new: int, old: int) -> None:
        previous = self.thread.alternate_stack.packed(0)
        if new:
            self.thread.alternate_stack = signals.AlternateStack.unpacked(
                self.user.memory.read(new, 24)
            )
        self.user.put(old, previous if old else b"")

    @inside("tkill", into=_MODELS)
    def kill(self, target: int, number: int) -> None:
        require(0 <= number <= signals.LAST)
        require(target in (0, self.world.ask("getpid", _saved_only, int)), errno.EPERM)
        if number:
            self.table.send(self.thread.process, signals.signal_info(number, signals.FROM_USER))

    @inside(into=_MODELS)
    def tgkill(self, group: int, thread: int, number: int) -> None:
        self.kill(thread, number)

    @inside("rt_sigsuspend", "rt_sigtimedwait", "rt_sigreturn", into=_MODELS)
    def pause(self, *ignored: int) -> NoReturn:
        raise unsupported(_DELIVERY, "the program waits for a signal")

    @inside(into=_MODELS)
    def alarm(self, seconds: int) -> None:
        if seconds:
            raise unsupported(_DELIVERY, "the program set a timer that would send it a signal")

    @inside(into=_MODELS)
    def setitimer(self, which: int, new: int, old: int) -> None:
        self.alarm(bool(new) and any(self.user.unpack("16x2q", new)))
        self.user.put(old, bytes(32 if old else 0))


class _Layout(Layout):
    end, first_program, library_top = 1 << 36, 0x55550000, None
    follows_linux = False


class _Delivery(Delivery):
    def note_result(self, thread: Thread, result: int) -> None:
        if result == -errno.EPIPE:
            self._table.send(thread.process, signals.signal_info(signals.PIPE, signals.FROM_USER))

    def handles(self, thread: Thread, number: int) -> bool:
        return False

    def run_handler(self, thread: Thread, info: bytes, fault: Trapped | None = None) -> NoReturn:
        raise unsupported(
            _DELIVERY, f"the program has a handler for {signals.signal_name(info[0])}"
        )


class _Events(Events):
    def look(self) -> None:
        pass


RULES = Rules(_MODELS.get, _Layout, _Delivery, _Events, identity_size=4, judges_addresses=False)
