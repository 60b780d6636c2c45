"""Time, which is the host's: reading it, sleeping, and timers that send signals."""

import errno
import time
from typing import NamedTuple

from emu.native.linux.calls.base import outside, read_time, write_time
from emu.native.linux.state.blocking import Block, Waits, after
from emu.native.linux.state.errors import RESTART_UNLESS_HANDLED, Interrupted, require
from emu.native.linux.state.host import buffer, host_call, host_structure
from emu.native.linux.state.signals import ALRM, LAST
from emu.native.linux.state.tasks import Process
from emu.native.linux.state.timers import SECOND, Timer, Timers, host_clock
from emu.native.linux.state.user import UserMemory

MAX_TIMERS = 1 << 12

_ABSOLUTE, _CHILDREN, _MICROSECOND = 1, -1, 1000
_BY_SIGNAL, _SILENTLY, _TO_THREAD = 0, 1, 4


class ClockCalls(NamedTuple):
    user: UserMemory
    timers: Timers
    process: Process

    @outside()
    def clock_gettime(self, clock: int, address: int) -> None:
        write_time(self.user, address, time.clock_gettime_ns(host_clock(clock)))

    @outside()
    def clock_getres(self, clock: int, address: int) -> None:
        resolution = host_structure("clock_getres", 16, host_clock(clock))
        self.user.put(address, resolution if address else b"")

    @outside()
    def gettimeofday(self, address: int, zone: int) -> None:
        if address:
            write_time(self.user, address, time.time_ns(), _MICROSECOND)
        if zone:
            self.user.put(zone, bytes(8))

    @outside()
    def time_(self, address: int) -> int:
        seconds = time.time_ns() // SECOND
        if address:
            self.user.pack(address, "q", seconds)
        return seconds

    @outside()
    def clock_nanosleep(self, clock: int, flags: int, address: int, left: int) -> Waits[None]:
        clock = host_clock(clock)
        host_call("clock_nanosleep", clock, _ABSOLUTE, bytes(16), 0)  # for the clock's errors
        end = read_time(self.user, address)
        end += 0 if flags & _ABSOLUTE else time.clock_gettime_ns(clock)
        try:
            while (rest := end - time.clock_gettime_ns(clock)) > 0:
                yield Block(deadline=after(rest), interruption=RESTART_UNLESS_HANDLED)
        except Interrupted:
            if left and not flags & _ABSOLUTE:
                write_time(self.user, left, end - time.clock_gettime_ns(clock))
            raise

    @outside()
    def nanosleep(self, address: int, left: int) -> Waits[None]:
        return self.clock_nanosleep(time.CLOCK_MONOTONIC, 0, address, left)

    @outside()
    def times(self, address: int) -> int:
        ticks = host_call("times", used := buffer(32))
        self.user.put(address, used.raw[:16] + bytes(16) if address else b"")
        return ticks

    @outside()
    def getrusage(self, who: int, address: int) -> None:
        usage = host_structure("getrusage", 144, who)
        self.user.put(address, bytes(len(usage)) if who == _CHILDREN else usage)

    def _exchange(self, timer: Timer, new: int, old: int, unit: int, flags: int = 0) -> None:
        """An itimerspec or itimerval has the interval, and then the time that is left."""
        before = timer.interval, -(-timer.left // unit) * unit
        if new:
            interval, first = (read_time(self.user, new + at, unit) for at in (0, 16))
            timer.set(first, interval, bool(flags & _ABSOLUTE))
        for n, nanoseconds in enumerate(before if old else ()):
            write_time(self.user, old + 16 * n, nanoseconds, unit)

    @outside()
    def alarm(self, seconds: int) -> int:
        timer = self.timers.intervals[0]
        left = timer.left
        timer.set((seconds & 0xFFFFFFFF) * SECOND, 0)
        return left and max((left + SECOND // 2) // SECOND, 1)

    @outside()
    def setitimer(self, which: int, new: int, old: int) -> None:
        require(0 <= which < len(self.timers.intervals))
        self._exchange(self.timers.intervals[which], new, old, _MICROSECOND)

    @outside()
    def getitimer(self, which: int, address: int) -> None:
        require(address, errno.EFAULT)
        self.setitimer(which, 0, address)

    @outside()
    def timer_create(self, clock: int, event: int, address: int) -> None:
        time.clock_gettime_ns(host_clock(clock))
        id = self.timers.made
        value, number, how, thread = self.user.unpack("Q3i", event) if event else (id, ALRM, 0, 0)
        require(how == _SILENTLY or (how in (_BY_SIGNAL, _TO_THREAD) and 0 < number <= LAST))
        require(how != _TO_THREAD or any(thread == other.id for other in self.process.threads))
        require(len(self.timers) < MAX_TIMERS, errno.EAGAIN)
        self.user.pack(address, "i", id)
        number, thread = number * (how != _SILENTLY), thread * (how == _TO_THREAD)
        self.timers[id], self.timers.made = Timer(clock, number, id, value, thread), id + 1

    @outside()
    def timer_settime(self, id: int, flags: int, new: int, old: int) -> None:
        require(new)
        self._exchange(self.timers[id], new, old, 1, flags)

    @outside()
    def timer_gettime(self, id: int, address: int) -> None:
        self._exchange(self.timers[id], 0, address, 1)

    @outside()
    def timer_getoverrun(self, id: int) -> int:
        return self.timers[id].overrun

    @outside()
    def timer_delete(self, id: int) -> None:
        require(self.timers.pop(id, None))
