"""AArch64 instructions: flow from their bits, and text and register effects from capstone 6."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any

from emu.errors import Fault
from emu.instrument.args import WORD_MASK, Arg
from emu.instrument.instruction import Flow, Operand
from emu.native.arch import faults
from emu.native.arch.aarch64.accesses import accesses, field, general, signed_field
from emu.native.arch.isa import (
    CALLS,
    JUMPS_INDIRECTLY,
    RETURNS,
    Access,
    Effects,
    NativeOperation,
    Value,
)

SYSCALL = Effects(("x8", "x0", "x1", "x2", "x3", "x4", "x5"), ("x0",), ("x0",))

_B_COND, _CBZ, _TBZ = 0x54000000, 0x34000000, 0x36000000
# Mask, pattern, flow, block kind, and the first bit and width of the distance to the target.
_JUMPS = (
    (0xFC000000, 0x14000000, Flow.JUMP, 0, (0, 26)),
    (0xFC000000, 0x94000000, Flow.CALL, CALLS, (0, 26)),
    (0xFF000000, _B_COND, Flow.BRANCH, 0, (5, 19)),
    (0x7E000000, _CBZ, Flow.BRANCH, 0, (5, 19)),
    (0x7E000000, _TBZ, Flow.BRANCH, 0, (5, 14)),
    (0xFEFF0000, 0xD61F0000, Flow.JUMP, JUMPS_INDIRECTLY, None),
    (0xFEFF0000, 0xD63F0000, Flow.CALL, CALLS, None),
    (0xFFFF0000, 0xD65F0000, Flow.RETURN, RETURNS, None),
    (0xFFE0001F, 0xD4000001, Flow.SYSCALL, 0, None),
)
_ADD_TO_SP = 0x9100001F  # of an immediate, as in `mov sp, x0`
_WAIT_FOR_INTERRUPT = 0xD503207F
_HALF_PRECISION = partial(faults.unsupported, "half-precision vector arithmetic")
_SELECTS = {"csel", "csinc", "csinv", "csneg", "cinc", "cinv", "cneg", "fcsel"}


def scan(code: bytes, pc: int) -> tuple[int, int, int] | None:
    words = struct.unpack(f"<{len(code) // 4}I", code)
    if pc % 4 or any(map(_refusal, words)):
        return None
    return len(words), _jump(words[-1])[1], pc + len(code) - 4


def decode(code: bytes, pc: int) -> Iterator[tuple[int, bytes, NativeOperation]]:
    for at in range(0, len(code), 4):
        yield pc + at, code[at : at + 4], AArch64Operation(code[at : at + 4], pc + at)


def hazards(code: bytes) -> Iterator[int]:
    words = struct.unpack_from(f"<{len(code) // 4}I", code)
    return (4 * n for n, word in enumerate(words) if _is_half_precision_vector(word))


def _is_half_precision_vector(word: int) -> bool:
    return word & 0x9F60C400 == 0x0E400400 or word & 0x8F7E0C00 == 0x0E780800


def _jump(word: int) -> tuple[Flow, int, int | None]:
    if word & 0x1C000000 == 0x14000000:
        for mask, pattern, flow, kind, distance in _JUMPS:
            if word & mask == pattern:
                return flow, kind, 4 * signed_field(word, *distance) if distance else None
    return Flow.NEXT, 0, None


def _refusal(word: int) -> Callable[[str], Fault] | None:
    """Unicorn runs the guest with the kernel's rights, so emu draws the line itself."""
    if word >> 16 == 0:
        return faults.illegal
    if _is_half_precision_vector(word):
        return _HALF_PRECISION
    if word >> 24 == 0xD4 and word & 0xFFE0001F != 0xD4000001:
        return faults.breakpoint_trap if word >> 21 == 0x6A1 else faults.privileged
    if word >> 22 == 0x354:  # system instructions; op1 is 3 for those that user code may run
        identifies = word & 0xFFFFF000 == 0xD5380000  # Linux answers reads of the ID registers
        converts_flags = word in (0xD500401F, 0xD500403F, 0xD500405F)
        if word == _WAIT_FOR_INTERRUPT or not (
            field(word, 16, 3) == 3 or identifies or converts_flags
        ):
            return faults.privileged
    return faults.privileged if word >> 23 == 0x1AD else None  # eret and drps


class AArch64Operation(NativeOperation):
    def __init__(self, raw: bytes, pc: int) -> None:
        self._raw, self._pc, self._word = raw, pc, int.from_bytes(raw, "little")
        self.refusal = faults.illegal if pc % 4 else _refusal(self._word)
        self.flow, self.kind, distance = _jump(self._word)
        if distance is not None:
            self.target = pc + distance & WORD_MASK
        if self.refusal in (faults.illegal, faults.breakpoint_trap):
            self.flow = Flow.HALT
        if self._word & 0xFF80001F == _ADD_TO_SP and field(self._word, 5, 5) not in (29, 31):
            self.loads_stack_pointer = True

    @cached_property
    def _spelling(self) -> tuple[str, str] | None:
        found = next(_capstone(False).disasm_lite(self._raw, self._pc), None)
        return found and (found[2], found[3])

    @property
    def known(self) -> bool:  # type: ignore[override]
        return self._spelling is not None

    @property
    def mnemonic(self) -> str:  # type: ignore[override]
        return self._spelling[0] if self._spelling else ".inst"

    @property
    def text(self) -> str:  # type: ignore[override]
        return " ".join(self._spelling or (".inst", f"{self._word:#010x}")).strip()

    def list_operands(self) -> tuple[Operand, ...]:
        ins = next(_capstone(True).disasm(self._raw, self._pc), None)
        found = [_operand(ins, operand) for operand in ins.operands] if ins else []
        return (*found[:-1], Operand("target")) if self.target is not None else tuple(found)

    @property
    def effects(self) -> Effects:
        return SYSCALL if self.flow is Flow.SYSCALL else _register_effects(self._raw)

    @cached_property
    def accesses(self) -> Sequence[Access]:
        return accesses(self._word, self._pc)

    @property
    def taken(self) -> Value:
        word = self._word
        if self.flow is not Flow.BRANCH:
            return 1
        if word & 0xFF000000 == _B_COND:
            n, z, c, v = (Arg.reg("nzcv") >> bit & 1 for bit in (31, 30, 29, 28))
            conditions = (z, c, n, v, c & (z ^ 1), n == v, (n == v) & (z ^ 1))
            index, negated = divmod(word & 15, 2)
            return conditions[index] ^ negated if index < len(conditions) else 1
        if word & 0x7E000000 == _TBZ:
            mask = 1 << (word >> 31 << 5 | field(word, 19, 5))
        else:
            mask = WORD_MASK if word >> 31 else 0xFFFFFFFF
        return (general(word & 31) & mask == 0) ^ field(word, 24, 1)

    @property
    def destination(self) -> Value:
        if self.target is not None:
            return self.target
        signed_return = self.flow is Flow.RETURN and field(self._word, 11, 1)
        return general(30 if signed_return else field(self._word, 5, 5))


@cache
def _capstone(detail: bool) -> Any:
    import capstone

    decoder = capstone.Cs(capstone.CS_ARCH_AARCH64, capstone.CS_MODE_LITTLE_ENDIAN)
    decoder.detail = detail
    return decoder


@cache
def _register_effects(raw: bytes) -> Effects:
    ins = next(_capstone(True).disasm(raw, 0), None)
    if ins is None:
        return Effects()
    read, written = (_storage(map(ins.reg_name, numbers)) for numbers in ins.regs_access())
    name, operands = ins.mnemonic, ins.op_str
    named = _storage(re.findall(r"\b(?:[xw]\d+|sp)\b", operands))
    if name.startswith("cas"):  # capstone has it write its base, and not the value it compares
        written = _storage(operands.split(", ")[: 2 if name.startswith("casp") else 1])
        read = named
    elif name in ("mrs", "msr"):
        system = _storage(re.findall("nzcv|tpidr_el0|fpcr|fpsr", operands.lower()))
        read, written = (system, named) if name == "mrs" else (named, system)
    partial = name in ("movk", "bfi", "bfxil", "bfc", "bfm")
    kills = () if partial else tuple(r for r in written if r[0] != "v" or r not in read)
    return Effects(read, written, kills, is_predicated=name in _SELECTS)


def _operand(ins: Any, operand: Any) -> Operand:
    import capstone

    if operand.type == capstone.CS_OP_REG:
        return Operand("register", ins.reg_name(operand.reg))
    if operand.type == capstone.CS_OP_IMM:
        return Operand("immediate", value=operand.imm)
    if operand.type != capstone.CS_OP_MEM:
        return Operand("other")
    place = operand.mem
    base, index = (ins.reg_name(number) if number else None for number in (place.base, place.index))
    if ins.post_index:  # the offset is added afterwards
        return Operand("memory", base=base)
    return Operand("memory", None, place.disp, base, index, 1 << operand.shift.value)


def _storage(names: Iterable[str]) -> tuple[str, ...]:
    found = []
    for name in names:
        if name[1:].isdigit() and name[0] in "xwbhsdqvz":
            found.append(("x" if name[0] in "xw" else "v") + name[1:])
        elif name not in ("xzr", "wzr"):
            found.append({"wsp": "sp", "fp": "x29", "lr": "x30"}.get(name, name))
    return tuple(dict.fromkeys(found))
