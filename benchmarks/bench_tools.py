"""The bundled tools: analyses against inscount, and tracers against a callback for each event."""

import json
from pathlib import Path

from harness import EMU, EXAMPLES, Figure, Unavailable, process, scratch, traffic

ANALYSES = ("deadwrites", "reglife", "coverage", "opcodemix")
BASELINE = Path(__file__).with_name("packs_each_event.py")


def _gateway(packets):
    flags = "--prog", "gateway", "--maps", EXAMPLES / "gateway.maps.json"
    return EXAMPLES / "gateway.bpf.o", *flags, "--pcap", traffic(packets)


def _scatter(rounds):
    return EXAMPLES / "crunch.bpf.o", "--prog", "scatter", "--repeat", rounds


def bench_analyses():
    ours = process(EMU, "run", *(f"-t{tool}" for tool in ANALYSES), *_gateway(100_000)).seconds
    peer = process(EMU, "run", "-tinscount", *_gateway(100_000)).seconds
    name = f"{', '.join(ANALYSES)} together, 100,000 packets"
    yield Figure(name, f"{ours:.2f} s", f"inscount {peer:.2f} s", ours / peer, at_most=5)


def bench_each_tool():
    peer = process(EMU, "run", "-tinscount", *_gateway(100_000), runs=2).seconds
    for tool in ("profile", "reglife", "deadwrites:memory=1", "branches", "calltrace", "strace"):
        ours = process(EMU, "run", f"-t{tool}", *_gateway(100_000), runs=2).seconds
        times = f"{ours:.2f} s", f"inscount {peer:.2f} s"
        yield Figure(f"{tool}, 100,000 packets, time", *times, ours / peer)


def _seconds_to_write(*flags):
    """The best of two processes, each with a new file: freeing an old one takes time too."""
    times = []
    for _ in range(2):
        times.append(process(EMU, "run", *flags, runs=1).seconds)
        scratch("events").unlink()
    return min(times)


def _rate(tracer, flags, job, size):
    """Events a second, from a long and a short run, so that start-up counts for neither side."""
    events, seconds = [], []
    for each in (size, size // 10):
        report = process(EMU, "run", "--json", f"-t{tracer}", *job(each), runs=1).output
        result = json.loads(report)["tools"][tracer]
        events.append(result.get("instructions") or result["reads"] + result["writes"])
        seconds.append(_seconds_to_write(*flags, *job(each)))
    if seconds[0] <= seconds[1]:
        raise Unavailable("the machine is too busy to tell a long run from a short one")
    return (events[0] - events[1]) / (seconds[0] - seconds[1])


def bench_tracers():
    output = scratch("events")
    for workload, job, size in (("gateway", _gateway, 1_000_000), ("scatter", _scatter, 400)):
        for tracer in ("itrace", "memtrace"):
            ours = _rate(tracer, (f"-t{tracer}", "--engine=llvm", "-o", output), job, size)
            baseline = f"-t{BASELINE}:like={tracer},path={output}"
            peer = _rate(tracer, (baseline, "--engine=llvm"), job, size // 20)
            yield Figure(
                f"{tracer} to a trace, {workload}",
                f"{ours / 1e6:.1f} M events/s",
                f"a map for each event {peer / 1e6:.1f} M events/s",
                ours / peer,
                at_least=10,
            )
