"""A replay that can be held inside a probe, and sent on or back from there.

Engines run to the end of an invocation, so the replay has a thread of its own. Only one of the two
threads ever runs.
"""

import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from emu.debug.data.state import Position, State
from emu.instrument.args import Arg, LiveCounter
from emu.instrument.context import Context
from emu.instrument.image import Block, Image, Instruction
from emu.instrument.probes import IPoint
from emu.instrument.tool import Tool
from emu.instrument.tracefile.reader import TraceReader
from emu.replaying.rests import Moment
from emu.replaying.seeking import Seeker


class Tick(NamedTuple):
    """When a probe fires."""

    invocation: int
    instructions: int = 0  # that ran before its instruction
    is_after: bool = False

    @property
    def next(self) -> "Tick":
        return Tick(self.invocation, self.instructions + self.is_after, not self.is_after)


END = Tick(sys.maxsize - 1)
Test = Callable[[State, Any], bool]  # also given what the probe found


class Walk(Tool):
    """A subclass attaches the probes, each of which calls `offer`.

    Where a replay has checkpoints within invocations, a walk shares that of the one `beside` it.
    """

    def __init__(
        self, trace: TraceReader, run: int | str, engine: str, beside: "Walk | None" = None
    ) -> None:
        self.images: list[Image] = []
        self._start, self._end = Tick(0), END
        self._clear_from = END  # no probe fires between there and where the replay is
        self._test: Test = lambda state, finding: False
        self._held: tuple[Tick, State] | None = None
        self._thread: threading.Thread | None = None
        self._turns = threading.Semaphore(0), threading.Semaphore(0)  # the caller's, the replay's
        self._error: BaseException | None = None
        self._is_found = False
        self._past_start = LiveCounter()  # instructions, up to the end of the running block
        self.is_due = self._past_start <= sys.maxsize  # as a probe's condition: it is not negative
        self._sharers: list[Walk] = beside._sharers if beside and beside.replay.has_rests else []
        self.replay: Seeker = (
            self._sharers[0].replay if self._sharers else Seeker(trace, self, engine, run)
        )
        self._sharers.append(self)
        self._emu.answers.is_debugged = True
        self.inspector = self.replay.machine.inspector()

    def on_image(self, image: Image) -> None:
        self.images.append(image)

    def attach(
        self, ins: Instruction, point: IPoint, probe: Any, *args: Any, when: Any = None
    ) -> None:
        """`probe` gets the context, the instruction, the two numbers of a strand, and `args`."""
        architecture = ins.routine.image.architecture
        strand: tuple[Any, Any] = (0, 0)
        if architecture.has_threads:
            strand = Arg.PROCESS_ID, Arg.THREAD_ID
        elif architecture.lanes > 1:
            strand = Arg.THREADGROUP, Arg.SIMD_GROUP
        ins.insert_call(point, probe, Arg.CONTEXT, ins, *strand, *args, when=when)

    def count(self, blocks: Iterable[Block]) -> None:
        """With no checkpoints in an invocation, `is_due` serves to pass quickly over its start."""
        for block in blocks:
            block.insert_count(IPoint.BEFORE, self._past_start, len(block.instructions))

    def state(self, context: Context, ins: Instruction, strand: tuple[int, int]) -> State:
        position = Position(self.replay.machine.invocation, context.instructions - 1)
        return State(position, ins, strand, context, self.inspector)

    def offer(self, state: State, finding: Any = None, is_after: bool = False) -> None:
        self.replay.check_leaving()
        tick = Tick(*state.position, is_after)
        while tick >= self._start:
            self._is_found = tick < self._end and self._test(state, finding)
            if not self._is_found and tick < self._end:
                self._clear_from = tick.next
                return
            self._held = tick, state
            self._turns[0].release()
            self._turns[1].acquire()
            self._held = None
            self.replay.check_leaving()

    def find(self, start: Tick, end: Tick, test: Test) -> State | None:
        """Go to the first tick from `start`, and before `end`, that passes the test."""
        for other in self._sharers:
            if other is not self:
                other._leave()
        is_ahead = self._clear_from <= start
        if self._held and not (is_ahead and self._is_near(self._held[0], start)):
            self._leave()
            is_ahead = False
        self._start, self._end, self._test, self._clear_from = start, end, test, start
        self.replay.watch_with(self)
        self.replay.alarm, self.replay.limit = self._alarm(start), end[:2]
        if self._held:
            self._wait(self._turns[1].release)
        first = max(start.invocation, self.replay.position * is_ahead)
        goal = end.invocation + (end > Tick(end.invocation))
        if not self._held and first < goal and not (is_ahead and self.replay.ended):
            self._thread = threading.Thread(target=self._play, args=(first, goal), daemon=True)
            self._wait(self._thread.start)
        elif not is_ahead:
            self._clear_from = END
        if self.replay.has_left:
            self._clear_from = END
        return self._held[1] if self._held and self._is_found else None

    def length(self, invocation: int) -> int | None:
        """In instructions; None if there is no such invocation."""
        if invocation >= len(self.replay.lengths):
            self.find(Tick(invocation, sys.maxsize), Tick(invocation + 1), lambda *_: False)
        return self.replay.lengths[invocation] if invocation < len(self.replay.lengths) else None

    def close(self) -> None:
        self._leave()
        self.replay.forget(self)
        self._sharers.remove(self)
        if not self._sharers:
            self.replay.close()

    def _see(self, context: Context, ins: Instruction, outer: int, inner: int) -> None:
        self.offer(self.state(context, ins, (outer, inner)))

    def _is_near(self, held: Tick, start: Tick) -> bool:
        """Whether going on is quicker than starting again."""
        rest = self.replay.rests.latest(start[:2])
        return start.invocation <= held.invocation + 1 and not (
            rest and Tick(*rest.moment) > held.next
        )

    def _alarm(self, start: Tick) -> Moment:
        """When it needs its probes."""
        return start[:2]

    def _play(self, first: int, goal: int) -> None:
        try:
            start = max(self._start[:2], (first, 0))
            self.replay.seek(*start)
            self._past_start.value = -start[1]
            self.replay.play(goal)
        except BaseException as error:
            self._error = error
        finally:
            self._thread = None
            self._turns[0].release()

    def _wait(self, resume: Callable[[], object]) -> None:
        try:
            resume()
            self._turns[0].acquire()
        except KeyboardInterrupt:
            self._leave()
            raise
        error, self._error = self._error, None
        if error:
            self._clear_from = END
            raise error

    def _leave(self) -> None:
        if thread := self._thread:
            self.replay.is_leaving = True
            self._turns[1].release()
            thread.join()
        self._turns = threading.Semaphore(0), threading.Semaphore(0)
        self.replay.is_leaving, self._error, self._clear_from = False, None, END
