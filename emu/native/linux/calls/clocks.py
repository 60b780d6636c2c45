"""Time, which is the host's."""

import errno
import os
import resource
import time
from typing import NamedTuple

from emu.native.linux.calls.base import outside
from emu.native.linux.state.errors import failure
from emu.native.linux.state.user import UserMemory

_SECOND = 10**9
_REAL, _STEADY, _CPU = time.CLOCK_REALTIME, time.CLOCK_MONOTONIC, time.CLOCK_PROCESS_CPUTIME_ID
_CLOCKS = (_REAL, _STEADY, _CPU, _CPU, _STEADY, _REAL, _STEADY, _STEADY)  # by Linux's number
_ABSOLUTE, _CHILDREN = 1, -1
_TICKS_PER_SECOND = 100


def _now(clock: int) -> int:
    if clock >= len(_CLOCKS):
        raise failure(errno.EINVAL)
    return time.clock_gettime_ns(_CLOCKS[clock] if clock >= 0 else _CPU)


def read_time(user: UserMemory, address: int) -> int:
    """A timespec, in nanoseconds."""
    seconds, nanoseconds = user.unpack("2q", address)
    if seconds < 0 or not 0 <= nanoseconds < _SECOND:
        raise failure(errno.EINVAL)
    return int(seconds * _SECOND + nanoseconds)


def sleep(nanoseconds: int, clock: int | None) -> None:
    """For so long, or until a clock says so much."""
    wait = nanoseconds - (0 if clock is None else _now(clock))
    time.sleep(min(max(wait / _SECOND, 0), 1 << 31))


class ClockCalls(NamedTuple):
    user: UserMemory

    @outside()
    def clock_gettime(self, clock: int, address: int) -> None:
        self.user.pack(address, "2q", *divmod(_now(clock), _SECOND))

    @outside()
    def clock_getres(self, clock: int, address: int) -> None:
        _now(clock)
        if address:
            self.user.pack(address, "2q", 0, 1)

    @outside()
    def gettimeofday(self, address: int, zone: int) -> None:
        if address:
            self.user.pack(address, "2q", *divmod(time.time_ns() // 1000, 10**6))
        if zone:
            self.user.put(zone, bytes(8))

    @outside()
    def time_(self, address: int) -> int:
        seconds = time.time_ns() // _SECOND
        if address:
            self.user.pack(address, "q", seconds)
        return seconds

    @outside()
    def clock_nanosleep(self, clock: int, flags: int, address: int, left: int) -> None:
        sleep(read_time(self.user, address), clock if flags & _ABSOLUTE else None)

    @outside()
    def nanosleep(self, address: int, left: int) -> None:
        self.clock_nanosleep(0, 0, address, left)

    @outside()
    def times(self, address: int) -> int:
        used = os.times()
        if address:
            ticks = (int(seconds * _TICKS_PER_SECOND) for seconds in used[:2])
            self.user.pack(address, "2q16x", *ticks)
        return int(used.elapsed * _TICKS_PER_SECOND)

    @outside()
    def getrusage(self, who: int, address: int) -> None:
        user, system, *counts = (
            (0,) * 16 if who == _CHILDREN else resource.getrusage(resource.RUSAGE_SELF)
        )
        spent = (part for seconds in (user, system) for part in divmod(int(seconds * 10**6), 10**6))
        self.user.pack(address, "18q", *spent, *counts)
