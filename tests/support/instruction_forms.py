"""Each x86-64 instruction form with operands, for fixtures/native/forms.c to run."""

import random
import signal
import struct
from typing import NamedTuple

import iced_x86 as iced
from iced_x86 import Code, CpuidFeature, FlowControl, Mnemonic, OpKind, Register, RegisterExt

CODE, MEMORY, MEMORY_BYTES, STATE_BYTES = 0x10000000, 0x20001000 - 320, 640, 1568
PARTS = {
    "x87 control": slice(0, 2),
    "x87 status": slice(2, 4),
    "x87 tags": slice(4, 5),
    "mxcsr": slice(24, 28),
    **{f"st{n}": slice(32 + 16 * n, 42 + 16 * n) for n in range(8)},
    **{f"xmm{n}": slice(160 + 16 * n, 176 + 16 * n) for n in range(16)},
    **{f"upper half {n}": slice(512 + 16 * n, 528 + 16 * n) for n in range(16)},
    **{f"register {n}": slice(768 + 8 * n, 776 + 8 * n) for n in range(16)},
    "flags": slice(896, 904),
    "signal": slice(912, 928),
    **{f"memory {n}": slice(928 + n, 944 + n) for n in range(0, MEMORY_BYTES, 16)},
}
_V3 = """INTEL8086 INTEL186 INTEL286 INTEL386 INTEL486 X64 CMOV CX8 CMPXCHG16B FPU FPU287 FPU387
MMX FXSR SSE SSE2 SSE3 SSSE3 SSE4_1 SSE4_2 POPCNT LZCNT BMI1 BMI2 MOVBE AVX AVX2 FMA F16C XSAVE
AES PCLMULQDQ CLFSH PREFETCHW PAUSE MULTIBYTENOP"""
_FEATURES = {getattr(CpuidFeature, name) for name in _V3.split()}
_NAMES = {code: name for name, code in vars(Code).items() if name.isupper()}
_FLAG_BITS = (11, 7, 6, 4, 0, 2)  # in iced's order
_WORD = (1 << 64) - 1
_info = iced.InstructionInfoFactory().info

_INTEGERS = [0, 1, 2, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65]
_INTEGERS += [
    n & _WORD for bits in (7, 8, 15, 16, 31, 32, 63, 64) for n in (1 << bits, ~(-1 << bits))
]
_INTEGERS += [-n & _WORD for n in _INTEGERS]


class Form(NamedTuple):
    name: str
    raw: bytes
    ins: iced.Instruction


def forms(rng):
    """All but those that call the kernel, each on registers and memory."""
    for code, name in _NAMES.items():
        op = iced.OpCodeInfo(code)
        ins = iced.Instruction()
        ins.code = code
        is_users = op.is_instruction and op.mode64 and op.cpl3 and not op.decoder_option
        is_users &= code != Code.INT_IMM8
        if is_users and _FEATURES.issuperset(ins.cpuid_features()) and not op.fwait:
            for in_memory in (False, True):
                tries = (_encoding(rng, op, in_memory) for _ in range(60))
                if found := next(filter(None, tries), None):
                    yield Form(name, *found)


def _encoding(rng, op, in_memory):
    prefix = (0, 0, 1, 2, 3)[op.mandatory_prefix]
    if op.encoding == iced.EncodingKind.VEX:
        other = rng.choice((0, rng.randrange(16)))
        third = (op.w or (op.is_wig and rng.randrange(2))) << 7 | (other ^ 15) << 3 | op.l << 2
        head = bytes((0xC4, rng.randrange(8) << 5 | op.table, third | prefix))
    else:
        head = b"\xf0" * (in_memory and op.can_use_lock_prefix and rng.randrange(2))
        head += b"\xf3" * (op.can_use_rep_prefix and rng.randrange(2))
        head += b"\x66" * (op.operand_size == 16) + b"\x67" * (op.address_size == 32)
        head += (b"", b"\x66", b"\xf3", b"\xf2")[prefix]
        if op.operand_size == 64 or rng.randrange(2):
            head += bytes([0x40 | 8 * (op.operand_size == 64) | rng.randrange(8)])
        head += (b"", b"\x0f", b"\x0f\x38", b"\x0f\x3a")[op.table]
    middle = op.group_index if op.is_group else rng.randrange(8)
    modrm = (rng.randrange(2) if in_memory else 3) << 6 | middle << 3 | rng.randrange(8)
    opcode = (op.op_code | rng.choice((0, rng.randrange(8)))).to_bytes(op.op_code_len, "big")
    rest = rng.choice((rng.randbytes(9), struct.pack("<Qx", rng.choice(_INTEGERS))))
    raw = bytearray(head + opcode + bytes([modrm]) + rest)
    decoder = iced.Decoder(64, bytes(raw))
    ins = decoder.decode()
    has_memory = OpKind.MEMORY in map(ins.op_kind, range(ins.op_count))
    if ins.code != op.code or has_memory != in_memory:
        return None
    places = decoder.get_constant_offsets(ins)
    if ins.near_branch_target:  # over the `not` that follows it
        raw[places.immediate_offset :] = b"\3" + bytes(8)
    elif ins.mnemonic == Mnemonic.ENTER:  # within the memory
        raw[places.immediate_offset :] = struct.pack("<HB", rng.randrange(32), rng.randrange(4))
    elif has_memory and places.displacement_size == 8:
        raw[places.displacement_offset :] = struct.pack("<Q", MEMORY + 64)
    elif has_memory and ins.memory_base in (Register.NONE, Register.RIP, ins.memory_index):
        return None
    addressing = ins.op0_register, ins.memory_base, ins.memory_index
    if ins.flow_control == FlowControl.INDIRECT_CALL and Register.RSP in addressing:
        return None  # its push needs that register
    return bytes(raw[: ins.len]), iced.Decoder(64, bytes(raw)).decode()


def _floating(rng, exponent_bits, fraction_bits, has_unit=False):
    top, bias = (1 << exponent_bits) - 1, (1 << exponent_bits - 1) - 1
    near = bias + rng.randrange(-3, 4)
    exponents = (0, 0, 1, top - 1, top, top, bias + 31, bias + 63, rng.randrange(top), *[near] * 6)
    exponent, ones = rng.choice(exponents), (1 << fraction_bits) - 1
    fraction = rng.choice((0, 0, 1, ones, ones + 1 >> 1, *[rng.getrandbits(fraction_bits)] * 3))
    if has_unit:
        fraction, fraction_bits = fraction | bool(exponent) << 63, 64
    return (rng.randrange(2) << exponent_bits | exponent) << fraction_bits | fraction


def _integer(rng):
    return rng.choice(_INTEGERS) if rng.randrange(3) else rng.getrandbits(64)


def _vector(rng):
    match rng.randrange(6):
        case 0:
            return struct.pack("<4I", *(_floating(rng, 8, 23) for _ in range(4)))
        case 1:
            return struct.pack("<2Q", *(_floating(rng, 11, 52) for _ in range(2)))
        case 2:
            return struct.pack("<2Q", _integer(rng), _integer(rng))
        case 3:
            return bytes(rng.choices(b"\0\0\1\x7f\x80\xff\xff", k=16))
        case 4:
            return bytes(rng.choices(b"aaaaabbb\0", k=16))
    return rng.randbytes(16)


class Cases:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self._vectors = [_vector(rng) for _ in range(2000)]
        self._integers = [_integer(rng) for _ in range(2000)]
        self._extended = [_floating(rng, 15, 63, True).to_bytes(16, "little") for _ in range(500)]

    def input(self, chosen, each):
        code, states = bytearray(32), []
        for form in chosen:
            states += (self._state(form.ins, CODE + len(code)) for _ in range(each))
            code += form.raw + b"\x49\xf7\xd7" * (form.ins.flow_control != FlowControl.NEXT)
            code += b"\xff\x24\x25" + struct.pack("<I", CODE)
        return b"".join((struct.pack("<Q", len(code)), code, *states))

    def _state(self, ins, slot):
        rng = self.rng
        masks = 0x3F if rng.randrange(8) else rng.getrandbits(6)
        control = 0x40 | masks | rng.choice((0x300, 0x300, 0x200, 0)) | rng.randrange(4) << 10
        status = rng.getrandbits(16) & (0x7F00 | masks)
        modes = rng.choice((0, rng.getrandbits(16) & 0xE040))
        mxcsr = masks << 7 | modes | rng.choice((0, 0x20, rng.getrandbits(6)))
        tags = rng.choice((0xFF, 0xFF ^ 1 << ((status >> 11) - 1) % 8, rng.getrandbits(8)))
        state = bytearray(struct.pack("<HHB19xII", control, status, tags, mxcsr, 0))
        state += b"".join(rng.choices(self._extended, k=8) + rng.choices(self._vectors, k=16))
        state += bytes(96) + b"".join(rng.choices(self._vectors, k=16))
        memory = bytearray(b"".join(rng.choices(self._vectors, k=MEMORY_BYTES // 16)))
        registers = rng.choices(self._integers, k=16)
        self._aim(ins, registers, state, memory, goal=slot + ins.len + 3)
        flags = 0x202 | rng.getrandbits(12) & 0xCD5
        return state + struct.pack("<18Q16x", *registers, flags, slot) + memory

    def _aim(self, ins, registers, state, memory, goal):
        """Point its accesses at the memory, mostly aligned, and any jump at the goal."""
        rng, number = self.rng, lambda register: RegisterExt.number(register)
        if ins.has_rep_prefix and ins.is_string_instruction:
            registers[1] = rng.randrange(5)
        is_bit_test = ins.mnemonic in (Mnemonic.BT, Mnemonic.BTS, Mnemonic.BTR, Mnemonic.BTC)
        is_indirect = ins.flow_control in _INDIRECT
        for used in _info(ins).used_memory():
            size, index = iced.MemorySizeExt.size(used.memory_size), 0
            offset = 64 if size > 64 else rng.choice((64, 128, 288, 320, 320 - rng.randrange(32)))
            if is_bit_test and ins.op1_kind == OpKind.REGISTER:
                registers[number(ins.op1_register)] = rng.randrange(-200, 200) & _WORD
            if used.vsib_size:
                for at in (160, 512):
                    at += 16 * number(used.index)
                    steps = [rng.randrange(-8, 8) for _ in range(16 // used.vsib_size)]
                    state[at : at + 16] = struct.pack("<4i" if len(steps) == 4 else "<2q", *steps)
            elif used.index:
                index = registers[number(used.index)] = rng.randrange(16)
            if used.base:
                base = MEMORY + offset - used.displacement - index * used.scale
                registers[number(used.base)] = base & _WORD
            if is_indirect and used.access == iced.OpAccess.READ:
                memory[offset : offset + 8] = struct.pack("<Q", goal)
            elif ins.mnemonic in (Mnemonic.POPF, Mnemonic.POPFQ):  # with no traps
                memory[offset : offset + 8] = struct.pack("<Q", rng.getrandbits(12) & 0xCD5)
            elif ins.mnemonic in (Mnemonic.FXRSTOR, Mnemonic.FXRSTOR64):
                memory[offset : offset + 32] = state[:32]
            elif ins.mnemonic in _COMPARING and rng.randrange(2):
                half = size if ins.mnemonic == Mnemonic.CMPXCHG else size // 2
                held = b"".join(struct.pack("<Q", registers[n])[:half] for n in (0, 2))
                memory[offset : offset + size] = held[:size]
            elif ins.mnemonic in (Mnemonic.LDMXCSR, Mnemonic.VLDMXCSR):
                memory[offset : offset + 4] = struct.pack("<I", rng.getrandbits(17))
        if is_indirect and ins.op_count and ins.op0_kind == OpKind.REGISTER:
            registers[number(ins.op0_register)] = goal


_INDIRECT = (FlowControl.INDIRECT_BRANCH, FlowControl.INDIRECT_CALL, FlowControl.RETURN)
_ROTATIONS = (Mnemonic.RCL, Mnemonic.RCR, Mnemonic.ROL, Mnemonic.ROR)
_COMPARING = (Mnemonic.CMPXCHG, Mnemonic.CMPXCHG8B, Mnemonic.CMPXCHG16B)


def differences(ins, before, real, emulated):
    """The parts that the manuals define and that differ, each as it was and on either side."""
    found = {}
    if ins.mnemonic in (Mnemonic.FXSAVE, Mnemonic.FXSAVE64):
        real, emulated = _without_reserved(real), _without_reserved(emulated)
    for part, span in PARTS.items():
        if real[span] != emulated[span]:
            values = [int.from_bytes(state[span], "little") for state in (before, real, emulated)]
            if (values[1] ^ values[2]) & ~_undefined(ins, before, real, part):
                found[part] = [hex(value) for value in values]
    return found


def _without_reserved(state):
    """Of an `fxsave` image: also the latest x87 instruction, and the model's mask of MXCSR."""
    state, image = bytearray(state), 928 + 64
    for start, size in (5, 19), (28, 4), *((42 + 16 * n, 6) for n in range(8)):
        state[image + start : image + start + size] = bytes(size)
    return state


def _undefined(ins, before, real, part):
    if real[912] == signal.SIGFPE:  # what docs/native.md says that a handler may see
        if "DPP" in _NAMES[ins.code] and part in ("mxcsr", "signal"):
            return 0x3F if part == "mxcsr" else -1 << 64
        if part == "mxcsr":
            return 0x20
        if part.startswith(("x87", "st")) and "PI" in _NAMES[ins.code]:
            return -1
    is_search = ins.code in (Code.BSF_R32_RM32, Code.BSR_R32_RM32)
    if is_search and real[896] & 0x40 and part.startswith("register"):  # it found no bit
        return -1 << 32
    if ins.code == Code.BSWAP_R16:
        return -1
    if ins.mnemonic in (Mnemonic.SHLD, Mnemonic.SHRD) and "RM16" in _NAMES[ins.code]:
        is_counted_by_cl = ins.op2_kind == OpKind.REGISTER
        if (before[776] if is_counted_by_cl else ins.immediate8) & 31 > 16:
            return -1
    if part == "flags" and ins.mnemonic in _ROTATIONS and ins.op1_kind == OpKind.IMMEDIATE8:
        return (ins.immediate8 & 63 > 1) << 11
    if part == "flags":
        return sum(1 << bit for n, bit in enumerate(_FLAG_BITS) if ins.rflags_undefined >> n & 1)
    return 0
