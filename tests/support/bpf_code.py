"""eBPF encodings written out from RFC 9669, apart from emu's own table."""

import struct

ALU32, ALU64, JMP, JMP32, X = 0x04, 0x07, 0x05, 0x06, 0x08
ADD, SUB, MUL, DIV, OR, AND, LSH, RSH, NEG, MOD, XOR, MOV, ARSH, END = range(0, 0xE0, 0x10)
JEQ, JGT, JGE, JSET, JNE, JSGT, JSGE = range(0x10, 0x80, 0x10)
JLT, JLE, JSLT, JSLE = range(0xA0, 0xE0, 0x10)
SIZES = {4: 0x00, 2: 0x08, 1: 0x10, 8: 0x18}


def ins(opcode, dst=0, src=0, offset=0, imm=0):
    return struct.pack("<BBhI", opcode, dst | src << 4, offset, imm & 0xFFFFFFFF)


def mov(dst, imm):
    return ins(ALU64 | MOV, dst, imm=imm)


def copy(dst, src):
    return ins(ALU64 | MOV | X, dst, src)


def add(dst, imm):
    return ins(ALU64 | ADD, dst, imm=imm)


def wide(dst, value):
    return ins(0x18, dst, imm=value) + ins(0, imm=value >> 32)


def load(size, dst, src, offset=0):
    return ins(0x61 | SIZES[size], dst, src, offset)


def store(size, dst, offset, src):
    return ins(0x63 | SIZES[size], dst, src, offset)


def store_imm(size, dst, offset, imm):
    return ins(0x62 | SIZES[size], dst, 0, offset, imm)


def atomic(size, dst, offset, src, operation):
    return ins(0xC3 | SIZES[size], dst, src, offset, operation)


def jump(offset):
    return ins(JMP, offset=offset)


def branch(condition, dst, imm, offset):
    return ins(JMP | condition, dst, 0, offset, imm)


def helper(number):
    return ins(0x85, imm=number)


def call(slots):
    return ins(0x85, src=1, imm=slots)


EXIT = ins(0x95)
