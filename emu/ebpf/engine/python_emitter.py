"""The python tier's back end: a routine becomes a Python function with registers as locals."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from emu.ebpf.cells import FRAME_BYTES, Trap
from emu.ebpf.decoder import REGISTERS, WORD
from emu.ebpf.engine.emitter import Emitter, Object, Value
from emu.ebpf.engine.plan import Bump
from emu.ebpf.engine.python_layout import Line, lay_out
from emu.ebpf.memory import OFFSET_MASK, SPACE_SHIFT
from emu.instrument.image import Routine
from emu.instrument.storage import Buffer

_PASSED = ",".join(REGISTERS[:10])
_RETURNED = ",".join((*REGISTERS[:6], "n"))
_FORMATS = {8: "<B", 16: "<H", 32: "<I", 64: "<Q"}
_WRAPPING = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}


def _signed(value: int, bits: int) -> int:
    sign = 1 << bits - 1
    return (value & 2 * sign - 1 ^ sign) - sign


def _sdiv(left: int, right: int, bits: int) -> int:
    """Towards zero, where Python's operators round down."""
    left, right = _signed(left, bits), _signed(right, bits)
    quotient = abs(left) // abs(right) if right else 0
    return (quotient if (left < 0) == (right < 0) else -quotient) & (1 << bits) - 1


def _smod(left: int, right: int, bits: int) -> int:
    return (left - _sdiv(left, right, bits) * right) & (1 << bits) - 1


def _divide(left: int, right: int) -> int:
    return left // right if right else 0


def _modulo(left: int, right: int) -> int:
    return left % right if right else left


def _swap(value: int, size: int) -> int:
    return int.from_bytes(value.to_bytes(size, "little"), "big")


RUNTIME: dict[str, Any] = {
    "Trap": Trap,
    "sdiv": _sdiv,
    "smod": _smod,
    "div": _divide,
    "mod": _modulo,
    "swap": _swap,
    **{f"load{bits}": struct.Struct(code).unpack_from for bits, code in _FORMATS.items()},
    **{f"store{bits}": struct.Struct(code).pack_into for bits, code in _FORMATS.items()},
}


def _low(value: Value, bits: int) -> Value:
    mask = (1 << bits) - 1
    if value.isdigit():
        return str(int(value) & mask)
    return value if bits == 64 else f"({value}&{mask})"


def _as_signed(value: Value, bits: int) -> Value:
    sign = 1 << bits - 1
    return f"(({_low(value, bits)}^{sign})-{sign})"


class PythonEmitter(Emitter):
    """Writes to `source` and `sites`, and puts what the code refers to in `namespace`.

    That must also hold RUNTIME; the cells as `C`; the memory's views as `V`; `frames`, `resolve`
    and `unwind`; and `f<pc>` for each routine.
    """

    def __init__(self, namespace: dict[str, Any], budget: int) -> None:
        self._namespace, self._budget = namespace, budget
        self._names: dict[int, str] = {}
        self.source = ""
        self.sites: list[int] = []  # by line, from 0

    def begin(self, routine: Routine, *, keeps_registers: bool) -> None:
        self._routine = routine
        self._stretches: dict[int, list[Line]] = {}
        self._indent = self._temporaries = 0
        self.label(-1)

    def end(self) -> None:
        entry_site = self._stretches[-1][0][2]
        head = [
            f"def f{self._routine.pc}({_PASSED},depth,n):",
            " try:",
            "  r10,S8,S16,S32,S64=frames[depth]",
        ]
        body, sites = lay_out(self._stretches, -1, indent=2)
        # A failed access raises by itself, and the line that raised tells the site.
        tail = [" except BaseException as error:", "  unwind(error,locals())", "  raise"]
        self.source = "\n".join((*head, *body, *tail))
        self.sites = [entry_site] * len(head) + sites

    def label(self, label: int, *, sole_entry_from_above: bool = False) -> None:
        self._lines = self._stretches[label] = []
        self._temporaries = 0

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
        mask = (1 << bits) - 1
        if op == "mov":
            return _low(right, bits)
        if op in _WRAPPING:
            if right.isdigit():
                right = str(_signed(int(right), bits))  # small integers are quicker
            return f"({left}{_WRAPPING[op]}{right}&{mask})"
        if op in _BITWISE:
            if op == "and" and right.isdigit():
                return f"({left}&{_low(right, bits)})"
            return _low(f"({left}{_BITWISE[op]}{right})", bits)
        if op in ("lsh", "rsh", "arsh"):
            count = str(int(right) % bits) if right.isdigit() else f"({right}&{bits - 1})"
            if op == "rsh":
                return f"({_low(left, bits)}>>{count})"
            shifted = f"{left}<<{count}" if op == "lsh" else f"{_as_signed(left, bits)}>>{count}"
            return f"({shifted}&{mask})"
        if op in ("div", "mod"):
            left, right = _low(left, bits), _low(right, bits)
            if right.isdigit() and int(right):
                return f"({left}{'//' if op == 'div' else '%'}{right})"
            return f"{op}({left},{right})"
        if op in ("sdiv", "smod"):
            return f"{op}({left},{right},{bits})"
        if op == "neg":
            return f"(-{right}&{mask})"
        if op.startswith("sext"):
            return f"({_as_signed(right, int(op[4:]))}&{mask})"
        if op.startswith("swap"):
            return f"swap({_low(right, int(op[4:]))},{int(op[4:]) // 8})"
        return _low(right, int(op.removeprefix("low")))

    def test(self, op: str, bits: int, left: Value, right: Value) -> Value:
        left, right = _low(left, bits), _low(right, bits)
        if op[0] == "s":  # flipping the sign bit puts signed numbers in unsigned order
            sign = 1 << bits - 1
            return f"({left}^{sign}){op[1:]}({right}^{sign})"
        return f"{left}{op}{right}"

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return f"({then} if {condition} else {otherwise})"

    def cell(self, index: int, plus: Value = "0") -> Value:
        return f"C[{index}]" if plus == "0" else f"C[{index}+{plus}]"

    def set_cell(self, index: int, value: Value, plus: Value = "0") -> None:
        self.set(self.cell(index, plus), value)

    def load(self, register: str, offset: int, bits: int, *, for_update: bool = False) -> Value:
        if slot := _stack_slot(register, offset, bits):
            return slot
        view, position = _locate(register, offset)
        return f"{view}[{position}]" if bits == 8 else f"load{bits}({view},{position})[0]"

    def store(self, register: str, offset: int, bits: int, value: Value) -> None:
        view, position = _locate(register, offset)
        if slot := _stack_slot(register, offset, bits):
            self.set(slot, _low(value, bits))
        elif bits == 8:
            self.set(f"{view}[{position}]", _low(value, bits))
        else:
            self._line(f"store{bits}({view},{position},{_low(value, bits)})")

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


def _stack_slot(register: str, offset: int, bits: int) -> str | None:
    """An aligned slot of the routine's own frame needs no check."""
    size = bits // 8
    if register == "r10" and -FRAME_BYTES <= offset <= -size and not offset % size:
        return f"S{bits}[{(FRAME_BYTES + offset) // size}]"
    return None


def _locate(register: str, offset: int) -> tuple[str, str]:
    """The object and the position in it. The address is not wrapped: no object lies near 0."""
    if not offset:
        return f"V[{register}>>{SPACE_SHIFT}]", f"{register}&{OFFSET_MASK}"
    return f"V[(a:={register}{offset:+})>>{SPACE_SHIFT}]", f"a&{OFFSET_MASK}"
