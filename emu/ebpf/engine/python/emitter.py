"""The python tier's back end: a routine becomes a Python function with registers as locals."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from emu.ebpf.engine.emitter import Emitter, Object, Value
from emu.ebpf.engine.plan import Bump
from emu.ebpf.engine.python.layout import Line, lay_out
from emu.ebpf.engine.python.operations import low, spell_alu, spell_test
from emu.ebpf.isa.decoder import REGISTERS
from emu.ebpf.isa.integers import WORD
from emu.ebpf.runtime.cells import PHASE_MASK, Phase
from emu.ebpf.runtime.memory import OFFSET_MASK, SPACE_SHIFT, Space
from emu.instrument.image import Routine
from emu.instrument.storage import Buffer

_PYTHON_FRAMES = 16  # for each of the guest's, at most
_PASSED = ",".join(REGISTERS[:10])
_RETURNED = ",".join((*REGISTERS[:6], "n"))


class _Frames(dict[int, tuple[Any, ...]]):
    """By depth: r10, and the frame as arrays of each width."""

    def __init__(self, stack: Space) -> None:
        self._stack = stack

    def __missing__(self, depth: int) -> tuple[Any, ...]:
        # Tail calls from deep calls can open more frames than Python allows itself by default.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _PYTHON_FRAMES * depth))
        size = self._stack.stride
        frame = self._stack.storage[depth * size : (depth + 1) * size]
        top = self._stack.address(depth) + size
        self[depth] = (top, frame, frame.cast("H"), frame.cast("I"), frame.cast("Q"))
        return self[depth]


class PythonEmitter(Emitter):
    """Writes to `source` and `sites`, and puts what the code refers to in `namespace`.

    That must also hold RUNTIME; the cells as `C`; the memory's views as `V`; `resolve`,
    `unwind`, `patience` and `hand_over`; and `f<pc>` for each routine.
    """

    def __init__(self, namespace: dict[str, Any], budget: int, *, hands_over: bool) -> None:
        self._namespace, self._budget, self._hands_over = namespace, budget, hands_over
        self._names: dict[int, str] = {}
        self._frames: dict[int, _Frames] = {}
        self.source = ""
        self.sites: list[int] = []  # by line, from 0

    def begin(self, routine: Routine, stack: Space, *, keeps_registers: bool) -> None:
        self._routine, self._frame_bytes = routine, stack.stride
        self._frames.setdefault(stack.stride, _Frames(stack))
        self._stretches: dict[int, list[Line]] = {}
        self._indent = self._temporaries = 0
        self.label(-1)

    def end(self) -> None:
        entry_site = self._stretches[-1][0][2]
        head = [
            f"def f{self._routine.pc}({_PASSED},depth,n):",
            " try:",
            f"  r10,S8,S16,S32,S64={self._name(self._frames[self._frame_bytes])}[depth]",
        ]
        body, sites = lay_out(self._stretches, -1, indent=2)
        # A failed access raises by itself, and the line that raised tells the site.
        tail = [" except BaseException as error:", "  unwind(error,locals())", "  raise"]
        self.source = "\n".join((*head, *body, *tail))
        self.sites = [entry_site] * len(head) + sites

    def label(self, label: int, *, sole_entry_from_above: bool = False) -> None:
        self._lines = self._stretches[label] = []
        self._label, self._temporaries = label, 0

    def goto(self, label: int) -> None:
        self._lines.append((self._indent, label, self.site))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        self._line(f"if {condition}:")
        self._indent += 1
        length = len(self._lines)
        yield
        if len(self._lines) == length:
            self._line("pass")
        self._indent -= 1

    def leave(self) -> None:
        self._line(f"return {_RETURNED}")

    def abort(self) -> None:
        self._line("raise Trap")

    def charge(self, instructions: int, *, polls: bool) -> None:
        if polls and self._hands_over:
            offer = f"hand_over({self._routine.pc},{self._label},locals())"
            site = self.site & ~PHASE_MASK | Phase.LEFT  # the other tier accounts for the frame
            self._lines.append((self._indent, f"if n>patience[0] and(t:={offer}):return t", site))
        self._line(f"if(n:=n+{instructions})>{self._budget}:raise Trap")

    def get(self, variable: str) -> Value:
        return variable

    def set(self, variable: str, value: Value) -> None:
        self._lines.append((self._indent, f"{variable}={value}", self.site))

    def hold(self, value: Value) -> Value:
        if value.isdigit():
            return value
        self._temporaries += 1
        self.set(name := f"t{self._temporaries}", value)
        return name

    def alu(self, op: str, bits: int, left: Value, right: Value) -> Value:
        return spell_alu(op, bits, left, right)

    def test(self, op: str, bits: int, left: Value, right: Value) -> Value:
        return spell_test(op, bits, left, right)

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return f"({then} if {condition} else {otherwise})"

    def cell(self, index: int, plus: Value = "0") -> Value:
        return f"C[{index}]" if plus == "0" else f"C[{index}+{plus}]"

    def set_cell(self, index: int, value: Value, plus: Value = "0") -> None:
        self.set(self.cell(index, plus), value)

    def load(self, register: str, offset: int, bits: int, *, for_update: bool = False) -> Value:
        if slot := _stack_slot(register, offset, bits, self._frame_bytes):
            return slot
        view, position = _locate(register, offset)
        return f"{view}[{position}]" if bits == 8 else f"load{bits}({view},{position})[0]"

    def store(self, register: str, offset: int, bits: int, value: Value) -> None:
        view, position = _locate(register, offset)
        if slot := _stack_slot(register, offset, bits, self._frame_bytes):
            self.set(slot, low(value, bits))
        elif bits == 8:
            self.set(f"{view}[{position}]", low(value, bits))
        else:
            self._line(f"store{bits}({view},{position},{low(value, bits)})")

    def bump(self, bump: Bump) -> None:
        self._line(f"{self._name(bump.cells)}[{bump.position}]+={bump.amount}")

    def record(self, buffer: Buffer, row: Sequence[Value]) -> None:
        self._line(f"{self._name(buffer)}.append({','.join(row)})")

    def call_host(self, function: Callable[..., object], args: Sequence[Value | Object]) -> None:
        self._line(self._call(function, args))

    def ask_host(self, function: Callable[..., int], args: Sequence[Value | Object]) -> Value:
        return self.hold(f"{self._call(function, args)}&{WORD}")

    def resolve(self, pc: Value) -> Value:
        return self.hold(f"resolve({pc})")

    def call_routine(self, callee: Routine | Value, depth: Value) -> None:
        function = f"f{callee.pc}" if isinstance(callee, Routine) else callee
        self.set(_RETURNED, f"{function}({_PASSED},{depth},n)")

    def _call(self, function: object, args: Sequence[Value | Object]) -> str:
        spelled = [self._name(arg.value) if isinstance(arg, Object) else arg for arg in args]
        return f"{self._name(function)}({','.join(spelled)})"

    def _name(self, value: object) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = name = f"k{len(self._names)}"
            self._namespace[name] = value
        return self._names[id(value)]

    def _line(self, text: str) -> None:
        self._lines.append((self._indent, text, self.site))


def _stack_slot(register: str, offset: int, bits: int, frame_bytes: int) -> str | None:
    """An aligned slot of the routine's own frame needs no check."""
    size = bits // 8
    if register == "r10" and -frame_bytes <= offset <= -size and not offset % size:
        return f"S{bits}[{(frame_bytes + offset) // size}]"
    return None


def _locate(register: str, offset: int) -> tuple[str, str]:
    """The object and the position in it. The address is not wrapped: no object lies near 0."""
    if not offset:
        return f"V[{register}>>{SPACE_SHIFT}]", f"{register}&{OFFSET_MASK}"
    return f"V[(a:={register}{offset:+})>>{SPACE_SHIFT}]", f"a&{OFFSET_MASK}"
