"""Running native guests under emu, and on the real machine for comparison."""

import ctypes
import functools
import os
import platform
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import needs
import pytest

import emu
from emu import IPoint, Tool

NATIVE = needs.FIXTURES / "native"
ISAS = ("x86-64", "aarch64")
X86 = NATIVE / "cases-x86-64"

_TRACE_ME, _SINGLE_STEP = 0, 9


class Outcome(NamedTuple):
    value: int | None
    fault: emu.Fault | None
    output: bytes
    instructions: int
    report: dict


def cases(isa):
    return NATIVE / f"cases-{isa}"


def run(program, *args, tools=(), stdin=None, argv0=None, **settings):
    session = emu.Session(program, ["inscount", *tools], **settings)
    value = fault = None
    with tempfile.TemporaryFile() as output:
        try:
            value = session.run(args=args, argv0=argv0, stdin=stdin, stdout=output).value
        except emu.Fault as raised:
            fault = raised
        output.seek(0)
        report = session.report()
        count = report["tools"]["inscount"]["instructions"]
        return Outcome(value, fault, output.read(), count, report)


def tool(**hooks):
    """A tool made of functions, each of which takes what its hook does."""
    return type("Probe", (Tool,), {name: staticmethod(hook) for name, hook in hooks.items()})()


class EachInstruction(Tool):
    """Makes the engine step, and counts in three ways."""

    def __init__(self):
        self.called, self.counted, self.recorded = 0, self.counter(), 0
        self.rows = self.buffer(self.take)

    def on_ins(self, ins):
        ins.insert_call(IPoint.BEFORE, self.call)
        ins.insert_count(IPoint.BEFORE, self.counted)
        ins.insert_record(IPoint.BEFORE, self.rows, emu.Arg.PC)

    def call(self):
        self.called += 1

    def take(self, rows):
        self.recorded += len(rows)

    def finish(self):
        return {self.called, self.counted.value, self.recorded}


def real_x86():
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("this machine is not x86-64 Linux")


def system_program(name):
    real_x86()
    return needs.program(name)


def sysroot():
    folder = Path("/usr/aarch64-linux-gnu")
    if not (folder / "lib" / "libc.so.6").exists():
        pytest.skip("libc6-arm64-cross is not installed")
    return folder


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="emu-native-")


@functools.cache
def guest(*flags, source="guest.c"):
    """A C file, built for this machine."""
    path = Path(tempfile.mkdtemp(dir=_scratch().name)) / "guest"
    command = [system_program("gcc"), "-g", "-w", *flags, NATIVE / source, "-o", path]
    subprocess.run(command, check=True)
    return path


@functools.cache
def built(name, isa="x86-64"):
    """One of the C files in fixtures/native, linked statically so that it starts quickly."""
    path = Path(tempfile.mkdtemp(dir=_scratch().name)) / name
    compiler = system_program("gcc" if isa == "x86-64" else "aarch64-linux-gnu-gcc")
    flags = "-O1", "-g", "-w", "-static", "-pthread"
    subprocess.run([compiler, *flags, NATIVE / f"{name}.c", "-o", path, "-lm"], check=True)
    return path


def single_steps(program, *args):
    """How many instructions begin when the real kernel steps the program to its end or fault."""
    real_x86()
    ptrace = ctypes.CDLL(None).ptrace
    child = subprocess.Popen(
        [program, *args], stdout=subprocess.DEVNULL, preexec_fn=lambda: ptrace(_TRACE_ME, 0, 0, 0)
    )
    steps, (_, status) = 0, os.waitpid(child.pid, 0)
    while os.WIFSTOPPED(status) and os.WSTOPSIG(status) == signal.SIGTRAP:
        assert ptrace(_SINGLE_STEP, child.pid, None, None) == 0
        steps, (_, status) = steps + 1, os.waitpid(child.pid, 0)
    if os.WIFSTOPPED(status):
        child.kill()
    child.wait()
    return steps
