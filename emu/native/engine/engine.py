"""Running guest code on unicorn, with exact instruction counts and with probes.

A native block hook counts, keeps the call stack and fires probes at the ends of blocks. Only
when a probe must fire inside a block does the engine step through it, with a hook on each
instruction. Whatever leaves unicorn, be it a fault, an exit or a tool's jump, is an exception.
"""

from collections.abc import Callable

from emu.errors import Fault
from emu.instrument.args import WORD_MASK
from emu.instrument.instrumentation import Instrumentation
from emu.instrument.probes import Place
from emu.native.arch.cpu import Hook
from emu.native.engine.catalogue import Catalogue
from emu.native.engine.context import NativeContext, Request, Site
from emu.native.engine.coroutines import Coroutines
from emu.native.engine.hooks.base import on_tlb_fill
from emu.native.engine.hooks.blocks import on_block, on_translation
from emu.native.engine.hooks.layout import EXECUTE, Block
from emu.native.engine.hooks.programs import unwind
from emu.native.engine.processor import Processor
from emu.native.engine.stack import CallStack
from emu.native.engine.stepping import NeedsStepping
from emu.native.engine.stops import Stops

MAX_FAULT_FRAMES = 64
_SLICE = 1 << 21  # instructions between visits to Python, where Ctrl-C is noticed


class Stopped(Exception):
    """A tool ended the run."""


class Resume(Exception):
    """Leave unicorn, and start it again at `pc`."""

    def __init__(self, pc: int) -> None:
        self.pc = pc


class Engine:
    def __init__(
        self,
        processor: Processor,
        tools: Instrumentation | None,
        budget: int | None,
        progress: Callable[[float | None], object],
    ) -> None:
        self._processor, self._state, self._tools = processor, processor.state, tools
        self._budget, self._progress = budget or 1 << 63, progress
        self._has_ended = False
        self._catalogue = Catalogue(processor, tools, NativeContext(processor, self._obey))
        self._stops = Stops(processor)
        state, keep = processor.state, processor.arena.keep
        state.find_block, state.poll = keep(self._find_block), keep(self._poll)
        state.store_restarted = keep(self._store_restarted)
        self._coroutines = Coroutines(processor, tools)
        state.leap = keep(self._coroutines.leap)
        state.vet_page = keep(self._stops.vet_page)
        processor.add_hook(Hook.TLB_FILL, on_tlb_fill)
        processor.add_hook(Hook.TRANSLATION, on_translation)
        processor.add_hook(Hook.BLOCK, on_block)
        processor.images.on_removal = self._catalogue.forget
        if tools:
            tools.on_attach = self._catalogue.note_probe
            tools.answers.clock = lambda: processor.instructions

    def close(self) -> None:
        self._processor.images.on_removal = None
        if self._tools:
            self._tools.on_attach = None
        self._processor.close()

    def run(self, stack: CallStack, pc: int) -> None:
        """Run a thread until an exception ends it."""
        self._processor.switch_to(stack)
        try:
            while True:
                try:
                    self._state.halted = self._state.refused_access = 0
                    pc = self._stops.explain(self._processor.cpu.start(pc))
                except Resume as resume:
                    pc = resume.pc
                except NeedsStepping as needed:
                    pc = self._processor.pc
                    self._catalogue.start_stepping(needed.addresses)
        except BaseException as reason:
            self._settle(reason)
            raise

    def close_routines(self) -> None:
        """Fire the exits of all that is still open."""
        self._state.halted = 0
        if self._catalogue.watching:
            self._processor.call_hook(unwind, self._state, WORD_MASK)
            self._coroutines.close()

    def _obey(self, site: Site, request: Request) -> None:
        if self._has_ended:
            return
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
        state.fuel += block.count - count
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
        processor.call_hook(unwind, self._state, sp + 1)
        return address

    def _find_block(self, pc: int, size: int) -> int:
        state = self._state
        fuel = state.fuel
        left = self._budget - state.granted + fuel
        if not left:
            reason = f"ran past the budget of {self._budget:,} instructions"
            raise Fault(reason, kind="budget", hint="raise it with --max-instructions")
        address, count = self._catalogue.find(pc, size, left)
        if count > fuel:
            self._catalogue.stepping.check_cost()
            if (state.granted // _SLICE).bit_count() <= 2:
                self._processor.cpu.forget_permissions()  # only then does unicorn grow its TLB
            self._poll()
            state.fuel = min(left, _SLICE)
            state.granted += state.fuel - fuel
        return address

    def _poll(self, *unused: int) -> int:
        if self._state.granted:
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

    def _settle(self, reason: BaseException) -> None:
        """Make the counts exact, and say where a fault happened."""
        self._has_ended = True
        block, pc = self._state.current, self._processor.pc
        if position := self._position(pc):
            self._abandon_block(position)
        elif block.count:  # in a system call, with the pc already past it
            pc = block.last
        self._state.current, self._state.left_pc = self._state.idle, pc
        if isinstance(reason, Fault):
            reason.call_stack = self._processor.call_stack(pc, MAX_FAULT_FRAMES)
            if self._processor.memory.permissions(pc) & EXECUTE:
                reason.instruction = self._processor.operation_at(pc).text
