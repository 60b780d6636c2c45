"""What an address space has mapped. A private mapping of a file is a copy, which a trace holds."""

import errno
import mmap
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

from emu.errors import InputError
from emu.files import MAX_FILE_BYTES
from emu.instrument import regions
from emu.loaders.elf import executable
from emu.loaders.elf.executable import Executable
from emu.native.engine.hooks.layout import EXECUTE, PAGE, READ, WRITE
from emu.native.engine.images import Images
from emu.native.engine.memory import Memory
from emu.native.engine.regions import Backing, Region, Regions, page_down, page_up
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.errors import Unmodelled, failure, require
from emu.native.linux.state.host import HostFile
from emu.native.linux.state.layout import Layout
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.sharing import Shared, SharedFiles

MAX_MAPPED_BYTES = 2 << 30  # of a file, in one mapping

LEFT_OUT, WIPED = 1, 2  # what a fork may do with a region, in place of copying it

_RIGHTS = {executable.READ: READ, executable.WRITE: WRITE, executable.EXECUTE: EXECUTE}
_SURELY_AVAILABLE = 1 << 30
_ZERO_DEVICE = b"/dev/zero"


class Copied(Backing):
    """A file that is mapped privately. A program that exec loaded has its `data` instead."""

    def __init__(self, path: bytes, file: HostFile | None, data: bytes | None = None) -> None:
        self.path, self.file, self.data = path, file, data
        self.host = file.number if file else -1


class Mappings:
    transient = ("memory",)  # to a Snapshot

    def __init__(
        self, memory: Memory, images: Images, outside: Outside, shared: SharedFiles, layout: Layout
    ) -> None:
        self.memory, self._images, self._outside = memory, images, outside
        self.shared, self.layout = shared, layout
        self.heap_start = self.heap_end = self.stack_bytes = 0
        self._copied_files: set[object] = set()  # the identity of each
        self.at_fork = Regions()  # the access of each is one of those
        self.shares_memory = False  # whether it has ever been able to write to another's

    def inherit(self, parent: "Mappings") -> None:
        self.heap_start, self.heap_end = parent.heap_start, parent.heap_end
        self.stack_bytes, self.shares_memory = parent.stack_bytes, parent.shares_memory
        self._images.inherit(parent._images)
        for region in parent.memory.regions:
            self.memory.copy(parent.memory, region, region.start)
        self._copied_files |= parent._copied_files
        self.at_fork += parent.at_fork
        for start, end, fate, *_ in parent.at_fork:
            if fate:
                (self.memory.clear if fate == WIPED else self.memory.unmap)(start, end - start)

    def load(self, file: Executable, base: int, path: bytes, is_main: bool) -> None:
        memory, backing = self.memory, Copied(path, None, file.data)
        for segment in file.loads:
            address = base + segment.address
            start, end = page_down(address), page_up(address + segment.size)
            access = sum(right for flag, right in _RIGHTS.items() if segment.flags & flag)
            shared_page = memory.peek(start, address - start)  # with the segment before
            memory.map(start, end - start, access)
            if not segment.file_size:
                memory.fill(start, shared_page)
                continue
            size = page_up(address + segment.file_size) - start
            memory.map(start, size, access, backing, page_down(segment.offset))
            memory.fill(start, shared_page)
            # Linux maps whole pages, so what comes before the segment in its page shows too.
            lead = address - start if (address - segment.offset) % PAGE == 0 else 0
            data = file.data[segment.offset - lead : segment.offset + segment.file_size]
            memory.fill(address - lead, data)
        self._images.add_file(os.fsdecode(path), file, base, is_main)

    def grow_stack(self, size: int, access: int = READ | WRITE) -> None:
        size = min(page_up(size), self.layout.largest_stack)
        start, more = self.layout.stack_top - size, size - self.stack_bytes
        if more > 0 and self.memory.is_free(start, more):
            self.memory.map(start, more, access)
            self.stack_bytes = size

    def has_memory_for(self, size: int) -> bool:
        """Linux refuses to promise far more than the machine has."""
        if size < _SURELY_AVAILABLE or not self.layout.follows_linux:
            return True
        return bool(self._outside.ask("room", partial(_host_has, size), bool))

    def open(
        self, descriptors: Descriptors, number: int, is_shared: bool, access: int, wanted: range
    ) -> Backing | None:
        """What a descriptor gives a mapping of the `wanted` bytes."""
        inspect = partial(_inspect, descriptors, number, is_shared, access)
        error, path, size = self._outside.ask("mmap", inspect, int, bytes, int)
        if error:
            raise failure(error % 4096)
        copies_all = is_shared and not self.layout.follows_linux
        if (
            wanted.stop if copies_all else min(wanted.stop, size)
        ) - wanted.start > MAX_MAPPED_BYTES:
            raise Unmodelled(f"mmap of over {MAX_MAPPED_BYTES >> 30} GiB of a file", errno.ENOMEM)
        file = descriptors[number].file if self._outside.is_live else None
        if path == _ZERO_DEVICE:
            return self.shared.anonymous(wanted.stop) if is_shared and not copies_all else None
        if is_shared and not copies_all:
            return self.shared.map(file, path, wanted)
        self._copied_files.add(file and file.identity)
        backing = Copied(path, file)
        backing.size = size
        return backing

    def map(
        self, address: int, size: int, access: int, backing: Backing | None = None, offset: int = 0
    ) -> None:
        with self._replacing(address, size):
            self.memory.map(address, size, access, backing, offset)
        self.shares_memory |= isinstance(backing, Shared) and backing.may_write
        if isinstance(backing, Copied):
            self.read_in(Region(address, address + size, access, backing, offset))
            if access & EXECUTE and backing.size <= MAX_FILE_BYTES:
                self._note_code(backing, address, offset)
            if not self.layout.follows_linux:
                backing.size = Backing.size
                self.memory.note_resizing(Region(address, address + size, access, backing, offset))

    def extend(self, region: Region) -> None:
        """Map more of a backing that is mapped already."""
        start, end, access, backing, offset = region
        self.memory.map(start, end - start, access, backing, offset)
        if isinstance(backing, Shared) and backing.path:
            self.shared.cover(backing.store, range(offset, offset + end - start))
        self.read_in(region)

    def read_in(self, region: Region) -> None:
        """Give a private region what its file holds."""
        at, backing = region.start, region.backing
        if isinstance(backing, Copied):
            size = min(region.end - at, backing.size - region.offset)
            for piece in self._contents(backing, region.offset, size):
                self.memory.fill(at, piece)
                at += len(piece)

    def look_past_end(self, address: int) -> None:
        """At a fault beyond a file's end. It may have grown."""
        region = self.memory.regions.at(address)
        if not (region and isinstance(old := region.backing, Copied)):
            self.shared.look_again()
            return
        grown = Copied(old.path, old.file)
        grown.size = self._outside.ask("size", lambda: os.fstat(old.host).st_size, int)
        start, end, access, _, offset = region.clipped(region.usable_end, region.end)
        self.extend(Region(start, end, access, grown, offset))

    def clean_pages(
        self, file: HostFile, offset: int | None, size: int
    ) -> Sequence[tuple[int, Callable[[], bytes]]]:
        """Private pages that a write to the file must show in, since they are as it has them. Each
        is an address, and a way to read what belongs there."""
        if file.identity not in self._copied_files:
            return []
        first, pages = file.place_of_write(offset), []
        for region in self.memory.regions:
            backing, base = region.backing, region.start - region.offset
            if (
                isinstance(backing, Copied)
                and backing.file
                and backing.file.identity == file.identity
            ):
                low, high = max(base + page_down(first), region.start), base + first + size
                for at in range(low, min(high, region.usable_end) if region.access else 0, PAGE):
                    held = os.pread(backing.host, PAGE, at - base).ljust(PAGE, b"\0")
                    if self.memory.peek(at, PAGE) == held:
                        pages.append((at, partial(os.pread, backing.host, PAGE, at - base)))
        return pages

    def unmap(self, address: int, size: int) -> None:
        with self._replacing(address, size):
            self.memory.unmap(address, size)
        self._images.note_unmapping(range(address, address + size))

    @contextmanager
    def _replacing(self, address: int, size: int) -> Iterator[None]:
        old = self.memory.regions.within(address, address + size)
        yield
        if self.at_fork:
            self.at_fork.replace(address, address + size, ())
        if any(region.is_shared for region in old):
            self.shared.collect()

    def locate(self, address: int) -> regions.Region | None:
        if 0 < (top := self.layout.stack_top) - address <= self.stack_bytes:
            return regions.Region("stack", "stack", address - top)
        if self.heap_start <= address < self.heap_end:
            return regions.Region("heap", "heap", address - self.heap_start)
        if found := self._images.locate(address):
            return found
        region = self.memory.regions.at(address)
        if region and isinstance(region.backing, Copied | Shared) and region.backing.path:
            name = os.path.basename(os.fsdecode(region.backing.path))
            return regions.Region("file", name, region.offset + address - region.start)
        return None

    def describe(self) -> bytes:
        """The text of /proc/self/maps."""
        top = self.layout.stack_top
        named = {b"[stack]": range(top - self.stack_bytes, top)}
        named[b"[heap]"] = range(self.heap_start, page_up(self.heap_end))
        edges = [at for span in named.values() for at in (span.start, span.stop)]
        lines = []
        for region in self.memory.regions:
            start, end, access, backing, _ = region
            letters = bytes(c if access >> n & 1 else ord("-") for n, c in enumerate(b"rwx"))
            letters += b"s" if region.is_shared else b"p"
            for low, high in pairwise(sorted({start, end, *(e for e in edges if start < e < end)})):
                if isinstance(backing, Copied | Shared):
                    name, offset = backing.path, region.offset + low - start
                else:
                    name, offset = next((n for n, span in named.items() if low in span), b""), 0
                lines.append(b"%08x-%08x %s %08x 00:00 0 %s\n" % (low, high, letters, offset, name))
        return b"".join(lines)

    def _contents(self, backing: Copied, offset: int, size: int) -> Iterable[bytes]:
        if backing.data is not None:
            return [backing.data[offset : offset + size]]
        return self._outside.file_contents(partial(os.pread, backing.host), offset, size)

    def _note_code(self, backing: Copied, address: int, offset: int) -> None:
        """A library becomes an image when its code is mapped."""
        data = b"".join(self._contents(backing, 0, backing.size))
        try:
            file = Executable(data)
        except InputError:
            return
        for segment in file.loads:
            if segment.flags & executable.EXECUTE and page_down(segment.offset) == offset:
                base = address - page_down(segment.address)
                self._images.add_file(os.fsdecode(backing.path), file, base)


def _host_has(size: int) -> bool:
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except (OSError, OverflowError):
        return False
    return True


def _inspect(descriptors: Descriptors, number: int, is_shared: bool, access: int) -> list[object]:
    """An error, or else the path and size. The host tries the mapping, and so names the error."""
    try:
        descriptor = descriptors[number]
        descriptor.file.try_mapping(access, is_shared)
        status = os.fstat(descriptor.host)
        require(stat.S_ISREG(status.st_mode) or descriptor.path == _ZERO_DEVICE, errno.ENODEV)
    except OSError as error:
        return [error.errno, b"", 0]
    return [0, descriptor.path, status.st_size]
