"""The kernel's time."""

from emu.ebpf.runtime import cells
from emu.jit import Array, Record, compiled, u64

# Without a capture to tell the time, the first input comes at one second and the rest follow.
_START_TIME, _TIME_STEP = 10**9, 1000


class Clock(Record):
    """It lives in a cell, where the native loop sets it for each packet."""

    _cells: Array[u64]

    def __init__(self, state: memoryview) -> None:
        self._cells = state
        state[cells.CLOCK] = _START_TIME - _TIME_STEP

    @property
    @compiled
    def now(self) -> int:
        """In nanoseconds. It stands still during an invocation."""
        return self._cells[cells.CLOCK]

    @property
    def next_time(self) -> int:
        return self.now + _TIME_STEP
