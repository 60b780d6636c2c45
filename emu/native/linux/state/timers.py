"""A process's timers. They follow the host's clocks, so a trace holds only their signals."""

import errno
import time
from collections.abc import Iterator

from emu.native.arch.faults import FROM_KERNEL
from emu.native.linux.state.errors import failure
from emu.native.linux.state.signals import ALRM, FROM_TIMER, PROF, VTALRM, signal_info

SECOND = 10**9
_CPU_CLOCKS = (time.CLOCK_PROCESS_CPUTIME_ID, time.CLOCK_THREAD_CPUTIME_ID)


def host_clock(clock: int) -> int:
    """The CPU time of any process or thread, which has a negative number, is emu's."""
    return clock if clock >= 0 else time.CLOCK_PROCESS_CPUTIME_ID


class Timer:
    """It signals that thread, or with 0 the process. Only one of timer_create has an `id`."""

    def __init__(
        self, clock: int, signal: int, id: int | None = None, value: int = 0, thread: int = 0
    ) -> None:
        self.clock, self.signal, self.id = host_clock(clock), signal, id
        self.value, self.thread = value, thread
        self.deadline: int | None = None
        self.interval = self.overrun = 0

    @property
    def left(self) -> int:
        """Nanoseconds; 0 if it is not set."""
        return 0 if self.deadline is None else max(self.deadline - self._now(), 1)

    @property
    def runs_while_idle(self) -> bool:
        return self.deadline is not None and self.clock not in _CPU_CLOCKS

    def set(self, nanoseconds: int, interval: int, is_deadline: bool = False) -> None:
        start = 0 if is_deadline else self._now()
        self.deadline, self.interval = start + nanoseconds if nanoseconds else None, interval

    def expire(self) -> bytes | None:
        """Its signal, if it is due."""
        if self.deadline is None or (late := self._now() - self.deadline) < 0:
            return None
        self.overrun = min(late // self.interval, (1 << 31) - 1) if self.interval else 0
        self.deadline = (
            self.deadline + self.interval * (self.overrun + 1) if self.interval else None
        )
        if self.id is None:
            return signal_info(self.signal, FROM_KERNEL)
        return signal_info(self.signal, FROM_TIMER, "iiQ", self.id, self.overrun, self.value)

    def _now(self) -> int:
        return time.clock_gettime_ns(self.clock)


class Timers(dict[int, Timer]):
    """Those of timer_create, by id."""

    def __init__(self) -> None:
        cpu = time.CLOCK_PROCESS_CPUTIME_ID
        self.intervals = [Timer(time.CLOCK_MONOTONIC, ALRM), Timer(cpu, VTALRM), Timer(cpu, PROF)]
        self.made = 0

    def __missing__(self, id: int) -> Timer:
        raise failure(errno.EINVAL)

    def armed(self) -> Iterator[Timer]:
        return (timer for timer in (*self.intervals, *self.values()) if timer.deadline is not None)
