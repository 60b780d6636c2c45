"""Running guest code on unicorn, with exact instruction counts and with probes.

A native block hook counts, keeps the call stack and fires probes at the ends of blocks. Only
when a probe must fire inside a block does the engine start stepping, with a hook on each
instruction. Whatever leaves unicorn, be it a fault, an exit or a tool's jump, is an exception.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from itertools import islice

from emu.errors import Fault
from emu.instrument.args import OPERATORS, WORD_MASK, Arg, Binary
from emu.instrument.context import Frame
from emu.instrument.instrumentation import Instrumentation
from emu.native import layout
from emu.native.catalogue import Catalogue, NeedsStepping
from emu.native.context import NativeContext, Resume
from emu.native.cpu import Hook, library
from emu.native.discovery import LONGEST_INSTRUCTION
from emu.native.hooks import hook_address
from emu.native.images import Images
from emu.native.isa import Isa, NativeOperation, Value
from emu.native.layout import EXECUTE, MAX_ADDRESS, MAX_CALL_DEPTH, BlockRecord, CallFrame
from emu.native.memory import Memory
from emu.native.programs import Arena
from emu.native.stops import Stops

MAX_FAULT_FRAMES = 64
_SLICE = 1 << 21  # instructions between visits to Python, where Ctrl-C is noticed
_FRAME_BYTES = ctypes.sizeof(CallFrame)
_Entry = ctypes.PYFUNCTYPE(None, ctypes.c_uint64, ctypes.c_uint64)


class Engine:
    def __init__(
        self,
        isa: Isa,
        images: Images,
        tools: Instrumentation | None,
        budget: int | None,
        progress: Callable[[float | None], object],
    ) -> None:
        self.isa, self.images, self._tools = isa, images, tools
        self._budget, self._progress = budget or 1 << 63, progress
        self._granted = 0
        self.has_ended = self.is_closed = False
        self.arena, self.state = Arena(), layout.State()
        self.state_address = ctypes.addressof(self.state)
        self._frames = layout.reserve(_FRAME_BYTES * (MAX_CALL_DEPTH + 1))
        self.cpu = isa.new_cpu()
        self.memory = Memory(self.cpu)
        self.context = NativeContext(self)
        self._catalogue = Catalogue(self, tools)
        self._stops = Stops(self)
        self._prepare_state()
        self._hook_state(Hook.TLB_FILL, "on_tlb_fill")
        self._hook_state(Hook.TRANSLATION, "on_translation")
        self._hook_state(Hook.BLOCK, "on_block")
        images.on_removal = self._catalogue.forget
        if tools:
            tools.on_attach = self._catalogue.note_probe

    def close(self) -> None:
        self.is_closed, self.images.on_removal = True, None
        if self._tools:
            self._tools.on_attach = None
        self.cpu.close()
        self.memory.close()
        self._frames.close()

    def get(self, register: str) -> int:
        return self.cpu.get(self.isa.registers[register])

    def set(self, register: str, value: int) -> None:
        self.cpu.set(self.isa.registers[register], value)

    def evaluate(self, value: Value) -> int:
        if isinstance(value, int):
            return value
        if isinstance(value, Arg):
            return self.get(value.register)
        assert isinstance(value, Binary)
        left, right = self.evaluate(value.left), self.evaluate(value.right)
        if value.symbol == "load":
            return int.from_bytes(self.memory.bytes[left : left + right // 8], "little")
        if value.symbol == "<<":
            return left << right & WORD_MASK
        return int(OPERATORS[value.symbol](left, right))

    def decode(self, first: int, last: int) -> Iterator[tuple[int, bytes, NativeOperation]]:
        """Guest memory from `first`, at least through an instruction that starts at `last`."""
        return self.isa.decode(self.memory.bytes[first : last + LONGEST_INSTRUCTION], first)

    def operation_at(self, pc: int) -> NativeOperation:
        return next(self.decode(pc, pc))[2]

    def call_native(self, name: str, argument: int) -> None:
        _Entry(hook_address(name))(self.state_address, argument)

    def hook(
        self, kind: Hook, name: str, function: Callable[[int], bool | None], instruction: int = 0
    ) -> None:
        """Call Python through one of the native hooks that take a closure."""
        state = self.state

        def answer() -> None:
            state.answer = bool(function(state.argument))

        closure = self.arena.store([self.state_address, self.arena.keep(answer)])
        self.cpu.add_hook(kind, hook_address(name), closure, instruction)

    @property
    def instructions(self) -> int:
        """So far, with all of the running block."""
        return self._granted - int(self.state.fuel)

    def instructions_through(self, begun: int) -> int:
        running: int = self._block.count
        return self.instructions - running + min(begun, running)

    def run(self, pc: int) -> None:
        """Until an exception ends it."""
        try:
            while True:
                try:
                    self.state.halted = self.state.refused_access = 0
                    pc = self._stops.explain(self.cpu.start(pc))
                except Resume as resume:
                    pc = resume.pc
                except NeedsStepping:
                    pc = self.get(self.isa.pc)
                    self._start_stepping()
        except BaseException as reason:
            self._settle(reason)
            raise

    def close_routines(self) -> None:
        """Fire the exits of all that is still open."""
        self.state.halted = 0
        self.call_native("close_frames", WORD_MASK)

    def call_stack(self, pc: int, most: int | None = None) -> list[Frame]:
        return [
            self.images.frame_at(at, self.memory) for at in (pc, *islice(self._callers(), most))
        ]

    def shorten_block(self, count: int, skipped: bool = False) -> None:
        """Take back the running block's instructions after the first `count`."""
        block, state = self._block, self.state
        state.fuel += block.count - count
        block.runs -= bool(block.runs)
        state.current = state.idle
        if count:
            state.current = self._catalogue.shortened(block.pc, block.size, count, skipped)
            self._block.runs += 1

    def abandon_block(self, count: int, fell: bool = False) -> None:
        """The same, with no edge to follow, unless it `fell` out and has fired those probes."""
        if self._block.count:
            self.shorten_block(count)
            self._block.fell += fell
            self.state.current = self.state.idle

    def return_to_caller(self) -> int:
        """Do as a return instruction would, at a routine's entry, and give the address."""
        address, sp = self.evaluate(self.isa.return_address), self.get(self.isa.sp)
        self.state.left_pc = self.get(self.isa.pc)
        self.set(self.isa.sp, sp + self.isa.call_push)
        self.call_native("close_frames", sp + self.isa.call_push + 1)
        return address

    @property
    def _block(self) -> BlockRecord:
        return BlockRecord.from_address(self.state.current)

    def _prepare_state(self) -> None:
        state, isa, keep = self.state, self.isa, self.arena.keep
        state.idle = state.current = self.arena.store([0] * len(layout.BLOCK_FIELDS))
        state.top = self._outermost = layout.address_of(self._frames)
        state.last_frame = state.top + _FRAME_BYTES * MAX_CALL_DEPTH
        outermost = CallFrame.from_address(state.top)
        outermost.caller_sp = outermost.return_pc = WORD_MASK
        state.pages = layout.address_of(self.memory.pages)
        state.memory = layout.address_of(self.memory.bytes)
        state.uc, state.call_push = self.cpu.handle.value, isa.call_push
        state.pc_register, state.sp_register = isa.registers[isa.pc], isa.registers[isa.sp]
        state.find_block, state.poll = keep(self._find_block), keep(self._poll)
        state.store_restarted = keep(self._store_restarted)
        state.vet_page = keep(self._stops.vet_page)
        for name in layout.STATE_FIELDS:
            if name.startswith(("uc_", "Py")):
                function = getattr(library() if name[0] == "u" else ctypes.pythonapi, name)
                setattr(state, name, ctypes.cast(function, ctypes.c_void_p).value)

    def _hook_state(self, kind: Hook, name: str) -> None:
        self.cpu.add_hook(kind, hook_address(name), self.state_address)

    def _find_block(self) -> None:
        state = self.state
        fuel = state.fuel
        left = self._budget - self._granted + fuel
        if not left:
            hint = "raise it with --max-instructions"
            raise Fault(
                f"ran past the budget of {self._budget:,} instructions", kind="budget", hint=hint
            )
        state.answer, count = self._catalogue.find(state.argument, state.second_argument, left)
        if count > fuel:
            self._poll()
            state.fuel = min(left, _SLICE)
            self._granted += state.fuel - fuel

    def _poll(self) -> None:
        if self._granted:
            self._progress(None)

    def _store_restarted(self) -> None:
        if position := self._position(self.state.argument):
            self.shorten_block(position)
            self.state.answer = 1

    def _start_stepping(self) -> None:
        self._hook_state(Hook.CODE, "on_code")
        self.memory.forget_code(0, MAX_ADDRESS)
        self._catalogue.start_stepping()

    def _callers(self) -> Iterator[int]:
        for address in range(self.state.top, self._outermost, -_FRAME_BYTES):
            if pc := CallFrame.from_address(address).call_pc:
                yield pc

    def _position(self, pc: int) -> int:
        """Which of the running block's instructions is at `pc`, from 1; 0 if none is."""
        block = self._block
        if not block.pc <= pc < block.end:
            return 0
        starts = [at for at, _, _ in self.decode(block.pc, pc)]
        return starts.index(pc) + 1 if pc in starts else 0

    def _settle(self, reason: BaseException) -> None:
        """Make the counts exact, and say where a fault happened."""
        self.has_ended = True
        block, pc = self._block, self.get(self.isa.pc)
        if position := self._position(pc):
            self.abandon_block(position)
        elif block.count:  # in a system call, with the pc already past it
            pc = block.last
        self.state.current, self.state.left_pc = self.state.idle, pc
        if isinstance(reason, Fault):
            reason.call_stack = self.call_stack(pc, MAX_FAULT_FRAMES)
            if self.memory.permissions(pc) & EXECUTE:
                reason.instruction = self.operation_at(pc).text
