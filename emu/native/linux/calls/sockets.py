"""Sockets, which are the host's. Nothing that holds a pointer or a descriptor passes unchanged."""

import ctypes
import errno
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from emu.native.linux.calls.base import CLOSE_ON_EXEC, outside
from emu.native.linux.state.blocking import Waits, retrying, soon
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.errors import Unmodelled, failure, require
from emu.native.linux.state.host import READABLE, WRITABLE, HostFile, buffer, host_call
from emu.native.linux.state.outside import Outside, Span
from emu.native.linux.state.paths import Paths
from emu.native.linux.state.tasks import Thread
from emu.native.linux.state.transfers import (
    DONT_WAIT,
    SOCKET_LEVEL,
    breaking_pipe,
    socket_option,
    socket_waits,
    write_all,
)
from emu.native.linux.state.user import MAX_VECTORS, UserMemory

_LOCAL, _FAMILIES = 1, (1, 2, 10, 16)  # and IPv4, IPv6 and netlink
_NAME_BYTES, _LARGEST_OPTION, _LARGEST_MESSAGE = 128, 1 << 16, 1 << 24
_PEEK, _WAIT_FOR_ALL, _NO_SIGNAL, _WAIT_FOR_ONE, _CLOSE_RECEIVED = (
    2,
    0x100,
    0x4000,
    1 << 16,
    1 << 30,
)
_TYPE, _STREAM, _RIGHTS, _CREDENTIALS = 3, 1, 1, 2
_HEADER, _CONTROL = struct.Struct("<QI4x4Qi4x"), struct.Struct("<Q2i")
# By level, the options whose values are plain: of sockets, IP, TCP, UDP, IPv6, ICMPv6 and netlink.
_OPTIONS = {
    SOCKET_LEVEL: {*range(1, 26), *range(28, 43), *range(46, 50), 57, 59, 62, 63, 64, 66, 67},
    0: range(1, 53),
    6: {*range(1, 35), 36, 37},
    17: range(1, 105),
    41: {*range(1, 6), *range(7, 64), 66, 67, *range(70, 79)},
    58: (1,),
    270: range(1, 13),
}


def _controls(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The kind of each control message of the socket's own level, and where its data lies."""
    at = 0
    while at + _CONTROL.size <= len(data):
        size, level, kind = _CONTROL.unpack_from(data, at)
        require(_CONTROL.size <= size <= len(data) - at)
        if level == SOCKET_LEVEL:
            yield kind, at + _CONTROL.size, at + size
        at += size + 7 & -8


def _with_rights(control: bytes, translate: Callable[[int], int]) -> bytes:
    changed = bytearray(control)
    for kind, start, end in _controls(control):
        for at in range(start, end - 3, 4) if kind == _RIGHTS else ():
            struct.pack_into("<i", changed, at, translate(*struct.unpack_from("<i", control, at)))
    return bytes(changed)


class _Message:
    """A msghdr of the host's, with one piece of data."""

    def __init__(self, name: bytes, data: bytes, control: bytes) -> None:
        self._parts = [buffer(part, len(part)) for part in (name, data, control)]
        at = [ctypes.addressof(part) if len(part) else 0 for part in self._parts]
        self._vector = buffer(struct.pack("<2Q", at[1], len(data)))
        fields = at[0], len(name), ctypes.addressof(self._vector), 1, at[2], len(control), 0
        self.header = buffer(_HEADER.pack(*fields), _HEADER.size)

    def received(self, size: int) -> "_Received":
        _, name_size, _, _, _, control_size, flags = _HEADER.unpack(self.header)
        sizes = zip(self._parts, (name_size, size, control_size), strict=True)
        name, data, control = (bytes(memoryview(part)[:most]) for part, most in sizes)
        return _Received(size, name, data, control, flags)


class _Received(NamedTuple):
    size: int  # of a datagram, perhaps more than the data
    name: bytes
    data: bytes
    control: bytes
    flags: int


class SocketCalls(NamedTuple):
    user: UserMemory
    descriptors: Descriptors
    paths: Paths
    thread: Thread
    world: Outside

    @outside()
    def socket(self, family: int, kind: int, protocol: int) -> int:
        if family not in _FAMILIES:
            raise Unmodelled(f"socket of family {family}", errno.EAFNOSUPPORT)
        host = host_call("socket", family, kind | CLOSE_ON_EXEC, protocol)
        return self.descriptors.adopt(host, kind & CLOSE_ON_EXEC)

    @outside()
    def socketpair(self, family: int, kind: int, protocol: int, address: int) -> None:
        require(family == _LOCAL, errno.EOPNOTSUPP)
        self.user.put(address, bytes(8))
        host_call("socketpair", family, kind | CLOSE_ON_EXEC, protocol, ends := buffer(8))
        files = [HostFile(end) for end in struct.unpack("2i", ends)]
        self.user.pack(address, "2i", *self.descriptors.add_pair(files, kind & CLOSE_ON_EXEC))

    def _name(self, address: int, size: int) -> bytes:
        require(0 <= size <= _NAME_BYTES)
        return self.user.memory.read(address, size)

    def _naming(self, name: bytes) -> AbstractContextManager[None]:
        """A path is the guest's to use if it could open it."""
        if name[:2] != bytes([_LOCAL, 0]) or not (path := name[2:].partition(b"\0")[0]):
            return nullcontext()
        self.paths.find(path)
        return self.paths.folders.entered()

    def _give_name(self, name: bytes, address: int, size_at: int) -> None:
        if address:
            require((room := self.user.word(size_at, "i")) >= 0)
            self.user.put(address, name[:room])
            self.user.pack(size_at, "i", len(name))

    def _host_name(self, call: str, host: int, *flags: int) -> tuple[int, bytes]:
        name, size = buffer(_NAME_BYTES), ctypes.c_int(_NAME_BYTES)
        return host_call(call, host, name, ctypes.byref(size), *flags), name.raw[: size.value]

    @outside()
    def bind(self, number: int, address: int, size: int) -> None:
        host, name = self.descriptors[number].host, self._name(address, size)
        with self._naming(name), self.paths.folders.creating():
            host_call("bind", host, name, size)

    @outside()
    def listen(self, number: int, backlog: int) -> None:
        host_call("listen", self.descriptors[number].host, backlog)

    @outside()
    def shutdown(self, number: int, how: int) -> None:
        host_call("shutdown", self.descriptors[number].host, how)

    @outside()
    def connect(self, number: int, address: int, size: int) -> Waits[None]:
        file, name = self.descriptors[number].file, self._name(address, size)
        waits = socket_waits(file, WRITABLE)

        def attempt() -> None:
            with self._naming(name), file.without_waiting():
                host_call("connect", file.number, name, size)

        while True:
            try:
                return attempt()
            except BlockingIOError as error:
                code = error.errno or 0
            if (block := waits()) is None:
                raise failure(code)
            if code != errno.EAGAIN:  # which is for a listener that has too many waiting
                break
            yield soon()
        while not file.is_ready(WRITABLE):
            require(block := waits(), errno.EINPROGRESS)
            assert block
            yield block
        attempt()  # this gives the outcome, and completes the socket's state

    @outside("accept")
    def accept4(self, number: int, address: int, size_at: int, flags: int = 0) -> Waits[int]:
        file = self.descriptors[number].file

        def attempt() -> tuple[int, bytes]:
            self.descriptors.first_free()
            with file.without_waiting():
                return self._host_name("accept4", file.number, flags | CLOSE_ON_EXEC)

        host, name = yield from retrying(attempt, socket_waits(file, READABLE))
        number = self.descriptors.adopt(host, flags & CLOSE_ON_EXEC)
        self._give_name(name, address, size_at)
        return number

    @outside()
    def getsockname(
        self, number: int, address: int, size_at: int, call: str = "getsockname"
    ) -> None:
        name = self._host_name(call, self.descriptors[number].host)[1]
        require(address, errno.EFAULT)
        self._give_name(name, address, size_at)

    @outside()
    def getpeername(self, number: int, address: int, size_at: int) -> None:
        self.getsockname(number, address, size_at, "getpeername")

    def _with_option(self, number: int, level: int, name: int, size: int) -> int:
        file = self.descriptors[number].file
        require(file.is_socket, errno.ENOTSOCK)
        require(size >= 0)
        if name not in _OPTIONS.get(level, ()):
            raise Unmodelled(f"socket option {name} of level {level}", errno.ENOPROTOOPT)
        return file.number

    @outside()
    def setsockopt(self, number: int, level: int, name: int, address: int, size: int) -> None:
        host, size = self._with_option(number, level, name, size), min(size, _LARGEST_OPTION)
        host_call("setsockopt", host, level, name, self.user.memory.read(address, size), size)

    @outside()
    def getsockopt(self, number: int, level: int, name: int, address: int, size_at: int) -> None:
        size = ctypes.c_int(min(self.user.word(size_at, "i"), _LARGEST_OPTION))
        host = self._with_option(number, level, name, size.value)
        value = buffer(self.user.memory.peek(address, size.value), size.value)
        host_call("getsockopt", host, level, name, value, ctypes.byref(size))
        self.user.put(address, value.raw[: size.value])
        self.user.pack(size_at, "i", size.value)

    def _send(
        self, number: int, spans: Sequence[Span], flags: int, name: bytes, control: bytes = b""
    ) -> Waits[int]:
        file, data = self.descriptors[number].file, self.user.gather(spans)
        changed = bytearray(_with_rights(control, lambda n: self.descriptors[n].host))
        for kind, start, _ in _controls(control):
            if kind == _CREDENTIALS and changed[start : start + 4] == _packed(
                self.thread.process.id
            ):
                changed[start : start + 4] = _packed(os.getpid())
        waits = socket_waits(file, WRITABLE, flags)

        def attempt(part: memoryview) -> int:
            control = bytes(changed) if len(part) == len(data) else b""
            message = _Message(name, bytes(part[:_LARGEST_MESSAGE]), control)
            with self._naming(name):
                return host_call("sendmsg", file.number, message.header, flags | DONT_WAIT)

        with nullcontext() if flags & _NO_SIGNAL else breaking_pipe(self.world, self.thread):
            return (yield from write_all(data, attempt, waits))

    def _receive(
        self, number: int, spans: Sequence[Span], flags: int, control_room: int = 0
    ) -> Waits[_Received]:
        file, wanted = self.descriptors[number].file, self.user.room(spans)
        require(wanted or not any(size for _, size in spans), errno.EFAULT)
        waits, data = socket_waits(file, READABLE, flags), b""
        fills = flags & (_WAIT_FOR_ALL | _PEEK) == _WAIT_FOR_ALL

        def attempt() -> _Received:
            room = bytes(min(wanted - len(data), _LARGEST_MESSAGE))
            message = _Message(bytes(_NAME_BYTES), room, bytes(min(control_room, _LARGEST_OPTION)))
            given = flags | DONT_WAIT | _CLOSE_RECEIVED
            return message.received(host_call("recvmsg", file.number, message.header, given))

        first = got = yield from retrying(attempt, waits)
        data, closes = got.data, flags & _CLOSE_RECEIVED
        control = _with_rights(got.control, lambda host: self.descriptors.adopt(host, closes))
        control_room = 0
        try:
            while fills and got.data and len(data) < wanted and _is_stream(file):
                got = yield from retrying(attempt, waits)
                data += got.data
        except OSError:
            pass  # what has come is given
        self.user.scatter(spans, data)
        given = first.flags & ~_CLOSE_RECEIVED | closes
        return _Received(max(first.size, len(data)), first.name, data, control, given)

    @outside()
    def sendto(
        self, number: int, address: int, size: int, flags: int, name: int, name_size: int
    ) -> Waits[int]:
        return self._send(number, [(address, size)], flags, self._name(name, name and name_size))

    @outside()
    def recvfrom(
        self, number: int, address: int, size: int, flags: int, name: int, size_at: int
    ) -> Waits[int]:
        got = yield from self._receive(number, [(address, size)], flags)
        self._give_name(got.name, name, size_at)
        return got.size

    @outside()
    def sendmsg(self, number: int, address: int, flags: int) -> Waits[int]:
        header = _HEADER.unpack(self.user.memory.read(address, _HEADER.size))
        name, name_size, vectors, count, control, control_size, _ = header
        require(count <= MAX_VECTORS, errno.EMSGSIZE)
        require(control_size <= _LARGEST_OPTION, errno.ENOBUFS)
        to, spans = self._name(name, name and name_size), self.user.vectors(vectors, count)
        return self._send(number, spans, flags, to, self.user.memory.read(control, control_size))

    @outside()
    def recvmsg(self, number: int, address: int, flags: int) -> Waits[int]:
        header = _HEADER.unpack(self.user.memory.read(address, _HEADER.size))
        name, _, vectors, count, control, room, _ = header
        require(count <= MAX_VECTORS, errno.EMSGSIZE)
        got = yield from self._receive(number, self.user.vectors(vectors, count), flags, room)
        self._give_name(got.name, name, address + 8)
        self.user.put(control, got.control)
        self.user.pack(address + 40, "Qi", len(got.control), got.flags)
        return got.size

    def _each(self, address: int, count: int, transfer: Callable[[int], Waits[int]]) -> Waits[int]:
        """Each of an array of mmsghdrs, up to the first that fails."""
        for done in range(count := min(count & 0xFFFFFFFF, MAX_VECTORS)):
            at = address + done * (_HEADER.size + 8)
            try:
                self.user.pack(at + _HEADER.size, "I", (yield from transfer(at)))
            except OSError:
                if done:
                    return done
                raise
        return count

    @outside()
    def sendmmsg(self, number: int, address: int, count: int, flags: int) -> Waits[int]:
        return self._each(address, count, lambda at: self.sendmsg(number, at, flags))

    @outside()
    def recvmmsg(
        self, number: int, address: int, count: int, flags: int, timeout: int
    ) -> Waits[int]:
        if timeout:
            raise Unmodelled("recvmmsg with a timeout")
        first = flags & ~_WAIT_FOR_ONE
        later = first | DONT_WAIT * (first != flags)
        return self._each(
            address, count, lambda at: self.recvmsg(number, at, first if at == address else later)
        )


def _is_stream(file: HostFile) -> bool:
    return socket_option(file, _TYPE, "i") == (_STREAM,)


def _packed(id: int) -> bytes:
    return struct.pack("<i", id)
