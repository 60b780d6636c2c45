"""Bytes to operations, by the instruction table."""

import re
import struct
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from emu.ebpf.isa import helper_numbers
from emu.ebpf.isa.integers import signed
from emu.ebpf.isa.table import (
    FLOWS,
    FORMS,
    FRAME_POINTER,
    INTO_ARENA,
    OUT_OF_ARENA,
    PLACEHOLDER_FIELDS,
    SLOT,
    STACK_ARGUMENTS,
    WIDE_LOAD,
    Form,
    Kind,
)
from emu.instrument.instruction import Flow, Operand, Operation

REGISTERS = tuple(f"r{number}" for number in range(FRAME_POINTER + 1))

_FIELDS = ("dst", "src", "offset", "imm")
_LAYOUT = struct.Struct("<BBhi")
_LOADS = (Kind.LOAD, Kind.ATOMIC, Kind.PACKET_LOAD)
_STORES = (Kind.STORE, Kind.ATOMIC)
_LAST_PSEUDO_KIND = 6
_OPERAND = re.compile(r"\b([rw])({[dsi]}|0\b)( {off})?|{(\w+)}")


class Invalid(Operation):
    """Bytes that are no instruction, and why."""

    mnemonic, flow, known = ".byte", Flow.HALT, False

    def __init__(self, raw: bytes, problem: str) -> None:
        self.text = ".byte " + ", ".join(f"{byte:#04x}" for byte in raw)
        self.problem = problem


class Decoded(Operation):
    """A form with its fields. Text and effects are worked out when they are first wanted."""

    def __init__(self, form: Form, dst: int, src: int, offset: int, imm: int) -> None:
        self.form, self.dst, self.src, self.offset, self.imm = form, dst, src, offset, imm
        kind = form.kind
        self.mnemonic, self.flow = form.mnemonic, FLOWS.get(kind, Flow.NEXT)
        self.is_load, self.is_store = kind in _LOADS, kind in _STORES
        self.arguments = 0  # of a helper or kfunc
        if kind is Kind.HELPER:
            self.arguments = 5 if form.op else helper_numbers.signature(imm).arguments
            if not form.op and imm == helper_numbers.TAIL_CALL:
                self.flow = Flow.TAIL_CALL

    @cached_property
    def text(self) -> str:  # type: ignore[override]
        return self.spell(self.form.syntax)

    @cached_property
    def reads(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._registers(self.form.reads) + REGISTERS[1 : 1 + self.arguments]

    @cached_property
    def writes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._registers(self.form.writes)

    @cached_property
    def kills(self) -> tuple[str, ...]:  # type: ignore[override]
        # A 32-bit write clears the upper half too. An indirect call may enter guest code instead.
        return () if self.form.kind is Kind.INDIRECT_CALL else self.writes

    @cached_property
    def clobbers(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._registers(self.form.clobbers)

    @property
    def distance(self) -> int:
        """Of a jump or local call, in bytes from the instruction itself."""
        return SLOT * (1 + (self.offset if "{jump}" in self.form.syntax else self.imm))

    def list_operands(self) -> tuple[Operand, ...]:
        found: list[Operand] = []
        for width, register, is_address, number in _OPERAND.findall(self.form.syntax):
            name = width + self.spell(register)
            if is_address:
                found.append(Operand("memory", value=self.offset, base=name))
            elif name:
                found.append(Operand("register", name))
            elif number in ("jump", "far") or self.flow is Flow.CALL:
                found.append(Operand("target"))
            else:
                found.append(Operand("immediate", value=int(self.spell(f"{{{number}}}"), 16)))
        return tuple(found)

    def spell(self, syntax: str) -> str:
        """A form's syntax with this instruction's operands in it."""
        pattern, spellers = _compile_syntax(syntax)
        return pattern % tuple([speller(self) for speller in spellers])

    def _registers(self, letters: str) -> tuple[str, ...]:
        numbers = {"d": self.dst, "s": self.src, "i": self.imm}
        return tuple(dict.fromkeys(f"r{numbers.get(letter, letter)}" for letter in letters))


_SPELLERS: dict[str, Callable[[Decoded], object]] = {
    "d": lambda op: op.dst,
    "s": lambda op: op.src,
    "i": lambda op: op.imm,
    "imm": lambda op: hex(op.imm),
    "off": lambda op: f"- {-op.offset:#x}" if op.offset < 0 else f"+ {op.offset:#x}",
    "jump": lambda op: f"{op.offset:+#x}",
    "far": lambda op: f"{op.imm:+#x}",
    "n": lambda op: hex(op.offset),
    "kind": lambda op: hex(op.src),
    "wide": lambda op: hex(signed(op.imm)),
    "low": lambda op: hex(op.imm & 0xFFFFFFFF),
    "high": lambda op: hex(op.imm >> 32),
    "to": lambda op: hex(op.imm >> 16 & 0xFFFF),
    "from": lambda op: hex(op.imm & 0xFFFF),
}


@cache
def _compile_syntax(syntax: str) -> tuple[str, list[Callable[[Decoded], object]]]:
    pieces = re.split(r"{(\w+)}", syntax.replace("%", "%%"))
    return "%s".join(pieces[::2]), [_SPELLERS[name] for name in pieces[1::2]]


class _Candidate(NamedTuple):
    form: Form
    required: tuple[tuple[int, int], ...]  # the position and value of each field that is no operand


@cache
def _candidates(opcode: int) -> list[_Candidate]:
    found = []
    for form in FORMS:
        if form.opcode == opcode:
            names = re.findall(r"{(\w+)}", form.exact or form.syntax)
            operands = {PLACEHOLDER_FIELDS[name] for name in names}
            required = [
                (n, form.fixed.get(f, 0)) for n, f in enumerate(_FIELDS) if f not in operands
            ]
            found.append(_Candidate(form, tuple(required)))
    return found


@lru_cache(maxsize=1 << 16)
def decode(raw: bytes) -> Decoded | Invalid:
    """One little-endian instruction: 8 bytes, or 16 for a wide load."""
    if len(raw) != (2 * SLOT if raw[0] == WIDE_LOAD else SLOT):
        return Invalid(raw, "the instruction is cut short or malformed")
    opcode, registers, offset, imm = _LAYOUT.unpack_from(raw)
    if opcode == WIDE_LOAD:
        imm = int.from_bytes(raw[4:8] + raw[12:], "little")
    fields = (registers & 15, registers >> 4, offset, imm)
    problem = f"opcode {opcode:#04x} is not defined"
    for form, required in _candidates(opcode):
        for position, value in required:
            if fields[position] != value:
                problem = f"opcode {opcode:#04x} cannot have {_FIELDS[position]} {fields[position]}"
                break
        else:
            if problem := _operand_problem(form, fields):
                break
            return Decoded(form, *fields)
    return Invalid(raw, problem)


def _operand_problem(form: Form, fields: tuple[int, int, int, int]) -> str:
    dst, src, offset, imm = fields
    if form.kind is Kind.ARGUMENT:
        dst, src, distance = (dst, 0, offset) if form.writes else (0, src, -offset)
        if distance not in range(8, 8 * STACK_ARGUMENTS + 1, 8):
            return f"no argument lies at r11{offset:+}"
    if form.opcode == WIDE_LOAD and src > _LAST_PSEUDO_KIND:
        return f"a wide load cannot have src {src}"
    if form.kind is Kind.ARENA_CAST and imm not in (INTO_ARENA, OUT_OF_ARENA):
        return f"opcode {form.opcode:#04x} cannot have offset 1"
    number = imm if "i" in form.reads else max(dst, src)
    return "" if 0 <= number <= FRAME_POINTER else f"there is no register r{number}"


def instruction_size(code: bytes, offset: int, end: int) -> int:
    """A wide load takes two slots, provided that its second is there and well formed."""
    wide = code[offset] == WIDE_LOAD and offset + 2 * SLOT <= end
    if wide and not any(code[offset + SLOT : offset + SLOT + 4]):
        return 2 * SLOT
    return min(SLOT, end - offset)


def to_little_endian(raw: bytes) -> bytes:
    """A big-endian instruction swaps its register nibbles as well as its numbers."""
    if len(raw) % SLOT:
        return raw
    return b"".join(
        _LAYOUT.pack(opcode, registers >> 4 | registers << 4 & 0xFF, offset, imm)
        for opcode, registers, offset, imm in struct.iter_unpack(">BBhi", raw)
    )
