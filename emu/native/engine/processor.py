"""Unicorn with one address space, and the state that Python shares with its hooks."""

from collections.abc import Callable, Iterator
from itertools import islice

from emu.instrument.args import OPERATORS, WORD_MASK, Arg, Binary
from emu.instrument.context import Frame
from emu.jit.language.raw import address_of, call
from emu.jit.units import entry
from emu.native.arch.cpu import Cpu, Hook, Trap
from emu.native.arch.isa import LONGEST_INSTRUCTION, Isa, NativeOperation, Value
from emu.native.engine.hooks.base import on_instruction, on_interrupt, on_timer
from emu.native.engine.hooks.layout import WATCHED, Block, State, new_state
from emu.native.engine.images import Images
from emu.native.engine.memory import Memory
from emu.native.engine.programs import Arena, Cell
from emu.native.engine.stack import THREAD_WORDS, Strand


class Processor:
    """It holds the registers and the call stack of the thread that is running."""

    def __init__(self, isa: Isa, images: Images, memory: Callable[[Cpu], Memory] = Memory) -> None:
        self.isa, self.images = isa, images
        self.is_closed = False
        self.on_close: Callable[[], object] = lambda: None
        self.arena, self.cpu = Arena(), isa.new_cpu()
        self.memory = memory(self.cpu)
        self.strand: Strand | None = None
        self.state = state = new_state(self.cpu.place_of(isa.sp))
        state.uc, state.call_push = self.cpu.handle.value or 0, isa.call_push
        state.idle = state.current = Block.at(self.arena.store([0] * len(Block._layout_)))
        state.pages, state.memory = address_of(self.memory.pages), address_of(self.memory.buffer)
        state.directory, state.address_mask = address_of(self.memory.directory), isa.address_mask
        state.unguard = self.arena.keep(self.memory.unguard)
        state.give_slot = self.arena.keep(self.memory.give_slot)
        state.pc_register = isa.registers[isa.pc]

    def close(self) -> None:
        self.is_closed = True
        self.images.close()
        self.cpu.close()
        self.memory.close()
        self.on_close()

    def switch_to(self, strand: Strand) -> None:
        if strand is self.strand:
            return
        state = self.state
        self.update_strand()
        if strand.registers:
            self.cpu.restore(strand.registers)
        self.strand, stack = strand, strand.call_stack
        state.top, state.last_frame = stack.top, stack.last_frame
        state.current = strand.unfinished or state.idle
        for name, word in zip(THREAD_WORDS, strand.words, strict=True):
            setattr(state, name, word)

    def update_strand(self) -> None:
        """Give it all that the processor holds for it."""
        if strand := self.strand:
            state = self.state
            strand.registers, strand.call_stack.top = self.cpu.save(), state.top
            strand.unfinished = state.current if state.current.kind & WATCHED else None
            strand.words = [getattr(state, name) for name in THREAD_WORDS]

    def release(self) -> None:
        """Its thread has no more use for it."""
        if self.strand:
            self.strand.call_stack.top, self.strand.unfinished = self.state.top, None
        self.strand = None

    def state_cell(self, name: str) -> Cell:
        return Cell(address_of(self.state) + State._layout_[name].offset)

    @property
    def pc(self) -> int:
        return self.cpu.get(self.isa.pc)

    @property
    def instructions(self) -> int:
        """So far, with all of the running block."""
        return self.state.granted - self.state.fuel

    def instructions_through(self, begun: int) -> int:
        running = self.state.current.count
        return self.instructions - running + min(begun, running)

    def call_stack(self, pc: int, most: int | None = None) -> list[Frame]:
        callers = self.strand.call_stack.callers(self.state.top) if self.strand else ()
        return [self.images.frame_at(at, self.memory) for at in (pc, *islice(callers, most))]

    def evaluate(self, value: Value) -> int:
        if isinstance(value, int):
            return value
        if isinstance(value, Arg):
            return self.cpu.get(value.register)
        assert isinstance(value, Binary)
        left, right = self.evaluate(value.left), self.evaluate(value.right)
        if value.symbol == "load":
            data = self.memory.peek(left & self.state.address_mask, right // 8)
            return int.from_bytes(data, "little")
        if value.symbol == "<<":
            return left << right & WORD_MASK
        return int(OPERATORS[value.symbol](left, right))

    def decode(self, first: int, last: int) -> Iterator[tuple[int, bytes, NativeOperation]]:
        """Guest memory from `first`, at least through an instruction that starts at `last`."""
        return self.isa.decode(self.memory.peek(first, last - first + LONGEST_INSTRUCTION), first)

    def operation_at(self, pc: int) -> NativeOperation:
        return next(self.decode(pc, pc))[2]

    def call_hook(self, function: Callable[..., object], *arguments: int | State) -> None:
        call(entry(function), *(a if isinstance(a, int) else address_of(a) for a in arguments))

    def add_hook(self, kind: Hook, function: Callable[..., object], at: range | None = None) -> int:
        return self.cpu.add_hook(kind, entry(function), address_of(self.state), at=at)

    def add_trap(self, trap: Trap) -> None:
        hook = on_timer if trap.reads_timer else on_instruction
        address = entry(on_interrupt if trap.hook is Hook.INTERRUPT else hook)
        answer = self.arena.keep(lambda number, _: bool(trap.answer(number)))
        closure = self.arena.store([address_of(self.state), answer])
        self.cpu.add_hook(trap.hook, address, closure, trap.instruction)
