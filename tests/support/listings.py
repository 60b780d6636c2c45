"""Code for the static views to look at, and llvm-objdump's account of it."""

import re
import subprocess

import bpf_code as b
import needs

import emu
from emu.ebpf.asm.assembler import assemble

_LINE = re.compile(r"^ *\d+:\t.*", re.MULTILINE)


def routines(text):
    """Of eBPF assembly."""
    return emu.load(assemble(text), "ebpf").image.routines


def graph_code(successors):
    """eBPF with a block at 16 * n for each node n, which has up to two successors."""
    code = []
    for node, targets in enumerate(successors):
        first = b.branch(b.JEQ, 1, 0, 2 * (targets[1] - node) - 1) if targets[1:] else b.mov(0, 0)
        code += first, b.jump(2 * (targets[0] - node) - 2) if targets else b.EXIT
    return b"".join(code)


def instruction_lines(dump):
    return [re.sub(r" <[^ <=].*>$", "", line) for line in _LINE.findall(dump)]


def objdump(path, *flags):
    command = [needs.program("llvm-objdump-19"), "-d", "-z", "--mcpu=v4", *flags, path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def llvm_object(text, path):
    command = [needs.program("llvm-mc-19"), "-triple=bpfel", "-mcpu=v4", "-filetype=obj"]
    subprocess.run([*command, "-o", path], input=text, text=True, check=True)
    return path


def code_of(source, isa=None):
    return b"".join(ins.raw for ins in emu.load(source, isa).image.instructions)


def valid_instructions(rng):
    """Each encoding of RFC 9669 and Linux's `may_goto`, with random operands."""

    def register():
        return rng.randrange(11)

    def offset():
        return rng.choice((0, -1, 32767, -32768, rng.randrange(-32768, 32768)))

    def imm():
        return rng.choice((0, -1, 2**31 - 1, -(2**31), rng.getrandbits(32)))

    for base in (b.ALU32, b.ALU64):
        plain = (b.ADD, b.SUB, b.MUL, b.DIV, b.OR, b.AND, b.LSH, b.RSH, b.MOD, b.XOR, b.MOV, b.ARSH)
        for op, signed in (*((op, 0) for op in plain), (b.DIV, 1), (b.MOD, 1)):
            yield b.ins(base | op, register(), 0, signed, imm())
            yield b.ins(base | op | b.X, register(), register(), signed)
        yield b.ins(base | b.NEG, register())
        for width in (8, 16, 32)[: 3 if base == b.ALU64 else 2]:
            yield b.ins(base | b.MOV | b.X, register(), register(), width)
    for opcode in (0xD4, 0xDC, 0xD7):
        yield from (b.ins(opcode, register(), imm=width) for width in (16, 32, 64))
    for base in (b.JMP, b.JMP32):
        for op in (*range(b.JEQ, 0x80, 0x10), *range(b.JLT, 0xE0, 0x10)):
            yield b.ins(base | op, register(), 0, offset(), imm())
            yield b.ins(base | op | b.X, register(), register(), offset())
    for size, bits in b.SIZES.items():
        yield b.load(size, register(), register(), offset())
        yield b.store(size, register(), offset(), register())
        yield b.store_imm(size, register(), offset(), imm())
        if size < 8:
            yield b.ins(0x81 | bits, register(), register(), offset())
            yield b.ins(0x20 | bits, imm=imm())
            yield b.ins(0x40 | bits, 0, register(), 0, imm())
        if size > 2:
            for op in (0x00, 0x01, 0x40, 0x41, 0x50, 0x51, 0xA0, 0xA1, 0xE1, 0xF1):
                yield b.atomic(size, register(), offset(), register(), op)
    yield b.wide(register(), rng.getrandbits(64))
    for kind in range(1, 7):
        yield b.ins(0x18, register(), kind, 0, imm()) + b.ins(0, imm=imm())
    yield b.ins(0xBF, register(), register(), 1, rng.choice((1, 1 << 16)))
    yield from (b.jump(offset()), b.ins(0x06, imm=imm()), b.ins(0xE5, offset=offset()))
    yield from (b.helper(imm()), b.call(imm()), b.ins(0x85, 0, 2, 0, imm()))
    yield from (b.ins(0x8D, register()), b.EXIT)
