"""What recording costs in time, space and memory."""

import json
import sys

from harness import EMU, EXAMPLES, Figure, process, scratch, traffic

PACKETS = 100_000
COUNT_EVENTS = "import emu, sys; print(sum(1 for _ in emu.open_trace(sys.argv[1])))"


def gateway(*flags):
    inputs = ["--maps", EXAMPLES / "gateway.maps.json", "--pcap", traffic(PACKETS)]
    return [EMU, "run", EXAMPLES / "gateway.bpf.o", "--prog", "gateway", *inputs, *flags]


def bench_recording():
    plain = process(*gateway("-t", "inscount"), runs=5).seconds
    capture = traffic(PACKETS).stat().st_size
    for name, most in (("run.trace", 1.2), ("run.trace.zst", None)):
        seconds = process(*gateway("-t", "inscount", "-o", scratch(name)), runs=5).seconds
        size = scratch(name).stat().st_size
        yield Figure(
            f"Recording 100,000 packets to {name}",
            f"{seconds:.2f} s",
            f"{plain:.2f} s with no trace",
            seconds / plain,
            at_most=1.5,
        )
        yield Figure(
            f"Size of {name}",
            f"{size / 1e6:.1f} MB",
            f"{capture / 1e6:.1f} MB of capture",
            size / capture,
            at_most=most,
        )
    seconds = process(EMU, "replay", "-t", "inscount", scratch("run.trace")).seconds
    yield Figure("Replaying them", f"{seconds:.2f} s", f"{plain:.2f} s live", seconds / plain)


def bench_memory():
    """Each repeat of the capture is over 8 million instructions, and so events."""
    path, peaks = scratch("events.trace"), []
    for repeat in (1, 13):
        flags = ("-t", "itrace", "-t", "inscount", "--json", "--repeat", repeat, "-o", path)
        writing = process(*gateway(*flags), runs=1)
        reading = process(sys.executable, "-c", COUNT_EVENTS, path, runs=1)
        path.unlink()
        events = int(reading.output)
        assert events >= json.loads(writing.output)["tools"]["inscount"]["instructions"]
        peaks.append((events, {"writing": writing.peak_bytes, "reading": reading.peak_bytes}))
    (few, small), (many, large) = peaks
    for what in small:
        yield Figure(
            f"Peak memory {what} {many / 1e6:.0f} million events",
            f"{large[what] / 1e6:.0f} MB",
            f"{small[what] / 1e6:.0f} MB for {few / 1e6:.0f} million",
            large[what] / small[what],
            at_most=1.2,
        )


def bench_one_invocation():
    program, last = (EXAMPLES / "gateway.bpf.o", "--prog", "gateway"), 999_999
    for name in ("million.trace", "million.trace.zst"):
        process(EMU, "run", *program, "--pcap", traffic(last + 1), "-o", scratch(name), runs=1)
        replay = (EMU, "replay", "-t", "inscount", scratch(name), "--only")
        early, late = (process(*replay, only, runs=5).seconds for only in (5, last))
        peer = process(EMU, "run", *program, "-t", "inscount", runs=5).seconds
        scratch(name).unlink()
        times = f"{early:.2f} s", f"{peer:.2f} s to run one packet"
        yield Figure(f"`replay --only 5` of {name}", *times, early / peer, at_most=1.7)
        times = f"{late:.2f} s", f"{early:.2f} s for `--only 5`"
        yield Figure(f"`replay --only {last}` of {name}", *times, late / early, at_most=1.7)
