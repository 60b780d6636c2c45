"""A million map entries through each interface."""

import json
import sys

from harness import EMU, ROOT, Figure, process, scratch

COUNT = 1_000_000
PROGRAM = ROOT / "tests" / "fixtures" / "sessions" / "million.bpf.o"
START = f"""
import emu, sys, time
view = emu.Session({str(PROGRAM)!r}).maps["numbers"]
keys = range({COUNT})
"""
TIMED = "start = time.process_time()\n{}\nprint(time.process_time() - start)"
FILLED = "view[:len(keys)] = keys\n"
# Python's own way to put the same numbers in bytes in a table.
PEER = f"""
import struct, time
keys, key, value, table = range({COUNT}), struct.Struct("I").pack, struct.Struct("Q").pack, {{}}
""" + TIMED.format("for n in keys: table[key(n)] = value(n)")
WAYS = {
    "stored one by one": ("", "for n in keys: view[n] = n", 6),
    "stored by `update`": ("", "view.update(zip(keys, keys))", 3),
    "read one by one": (FILLED, "for n in keys: view[n]", 6),
    "read by `items`": (FILLED, "for _ in view.items(): pass", 3),
    "stored as a slice": ("", FILLED, 1),
    "stored and read as NumPy arrays": (
        "import numpy; keys = numpy.arange(len(keys))\n",
        "view[keys] = keys; view[keys]",
        1,
    ),
}


def memory(name, run):
    megabytes = run.peak_bytes / 1e6
    return Figure(f"Peak memory, {name}", f"{megabytes:.0f} MB", "300 MB", megabytes / 300, 1)


def bench_views():
    peer = float(process(sys.executable, "-c", PEER, runs=1).output)
    runs = []
    for name, (before, work, most) in WAYS.items():
        runs.append(process(sys.executable, "-c", START + before + TIMED.format(work), runs=2))
        seconds = float(runs[-1].output)
        ours, theirs = f"{seconds:.2f} s", f"{peer:.2f} s to fill a dict"
        yield Figure(f"A million entries {name}", ours, theirs, seconds / peer, at_most=most)
    yield memory("the worst of those", max(runs, key=lambda run: run.peak_bytes))


def bench_files():
    names = (f"{n >> 16}.{n >> 8 & 255}.{n & 255}.0/24" for n in range(COUNT))
    cidrs, saved = scratch("cidrs.json"), scratch("saved.json")
    cidrs.write_text(json.dumps({"routes": dict.fromkeys(names, 1)}))
    run, parse = (EMU, "run", PROGRAM), "import json, sys; json.load(open(sys.argv[1]))"
    for name, path, more, most in (
        ("CIDRs in `--maps`", cidrs, (), 4),
        ("CIDRs in `--maps`, and then `--maps-out`", cidrs, ("--maps-out", saved), 6),
        ("saved entries in `--maps`", saved, (), 4),
    ):
        ours = process(*run, "--maps", path, *more, runs=2)
        peer = process(sys.executable, "-c", parse, path, runs=1).seconds
        times = f"{ours.seconds:.2f} s", f"{peer:.2f} s for `json.load`"
        yield Figure(f"A million {name}", *times, ours.seconds / peer, at_most=most)
        yield memory(f"a million {name}", ours)
