"""An address space that can go back to checkpoints, at a cost that follows what is touched.

Each page has a mark, which the TLB's hook heeds. Going back only marks spans as STALE, and each is
brought up to date when it is next touched.
"""

import mmap
from itertools import groupby
from typing import NamedTuple

from emu.instrument.footprint import Footprint
from emu.jit.language.raw import view_at
from emu.native.arch.cpu import Cpu
from emu.native.engine.hooks.base import MARKS, STALE, UNWRITTEN, WRITTEN
from emu.native.engine.hooks.layout import CHUNK, CHUNK_BITS, MAX_ADDRESS, PAGE, PAGE_BITS, VETTED
from emu.native.engine.memory import Memory
from emu.native.engine.pages import BLANK, SPAN, SPAN_PAGES, UNKNOWN, Contents, Pool, change
from emu.native.engine.regions import Backing, Region, Regions, page_down, page_up

_WRITTEN = bytes([WRITTEN])


class SavedMemory(NamedTuple):
    regions: list[Region]
    contents: Contents  # of private pages; a shared one's is its backing's to keep


class KeptMemory(Memory):
    def __init__(self, cpu: Cpu, pool: Pool, footprint: Footprint) -> None:
        super().__init__(cpu)
        self._pool, self._footprint = pool, footprint
        self._contents = Contents()  # as the guest has them, but for the pages that it has written
        self._written: set[int] = set()  # those pages, as far as `flush` has gathered them
        self._stale = Contents()  # what the buffer has instead, for each span that is STALE
        self._resident: dict[int, None] = {}  # spans that take up memory, the least recent first

    def flush(self) -> None:
        """Gather the marks of written pages, and tell shared ones' backings."""
        for region in self.regions:
            if region.is_shared:
                self._report(region)
        written = set(self._take_written(0, MAX_ADDRESS))
        self.code_version += not self._code_pages.isdisjoint(written)
        self._written |= written
        for number in written:
            self._footprint.add(number * PAGE, (number + 1) * PAGE)
        self._cpu.forget_permissions()

    def save(self) -> SavedMemory:
        self.flush()
        for span, numbers in groupby(sorted(self._written), lambda n: n // SPAN_PAGES):
            written = [number % SPAN_PAGES for number in numbers]
            self._contents[span] = self._pool.revise(
                self._contents[span], self._view(span), written
            )
            self._touch(span)
        self._written.clear()
        return SavedMemory(list(self.regions), Contents(self._contents))

    def restore(self, saved: SavedMemory) -> None:
        """After `flush`. Unicorn keeps its translations of the code that stays the same."""
        old, new = set(self.regions), set(saved.regions)
        kept = {region for region in old & new if not region.is_shared}  # a file's size may differ
        self._abandon_written()
        self._forget_code_unlike(saved.contents)
        for region in old - kept:
            self.forget_code(region.start, region.end - region.start)
        for region in old - kept:
            if region.is_shared:
                self._hide(region)
            self._paint(region.start, region.end, 0)
        self.regions = Regions()
        self.regions += saved.regions
        for span in self._contents.spans_unlike(saved.contents):
            self._make_stale(span)
        self._contents = Contents(saved.contents)
        for region in new - kept:
            if region.is_shared:
                self._hide(region)
            self._show(region)
        self._cpu.forget_permissions()

    def shed(self, room: int) -> int:
        """Give the host back what the pool has too, until the rest fits. Says what room is left."""
        self._abandon_written()
        while len(self._resident) * SPAN > room:
            del self._resident[span := next(iter(self._resident))]
            self._make_stale(span)
            self._stale[span] = BLANK
            self.buffer.madvise(mmap.MADV_DONTNEED, self._place(span * SPAN), SPAN)
            self._cpu.forget_permissions()
        return room - len(self._resident) * SPAN

    def close(self) -> None:
        super().close()
        for held in (self._contents, self._stale):
            held.clear()

    def peek(self, address: int, size: int) -> bytes:
        self._load(address, address + size)
        return super().peek(address, size)

    def fetch(self, address: int, size: int) -> tuple[bytes, int]:
        self._load(address, address + size)
        return super().fetch(address, size)

    def fill(self, address: int, data: bytes) -> None:
        if data:
            self._load(address, end := address + len(data))
            super().fill(address, data)
            self._mark(page_down(address), page_up(end), WRITTEN)

    def map(
        self, address: int, size: int, access: int, backing: Backing | None = None, offset: int = 0
    ) -> None:
        self._footprint.add(address, address + size)
        super().map(address, size, access, backing, offset)

    def protect(self, address: int, size: int, access: int) -> None:
        self._footprint.add(address, address + size)
        super().protect(address, size, access)

    def clear(self, address: int, size: int) -> None:
        super().clear(address, size)
        self._erase(address, address + size)

    def copy(self, source: Memory, region: Region, destination: int) -> None:
        assert isinstance(source, KeptMemory)
        source._load(region.start, region.end)
        super().copy(source, region, destination)

    def give_slot(self, address: int, _: int = 0) -> int:
        """The hooks also ask this for a page that is STALE."""
        if slot := self._slots.get(address >> CHUNK_BITS, 0):
            self._load(address, address + 1)
        elif slot := super().give_slot(address):
            self._mark(address & -CHUNK, (address & -CHUNK) + CHUNK, UNWRITTEN)
        return slot

    def _free_slot(self, chunk: int) -> None:
        self._hide(Region(chunk * CHUNK, (chunk + 1) * CHUNK, 0))  # a STALE span may hold anything
        for span in range(chunk * CHUNK // SPAN, (chunk + 1) * CHUNK // SPAN):
            for held in (self._contents, self._stale, self._resident):
                held.pop(span, None)
        super()._free_slot(chunk)

    def _hide(self, region: Region) -> None:
        if region.is_shared:
            self._report(region)
        super()._hide(region)
        self._erase(region.start, region.end)

    def _erase(self, start: int, end: int) -> None:
        """The buffer now has zeros there."""
        self._footprint.add(start, end)
        self._contents.erase(start, end)
        self._stale.erase(start, end)
        self._take_written(start, end)

    def _report(self, region: Region) -> None:
        assert region.backing
        distance = region.offset - region.start >> PAGE_BITS
        self._footprint.add(region.start, region.end)  # others may have written to it
        region.backing.note_writes(n + distance for n in self._take_written(*region[:2]))

    def _take_written(self, start: int, end: int) -> list[int]:
        found = list[int]()
        for address, at, size in self._touched(start, end):
            first, stop = MARKS + (at >> PAGE_BITS), MARKS + (at + size >> PAGE_BITS)
            mark = self.pages.find(_WRITTEN, first, stop)
            while mark >= 0:
                self.pages[mark] = UNWRITTEN
                found.append((address >> PAGE_BITS) + mark - first)
                mark = self.pages.find(_WRITTEN, mark, stop)
        return found

    def _abandon_written(self) -> None:
        """They will not be saved, so the next thing must be a `restore`."""
        self._contents.put((number, UNKNOWN) for number in sorted(self._written))
        for span in {number * PAGE // SPAN for number in self._written}:
            self._touch(span)
        self._written.clear()

    def _forget_code_unlike(self, contents: Contents) -> None:
        spans = set(self._contents.spans_unlike(contents))
        for page in [page for page in self._code_pages if page * PAGE // SPAN in spans]:
            if self._contents.page(page) is not contents.page(page):
                self.forget_code(page * PAGE, PAGE)
                self.pages[self._place(page * PAGE) >> PAGE_BITS] &= ~VETTED

    def _make_stale(self, span: int) -> None:
        if span not in self._stale and self._place(span * SPAN) >= CHUNK:
            self._stale[span] = self._contents[span]
            self._mark(span * SPAN, (span + 1) * SPAN, STALE)

    def _load(self, start: int, end: int) -> None:
        for span in self._stale.spans_in(start, end) if self._stale else ():
            change(self._view(span), self._stale.pop(span), self._contents[span])
            self._mark(span * SPAN, (span + 1) * SPAN, UNWRITTEN)
            self._touch(span)

    def _view(self, span: int) -> memoryview:
        return view_at(self.host_address(span * SPAN), SPAN)

    def _touch(self, span: int) -> None:
        self._resident.pop(span, None)
        self._resident[span] = None

    def _mark(self, start: int, end: int, mark: int) -> None:
        self._paint(start, end, mark, MARKS)
