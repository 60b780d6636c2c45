"""What memory held at checkpoints.

Equal pages are kept once, and so are unchanged spans. Where many pages have each changed a little,
as a hash table's or a collected heap's do, only those words are kept.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from sys import getrefcount
from typing import Any

from emu.native.engine.hooks.layout import PAGE

SPAN_PAGES = 64
SPAN = SPAN_PAGES * PAGE
ZEROS = bytes(PAGE)
UNKNOWN = b""  # stands for a page that has been written, and not saved

_WORDS = PAGE // 8
_FEWEST_PATCHED, _MOST_WORDS = 4, _WORDS // 6  # pages of a span, and words of each


class Patch:
    """It stands for several pages of one span, each of which is its base with some other words."""

    __slots__ = ("_places", "_words", "bases")

    def __init__(self, bases: Sequence[bytes], places: Any, words: Any) -> None:
        """The last two are arrays. A place is a word's index in the span."""
        self.bases, self._places, self._words = bases, places, words

    def __len__(self) -> int:
        """About how many bytes it takes."""
        return 10 * len(self._words) + 16 * SPAN_PAGES

    def apply(self, view: memoryview, pages: list[int]) -> None:
        """To those of a span's, which hold their bases."""
        import numpy

        own = _flags(pages)[self._places // _WORDS]
        numpy.frombuffer(view, "Q")[self._places[own]] = self._words[own]


Span = tuple[bytes | Patch, ...]
BLANK: Span = (ZEROS,) * SPAN_PAGES


class Pool:
    """Whole pages from here are equal only if they are the same object."""

    def __init__(self) -> None:
        self._kept: dict[Any, Any] = {ZEROS: ZEROS}
        self.size = PAGE

    def keep(self, page: bytes) -> bytes:
        kept: bytes | None = self._kept.get(page)
        if kept is None:
            kept = page
            self._add(page)
        return kept

    def revise(self, old: Span, view: memoryview, written: Sequence[int]) -> Span:
        """With the pages that have those indexes as the span's `view` has them."""
        new, patched = list(old), self._patch(old, view, written)
        for n in written:
            new[n] = patched.get(n) or self.keep(bytes(view[n * PAGE : (n + 1) * PAGE]))
        return old if new == list(old) else tuple(new)

    def sweep(self) -> None:
        """Let go of those that nothing else holds."""
        for _ in ("patches", "their bases"):
            self._add(bytes(PAGE + 1))  # the last, as a measure of the references that don't count
            counts = list(map(getrefcount, self._kept))
            self._kept = {p: p for p, n in zip(self._kept, counts, strict=True) if n > counts[-1]}
        self.size = sum(map(len, self._kept))

    def _add(self, item: bytes | Patch) -> None:
        self._kept[item] = item
        self.size += len(item)

    def _patch(self, old: Span, view: memoryview, written: Sequence[int]) -> dict[int, Patch]:
        if len(written) < _FEWEST_PATCHED:
            return {}
        import numpy

        bases = _bases(old)
        words = numpy.frombuffer(view, "Q")
        places = numpy.flatnonzero(words != numpy.frombuffer(b"".join(bases), "Q"))
        counts = numpy.bincount(places // _WORDS, minlength=SPAN_PAGES).tolist()
        if len(chosen := {n for n in written if 0 < counts[n] <= _MOST_WORDS}) < _FEWEST_PATCHED:
            return {}
        places = places[_flags(chosen)[places // _WORDS]]
        used = [base if n in chosen else ZEROS for n, base in enumerate(bases)]
        self._add(patch := Patch(used, places.astype("H"), words[places]))
        return dict.fromkeys(chosen, patch)


class Contents(dict[int, Span]):
    """By each span's number."""

    def __missing__(self, span: int) -> Span:
        return BLANK

    def page(self, number: int) -> bytes | Patch:
        return self[number // SPAN_PAGES][number % SPAN_PAGES]

    def put(self, pages: Iterable[tuple[int, bytes]]) -> None:
        """Each has its number. It is quickest if they are in order."""
        for span, changes in groupby(pages, lambda change: change[0] // SPAN_PAGES):
            new = list(old := self[span])
            for number, page in changes:
                new[number % SPAN_PAGES] = page
            if (changed := tuple(new)) != old:
                self[span] = changed

    def bases(self) -> Iterator[bytes]:
        return (base for span in self.values() for base in _bases(span))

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


def _bases(span: Span) -> list[bytes]:
    return [page.bases[n] if isinstance(page, Patch) else page for n, page in enumerate(span)]


def _flags(pages: Iterable[int]) -> Any:
    """An array that is True for those of a span."""
    import numpy

    flags = numpy.zeros(SPAN_PAGES, bool)
    flags[list(pages)] = True
    return flags


def change(view: memoryview, old: Span, new: Span) -> None:
    """Write the pages that differ, as far as the view reaches."""
    patched: dict[Patch, list[int]] = {}
    for n, page in enumerate(new[: len(view) // PAGE]):
        if page is not old[n] and page is not UNKNOWN:
            if isinstance(page, Patch):
                patched.setdefault(page, []).append(n)
                page = page.bases[n]
            view[n * PAGE : (n + 1) * PAGE] = page
    for patch, pages in patched.items():
        patch.apply(view, pages)
