"""What `execve` does: loading the program and its interpreter, and laying out the stack."""

import struct
from collections.abc import Mapping, Sequence

from emu.errors import InputError, UsageError
from emu.loaders.elf import executable
from emu.loaders.elf.executable import Executable
from emu.native.engine.hooks.layout import EXECUTE, MAX_ADDRESS, PAGE, READ, WRITE
from emu.native.engine.memory import LOWEST_ADDRESS, Memory, page_down, page_up

PROGRAM_BASE = 0x55550000
STACK_TOP = MAX_ADDRESS - 16 * PAGE
STACK_BYTES = 8 << 20
MAPPINGS_TOP = STACK_TOP - (128 << 20)
MAX_ARGUMENT_BYTES = STACK_BYTES // 4  # with the environment, as in Linux

_PLATFORM, _RANDOM, _FILE_NAME = 15, 25, 31  # auxiliary entries that point into the stack


def main_base(file: Executable) -> int:
    base = PROGRAM_BASE - page_down(file.span.start) if file.is_movable else 0
    if base < 0 or base + file.span.start < LOWEST_ADDRESS or base + file.span.stop > MAPPINGS_TOP:
        raise InputError(f"its segments lie outside the {MAX_ADDRESS >> 30} GiB that a guest has")
    return base


def interpreter_base(memory: Memory, file: Executable) -> int:
    start = page_down(file.span.start)
    size = page_up(file.span.stop) - start
    address = memory.find_free(size, MAPPINGS_TOP) if file.is_movable else start
    if address is None or address < start or not memory.is_free(address, size):
        raise InputError("there is no room for the program's interpreter")
    return address - start


def load_segments(memory: Memory, file: Executable, base: int) -> None:
    for segment in file.loads:
        address = base + segment.address
        start = page_down(address)
        memory.protect(start, page_up(address + segment.size) - start, _access(segment.flags))
        # Linux maps whole pages, so what comes before the segment in its page shows too.
        lead = address - start if (address - segment.offset) % PAGE == 0 else 0
        data = file.data[segment.offset - lead : segment.offset + segment.file_size]
        memory.fill(address - lead, data if segment.file_size else b"")


def auxiliary_entries(
    file: Executable, base: int, interpreter: int, identity: Sequence[int], capabilities: int
) -> dict[int, int]:
    first = file.loads[0]
    headers = base + first.address - first.offset + file.header.segments_offset
    return {
        3: headers,  # AT_PHDR
        4: executable.SEGMENT.size,  # AT_PHENT
        5: len(file.segments),  # AT_PHNUM
        6: PAGE,  # AT_PAGESZ
        7: interpreter,  # AT_BASE
        9: base + file.entry,  # AT_ENTRY
        **dict(enumerate(identity, 11)),  # AT_UID, AT_EUID, AT_GID and AT_EGID
        16: capabilities,  # AT_HWCAP
        17: 100,  # AT_CLKTCK
        23: 0,  # AT_SECURE
    }


def build_stack(
    memory: Memory,
    file: Executable,
    path: bytes,
    arguments: Sequence[bytes],
    environment: Sequence[bytes],
    auxiliary: Mapping[int, int],
    platform: bytes,
    random: bytes,
) -> int:
    """Return the stack pointer."""
    if sum(len(text) + 9 for text in (*arguments, *environment)) > MAX_ARGUMENT_BYTES:
        raise UsageError(f"the arguments and environment pass {MAX_ARGUMENT_BYTES >> 20} MiB")
    runs_code = any(
        s.kind == executable.STACK and s.flags & executable.EXECUTE for s in file.segments
    )
    memory.map(STACK_TOP - STACK_BYTES, STACK_BYTES, READ | WRITE | EXECUTE * runs_code)
    texts = [random, platform, *arguments, *environment, path]
    start = STACK_TOP - 8 - sum(len(text) + 1 for text in texts)
    memory.fill(start, b"\0".join(texts))
    addresses = [start]
    for text in texts[:-1]:
        addresses.append(addresses[-1] + len(text) + 1)
    random_at, platform_at, *strings, name_at = addresses
    entries = {**auxiliary, _PLATFORM: platform_at, _RANDOM: random_at, _FILE_NAME: name_at, 0: 0}
    count = len(arguments)
    words = [count, *strings[:count], 0, *strings[count:], 0]
    words += (word for entry in entries.items() for word in entry)
    sp = start - 8 * len(words) & -16
    memory.fill(sp, struct.pack(f"<{len(words)}Q", *(word % (1 << 64) for word in words)))
    return sp


def _access(flags: int) -> int:
    bits = {executable.READ: READ, executable.WRITE: WRITE, executable.EXECUTE: EXECUTE}
    return sum(access for flag, access in bits.items() if flags & flag)
