"""One static instruction, as tools and analyses see it on any ISA."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from emu.instrument.probes import Probeable

if TYPE_CHECKING:
    from emu.instrument.image import Routine, SourceLine


class Flow(Enum):
    """Where control goes after an instruction. Every kind but NEXT ends a block."""

    NEXT = auto()
    JUMP = auto()
    BRANCH = auto()  # a conditional jump
    CALL = auto()  # into guest code, directly or not
    HELPER = auto()  # a call that the host answers
    TAIL_CALL = auto()  # a helper that, when it succeeds, replaces the routine
    SYSCALL = auto()
    RETURN = auto()
    HALT = auto()  # ends the program, traps, or is not code


_NEVER_CONTINUES = (Flow.JUMP, Flow.RETURN, Flow.HALT)
_CAN_BE_TAKEN = (Flow.JUMP, Flow.BRANCH, Flow.CALL, Flow.TAIL_CALL, Flow.RETURN)


class Operation:
    """What an instruction does, wherever it stands. Equal bytes may share one.

    A guest sets what differs from these defaults, or subclasses it to work fields out on demand.
    A call into guest code declares its own effects alone, since the callee's instructions declare
    theirs; static analyses add the image's `Architecture`.
    """

    mnemonic: str = ""
    text: str = ""
    raw_text: str | None = None  # the decode-level spelling, where that differs from `text`
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    kills: tuple[str, ...] = ()
    clobbers: tuple[str, ...] = ()
    flow: Flow = Flow.NEXT
    is_load: bool = False
    is_store: bool = False
    is_predicated: bool = False  # a select, a conditional move, or work under a lane mask
    known: bool = True
    details: Mapping[str, Any] = MappingProxyType({})  # plain data particular to the ISA

    def __init__(self, **fields: Any) -> None:
        self.__dict__.update(fields)


class Instruction(Probeable):
    """An operation at an address. A direct jump or call has a `target`; a call, a `callee`."""

    __slots__ = ("callee", "operation", "pc", "raw", "routine", "target")

    def __init__(
        self,
        routine: Routine,
        pc: int,
        raw: bytes,
        operation: Operation,
        target: int | None = None,
        callee: str | None = None,
    ) -> None:
        self.routine, self.pc, self.raw, self.operation = routine, pc, raw, operation
        self.target, self.callee = target, callee

    @property
    def size(self) -> int:
        return len(self.raw)

    @property
    def next_pc(self) -> int:
        return self.pc + len(self.raw)

    @property
    def mnemonic(self) -> str:
        return self.operation.mnemonic

    @property
    def text(self) -> str:
        return self.operation.text

    @property
    def raw_text(self) -> str:
        return self.operation.raw_text or self.operation.text

    @property
    def reads(self) -> tuple[str, ...]:
        return self.operation.reads

    @property
    def writes(self) -> tuple[str, ...]:
        return self.operation.writes

    @property
    def kills(self) -> tuple[str, ...]:
        """The part of `writes` that is overwritten wholly and always."""
        return self.operation.kills

    @property
    def clobbers(self) -> tuple[str, ...]:
        """Registers left undefined."""
        return self.operation.clobbers

    @property
    def known(self) -> bool:
        """Whether its effects are established. If not, it may read anything."""
        return self.operation.known

    @property
    def details(self) -> Mapping[str, Any]:
        return self.operation.details

    @property
    def flow(self) -> Flow:
        return self.operation.flow

    @property
    def is_branch(self) -> bool:
        """A jump, conditional or not. Calls and returns are not branches."""
        return self.operation.flow in (Flow.JUMP, Flow.BRANCH)

    @property
    def is_conditional(self) -> bool:
        return self.operation.flow is Flow.BRANCH

    @property
    def is_call(self) -> bool:
        return self.operation.flow in (Flow.CALL, Flow.HELPER, Flow.TAIL_CALL)

    @property
    def is_tail_call(self) -> bool:
        return self.operation.flow is Flow.TAIL_CALL

    @property
    def is_syscall(self) -> bool:
        """A call that the host answers: a system call, a helper or a kfunc."""
        return self.operation.flow in (Flow.SYSCALL, Flow.HELPER, Flow.TAIL_CALL)

    @property
    def is_return(self) -> bool:
        return self.operation.flow is Flow.RETURN

    @property
    def is_load(self) -> bool:
        return self.operation.is_load

    @property
    def is_store(self) -> bool:
        return self.operation.is_store

    @property
    def is_predicated(self) -> bool:
        return self.operation.is_predicated

    @property
    def continues(self) -> bool:
        """Whether control can go on at `next_pc`, at once or when a call returns."""
        return self.operation.flow not in _NEVER_CONTINUES

    @property
    def can_be_taken(self) -> bool:
        """Whether TAKEN_BRANCH can fire on it."""
        return self.operation.flow in _CAN_BE_TAKEN

    @property
    def source(self) -> SourceLine | None:
        return self.routine.image.source_at(self.pc)

    # A guest overrides the rest for listings.

    @property
    def symbol(self) -> str | None:
        """The map, global or other named thing that it refers to."""
        return self.callee

    @property
    def comment(self) -> str:
        """What it does, in a few words."""
        return ""

    @property
    def clean_text(self) -> str:
        """A spelling that the ISA's assembler turns back into the same bytes."""
        return self.text

    def text_with_label(self, label: str) -> str:
        """`clean_text` with `label` in the place of `target`."""
        return self.clean_text

    def __repr__(self) -> str:
        return f"<Instruction {self.pc:#x}: {self.text}>"
