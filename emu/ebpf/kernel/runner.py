"""Running a program over a batch of inputs, one invocation at a time or in bulk."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from emu.ebpf.engine.executor import Executor, Guest
from emu.ebpf.kernel.aborts import Abort
from emu.ebpf.kernel.tiers import Tiers
from emu.ebpf.maps.table import MapTable
from emu.ebpf.maps.timers import Timers
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.output import Output
from emu.instrument.guest import Host
from emu.instrument.image import Routine
from emu.instrument.journal import INTERRUPTIONS
from emu.instrument.runs import Run
from emu.loaders.capture.packets import PacketBatch

_PROGRESS_EVERY = 1 << 10


class Inputs(NamedTuple):
    """The input that is loaded runs `owed` more times; then each of `batch` runs `repeat` times."""

    batch: PacketBatch
    repeat: int = 1
    owed: int = 0


class Runner:
    def __init__(
        self, guest: Guest, host: Host, maps: MapTable, timers: Timers, output: Output
    ) -> None:
        self._guest, self._run, self._cells = guest, guest.run, guest.run.cells
        self._watchers, self._progress = host.instrumentation, host.progress
        self._maps, self._timers, self._note = maps, timers, output.note
        self.tiers = Tiers(guest, host)
        self.on_result: Callable[[Run], object] | None = None  # after each input's last repeat
        self.is_running = False

    def run(self, routine: Routine, inputs: Inputs, *, keep: bool) -> Run | None:
        """The last invocation, if it was stopped or is to be kept. A fault is raised."""
        batch, repeat, owed = inputs
        watchers, total = self._watchers, owed + batch.packets * repeat
        first = watchers.invocations
        self._run.undone = first - self._cells[cells.INVOCATION]
        watched = watchers.only is None or first <= watchers.only < first + total
        expected = int(total / batch.progress) if batch.progress and not first else total
        tier = self._run.tier = self.tiers.choose(routine, expected, watched=watchers.only is None)
        each = watched and (watchers.watches_each_run or watchers.only is not None)
        shows_packets = keep or each or self.on_result is not None
        self.is_running = True
        try:
            # Timers fire between invocations, which the native loop knows nothing of.
            if tier.drives and total > 1 and not (shows_packets or self._maps.has_timers):
                return self._in_bulk(tier, routine, inputs)
            return self._one_by_one(tier, routine, inputs, shows_packets)
        finally:
            self.is_running = False
            watchers.flush()

    def _in_bulk(self, tier: Executor, routine: Routine, inputs: Inputs) -> Run | None:
        def report(instructions: Sequence[int], values: Sequence[int]) -> None:
            self._watchers.tally(instructions, values)
            self._progress(inputs.batch.progress)

        self._reset()
        try:
            tier.drive(routine.pc, *inputs, report)
        except BaseException as error:
            return self._end_early(tier, Run(self._watchers.invocations, routine.name), error)
        return None

    def _one_by_one(
        self, usual: Executor, routine: Routine, inputs: Inputs, shows_packets: bool
    ) -> Run | None:
        watchers, state, context, run = self._watchers, self._cells, self._run.context, None
        for repeats in self._load_each(usual, inputs):
            for _ in range(repeats):
                index = watchers.invocations
                run = Run(index, routine.name, context.output() if shows_packets else None)
                only = index == watchers.only
                tier = self.tiers.choose(routine, 0, watched=True) if only else usual
                self._run.tier = tier
                watchers.start(run)
                self._reset()
                try:
                    state[cells.COUNT], call = 0, tier.quickest(tier.call)
                    for callback in self._timers.due() if self._maps.has_timers else ():
                        call(*callback, 0, 0, 0)
                    first, second = state[cells.ARGUMENT_1], state[cells.ARGUMENT_2]
                    value = call(routine.pc, first, second, 0, 0, 0, 0)
                    run.instructions = state[cells.COUNT]
                except BaseException as error:
                    return self._end_early(tier, run, error)
                state[cells.INVOCATION] += 1
                run.value = value & context.value_mask
                if shows_packets:
                    run.packet = context.output()
                watchers.end(run)
                if not index % _PROGRESS_EVERY:
                    self._progress(inputs.batch.progress)
            if self.on_result and run:
                self.on_result(run)
        return run

    def _load_each(self, tier: Executor, inputs: Inputs) -> Iterator[int]:
        """Yields how often each input is to run."""
        if inputs.owed:
            yield inputs.owed
        load = tier.quickest(self._run.context.load)
        for self._cells[cells.CLOCK], frame in inputs.batch.frames():
            load(frame)
            yield inputs.repeat

    def _reset(self) -> None:
        state = self._cells
        state[cells.TAIL_CALLS] = state[cells.STOP] = state[cells.SKIP] = 0
        state[cells.DEPTH_LIMIT] = cells.MAX_CALL_FRAMES

    def _end_early(self, tier: Executor, run: Run, error: BaseException) -> Run:
        """Returns only if a tool stopped the run."""
        began = self._cells[cells.ABORT_SITE] != 0
        if not began or not Abort(self._guest, tier.plan).settle(run, error):
            raise error
        self._cells[cells.INVOCATION] += 1
        run.packet = self._run.context.output()
        self._watchers.end(run)
        if run.fault:
            raise run.fault from None
        if isinstance(error, INTERRUPTIONS):
            raise error
        self._note(f"a tool stopped invocation {run.index}")
        return run
