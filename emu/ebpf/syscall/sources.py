"""Object files, whose DWARF knows the inlined functions that a loaded program's BTF does not."""

import mmap
import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

from emu.ebpf.runtime.code import Code
from emu.errors import InputError
from emu.instrument.image import Inlined
from emu.loaders.bpf.reader import read_object
from emu.loaders.bpf.specs import Function

_HEADER = re.compile(rb"\x7fELF\x02\x01\x01.{9}\x01\0\xf7\0", re.DOTALL)


class ObjectFiles:
    """A function is known by its name, its size and where each of its lines starts."""

    def __init__(self) -> None:
        self._functions: dict[object, tuple[Code, int]] = {}

    def add(self, data: bytes) -> None:
        code = Code("an object file", read_object(data), data)
        self._functions |= {_identity(code, f): (code, f.pc) for f in code.source.functions}

    def knows(self, code: Code) -> bool:
        return _identity(code, code.source.functions[0]) in self._functions

    def lend_to(self, code: Code) -> None:
        twins = {f.pc: self._functions.get(_identity(code, f)) for f in code.source.functions}

        def inlined_at(pc: int) -> tuple[Inlined, ...]:
            routine = code.image.routine_at(pc)
            twin = twins[routine.pc] if routine else None
            return twin[0].image.inlined_at(twin[1] + pc - routine.pc) if routine and twin else ()

        code.image.inlined_at = inlined_at


def _identity(code: Code, function: Function) -> object:
    inside = (line for line in code.source.lines if 0 <= line.pc - function.pc < function.size)
    return function.name, function.size, *((at.pc - function.pc, at.file, at.line) for at in inside)


class Finder:
    """It looks in each file once."""

    def __init__(self) -> None:
        self._seen: set[tuple[int, int, int]] = set()

    def search(self, thread: int, code: Code) -> Iterator[bytes]:
        """The objects with DWARF that the loader of this program has at hand."""
        for data in self._objects(_candidates(f"/proc/{thread}", code.source.lines[0].file)):
            with suppress(InputError):
                read_object(data)
                yield data

    def _objects(self, paths: Iterable[str]) -> Iterator[bytes]:
        for path in filter(os.path.isfile, paths):
            with suppress(OSError, ValueError, struct.error), open(path, "rb") as file:
                status = os.fstat(file.fileno())
                if (mark := (status.st_dev, status.st_ino, status.st_mtime_ns)) in self._seen:
                    continue
                self._seen.add(mark)
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
                    is_elf = whole[:4] == b"\x7fELF"
                    starts = [found.start() for found in _HEADER.finditer(whole)] if is_elf else []
                    for start in starts:
                        table, count = struct.unpack_from("<40xQ12xH", whole, start)
                        data = whole[start : start + table + 64 * count] if start else whole[:]
                        if b".debug_info" in data:
                            yield data


def _candidates(process: str, source: str) -> Iterator[str]:
    """Its executable, in which a skeleton lies; its arguments; and files named as the source."""
    yield f"{process}/exe"
    with open(f"{process}/cmdline", "rb") as file:
        words = map(os.fsdecode, file.read().split(b"\0"))
    stem = os.path.splitext(source)[0]
    for name in (*words, f"{stem}.o", f"{os.path.basename(stem)}.o"):
        yield os.path.join(f"{process}/cwd", name)
