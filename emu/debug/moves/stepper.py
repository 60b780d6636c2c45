"""The replay that the cursor looks at."""

from collections.abc import Iterable
from typing import Any

from emu.debug.data.state import Position, StackWrites, State
from emu.debug.moves.walk import END, Tick, Walk
from emu.errors import UsageError
from emu.instrument.args import Arg
from emu.instrument.context import Context
from emu.instrument.image import Image, Instruction, Routine
from emu.instrument.probes import IPoint

_RESTART = 256  # what going back to a checkpoint costs, in instructions that are watched


class Stepper(Walk):
    """It can be held before any instruction."""

    _writes: StackWrites | None = None

    def on_image(self, image: Image) -> None:
        super().on_image(image)
        self._emu.answers.is_stepping = True

    def on_routine(self, routine: Routine) -> None:
        if routine.image.architecture.frame_size:
            routine.insert_call(IPoint.BEFORE, self._enter, routine, Arg.CONTEXT)

    def on_ins(self, ins: Instruction) -> None:
        architecture = ins.routine.image.architecture
        self.attach(ins, IPoint.BEFORE, self._before)
        if architecture.frame_size and ins.is_store:
            ins.insert_call(IPoint.AFTER, self._wrote, ins.pc, Arg.MEM_ADDRESS, Arg.MEM_SIZE)
        elif architecture.frame_size and ins.may_be_syscall:
            ins.insert_call(IPoint.AFTER, self._called, ins.pc, Arg.TRANSFERS)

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
            return super()._is_near(held, start)
        return start < Tick(held.invocation, held.instructions + _RESTART)

    def _before(self, context: Context, ins: Instruction, outer: int, inner: int) -> None:
        self.offer(self.state(context, ins, (outer, inner)))

    def _enter(self, routine: Routine, context: Context) -> None:
        if context.depth == 1 or not self._writes:
            self._writes = StackWrites()
        self._writes.enter(routine, context.call_stack)

    def _wrote(self, pc: int, address: int, size: int) -> None:
        if self._writes:
            self._writes.add(pc, address, size)

    def _called(self, pc: int, transfers: Iterable[Any]) -> None:
        for each in transfers:
            if each.is_write:
                self._wrote(pc, each.address, each.size)
