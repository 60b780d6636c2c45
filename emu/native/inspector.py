"""A Linux program's threads, for a debugger."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing

from emu.instrument.image import Image
from emu.instrument.inspector import Inspector
from emu.native.engine.hooks.layout import MAX_ADDRESS, Frame
from emu.native.engine.images import FileImage
from emu.native.linux.state.futexes import key_of
from emu.native.linux.state.tasks import Thread

_X86 = "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip"
_GDB_LAYOUTS = {
    "x86-64": (
        "i386:x86-64",
        [
            *((name, 8) for name in _X86.split()),
            ("rflags", 4),
            ("selectors and x87", 6 * 4 + 8 * 10 + 8 * 4),
            *((f"xmm{n}", 16) for n in range(16)),
            ("mxcsr and orig_rax", 12),
            ("fs_base", 8),
            ("gs_base", 8),
        ],
    ),
    "aarch64": (
        "aarch64",
        [
            *((f"x{n}", 8) for n in range(31)),
            *(("sp", 8), ("pc", 8), ("nzcv", 4)),
            *((f"v{n}", 16) for n in range(32)),
        ],
    ),
}


class LinuxInspector(Inspector):
    def __init__(self, threads: Callable[[], Mapping[int, Thread]]) -> None:
        self._threads = threads

    def threads(self) -> dict[int, tuple[int, str]]:
        return {id: (t.process.id, os.fsdecode(t.name)) for id, t in self._threads().items()}

    def shares(self, thread: int, process: int, address: int) -> bool:
        threads = self._threads()
        other = next((each for each in threads.values() if each.process.id == process), None)
        return other is not None and key_of(other, address) == key_of(threads[thread], address)

    def call_site(self, thread: int, depth: int) -> int | None:
        calls = self._calls(thread)
        is_call = 0 < depth <= len(calls) and calls[depth - 1].return_pc < MAX_ADDRESS
        return calls[depth - 1].call_pc if is_call else None  # a signal's frame is not one

    def stack_floor(self, thread: int, depth: int) -> int:
        calls = self._calls(thread)[:depth]  # a signal's handler may have a stack of its own
        return min((call.caller_sp * (call.return_pc < MAX_ADDRESS) for call in calls), default=0)

    def fresh_starts(self, image: Image) -> Iterable[int]:
        """After an `exec`."""
        return [image.base + image.file.entry] if isinstance(image, FileImage) else []

    def gdb_layout(self, isa: str) -> tuple[str, list[tuple[str, int]]]:
        return _GDB_LAYOUTS[isa]

    def thread_registers(self, id: int) -> dict[str, int]:
        thread = self._threads()[id]
        processor, strand = thread.space.processor, thread.strand
        isa = processor.isa
        if processor.strand is strand:
            return {name: processor.cpu.get_numbered(n) for name, n in isa.registers.items()}
        with closing(isa.new_cpu()) as cpu:  # the thread's own is in use
            if strand.registers:
                cpu.restore(strand.registers)
            saved = {name: cpu.get_numbered(n) for name, n in isa.registers.items()}
        return saved | {isa.pc: strand.pc}

    def _calls(self, thread: int) -> list[Frame]:
        """Those that the running thread has open, the outermost first."""
        running = self._threads()[thread]
        frames = running.strand.call_stack.frames(running.space.processor.state.top)
        return [frame for frame in frames if frame.call_pc][::-1]
