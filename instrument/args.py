"""What a probe can ask for, and the conditions that can be built from it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar

from emu.errors import ToolError
from emu.jit import Array, Record, array, compiled, u64

WORD_MASK = (1 << 64) - 1

# Arithmetic is unsigned and wraps at 64 bits; a comparison gives 0 or 1.
COMPARISONS: dict[str, Callable[[int, int], int]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
OPERATORS: dict[str, Callable[[int, int], int]] = {
    **COMPARISONS,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "+": lambda left, right: (left + right) & WORD_MASK,
    "-": lambda left, right: (left - right) & WORD_MASK,
    ">>": lambda left, right: left >> (right & 63),
}


class ArgKind(Enum):
    PC = auto()
    REGISTER = auto()
    MEM_ADDRESS = auto()
    MEM_SIZE = auto()
    MEM_IS_WRITE = auto()
    MEM_VALUE = auto()
    MEM_BYTES = auto()
    BRANCH_TAKEN = auto()
    BRANCH_TARGET = auto()
    FUNCTION_ARG = auto()
    RETURN_VALUE = auto()
    SYSCALL_NUMBER = auto()
    THREAD_ID = auto()
    PROCESS_ID = auto()
    CONTEXT = auto()
    TRANSFERS = auto()
    COUNTER = auto()
    ACTIVE_MASK = auto()
    LANE = auto()
    SIMD_GROUP = auto()
    THREADGROUP = auto()
    GRID_INDEX = auto()
    # For emu's own analyses, at a routine's entry or exit, where `Architecture.counts_blocks`.
    CLOCK = auto()  # the process's instructions so far
    PREVIOUS_PC = auto()
    ENTRY_SP = auto()

    __hash__ = object.__hash__  # Enum's own is Python code


MEMORY_KINDS = frozenset(
    {
        ArgKind.MEM_ADDRESS,
        ArgKind.MEM_SIZE,
        ArgKind.MEM_IS_WRITE,
        ArgKind.MEM_VALUE,
        ArgKind.MEM_BYTES,
    }
)

LANE_KINDS = frozenset(
    {ArgKind.ACTIVE_MASK, ArgKind.LANE, ArgKind.SIMD_GROUP, ArgKind.THREADGROUP, ArgKind.GRID_INDEX}
)
NEEDS_NO_VALUES = frozenset(
    {ArgKind.PC, ArgKind.BRANCH_TAKEN, ArgKind.BRANCH_TARGET, ArgKind.COUNTER}
)


def _combining(symbol: str) -> Callable[[Expression, Expression | int], Binary]:
    def combine(left: Expression, right: Expression | int) -> Binary:
        if not isinstance(right, Expression | int):
            raise ToolError(
                f"a condition works on Args, live counters and integers, not on {right!r}"
            )
        return Binary(symbol, left, right if isinstance(right, Expression) else right & WORD_MASK)

    return combine


class Expression:
    """A value known only at run time. Its operators build conditions, so compare by `kind`."""

    __eq__ = _combining("==")  # type: ignore[assignment]
    __ne__ = _combining("!=")  # type: ignore[assignment]
    __lt__ = _combining("<")
    __le__ = _combining("<=")
    __gt__ = _combining(">")
    __ge__ = _combining(">=")
    __and__ = __rand__ = _combining("&")
    __or__ = __ror__ = _combining("|")
    __xor__ = __rxor__ = _combining("^")
    __add__ = __radd__ = _combining("+")
    __sub__ = _combining("-")
    __rshift__ = _combining(">>")
    __hash__ = object.__hash__

    def __invert__(self) -> Binary:
        return Binary("==", self, 0)

    def __bool__(self) -> bool:
        raise ToolError("a condition has no value until the run; combine with &, | and ~")

    def leaves(self) -> Iterator[Arg]:
        raise NotImplementedError

    @cached_property
    def kinds(self) -> frozenset[ArgKind]:
        return frozenset(leaf.kind for leaf in self.leaves())


class Binary(Expression):
    """`left symbol right`, with a symbol from `OPERATORS`."""

    def __init__(self, symbol: str, left: Expression, right: Expression | int) -> None:
        self.symbol, self.left, self.right = symbol, left, right

    def leaves(self) -> Iterator[Arg]:
        yield from self.left.leaves()
        if isinstance(self.right, Expression):
            yield from self.right.leaves()

    def __repr__(self) -> str:
        return f"({self.left!r} {self.symbol} {self.right!r})"


class Arg(Expression):
    """A value that the engine hands to a probe: an unsigned word, unless it `is_object`."""

    PC: ClassVar[Arg]
    MEM_ADDRESS: ClassVar[Arg]
    MEM_SIZE: ClassVar[Arg]
    MEM_IS_WRITE: ClassVar[Arg]
    MEM_VALUE: ClassVar[Arg]
    MEM_BYTES: ClassVar[Arg]
    BRANCH_TAKEN: ClassVar[Arg]
    BRANCH_TARGET: ClassVar[Arg]
    RETURN_VALUE: ClassVar[Arg]
    SYSCALL_NUMBER: ClassVar[Arg]
    THREAD_ID: ClassVar[Arg]
    PROCESS_ID: ClassVar[Arg]
    CONTEXT: ClassVar[Arg]
    TRANSFERS: ClassVar[Arg]
    ACTIVE_MASK: ClassVar[Arg]
    LANE: ClassVar[Arg]
    SIMD_GROUP: ClassVar[Arg]
    THREADGROUP: ClassVar[Arg]
    GRID_INDEX: ClassVar[Arg]

    def __init__(self, kind: ArgKind, register: str = "", position: int = 0) -> None:
        self.kind, self.register, self.position = kind, register, position

    @classmethod
    def reg(cls, name: str) -> Arg:
        """The value of a register."""
        return cls(ArgKind.REGISTER, register=str(name).lower())

    @classmethod
    def function_arg(cls, position: int) -> Arg:
        """An argument of the call, counted from 0."""
        return cls(ArgKind.FUNCTION_ARG, position=position)

    @property
    def is_object(self) -> bool:
        """Whether it is more than a word, so that only a Python function can take it."""
        return self.kind in (ArgKind.CONTEXT, ArgKind.TRANSFERS, ArgKind.MEM_BYTES)

    @property
    def field_name(self) -> str:
        """Its name in a record."""
        if self.kind is ArgKind.FUNCTION_ARG:
            return f"arg{self.position}"
        return self.register or self.kind.name.lower()

    def leaves(self) -> Iterator[Arg]:
        yield self

    def __repr__(self) -> str:
        if self.kind is ArgKind.REGISTER:
            return f"Arg.reg({self.register!r})"
        if self.kind is ArgKind.FUNCTION_ARG:
            return f"Arg.function_arg({self.position})"
        return f"Arg.{self.kind.name}"


for _kind in ArgKind:
    if _kind.name in Arg.__annotations__:
        setattr(Arg, _kind.name, Arg(_kind))


class Tally(Record):
    words: Array[u64]

    def __init__(self) -> None:
        self.words = array(u64, 1)

    @compiled
    def add(self, amount: int) -> None:
        self.words[0] = self.words[0] + amount & WORD_MASK

    @compiled
    def read(self) -> int:
        return self.words[0]


class LiveCounter(Arg):
    """A counter that is exact at every probe, and so can be an argument or part of a condition."""

    def __init__(self) -> None:
        super().__init__(ArgKind.COUNTER)
        self.tally = Tally()

    @property
    def value(self) -> int:
        return self.tally.read()

    @value.setter
    def value(self, value: int) -> None:
        self.tally.words[0] = value & WORD_MASK

    def __repr__(self) -> str:
        return f"LiveCounter({self.value})"


def evaluate(value: object, read: Callable[[Arg], object]) -> object:
    """A probe's argument or condition, given a way to `read` each Arg. Constants pass through."""
    if isinstance(value, LiveCounter):
        return value.value
    if isinstance(value, Arg):
        return read(value)
    if isinstance(value, Binary):
        left, right = evaluate(value.left, read), evaluate(value.right, read)
        assert isinstance(left, int) and isinstance(right, int)
        return int(OPERATORS[value.symbol](left, right))
    return value
