"""The host's code for one borrowed instruction.

A stub is a C function of `env` and of a copy of the operand in memory. It loads the registers
that the instruction uses, runs it on that copy, and stores those that it wrote.
"""

from functools import cache
from typing import Any

import iced_x86 as iced
from iced_x86 import Code, OpAccess, OpKind, Register, RegisterExt

from emu.native.arch.x86_64.borrowing import choice, layout

_R: Any = Register
_SPARE = (_R.RDI, _R.RSI, _R.RAX, _R.RCX, _R.RDX, _R.R8, _R.R9, _R.R10, _R.R11)
_ALL_FLAGS = 0x3F  # as iced numbers them
_MODES, _MASKS, _UNDERFLOW_MASK, _FLUSH_TO_ZERO = 0xFFC0, 0x1F80, 0x800, 0x8000  # of MXCSR
_ROUNDING, _INEXACT_AND_MASKED = 0x6000, 0x1020
_OF_OPERANDS = 7  # exceptions that, if unmasked, come before there is a result
_SCRATCH, _HOST_MXCSR, _RAISED, _UNMASKED = (
    (_R.RSP, -8 * n) for n in range(2, 6)
)  # in the red zone
_IF_NOT_BELOW, _IF_EQUAL, _IF_UNEQUAL = b"\x0f\x83", b"\x0f\x84", b"\x0f\x85"
_EXPONENT_BITS = {4: 8, 8: 11}  # by a number's size
WRITING = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
info_of = iced.InstructionInfoFactory().info


def needs_flags(ins: iced.Instruction) -> bool:
    """It reads them, or may leave some as they were."""
    defined = ins.rflags_written | ins.rflags_cleared | ins.rflags_set
    return bool(ins.rflags_read & _ALL_FLAGS) or (sets_flags(ins) and ~defined & _ALL_FLAGS != 0)


def sets_flags(ins: iced.Instruction) -> bool:
    return bool(ins.rflags_modified & _ALL_FLAGS)


def uses_x87(ins: iced.Instruction) -> bool:
    return choice.is_x87(ins) or choice.is_mmx(ins)


def has_memory(ins: iced.Instruction) -> bool:
    return any(ins.op_kind(n) == OpKind.MEMORY for n in range(ins.op_count))


class Stub:
    def __init__(self, original: iced.Instruction, depth: int | None = None) -> None:
        """With a `depth`, it takes only so many x87 registers, not all of that unit's state."""
        self._depth = depth
        self._ins = ins = original.copy()
        ins.memory_base = ins.memory_index = ins.segment_prefix = _R.NONE
        ins.memory_displacement, ins.memory_displ_size, ins.memory_index_scale = 0, 0, 1
        ins.has_lock_prefix = ins.has_rep_prefix = ins.has_repne_prefix = False
        for n in range(ins.op_count if depth else 0):
            if _R.ST1 < ins.op_register(n) <= _R.ST7:
                ins.set_op_register(n, _R.ST1)
        self._used = [(each.register, each.access) for each in info_of(ins).used_registers()]
        general = {RegisterExt.full_register(r) for r, _ in self._used if RegisterExt.is_gpr(r)}
        spare = [register for register in _SPARE if register not in general]
        self._env, self._operand, self._temporary, self._flags = spare[:4]
        self._general = {register: register for register in sorted(general)}  # guest's to host's
        if _R.RSP in general:
            self._general[_R.RSP] = spare[-1]
            for n in range(ins.op_count):
                if RegisterExt.full_register(register := ins.op_register(n)) == _R.RSP:
                    ins.set_op_register(n, register + spare[-1] - _R.RSP)
        self._kept = [register for register in self._general.values() if register not in _SPARE]
        if has_memory(ins):
            ins.memory_base = self._operand

    def code(self) -> bytes:
        start = [_op("PUSH_R64", register) for register in self._kept]
        if (self._env, self._operand) != (_R.RDI, _R.RSI):
            start += _op("PUSH_R64", _R.RDI), _op("PUSH_R64", _R.RSI)
            start += _op("POP_R64", self._operand), _op("POP_R64", self._env)
        if choice.name_of(self._ins).endswith("MXCSR"):
            middle = self._move_mxcsr()
        elif choice.uses_mxcsr(self._ins):
            middle = self._under_mxcsr(self._run())
        else:
            middle = self._run()
        return b"".join((*start, middle, *self._stores(), self._tidy(), _op("RETNQ")))

    def _run(self) -> bytes:
        ins, env, lines = self._ins, self._env, list[bytes]()
        if needs_flags(ins):
            lines += _op("PUSH_RM64", (env, layout.FLAGS)), _op("POPFQ")
        lines += [_op("MOV_R64_RM64", to, self._place(r)) for r, to in self._general.items()]
        for number, is_wide in self._vectors(written=False).items():
            xmm, ymm, (low, high) = _R.XMM0 + number, _R.YMM0 + number, self._halves(number)
            lines.append(_op("VEX_VMOVDQU_XMM_XMMM128", xmm, low))
            if is_wide:
                lines.append(_op("VEX_VINSERTF128_YMM_YMM_XMMM128_IMM8", ymm, ymm, high, (1,)))
        if self._depth is not None:
            lines += self._on_short_stack(self._depth)
        elif uses_x87(ins):
            image = env, layout.X87_IMAGE
            lines += _op("FRSTOR_M108BYTE", image), _encoded(ins), _op("FNSAVE_M108BYTE", image)
        else:
            lines.append(_encoded(ins))
        if sets_flags(ins):
            lines += _op("PUSHFQ"), _op("POP_R64", self._flags)
        return b"".join(lines)

    def _on_short_stack(self, depth: int) -> list[bytes]:
        """The status that it stores also has the host's old flags, which are slow to clear."""
        slots = [(self._env, layout.X87_IMAGE + 16 * n) for n in range(8)]
        left = depth - self._ins.fpu_stack_increment_info().increment
        guest, word = (self._env, layout.X87_CONTROL), self._temporary - _R.RAX + _R.AX

        def load_if_they_differ(control: object) -> bytes:
            compare = _op("MOV_R16_RM16", word, guest) + _op("CMP_RM16_R16", _SCRATCH, word)
            return compare + _skipping(_IF_EQUAL, _op("FLDCW_M2BYTE", control))

        return [
            _op("FNSTCW_M2BYTE", _SCRATCH),
            load_if_they_differ(guest),
            *(_op("FLD_M80FP", slot) for slot in reversed(slots[:depth])),
            _encoded(self._ins),
            _op("FNSTSW_M2BYTE", (self._env, layout.X87_IMAGE + 10)),
            *(_op("FSTP_M80FP", slot) for slot in slots[:left]),
            load_if_they_differ(_SCRATCH),
        ]

    def _under_mxcsr(self, run: bytes) -> bytes:
        """Loading MXCSR is slow, so the first try is under the host's. If that then equals the
        guest's, the modes were right and no flag is new. The host is left with the guest's flags,
        so that it is likely to. Exceptions stay masked on the host."""
        guest, word = (self._env, layout.MXCSR), _low_half(self._temporary)

        def load(source: object, keep: int, change: bytes) -> bytes:
            lines = _op("MOV_R32_RM32", word, source), _op("AND_RM32_IMM32", word, (keep,))
            store = _op("MOV_RM32_R32", _SCRATCH, word)
            return b"".join((*lines, change, store, _op("LDMXCSR_M32", _SCRATCH)))

        # An unmasked underflow needs no lost bits, and nor does a flush to zero.
        mask_all = _op("TEST_RM32_IMM32", word, (_UNDERFLOW_MASK,))
        mask_all += _skipping(_IF_UNEQUAL, _op("OR_RM32_IMM32", word, (_FLUSH_TO_ZERO,)))
        mask_all += _op("OR_RM32_IMM32", word, (_MASKS,))
        again = (
            load(guest, _MODES, mask_all),
            run,
            _op("STMXCSR_M32", _SCRATCH),
            _op("MOV_R32_RM32", word, _SCRATCH),
            _op("AND_RM32_IMM32", word, (layout.EXCEPTIONS,)),
            _op("MOV_RM32_R32", _RAISED, word),
            _op("MOV_R32_RM32", word, guest),
            _op("NOT_RM32", word),
            _op("SHR_RM32_IMM8", word, (7,)),
            _op("AND_R32_RM32", word, _RAISED),
            _op("MOV_RM32_R32", _UNMASKED, word),
            _op("AND_RM32_IMM32", word, (_OF_OPERANDS,)),
            _skipping(_IF_EQUAL, _op("AND_RM32_IMM32", _RAISED, (_OF_OPERANDS,))),
            _op("MOV_R32_RM32", word, _RAISED),
            _op("OR_RM32_R32", guest, word),
            _op("AND_RM32_IMM32", _HOST_MXCSR, (_MODES,)),
            load(guest, layout.EXCEPTIONS, _op("OR_R32_RM32", word, _HOST_MXCSR)),
            _op("TEST_RM32_IMM32", _UNMASKED, (layout.EXCEPTIONS,)),
            _skipping(_IF_EQUAL, self._fault(layout.SIMD_FAULT)),
        )
        check = _op("STMXCSR_M32", _HOST_MXCSR), _op("MOV_R32_RM32", word, _HOST_MXCSR)
        compare = _op("CMP_R32_RM32", word, guest)
        checked = b"".join((*check, compare, _skipping(_IF_EQUAL, b"".join(again))))
        return run + self._unless_ordinary(checked)

    def _unless_ordinary(self, code: bytes) -> bytes:
        """Even reading MXCSR is slow. With ordinary numbers in and out, the only flag that can be
        raised is the inexact one, which most programs have raised already."""
        if not (sizes := choice.scalar_sizes(ins := self._ins)):
            return code
        word, tests = _low_half(self._temporary), b"\xe9" + len(code).to_bytes(4, "little")
        for n, size, is_result in sizes:
            if is_result:
                move = "VEX_VMOVQ_RM64_XMM" if size == 8 else "VEX_VMOVD_RM32_XMM"
                source: object = ins.op_register(n)
            else:
                move = f"MOV_R{8 * size}_RM{8 * size}"
                is_memory = ins.op_kind(n) == OpKind.MEMORY
                number = RegisterExt.number(ins.op_register(n))
                source = (self._operand, 0) if is_memory else self._halves(number)[0]
            value, bits = self._temporary if size == 8 else word, _EXPONENT_BITS[size]
            least = 1 + is_result  # the least normal number may be one that was rounded up
            in_range = (
                _op(f"SHR_RM{8 * size}_IMM8", value, (8 * size - bits,)),
                _op("SUB_RM32_IMM32", word, (least,)),
                _op("CMP_RM32_IMM32", word, ((1 << bits) - 1 - least,)),
                _IF_NOT_BELOW + len(tests).to_bytes(4, "little"),
            )
            test = b"".join(in_range) if is_result else _skipping(_IF_EQUAL, b"".join(in_range))
            unsigned = _op(f"ADD_R{8 * size}_RM{8 * size}", value, value)
            tests = _op(move, value, source) + unsigned + test + tests
        modes = (
            _op("MOV_R32_RM32", word, (self._env, layout.MXCSR)),
            _op("AND_RM32_IMM32", word, (_ROUNDING | _INEXACT_AND_MASKED,)),
            _op("CMP_RM32_IMM32", word, (_INEXACT_AND_MASKED,)),
        )
        return b"".join((*modes, _skipping(_IF_UNEQUAL, tests), code))

    def _move_mxcsr(self) -> bytes:
        guest, copy = (self._env, layout.MXCSR), (self._operand, 0)
        word = _low_half(self._temporary)
        if "ST" in choice.name_of(self._ins):
            return _op("MOV_R32_RM32", word, guest) + _op("MOV_RM32_R32", copy, word)
        check = _op("MOV_R32_RM32", word, copy) + _op("TEST_RM32_IMM32", word, (0xFFFF0000,))
        refusal = _skipping(_IF_EQUAL, self._fault(layout.PROTECTION_FAULT))
        return check + refusal + _op("MOV_RM32_R32", guest, word)

    def _stores(self) -> list[bytes]:
        written = {RegisterExt.full_register(r) for r, access in self._used if access in WRITING}
        lines = [
            _op("MOV_RM64_R64", self._place(register), held)
            for register, held in self._general.items()
            if register in written
        ]
        for number, is_wide in self._vectors(written=True).items():
            low, high = self._halves(number)
            lines.append(_op("VEX_VMOVDQU_XMMM128_XMM", low, _R.XMM0 + number))
            if is_wide:
                lines.append(_op("VEX_VEXTRACTF128_XMMM128_YMM_IMM8", high, _R.YMM0 + number, (1,)))
        if sets_flags(self._ins):
            lines += (
                _op("AND_RM32_IMM32", _low_half(self._flags), (layout.STATUS_FLAGS,)),
                _op("MOV_RM64_R64", (self._env, layout.FLAGS), self._flags),
                _op("MOV_RM32_IMM32", (self._env, layout.FLAGS_RULE), (layout.PLAIN_FLAGS,)),
            )
        return lines

    def _vectors(self, written: bool) -> dict[int, bool]:
        """Those to store or to load, and whether with the upper half."""
        found: dict[int, bool] = {}
        is_vex = self._ins.encoding == iced.EncodingKind.VEX
        for register, access in self._used:
            is_wanted = access in WRITING if written else access != OpAccess.WRITE or not is_vex
            if is_wanted and RegisterExt.is_vector_register(register):
                number = RegisterExt.number(register)
                is_wide = is_vex if written else RegisterExt.is_ymm(register)
                found[number] = is_wide or found.get(number, False)
        return found

    def _tidy(self) -> bytes:
        clean = _op("VEX_VZEROUPPER") if self._ins.encoding == iced.EncodingKind.VEX else b""
        return clean + b"".join(_op("POP_R64", register) for register in reversed(self._kept))

    def _fault(self, number: int) -> bytes:
        raiser: Any = layout.raise_exception_ra_x86_64
        arguments = _op("MOV_R32_IMM32", _R.ESI, (number,)), _op("XOR_R32_RM32", _R.EDX, _R.EDX)
        env = _op("MOV_R64_RM64", _R.RDI, self._env)
        return b"".join((env, *arguments, self._tidy(), _jump(raiser.address)))

    def _place(self, register: int) -> tuple[int, int]:
        return self._env, 8 * (register - _R.RAX)

    def _halves(self, number: int) -> tuple[tuple[int, int], tuple[int, int]]:
        low, high = layout.XMM + layout.XMM_STRIDE * number, layout.UPPER_HALVES + 16 * number
        return (self._env, low), (self._env, high)


def forward(function: int, second_argument: int) -> bytes:
    return _op.__wrapped__("MOV_R64_IMM64", _R.RSI, (second_argument,)) + _jump(function)


def _jump(address: int) -> bytes:
    return _op("MOV_R64_IMM64", _R.RAX, (address,)) + _op("JMP_RM64", _R.RAX)


def _skipping(jump: bytes, code: bytes) -> bytes:
    return jump + len(code).to_bytes(4, "little") + code


def _low_half(register: int) -> int:
    return int(register - _R.RAX + _R.EAX)


@cache
def _op(code: str, *operands: Any) -> bytes:
    """An operand is a register, a base and an offset, or a number in a tuple of its own."""
    kinds, values = "", []
    for operand in operands:
        if not isinstance(operand, tuple):
            kind, value = "_reg", operand
        elif len(operand) == 1:
            kind, value = "_u64" if code.endswith("IMM64") else "_u32", operand[0]
        else:
            kind, value = "_mem", iced.MemoryOperand(operand[0], displ=operand[1], displ_size=1)
        kinds += kind
        values.append(value)
    return _encoded(getattr(iced.Instruction, "create" + kinds)(getattr(Code, code), *values))


def _encoded(ins: iced.Instruction) -> bytes:
    encoder = iced.Encoder(64)
    encoder.encode(ins, 0)
    return encoder.take_buffer()
