"""The eBPF engine against Linux's JIT, a bare Python loop, and Python's own start-up."""

import json
import subprocess
import sys
import time

from harness import EMU, EXAMPLES, SHARED, Figure, Unavailable, best_time, process, scratch, traffic

import emu

SEED_PACKET = bytes(range(1, 17)).hex()
CRUNCH = EXAMPLES / "crunch.bpf.o"
GATEWAY = (
    EXAMPLES / "gateway.bpf.o",
    "--prog",
    "gateway",
    "--maps",
    EXAMPLES / "gateway.maps.json",
)


class CountEach(emu.Tool):
    def __init__(self):
        self.count = self.counter()

    def on_ins(self, ins):
        ins.insert_count(emu.IPoint.BEFORE, self.count)


class CallEach(emu.Tool):
    calls = 0

    def on_ins(self, ins):
        ins.insert_call(emu.IPoint.BEFORE, self.call)

    def call(self):
        self.calls += 1


def kernel_run(*args, runs=3):
    oracle = SHARED / "oracle/kernel-run"
    if not oracle.exists():
        raise Unavailable("../shared/oracle/kernel-run is absent")
    return process(sys.executable, oracle, *args, runs=runs)


def bench_crunch():
    """Run time alone, on both sides: neither compiler is timed."""
    for name in ("mix", "scatter", "collatz"):
        flags = {"packet": SEED_PACKET, "repeat": 4000}
        kernel = kernel_run(CRUNCH, "--prog", name, "--packet", SEED_PACKET, "--repeat", 4000)
        theirs = json.loads(kernel.output)["seconds"]
        session = emu.Session(CRUNCH, ["inscount", CountEach()])
        session.run_job(name, **flags)
        ours = best_time(lambda: session.run_job(name, **flags))  # noqa: B023
        millions = session.finish()["inscount"]["mean"] * flags["repeat"] / 1e6
        yield Figure(
            f"`{name}` with inscount and a count on each instruction: speed against Linux's JIT",
            f"{millions / ours:,.0f} MIPS",
            f"{millions / theirs:,.0f} MIPS",
            theirs / ours,
            at_least=0.8,
        )


def bench_gateway():
    ours = process(EMU, "run", "-t", "inscount", *GATEWAY, "--pcap", traffic(1_000_000))
    theirs = kernel_run(*GATEWAY, "--pcap", traffic(1_000_000))
    name = "Gateway with inscount, 1,000,000 packets"
    times = f"{ours.seconds:.2f} s", f"{theirs.seconds:.2f} s"
    yield Figure(f"{name}: time against `kernel-run`", *times, ours.seconds / theirs.seconds, 1 / 3)
    yield Figure(
        f"{name}: peak memory",
        f"{ours.peak_bytes / 1e6:.0f} MB",
        "300 MB",
        ours.peak_bytes / 3e8,
        1,
    )
    records = traffic(1_000_000).read_bytes()
    with open(longer := scratch("traffic-10m.pcap"), "wb") as file:
        file.writelines([records, *[records[24:]] * 9])
    del records
    more = process(EMU, "run", "-t", "inscount", *GATEWAY, "--pcap", longer, runs=1)
    longer.unlink()
    sizes = f"{more.peak_bytes / 1e6:.0f} MB", f"{ours.peak_bytes / 1e6:.0f} MB"
    yield Figure(
        "Ten times the packets: peak memory", *sizes, more.peak_bytes / ours.peak_bytes, 1.05
    )


def bench_python_calls():
    """With the default engine, compile time included."""
    jobs = {
        "mix": (CRUNCH, {"packet": SEED_PACKET, "repeat": 60}),
        "scatter": (CRUNCH, {"packet": SEED_PACKET, "repeat": 60}),
        "collatz": (CRUNCH, {"packet": SEED_PACKET, "repeat": 120}),
        "gateway": (GATEWAY[0], {"pcap": traffic(100_000)}),
    }
    for name, (path, flags) in jobs.items():
        ours, calls = min(_call_each(path, name, flags) for _ in range(3))

        def bare_loop(calls=calls):
            call = CallEach().call
            for _ in range(calls):
                call()

        theirs = best_time(bare_loop)
        yield Figure(
            f"A Python call on each instruction of `{name}`, against a bare loop of calls",
            f"{ours / calls * 1e9:.0f} ns",
            f"{theirs / calls * 1e9:.0f} ns",
            ours / theirs,
            at_most=3,
        )


def _call_each(path, name, flags):
    tool, start = CallEach(), time.perf_counter()
    emu.Session(path, [tool]).run_job(name, **flags)
    return time.perf_counter() - start, tool.calls


def bench_start_up():
    ours = process(EMU, "run", "-t", "inscount", *GATEWAY, runs=15).seconds
    theirs = process(sys.executable, "-c", "import elftools.elf.elffile", runs=15).seconds
    times = f"{ours * 1e3:.0f} ms", f"{theirs * 1e3:.0f} ms"
    yield Figure("One gateway packet, against importing pyelftools", *times, ours / theirs, 3)


def large_object(instructions):
    """Stages of packet arithmetic in functions of their own, all of which the first packet runs."""
    stage = "".join(
        f"if (p[{n % 60}] & {1 << n % 7}) h = h * {2 * n + 3} + p[{n * 7 % 60}];\n"
        f"h ^= h >> {n % 13 + 1};\n"
        for n in range(100)
    )
    stages = range(instructions // 895)
    source = [
        "typedef unsigned char u8; struct xdp_md { unsigned data, data_end; };\n",
        *(
            f"__attribute__((noinline)) static long s{n}(volatile u8 *p, unsigned long h)"
            f" {{\n{stage}return h + {n};\n}}\n"
            for n in stages
        ),
        '__attribute__((section("xdp"))) int large(struct xdp_md *ctx) {\n',
        "unsigned char *p = (void *)(long)ctx->data; long h = 0;\n",
        "if (p + 60 > (unsigned char *)(long)ctx->data_end) return 0;\n",
        *(f"h = s{n}(p, h);\n" for n in stages),
        "return h & 3;\n}\n",
    ]
    (c_file := scratch(f"large{instructions}.c")).write_text("".join(source))
    flags = [
        "-O2",
        "-g",
        "-target",
        "bpf",
        "-mcpu=v3",
        "-c",
        c_file,
        "-o",
        c_file.with_suffix(".o"),
    ]
    try:
        subprocess.run(["clang-19", *flags], check=True)
    except FileNotFoundError:
        raise Unavailable("clang-19 is not installed") from None
    return c_file.with_suffix(".o")


def bench_large_program():
    small, large = large_object(10_000), large_object(100_000)
    size = sum(1 for _ in emu.load(large).image.instructions)
    ours, tenth = (process(EMU, "run", "-t", "inscount", path).seconds for path in (large, small))
    theirs = process("llvm-objdump-19", "-dS", large).seconds
    name = f"First packet of a program of {size:,} instructions"
    seconds = f"{ours:.2f} s"
    yield Figure(
        f"{name}, against `llvm-objdump -dS`", seconds, f"{theirs:.2f} s", ours / theirs, 3
    )
    yield Figure(f"{name}, against a tenth of that", seconds, f"{tenth:.2f} s", ours / tenth, 12)
