"""What memory held at checkpoints. Equal pages are kept once, and so are unchanged spans."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from sys import getrefcount

from emu.native.engine.hooks.layout import PAGE

SPAN_PAGES = 64
SPAN = SPAN_PAGES * PAGE
ZEROS = bytes(PAGE)
UNKNOWN = b""  # stands for a page that has been written, and not saved

Span = tuple[bytes, ...]
BLANK: Span = (ZEROS,) * SPAN_PAGES


class Pool:
    """Pages from here are equal only if they are the same object."""

    def __init__(self) -> None:
        self._pages, self.size = {ZEROS: ZEROS}, PAGE

    def keep(self, page: bytes) -> bytes:
        if (kept := self._pages.get(page)) is None:
            kept = self._pages[page] = page
            self.size += len(page)
        return kept

    def sweep(self) -> None:
        """Let go of those that nothing else holds."""
        self.keep(bytes(PAGE + 1))  # the last, and so a measure of the references that don't count
        counts = list(map(getrefcount, self._pages))
        self._pages = {p: p for p, n in zip(self._pages, counts, strict=True) if n > counts[-1]}
        self.size = sum(map(len, self._pages))


class Contents(dict[int, Span]):
    """By each span's number."""

    def __missing__(self, span: int) -> Span:
        return BLANK

    def page(self, number: int) -> bytes:
        return self[number // SPAN_PAGES][number % SPAN_PAGES]

    def put(self, pages: Iterable[tuple[int, bytes]]) -> None:
        """Each has its number. It is quickest if they are in order."""
        for span, changes in groupby(pages, lambda change: change[0] // SPAN_PAGES):
            new = list(old := self[span])
            for number, page in changes:
                new[number % SPAN_PAGES] = page
            if (changed := tuple(new)) != old:
                self[span] = changed

    def spans_in(self, start: int, end: int) -> list[int]:
        """Those that it has, of the ones that reach into a range of bytes."""
        spans = range(start // SPAN, -(-end // SPAN))
        return [n for n in min(spans, self, key=len) if n in self and n in spans]

    def pages_in(self, start: int, end: int) -> Iterator[int]:
        """The numbers of those that reach into a range of bytes, and are not zeros."""
        first, stop = start // PAGE, -(-end // PAGE)
        for span in self.spans_in(start, end):
            for number, page in enumerate(self[span], span * SPAN_PAGES):
                if page is not ZEROS and first <= number < stop:
                    yield number

    def erase(self, start: int, end: int) -> None:
        self.put([(number, ZEROS) for number in self.pages_in(start, end)])

    def spans_unlike(self, other: "Contents") -> list[int]:
        return [span for span in self.keys() | other.keys() if self[span] is not other[span]]


def changes(span: int, old: Span, new: Span) -> Iterator[tuple[int, bytes]]:
    """The offset and new bytes of each page that differs."""
    for n, page in enumerate(new):
        if page is not old[n] and page is not UNKNOWN:
            yield span * SPAN + n * PAGE, page
