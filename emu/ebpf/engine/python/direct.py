"""A back end that does what it is told instead of writing it down.

Python takes longer to compile a line than this takes to act one out, so it suits the first runs of
a long routine that has no loop.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from emu.ebpf.engine.emitter import Emitter, Object, Value
from emu.ebpf.engine.plan import Bump
from emu.ebpf.engine.python.operations import RUNTIME, spell_alu, spell_test
from emu.ebpf.isa.decoder import REGISTERS
from emu.ebpf.isa.integers import WORD
from emu.ebpf.runtime.cells import Trap
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import OFFSET_MASK, SPACE_SHIFT, Memory, Space
from emu.instrument.image import Routine
from emu.instrument.storage import Buffer

_LOADS = {bits: RUNTIME[f"load{bits}"] for bits in (8, 16, 32, 64)}
_STORES = {bits: RUNTIME[f"store{bits}"] for bits in (8, 16, 32, 64)}


@cache
def _function(spell: Callable[..., str], op: str, bits: int) -> Callable[[int, int], int]:
    function: Callable[[int, int], int] = eval(f"lambda a,b:{spell(op, bits, 'a', 'b')}", RUNTIME)
    return function


class DirectEmitter(Emitter, AbstractContextManager[None]):
    """One call of one routine. After a `goto`, or under a false `when`, it is idle: it ignores
    all that would have an effect, until `label` wakes it."""

    def __init__(
        self, memory: Memory, run: Invocation, variables: dict[str, int], find: Callable[[int], Any]
    ) -> None:
        self._cells, self._views, self._budget = run.cells, memory.views, run.budget
        self.variables, self._find = variables, find
        self.next_label: int | None = None  # None once the routine has returned
        self._idle = self._has_jumped = False
        self._was_idle: list[bool] = []

    def begin(self, routine: Routine, stack: Space, *, keeps_registers: bool) -> None:
        self.variables["r10"] = stack.address(self.variables["depth"]) + stack.stride

    def end(self) -> None:
        pass

    def label(self, label: int, *, sole_entry_from_above: bool = False) -> None:
        self._idle = self._has_jumped = False

    def goto(self, label: int | None) -> None:
        if not self._idle:
            self.next_label, self._idle, self._has_jumped = label, True, True

    def when(self, condition: Value) -> AbstractContextManager[None]:
        self._was_idle.append(self._idle)
        self._idle = self._idle or not condition
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._idle = self._was_idle.pop() or self._has_jumped

    def leave(self) -> None:
        self.goto(None)

    def abort(self) -> None:
        if not self._idle:
            raise Trap

    def charge(self, instructions: int, *, polls: bool) -> None:
        self.variables["n"] += instructions
        if self.variables["n"] > self._budget:
            raise Trap

    def get(self, variable: str) -> Value:
        return str(self.variables[variable])

    def set(self, variable: str, value: Value) -> None:
        if not self._idle:
            self.variables[variable] = int(value)

    def hold(self, value: Value) -> Value:
        return value

    def alu(self, op: str, bits: int, left: Value, right: Value) -> Value:
        return str(_function(spell_alu, op, bits)(int(left), int(right)))

    def test(self, op: str, bits: int, left: Value, right: Value) -> Value:
        return "1" if _function(spell_test, op, bits)(int(left), int(right)) else ""

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return then if condition else otherwise

    def cell(self, index: int, plus: Value = "0") -> Value:
        return str(self._cells[index + int(plus)])

    def set_cell(self, index: int, value: Value, plus: Value = "0") -> None:
        if not self._idle:
            self._cells[index + int(plus)] = int(value)

    def load(self, register: str, offset: int, bits: int, *, for_update: bool = False) -> Value:
        address = self.variables[register] + offset
        return str(_LOADS[bits](self._views[address >> SPACE_SHIFT], address & OFFSET_MASK)[0])

    def store(self, register: str, offset: int, bits: int, value: Value) -> None:
        address, low = self.variables[register] + offset, int(value) & (1 << bits) - 1
        _STORES[bits](self._views[address >> SPACE_SHIFT], address & OFFSET_MASK, low)

    def bump(self, bump: Bump) -> None:
        if not self._idle:
            bump.cells[bump.position] += bump.amount

    def record(self, buffer: Buffer, row: Sequence[Value]) -> None:
        self.call_host(buffer.append, row)

    def call_host(self, function: Callable[..., object], args: Sequence[Value | Object]) -> None:
        if not self._idle:
            function(*map(_argument, args))

    def ask_host(self, function: Callable[..., int], args: Sequence[Value | Object]) -> Value:
        return "0" if self._idle else str(function(*map(_argument, args)) & WORD)

    def resolve(self, pc: Value) -> Value:
        return pc

    def call_routine(self, callee: Routine | Value, depth: Value) -> None:
        if not self._idle:
            variables = self.variables
            function = self._find(callee.pc if isinstance(callee, Routine) else int(callee))
            results = function(*(variables[r] for r in REGISTERS[:10]), int(depth), variables["n"])
            variables.update(zip((*REGISTERS[:6], "n"), results, strict=True))


def _argument(arg: Value | Object) -> object:
    return arg.value if isinstance(arg, Object) else int(arg)
