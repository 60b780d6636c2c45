"""How the static views grow with the size of the code, and `emu dis --raw` beside llvm-objdump."""

import functools
import random

from harness import EMU, Figure, process, scratch

from emu.ebpf.asm.assembler import assemble_program

SMALL, LARGE = 10_000, 100_000
SHAPES = {"one function": LARGE, "many functions": 50}  # and the instructions in a function


def _statement(rng):
    a, b, number = rng.randrange(10), rng.randrange(10), rng.randrange(1 << 20)
    return rng.choice(
        (
            f"r{a} += {number}",
            f"w{a} ^= w{b}",
            f"r{a} = r{b}",
            f"r{a} = {number}",
            f"r{a} = *(u64 *)(r10 - {8 + number % 63 * 8})",
            f"*(u32 *)(r{a} + {number % 1000}) = w{b}",
        )
    )


def _function(rng, number, size, is_last):
    yield f".globl f{number}\nf{number}:"
    for index in range(size - 1):
        distance = rng.randrange(-min(index, 12) - 1, min(size - index - 1, 40))
        if rng.random() < 0.15:
            yield f"if r{rng.randrange(10)} > {rng.randrange(1000)} goto {distance:+}"
        elif rng.random() < 0.02:
            yield "call bpf_ktime_get_ns" if is_last else f"call f{number + 1}"
        else:
            yield _statement(rng)
    yield "exit"


@functools.cache
def _object(shape, instructions):
    rng, size = random.Random(1), min(SHAPES[shape], instructions)
    count = instructions // size
    lines = [line for n in range(count) for line in _function(rng, n, size, n == count - 1)]
    path = scratch(f"views-{size}-{instructions}.o")
    path.write_bytes(assemble_program("\n".join([".section xdp", *lines]), path.name))
    return path


def bench_growth():
    for shape in SHAPES:
        for view in (("dis",), ("analyze",), ("analyze", "--json"), ("cfg", "--format", "svg")):
            small, large = (process(EMU, *view, _object(shape, n)).seconds for n in (SMALL, LARGE))
            yield Figure(
                f"`emu {' '.join(view)}`, {LARGE:,} instructions in {shape}",
                f"{large:.2f} s",
                f"{small:.2f} s on {SMALL:,}",
                large / small,
                at_most=12,
            )


def bench_raw_listing():
    for shape in SHAPES:
        path = _object(shape, LARGE)
        ours = process(EMU, "dis", "--raw", path, runs=5).seconds
        peer = process("llvm-objdump-19", "-d", "--mcpu=v4", path, runs=5).seconds
        yield Figure(
            f"`emu dis --raw`, {LARGE:,} instructions in {shape}",
            f"{ours:.2f} s",
            f"llvm-objdump {peer:.2f} s",
            ours / peer,
            at_most=3,
        )
