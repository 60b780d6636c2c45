"""The host's kernel, asked directly so that its errors are the guest's."""

import ctypes
import fcntl
import mmap
import os
import select
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import Any

from emu.native.arch.syscalls import numbers
from emu.native.linux.state.errors import failure

HOST_ISA = "aarch64" if os.uname().machine == "aarch64" else "x86-64"
READABLE, WRITABLE = select.POLLIN, select.POLLOUT
_PROMPT_DEVICES = [os.makedev(1, n) for n in (3, 5, 7, 9)]  # null, zero, full and urandom

buffer = ctypes.create_string_buffer


@cache
def _syscall() -> Any:
    function = ctypes.CDLL(None, use_errno=True).syscall
    function.restype = ctypes.c_long
    return function


def host_call(name: str, *args: object) -> int:
    """Each argument is a number, or bytes or a `buffer` to point to. No address is a guest's."""
    words = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
    result: int = _syscall()(ctypes.c_long(numbers(HOST_ISA)[name]), *words)
    if result == -1:
        raise failure(ctypes.get_errno())
    return result


def host_structure(name: str, size: int, *args: object, last: int = 0) -> bytes:
    """The same, where it fills the argument between `args` and `last`."""
    structure = buffer(size)
    host_call(name, *args, structure, last)
    return structure.raw


class HostFile:
    """A descriptor of the host. As in Linux, it closes when no table, call or mapping holds it."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self) -> None:
        with suppress(OSError):
            os.close(self.number)

    @cached_property
    def status(self) -> os.stat_result:
        """For its kind and identity, which never change."""
        return os.fstat(self.number)

    @property
    def identity(self) -> tuple[int, int]:
        return self.status.st_dev, self.status.st_ino

    @cached_property
    def is_socket(self) -> bool:
        return stat.S_ISSOCK(self.status.st_mode)

    @cached_property
    def may_wait(self) -> bool:
        kind = stat.S_IFMT(self.status.st_mode)
        if kind == stat.S_IFCHR:
            return self.status.st_rdev not in _PROMPT_DEVICES
        return kind not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFBLK)

    @property
    def is_removed(self) -> bool:
        return not os.fstat(self.number).st_nlink

    @property
    def flags(self) -> int:
        return fcntl.fcntl(self.number, fcntl.F_GETFL)

    @property
    def path(self) -> bytes:
        return b"/proc/self/fd/%d" % self.number

    def place_of_write(self, offset: int | None) -> int:
        if self.flags & os.O_APPEND:
            return os.fstat(self.number).st_size
        return os.lseek(self.number, 0, os.SEEK_CUR) if offset is None else offset

    def is_ready(self, events: int) -> bool:
        poller = select.poll()
        poller.register(self.number, events)
        return bool(poller.poll(0))

    def try_mapping(self, access: int, is_shared: bool) -> None:
        kind = mmap.MAP_SHARED if is_shared else mmap.MAP_PRIVATE
        host_call("munmap", host_call("mmap", 0, 1, access, kind, self.number, 0), 1)

    @contextmanager
    def without_waiting(self) -> Iterator[None]:
        """For the few calls that have no flag of their own to say so."""
        if not self.may_wait or (flags := self.flags) & os.O_NONBLOCK:
            yield
            return
        fcntl.fcntl(self.number, fcntl.F_SETFL, flags | os.O_NONBLOCK)
        try:
            yield
        finally:
            fcntl.fcntl(self.number, fcntl.F_SETFL, flags)
