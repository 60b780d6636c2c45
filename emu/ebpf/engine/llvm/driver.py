"""The loop over packets and repeats, and what generated routines need around them."""

from emu.ebpf.runtime import cells
from emu.ebpf.runtime.invocation import Invocation
from emu.jit import Array, Record, array, compiled, load, u64
from emu.jit.language.raw import call
from emu.jit.language.runtime import PyErr_CheckSignals, PyErr_Occurred
from emu.loaders.capture.packets import RECORD, PacketBatch

_BATCH = 1 << 13  # invocations between reports, and so between looks at Ctrl-C
_LONG = 1 << 10  # instructions, after which it is worth a look of its own
_HEADER_BYTES = RECORD.size


class Job(Record):
    """It keeps its fields current, so it can be resumed or asked what it did."""

    records: bytes
    position: u64
    packets_left: u64
    repeat: u64
    repeats_left: u64
    tick: u64
    done: u64
    values: Array[u64]
    counts: Array[u64]

    def __init__(self, batch: PacketBatch, repeat: int, owed: int) -> None:
        self.records, self.packets_left, self.tick = batch.records, batch.packets, batch.tick
        self.repeat, self.repeats_left = repeat, owed
        most = min(_BATCH, owed + batch.packets * repeat)
        self.values, self.counts = array(u64, most), array(u64, most)

    @compiled
    def drive(self, run: Invocation, routine: int) -> None:
        """Until `values` is full. `routine` is the address of a routine's entry."""
        state, context = run.cells, run.context
        while self.done < len(self.values):
            if not self.repeats_left:
                if not self.packets_left:
                    return
                record = self.records[self.position :]
                end = _HEADER_BYTES + load(record, 8, 4)
                state[cells.CLOCK] = load(record, 0, 4) * 10**9 + load(record, 4, 4) * self.tick
                context.load(record[_HEADER_BYTES:end])
                self.position, self.packets_left = self.position + end, self.packets_left - 1
                self.repeats_left = self.repeat
            self.repeats_left -= 1
            state[cells.TAIL_CALLS] = state[cells.COUNT] = 0
            value = call(routine, state[cells.ARGUMENT_1], state[cells.ARGUMENT_2], 0, 0, 0, 0)
            self.values[self.done] = value & context.value_mask
            self.counts[self.done] = count = state[cells.COUNT]
            self.done += 1
            state[cells.INVOCATION] += 1
            if count > _LONG:
                PyErr_CheckSignals()


@compiled
def note_abort(run: Invocation, site: int, count: int, depth: int, address: int) -> None:
    """Each frame that gives up calls it, the innermost first. It leaves an exception pending."""
    state = run.cells
    if not state[cells.ABORT_SITE]:
        state[cells.ABORT_SITE], state[cells.ABORT_COUNT] = site, count
        state[cells.ABORT_DEPTH], state[cells.ABORT_ADDRESS] = depth, address
        if not PyErr_Occurred():
            raise cells.Trap
