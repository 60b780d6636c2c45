"""The replay that the cursor looks at."""

from collections.abc import Iterable
from typing import Any

from emu.debug.data.stack_writes import StackWrites
from emu.debug.data.state import Position, State
from emu.debug.moves.walk import END, Tick, Walk
from emu.errors import Fault, UsageError
from emu.instrument.args import Arg
from emu.instrument.image import Instruction, Routine
from emu.instrument.probes import IPoint
from emu.instrument.threads import Signal

_CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS")
_RESTART = 256  # what going back to a checkpoint costs, in instructions that are watched
_FAR = 1 << 11  # instructions, past which compiling may pay
_SPEED_UP = 1 << 10  # of passing over an instruction, against watching it


class Stepper(Walk):
    """It can be held before any instruction."""

    _writes: StackWrites | None = None

    def on_routine(self, routine: Routine) -> None:
        if (architecture := routine.image.architecture).frame_size:
            self._writes = writes = self._writes or StackWrites()
            pointer = Arg.reg(architecture.stack_pointer or "")
            routine.insert_call(IPoint.BEFORE, writes.enter, pointer)
            routine.insert_call(IPoint.AFTER, writes.leave)
            self.count(routine.blocks)

    def on_ins(self, ins: Instruction) -> None:
        self.attach(ins, IPoint.BEFORE, self._see, when=self.is_due if self._writes else None)
        if not (writes := self._writes):
            return
        if ins.is_store:
            ins.insert_call(IPoint.AFTER, writes.add, ins.pc, Arg.MEM_ADDRESS, Arg.MEM_SIZE)
        if ins.is_call:
            ins.insert_call(IPoint.BEFORE, writes.reach, ins.pc)
        if ins.may_be_syscall:
            ins.insert_call(IPoint.AFTER, self._called, writes, ins.pc, Arg.TRANSFERS)

    def on_signal(self, signal: Signal) -> None:
        """A child's crash does not end the run, but is as good a place to stop."""
        process = signal.thread.process
        if signal.handler is None and process.parent and signal.name in _CRASHES:
            fault = Fault(f"the child {process.program} was ended by the signal {signal.name}")
            fault.status = 128 + signal.number
            self.replay.faults[self.replay.position, self._emu.answers.clock() - 1] = fault

    def visit(self, position: Position) -> State:
        start = Tick(*position)
        if state := self.find(start, start.next, lambda *_: True):
            state.writes = lambda: self._writes
            return state
        if (length := self.length(position.invocation)) is None:
            count = len(self.replay.lengths)
            held = f"invocations 0 to {count - 1}" if count else "none"
            raise UsageError(
                f"there is no invocation {position.invocation}: the trace holds {held}"
            )
        raise UsageError(
            f"invocation {position.invocation} has {length:,} instructions, counted from 0"
        )

    def writes_at(self, tick: Tick) -> StackWrites | None:
        self.find(tick, END, lambda *_: True)
        return self._writes

    def _is_near(self, held: Tick, start: Tick) -> bool:
        if not self.replay.has_rests:
            skipped = start.instructions - held.instructions * (start.invocation == held.invocation)
            is_worth_watching = skipped < max(start.instructions // _SPEED_UP, _FAR)
            return is_worth_watching and super()._is_near(held, start)
        return start < Tick(held.invocation, held.instructions + _RESTART)

    def _play(self, first: int, goal: int) -> None:
        self._emu.answers.is_stepping = self._start.instructions < _FAR
        if self._writes:
            self._writes.open = 0
        super()._play(first, goal)

    def _called(self, writes: StackWrites, pc: int, transfers: Iterable[Any]) -> None:
        for each in transfers:
            if each.is_write:
                writes.add(pc, each.address, each.size)
