"""`emu exec`, beside the kernel."""

import sys
from pathlib import Path

from harness import EMU, Figure, process, scratch

_CALLS = ("a lookup", 15), ("an update", 15), ("a batch's lookup", 2), ("a batch's update", 2)
_NO_BPF = """
import os, time
start = time.perf_counter()
for n in range(300_000):
    os.stat("/")
print(time.perf_counter() - start)
"""


def bench_map_calls():
    program = scratch("map_calls")
    process("gcc", "-O2", "-o", program, Path(__file__).with_name("map_calls.c"), runs=1)
    theirs = map(float, process(program, runs=1).output.split())
    ours = map(float, process(EMU, "exec", "--", program, runs=2).output.split())
    for (name, most), mine, peer in zip(_CALLS, ours, theirs, strict=True):
        times = f"{mine:,.0f} ns", f"Linux {peer:,.0f} ns"
        yield Figure(f"exec: time of {name}", *times, mine / peer, at_most=most)


def bench_no_calls():
    command = sys.executable, "-S", "-c", _NO_BPF
    ours, theirs = (float(process(*emu, *command).output) for emu in ((EMU, "exec", "--"), ()))
    times = f"{ours:.2f} s", f"alone {theirs:.2f} s"
    yield Figure("exec: time of other system calls", *times, ours / theirs, at_most=1.15)
