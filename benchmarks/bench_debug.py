"""Jumping about in a long trace, against replaying all of it."""

import json
import sys

from harness import EMU, EXAMPLES, Figure, process, scratch, traffic

PACKETS = 1_000_000
MOVES = """
import json, random, sys, time, emu

def seconds(move, *args, **options):
    start = time.process_time()
    move(*args, **options)
    cursor.registers
    return time.process_time() - start

cursor, jumps, steps, draw = emu.open_trace(sys.argv[1]).cursor(), [], [], random.Random(0)
if (invocations := cursor.saved.invocations) > 1:
    cursor.goto(invocations - 1)
    places = [(invocation, 0) for invocation in draw.sample(range(1, invocations), 20)]
else:
    cursor.resume()
    places = [(0, count) for count in draw.sample(range(1, cursor.position.instructions), 20)]
length = cursor.position.instructions
for place in places:
    jumps.append(seconds(cursor.goto, *place))
    steps.append(seconds(cursor.step, "instruction", reverse=True))
cursor.close()
print(json.dumps([sorted(jumps), sorted(steps), length]))
"""
WHOLE = """
import sys, time, emu
start = time.process_time()
emu.Replay(sys.argv[1]).advance()
print(time.process_time() - start)
"""
NEXT = """
import json, sys, time, emu
with emu.open_trace(sys.argv[1]).cursor() as cursor:
    point = cursor.break_at("4")
    cursor.resume(), cursor.delete(point.number)
    start = time.process_time()
    cursor.step(over=True)
    assert cursor.frames[0].source.line == 5
    print(json.dumps([time.process_time() - start, cursor.position.instructions]))
"""
RECURSION = """volatile long total;
__attribute__((noipa)) void fib(int n, int skipped) {
    if (n < 2) return;
    fib(n - 1, 0);
    if (!skipped) fib(n - 2, 0);
    total++;
}
int main(void) { fib(35, 1); }
"""
BPF_LOOP = """static long (*loop)(int, void *, void *, long) = (void *)181;
static int add(int i, long *sum) { *sum += i; return 0; }
__attribute__((section("kprobe/x"))) int probe(void *ctx) { long sum = 0;
    loop(8000000, add, &sum, 0);
    return sum;
}
"""
PYTHON = """
import json, re
for n in range(5000):
    json.loads(text := json.dumps({"n": n, "words": [str(n)] * 5})), re.findall("[a-z]+", text)
"""
THREADS = """
#include <pthread.h>
#include <stdlib.h>
enum { THREADS = 4, WORDS = 1 << 22, BATCH = 4096 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long total;

static void *work(void *seed) {
    long *heap = malloc(8 * WORDS), sum = (long)seed;
    for (long n = 0; n < 2 * WORDS + WORDS / 4; n++) {
        sum = n < WORDS ? heap[n] = sum * 3 + n : sum + heap[n % WORDS];
        if (n % BATCH == 0)
            pthread_mutex_lock(&lock), total += sum, pthread_mutex_unlock(&lock);
    }
    return heap;
}

int main(void) {
    pthread_t threads[THREADS];
    for (long n = 0; n < THREADS; n++)
        pthread_create(threads + n, 0, work, (void *)n);
    for (long n = 0; n < THREADS; n++)
        pthread_join(threads[n], 0);
}
"""


def moves(subject, *run, judged="slowest"):
    """After one pass. `subject` may have a place for millions of instructions."""
    trace = scratch("long.trace")
    process(EMU, "run", "-o", trace, *run, runs=1)
    done = process(sys.executable, "-c", MOVES, trace, runs=1)
    whole = float(process(sys.executable, "-c", WHOLE, trace, runs=1).output)
    trace.unlink()
    jumps, steps, length = json.loads(done.output)
    subject = subject.format(round(length / 1e6))
    for name, times in (("A jump", jumps), ("A step back", steps)):
        found = {"median": times[len(times) // 2], "slowest": times[-1]}
        seconds, ((other, its_seconds),) = found.pop(judged), found.items()
        yield Figure(
            f"{name} in {subject}, the {judged} of 20",
            f"{seconds * 1e3:.0f} ms; the {other} {its_seconds * 1e3:.0f} ms",
            f"{whole:.2f} s to replay them",
            seconds / whole,
            at_most=0.05,
        )
    peak = done.peak_bytes
    yield Figure("Peak memory doing so", f"{peak / 1e6:.0f} MB", "500 MB", peak / 500e6, at_most=1)


def bench_seeking():
    """Its slowest move is the one that compiles the program with the debugger's probes."""
    program = EXAMPLES / "gateway.bpf.o", "--prog", "gateway"
    inputs = ["--maps", EXAMPLES / "gateway.maps.json", "--pcap", traffic(PACKETS)]
    yield from moves("a million packets", *program, *inputs, judged="median")


def bench_seeking_in_a_loop():
    yield from moves("{} million instructions of awk", "--", "awk", "BEGIN { while (n++ < 2e6); }")


def bench_seeking_in_much_code():
    yield from moves("{} million instructions of python3", "--", "/usr/bin/python3", "-c", PYTHON)


def bench_seeking_in_threads():
    source, program = scratch("threads.c"), scratch("threads")
    source.write_text(THREADS)
    process("gcc", "-O1", "-pthread", source, "-o", program, runs=1)
    yield from moves("{} million instructions of 4 threads with a 128 MiB heap", "--", program)


def long_step(subject, *run):
    trace = scratch("long.trace")
    process(EMU, "run", "-o", trace, *run, runs=1)
    seconds, length = json.loads(process(sys.executable, "-c", NEXT, trace, runs=2).output)
    whole = float(process(sys.executable, "-c", WHOLE, trace, runs=2).output)
    yield Figure(
        f"`next` over {round(length / 1e6)} million instructions of {subject}",
        f"{seconds:.2f} s",
        f"{whole:.2f} s to replay them",
        seconds / whole,
        at_most=5,
    )


def bench_stepping_over_a_call():
    source, program = scratch("fib.c"), scratch("fib")
    source.write_text(RECURSION)
    process("gcc", "-g", "-O1", "-static", source, "-o", program, runs=1)
    yield from long_step("a function that calls itself", "--", program)


def bench_stepping_over_bpf_loop():
    source, program = scratch("loop.c"), scratch("loop.o")
    source.write_text(BPF_LOOP)
    process("clang-19", "-target", "bpf", "-g", "-O2", "-c", source, "-o", program, runs=1)
    yield from long_step("`bpf_loop`", program, "--max-instructions", 10**9)
