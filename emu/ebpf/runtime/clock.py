"""The kernel's time."""

import re
from fractions import Fraction

from emu.ebpf.runtime import cells
from emu.errors import UsageError
from emu.jit import Array, Record, compiled, i64, u64

SECOND = 10**9
# The machine has been up for a day, so that a timestamp that was never set is long past.
START_TIME, _TIME_STEP = 86_400 * SECOND, 1000
LATEST_TIME = (1 << 32) * SECOND

_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_UNITS |= {"": 1, "d": START_TIME}


class Clock(Record):
    """An input's own time lives in a cell, where the native loop sets it for each packet."""

    shift: i64  # from an input's time to the kernel's
    hz: u64
    _cells: Array[u64]

    def __init__(self, state: memoryview, hz: int) -> None:
        self._cells, self.hz = state, hz
        state[cells.CLOCK] = START_TIME - _TIME_STEP

    @property
    @compiled
    def now(self) -> int:
        """In nanoseconds. It stands still during an invocation."""
        return max(self._cells[cells.CLOCK] + self.shift, 0)

    @property
    def input_time(self) -> int:
        return self._cells[cells.CLOCK]

    @property
    def next_time(self) -> int:
        return (self.now + _TIME_STEP) % LATEST_TIME


def nanoseconds(time: float | str) -> int:
    """A time as the user gave it: nanoseconds, or text such as `90s` or `1.5h`."""
    value: float | Fraction = -1
    if isinstance(time, int | float):
        value = time
    elif found := re.fullmatch(r"(\d{1,30}(?:\.\d{1,30})?(?:e\d\d?)?) *(\D*)", str(time).strip()):
        value = Fraction(found[1]) * _UNITS[found[2]] if found[2] in _UNITS else -1
    if not 0 <= value < LATEST_TIME:
        raise UsageError(
            f"time is in nanoseconds, from 0 to {LATEST_TIME:.1e}, or has a unit as in 90s, 5m, "
            f"2h or 1d; not {time!s:.40}"
        )
    return int(value)


def capture_shift(first: int, time: float | str | None) -> int:
    """What moves a capture that starts at `first` to `time`. A made-up one starts near 0."""
    return START_TIME * (first < START_TIME) if time is None else nanoseconds(time) - first
