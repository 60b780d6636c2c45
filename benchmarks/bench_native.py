"""Linux programs, beside callgrind and beside a plain unicorn hook."""

import json
import random
import struct

from harness import EMU, ROOT, Figure, best_time, process, scratch

import emu

CALLGRIND = ("valgrind", "--quiet", "--tool=callgrind", "--callgrind-out-file=/dev/null")
ROUNDS, BASE = 250_000, 0x400000
# mov ecx, ROUNDS; again: add eax, ecx; rol eax, 5; xor eax, ebx; push rax; pop rbx; dec ecx;
# jnz again
LOOP = b"\xb9" + struct.pack("<I", ROUNDS) + bytes.fromhex("01c8 c1c005 31d8 50 5b ffc9 75f3")
EXIT = bytes.fromhex("31ff b83c000000 0f05")


def _beside_callgrind(*command, runs):
    """The fastest run of each, taken in turns, and the instructions that emu counted."""
    report, ours, theirs = scratch("native.json"), [], []
    for _ in range(runs):
        counting = EMU, "run", "-t", "inscount", "--json", "--report", report, "--"
        ours.append(process(*counting, *command, runs=1))
        theirs.append(process(*CALLGRIND, *command, runs=1))
    assert ours[0].output == theirs[0].output
    count = json.loads(report.read_text())["tools"]["inscount"]["instructions"]
    return min(ours).seconds, min(theirs).seconds, count


def bench_sort_and_hash():
    program = scratch("sorthash")
    process("gcc", "-O2", ROOT / "benchmarks" / "sorthash.c", "-o", program, runs=1)
    ours, theirs, count = _beside_callgrind(program, 540_000, runs=3)
    name = f"sort and hash, {count / 1e6:.0f}M instructions, speed with inscount"
    yield Figure(name, f"{ours:.2f} s", f"callgrind {theirs:.2f} s", theirs / ours, at_least=2)


def _sorts():
    lines, numbers = scratch("lines.txt"), random.Random(1)
    lines.write_text("".join(f"{numbers.getrandbits(64):x}\n" for _ in range(200_000)))
    process("gcc", "-O2", ROOT / "benchmarks" / "sorthash.c", "-o", scratch("sorthash"), runs=1)
    yield "GNU sort", ("/usr/bin/sort", "--parallel=1", lines)
    yield "sort and hash", (scratch("sorthash"), 540_000)


def bench_analyses():
    for name, command in _sorts():
        theirs = process(*CALLGRIND, *command, runs=2).seconds
        for tool, most in (("profile", 1), ("reglife", 3), ("deadwrites", 3)):
            ours = process(EMU, "run", "-t", tool, "--", *command, runs=2).seconds
            times = f"{ours:.2f} s", f"callgrind {theirs:.2f} s"
            yield Figure(f"{name}, time with {tool}", *times, ours / theirs, at_most=most)


def bench_much_code():
    """Python's start runs 150,000 different instructions."""
    python, trace = ("/usr/bin/python3", "-c", "pass"), scratch("python.trace")
    process(EMU, "run", "-t", "inscount", "-o", trace, "--", *python, runs=1)
    theirs = process(*CALLGRIND, *python).seconds
    coverage = process(EMU, "run", "-t", "coverage", "--", *python, runs=1)
    report = process(EMU, "report", trace, "-o", scratch("python.html"), runs=3)
    for name, done, most in (("coverage", coverage, 300), ("emu report", report, 500)):
        megabytes = done.peak_bytes / 2**20
        sizes = f"{megabytes:.0f} MB", f"a limit of {most} MB"
        yield Figure(f"{name} of python3 -c pass, memory", *sizes, megabytes / most, at_most=1)
    # Release 0.1.0 took 28 times as long as callgrind, and the goal is a fifth of that.
    times = f"{report.seconds:.1f} s", f"callgrind {theirs:.2f} s"
    yield Figure(
        "emu report of python3 -c pass, time", *times, report.seconds / theirs, at_most=5.6
    )
    for tool in ("coverage", "profile", "deadwrites", "reglife"):
        ours = process(EMU, "run", "-t", tool, "--", *python, runs=2).seconds
        times = f"{ours:.2f} s", f"callgrind {theirs:.2f} s"
        yield Figure(f"python3 -c pass, time with {tool}", *times, ours / theirs)


def bench_strace():
    command = "/usr/bin/dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=20000"
    ours = process(EMU, "run", "-t", "strace", "--", *command, runs=2).seconds
    theirs = process("strace", "-o", "/dev/null", *command, runs=2).seconds
    times = f"{ours:.2f} s", f"strace {theirs:.2f} s"
    yield Figure("40,000 system calls, time with strace", *times, ours / theirs)


def bench_ls():
    ours, theirs, _ = _beside_callgrind("/bin/ls", ROOT / "examples", runs=7)
    times = f"{ours * 1e3:.0f} ms", f"callgrind {theirs * 1e3:.0f} ms"
    yield Figure("/bin/ls, time with inscount", *times, ours / theirs, at_most=1)


class EachInstruction(emu.Tool):
    def __init__(self):
        self.count = 0

    def on_ins(self, ins):
        ins.insert_call(emu.IPoint.BEFORE, self.note, emu.Arg.PC)

    def note(self, pc):
        self.count += 1


def _program(code):
    size = 120 + len(code)
    header = struct.pack("<HHIQQQI6H", 2, 62, 1, BASE + 120, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<II6Q", 1, 5, 0, BASE, BASE, size, size, 4096)
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + header + segment + code


def _plain_unicorn():
    import unicorn

    cpu, count = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64), 0

    def note(cpu, pc, size, data):
        nonlocal count
        count += 1

    cpu.mem_map(BASE, 4096)
    cpu.mem_write(BASE, LOOP)
    cpu.mem_map(2 * BASE, 4096, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
    cpu.reg_write(unicorn.x86_const.UC_X86_REG_RSP, 2 * BASE + 4096)
    cpu.hook_add(unicorn.UC_HOOK_CODE, note)
    cpu.emu_start(BASE, BASE + len(LOOP))
    assert count == 1 + 7 * ROUNDS


def _under_emu():
    session = emu.Session(_program(LOOP + EXIT), [tool := EachInstruction()])
    assert session.run().instructions == tool.count == 4 + 7 * ROUNDS


def bench_python_call():
    ours, theirs = (7e-6 * ROUNDS / best_time(run) for run in (_under_emu, _plain_unicorn))
    speeds = f"{ours:.1f} M/s", f"UC_HOOK_CODE {theirs:.1f} M/s"
    yield Figure("Python call on each native instruction", *speeds, ours / theirs, at_least=2)
