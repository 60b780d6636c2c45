"""Jumping about in a long trace, against replaying all of it."""

import json
import sys

from harness import EMU, EXAMPLES, Figure, process, scratch, traffic

PACKETS = 1_000_000
JUMPS = """
import json, random, sys, time, emu

def seconds(move, *args, **options):
    start = time.process_time()
    move(*args, **options)
    cursor.registers
    return time.process_time() - start

cursor, jumps, steps = emu.open_trace(sys.argv[1]).cursor(), [], []
cursor.goto(cursor.saved.invocations - 1)
for invocation in random.Random(0).sample(range(1, cursor.saved.invocations), 20):
    jumps.append(seconds(cursor.goto, invocation))
    steps.append(seconds(cursor.step, "instruction", reverse=True))
whole = seconds(emu.Replay(sys.argv[1]).advance)
print(json.dumps([sorted(jumps), sorted(steps), whole]))
"""
BACK = """
import json, sys, time, emu
cursor = emu.open_trace(sys.argv[1]).cursor()
cursor.resume(), cursor.registers
start = time.process_time()
cursor.step("instruction", reverse=True), cursor.registers
middle = time.process_time()
emu.Replay(sys.argv[1]).advance()
print(json.dumps([cursor.position.instructions, middle - start, time.process_time() - middle]))
"""


def bench_stepping_back_in_a_process():
    """A process has no checkpoints, so this runs it again."""
    trace = scratch("process.trace")
    process(EMU, "run", "-o", trace, "--", "awk", "BEGIN { while (n++ < 2e6); }", runs=1)
    count, step, whole = json.loads(process(sys.executable, "-c", BACK, trace, runs=1).output)
    name = f"A step back after {count / 1e6:.0f} million instructions of a Linux program"
    yield Figure(name, f"{step:.2f} s", f"{whole:.2f} s to replay them", step / whole)


def bench_seeking():
    trace = scratch("long.trace")
    inputs = ["--maps", EXAMPLES / "gateway.maps.json", "--pcap", traffic(PACKETS), "-o", trace]
    process(EMU, "run", EXAMPLES / "gateway.bpf.o", "--prog", "gateway", *inputs, runs=1)
    done = process(sys.executable, "-c", JUMPS, trace, runs=1)
    trace.unlink()
    jumps, steps, whole = json.loads(done.output)
    for name, times in (("A jump", jumps), ("A step back", steps)):
        seconds = times[len(times) // 2]
        yield Figure(
            f"{name} in a million packets, the median of 20",
            f"{seconds * 1e3:.0f} ms; the slowest {times[-1] * 1e3:.0f} ms",
            f"{whole:.2f} s to replay them",
            seconds / whole,
            at_most=0.05,
        )
    peak = done.peak_bytes
    yield Figure("Peak memory doing so", f"{peak / 1e6:.0f} MB", "500 MB", peak / 500e6, at_most=1)
