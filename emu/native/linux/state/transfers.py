"""What writing to a pipe and to a socket have in common, and how a socket waits."""

import errno
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from emu.native.linux.state.blocking import Block, Waits, after, has_passed, retrying
from emu.native.linux.state.errors import RESTART
from emu.native.linux.state.host import READABLE, HostFile, buffer, host_call
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.signals import FROM_USER, PIPE, signal_info
from emu.native.linux.state.tasks import Thread
from emu.native.linux.state.timers import SECOND

DONT_WAIT = 0x40  # a flag of send and receive
SOCKET_LEVEL = 1
_RECEIVE_TIMEOUT, _SEND_TIMEOUT = 20, 21


def socket_option(file: HostFile, name: int, layout: str) -> tuple[int, ...]:
    value = buffer(size := struct.calcsize(layout))
    host_call("getsockopt", file.number, SOCKET_LEVEL, name, value, buffer(bytes([size]), 4))
    return struct.unpack(layout, value)


def socket_waits(file: HostFile, events: int, flags: int = 0) -> Callable[[], Block | None]:
    """For `retrying`. It heeds the socket's timeout, which also keeps a call from restarting."""
    deadlines: list[int | None] = []

    def block() -> Block | None:
        if flags & DONT_WAIT or file.flags & os.O_NONBLOCK:
            return None
        if not deadlines:
            name = _RECEIVE_TIMEOUT if events == READABLE else _SEND_TIMEOUT
            seconds, microseconds = socket_option(file, name, "2q")
            deadlines.append(after(seconds * SECOND + microseconds * 1000 or None))
        if has_passed(deadline := deadlines[0]):
            return None
        return Block([(file, events)], deadline, RESTART if deadline is None else errno.EINTR)

    return block


def write_all(
    data: bytes, attempt: Callable[[memoryview], int], block: Callable[[], Block | None]
) -> Waits[int]:
    """A write goes on to the end. If it fails after some, as by a signal, it gives how many."""
    done, view = 0, memoryview(data)
    try:
        while True:
            done += (sent := (yield from retrying(partial(attempt, view[done:]), block)))
            if done >= len(data) or not sent:
                return done
    except OSError:
        if not done:
            raise
        return done


@contextmanager
def breaking_pipe(outside: Outside, thread: Thread) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        info = signal_info(PIPE, FROM_USER, "iI", thread.process.id, os.getuid())
        outside.cause("signal", thread.process.id, thread.id, info)
        raise
