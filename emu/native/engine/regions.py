"""Which ranges of an address space are mapped, with what rights, and from what."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from emu.native.engine.hooks.layout import PAGE

LOWEST_ADDRESS = 0x1000

_REMEMBERED_SIZES = 64
_start, _end = attrgetter("start"), attrgetter("end")


def page_down(address: int) -> int:
    return address & -PAGE


def page_up(address: int) -> int:
    return (address + PAGE - 1) & -PAGE


class Backing:
    """What a region shows a part of. Pages past its `size` cannot be touched."""

    size = 1 << 63
    shared_host: int | None = None  # a descriptor whose own pages the guest sees
    store: object = None  # the same for all that show those pages
    may_write = True
    is_public = False  # whether programs outside the run can change it

    def note_writes(self, pages: Iterable[int]) -> None:
        """For checkpoints: the guest has written to these, which are shared."""


class Region(NamedTuple):
    start: int
    end: int
    access: int
    backing: Backing | None = None
    offset: int = 0  # in the backing

    @property
    def usable_end(self) -> int:
        if self.backing is None:
            return self.end
        return min(self.end, self.start + max(page_up(self.backing.size) - self.offset, 0))

    @property
    def is_shared(self) -> bool:
        return self.backing is not None and self.backing.shared_host is not None

    def clipped(self, start: int, end: int) -> "Region":
        start, end = max(start, self.start), min(end, self.end)
        return Region(start, end, self.access, self.backing, self.offset + start - self.start)

    def continues(self, lower: "Region") -> bool:
        if (lower.end, lower.access, lower.backing) != (self.start, self.access, self.backing):
            return False
        return self.backing is None or lower.offset + lower.end - lower.start == self.offset


_NOWHERE = Region(0, 0, 0)


class Regions(list[Region]):
    """In order of address, with like neighbours joined."""

    _latest = _NOWHERE  # that was reached, since the next call is likely to want it too

    def __init__(self) -> None:
        self._found: dict[tuple[int, int], int] = {}  # for a size and top, above which is no room

    def at(self, address: int) -> Region | None:
        index = bisect_right(self, address, key=_end)
        return self[index] if index < len(self) and self[index].start <= address else None

    def within(self, start: int, end: int) -> list[Region]:
        return [region.clipped(start, end) for region in self[self._touching(start, end)]]

    def reach(self, address: int, size: int, access: int) -> int:
        """How many of the first bytes have that access. With none, they need only be mapped."""
        at, end = address, address + size
        start, stop, rights, backing, _ = self._latest
        if start <= at <= end <= stop and rights & access == access and not backing:
            return size
        while at < end and (region := self.at(at)) and region.access & access == access:
            if access and region.backing and (last := region.usable_end) < region.end:
                return min(max(last, at), end) - address
            at, self._latest = region.end, region
        return min(at, end) - address

    def replace(self, start: int, end: int, regions: Sequence[Region]) -> None:
        if not regions:
            self._found = {key: top for key, top in self._found.items() if top > end}
        self._latest = _NOWHERE
        around = self._touching(start - 1, end + 1)
        old, joined = self[around], list[Region]()
        below = [r.clipped(0, start) for r in old[:1] if r.start < start]
        above = [r.clipped(end, r.end) for r in old[-1:] if r.end > end]
        for region in (*below, *regions, *above):
            if joined and region.continues(joined[-1]):
                joined[-1] = joined[-1]._replace(end=region.end)
            else:
                joined.append(region)
        self[around] = joined

    def find_free(self, size: int, below: int) -> int | None:
        """The highest address that has room."""
        key = size, below
        below = self._found.get(key, below)
        for index in reversed(range(bisect_left(self, below, key=_start))):
            if below - self[index].end >= size:
                break
            below = self[index].start
        if len(self._found) < _REMEMBERED_SIZES or key in self._found:
            self._found[key] = below
        return below - size if below - size >= LOWEST_ADDRESS else None

    def _touching(self, start: int, end: int) -> slice:
        first = bisect_right(self, start, key=_end)
        return slice(first, bisect_left(self, end, key=_start) if start < end else first)
