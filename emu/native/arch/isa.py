"""What the engine needs from an instruction set."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from emu.errors import Fault
from emu.instrument.args import WORD_MASK, Arg, Binary, Expression
from emu.instrument.image import Architecture, Instruction
from emu.instrument.instruction import Flow, Operation
from emu.native.arch.cpu import Cpu, Trap
from emu.native.arch.faults import Trapped

LONGEST_INSTRUCTION = 16
CALLS, RETURNS, JUMPS_INDIRECTLY, REPEATS = 1, 2, 4, 8  # how a block ends: bits of its kind

# How to work a number out from the guest's state. Beyond what tools can write, it may use the
# symbols "<<" and "load".
Value = Expression | int


def load(address: Value, size: int = 8) -> Expression:
    """Guest memory; of more than 8 bytes, the first 8."""
    return Binary("load", address, 8 * min(size, 8))  # type: ignore[arg-type]


def shifted(value: Expression, places: int) -> Expression:
    return Binary("<<", value, places) if places else value


def sign_extended(value: Expression, bits: int) -> Expression:
    sign = 1 << bits - 1
    return ((value & (1 << bits) - 1) ^ sign) - sign


def plus(value: Value, offset: int) -> Value:
    if isinstance(value, int):
        return value + offset & WORD_MASK
    return value + offset if offset else value


class Access(NamedTuple):
    address: Value
    size: int
    is_write: bool


class Effects(NamedTuple):
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    kills: tuple[str, ...] = ()
    clobbers: tuple[str, ...] = ()
    is_predicated: bool = False


def _effect(name: str) -> property:
    return property(attrgetter(f"effects.{name}"))


class NativeOperation(Operation, ABC):
    """An operation at one address. All but its flow is worked out on demand."""

    target: int | None = None
    kind = 0  # what it adds to the kind of a block that it ends
    refusal: Callable[[str], Fault] | None = None  # given its text, if it must not run
    refused_when: Expression | None = None  # operands that it must not run with
    # Unicorn gets the flags wrong around some instructions unless they start a block: around
    # these when there is a hook on every instruction, and around the next ones always.
    starts_stepped_block = False
    starts_block = False
    loads_stack_pointer = False  # from anywhere but itself or the frame pointer

    reads, writes = _effect("reads"), _effect("writes")
    kills, clobbers = _effect("kills"), _effect("clobbers")
    is_predicated = _effect("is_predicated")

    @cached_property
    def is_load(self) -> bool:  # type: ignore[override]
        return any(not access.is_write for access in self.accesses)

    @cached_property
    def is_store(self) -> bool:  # type: ignore[override]
        return any(access.is_write for access in self.accesses)

    @property
    @abstractmethod
    def effects(self) -> Effects: ...

    # The rest describe the state just before the instruction runs.

    @property
    @abstractmethod
    def accesses(self) -> Sequence[Access]:
        """Reads first. For a `rep`, those of one turn."""

    @property
    @abstractmethod
    def taken(self) -> Value:
        """1 if it will jump, else 0."""

    @property
    @abstractmethod
    def destination(self) -> Value:
        """Where it jumps, if it does."""

    @property
    def has_turn(self) -> Value:
        """Whether a `rep` will go round."""
        return 1


class NativeInstruction(Instruction):
    __slots__ = ()
    operation: NativeOperation

    def text_with_label(self, label: str) -> str:
        return self.text if self.target is None else f"{self.text.rpartition(' ')[0]} {label}"


class Interruption(NamedTuple):
    """What a signal's frame holds beside the registers."""

    pc: int
    mask: int
    stack: bytes  # the alternate one, as a stack_t
    info: bytes = b""
    address: int = 0  # this and the rest are a fault's
    trap: int = 0
    cause: int = 0


class Isa(ABC):
    architecture: Architecture
    registers: Mapping[str, int]  # unicorn's numbers
    wide_registers: Mapping[str, int] = {}  # the same, for those that only `context.vector` names
    context_registers: Sequence[str]
    views: Mapping[str, Expression]  # readable names for parts of registers
    pc: str
    sp: str
    result: str
    integer_arguments: Sequence[str]
    call_push: int  # bytes that a call puts on the stack
    return_address: Value  # at a routine's entry
    syscall_number: str
    syscall_arguments: Sequence[str]
    syscall_size: int
    thread_pointer: str
    selectors: Mapping[int, int] = {}  # of segments, by unicorn's numbers
    address_mask: int  # the bits of a pointer that a load or store heeds
    red_zone: int  # bytes below the stack pointer that a signal leaves alone
    least_signal_stack: int
    restorer: bytes  # code that returns from a handler, where Linux supplies it
    hardware_capabilities: int
    machine_name: bytes  # as uname gives it

    @abstractmethod
    def new_cpu(self) -> Cpu:
        """In the state that Linux starts a process in."""

    @abstractmethod
    def traps(
        self, cpu: Cpu, system_call: Callable[[], None], clock: Callable[[], int]
    ) -> list[Trap]:
        """Answers to the instructions that leave the CPU. `clock` gives nanoseconds."""

    @abstractmethod
    def push_frame(
        self,
        cpu: Cpu,
        write: Callable[[int, bytes], None],
        top: int,
        saved: Interruption,
        restorer: int,
    ) -> None:
        """Save every register below `top`, and set up a handler's call from `restorer`."""

    @abstractmethod
    def pop_frame(self, cpu: Cpu, read: Callable[[int, int], bytes]) -> Interruption: ...

    @abstractmethod
    def adjust_fault(self, cpu: Cpu, fault: Trapped, pc: int, size: int) -> int:
        """Give a fault of an instruction this ISA's signal, and say where the thread stands."""

    def judge_address(self, cpu: Cpu, fault: Trapped, code: bytes) -> Trapped:
        """The fault of this instruction, which may differ if no page could have its address."""
        return fault

    @abstractmethod
    def scan(self, code: bytes, pc: int) -> tuple[int, int, int] | None:
        """A block's instruction count, kind and last pc, quickly; None if it needs `decode`."""

    @abstractmethod
    def decode(self, code: bytes, pc: int) -> Iterator[tuple[int, bytes, NativeOperation]]:
        """The pc, bytes and operation of each instruction. Every byte belongs to one."""

    @abstractmethod
    def hazards(self, code: bytes) -> Iterator[int]:
        """Offsets of the encodings that unicorn aborts the host on. `decode` refuses them."""

    def outline(self, code: bytes, pc: int) -> tuple[list[int], list[int]]:
        """The pcs of instructions, and of conditional branches."""
        flows = {at: operation.flow for at, _, operation in self.decode(code, pc)}
        return list(flows), [at for at, flow in flows.items() if flow is Flow.BRANCH]

    def repair_flags(self, cpu: Cpu) -> None:  # noqa: B027
        """After a bad access by an instruction that has a hook."""

    def function_argument(self, position: int, entered: bool) -> Value:
        """An integer argument, before a call instruction or once it has `entered` the callee."""
        on_stack = position - len(self.integer_arguments)
        if on_stack < 0:
            return Arg.reg(self.integer_arguments[position])
        return load(Arg.reg(self.sp) + (8 * on_stack + self.call_push * entered))
