"""Linux programs with threads and children, beside callgrind."""

from harness import EMU, Figure, process, scratch

CALLGRIND = "valgrind", "--quiet", "--tool=callgrind", "--callgrind-out-file=/dev/null"


def _beside_callgrind(name, *command, at_most=None):
    ours = process(EMU, "run", "-t", "inscount", "--", *command, runs=2)
    theirs = process(*CALLGRIND, "--trace-children=yes", *command, runs=2)
    assert ours.output == theirs.output
    times = f"{ours.seconds:.2f} s", f"callgrind {theirs.seconds:.2f} s"
    return Figure(
        f"{name}, time with inscount", *times, ours.seconds / theirs.seconds, at_most=at_most
    )


def bench_threads():
    numbers = scratch("numbers.txt")
    numbers.write_text("".join(f"{n * n}\n" for n in range(200_000)))
    command = "/usr/bin/xz", "-T2", "-1", "--block-size=500000", "-c", numbers
    yield _beside_callgrind("xz -T2", *command, at_most=0.5)


def bench_pipeline():
    yield _beside_callgrind("a pipeline of four", "/bin/sh", "-c", "seq 999 | sort | uniq | wc")
