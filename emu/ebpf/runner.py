"""Running a program over a batch of inputs, one invocation at a time or in bulk."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from emu.ebpf import cells
from emu.ebpf.aborts import Abort
from emu.ebpf.engine.executor import Executor
from emu.ebpf.engine.tiers import Tiers
from emu.errors import UsageError
from emu.instrument.image import Routine
from emu.instrument.journal import INTERRUPTIONS
from emu.instrument.runs import Run
from emu.loaders.capture.packets import PacketBatch

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

_PROGRESS_EVERY = 1 << 10


class Runner:
    executor: Executor  # of the invocation that is running

    def __init__(self, machine: BpfMachine) -> None:
        self._machine, self._cells = machine, machine.cells
        self._watchers = machine.host.instrumentation
        self.tiers = Tiers(machine)
        self.on_result: Callable[[Run], object] | None = None  # after each input's last repeat
        self._running = False

    def run(self, routine: Routine, batch: PacketBatch, repeat: int, *, keep: bool) -> Run | None:
        """The last invocation, if it was stopped or is to be kept. A fault is raised."""
        if self._running:
            raise UsageError("a tool or mock cannot start a run inside a run")
        watchers, total = self._watchers, batch.packets * repeat
        first = self._cells[cells.INVOCATION] = watchers.invocations
        watched = watchers.only is None or first <= watchers.only < first + total
        expected = int(total / batch.progress) if batch.progress and not first else total
        self.executor = self.tiers.choose(routine, expected, watched=watchers.only is None)
        each = watched and (watchers.watches_each_run or watchers.only is not None)
        shows_packets = keep or each or self.on_result is not None
        has_timers = self._machine.map_table.has_timers  # they fire between invocations
        self._running = True
        try:
            if self.executor.drives and total > 1 and not (shows_packets or has_timers):
                return self._in_bulk(routine, batch, repeat)
            return self._one_by_one(routine, batch, repeat, shows_packets)
        finally:
            self._running = False
            watchers.flush()

    def _in_bulk(self, routine: Routine, batch: PacketBatch, repeat: int) -> Run | None:
        machine = self._machine

        def report(instructions: Sequence[int], values: Sequence[int]) -> None:
            self._watchers.tally(instructions, values)
            machine.host.progress(batch.progress)

        self._reset()
        try:
            self.executor.drive(routine.pc, machine.context, batch, repeat, report)
        except BaseException as error:
            run = Run(self._watchers.invocations, routine.name)
            self._end_early(run, error)
            return run
        return None

    def _one_by_one(
        self, routine: Routine, batch: PacketBatch, repeat: int, shows_packets: bool
    ) -> Run | None:
        machine, watchers, state = self._machine, self._watchers, self._cells
        context, usual, run = machine.context, self.executor, None
        for state[cells.CLOCK], frame in batch.frames():
            context.load(frame)
            for _ in range(repeat):
                index = state[cells.INVOCATION] = watchers.invocations
                run = Run(index, routine.name, context.output() if shows_packets else None)
                only = index == watchers.only
                self.executor = self.tiers.choose(routine, 0, watched=True) if only else usual
                watchers.start(run)
                self._reset()
                arguments = (state[cells.ARGUMENT_1], state[cells.ARGUMENT_2], 0, 0, 0)
                try:
                    count = 0
                    for pc, given in machine.map_table.due_callbacks():
                        count = self.executor.call(pc, given, 0, count)[1]
                    value, run.instructions = self.executor.call(routine.pc, arguments, 0, count)
                except BaseException as error:
                    self._end_early(run, error)
                    return run
                state[cells.INVOCATION] += 1
                run.value = value & context.value_mask
                if shows_packets:
                    run.packet = context.output()
                watchers.end(run)
                if not index % _PROGRESS_EVERY:
                    machine.host.progress(batch.progress)
            if self.on_result and run:
                self.on_result(run)
        return run

    def _reset(self) -> None:
        state = self._cells
        state[cells.TAIL_CALLS] = state[cells.STOP] = state[cells.SKIP] = 0
        state[cells.DEPTH_LIMIT] = cells.MAX_CALL_FRAMES

    def _end_early(self, run: Run, error: BaseException) -> None:
        """Returns only if a tool stopped the run."""
        machine = self._machine
        began = self._cells[cells.ABORT_SITE] != 0
        if not began or not Abort(machine, self.executor.plan).settle(run, error):
            raise error
        self._cells[cells.INVOCATION] += 1
        run.packet = machine.context.output()
        self._watchers.end(run)
        if run.fault:
            raise run.fault from None
        if isinstance(error, INTERRUPTIONS):
            raise error
        machine.note(f"a tool stopped invocation {run.index}")
