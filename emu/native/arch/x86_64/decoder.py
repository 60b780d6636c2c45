"""x86-64 instructions, as iced-x86 describes them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from operator import attrgetter
from typing import Any, NamedTuple

import iced_x86 as iced
from iced_x86 import CpuidFeature, FlowControl, Mnemonic, OpAccess, OpKind, Register, RegisterExt

from emu.errors import Fault
from emu.instrument.args import Arg, Expression
from emu.instrument.instruction import BRANCH, NEXT, Flow, Operand
from emu.native.arch import faults
from emu.native.arch.isa import (
    CALLS,
    JUMPS_INDIRECTLY,
    REPEATS,
    RETURNS,
    Access,
    Effects,
    NativeOperation,
    Value,
    load,
    plus,
    shifted,
    sign_extended,
)
from emu.native.arch.x86_64.borrowing import choice

# In the order of iced's bits, with each one's place in rflags.
_FLAG_BITS = {"of": 11, "sf": 7, "zf": 6, "af": 4, "cf": 0, "pf": 2, "df": 10}
FLAGS = {name: Arg.reg("rflags") >> bit & 1 for name, bit in _FLAG_BITS.items()}
SYSCALL = Effects(
    ("rax", "rdi", "rsi", "rdx", "r10", "r8", "r9"), ("rax",), ("rax",), ("rcx", "r11")
)


def _named(namespace: Any, names: str) -> frozenset[Any]:
    return frozenset(getattr(namespace, name) for name in names.split())


_SUPPORTED = _named(
    CpuidFeature,
    "INTEL8086 INTEL186 INTEL286 INTEL386 INTEL486 X64 CMOV CX8 CMPXCHG16B CPUID SYSCALL TSC "
    "RDTSCP FPU FPU287 FPU387 MMX FXSR SSE SSE2 SSE3 SSSE3 SSE4_1 SSE4_2 POPCNT LZCNT BMI1 MOVBE "
    "AES PCLMULQDQ FSGSBASE CLFSH PREFETCHW PAUSE MULTIBYTENOP CET_IBT",
)
_DOES_NOTHING = _named(Mnemonic, "RDSSPD RDSSPQ")  # without a shadow stack
# Unicorn computes these in double precision.
_IMPRECISE = _named(Mnemonic, "F2XM1 FYL2X FYL2XP1 FPTAN FPATAN FSIN FCOS FSINCOS FPREM FPREM1")
_HORIZONTAL = _named(Mnemonic, "PHADDW PHADDD PHADDSW PHSUBW PHSUBD PHSUBSW")
_WRONG_FOR_SOME = _HORIZONTAL | _named(Mnemonic, "PCMPESTRI PCMPESTRM PCMPESTRI64 PCMPESTRM64")
_LOADS = _named(Mnemonic, "MOV LEA XCHG POP")
_FAR = _named(Mnemonic, "RETF IRET IRETD IRETQ LSS LFS LGS")
# Unicorn has none of Linux's descriptor tables.
_ASKS_SYSTEM = _named(Mnemonic, "SGDT SIDT SLDT SMSW STR LAR LSL VERR VERW")
_WRONG_CODES = _named(
    iced.Code,
    "MOV_SREG_RM16 MOV_SREG_R32M16 MOV_SREG_R64M16 POPW_FS POPQ_FS POPW_GS POPQ_GS "
    "ENTERW_IMM16_IMM8",
)
_SAVES_FLAGS_EARLY = _named(Mnemonic, "SYSCALL CPUID RDTSC RDTSCP PUSHF PUSHFQ")
_SHIFTS = _named(Mnemonic, "SHL SAL SHR SAR ROL ROR RCL RCR SHLD SHRD")
_BIT_TESTS = _named(Mnemonic, "BT BTS BTR BTC")
_BIT_TEST_OF_REGISTER = re.compile(rb"\x0f[\xa3\xab\xb3\xba\xbb][\xc0-\xff]")
_PREFIXES = bytes.fromhex("f0f2f3 262e363e6465 6667") + bytes(range(0x40, 0x50))
_STRINGS = {
    OpKind.MEMORY_SEG_RSI: "rsi",
    OpKind.MEMORY_SEG_RDI: "rdi",
    OpKind.MEMORY_ESRDI: "rdi",
}
_IMMEDIATES = {kind for name, kind in vars(OpKind).items() if name.startswith("IMMEDIATE")}
_READS = _named(OpAccess, "READ COND_READ READ_WRITE READ_COND_WRITE")
_WRITES = _named(OpAccess, "WRITE COND_WRITE READ_WRITE READ_COND_WRITE")

_FLOWS = {
    FlowControl.NEXT: (Flow.NEXT, 0),
    FlowControl.UNCONDITIONAL_BRANCH: (Flow.JUMP, 0),
    FlowControl.INDIRECT_BRANCH: (Flow.JUMP, JUMPS_INDIRECTLY),
    FlowControl.CONDITIONAL_BRANCH: (Flow.BRANCH, 0),
    FlowControl.CALL: (Flow.CALL, CALLS),
    FlowControl.INDIRECT_CALL: (Flow.CALL, CALLS),
    FlowControl.RETURN: (Flow.RETURN, RETURNS),
    FlowControl.XBEGIN_XABORT_XEND: (Flow.NEXT, 0),
}


class _Form(NamedTuple):
    """What all instructions with one of iced's codes have in common."""

    flow: Flow
    kind: int = 0
    refusal: Callable[[str], Fault] | None = None
    starts_block: bool = False
    starts_stepped_block: bool = False
    is_wrong_for_some: bool = False


_code, _use = attrgetter("code"), attrgetter("register", "access")
_effects: dict[bytes | int, Effects] = {}  # a direct jump's or call's go by its code alone
_info = iced.InstructionInfoFactory().info


class Decoder:
    """For a processor that `borrows` from the host's, or for unicorn alone."""

    def __init__(self, borrows: bool) -> None:
        self._borrows = borrows
        self._forms: dict[int, _Form] = {}
        self._ordinary: set[int] = set()  # codes that `scan` has no need to look at
        self._anywhere: dict[bytes, X86Operation] = {}  # those that mean the same at any address

    def scan(self, code: bytes, pc: int) -> tuple[int, int, int] | None:
        instructions = list(iced.Decoder(64, code, ip=pc))
        if not self._ordinary.issuperset(map(_code, instructions)):
            for ins in instructions:
                self._form(ins)
                if ins.code not in self._ordinary:
                    return None
        last = instructions[-1]
        kind = REPEATS if _repeats(last) else self._forms[last.code].kind
        return len(instructions), kind, last.ip

    def decode(self, code: bytes, pc: int) -> Iterator[tuple[int, bytes, NativeOperation]]:
        end, anywhere, forms = 0, self._anywhere, self._forms
        for ins in iced.Decoder(64, code, ip=pc):
            at, end = end, end + ins.len
            if not (operation := anywhere.get(raw := code[at:end])):
                operation = X86Operation(ins, raw, forms.get(ins.code) or self._form(ins))
                is_placed = operation.target is not None or ins.is_ip_rel_memory_operand
                if not (is_placed or operation.refusal):
                    anywhere[raw] = operation
            yield pc + at, operation.raw, operation

    def _form(self, ins: iced.Instruction) -> _Form:
        form = self._forms.get(ins.code)
        if form is None:
            form = _unicorns_form(ins)
            if self._borrows and choice.is_borrowed(ins):
                form = _Form(Flow.NEXT)
            elif self._borrows and (ins.mnemonic in _ASKS_SYSTEM or ins.code in _WRONG_CODES):
                form = form._replace(refusal=partial(faults.unsupported, "this instruction"))
            self._forms[ins.code] = form
            if not (form.refusal or form.starts_block or form.is_wrong_for_some):
                self._ordinary.add(ins.code)
        return form


def outline(code: bytes, pc: int) -> tuple[list[int], list[int]]:
    pcs, branches, branch = [], [], FlowControl.CONDITIONAL_BRANCH
    for ins in iced.Decoder(64, code, ip=pc):
        pcs.append(ins.ip)
        if ins.flow_control == branch:
            branches.append(ins.ip)
    return pcs, branches


def stack_bases(code: bytes) -> list[str]:
    """The registers through which the first instruction reaches the stack's segment."""
    accesses = _info(iced.Decoder(64, code).decode()).used_memory()
    stacked = (used.base for used in accesses if used.segment == Register.SS)
    return ["rsp" if base == Register.RSP else "rbp" for base in stacked]


def hazards(code: bytes) -> Iterator[int]:
    """A bit test of a register, with a lock among its prefixes."""
    for test in _BIT_TEST_OF_REGISTER.finditer(code):
        before = code[max(test.start() - 12, 0) : test.start()]
        prefixes = before[len(before.rstrip(_PREFIXES)) :]
        first = test.start() - len(prefixes)
        yield from range(first, first + prefixes.rfind(0xF0) + 1)


def _repeats(ins: iced.Instruction) -> bool:
    return ins.is_string_instruction and (ins.has_rep_prefix or ins.has_repne_prefix)


def _unicorns_form(ins: iced.Instruction) -> _Form:
    flow, kind = _FLOWS.get(ins.flow_control, (Flow.HALT, 0))
    if ins.mnemonic == Mnemonic.SYSCALL:
        flow, kind = Flow.SYSCALL, 0
    elif ins.mnemonic == Mnemonic.HLT:
        flow = Flow.HALT
    wide_exchange = ins.mnemonic in (Mnemonic.CMPXCHG8B, Mnemonic.CMPXCHG16B)
    early, is_wrong = ins.mnemonic in _SAVES_FLAGS_EARLY, ins.mnemonic in _WRONG_FOR_SOME
    is_wrong |= ins.code == iced.Code.RETNQ_IMM16
    return _Form(flow, kind, _refusal(ins), wide_exchange, early, is_wrong)


def _refusal(ins: iced.Instruction) -> Callable[[str], Fault] | None:
    if ins.flow_control == FlowControl.EXCEPTION:
        return faults.illegal
    if ins.mnemonic in (Mnemonic.INT3, Mnemonic.INT1):
        return faults.breakpoint_trap
    if ins.is_privileged:
        return faults.privileged
    if ins.encoding != iced.EncodingKind.LEGACY:
        if not choice.is_borrowed(ins):
            hint = "build the program for -march=x86-64-v3 or lower"
            return partial(faults.unsupported, "this instruction", hint=hint)
        hint = "build the program for -march=x86-64-v2, or run emu on an x86-64-v3 machine"
        return partial(faults.unsupported, "VEX-encoded instructions (AVX, FMA, BMI)", hint=hint)
    if ins.mnemonic in _IMPRECISE:
        return partial(faults.unsupported, "x87 remainders and transcendental functions")
    far = ins.mnemonic in _FAR or ins.is_call_far_indirect or ins.is_jmp_far_indirect
    absent = not _SUPPORTED.issuperset(ins.cpuid_features()) and ins.mnemonic not in _DOES_NOTHING
    if far or absent or ins.mnemonic == Mnemonic.INT:
        return partial(faults.unsupported, "this instruction")
    return None


class X86Operation(NativeOperation):
    _uses: tuple[Any, ...] | None = None

    def __init__(self, ins: iced.Instruction, raw: bytes, form: _Form) -> None:
        self._ins, self.raw = ins, raw
        self.flow, self.kind, self.refusal, self.starts_block, self.starts_stepped_block, _ = form
        if form.is_wrong_for_some:
            self._refuse_wrong_cases()
        if self.flow is not NEXT:
            if ins.op0_kind == OpKind.NEAR_BRANCH64:
                self.target = ins.near_branch_target
        elif _repeats(ins):
            self.kind, self.starts_stepped_block = REPEATS, True
        elif ins.op0_register == Register.RSP and ins.mnemonic in _LOADS:
            source = ins.memory_base if ins.mnemonic == Mnemonic.LEA else ins.op1_register
            self.loads_stack_pointer = source not in (Register.RSP, Register.RBP)

    def _refuse_wrong_cases(self) -> None:
        ins = self._ins
        if ins.mnemonic == Mnemonic.RET:
            if ins.immediate16 >= 0x8000:  # unicorn takes it as negative
                self.refusal = partial(faults.unsupported, "a return that pops 32 KiB or more")
            return
        if ins.mnemonic in _HORIZONTAL:
            if ins.op1_kind == OpKind.REGISTER and ins.op0_register == ins.op1_register:
                self.refusal = partial(faults.unsupported, "a horizontal sum of one register")
            return
        # Unicorn keeps 32 bits of each length, and reads host memory if they are INT_MIN.
        wide = ins.mnemonic in (Mnemonic.PCMPESTRI64, Mnemonic.PCMPESTRM64)
        rax, rdx = (Arg.reg(name) + 0x7FFFFFFF for name in ("rax", "rdx"))
        if not wide:
            rax, rdx = rax & 0xFFFFFFFF, rdx & 0xFFFFFFFF
        self.refused_when = (rax >= 0xFFFFFFFF) | (rdx >= 0xFFFFFFFF)

    @property
    def known(self) -> bool:  # type: ignore[override]
        return not self._ins.is_invalid

    @property
    def mnemonic(self) -> str:  # type: ignore[override]
        return _formatter().format_mnemonic(self._ins, iced.FormatMnemonicOptions.NO_PREFIXES)

    @property
    def text(self) -> str:  # type: ignore[override]
        return _formatter().format(self._ins)

    def list_operands(self) -> tuple[Operand, ...]:
        ins, formatter = self._ins, _formatter()
        shown = range(formatter.operand_count(ins))
        return tuple(_operand(ins, formatter.get_instruction_operand(ins, n)) for n in shown)

    @property
    def effects(self) -> Effects:
        key = self.raw if self.target is None else self._ins.code
        if not (found := _effects.get(key)):
            is_syscall = self.flow is Flow.SYSCALL
            found = _effects[key] = SYSCALL if is_syscall else _register_effects(self._ins)
        return found

    @property
    def is_load(self) -> bool:  # type: ignore[override]
        return not _READS.isdisjoint(self._memory_uses())

    @property
    def is_store(self) -> bool:  # type: ignore[override]
        return not _WRITES.isdisjoint(self._memory_uses())

    def _memory_uses(self) -> tuple[Any, ...]:
        if self._uses is None:
            self._uses = tuple([used.access for used in _info(self._ins).used_memory()])
        return self._uses

    @cached_property
    def accesses(self) -> Sequence[Access]:
        ins, reads, writes = self._ins, [], []
        for used in _info(ins).used_memory():
            size = iced.MemorySizeExt.size(used.memory_size or ins.memory_size)
            address = _address(ins, used, size)
            if used.access in _READS:
                reads.append(Access(address, size, False))
            if used.access in _WRITES:
                writes.append(Access(address, size, True))
        return reads + writes

    @property
    def taken(self) -> Value:
        ins = self._ins
        if self.flow is not BRANCH:
            return 1
        if ins.is_jcx_short:
            return self._counter == 0
        if ins.is_loop:
            return self._counter != 1
        of, sf, zf, _, cf, pf, _ = FLAGS.values()
        index, negated = divmod(ins.condition_code - 1, 2)
        holds = (of, cf, zf, cf | zf, sf, pf, sf ^ of, zf | sf ^ of)[index] ^ negated
        return holds & (self._counter != 1) if ins.is_loopcc else holds

    @property
    def destination(self) -> Value:
        if self.target is not None or self.refusal:
            return self.target or 0
        if self.accesses and not self.accesses[0].is_write:
            return load(self.accesses[0].address)
        return _register_value(self._ins.op0_register)

    @property
    def has_turn(self) -> Value:
        return self._counter != 0

    @property
    def _counter(self) -> Expression:
        narrow = b"\x67" in self.raw[: -1 if self.kind == REPEATS else -2]
        return _register_value(Register.ECX if narrow else Register.RCX)


@cache
def _formatter() -> iced.Formatter:
    formatter = iced.Formatter(iced.FormatterSyntax.INTEL)
    formatter.hex_prefix, formatter.hex_suffix, formatter.uppercase_hex = "0x", "", False
    formatter.space_after_operand_separator = True
    formatter.branch_leading_zeros = formatter.show_branch_size = False
    return formatter


@cache
def _storage(register: Any) -> str | None:
    if RegisterExt.is_segment_register(register):
        return {Register.FS: "fs_base", Register.GS: "gs_base"}.get(register)
    return _formatter().format_register(RegisterExt.full_register(register)).replace("zmm", "xmm")


def _operand(ins: iced.Instruction, number: int | None) -> Operand:
    def name(register: Any) -> str | None:
        return _formatter().format_register(register) if register else None

    if number is None:
        return Operand("other")
    kind = ins.op_kind(number)
    if kind == OpKind.REGISTER:
        return Operand("register", name(ins.op_register(number)))
    if kind == OpKind.NEAR_BRANCH64:
        return Operand("target")
    if kind == OpKind.MEMORY:
        base = None if ins.is_ip_rel_memory_operand else name(ins.memory_base)
        offset = (ins.memory_displacement ^ 1 << 63) - (1 << 63)
        return Operand("memory", None, offset, base, name(ins.memory_index), ins.memory_index_scale)
    if kind in _STRINGS:
        return Operand("memory", base=_STRINGS[kind])
    if kind in _IMMEDIATES:
        return Operand("immediate", value=(ins.immediate(number) ^ 1 << 63) - (1 << 63))
    return Operand("other")


def _register_value(register: Any) -> Expression:
    whole, size = Arg.reg(_storage(register) or ""), RegisterExt.size(register)
    return whole if size >= 8 else whole & (1 << 8 * size) - 1


def _address(ins: iced.Instruction, used: iced.UsedMemory, size: int) -> Value:
    address: Value = used.displacement
    if used.base:
        address = plus(_register_value(used.base), used.displacement)
    if used.index:
        index = _register_value(used.index)
        if used.vsib_size == 4:  # a gather's first element
            index = sign_extended(index, 32)
        address = shifted(index, used.scale.bit_length() - 1) + address
    if ins.mnemonic in _BIT_TESTS and ins.op1_kind == OpKind.REGISTER:  # it may pick another word
        bit = _register_value(ins.op1_register)
        address = (sign_extended(bit >> 3, 8 * size - 3) & -size) + address
    if used.address_size == iced.CodeSize.CODE32:
        address = address & 0xFFFFFFFF
    segment = _storage(used.segment) if used.segment else None
    return Arg.reg(segment) + address if segment else address


def _register_effects(ins: iced.Instruction) -> Effects:
    used = tuple(map(_use, _info(ins).used_registers()))
    predicated = bool(ins.condition_code) and ins.flow_control == FlowControl.NEXT
    predicated = predicated and ins.op_count == 2  # cmov and fcmov, but not set
    count = ins.op_register(ins.op_count - 1) if ins.mnemonic in _SHIFTS else None
    may_keep_flags = count == Register.CL or _repeats(ins)  # with a count of 0
    defined = ins.rflags_written | ins.rflags_cleared | ins.rflags_set
    flags = ins.rflags_read, defined, ins.rflags_undefined
    return _shared_effects(used, flags, predicated, may_keep_flags)


@cache
def _shared_effects(
    used: tuple[tuple[Any, Any], ...], flags: tuple[int, ...], predicated: bool, may_keep: bool
) -> Effects:
    reads, defined, undefined = map(_flags, flags)
    writes, kills = [], []
    for register, access in used:
        if name := _storage(register):
            if access in _READS:
                reads.append(name)
            if access in _WRITES:
                writes.append(name)
                if _overwrites(register, access) and not predicated:
                    kills.append(name)
    if may_keep:
        writes, undefined = writes + defined + undefined, []
    else:
        writes, kills = writes + defined, kills + defined
    lists = (reads, writes, kills, undefined)
    return Effects(*(tuple(dict.fromkeys(names)) for names in lists), is_predicated=predicated)  # type: ignore[misc,arg-type]


def _overwrites(register: Any, access: Any) -> bool:
    if RegisterExt.is_gpr64(register):  # iced names the whole one for a 32-bit write too
        return access in (OpAccess.WRITE, OpAccess.READ_WRITE)
    return RegisterExt.is_vector_register(register) and access == OpAccess.WRITE


def _flags(mask: int) -> list[str]:
    return [name for bit, name in enumerate(_FLAG_BITS) if mask >> bit & 1] if mask else []
