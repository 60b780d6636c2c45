"""The loop over packets and repeats, on either tier."""

from emu.ebpf.maps.timers import Timers
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.invocation import Invocation
from emu.jit import Array, Record, array, compiled, load, u64
from emu.jit.language.runtime import PyErr_CheckSignals
from emu.loaders.capture.packets import HEADER_BYTES

MOST_AT_ONCE = 1 << 13  # invocations between reports, and so between looks at Ctrl-C
_LONG = 1 << 10  # instructions, after which it is worth a look of its own


class Job(Record):
    """A place in a batch of packets. It is kept current, so a loop can go on or say what it did."""

    position: u64
    repeat: u64
    repeats_left: u64  # of the input that is loaded
    tick: u64
    done: u64
    values: Array[u64]
    counts: Array[u64]
    _run: Invocation
    _timers: Timers

    def __init__(self, run: Invocation, timers: Timers) -> None:
        self._run, self._timers = run, timers
        self.values, self.counts = array(u64, MOST_AT_ONCE), array(u64, MOST_AT_ONCE)

    @compiled(inline=True)
    def prepare(self, records: bytes) -> None:
        """For the next invocation, of which there must be one."""
        if not self.repeats_left:
            start = self.position + HEADER_BYTES
            end = start + load(records, start - 8, 4)
            fraction = load(records, start - 12, 4) * self.tick
            self._load(records[start:end], load(records, start - 16, 4) * 10**9 + fraction)
            self.position, self.repeats_left = end, self.repeat
        elif self._run.context.is_reloaded:
            self._run.context.reload()
        self.repeats_left -= 1

    @compiled(inline=True)
    def _load(self, frame: bytes, time: int) -> None:
        self._run.cells[cells.CLOCK] = time
        self._run.context.load(frame)

    @compiled(inline=True)
    def invoke(self, pc: int) -> int:
        run, state = self._run, self._run.cells
        state[cells.TAIL_CALLS] = state[cells.STOP] = state[cells.SKIP] = state[cells.COUNT] = 0
        state[cells.DEPTH_LIMIT] = run.max_frames
        if self._timers.may_be_due():
            self._timers.fire()
        value = run.tier.call(pc, state[cells.ARGUMENT_1], state[cells.ARGUMENT_2], 0, 0, 0, 0)
        state[cells.INVOCATION] += 1
        return value & run.context.value_mask

    @compiled
    def once(self, frame: bytes, time: int, pc: int) -> int:
        self._load(frame, time)
        return self.invoke(pc)

    @compiled
    def drive(self, records: bytes, pc: int, invocations: int) -> None:
        self.done = 0
        for n in range(invocations):
            self.prepare(records)
            self.values[n] = self.invoke(pc)
            self.counts[n] = count = self._run.cells[cells.COUNT]
            self.done = n + 1
            if count > _LONG:
                PyErr_CheckSignals()
