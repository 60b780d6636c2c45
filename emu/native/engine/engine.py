"""Running guest code on unicorn, with exact instruction counts and with probes.

A native block hook counts, keeps the call stack and fires probes at the ends of blocks. Only
when a probe must fire inside a block does the engine step through it, with a hook on each
instruction. Whatever leaves unicorn, be it a fault, an exit or a tool's jump, is an exception.
"""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple, Protocol

from emu.errors import Fault
from emu.instrument.args import WORD_MASK
from emu.instrument.instrumentation import Instrumentation
from emu.instrument.probes import Place
from emu.native.arch.cpu import READING, WRITING
from emu.native.engine.catalogue import Catalogue, NeedsPatch
from emu.native.engine.context import NativeContext, Request, Site
from emu.native.engine.coroutines import Coroutines, Suspended
from emu.native.engine.following import follow_blocks
from emu.native.engine.hooks.blocks import leave, return_to
from emu.native.engine.hooks.layout import EXECUTE, WATCHED, Block
from emu.native.engine.hooks.programs import push, run, unwind
from emu.native.engine.images import SavedImages
from emu.native.engine.processor import Processor
from emu.native.engine.stack import Strand
from emu.native.engine.stepping import NeedsStepping
from emu.native.engine.stops import Stops

MAX_FAULT_FRAMES = 64
NEVER = 1 << 63
_MOST_BUILDS = 1 << 15  # of blocks with probes
_SIGNAL_MARK = 1 << 62  # in the return_pc of the frame that stands for an interruption


class Pace(Protocol):
    """Counts of instructions, over all threads. What happens at each is alike under any tools."""

    budget: int
    turn_end: int  # the thread pauses after exactly so many
    next_tick: int  # `tick` is called at the first jump after so many
    # These are a debugger's, and the guest never notices them.
    is_guided: bool
    next_rest: int  # `rest` is called between two blocks, soon after so many
    alarm: int  # `wake` is called before the block that passes so many
    watchers: Instrumentation | None  # whose probes fire

    def tick(self) -> bool:
        """Move `next_tick` on, and say whether the thread must pause."""

    def rest(self, pc: int) -> None:
        """Move `next_rest` on. The thread is outside unicorn, and goes on at `pc`."""

    def wake(self) -> None:
        """Change the `watchers`, and move `alarm` on."""


class Stopped(Exception):
    """A tool ended the run."""


class Resume(Exception):
    """Leave unicorn, and start it again at `pc`, perhaps for only part of a block."""

    def __init__(self, pc: int, until: int | None = None) -> None:
        self.pc, self.until = pc, until


class Pause(Exception):
    """Leave unicorn, for the thread to go on later at `pc`."""

    def __init__(self, pc: int) -> None:
        self.pc = pc


class _Rest(Exception):
    """Leave unicorn, for the pace's `rest`."""


class SavedEngine(NamedTuple):
    strand: Strand | None
    words: dict[str, int]  # of the State
    images: SavedImages
    coroutines: dict[int, Suspended]


class Engine:
    def __init__(
        self, processor: Processor, pace: Pace, progress: Callable[[float | None], object]
    ) -> None:
        self._processor, self._state = processor, processor.state
        self._pace, self._progress = pace, progress
        self._has_ended, self._ticks = False, 0
        self._falls_to: int | None = None  # the end of the latest block that Python was asked for
        self._context = NativeContext(processor, self._obey)
        self._catalogue = Catalogue(processor, pace.watchers, self._context, pace.is_guided)
        self.note_probe = self._catalogue.note_probe
        self._stops = Stops(processor)
        state, keep = processor.state, processor.arena.keep
        state.find_block, state.poll = keep(self._find_block), keep(self._poll)
        state.store_restarted = keep(self._store_restarted)
        self._coroutines = Coroutines(processor, pace.watchers)
        state.leap = keep(self._coroutines.leap)
        state.vet_page = keep(self._stops.vet_page)
        follow_blocks(processor)
        processor.images.on_removal = self._catalogue.forget
        if pace.is_guided or self._catalogue.watching:  # checkpoints and tools outlast it
            processor.on_close = self._catalogue.clear

    def run(self, pc: int) -> int:
        """Run the processor's thread until it pauses, and say where it goes on.

        After any exception, `state.left_pc` is the instruction that it was at.
        """
        self._has_ended, self._falls_to, until = False, None, None
        self._heed_watchers()
        try:
            while True:
                try:
                    self._state.halted = self._state.refused_access = 0
                    if until is None:
                        status = self._processor.cpu.start(pc)
                    else:
                        status = self._stops.start_until(pc, until)
                        if not status and self._processor.pc == until:
                            self._processor.call_hook(leave, self._state, until)
                            return until
                    pc, until = self._stops.explain(status), None
                except Resume as resume:
                    pc, until = resume.pc, resume.until
                except _Rest as rest:
                    (pc,), until = rest.args, None
                    self.heed_pace()
                    self._pace.rest(pc)
                except NeedsStepping as needed:
                    pc, until = self._processor.pc, None
                    self._catalogue.start_stepping(needed.addresses)
                except NeedsPatch as needed:
                    pc, until = self._processor.pc, None
                    self._processor.memory.patch(*needed.args)
        except Pause as pause:
            return pause.pc
        except BaseException:
            self._settle()
            raise

    def heed_pace(self) -> None:
        """Give back the fuel, since a count of the pace has come nearer."""
        self._state.granted -= self._state.fuel
        self._state.fuel = 0

    def save(self, keep: Callable[[bytes], bytes]) -> SavedEngine:
        """All but its memory and its strands, which it brings up to date."""
        processor, state = self._processor, self._state
        processor.update_strand()
        if (strand := processor.strand) and strand.registers:
            strand.registers = keep(strand.registers)
        words = {"granted": processor.instructions, "fuel": 0, "halted": 0}
        words |= {"thread_id": state.thread_id, "process_id": state.process_id}
        suspended = dict(self._coroutines.suspended)
        return SavedEngine(strand, words, processor.images.save(), suspended)

    @property
    def is_worn(self) -> bool:
        """Whether a new one would serve the next watchers better. Unicorn and the arena never give
        back the room of what is dropped."""
        catalogue = self._catalogue
        is_large = catalogue.stepping.is_everywhere or catalogue.builds > _MOST_BUILDS
        return is_large and catalogue.tools is not self._pace.watchers

    def restore(self, saved: SavedEngine) -> None:
        """After its strands, and before its memory."""
        processor, state = self._processor, self._state
        processor.strand, state.current = None, state.idle
        for name, word in saved.words.items():
            setattr(state, name, word)
        self._context.take_request()
        if self._catalogue.tools is not self._pace.watchers:
            self._catalogue.stepping.stop()
        self._heed_watchers()
        processor.images.restore(saved.images)
        self._coroutines.suspended = dict(saved.coroutines)
        if saved.strand:
            processor.switch_to(saved.strand)

    def rejoin_call(self) -> None:
        """The thread is about to go on with a system call. If that began before a debugger was
        watching, its probes fire now as they would have then, so that those after it can too."""
        processor, state, strand = self._processor, self._state, self._processor.strand
        assert strand
        began, watchers = strand.call_began
        self._heed_watchers()
        is_known = watchers is self._catalogue.tools and state.current.kind & WATCHED
        if is_known or not self._catalogue.watching:
            return
        self.heed_pace()
        size, now, transfers = processor.isa.syscall_size, state.granted, strand.transfers
        block = Block.at(self._catalogue.shortened(strand.pc - size, size, 1, skipped=False))
        state.current, state.granted, state.halted = block, began, 0
        strand.call_began = began, self._catalogue.tools
        if block.on_entry:
            processor.call_hook(run, state, block.on_entry)
        state.granted, strand.transfers, strand.awaited_transfers = now, transfers, None

    def finish_block(self, pc: int) -> int:
        """Fire the probes after a system call that paused. They may choose another pc."""
        self._has_ended = False
        return self._fire(leave, pc, pc)

    def enter_handler(self, pc: int, restorer: int) -> None:
        """The registers are set for a signal's handler, which nests in the code at `pc`."""
        state, isa = self._state, self._processor.isa
        sp = self._processor.cpu.get(isa.sp) + isa.call_push
        push(state, sp + 1, _SIGNAL_MARK | state.came_from, pc, 0, 0)
        push(state, sp, restorer, 0, 0, 0)
        state.came_from = 0

    def leave_handler(self, pc: int) -> int:
        """Close the frames of the innermost handler, for the thread to go on at `pc`."""
        assert self._processor.strand
        inner = []
        for frame in self._processor.strand.call_stack.frames(self._state.top):
            inner.append(frame)
            if frame.return_pc // _SIGNAL_MARK == 1:
                for closing in inner:
                    closing.caller_sp = 0
                pc = self._fire(unwind, 1, pc)
                self._state.came_from = frame.return_pc - _SIGNAL_MARK
                break
        return pc

    def close_routines(self, is_last: bool) -> None:
        """Fire the exits of all that the thread still has open. The last also closes coroutines."""
        if self._state.current.count:  # it never came back from a system call
            self._state.left_pc = self._state.current.last
        self._state.current, self._has_ended = self._state.idle, True
        if self._catalogue.watching:
            self._fire(unwind, WORD_MASK, 0)
            if is_last:
                self._coroutines.close()

    def locate(self, fault: Fault, pc: int) -> None:
        processor = self._processor
        fault.call_stack = processor.call_stack(pc, MAX_FAULT_FRAMES)
        names = (name for name in processor.isa.context_registers if name != processor.isa.pc)
        fault.registers = {name: processor.cpu.get(name) for name in names}
        if processor.memory.permissions(pc) & EXECUTE:
            fault.instruction = processor.operation_at(pc).text

    def _heed_watchers(self) -> None:
        if self._catalogue.tools is not self._pace.watchers:
            self._catalogue.show_to(self._pace.watchers)

    def _fire(self, hook: Callable[..., object], argument: int, pc: int) -> int:
        self._state.halted = 0
        try:
            self._processor.call_hook(hook, self._state, argument)
        except Resume as resume:
            return resume.pc
        return pc

    def _obey(self, site: Site, request: Request) -> None:
        if self._has_ended:
            return
        self._falls_to = None
        if request.result is not None and not request.stop:
            self._processor.cpu.set(self._processor.isa.result, request.result)
            if site.is_before_call:
                self._shorten_block(site.begun, skipped=True)
                raise Resume(site.ins.next_pc)
        self._abandon_block(site.begun, fell=site.place is Place.AFTER)
        if request.stop:
            raise Stopped
        jump = request.destination
        raise Resume(self._return_to_caller() if jump is None else jump)

    def _shorten_block(self, count: int, skipped: bool = False) -> None:
        """Take back the running block's instructions after the first `count`."""
        block, state = self._state.current, self._state
        self._state.granted -= block.count - count
        block.runs -= bool(block.runs)
        state.current = state.idle
        if count:
            shorter = Block.at(self._catalogue.shortened(block.pc, block.size, count, skipped))
            state.current, shorter.runs = shorter, shorter.runs + 1

    def _abandon_block(self, count: int, fell: bool = False) -> None:
        """The same, with no edge to follow, unless it `fell` out and has fired those probes."""
        if self._state.current.count:
            self._shorten_block(count)
            self._state.current.fell += fell
            self._state.current = self._state.idle

    def _return_to_caller(self) -> int:
        """Do as a return instruction would, at a routine's entry, and give the address."""
        processor, isa = self._processor, self._processor.isa
        address = processor.evaluate(isa.return_address)
        sp, self._state.left_pc = processor.cpu.get(isa.sp) + isa.call_push, processor.pc
        processor.cpu.set(isa.sp, sp)
        processor.call_hook(return_to, self._state, address)
        return address

    def _find_block(self, pc: int, size: int) -> int:
        """Once a tick is due, each block gets only its own fuel, and so comes by here."""
        processor, pace = self._processor, self._pace
        if fuel := self._state.fuel:  # so no count of the pace has come yet
            address, count = self._catalogue.find(pc, size, NEVER)
            if count <= fuel:
                return address
        processor.memory.fetch(pc, size)  # it is translated, even if it is not to run yet
        done = processor.instructions
        if done >= pace.budget:
            reason = f"ran past the budget of {pace.budget:,} instructions"
            raise Fault(reason, kind="budget", hint="raise it with --max-instructions")
        if done >= pace.turn_end:
            raise Pause(pc)
        if done > pace.next_tick and pc != self._falls_to:
            self._catalogue.stepping.check_cost()
            self._ticks += 1
            if self._ticks.bit_count() <= 2:
                processor.cpu.forget_permissions()  # only then does unicorn grow its TLB
            self._poll()
            if pace.tick():
                raise Pause(pc)
        address, count = self._catalogue.find(pc, size, pace.budget - done)
        if pace.next_rest <= done <= pace.next_tick:  # since a tick that is due needs `_falls_to`
            raise _Rest(pc)
        if done + count > pace.alarm:
            pace.wake()
            self._heed_watchers()
            address, count = self._catalogue.find(pc, size, pace.budget - done)
        if count > (left := pace.turn_end - done):
            raise Resume(pc, next(islice(processor.decode(pc, pc + size), left, None))[0])
        self._falls_to = Block.at(address).end
        next_count = min(pace.budget, pace.turn_end, pace.next_tick, pace.next_rest, pace.alarm)
        self._state.fuel = max(next_count - done, count)
        self._state.granted = done + self._state.fuel
        return address

    def _poll(self, *unused: int) -> int:
        self._progress(None)
        return 0

    def _store_restarted(self, pc: int, _: int) -> bool:
        if position := self._position(pc):
            self._shorten_block(position)
        return bool(position)

    def _position(self, pc: int) -> int:
        """Which of the running block's instructions is at `pc`, from 1; 0 if none is."""
        block = self._state.current
        if not block.pc <= pc < block.end:
            return 0
        starts = [at for at, _, _ in self._processor.decode(block.pc, pc)]
        return starts.index(pc) + 1 if pc in starts else 0

    def _settle(self) -> None:
        """Make the counts exact."""
        self._has_ended = True
        block, pc = self._state.current, self._processor.pc
        is_access = self._state.refused_access in (READING, WRITING)
        if is_access and self._catalogue.stepping.touches(range(pc, pc + 1)):
            self._processor.isa.repair_flags(self._processor.cpu)
        if position := self._position(pc):
            self._abandon_block(position)
        elif block.count:  # in a system call, with the pc already past it
            pc = block.last
        self._state.current, self._state.left_pc = self._state.idle, pc
