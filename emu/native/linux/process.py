"""One process: its memory, its open files and its signal handlers."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from emu.errors import InputError
from emu.loaders.elf.executable import Executable
from emu.native.engine.memory import page_up
from emu.native.engine.processor import Processor
from emu.native.linux.state import startup
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.mappings import Mappings
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.paths import Paths
from emu.native.linux.state.thread import Thread
from emu.native.linux.state.user import UserMemory


class Launch(NamedTuple):
    file: Executable
    path: bytes
    arguments: Sequence[bytes]
    environment: Sequence[bytes]


class Process:
    """A replayed process never opens its `descriptors` or `paths`."""

    def __init__(
        self,
        launch: Launch,
        processor: Processor,
        descriptors: Descriptors,
        outside: Outside,
        sysroot: bytes,
    ) -> None:
        self._launch, self._outside = launch, outside
        self.processor, self.descriptors = processor, descriptors
        self.user = UserMemory(processor.memory)
        self.mappings = Mappings(self.user, descriptors, outside, processor.images)
        self.limits: dict[int, bytes] = {}  # that the guest has set
        self.handlers: dict[int, bytes] = {}
        self.thread = Thread(processor.cpu, os.path.basename(launch.path)[:15], self.handlers)
        own_files = {
            b"cmdline": lambda: b"".join(text + b"\0" for text in launch.arguments),
            b"environ": lambda: b"".join(text + b"\0" for text in launch.environment),
            b"comm": lambda: self.thread.name + b"\n",
            b"maps": self.mappings.describe,
        }
        self.paths = Paths(descriptors, sysroot, launch.path, own_files)

    def load(self, random: bytes) -> None:
        """Map the program and its interpreter, and make the thread ready to start."""
        file, isa, memory = self._launch.file, self.processor.isa, self.processor.memory
        base = startup.main_base(file)
        self.mappings.load(file, base, self._launch.path)
        self.mappings.heap_start = self.mappings.heap_end = page_up(base + file.span.stop)
        entry, interpreter_base = base + file.entry, 0
        if file.interpreter is not None:
            path, interpreter = self._read_interpreter(file.interpreter)
            interpreter_base = startup.interpreter_base(memory, interpreter)
            self.mappings.load(interpreter, interpreter_base, path)
            self.processor.images.add_file(os.fsdecode(path), interpreter, interpreter_base)
            entry = interpreter_base + interpreter.entry
        identity = self._outside.ask("identity", _identity, int, int, int, int)
        auxiliary = startup.auxiliary_entries(
            file, base, interpreter_base, identity, isa.hardware_capabilities
        )
        sp = startup.build_stack(memory, *self._launch, auxiliary, isa.machine_name, random)
        self.thread.registers.set(isa.sp, sp)
        self.thread.pc = entry % (1 << 64)

    def close(self) -> None:
        try:
            self.mappings.shared.close()
        finally:
            self.descriptors.close_all()

    def _read_interpreter(self, name: bytes) -> tuple[bytes, Executable]:
        try:
            path, data = self.mappings.read_whole_file(self.paths, name)
            interpreter = Executable(data)
            if interpreter.isa != self._launch.file.isa:
                raise InputError(f"it is for {interpreter.isa}")
        except (OSError, InputError) as error:
            triplet = f"{self.processor.isa.machine_name.decode()}-linux-gnu"
            program = os.fsdecode(self._launch.path)
            raise InputError(
                f"{program}: cannot load its interpreter {os.fsdecode(name)}: "
                f"{getattr(error, 'strerror', error)}; give the folder that holds its libraries, "
                f"as in --sysroot /usr/{triplet}"
            ) from None
        return path, interpreter


def _identity() -> list[int]:
    return [os.getuid(), os.geteuid(), os.getgid(), os.getegid()]
