"""Unicorn with one address space, and the state that Python shares with its hooks."""

import ctypes
from collections.abc import Iterator
from itertools import islice

from emu.instrument.args import OPERATORS, WORD_MASK, Arg, Binary
from emu.instrument.context import Frame
from emu.native.arch.cpu import Hook, Trap, library
from emu.native.arch.isa import LONGEST_INSTRUCTION, Isa, NativeOperation, Value
from emu.native.engine.hooks import layout
from emu.native.engine.hooks.layout import BlockRecord
from emu.native.engine.hooks.loader import hook_address
from emu.native.engine.images import Images
from emu.native.engine.memory import Memory
from emu.native.engine.programs import Arena
from emu.native.engine.stack import CallStack

_Entry = ctypes.PYFUNCTYPE(None, ctypes.c_uint64, ctypes.c_uint64)


class Processor:
    """It holds the registers and the call stack of the thread that is running."""

    def __init__(self, isa: Isa, images: Images) -> None:
        self.isa, self.images = isa, images
        self.granted = 0  # instructions that the hooks have been given as fuel
        self.is_closed = False
        self.arena, self.cpu = Arena(), isa.new_cpu()
        self.memory = Memory(self.cpu)
        self.state = state = layout.State()
        self.state_address = ctypes.addressof(state)
        self._stack: CallStack | None = None
        state.idle = state.current = self.arena.store([0] * len(layout.BLOCK_FIELDS))
        state.pages = layout.address_of(self.memory.pages)
        state.memory = layout.address_of(self.memory.bytes)
        state.uc, state.call_push = self.cpu.handle.value, isa.call_push
        state.pc_register, state.sp_register = isa.registers[isa.pc], isa.registers[isa.sp]
        for name in layout.STATE_FIELDS:
            if name.startswith(("uc_", "Py")):
                function = getattr(library() if name[0] == "u" else ctypes.pythonapi, name)
                setattr(state, name, ctypes.cast(function, ctypes.c_void_p).value)

    def close(self) -> None:
        self.is_closed = True
        self.cpu.close()
        self.memory.close()

    def switch_to(self, stack: CallStack) -> None:
        if self._stack:
            self._stack.top = self.state.top
        self._stack, self.state.top, self.state.last_frame = stack, stack.top, stack.last_frame

    @property
    def pc(self) -> int:
        return self.cpu.get(self.isa.pc)

    @property
    def block(self) -> BlockRecord:
        """The one that is running."""
        return BlockRecord.from_address(self.state.current)

    @property
    def instructions(self) -> int:
        """So far, with all of the running block."""
        return self.granted - int(self.state.fuel)

    def instructions_through(self, begun: int) -> int:
        running: int = self.block.count
        return self.instructions - running + min(begun, running)

    def call_stack(self, pc: int, most: int | None = None) -> list[Frame]:
        callers = self._stack.callers(self.state.top) if self._stack else ()
        return [self.images.frame_at(at, self.memory) for at in (pc, *islice(callers, most))]

    def evaluate(self, value: Value) -> int:
        if isinstance(value, int):
            return value
        if isinstance(value, Arg):
            return self.cpu.get(value.register)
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

    def add_hook(self, kind: Hook, name: str) -> None:
        self.cpu.add_hook(kind, hook_address(name), self.state_address)

    def add_trap(self, trap: Trap) -> None:
        state = self.state

        def answer() -> None:
            state.answer = bool(trap.answer(state.argument))

        name = "on_system_register" if trap.reads_timer else "on_instruction"
        hook = hook_address("on_interrupt" if trap.hook is Hook.INTERRUPT else name)
        closure = self.arena.store([self.state_address, self.arena.keep(answer)])
        self.cpu.add_hook(trap.hook, hook, closure, trap.instruction)
