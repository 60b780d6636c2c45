"""How fast shaders are listed, beside eBPF, and how fast they compute, beside scalar C."""

import ctypes
import functools
import random
import struct

import numpy
from harness import EMU, Figure, best_time, process, scratch

import emu
from emu.agx.encodings.meanings import Kind
from emu.agx.encodings.stream import ENCODINGS, encoding_named

MEGABYTE = 1 << 20
DISTINCT = 100_000
STRAIGHT = (Kind.COMPUTE, Kind.SELECT, Kind.LOAD, Kind.STORE, Kind.ATOMIC)


@functools.cache
def shader_instructions(isa):
    """Every kind of straight-line instruction, with random operands."""
    encoding, chance, made = encoding_named(isa), random.Random(0), []
    forms = [f for f in encoding.forms if f.known and f.kind in STRAIGHT]
    while len(made) < DISTINCT:
        form = chance.choice(forms)
        word = chance.getrandbits(8 * form.size) & ~form.fixed.mask | form.fixed.value
        if decoded := form.decode(word):
            word = form.encode(decoded.values)
            made.append(word.to_bytes(form.size, "little"))
    return made


def ebpf_instructions():
    chance = random.Random(0)
    operations = (0x07, 0x17, 0x27, 0x47, 0x57, 0xA7, 0xB7, 0x04, 0xB4)
    accesses = (0x61, 0x79, 0x71, 0x63, 0x7B, 0x73)
    for _ in range(DISTINCT // 2):
        target, source = chance.randrange(10), chance.randrange(11)
        yield struct.pack("<BBhi", chance.choice(operations), target, 0, chance.getrandbits(20))
        offset = chance.randrange(-512, 512)
        yield struct.pack("<BBhi", chance.choice(accesses), source << 4 | target, offset, 0)


def listing_time(isa, instructions, last, size):
    """Seconds to list a stream of about `size` bytes, and how many instructions it has."""
    count = size * len(instructions) // sum(map(len, instructions))
    chosen = (instructions * (count // len(instructions) + 1))[:count]
    path = scratch(f"{isa}-{size}.bin")
    path.write_bytes(b"".join(chosen) + bytes.fromhex(last))
    runs = 3 if size <= MEGABYTE else 1
    return process(EMU, "dis", "--raw", "--isa", isa, path, runs=runs).seconds, count


def bench_listing():
    seconds, count = listing_time("ebpf", list(ebpf_instructions()), "9500000000000000", MEGABYTE)
    baseline = seconds / count
    for isa in ENCODINGS:
        seconds, count = listing_time(isa, shader_instructions(isa), "0e000000", MEGABYTE)
        yield Figure(
            f"dis --raw, 1 MB of {isa}, for each instruction",
            f"{seconds / count * 1e6:.1f} µs",
            f"eBPF: {baseline * 1e6:.1f} µs",
            seconds / count / baseline,
            at_most=8,
        )
        tenfold, _ = listing_time(isa, shader_instructions(isa), "0e000000", 10 * MEGABYTE)
        yield Figure(
            f"dis --raw, 10 MB of {isa}",
            f"{tenfold:.1f} s",
            f"1 MB: {seconds:.2f} s",
            tenfold / seconds,
            at_most=12,
        )


THREADS, ROUNDS = 1 << 20, 64
ADDITION = """.isa apple9
    get.sr r0, sr_grid_x, slot=0
    ld.dev r1, u0..u1, r0, scale=4, slot=1, wait=0
    ld.dev r2, u2..u3, r0, scale=4, slot=1
    fadd r1, r1, r2, wait=1
    st.dev r1, u4..u5, r0, scale=4
    end
"""
LOOP = f""".isa apple9
    get.sr r0, sr_grid_x, slot=0
    ld.dev r1, u0..u1, r0, scale=4, slot=1, wait=0
    ld.dev r2, u2..u3, r0, scale=4, slot=1
    mov r3, r0
    mov r4, 0
    mov r6, 1664525
    push true, 2
round:
    imad r3, r3, r6, r4
    shr r5, r3, 20
    cvt.i2f r5, r5
    fmul r1, r1, r2, wait=1
    fadd r1, r1, r5
    iadd r4, r4, 1
    cmp flag0, ult, r4, {ROUNDS}
    while flag0, 2
    jmp.any round
    pop 2
    st.dev r1, u4..u5, r0, scale=4
    end
"""
IN_C = f"""
void addition(float *a, float *b, float *c, unsigned threads) {{
    for (unsigned i = 0; i < threads; i++) c[i] = a[i] + b[i];
}}
void loop(float *a, float *b, float *c, unsigned threads) {{
    for (unsigned i = 0; i < threads; i++) {{
        unsigned state = i;
        float x = a[i];
        for (unsigned round = 0; round < {ROUNDS}; round++) {{
            state = state * 1664525 + round;
            x = x * b[i] + (float)(state >> 20);
        }}
        c[i] = x;
    }}
}}
"""


def bench_computing():
    source, library = scratch("kernels.c"), scratch("kernels.so")
    source.write_text(IN_C)
    flags = "-O2", "-fno-tree-vectorize", "-ffp-contract=off", "-shared", "-fPIC"
    process("gcc", *flags, source, "-o", library, runs=1)
    a, b = numpy.random.default_rng(0).random((2, THREADS), "f4")
    c = numpy.zeros(THREADS, "f4")
    for name, text in (("loop", LOOP), ("addition", ADDITION)):
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in (a, b, c))
        in_c = functools.partial(ctypes.CDLL(library)[name], *pointers, THREADS)
        session = emu.Session(text.encode(), ["inscount"])
        buffers = {0: a, 1: b, 2: numpy.zeros(THREADS, "f4")}
        dispatch = functools.partial(session.run, buffers=buffers, grid=THREADS)
        in_c()
        assert (dispatch().buffers[2] == c).all()
        ours, peer = best_time(dispatch, 9), best_time(in_c, 9)
        yield Figure(
            f"a shader's {name} on a million threads, with inscount",
            f"{ours * 1e3:.2f} ms",
            f"scalar C: {peer * 1e3:.2f} ms",
            peer / ours,
            at_least=0.5,
        )


def bench_memory_of_a_dispatch():
    path = scratch("threads.s")
    path.write_text(".isa apple9\nget.sr r0, sr_grid_x\nst.dev r0, u0..u1, 0\nend")
    command = EMU, "run", "-t", "inscount", "--engine", "llvm", path, "--buffer", "0=zeros:4"
    process(*command, "--grid", 1, runs=1)  # compiling takes memory of its own
    few, many = (process(*command, "--grid", n, runs=1).peak_bytes for n in (1 << 10, 1 << 26))
    yield Figure(
        "peak memory of 64 million threads",
        f"{many >> 20} MiB",
        f"a thousand: {few >> 20} MiB",
        many / few,
        at_most=1.1,
    )
