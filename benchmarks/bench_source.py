"""Source lines and inlined calls from the C library's debug file, beside llvm-symbolizer."""

import sys

from harness import Figure, Unavailable, process

import emu

LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"
ASK = """
import sys, emu
image = emu.load(sys.argv[1]).image
for pc in map(int, sys.argv[2:]):
    print(image.source_at(pc), image.inlined_at(pc))
"""


def bench_libc_source():
    image = emu.load(LIBC).image
    if not image.find_routine("_int_malloc"):
        raise Unavailable("libc6-dbg")
    pcs = [routine.pc + routine.size // 2 for routine in image.routines[::20]]
    ours = process(sys.executable, "-c", ASK, LIBC, *pcs).seconds
    peer = process("llvm-symbolizer-19", f"--obj={LIBC}", *pcs).seconds
    yield Figure(
        f"lines and inlined calls at {len(pcs)} places in libc",
        f"{ours:.2f} s",
        f"llvm-symbolizer {peer:.2f} s",
        ours / peer,
        at_most=4,
    )
