"""Making, copying, closing, locking and controlling descriptors."""

import errno
import fcntl
import os
import struct
from typing import NamedTuple

from emu.native.arch.isa import Isa
from emu.native.engine.hooks.layout import WRITE
from emu.native.linux.calls.base import CLOSE_ON_EXEC, outside
from emu.native.linux.calls.files import translated_flags
from emu.native.linux.state.blocking import Waits, retrying, soon
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.errors import Unmodelled, require
from emu.native.linux.state.host import HOST_ISA, HostFile, buffer, host_call
from emu.native.linux.state.table import Table
from emu.native.linux.state.user import UserMemory

# The requests that pass to the host: how many bytes each reads from the guest, and gives back.
# None of their structures holds a pointer or a descriptor.
_IOCTLS = {
    0x5401: (0, 36),  # TCGETS
    **dict.fromkeys((0x5402, 0x5403, 0x5404), (36, 0)),  # TCSETS and its kin
    0x802C542A: (0, 44),  # TCGETS2
    **dict.fromkeys((0x402C542B, 0x402C542C, 0x402C542D), (44, 0)),  # TCSETS2 and its kin
    0x5413: (0, 8),  # TIOCGWINSZ
    0x5414: (8, 0),  # TIOCSWINSZ
    **dict.fromkeys((0x541B, 0x5411, 0x8905), (0, 4)),  # FIONREAD, TIOCOUTQ and SIOCATMARK
    0x5421: (4, 0),  # FIONBIO
    0x80045430: (0, 4),  # TIOCGPTN
    0x40045431: (4, 0),  # TIOCSPTLCK
    0x80086601: (0, 4),  # FS_IOC_GETFLAGS
    0x80081272: (0, 8),  # BLKGETSIZE64
    **dict.fromkeys((0x8910, 0x8913, 0x8915, 0x8921, 0x8927, 0x8933), (40, 40)),  # of an interface
}
_NUMERIC_IOCTLS = (0x5409, 0x540A, 0x540B)  # TCSBRK, TCXONC and TCFLSH
_GET_FOREGROUND, _SET_FOREGROUND, _TAKE_TERMINAL, _OPEN_PEER = 0x540F, 0x5410, 0x540E, 0x5441
_KEEP_ON_EXEC, _CLOSE_ON_EXEC_REQUEST, _CLONE_FILE = 0x5450, 0x5451, 0x40049409
_DUPLICATE, _GET_FD, _SET_FD, _GET_FLAGS, _SET_FLAGS, _DUPLICATE_CLOSING = 0, 1, 2, 3, 4, 1030
_GET_LOCK, _SET_LOCK, _WAIT_FOR_LOCK, _OF_THE_FILE = 5, 6, 7, 31  # add the last for F_OFD_*
_LOCK = struct.Struct("<2h4x2qi4x")
_NUMERIC_COMMANDS = range(1031, 1035)  # a pipe's size, and seals
_UNSHARE, _MARK_ONLY = 2, 4  # flags of close_range


class ControlCalls(NamedTuple):
    user: UserMemory
    descriptors: Descriptors
    table: Table
    isa: Isa

    @outside()
    def close(self, number: int) -> None:
        self.descriptors.close(number)

    @outside()
    def close_range(self, first: int, last: int, flags: int) -> None:
        first, last = first & 0xFFFFFFFF, last & 0xFFFFFFFF
        require(first <= last and not flags & 0xFFFFFFFF & ~(_UNSHARE | _MARK_ONLY))
        for number in [n for n in self.descriptors if first <= n <= last]:
            if flags & _MARK_ONLY:
                self.descriptors[number].closes_on_exec = True
            else:
                self.descriptors.close(number)

    @outside()
    def dup(self, number: int) -> int:
        return self.descriptors.add(self.descriptors.duplicate(number, False))

    @outside()
    def dup2(self, old: int, new: int) -> int:
        return new if old == new and self.descriptors[old] else self.dup3(old, new, 0)

    @outside()
    def dup3(self, old: int, new: int, flags: int) -> int:
        require(old != new and not flags & 0xFFFFFFFF & ~CLOSE_ON_EXEC)
        require(0 <= new < self.descriptors.limit, errno.EBADF)
        copy = self.descriptors.duplicate(old, bool(flags & CLOSE_ON_EXEC))
        if new in self.descriptors:
            self.descriptors.close(new)
        return self.descriptors.add(copy, new)

    @outside("pipe")
    def pipe2(self, address: int, flags: int = 0) -> None:
        ends = os.pipe2(self._host_flags(flags) | os.O_CLOEXEC)
        files = [HostFile(end) for end in ends]
        self.user.memory.require(address, 8, WRITE)
        self.user.pack(address, "2i", *self.descriptors.add_pair(files, flags & CLOSE_ON_EXEC))

    def _host_flags(self, flags: int) -> int:
        return translated_flags(flags & 0x7FFFFFFF, self.isa.architecture.name, HOST_ISA)

    @outside()
    def fcntl_(self, number: int, command: int, argument: int) -> int | Waits[None]:
        descriptors, descriptor = self.descriptors, self.descriptors[number]
        value = argument & 0xFFFFFFFF
        if command in (_DUPLICATE, _DUPLICATE_CLOSING):
            require(value < descriptors.limit)
            return descriptors.add(descriptors.duplicate(number, command != _DUPLICATE), value)
        if command == _GET_FD:
            return int(descriptor.closes_on_exec)
        if command == _SET_FD:
            descriptor.closes_on_exec = bool(value & 1)
            return 0
        if command == _GET_FLAGS:
            flags = descriptor.file.flags & ~descriptor.description.hidden_flags
            return translated_flags(flags, HOST_ISA, self.isa.architecture.name)
        if command == _SET_FLAGS and not value & os.O_ASYNC:
            return fcntl.fcntl(descriptor.host, command, self._host_flags(value))
        if command in _NUMERIC_COMMANDS:
            return host_call("fcntl", descriptor.host, command, value)
        if command % _OF_THE_FILE in (_GET_LOCK, _SET_LOCK, _WAIT_FOR_LOCK) and 0 < command < 64:
            return self._lock(descriptor.file, command, argument)
        raise Unmodelled(f"fcntl command {command}")

    def _lock(self, file: HostFile, command: int, address: int) -> Waits[None]:
        kind, whence, start, size, owner = _LOCK.unpack(self.user.memory.read(address, _LOCK.size))
        if command < _OF_THE_FILE:
            wrong_way = {fcntl.F_RDLCK: os.O_WRONLY, fcntl.F_WRLCK: os.O_RDONLY}.get(kind)
            require(command == _GET_LOCK or file.flags & os.O_ACCMODE != wrong_way, errno.EBADF)
            if whence == os.SEEK_CUR:
                whence, start = os.SEEK_SET, start + os.lseek(file.number, 0, os.SEEK_CUR)
            file, owner = self.descriptors.locker(file), 0
        request, command = _LOCK.pack(kind, whence, start, size, owner), command % _OF_THE_FILE
        if command != _GET_LOCK:
            yield from retrying(
                lambda: fcntl.fcntl(file.number, _SET_LOCK + _OF_THE_FILE, request),
                lambda: soon() if command == _WAIT_FOR_LOCK else None,
            )
            return
        *found, owner = _LOCK.unpack(fcntl.fcntl(file.number, _GET_LOCK + _OF_THE_FILE, request))
        if found[0] == fcntl.F_UNLCK:
            self.user.pack(address, "h", found[0])
            return
        for process in self.table.processes.values() if owner == -1 else ():
            locker = process.descriptors.lockers.get(file.identity)
            if locker and locker is not file:  # the one whose own look does not see it
                seen = _LOCK.unpack(fcntl.fcntl(locker.number, _GET_LOCK + _OF_THE_FILE, request))
                owner = owner if list(seen[:4]) == found else process.id
        self.user.put(address, _LOCK.pack(*found, owner))

    @outside()
    def flock(self, number: int, operation: int) -> Waits[None]:
        file = self.descriptors[number].file
        return retrying(
            lambda: fcntl.flock(file.number, operation | fcntl.LOCK_NB),
            lambda: None if operation & fcntl.LOCK_NB else soon(),
        )

    @outside()
    def ioctl(self, number: int, request: int, address: int) -> int:
        descriptor, request = self.descriptors[number], request & 0xFFFFFFFF
        host = descriptor.host
        if request in (_KEEP_ON_EXEC, _CLOSE_ON_EXEC_REQUEST):
            descriptor.closes_on_exec = request != _KEEP_ON_EXEC
        elif request in _NUMERIC_IOCTLS:
            host_call("ioctl", host, request, address & 0xFFFFFFFF)
        elif request == _OPEN_PEER:
            flags = address & 0xFFFFFFFF
            peer = host_call("ioctl", host, request, flags | os.O_CLOEXEC | os.O_NOCTTY)
            return self.descriptors.adopt(peer, flags & CLOSE_ON_EXEC)
        elif request in (_GET_FOREGROUND, _SET_FOREGROUND, _TAKE_TERMINAL):
            self._control_jobs(host, request, address)
        elif request in _IOCTLS:
            taken, given = _IOCTLS[request]
            data = buffer(self.user.memory.read(address, taken), 64)
            host_call("ioctl", host, request, data)
            self.user.put(address, data.raw[:given])
        else:
            require(request != _CLONE_FILE, errno.ENOTSUP)  # as on most file systems
            raise Unmodelled(f"ioctl request {request:#x}", errno.ENOTTY)
        return 0

    def _control_jobs(self, host: int, request: int, address: int) -> None:
        """To the host's terminal, all of the guest's process groups are emu's."""
        require(os.isatty(host), errno.ENOTTY)
        if request == _TAKE_TERMINAL:
            raise Unmodelled("taking a controlling terminal", 0)
        if request == _SET_FOREGROUND:
            self.table.foreground = self.user.word(address, "i")
        else:
            self.user.pack(address, "i", self.table.foreground or os.tcgetpgrp(host))
