"""The guest's address space.

Each chunk of it that is touched gets a slot in one host buffer, and a byte of permissions for each
of that slot's pages. Slot 0 stays empty, and stands for all the other chunks.
"""

import ctypes
import mmap
import os
from collections.abc import Iterator
from functools import cache
from typing import Any

from emu.errors import Error, Fault, ToolError
from emu.jit.language.raw import address_of
from emu.native.arch.cpu import Cpu
from emu.native.engine.bus_errors import Guard
from emu.native.engine.hooks.base import MARKS
from emu.native.engine.hooks.layout import (
    CHUNK,
    CHUNK_BITS,
    GUARDED,
    MAPPED,
    MAX_ADDRESS,
    MAX_TOUCHED_BYTES,
    NO_RESERVE,
    PAGE,
    PAGE_BITS,
    READ,
    VETTED,
    WRITE,
    reserve,
)
from emu.native.engine.regions import Backing, Region, Regions, page_up

_FIXED = 0x10
_ZEROS = bytes(1 << 16)


class BadAddress(Exception):
    """The guest could not make this access itself."""


class Memory:
    """Unmapped pages always hold zeros. Methods that change mappings take whole pages."""

    def __init__(self, cpu: Cpu) -> None:
        self._cpu = cpu
        self.regions = Regions()
        self.reads: list[tuple[int, bytes]] | None = None  # while a system call is being made
        self.buffer = reserve(MAX_TOUCHED_BYTES)
        self.pages = reserve(2 * MARKS)
        self.directory = memoryview(reserve(2 * (MAX_ADDRESS >> CHUNK_BITS))).cast("H")
        self._slots: dict[int, int] = {}  # by chunk, as in the directory
        self._free_slots = list(range(MAX_TOUCHED_BYTES // CHUNK - 1, 0, -1))
        self._code_pages: set[int] = set()  # those that unicorn may hold translations of
        self.code_version = 0  # it goes up when one of those changes
        self._guarded: dict[int, set[int]] = {}  # for each such page, the code that it shows
        self._guard: Guard | None = None  # once it maps a file that others may shorten
        cpu.attach_memory(address_of(self.buffer), MAX_TOUCHED_BYTES)

    def close(self) -> None:
        if self._guard:
            self._guard.close()
        self.regions.clear()
        self.buffer.close()
        self.pages.close()

    def permissions(self, address: int) -> int:
        """The byte of the address's page."""
        return self.pages[self._place(address) >> PAGE_BITS]

    def host_address(self, address: int) -> int:
        return address_of(self.buffer) + self._place(address)

    def mark_vetted(self, address: int) -> None:
        self.pages[self._place(address) >> PAGE_BITS] |= VETTED

    def allows(self, address: int, size: int, access: int = 0) -> bool:
        return self.regions.reach(address, size, access) == size >= 0

    def require(self, address: int, size: int, access: int) -> None:
        if not self.allows(address, size, access):
            raise BadAddress

    def check_files(self) -> None:
        """Raise if an access has found a page of a shared file gone."""
        if self._guard and (at := self._guard.failed_at) is not None:
            chunk = next((c for c, slot in self._slots.items() if slot == at >> CHUNK_BITS), 0)
            raise Fault(
                f"bus error (SIGBUS): an access to {chunk * CHUNK + at % CHUNK:#x}, at or before "
                "this point, was past its file's end, since a program outside the run shortened it",
                kind="memory",
            )

    def is_free(self, address: int, size: int) -> bool:
        fits = 0 <= address <= address + size <= MAX_ADDRESS
        return fits and not self.regions.within(address, address + size)

    def peek(self, address: int, size: int) -> bytes:
        """Whatever the permissions."""
        if (address & CHUNK - 1) + size <= CHUNK:
            at = self._place(address)
            return self.buffer[at : at + size]
        return b"".join(self.peek(*piece) for piece in _pieces(address, size))

    def fetch(self, address: int, size: int) -> tuple[bytes, int]:
        """Code that unicorn has translated, and its pages' permissions together."""
        if address >> PAGE_BITS not in self._code_pages:
            self._code_pages.add(address >> PAGE_BITS)
            self._guard_views(address & -PAGE)
        at = self._place(address)
        if (room := PAGE - (at & PAGE - 1)) >= size:
            return self.buffer[at : at + size], self.pages[at >> PAGE_BITS]
        rest, rights = self.fetch(address + room, size - room)
        return self.buffer[at : at + room] + rest, self.pages[at >> PAGE_BITS] | rights

    def read(self, address: int, size: int) -> bytes:
        self.require(address, size, READ)
        data = self.peek(address, size)
        if self._guard:
            self.check_files()
        if self.reads is not None and size:
            self.reads.append((address, data))
        return data

    def read_string(self, address: int, limit: int) -> bytes:
        """The bytes before the first NUL, or the first `limit` if there is none among them."""
        text = end = b""
        while len(text) < limit and not end:
            at = address + len(text)
            self.require(at, size := min(PAGE - at % PAGE, limit - len(text)), READ)
            part, end, _ = self.peek(at, size).partition(b"\0")
            text += part
        if self.reads is not None:
            self.reads.append((address, text + end))
        return text

    def write(self, address: int, data: bytes) -> None:
        self.require(address, len(data), WRITE)
        self.fill(address, data)

    def fill(self, address: int, data: bytes) -> None:
        """Write to mapped pages, whatever their permissions."""
        self.forget_code(address, len(data))
        if (address & CHUNK - 1) + len(data) <= CHUNK:
            at = self._place(address)
            self.buffer[at : at + len(data)] = data
            return
        for start, size in _pieces(address, len(data)):
            self.fill(start, data[start - address : start - address + size])

    def patch(self, address: int, code: bytes) -> None:
        """For a tool. Its pages are vetted again."""
        start, end = address & -PAGE, page_up(address + len(code))
        regions = self.regions.within(start, end)
        if any(region.is_shared for region in regions):
            raise ToolError(f"cannot replace the code at {address:#x}: its memory is shared")
        self.fill(address, code)
        for region in regions:
            self.protect(region.start, region.end - region.start, region.access)

    def map(
        self, address: int, size: int, access: int, backing: Backing | None = None, offset: int = 0
    ) -> None:
        self.unmap(address, size)
        region = Region(address, address + size, _granted(access), backing, offset)
        self.regions.replace(address, address + size, [region])
        self._show(region)
        for other in self.regions if backing and region.is_shared else ():
            if other.backing and backing and other.backing.store is backing.store:
                self.forget_code(other.start, other.end - other.start)  # so that it is guarded

    def unmap(self, address: int, size: int) -> None:
        if not (regions := self.regions.within(address, address + size)):
            return
        self.forget_code(address, size)
        self.regions.replace(address, address + size, ())
        for region in regions:
            self._hide(region)
        for start, _, _ in list(self._touched(address, address + size)):
            if self.is_free(start & -CHUNK, CHUNK):
                self._free_slot(start >> CHUNK_BITS)
        self._cpu.forget_permissions()

    def protect(self, address: int, size: int, access: int) -> None:
        self.forget_code(address, size)
        old = self.regions.within(address, address + size)
        regions = [region._replace(access=_granted(access)) for region in old]
        self.regions.replace(address, address + size, regions)
        for region in regions:
            self._paint(region.start, region.usable_end, MAPPED | region.access)
        self._cpu.forget_permissions()

    def clear(self, address: int, size: int) -> None:
        """Make private pages hold zeros."""
        self.forget_code(address, size)
        for _, at, length in self._touched(address, address + size):
            self.buffer.madvise(mmap.MADV_DONTNEED, at, length)

    def note_resizing(self, region: Region) -> None:
        """The size of its backing has changed."""
        self.forget_code(region.start, region.end - region.start)
        self._hide(region.clipped(region.usable_end, region.end))
        self._show(region)
        self._cpu.forget_permissions()

    def copy(self, source: "Memory", region: Region, destination: int) -> None:
        """Map a region of `source` here too, with what it holds."""
        size = region.end - region.start
        self.map(destination, size, region.access, region.backing, region.offset)
        touched = () if region.is_shared else list(source._touched(region.start, region.end))
        for start, at, length in touched:
            for done in range(0, length, len(_ZEROS)):
                data = source.buffer[at + done : at + min(done + len(_ZEROS), length)]
                if not _ZEROS.startswith(data):
                    self.fill(destination + start + done - region.start, data)

    def forget_code(self, address: int, size: int) -> None:
        """Unicorn notices the guest's stores to executable pages, and no other change."""
        if self._guarded:
            for page in [page for page in self._guarded if address - PAGE < page < address + size]:
                self.unguard(page)
        pages = range(address >> PAGE_BITS, page_up(address + size) >> PAGE_BITS)
        if len(pages) < len(self._code_pages):
            if self._code_pages.isdisjoint(pages):
                return
            stale = self._code_pages.intersection(pages)
        else:
            stale = {page for page in self._code_pages if page in pages}
        for page in stale:
            self._cpu.forget_code(page << PAGE_BITS, (page + 1) << PAGE_BITS)
        self._code_pages -= stale
        self.code_version += bool(stale)

    def unguard(self, page: int, _: int = 0) -> int:
        """It is about to be written, or to change."""
        self.pages[self._place(page) >> PAGE_BITS] &= ~GUARDED
        for code in self._guarded.pop(page, ()):
            self.forget_code(code, PAGE)
        return 0

    def give_slot(self, address: int, _: int = 0) -> int:
        """To a chunk that has none, if anything is mapped in it."""
        start = address & -CHUNK
        if not (regions := self.regions.within(start, start + CHUNK)):
            return 0
        if not self._free_slots:
            reason = f"the process has touched over {MAX_TOUCHED_BYTES >> 30} GiB of its addresses"
            raise Fault(reason, kind="memory")
        slot = self._slots[start >> CHUNK_BITS] = self._free_slots.pop()
        self.directory[start >> CHUNK_BITS] = slot
        for region in regions:
            self._show(region)
        return slot

    def _free_slot(self, chunk: int) -> None:
        self._free_slots.append(self._slots.pop(chunk))
        self.directory[chunk] = 0

    def _guard_views(self, page: int) -> None:
        """A compiler may write its code through one mapping, and run it through another."""
        own = self.regions.at(page)
        if not (own and own.backing and own.is_shared):
            return
        for region in self.regions:
            view = region.start - region.offset + own.offset + page - own.start
            is_alike = region.backing and region.backing.store is own.backing.store
            if is_alike and view != page and region.start <= view < region.usable_end:
                self._guarded.setdefault(view, set()).add(page)
                self.pages[self._place(view) >> PAGE_BITS] |= GUARDED
                self._cpu.forget_permissions()

    def _place(self, address: int) -> int:
        slot = self._slots.get(address >> CHUNK_BITS) or self.give_slot(address)
        return slot << CHUNK_BITS | address & CHUNK - 1

    def _touched(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """The address, place in the buffer and size of each part that has a slot."""
        chunks, slots = range(start >> CHUNK_BITS, (end - 1 >> CHUNK_BITS) + 1), self._slots
        for chunk in chunks if len(chunks) < len(slots) else sorted(slots):
            low, high = max(start, chunk << CHUNK_BITS), min(end, chunk + 1 << CHUNK_BITS)
            if low < high and chunk in slots:
                yield low, self._place(low), high - low

    def _paint(self, start: int, end: int, bits: int, table: int = 0) -> None:
        for _, at, size in self._touched(start, end):
            first, count = table + (at >> PAGE_BITS), size >> PAGE_BITS
            self.pages[first : first + count] = bytes([bits]) * count

    def _show(self, region: Region) -> None:
        self._paint(region.start, region.usable_end, MAPPED | region.access)
        if (backing := region.backing) and (host := backing.shared_host) is not None:
            if backing.is_public and not self._guard:
                self._guard = Guard(address_of(self.buffer))
            access = READ | WRITE * backing.may_write
            for start, at, size in self._touched(region.start, region.usable_end):
                offset = region.offset + start - region.start
                self._map_host(at, size, access, mmap.MAP_SHARED, host, offset)

    def _hide(self, region: Region) -> None:
        self._paint(region.start, region.end, 0)
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE
        for _, at, size in self._touched(region.start, region.end):
            self._map_host(at, size, READ | WRITE, flags, -1, 0)

    def _map_host(self, at: int, size: int, access: int, flags: int, *source: int) -> None:
        address = address_of(self.buffer) + at
        if _host_mmap()(address, size, access, flags | _FIXED, *source) != address:
            raise Error(f"cannot map the process's memory: {os.strerror(ctypes.get_errno())}")


def _granted(access: int) -> int:
    return access | READ if access else 0  # the hardware has no write-only pages


def _pieces(address: int, size: int) -> Iterator[tuple[int, int]]:
    """The parts of a range that lie in one chunk each."""
    while size > 0:
        length = min(size, CHUNK - address % CHUNK)
        yield address, length
        address, size = address + length, size - length


@cache
def _host_mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.argtypes, function.restype = [ctypes.c_long] * 6, ctypes.c_long
    return function
