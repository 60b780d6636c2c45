"""Random well-formed raw eBPF programs, with branches, bounded loops, calls and memory.

Run one as `emu.Session(code, isa="ebpf").run(mem=MEM)`. r9 points at the memory throughout.
"""

import random

import bpf_code as b
from hypothesis import strategies as st

MEM = bytes(range(100, 164))

_EDGES = (0, 1, 2, 7, 31, 32, 33, 63, 64, 65, 255, -1, -2, -13, 2**31 - 1, -(2**31))
_WIDE_EDGES = (2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**64 - 1, 0x1122334455667788)
_BINARY = (b.ADD, b.SUB, b.MUL, b.DIV, b.OR, b.AND, b.LSH, b.RSH, b.MOD, b.XOR, b.MOV, b.ARSH)
_CONDITIONS = (b.JEQ, b.JGT, b.JGE, b.JSET, b.JNE, b.JSGT, b.JSGE, b.JLT, b.JLE, b.JSLT, b.JSLE)
_ATOMICS = (0x00, 0x01, 0x40, 0x41, 0x50, 0x51, 0xA0, 0xA1, 0xE1, 0xF1)
_PROCESSOR_ID = 8


def programs(faults=False):
    """With `faults`, some accesses run off their object and some loops never end."""
    return st.integers(0, 2**32).map(lambda seed: program(seed, faults))


def program(seed, faults=False):
    rng = random.Random(seed)
    count = rng.randint(1, 4)
    bodies = [[*_Writer(rng, range(n + 1, count), faults).body(0), b.EXIT] for n in range(count)]
    start = [b.copy(9, 1), *(b.mov(r, rng.choice(_EDGES)) for r in range(9))]
    bodies[0][:0] = start
    slots = [slot for body in bodies for slot in body]
    firsts = [sum(map(len, bodies[:n])) for n in range(count)]
    return b"".join(
        b.call(firsts[slot] - at - 1) if isinstance(slot, int) else slot
        for at, slot in enumerate(slots)
    )


class _Writer:
    """A body is a list of 8-byte slots, with a function's number standing for a call to it."""

    def __init__(self, rng, callees, faults):
        self.rng, self.callees, self.faults = rng, callees, faults

    def body(self, depth):
        kinds = [self.alu] * 8 + [self.unary, self.constant, self.memory, self.memory, self.call]
        if depth < 3:
            kinds += [self.conditional, self.conditional, self.loop]
        count = self.rng.randint(1, 12 >> depth)
        return [slot for _ in range(count) for slot in self.rng.choice(kinds)(depth)]

    def register(self):
        return self.rng.randrange(9)

    def operands(self):
        """The source flag, register and immediate."""
        if self.rng.random() < 0.5:
            return b.X, self.register(), 0
        return 0, 0, self.rng.choice((*_EDGES, self.rng.getrandbits(32)))

    def alu(self, depth):
        op, (flag, src, imm) = self.rng.choice(_BINARY), self.operands()
        signed = op in (b.DIV, b.MOD) and self.rng.random() < 0.5
        opcode = self.rng.choice((b.ALU32, b.ALU64)) | op | flag
        return [b.ins(opcode, self.register(), src, signed, imm)]

    def unary(self, depth):
        rng, dst = self.rng, self.register()
        return [
            rng.choice(
                (
                    b.ins(rng.choice((b.ALU32, b.ALU64)) | b.NEG, dst),
                    b.ins(rng.choice((0xD4, 0xDC, 0xD7)), dst, imm=rng.choice((16, 32, 64))),
                    b.ins(0xBF, dst, self.register(), rng.choice((8, 16, 32))),
                    b.ins(0xBC, dst, self.register(), rng.choice((8, 16))),
                )
            )
        ]

    def constant(self, depth):
        code = b.wide(self.register(), self.rng.choice((*_WIDE_EDGES, self.rng.getrandbits(64))))
        return [code[:8], code[8:]]

    def memory(self, depth):
        rng, kind = self.rng, self.rng.randrange(5)
        size = rng.choice((4, 8) if kind == 4 else (1, 2, 4) if kind == 3 else (1, 2, 4, 8))
        base, low, high = rng.choice(((9, 0, len(MEM)), (10, -32, 0)))
        offset = rng.randrange(low, high - size + 1)
        if kind == 4 or rng.random() < 0.7:
            offset -= offset % size
        if self.faults and rng.random() < 0.08:
            offset = rng.choice((high - size + 1, high, 8 if base == 10 else -1))
        return [
            (
                b.load(size, self.register(), base, offset),
                b.store(size, base, offset, self.register()),
                b.store_imm(size, base, offset, rng.choice(_EDGES)),
                b.ins(0x81 | b.SIZES[size], self.register(), base, offset),
                b.atomic(size, base, offset, self.register(), rng.choice(_ATOMICS)),
            )[kind]
        ]

    def call(self, depth):
        callee = self.rng.choice([*self.callees, *self.callees, b.helper(_PROCESSOR_ID)])
        return [callee, *(b.mov(r, self.rng.choice(_EDGES)) for r in range(1, 6))]

    def conditional(self, depth):
        rng, then, (flag, src, imm) = self.rng, self.body(depth + 1), self.operands()
        otherwise = self.body(depth + 1) if rng.random() < 0.5 else []
        if otherwise:
            long_jump = b.ins(b.JMP32, imm=len(otherwise))
            then.append(rng.choice((b.jump(len(otherwise)), long_jump, b.EXIT)))
        opcode = rng.choice((b.JMP, b.JMP32)) | rng.choice(_CONDITIONS) | flag
        return [b.ins(opcode, self.register(), src, len(then), imm), *then, *otherwise]

    def loop(self, depth):
        slot, step = -40 - 8 * depth, 0 if self.faults and self.rng.random() < 0.1 else -1
        body = [*self.body(depth + 1), b.load(8, 8, 10, slot), b.add(8, step)]
        body.append(b.store(8, 10, slot, 8))
        start = b.store_imm(8, 10, slot, self.rng.randint(1, 3))
        return [start, *body, b.branch(b.JSGT, 8, 0, -len(body) - 1)]
