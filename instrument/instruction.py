"""What an instruction does, in the same terms on any ISA. `image.Instruction` gives it a place."""

from collections.abc import Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, Literal, NamedTuple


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

    __hash__ = object.__hash__  # Enum's own is Python code


# Looking a member up on an Enum is slow, and these are asked of each instruction.
NEXT, JUMP, BRANCH, CALL = Flow.NEXT, Flow.JUMP, Flow.BRANCH, Flow.CALL


class Operand(NamedTuple):
    """A memory operand's address is `base + index_register * scale + value`."""

    kind: Literal["register", "immediate", "memory", "target", "other"]
    register: str | None = None  # as the text spells it
    value: int = 0
    base: str | None = None
    index_register: str | None = None
    scale: int = 1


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

    @property
    def effects(self) -> tuple[Any, ...]:
        """It starts with these four, which a guest may work out together."""
        return self.reads, self.writes, self.kills, self.clobbers

    def list_operands(self) -> tuple[Operand, ...]:
        """A target's value is left to the instruction, which knows where it stands."""
        return ()
