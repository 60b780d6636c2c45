"""One process: its memory, its CPU, and what the kernel would keep for it."""

from __future__ import annotations

import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from emu.errors import Fault, InputError
from emu.instrument.guest import Host
from emu.loaders.elf.executable import Executable
from emu.native import startup
from emu.native.engine import Engine
from emu.native.images import Images
from emu.native.memory import page_up
from emu.native.outside import Outside, Span
from emu.native.syscalls import dispatch
from emu.native.syscalls.descriptors import Descriptors
from emu.native.syscalls.mappings import Mappings
from emu.native.syscalls.paths import Paths
from emu.native.syscalls.signals import Signals

if TYPE_CHECKING:
    from emu.native.program import NativeProgram


class Launch(NamedTuple):
    arguments: Sequence[bytes]
    environment: Sequence[bytes]
    sysroot: bytes
    streams: Sequence[int | None]
    seed: int
    max_instructions: int | None


class Process:
    """A replayed process never opens its `descriptors` or `paths`."""

    def __init__(
        self, program: NativeProgram, host: Host, images: Images, outside: Outside, launch: Launch
    ) -> None:
        self.program, self.images, self.outside, self.launch = program, images, outside, launch
        self.isa, tools = program.instruction_set, host.instrumentation
        watchers = tools if tools.watches(tools.invocations) else None
        self.engine = Engine(self.isa, images, watchers, launch.max_instructions, host.progress)
        self.memory = self.engine.memory
        self.mappings, self.signals = Mappings(self), Signals()
        self.descriptors = Descriptors(launch.streams if outside.is_live else ())
        self.paths = Paths(self)
        self.path = os.fsencode(program.image.name)
        self.name = os.path.basename(self.path)[:15]
        self.limits: dict[int, bytes] = {}  # that the guest has set
        self.notes: list[str] = []
        self.unknown_calls: Counter[str] = Counter()
        self.written: list[Span] = []  # by the system call that is under way
        self._draws = self._entry = 0

    def load(self) -> None:
        file, launch = self.program.file, self.launch
        base = startup.main_base(file)
        self.mappings.load(file, base, self.path)
        self.mappings.heap_start = self.mappings.heap_end = page_up(base + file.span.stop)
        self._entry, interpreter_base = base + file.entry, 0
        if file.interpreter is not None:
            path, interpreter = self._read_interpreter(file.interpreter)
            interpreter_base = startup.interpreter_base(self.memory, interpreter)
            self.mappings.load(interpreter, interpreter_base, path)
            self.images.add_file(os.fsdecode(path), interpreter, interpreter_base)
            self._entry = interpreter_base + interpreter.entry
        identity = self.outside.ask("identity", _identity, int, int, int, int)
        auxiliary = startup.auxiliary_entries(
            file, base, interpreter_base, identity, self.isa.hardware_capabilities
        )
        strings = self.path, launch.arguments, launch.environment
        sp = startup.build_stack(
            self.memory, file, *strings, auxiliary, self.isa.machine_name, self.random_bytes(16)
        )
        self.engine.set(self.isa.sp, sp)
        clock = partial(self.outside.ask, "clock", time.monotonic_ns, int)
        self.isa.install_hooks(self.engine, partial(dispatch.system_call, self), clock)

    def run(self) -> None:
        """It ends with Exited, Stopped or a Fault."""
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()  # what Python has printed comes before the guest's output
        try:
            self.engine.run(self._entry % (1 << 64))
        except Fault as fault:
            fault.hint = fault.hint or self.signals.hint_for(fault)
            raise

    def close(self) -> None:
        try:
            self.mappings.shared.close()
        finally:
            self.descriptors.close_all()
            self.engine.close()

    def put(self, address: int, data: bytes) -> None:
        """Write a system call's output to the guest."""
        if data:
            self.memory.write(address, data)
            self.written.append((address, len(data)))

    def random_bytes(self, size: int) -> bytes:
        from random import Random

        self._draws += 1
        return Random(self.launch.seed << 64 | self._draws).randbytes(size)

    def _read_interpreter(self, name: bytes) -> tuple[bytes, Executable]:
        try:
            path, data = self.mappings.read_whole_file(name)
            interpreter = Executable(data)
            if interpreter.isa != self.program.file.isa:
                raise InputError(f"it is for {interpreter.isa}")
        except (OSError, InputError) as error:
            triplet = f"{self.isa.machine_name.decode()}-linux-gnu"
            raise InputError(
                f"{self.program.image.name}: cannot load its interpreter {os.fsdecode(name)}: "
                f"{getattr(error, 'strerror', error)}; give the folder that holds its libraries, "
                f"as in --sysroot /usr/{triplet}"
            ) from None
        return path, interpreter


def _identity() -> list[int]:
    return [os.getuid(), os.geteuid(), os.getgid(), os.getegid()]
