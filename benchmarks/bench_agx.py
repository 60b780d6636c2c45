"""How fast shaders are listed, beside eBPF, and how that grows with their size."""

import functools
import random
import struct

from harness import EMU, Figure, process, scratch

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
