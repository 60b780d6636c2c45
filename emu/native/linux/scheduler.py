"""Running threads one at a time.

Turns end at counts of instructions, and are drawn from the seed. All else that bears on them comes
through the journal, so a replay under any tools has the same turns.
"""

import errno
from collections.abc import Callable

from emu.instrument.args import WORD_MASK
from emu.instrument.guest import Guide
from emu.instrument.instrumentation import Instrumentation
from emu.native.arch.faults import Trapped
from emu.native.engine.engine import NEVER, Pause
from emu.native.linux.calls.dispatch import Dispatcher
from emu.native.linux.delivery import Delivery
from emu.native.linux.events import Events
from emu.native.linux.state.blocking import Block
from emu.native.linux.state.errors import RESTART, RESTART_UNLESS_HANDLED
from emu.native.linux.state.lifecycle import Lifecycle
from emu.native.linux.state.table import Table
from emu.native.linux.state.tasks import Thread

# A trace relies on these numbers, and on the order of the draws.
_TICK = 1 << 21  # instructions between looks at the host
_CALLS_IN_A_TICK = 64
_SHORT_TURNS, _LONG_TURNS = 1 << 12, 1 << 22  # the most instructions, for new threads and old

_CALL_COST = 1 << 12  # instructions that take as long as a system call


class Pace:
    """When the running thread must pause."""

    tick: Callable[[], bool]
    rest: Callable[[int], None]
    transient = ("alarm", "next_rest", "watchers", "_sleepers")  # to a Snapshot

    def __init__(self, budget: int | None, is_guided: bool) -> None:
        self.budget, self.turn_end, self.next_tick = budget or NEVER, NEVER, _TICK
        self.is_guided = is_guided

    def watch(self, before: Instrumentation | None, alarm: int, after: Instrumentation) -> None:
        self.watchers, self.alarm, self._sleepers = before, alarm, after
        self.next_rest = 0 if self.is_guided else NEVER

    def wake(self) -> None:
        self.watchers, self.alarm = self._sleepers, NEVER


class Scheduler:
    def __init__(
        self,
        table: Table,
        lifecycle: Lifecycle,
        dispatcher: Dispatcher,
        delivery: Delivery,
        events: Events,
        pace: Pace,
        seed: int,
        guide: Guide | None,
    ) -> None:
        self._table, self._lifecycle, self._dispatcher = table, lifecycle, dispatcher
        self._delivery, self._events, self._pace, self._chance = delivery, events, pace, seed
        self._calls, self._guide = 0, guide
        pace.tick, pace.rest = self._tick, self._rest

    def run(self) -> None:
        """Until every thread has ended. After a checkpoint, one is in the middle of its turn."""
        ready, waiting = self._table.ready, list[Thread]()
        if thread := self._lifecycle.running:
            self._execute(thread)
            waiting = [thread] if self._take_turn(thread) else []
        while self._table.threads:
            if not ready and not waiting:
                self._events.wait()
                continue
            thread = ready.pop(self._draw(len(ready))) if ready else waiting.pop()
            ready += waiting  # only now, so that one that gives way is not chosen again at once
            self._lifecycle.switch_to(thread)
            self._pace.turn_end, thread.yields = NEVER, False
            waiting = [thread] if self._take_turn(thread) else []

    def system_call(self) -> None:
        """From within the processor. Most calls end at once, and the thread runs on."""
        thread = self._lifecycle.running
        assert thread
        if self._guide:  # it may begin to watch while the call waits
            thread.strand.transfers = thread.strand.awaited_transfers = []
        processor, call = thread.space.processor, self._dispatcher.begin(thread)
        processor.memory.check_files()
        result = call()
        self._calls += 1
        self._delivery.note_result(thread, result or 0)
        if result is not None and self._calls >= _CALLS_IN_A_TICK:
            self._tick()
        if result is None or thread.saved_mask is not None or self._must_pause(thread):
            thread.call = call if result is None else lambda: result
            thread.strand.call_began = processor.instructions, self._pace.watchers
            raise Pause(processor.state.current.end)
        processor.cpu.set(processor.isa.result, result & WORD_MASK)
        self._plan_turn(thread)

    def _take_turn(self, thread: Thread) -> bool:
        """Whether it could go on."""
        while not thread.must_end:
            if thread.is_held:
                thread.block = thread.block or Block()
            if thread.block:
                return False
            if thread.call:
                if self._guide:
                    self._rejoin_call(thread, self._guide)
                if (result := thread.call()) is not None:
                    self._finish_call(thread, result)
                continue
            self._delivery.deliver(thread)
            if thread.must_end or thread.process.is_stopped:
                continue
            if self._lifecycle.instructions >= self._pace.turn_end:
                self._tick()
                return True
            if self._calls >= _CALLS_IN_A_TICK or (thread.yields and not self._table.ready):
                self._tick()
            if thread.yields:
                return True
            if not thread.next_signal():
                self._plan_turn(thread)
                self._execute(thread)
        self._lifecycle.end(thread)
        return False

    def _execute(self, thread: Thread) -> None:
        if self._guide:
            self._guide.note_turn(self._lifecycle.instructions, thread.id)
        try:
            thread.strand.pc = thread.space.engine.run(thread.strand.pc)
        except Trapped as fault:
            self._delivery.trap(thread, fault)
        thread.space.processor.memory.check_files()

    def _rejoin_call(self, thread: Thread, guide: Guide) -> None:
        """To a debugger, all that it has written so far is written when it ends."""
        thread.space.engine.rejoin_call()
        for each in thread.strand.transfers:
            if each.is_write:
                guide.footprint.add(each.address, each.address + each.size)

    def _finish_call(self, thread: Thread, result: int) -> None:
        processor, engine, thread.call = thread.space.processor, thread.space.engine, None
        cpu, isa, pc = processor.cpu, processor.isa, thread.strand.pc
        is_interrupted = RESTART <= -result <= RESTART_UNLESS_HANDLED
        restarts = is_interrupted and self._delivery.restarts(thread, -result)
        if not is_interrupted and result != -errno.EINTR:
            thread.restore_mask()
        before = cpu.get(isa.result)
        cpu.set(
            isa.result, (-errno.EINTR if is_interrupted and not restarts else result) & WORD_MASK
        )
        thread.strand.pc = engine.finish_block(pc)
        if restarts and thread.strand.pc == pc:
            cpu.set(isa.result, before)
            thread.strand.pc -= isa.syscall_size

    def _must_pause(self, thread: Thread) -> bool:
        return thread.yields or thread.must_end or thread.next_signal() is not None

    def _tick(self) -> bool:
        thread = self._lifecycle.running
        assert thread
        if self._guide:
            self._pace.next_rest -= self._calls * _CALL_COST
            if self._pace.next_rest <= self._lifecycle.instructions:
                thread.space.engine.heed_pace()
        self._calls, self._pace.next_tick = 0, self._lifecycle.instructions + _TICK
        thread.space.processor.memory.check_files()
        self._events.look()
        if self._table.ready:
            self._plan_turn(thread)
            thread.yields |= self._pace.turn_end == NEVER
        return self._must_pause(thread)

    def _rest(self, pc: int) -> None:
        assert self._guide and self._lifecycle.running
        self._lifecycle.running.strand.pc = pc
        self._pace.next_rest = self._guide.rest(self._lifecycle.instructions)

    def _plan_turn(self, thread: Thread) -> None:
        """Where another thread could see it, a turn may end between any two instructions. Turns are
        short soon after a thread starts, so that small programs show their races too."""
        ready, space = self._table.ready, thread.space
        if not ready or self._pace.turn_end != NEVER:
            return
        if space.mappings.shares_memory or any(other.space is space for other in ready):
            now = self._lifecycle.instructions
            longest = min(max((now - self._lifecycle.latest_start) // 4, _SHORT_TURNS), _LONG_TURNS)
            self._pace.turn_end = now + 1 + self._draw(longest)
            space.engine.heed_pace()

    def _draw(self, count: int) -> int:
        """A number below `count`, by SplitMix64."""
        if count == 1:
            return 0
        mixed = self._chance = self._chance + 0x9E3779B97F4A7C15 & WORD_MASK
        mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 & WORD_MASK
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB & WORD_MASK
        return (mixed ^ mixed >> 31) % count
