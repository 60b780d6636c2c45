"""The library and the choice of tier: many short sessions, and many calls of one."""

import os
import sys
import tempfile
from unittest import mock

from bench_engine import CRUNCH, GATEWAY, SEED_PACKET, kernel_run, large_object
from harness import EMU, EXAMPLES, Figure, best_time, process, scratch, traffic

import emu

SMALL_TESTS = """
import sys, emu
for n in range(50):
    source = f"r1 = 0\\nr0 = {n if sys.argv[2] == 'own' else 0}\\nloop:\\nr0 += r1\\nr1 += 1\\n"
    program = emu.load((source + "if r1 < 200 goto loop\\nexit").encode(), name="test.s")
    emu.Session(program, engine=sys.argv[1]).run()
"""

MANY_SESSIONS = """
import sys, emu
program = emu.load(sys.argv[1])
for n in range(int(sys.argv[2])):  # each budget makes code of its own
    emu.Session(program, engine="llvm", max_instructions=10**6 + n).run("mix")
"""


def _seconds(command, engine, is_warm):
    """Cold, each run has a cache of its own. Warm, the llvm tier has filled one."""

    def once():
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, XDG_CACHE_HOME=cache),
        ):
            if is_warm:
                process(*command("llvm"), runs=1)
            return process(*command(engine), runs=3 if is_warm else 1).seconds

    return min(once() for _ in range(1 if is_warm else 2))


def bench_auto():
    large, python = large_object(3000), (sys.executable, "-c", SMALL_TESTS)
    run = (EMU, "run", "-t", "inscount", "--engine")
    jobs = {
        "2,700 instructions over 20,000 packets": lambda e: (
            *run,
            e,
            large,
            "--pcap",
            traffic(20_000),
        ),
        "the gateway over 1,000 packets": lambda e: (*run, e, *GATEWAY, "--pcap", traffic(1000)),
        "`mix` once": lambda e: (*run, e, CRUNCH, "--prog", "mix", "--packet", SEED_PACKET),
        "50 tests of one small loop": lambda e: (*python, e, "same"),
        "50 tests of different small loops": lambda e: (*python, e, "own"),
    }
    for name, command in jobs.items():
        for is_warm in (False, True):
            times = {e: _seconds(command, e, is_warm) for e in ("python", "llvm", "auto")}
            ours, better = times.pop("auto"), min(times, key=times.get)
            yield Figure(
                f"`--engine auto`, cache {'warm' if is_warm else 'cold'}: {name}",
                f"{ours:.2f} s",
                f"{better} {times[better]:.2f} s",
                ours / times[better],
                at_most=1.3,
            )


def bench_calls():
    """Against the kernel's test run, called from Python for each packet."""
    theirs = kernel_run(*GATEWAY, "--pcap", traffic(1_000_000)).seconds / 1e6
    gateway, tracing = emu.Session(GATEWAY[0]), emu.Session(EXAMPLES / "opens.bpf.o")
    packet, fields = traffic(1000).read_bytes()[40:104], {"args": [0, "/etc/hosts", 0]}
    calls = {
        "the gateway": (lambda: gateway.run("gateway", packet=packet), 4),
        "a tracepoint with a string": (lambda: tracing.run("report", ctx=fields), 20),
    }
    for name, (call, goal) in calls.items():
        ours = best_time(lambda: [call() for _ in range(10_000)], runs=5) / 1e4  # noqa: B023
        times = f"{ours * 1e6:.1f} µs", f"`kernel-run` {theirs * 1e6:.1f} µs a packet"
        yield Figure(f"`session.run` of {name}", *times, ours / theirs, at_most=goal)


def bench_leaks():
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(scratch("cache"))):
        few, many = (
            process(sys.executable, "-c", MANY_SESSIONS, CRUNCH, n, runs=1).peak_bytes
            for n in (200, 2200)
        )
    sizes = f"{many / 1e6:.0f} MB", f"{few / 1e6:.0f} MB after 200"
    yield Figure("Peak memory after 2,000 sessions that each compile", *sizes, many / few, 1.1)
