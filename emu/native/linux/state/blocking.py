"""How a system call waits. It is a generator that yields a Block, and looks again when it wakes.

A checkpoint cannot hold a generator, so a call that a replay runs again waits as a Sleep instead.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeVar

from emu.native.linux.state.errors import RESTART
from emu.native.linux.state.host import READABLE, HostFile

_RETRY_NANOSECONDS = 2_000_000

Result = TypeVar("Result")


class Block(NamedTuple):
    """The thread sleeps until another wakes it, a file has those events, or the deadline passes.

    The yield gives whether the host woke it.
    """

    files: Sequence[tuple[HostFile, int]] = ()
    deadline: int | None = None  # by `now`
    interruption: int | None = RESTART  # the error that a signal raises at the yield, if any
    needs_guest: bool = False  # only another thread can end the wait


# Not a wait: the call goes on at once, but outside the processor, whose state it may then replace.
STEP_OUT = Block(interruption=None)


class Sleep(NamedTuple):
    """A call's outcome, once it has waited. The functions must keep no state of their own."""

    look: Callable[[bool], Block | None]  # given whether the host woke it; None when it is over
    then: Callable[[], int | Sleep | None] = lambda: None
    leave: Callable[[], object] = lambda: None  # however it ends, and before `then`


Waits = Generator[Block, bool, Result]
now = time.monotonic_ns


def after(nanoseconds: int | None) -> int | None:
    return None if nanoseconds is None else now() + nanoseconds


def has_passed(deadline: int | None) -> bool:
    return deadline is not None and now() >= deadline


def soon() -> Block:
    """For what the host has no event for, such as a lock."""
    return Block(deadline=after(_RETRY_NANOSECONDS))


def until_ready(file: HostFile, events: int) -> Waits[None]:
    """Until reading or writing it would not make emu itself wait."""
    wrong_way = os.O_WRONLY if events == READABLE else os.O_RDONLY
    while file.may_wait and not file.is_ready(events):
        flags = file.flags
        if flags & os.O_NONBLOCK or flags & os.O_ACCMODE == wrong_way:
            return
        yield Block([(file, events)])


def retrying(attempt: Callable[[], Result], block: Callable[[], Block | None]) -> Waits[Result]:
    """Try for as long as it fails with EAGAIN, and there is something to wait for."""
    while True:
        try:
            return attempt()
        except BlockingIOError:
            if (wait := block()) is None:
                raise
        yield wait
