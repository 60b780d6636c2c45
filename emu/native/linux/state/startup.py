"""What `execve` does: reading a program and its interpreter, and laying them out with a stack."""

import errno
import os
import stat
import struct
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from emu.errors import InputError
from emu.files import MAX_FILE_BYTES
from emu.loaders.elf import executable
from emu.loaders.elf.executable import Executable
from emu.native.arch.isa import Isa
from emu.native.engine.hooks.layout import EXECUTE, PAGE, READ, WRITE
from emu.native.engine.regions import page_down, page_up
from emu.native.linux.state.errors import failure, require
from emu.native.linux.state.host import HostFile
from emu.native.linux.state.layout import STACK_BYTES
from emu.native.linux.state.mappings import Mappings
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.paths import CURRENT_FOLDER, Paths

MAX_ARGUMENT_BYTES = STACK_BYTES // 4  # with the environment, as in Linux

_PLATFORM, _RANDOM, _FILE_NAME = 15, 25, 31  # auxiliary entries that point into the stack


class Loaded(NamedTuple):
    path: bytes  # the host's
    file: Executable


class Launch(NamedTuple):
    program: Loaded
    interpreter: Loaded | None
    name: bytes  # as exec was given it
    arguments: Sequence[bytes]
    environment: Sequence[bytes]


def fits(arguments: Sequence[bytes], environment: Sequence[bytes]) -> bool:
    return sum(len(text) + 9 for text in (*arguments, *environment)) <= MAX_ARGUMENT_BYTES


def read_program(
    outside: Outside, paths: Paths, name: bytes, folder: int = CURRENT_FOLDER, runs: bool = True
) -> tuple[bytes, bytes]:
    """The host's path for it, and its contents. One that `runs` needs the right to."""
    opened: list[HostFile] = []

    def open_file() -> list[object]:
        try:
            found = paths.find(name, folder)
            may_run = stat.S_ISREG(os.stat(found.host).st_mode) and os.access(found.host, os.X_OK)
            require(may_run or not runs, errno.EACCES)
            opened.append(HostFile(os.open(found.host, os.O_RDONLY | os.O_NONBLOCK)))
        except OSError as error:
            return [b"", -(error.errno or errno.EIO)]
        return [found.path, opened[0].status.st_size]

    path, size = outside.ask("open", open_file, bytes, int)
    if size < 0:
        raise failure(-size % 4096)
    read = partial(os.pread, opened[0].number if opened else -1)
    return path, b"".join(outside.file_contents(read, 0, min(size, MAX_FILE_BYTES)))


def read_interpreter(outside: Outside, paths: Paths, file: Executable) -> Loaded | None:
    if file.interpreter is None:
        return None
    path, data = read_program(outside, paths, file.interpreter, runs=False)
    if (interpreter := Executable(data)).isa != file.isa:
        raise InputError(f"it is for {interpreter.isa}")
    return Loaded(path, interpreter)


def load(
    launch: Launch, mappings: Mappings, isa: Isa, identity: Sequence[int], random: bytes, stack: int
) -> tuple[int, int]:
    """Give the first pc and stack pointer."""
    path, file = launch.program
    base = mappings.layout.program_base(file)
    mappings.load(file, base, path, is_main=True)
    mappings.heap_start = mappings.heap_end = page_up(base + file.span.stop)
    entry, interpreter_base = base + file.entry, 0
    if interpreter := launch.interpreter:
        interpreter_base = _interpreter_base(mappings, interpreter)
        mappings.load(interpreter.file, interpreter_base, interpreter.path, is_main=False)
        entry = interpreter_base + interpreter.file.entry
    stacks = (segment for segment in file.segments if segment.kind == executable.STACK)
    runs_code = any(segment.flags & executable.EXECUTE for segment in stacks)
    mappings.grow_stack(stack, READ | WRITE | EXECUTE * runs_code)
    first = file.loads[0]
    auxiliary = {
        3: base + first.address - first.offset + file.header.segments_offset,  # AT_PHDR
        4: executable.SEGMENT.size,  # AT_PHENT
        5: len(file.segments),  # AT_PHNUM
        6: PAGE,  # AT_PAGESZ
        7: interpreter_base,  # AT_BASE
        9: base + file.entry,  # AT_ENTRY
        **dict(enumerate(identity, 11)),  # AT_UID, AT_EUID, AT_GID and AT_EGID
        16: isa.hardware_capabilities,  # AT_HWCAP
        17: 100,  # AT_CLKTCK
        23: 0,  # AT_SECURE
    }
    if mappings.layout.follows_linux:
        auxiliary |= {8: 0, 26: 0, 51: isa.least_signal_stack}  # AT_FLAGS, _HWCAP2 and _MINSIGSTKSZ
    return entry % (1 << 64), _build_stack(mappings, launch, auxiliary, [random, isa.machine_name])


def _interpreter_base(mappings: Mappings, interpreter: Loaded) -> int:
    file, memory, layout = interpreter.file, mappings.memory, mappings.layout
    start = page_down(file.span.start)
    size = page_up(file.span.stop) - start
    address: int | None = start
    if file.is_movable:
        address = layout.library_place(interpreter.path, size)
        address = address or memory.regions.find_free(size, layout.mappings_top)
    if address is None or address < start or not memory.is_free(address, size):
        raise InputError("there is no room for the program's interpreter")
    return address - start


def _build_stack(
    mappings: Mappings, launch: Launch, auxiliary: dict[int, int], first: Sequence[bytes]
) -> int:
    texts = [*first, *launch.arguments, *launch.environment, launch.name]
    start = mappings.layout.stack_top - 8 - sum(len(text) + 1 for text in texts)
    mappings.memory.fill(start, b"\0".join(texts))
    addresses = [start]
    for text in texts[:-1]:
        addresses.append(addresses[-1] + len(text) + 1)
    random_at, platform_at, *strings, name_at = addresses
    entries = {**auxiliary, _PLATFORM: platform_at, _RANDOM: random_at, _FILE_NAME: name_at, 0: 0}
    count = len(launch.arguments)
    words = [count, *strings[:count], 0, *strings[count:], 0]
    words += (word for entry in entries.items() for word in entry)
    sp = start - 8 * len(words) & -16
    mappings.memory.fill(sp, struct.pack(f"<{len(words)}Q", *(w % (1 << 64) for w in words)))
    return sp
