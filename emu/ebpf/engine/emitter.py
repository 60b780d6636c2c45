"""The few operations that the translator needs from a tier."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from emu.ebpf.engine.plan import Bump
from emu.ebpf.runtime.memory import Space
from emu.instrument.image import Routine
from emu.instrument.storage import Buffer

# Source text for an unsigned 64-bit number, or for a condition. A constant is its decimal digits.
Value = str


class Object(NamedTuple):
    """A Python object that is passed to the host as it is."""

    value: object


class Emitter(ABC):
    """Builds one function for each routine.

    A function takes r0-r9, `depth` and the instruction count `n`, and gives back r0-r5 and `n`.
    These are its variables, with r10 and any other that it sets. Whatever fails aborts the run
    at `site`, which the translator keeps up to date.
    """

    site = 0

    @abstractmethod
    def begin(self, routine: Routine, stack: Space, *, keeps_registers: bool) -> None:
        """Its frame is `stack`'s object at its depth.

        With `keeps_registers`, an abort leaves r0-r9 in the ABANDONED cells.
        """

    @abstractmethod
    def end(self) -> None: ...

    @abstractmethod
    def label(self, label: int, *, sole_entry_from_above: bool = False) -> None:
        """Start a stretch that only `goto` reaches."""

    @abstractmethod
    def goto(self, label: int) -> None: ...

    @abstractmethod
    def when(self, condition: Value) -> AbstractContextManager[None]: ...

    @abstractmethod
    def leave(self) -> None: ...

    @abstractmethod
    def abort(self) -> None: ...

    @abstractmethod
    def charge(self, instructions: int, *, polls: bool) -> None:
        """Add to `n` and abort past the budget. A place that `polls` also heeds Ctrl-C."""

    @abstractmethod
    def get(self, variable: str) -> Value: ...

    @abstractmethod
    def set(self, variable: str, value: Value) -> None: ...

    @abstractmethod
    def hold(self, value: Value) -> Value:
        """Compute `value` now, so that later changes do not touch it."""

    @abstractmethod
    def alu(self, op: str, bits: int, left: Value, right: Value) -> Value:
        """An operation of the instruction table. Those with one operand take `right`."""

    @abstractmethod
    def test(self, op: str, bits: int, left: Value, right: Value) -> Value:
        """A condition of the instruction table."""

    @abstractmethod
    def select(self, condition: Value, then: Value, otherwise: Value) -> Value: ...

    @abstractmethod
    def cell(self, index: int, plus: Value = "0") -> Value: ...

    @abstractmethod
    def set_cell(self, index: int, value: Value, plus: Value = "0") -> None: ...

    @abstractmethod
    def load(self, register: str, offset: int, bits: int, *, for_update: bool = False) -> Value:
        """A checked load. Like `store`, it may be evaluated only where its value is used."""

    @abstractmethod
    def store(self, register: str, offset: int, bits: int, value: Value) -> None: ...

    @abstractmethod
    def bump(self, bump: Bump) -> None: ...

    @abstractmethod
    def record(self, buffer: Buffer, row: Sequence[Value]) -> None: ...

    @abstractmethod
    def call_host(
        self, function: Callable[..., object], args: Sequence[Value | Object]
    ) -> None: ...

    @abstractmethod
    def ask_host(self, function: Callable[..., int], args: Sequence[Value | Object]) -> Value:
        """Call a function for an integer, which wraps to 64 bits."""

    @abstractmethod
    def resolve(self, pc: Value) -> Value:
        """The function of the routine at a pc that is known only at run time."""

    @abstractmethod
    def call_routine(self, callee: Routine | Value, depth: Value) -> None:
        """Pass r0-r9 and `n`, and take back r0-r5 and `n`."""
