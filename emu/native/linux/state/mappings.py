"""What a process has mapped where. A mapped file is copied, so that a trace can hold it."""

import errno
import fcntl
import os
import stat
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from emu.errors import InputError
from emu.files import MAX_FILE_BYTES
from emu.instrument.regions import Region
from emu.loaders.elf import executable
from emu.loaders.elf.executable import Executable
from emu.native.engine.hooks.layout import EXECUTE, WRITE
from emu.native.engine.images import Images
from emu.native.engine.memory import page_down, page_up
from emu.native.linux.state import startup
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.errors import Unmodelled, failure
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.paths import Paths
from emu.native.linux.state.sharing import SharedMappings
from emu.native.linux.state.user import UserMemory

MAX_MAPPED_BYTES = 2 << 30  # of a file, in one mapping


class FileSpan(NamedTuple):
    start: int
    end: int
    path: bytes
    offset: int


class Mappings:
    def __init__(
        self, user: UserMemory, descriptors: Descriptors, outside: Outside, images: Images
    ) -> None:
        self._memory, self._descriptors = user.memory, descriptors
        self._outside, self._images = outside, images
        self.heap_start = self.heap_end = 0
        self.files: list[FileSpan] = []
        self.shared = SharedMappings(user)

    def load(self, file: Executable, base: int, path: bytes) -> None:
        startup.load_segments(self._memory, file, base)
        for segment in file.loads:
            start, end = (
                page_down(base + segment.address),
                base + segment.address + segment.file_size,
            )
            self.files.append(FileSpan(start, page_up(end), path, page_down(segment.offset)))

    def read_whole_file(self, paths: Paths, name: bytes) -> tuple[bytes, bytes]:
        """The host's path for it, and its contents."""
        with ExitStack() as stack:
            host = -1

            def open_file() -> list[object]:
                nonlocal host
                found = paths.find(name)
                host = os.open(found.host, os.O_RDONLY | os.O_NONBLOCK)
                stack.callback(os.close, host)
                return [found.path, os.fstat(host).st_size]

            path, size = self._outside.ask("open", open_file, bytes, int)
            return path, self._contents(host, min(size, MAX_FILE_BYTES))

    def map_file(
        self, address: int, size: int, access: int, is_shared: bool, number: int, offset: int
    ) -> None:
        inspect = partial(self._inspect, number, is_shared and bool(access & WRITE))
        error, path, file_size = self._outside.ask("mmap", inspect, int, bytes, int)
        if error:
            raise failure(error % 4096)
        host = self._descriptors[number].host if self._outside.is_live else -1
        at, length = address, min(size, file_size - offset)
        if (size if is_shared else length) > MAX_MAPPED_BYTES:
            raise Unmodelled(f"mmap of over {MAX_MAPPED_BYTES >> 30} GiB of a file", errno.ENOMEM)
        self.shared.flush()
        self.replace(address, size, access)
        for piece in self._outside.file_contents(partial(os.pread, host), offset, length):
            self._memory.fill(at, piece)
            at += len(piece)
        self.files.append(FileSpan(address, address + size, path, offset))
        if is_shared and self._outside.is_live and path != b"/dev/zero":
            self.shared.add(address, size, host, offset)
        if access & EXECUTE and file_size <= MAX_FILE_BYTES:
            self._note_code(path, self._contents(host, file_size), address, offset)

    def replace(self, address: int, size: int, access: int) -> None:
        self._forget_files(address, size)
        self._memory.map(address, size, access)

    def unmap(self, address: int, size: int) -> None:
        self._forget_files(address, size)
        self._memory.unmap(address, size)
        self._images.note_unmapping(range(address, address + size))

    def _forget_files(self, start: int, size: int) -> None:
        end = start + size
        self.shared.remove(start, end)
        for span in self.files_in(start, size):
            self.files.remove(span)
            above = FileSpan(end, span.end, span.path, span.offset + end - span.start)
            self.files += (p for p in (span._replace(end=start), above) if p.start < p.end)

    def files_in(self, start: int, size: int) -> list[FileSpan]:
        return [span for span in self.files if span.start < start + size and start < span.end]

    def locate(self, address: int) -> Region | None:
        if 0 < startup.STACK_TOP - address <= startup.STACK_BYTES:
            return Region("stack", "stack", address - startup.STACK_TOP)
        if self.heap_start <= address < self.heap_end:
            return Region("heap", "heap", address - self.heap_start)
        if region := self._images.locate(address):
            return region
        for span in self.files_in(address, 1):
            name = os.path.basename(os.fsdecode(span.path))
            return Region("file", name, span.offset + address - span.start)
        return None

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
            descriptor = self._descriptors[number]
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
                self._images.add_file(os.fsdecode(path), file, base)
