"""What the benchmarks share. Each figure is a ratio to a peer measured in the same run."""

import functools
import os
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


def _process_once(command):
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        start = time.perf_counter()
        try:
            child = subprocess.Popen(command, stdout=out, stderr=err)
        except FileNotFoundError:
            raise Unavailable(f"{command[0]} is not installed") from None
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if child.returncode == 77:
            raise Unavailable("this machine cannot load eBPF")
        if child.returncode:
            raise RuntimeError(f"{command} failed: {err.read().decode(errors='replace')}")
        return Process(seconds, usage.ru_maxrss << 10, out.read(1 << 20).decode(errors="replace"))


def best_time(function, runs=3):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)
