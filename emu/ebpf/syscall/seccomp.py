"""Starting a command whose bpf() calls come to emu, and the ends of that channel."""

import ctypes
import fcntl
import os
import platform
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from emu.ebpf.runtime.errno import EINVAL, ENOSYS
from emu.errors import UsageError

PIN_ROOT = "/sys/fs/bpf"
libc = ctypes.CDLL(None, use_errno=True)


class Numbers(NamedTuple):
    arch: int
    seccomp: int
    bpf: int
    statfs: int
    fstatfs: int
    epoll_ctl: int
    bpf_32: int  # in the machine's 32-bit ABI


_MACHINES = {
    "x86_64": Numbers(0xC000003E, 317, 321, 137, 138, 233, 357),
    "aarch64": Numbers(0xC00000B7, 277, 280, 43, 44, 21, 386),
}
_X32 = 0x40000000
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000
_NEW_LISTENER, _KEEP_SPECULATING, _WAIT_KILLABLE = 8, 4, 32
RECEIVE, SEND, _IS_VALID, _ADD_FD, _SET_FLAGS = (
    *(0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104),
)
NOTICE, _ANSWER = struct.Struct("=QI4xi12x4Q16x"), struct.Struct("=QqiI")
_NEW_MOUNTS, _NEW_USERS, _FOLLOW_ONLY = 0x20000, 0x10000000, 0x84000  # the last: MS_REC | MS_SLAVE
_SET_DUMPABLE, _NO_NEW_PRIVILEGES = 4, 38

Notice = tuple[int, ...]  # its id, the thread, the call's number and four arguments


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Listener:
    """The command, started. `pin_device` is that of its private file system, if it has one."""

    def __init__(self, command: Sequence[str], mask: set[int | signal.Signals]) -> None:
        if sys.platform != "linux" or platform.machine() not in _MACHINES:
            raise UsageError("exec needs seccomp, and so Linux on x86-64 or AArch64")
        self.numbers = _MACHINES[platform.machine()]
        ours, theirs = socket.socketpair()
        with ours, theirs:
            try:
                self.process = subprocess.Popen(
                    command, close_fds=False, preexec_fn=lambda: self._confine(theirs, mask)
                )
            except subprocess.SubprocessError:
                theirs.close()
                why = ours.recv(200).decode()
                raise UsageError(f"exec needs seccomp, which cannot be used here: {why}") from None
            _, (self.fd, *folders), _, _ = socket.recv_fds(ours, 1, 2)
        self.pin_device = os.fstat(folders[0]).st_dev if folders else None
        for folder in folders:
            os.close(folder)
        with suppress(OSError):  # since Linux 6.6, both sides can take turns on one core
            fcntl.ioctl(self.fd, _SET_FLAGS, 1)

    def receive(self) -> Notice:
        """FileNotFoundError if its caller has left."""
        fcntl.ioctl(self.fd, RECEIVE, notice := bytearray(NOTICE.size))
        return NOTICE.unpack(notice)

    def answer(self, call: int, result: int | None) -> None:
        """None lets Linux make the call. FileNotFoundError if its caller has left."""
        if result is None:
            packed = _ANSWER.pack(call, 0, 0, 1)
        else:
            packed = _ANSWER.pack(call, result, result if result < 0 else 0, 0)
        fcntl.ioctl(self.fd, SEND, packed)

    def check_waiting(self, call: int) -> None:
        fcntl.ioctl(self.fd, _IS_VALID, struct.pack("=Q", call))

    def give(self, call: int, descriptor: int) -> int:
        """Move a descriptor to the caller, and return its number there."""
        try:
            request = bytearray(struct.pack("=Q4I", call, 0, descriptor, 0, os.O_CLOEXEC))
            return int(fcntl.ioctl(self.fd, _ADD_FD, request))
        finally:
            os.close(descriptor)

    def _confine(self, parent: socket.socket, mask: set[int | signal.Signals]) -> None:
        """In the child, before the command starts."""
        try:
            folders = _mount_pins()
            checked(libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
            socket.send_fds(parent, [b"."], [_install_filter(self.numbers), *folders])
        except OSError as error:
            parent.send(str(error.strerror).encode())
            raise
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _mount_pins() -> list[int]:
    """An empty file system that only this process and its children see, if Linux allows one."""
    user, group = os.geteuid(), os.getegid()
    try:
        if libc.unshare(_NEW_MOUNTS):
            libc.prctl(_SET_DUMPABLE, ctypes.c_ulong(1))
            checked(libc.unshare(_NEW_MOUNTS | _NEW_USERS))
            maps = {"uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
            for name, text in {"setgroups": "deny", **maps}.items():
                with open(f"/proc/self/{name}", "w") as file:
                    file.write(text)
        checked(libc.mount(None, b"/", None, ctypes.c_ulong(_FOLLOW_ONLY), None))
        checked(libc.mount(b"bpf", PIN_ROOT.encode(), b"tmpfs", ctypes.c_ulong(0), None))
    except OSError:
        return []
    return [os.open(PIN_ROOT, os.O_RDONLY)]


def _install_filter(numbers: Numbers) -> int:
    def row(code: int, value: int, if_equal: int = 0, otherwise: int = 0) -> bytes:
        return struct.pack("=HBBI", code, if_equal, otherwise, value)

    def choose(actions: dict[int, int]) -> bytes:
        tests = (row(0x15, number, 0, 1) + row(6, action) for number, action in actions.items())
        return row(0x20, 0) + b"".join(tests) + row(6, _ALLOW)

    served = numbers.bpf, numbers.statfs, numbers.fstatfs, numbers.epoll_ctl
    own = choose({**dict.fromkeys(served, _NOTIFY), numbers.bpf | _X32: _ERRNO | ENOSYS})
    foreign = choose({numbers.bpf_32: _ERRNO | ENOSYS})
    code = row(0x20, 4) + row(0x15, numbers.arch, 0, len(own) // 8) + own + foreign
    rows = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(rows))
    flags = _NEW_LISTENER | _KEEP_SPECULATING
    listener: int = libc.syscall(numbers.seccomp, 1, flags | _WAIT_KILLABLE, program)
    if listener < 0 and ctypes.get_errno() == EINVAL:
        raise OSError(EINVAL, "it takes Linux 5.19 or later")
    return checked(listener)
