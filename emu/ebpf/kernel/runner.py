"""Running a program over a batch of inputs, one invocation at a time or in bulk."""

from collections.abc import Callable
from typing import NamedTuple

from emu.ebpf.engine.executor import Executor, Guest
from emu.ebpf.kernel.aborts import Abort
from emu.ebpf.kernel.job import MOST_AT_ONCE, Job
from emu.ebpf.kernel.tiers import Tiers
from emu.ebpf.maps.timers import Timers
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.output import Output
from emu.instrument.guest import Host
from emu.instrument.image import Routine
from emu.instrument.journal import INTERRUPTIONS
from emu.instrument.runs import Run
from emu.loaders.capture.packets import PacketBatch


class Inputs(NamedTuple):
    """The input that is loaded runs `owed` more times; then each of `batch` runs `repeat` times."""

    batch: PacketBatch
    repeat: int = 1
    owed: int = 0


class Runner:
    def __init__(self, guest: Guest, host: Host, timers: Timers, output: Output) -> None:
        self._guest, self._run, self._cells = guest, guest.run, guest.run.cells
        self._watchers, self._progress = host.instrumentation, host.progress
        self._job, self._note = Job(guest.run, timers), output.note
        self.tiers = Tiers(guest, host, self._job.drive)
        self.on_result: Callable[[Run], object] | None = None  # after each input's last repeat
        self.is_running = False

    def run_frame(self, pc: int, frame: bytes, time: int) -> Run:
        """What `run` does for one frame, sooner, where no tool watches invocations start."""
        watchers, state, tiers = self._watchers, self._cells, self.tiers
        routine = self._guest.programs.routines[pc]
        run = Run(watchers.invocations, routine.name)
        self._run.undone = run.index - state[cells.INVOCATION]
        self._run.tier = tier = tiers.choose(routine, 1, True)[0]
        self.is_running = True
        try:
            try:
                run.value = tier.quickest(self._job.once)(frame, time, pc)
            except BaseException as error:
                return self._end_early(tier, run, error)
            tiers.account(1)
            run.instructions, run.packet = state[cells.COUNT], self._run.context.output()
            watchers.end(run)
            return run
        finally:
            self.is_running = False
            watchers.catch_up()

    def run(self, routine: Routine, inputs: Inputs, *, keep: bool) -> Run | None:
        """The last invocation, if it was stopped or is to be kept. A fault is raised."""
        batch, repeat, owed = inputs
        job, watchers, left = self._job, self._watchers, owed + batch.packets * repeat
        job.position, job.repeat, job.repeats_left, job.tick = 0, repeat, owed, batch.tick
        first, only, run = watchers.invocations, watchers.only, None
        self._run.undone = first - self._cells[cells.INVOCATION]
        # A capture's other batches are still to come.
        later = max(int((first + left) / batch.progress) - first - left, 0) if batch.progress else 0
        self.is_running = True
        try:
            while left and not (run and run.stopped):
                # Where tools watch one invocation alone, it is a stretch of its own.
                ahead = -1 if only is None else only - watchers.invocations
                stretch = left + later if ahead < 0 else ahead or 1
                is_watched = only is None or not ahead
                tier, most = self.tiers.choose(routine, stretch, is_watched)
                self._run.tier, count = tier, min(left, stretch, most, MOST_AT_ONCE)
                if (is_watched and watchers.watches_each_run) or self.on_result:
                    run = self._one_by_one(tier, routine, batch.records, count)
                else:
                    run = self._in_bulk(tier, routine, batch.records, count, keep)
                self.tiers.account(count)
                left -= count
                if not keep:
                    self._progress(batch.progress)
            return run
        finally:
            self.is_running = False
            watchers.catch_up()

    def _in_bulk(
        self, tier: Executor, routine: Routine, records: bytes, count: int, keep: bool
    ) -> Run | None:
        job, watchers = self._job, self._watchers
        try:
            job.done = 0
            tier.quickest(job.drive)(records, routine.pc, count)
        except BaseException as error:
            self._tally(job.done)
            return self._end_early(tier, Run(watchers.invocations, routine.name), error)
        if count > keep:
            self._tally(count - keep)
        if not keep:
            return None
        run = Run(watchers.invocations, routine.name, self._run.context.output())
        run.value, run.instructions = job.values[count - 1], job.counts[count - 1]
        watchers.end(run)
        return run

    def _tally(self, count: int) -> None:
        self._watchers.tally(self._job.counts[:count].tobytes(), self._job.values[:count].tobytes())

    def _one_by_one(self, tier: Executor, routine: Routine, records: bytes, count: int) -> Run:
        job, watchers, output = self._job, self._watchers, self._run.context.output
        prepare, invoke = tier.quickest(job.prepare), tier.quickest(job.invoke)
        for _ in range(count):
            prepare(records)
            run = Run(
                watchers.invocations, routine.name, output() if watchers.watches_each_run else None
            )
            watchers.start(run)
            try:
                run.value, run.instructions = invoke(routine.pc), self._cells[cells.COUNT]
            except BaseException as error:
                return self._end_early(tier, run, error)
            run.packet = output()
            watchers.end(run)
            if self.on_result and not job.repeats_left:
                self.on_result(run)
        return run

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
