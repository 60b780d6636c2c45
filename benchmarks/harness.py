"""What the benchmarks share. Each figure is a ratio to a peer measured in the same run."""

import functools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
EXAMPLES = ROOT / "examples"
EMU = str(Path(sys.executable).with_name("emu"))


class Unavailable(Exception):
    """A peer or input is missing on this machine."""


class Figure(NamedTuple):
    name: str
    ours: str
    peer: str
    ratio: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def holds(self):
        return (self.at_least or 0) <= self.ratio <= (self.at_most or float("inf"))


class Process(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="emu-bench-")


def scratch(name):
    return Path(_scratch().name) / name


@functools.cache
def traffic(packets):
    path = scratch(f"traffic-{packets}.pcap")
    subprocess.run([sys.executable, EXAMPLES / "make_traffic.py", path, str(packets)], check=True)
    return path


def process(*command, runs=3):
    """The fastest of `runs` whole-process runs."""
    return min(_process_once([str(part) for part in command]) for _ in range(runs))


# A child's peak memory starts at its parent's, so a small process in between does the measuring.
_MEASURE = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - start, usage.ru_maxrss << 10, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def _process_once(command):
    if not shutil.which(command[0]):
        raise Unavailable(f"{command[0]} is not installed")
    with tempfile.TemporaryFile() as out:
        measure = [sys.executable, "-S", "-c", _MEASURE, scratch("measured"), *command]
        done = subprocess.run(measure, stdout=out, stderr=subprocess.PIPE)
        if done.returncode == 77:
            raise Unavailable("this machine cannot load eBPF")
        if done.returncode:
            raise RuntimeError(f"{command} failed: {done.stderr.decode(errors='replace')}")
        seconds, peak_bytes = scratch("measured").read_text().split()
        out.seek(0)
        return Process(float(seconds), int(peak_bytes), out.read(1 << 20).decode(errors="replace"))


def best_time(function, runs=3):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)
