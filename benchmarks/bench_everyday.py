"""Programs that live in helpers and maps, against the time that Linux reports in each."""

import functools
import json
import statistics
import struct
import subprocess
import sysconfig
import time
from pathlib import Path

from bench_engine import GATEWAY, kernel_run
from harness import EMU, Figure, Unavailable, process, scratch

import emu

_HEAD = bytes.fromhex("020000000001 020000000002 0800 4500 0032 00000000 4011 0000")
_TAIL = bytes.fromhex("c0000201 c000 0050 001e 1234") + bytes(22)
# Each is a system call for the kernel, so it gets fewer.
_PACKETS, _KERNEL_PACKETS = 500_000, 100_000


@functools.cache
def flows(count):
    """A capture of 64-byte UDP frames, each from a new source address."""
    with open(path := scratch(f"flows-{count}.pcap"), "wb") as capture:
        capture.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
        for n in range(count):
            record = struct.pack("<4I", 1_700_000_000 + n // 10**6, n % 10**6, 64, 64)
            capture.write(record + _HEAD + struct.pack(">I", 0x0A000000 + n) + _TAIL)
    return path


@functools.cache
def built(name):
    source, path = Path(__file__).with_name(f"{name}.bpf.c"), scratch(f"{name}.bpf.o")
    headers = f"-I/usr/include/{sysconfig.get_config_var('MULTIARCH')}"
    flags = ("-O2", "-g", "-target", "bpf", "-mcpu=v3", "-fno-strict-aliasing", headers)
    try:
        subprocess.run(["clang-19", *flags, "-c", source, "-o", path], check=True)
    except FileNotFoundError:
        raise Unavailable("clang-19 is not installed") from None
    return path


def emu_nanoseconds(program, name):
    """CPU time for a packet, with reading the capture. Each run has new maps and ready code."""
    capture = flows(_PACKETS)

    def once():
        with emu.Session(program, ["inscount"], engine="llvm") as session:
            session.run_job(name, pcap=flows(100))
            start = time.process_time()
            session.run_job(name, pcap=capture)
            return time.process_time() - start

    return min(once() for _ in range(3)) / _PACKETS * 1e9


def kernel_nanoseconds(path, name):
    done = kernel_run(path, "--prog", name, "--pcap", flows(_KERNEL_PACKETS), runs=1)
    return json.loads(done.output)["seconds"] / _KERNEL_PACKETS * 1e9


def _compare(path, names, title):
    program, ratios = emu.load(path), []
    for name in names:
        theirs, ours = kernel_nanoseconds(path, name), emu_nanoseconds(program, name)
        ratios.append(theirs / ours)
        label = f"`{name}` with inscount, a packet: speed against Linux"
        yield Figure(label, f"{ours:,.0f} ns", f"{theirs:,.0f} ns", theirs / ours, at_least=1)
    yield Figure(f"{title}: geometric mean", "", "", statistics.geometric_mean(ratios), at_least=2)


def bench_everyday():
    path = built("everyday")
    yield from _compare(path, emu.load(path).entry_points, "Everyday programs")


def bench_other_helpers():
    path, everyday = built("helpers"), emu.load(built("everyday")).entry_points
    names = [name for name in emu.load(path).entry_points if name not in everyday]
    yield from _compare(path, names, "Programs on the other maps and helpers")


def bench_new_flows():
    ours = process(EMU, "run", "-t", "inscount", *GATEWAY, "--pcap", flows(1_000_000)).seconds
    theirs = kernel_run(*GATEWAY, "--pcap", flows(1_000_000), runs=1).seconds
    name = "Gateway with inscount, 1,000,000 new flows: speed against `kernel-run`"
    yield Figure(name, f"{ours:.2f} s", f"{theirs:.2f} s", theirs / ours, at_least=8)
