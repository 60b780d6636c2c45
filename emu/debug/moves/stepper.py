"""The replay that the cursor looks at."""

from collections.abc import Iterable
from typing import Any

from emu.debug.data.state import Position, StackWrites, State
from emu.debug.moves.walk import Tick, Walk
from emu.errors import UsageError
from emu.instrument.args import Arg, ArgKind
from emu.instrument.context import Context
from emu.instrument.image import Instruction, Routine
from emu.instrument.probes import IPoint


class Stepper(Walk):
    """It can be held before any instruction."""

    _writes: StackWrites | None = None

    def on_routine(self, routine: Routine) -> None:
        if routine.image.architecture.frame_size:
            routine.insert_call(IPoint.BEFORE, self._enter, Arg.CONTEXT)

    def on_ins(self, ins: Instruction) -> None:
        architecture = ins.routine.image.architecture
        when = Arg(ArgKind.ALARM) if architecture.counts_blocks else None
        self.attach(ins, IPoint.BEFORE, self._before, when=when)
        if architecture.frame_size and ins.is_store:
            ins.insert_call(IPoint.AFTER, self._wrote, ins.pc, Arg.MEM_ADDRESS, Arg.MEM_SIZE)
        elif architecture.frame_size and ins.is_syscall:
            ins.insert_call(IPoint.AFTER, self._called, ins.pc, Arg.TRANSFERS)

    def on_runs(self, runs: object) -> None:
        self._set_alarm(self.replay.position)

    def visit(self, position: Position) -> State:
        start = Tick(*position)
        if state := self.find(start, start.next, lambda *_: True):
            state.writes = self._writes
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

    def _before(self, context: Context, ins: Instruction, outer: int, inner: int) -> None:
        self.offer(self.state(context, ins, (outer, inner)))

    def _enter(self, context: Context) -> None:
        if (depth := context.depth) == 1 or not self._writes:
            self._writes = StackWrites()
        self._writes.enter(depth)

    def _wrote(self, pc: int, address: int, size: int) -> None:
        if self._writes:
            self._writes.add(pc, address, size)

    def _called(self, pc: int, transfers: Iterable[Any]) -> None:
        for each in transfers:
            if each.is_write:
                self._wrote(pc, each.address, each.size)
