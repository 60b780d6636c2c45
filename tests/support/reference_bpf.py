"""A plain, slow interpreter of RFC 9669, to hold the engine to. It shares no code with emu."""

import operator
import struct

import bpf_code as b

MEM_ADDRESS, STACK_ADDRESS, WORD = 1 << 40, 1 << 41, 2**64 - 1
_COMPARE = {
    b.JEQ: operator.eq,
    b.JNE: operator.ne,
    b.JSET: operator.and_,
    **dict.fromkeys((b.JGT, b.JSGT), operator.gt),
    **dict.fromkeys((b.JGE, b.JSGE), operator.ge),
    **dict.fromkeys((b.JLT, b.JSLT), operator.lt),
    **dict.fromkeys((b.JLE, b.JSLE), operator.le),
}
_PLAIN = {b.ADD: operator.add, b.SUB: operator.sub, b.MUL: operator.mul}
_PLAIN |= {b.OR: operator.or_, b.AND: operator.and_, b.XOR: operator.xor}


class OutOfBoundsError(Exception):
    pass


def signed(value, bits):
    value %= 2**bits
    return value - 2**bits if value >= 2 ** (bits - 1) else value


def arithmetic(op, bits, left, right, offset):
    left, right = left % 2**bits, right % 2**bits
    if op in (b.DIV, b.MOD):
        if offset:
            left, right = signed(left, bits), signed(right, bits)
        quotient = abs(left) // abs(right) * (1 if left * right >= 0 else -1) if right else 0
        return quotient if op == b.DIV else left - quotient * right
    if op in _PLAIN:
        return _PLAIN[op](left, right)
    return {
        b.LSH: left << right % bits,
        b.RSH: left >> right % bits,
        b.ARSH: signed(left, bits) >> right % bits,
        b.NEG: -left,
        b.MOV: signed(right, offset) if offset else right,
    }[op]


class Reference:
    """`run` leaves `pcs`, each instruction that began, and `mem`. Every helper returns 0."""

    def __init__(self, code, mem):
        self.code, self.mem, self.pcs = code, bytearray(mem), []
        self.r = [0, MEM_ADDRESS, len(mem), *[0] * 7, STACK_ADDRESS + 512]
        self.stacks, self.callers = [bytearray(512) for _ in range(8)], []

    def run(self, limit):
        """r0, or None if it has not ended after `limit` instructions."""
        pc = 0
        while pc is not None and len(self.pcs) < limit:
            self.pcs.append(pc)
            pc = self.step(pc)
        return self.r[0] if pc is None else None

    def step(self, pc):
        opcode, registers, offset, imm = struct.unpack_from("<BBhi", self.code, pc)
        dst, src, r, family = registers & 15, registers >> 4, self.r, opcode & 7
        op, operand = opcode & 0xF0, r[src] if opcode & b.X else imm
        bits = 64 if family in (b.ALU64, b.JMP) else 32
        if opcode == 0x18:
            r[dst] = imm % 2**32 | struct.unpack_from("<I", self.code, pc + 12)[0] << 32
            return pc + 16
        if family in (b.JMP, b.JMP32):
            return self.jump(pc, opcode, bits, r[dst], operand, src, offset, imm)
        if family not in (b.ALU32, b.ALU64):
            self.access(opcode, dst, src, offset, imm)
        elif op == b.END:
            low = (r[dst] % 2**imm).to_bytes(imm // 8, "little")
            r[dst] = int.from_bytes(low, "little" if opcode == 0xD4 else "big")
        else:
            r[dst] = arithmetic(op, bits, r[dst], operand, offset) % 2**bits
        return pc + 8

    def jump(self, pc, opcode, bits, left, right, src, offset, imm):
        op, r = opcode & 0xF0, self.r
        if opcode == 0x95:
            if not self.callers:
                return None
            pc, r[6:] = self.callers.pop()
        elif opcode == 0x85 and src:
            self.callers.append((pc, r[6:]))
            pc += 8 * imm
        elif opcode == 0x85:
            r[0] = 0
        elif op == 0:
            pc += 8 * (offset if bits == 64 else imm)
        elif op in (b.JSGT, b.JSGE, b.JSLT, b.JSLE):
            pc += 8 * offset * _COMPARE[op](signed(left, bits), signed(right, bits))
        elif _COMPARE[op](left % 2**bits, right % 2**bits):
            pc += 8 * offset
        return pc + 8

    def access(self, opcode, dst, src, offset, imm):
        r, loads = self.r, opcode & 7 == 1
        size = next(size for size, bits in b.SIZES.items() if bits == opcode & 0x18)
        address = r[src if loads else dst] + offset
        on_stack = address > STACK_ADDRESS - 2**20
        area = self.stacks[len(self.callers)] if on_stack else self.mem
        start = address - (STACK_ADDRESS if on_stack else MEM_ADDRESS)
        if not 0 <= start <= len(area) - size:
            raise OutOfBoundsError
        old = int.from_bytes(area[start : start + size], "little")
        if loads:
            r[dst] = signed(old, 8 * size) & WORD if opcode & 0x80 else old
            return
        new = imm if opcode & 7 == 2 else r[src]
        if opcode & 0xE0 == 0xC0:
            if imm == 0xF1:
                new, r[0] = new if r[0] % 256**size == old else old, old
            else:
                new = new if imm == 0xE1 else _PLAIN[imm & 0xF0](old, new)
                r[src] = old if imm & 1 else r[src]
        area[start : start + size] = (new % 256**size).to_bytes(size, "little")
