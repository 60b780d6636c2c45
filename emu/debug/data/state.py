"""A guest that a probe is holding."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from emu.debug.data.stack_writes import StackWrites
from emu.debug.data.values import WORD, Type, Value
from emu.errors import ToolError, UsageError, unknown_name
from emu.instrument.context import Context
from emu.instrument.image import Instruction, SourceLine
from emu.instrument.inspector import Inspector, Scope, Variable

MAX_READ_BYTES = 16 << 20
_SIZES = {"char": 1, "short": 2, "int": 4, "long": 8}


class Position(NamedTuple):
    """Just before an instruction runs."""

    invocation: int
    instructions: int  # that the invocation has run


class StackFrame(NamedTuple):
    """A routine's call, or one that was inlined."""

    function: str
    pc: int
    source: SourceLine | None
    inlined: int  # how many calls that are inlined at `pc` lie further in
    depth: int  # of its routine's call, from 1


class State:
    """Valid until the guest moves. It can only read."""

    writes: Callable[[], StackWrites | None] | None = None  # called only if they are wanted

    def __init__(
        self,
        position: Position,
        ins: Instruction,
        strand: tuple[int, int],
        context: Context,
        inspector: Inspector,
    ) -> None:
        self.position, self.instruction, self.inspector = position, ins, inspector
        self.strand = strand  # a process and thread, or a threadgroup and SIMD group
        self._context = context

    @property
    def depth(self) -> int:
        return self._context.depth

    @property
    def active_mask(self) -> int:
        return self._context.active_mask

    @cached_property
    def frames(self) -> list[StackFrame]:
        """The innermost first."""
        frames, stack = [], self._context.call_stack
        for outward, (routine, pc, source, inlined) in enumerate(stack):
            names = [*(call.name for call in inlined), routine]
            lines = [source, *(call.call for call in inlined)]
            for n, (name, line) in enumerate(zip(names, lines, strict=True)):
                frames.append(StackFrame(name, pc, line, n, len(stack) - outward))
        return frames

    @cached_property
    def registers(self) -> dict[str, int]:
        """A shader's are those of its first active lane, less any that hold nothing yet."""
        lanes = ((name, self.lanes(name)) for name in self._context.register_names)
        first = max((self.active_mask & -self.active_mask).bit_length() - 1, 0)
        return {name: values[first] for name, values in lanes if values}

    def register(self, name: str) -> int:
        if name == "pc":
            return self.instruction.pc
        try:
            return self._context.registers[self._own_name(name)]
        except ToolError as error:
            raise UsageError(str(error)) from None

    def lanes(self, name: str) -> list[int]:
        """A register in each lane; empty if it holds nothing yet."""
        try:
            return self._context.lanes(name)
        except ToolError:
            return []

    def read(self, address: int, size: int) -> bytes:
        if not 0 <= size <= MAX_READ_BYTES:
            raise UsageError(f"memory is read up to {MAX_READ_BYTES >> 20} MiB at a time")
        try:
            if 0 <= address <= address + size < 1 << 64:
                return self._context.read(address, size)
        except ToolError:
            pass
        raise UsageError(f"cannot access memory at address {address:#x}")

    def read_some(self, address: int, size: int) -> bytes:
        """As much as can be read."""
        sizes = range(1, min(size, MAX_READ_BYTES) + 1)
        size = bisect_left(sizes, True, key=lambda size: not self._can_read(address, size))
        return self.read(address, size) if size else b""

    def read_string(self, address: int) -> bytes:
        return (self.read_some(address, 4096) or self.read(address, 1)).partition(b"\0")[0]

    def variables(self, frame: int = 0, named: str | None = None) -> list[Variable]:
        _, pc, _, inlined, depth = self.frames[frame]
        registers = self.registers if depth == self.frames[0].depth else {}
        writer = self._writer if self.writes else None
        return self.inspector.variables(Scope(pc, inlined, depth, registers, writer), named)

    def find(self, name: str, frame: int = 0) -> Value:
        """A variable, or else a register."""
        known = self.variables(frame, name) or self.inspector.globals(self.frames[frame].pc)
        for variable in known:
            if variable.name == name:
                return Value.of(variable, self.read)
        if name in self._context.registers:
            return self.register_value(name)
        if self.instruction.routine.image.architecture.has_threads:
            raise UsageError(f"{name!r} is no register; for a Linux program's variables, use --gdb")
        known = self.variables(frame) + known
        raise UsageError(unknown_name("variable", name, (variable.name for variable in known)))

    def register_value(self, name: str) -> Value:
        number = self.position.invocation if name == "invocation" else self.register(name)
        value = Value.number(WORD, number, self.read)
        value.name = f"${name}"
        own = self._own_name(name)
        value.register = own if own in self._context.registers else None
        return value

    def entry(self, map: str, key: bytes) -> Value:
        found = self.inspector.entry(map, key)
        value = Value.of(found or Variable(map, None, 8), self.read)
        value.entry, value.is_absent = (map, key), found is None
        return value

    def find_type(self, name: str) -> Type:
        words = name.split()
        if sized := re.fullmatch(r"(?:__)?([us])(8|16|32|64)", name):
            return Type(name, int(sized[2]) // 8, signed=sized[1] == "s")
        if name == "void":
            return Type(name, 0, "other")
        if {*words} <= {*_SIZES, "signed", "unsigned"}:
            size = next((size for word, size in _SIZES.items() if word in words and size != 4), 4)
            return Type(name, size, signed="unsigned" not in words)
        if found := self.inspector.find_type(words[-1], self.instruction.pc):
            return Type.of(found)
        raise UsageError(f"no type named {name!r}")

    @cached_property
    def _writes(self) -> StackWrites | None:
        return self.writes() if self.writes else None

    def _writer(self, address: int) -> int | None:
        return self._writes.writer(address) if self._writes else None

    def _can_read(self, address: int, size: int) -> bool:
        try:
            return bool(self.read(address, size))
        except UsageError:
            return False

    def _own_name(self, register: str) -> str:
        stack_pointer = self.instruction.routine.image.architecture.stack_pointer
        return stack_pointer if register == "sp" and stack_pointer else register
