"""brk, mmap and their kin. A mapped file is copied, so that a trace can hold it."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from emu.errors import InputError
from emu.files import MAX_FILE_BYTES
from emu.loaders.elf import executable
from emu.loaders.elf.executable import Executable
from emu.native import startup
from emu.native.layout import EXECUTE, MAPPED, MAX_ADDRESS, PAGE, READ, WRITE
from emu.native.memory import LOWEST_ADDRESS, page_down, page_up
from emu.native.syscalls.base import Unmodelled, failure, inside
from emu.native.syscalls.sharing import SharedMappings

if TYPE_CHECKING:
    from emu.native.process import Process

MAX_MAPPED_BYTES = 2 << 30  # of a file, in one mapping

_SHARED, _PRIVATE, _FIXED, _ANONYMOUS, _LOW, _NO_REPLACE = 1, 2, 0x10, 0x20, 0x40, 0x100000
_MAY_MOVE, _DISCARD = 1, 4
_ACCESS = READ | WRITE | EXECUTE


class FileSpan(NamedTuple):
    start: int
    end: int
    path: bytes
    offset: int


class Mappings:
    def __init__(self, process: Process) -> None:
        self._process, self._memory, self._outside = process, process.memory, process.outside
        self.heap_start = self.heap_end = 0
        self.files: list[FileSpan] = []
        self.shared = SharedMappings(process)

    def load(self, file: Executable, base: int, path: bytes) -> None:
        startup.load_segments(self._memory, file, base)
        for segment in file.loads:
            start, end = (
                page_down(base + segment.address),
                base + segment.address + segment.file_size,
            )
            self.files.append(FileSpan(start, page_up(end), path, page_down(segment.offset)))

    def read_whole_file(self, name: bytes) -> tuple[bytes, bytes]:
        """The host's path for it, and its contents."""
        with ExitStack() as stack:
            host = -1

            def open_file() -> list[object]:
                nonlocal host
                found = self._process.paths.find(name)
                host = os.open(found.host, os.O_RDONLY | os.O_NONBLOCK)
                stack.callback(os.close, host)
                return [found.path, os.fstat(host).st_size]

            path, size = self._outside.ask("open", open_file, bytes, int)
            return path, self._contents(host, min(size, MAX_FILE_BYTES))

    def map_file(
        self, address: int, size: int, access: int, flags: int, number: int, offset: int
    ) -> None:
        inspect = partial(self._inspect, number, bool(flags & _SHARED and access & WRITE))
        error, path, file_size = self._outside.ask("mmap", inspect, int, bytes, int)
        if error:
            raise failure(error % 4096)
        host = self._process.descriptors[number].host if self._outside.is_live else -1
        at, length = address, min(size, file_size - offset)
        if (size if flags & _SHARED else length) > MAX_MAPPED_BYTES:
            raise Unmodelled(f"mmap of over {MAX_MAPPED_BYTES >> 30} GiB of a file", errno.ENOMEM)
        self.shared.flush()
        self.replace(address, size, access)
        for piece in self._outside.file_contents(partial(os.pread, host), offset, length):
            self._memory.fill(at, piece)
            at += len(piece)
        self.files.append(FileSpan(address, address + size, path, offset))
        if flags & _SHARED and self._outside.is_live and path != b"/dev/zero":
            self.shared.add(address, size, host, offset)
        if access & EXECUTE and file_size <= MAX_FILE_BYTES:
            self._note_code(path, self._contents(host, file_size), address, offset)

    def replace(self, address: int, size: int, access: int) -> None:
        self.forget_files(address, size)
        self._memory.map(address, size, access)

    def forget_files(self, start: int, size: int) -> None:
        end = start + size
        self.shared.remove(start, end)
        for span in self.files_in(start, size):
            self.files.remove(span)
            above = FileSpan(end, span.end, span.path, span.offset + end - span.start)
            self.files += (p for p in (span._replace(end=start), above) if p.start < p.end)

    def files_in(self, start: int, size: int) -> list[FileSpan]:
        return [span for span in self.files if span.start < start + size and start < span.end]

    def describe(self) -> bytes:
        """The text of /proc/self/maps."""
        stack = FileSpan(startup.STACK_TOP - startup.STACK_BYTES, startup.STACK_TOP, b"[stack]", 0)
        heap = FileSpan(self.heap_start, page_up(self.heap_end), b"[heap]", 0)
        lines = []
        for start, end, access in self._memory.regions():
            spans = [s for s in (*self.files, stack, heap) if s.start < end and start < s.end]
            cuts = sorted({start, end, *(at for s in spans for at in s[:2] if start < at < end)})
            letters = bytes(c if access >> n & 1 else ord("-") for n, c in enumerate(b"rwx"))
            for low, high in pairwise(cuts):
                span = next(
                    (s for s in spans if s.start <= low < s.end), FileSpan(low, high, b"", 0)
                )
                fields = low, high, letters, span.offset + low - span.start, span.path
                lines.append(b"%08x-%08x %sp %08x 00:00 0 %s\n" % fields)
        return b"".join(lines)

    def _inspect(self, number: int, writes_to_file: bool) -> list[object]:
        try:
            descriptor = self._process.descriptors[number]
            status, flags = os.fstat(descriptor.host), fcntl.fcntl(descriptor.host, fcntl.F_GETFL)
            if flags & os.O_WRONLY or (writes_to_file and not flags & os.O_RDWR):
                raise failure(errno.EACCES)
            if not stat.S_ISREG(status.st_mode) and descriptor.path != b"/dev/zero":
                raise failure(errno.ENODEV)
            os.pread(descriptor.host, 0, 0)
        except OSError as error:
            return [error.errno, b"", 0]
        return [0, descriptor.path, status.st_size]

    def _contents(self, host: int, size: int) -> bytes:
        return b"".join(self._outside.file_contents(partial(os.pread, host), 0, size))

    def _note_code(self, path: bytes, data: bytes, address: int, offset: int) -> None:
        """A library becomes an image when its code is mapped."""
        try:
            file = Executable(data)
        except InputError:
            return
        for segment in file.loads:
            if segment.flags & executable.EXECUTE and page_down(segment.offset) == offset:
                base = address - page_down(segment.address)
                self._process.images.add_file(os.fsdecode(path), file, base)


def _pages(address: int, size: int) -> int:
    """The size in whole pages, of a range that starts on one."""
    if address % PAGE or address + size > MAX_ADDRESS:
        raise failure(errno.EINVAL if address % PAGE else errno.ENOMEM)
    return page_up(size)


def _mapped_pages(process: Process, address: int, size: int) -> int:
    if not process.memory.allows(address, _pages(address, size), MAPPED):
        raise failure(errno.ENOMEM)
    return page_up(size)


def _room_for(process: Process, size: int, below: int = startup.MAPPINGS_TOP) -> int:
    address = process.memory.find_free(size, below)
    if address is None:
        raise failure(errno.ENOMEM)
    return address


@inside()
def brk(process: Process, end: int) -> int:
    mappings = process.mappings
    old, new = page_up(mappings.heap_end), page_up(end)
    if end < mappings.heap_start or (new > old and not process.memory.is_free(old, new - old)):
        return mappings.heap_end
    if new > old:
        process.memory.map(old, new - old, READ | WRITE)
    elif new < old:
        process.memory.unmap(new, old - new)
    mappings.heap_end = end
    return end


@inside()
def mmap(
    process: Process, hint: int, size: int, access: int, flags: int, number: int, offset: int
) -> int:
    if not size or offset % PAGE or offset >> 63 or not flags & (_SHARED | _PRIVATE):
        raise failure(errno.EINVAL)
    address, size = page_down(hint), page_up(size)
    if flags & (_FIXED | _NO_REPLACE):
        _pages(hint, size)
        if address < LOWEST_ADDRESS:
            raise failure(errno.EPERM)
        if flags & _NO_REPLACE and not process.memory.is_free(address, size):
            raise failure(errno.EEXIST)
    elif address < LOWEST_ADDRESS or not process.memory.is_free(address, size):
        address = _room_for(process, size, 1 << 30 if flags & _LOW else startup.MAPPINGS_TOP)
    if flags & _ANONYMOUS:
        process.mappings.replace(address, size, access & _ACCESS)
    else:
        process.mappings.map_file(address, size, access & _ACCESS, flags, number, offset)
    return address


@inside()
def munmap(process: Process, address: int, size: int) -> None:
    if address % PAGE or not size:
        raise failure(errno.EINVAL)
    if (size := min(page_up(size), MAX_ADDRESS - address)) > 0:
        process.mappings.forget_files(address, size)
        process.memory.unmap(address, size)
        process.images.note_unmapping(range(address, address + size))


@inside()
def mprotect(process: Process, address: int, size: int, access: int) -> None:
    process.memory.protect(address, _mapped_pages(process, address, size), access & _ACCESS)


@inside()
def mremap(process: Process, address: int, old: int, new: int, flags: int, wanted: int) -> int:
    memory, old, new = process.memory, _pages(address, old), page_up(new)
    if not old or not new or not memory.allows(address, old, MAPPED):
        raise failure(errno.EFAULT if old and new else errno.EINVAL)
    if flags & 0xFFFFFFFF & ~_MAY_MOVE:
        raise Unmodelled(f"mremap with flags {flags:#x}")
    if new <= old:
        if new < old:
            munmap(process, address + new, old - new)
        return address
    if process.mappings.files_in(address, old):
        raise Unmodelled("mremap that grows a mapped file", errno.ENOMEM)
    access = memory.permissions(address) & _ACCESS
    if memory.is_free(address + old, new - old):
        memory.map(address + old, new - old, access)
        return address
    if not flags & _MAY_MOVE:
        raise failure(errno.ENOMEM)
    destination = _room_for(process, new)
    memory.map(destination, new, access)
    memory.move(address, destination, old)
    return destination


@inside()
def madvise(process: Process, address: int, size: int, advice: int) -> None:
    """Of all advice, only discarding changes what the guest then reads."""
    size = _mapped_pages(process, address, size)
    if advice == _DISCARD and size:
        if process.mappings.files_in(address, size):
            raise Unmodelled("madvise that discards a mapped file")
        process.memory.clear(address, size)


@inside()
def msync(process: Process, address: int, size: int, flags: int) -> None:
    _mapped_pages(process, address, size)
    process.mappings.shared.flush()


@inside("munlock")
def mlock(process: Process, address: int, size: int) -> None:
    _mapped_pages(process, page_down(address), size + address % PAGE)
