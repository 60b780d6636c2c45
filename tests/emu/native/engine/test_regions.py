"""The list of regions, held against a plain list of pages."""

from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from emu.native.engine.regions import Region, Regions

PAGE, PAGES = 4096, 24
CHANGES = st.tuples(st.integers(0, PAGES - 6), st.integers(1, 5), st.sampled_from([None, 0, 1, 3]))


@settings(max_examples=150)
@given(st.lists(CHANGES, max_size=25))
def test_it_agrees_with_a_list_of_pages(changes):
    regions, pages = Regions(), [None] * PAGES
    for first, count, access in changes:
        fits = [
            at for at in range(1, PAGES - count + 1) if pages[at : at + count] == [None] * count
        ]
        assert regions.find_free(count * PAGE, PAGES * PAGE) == (fits[-1] * PAGE if fits else None)
        first = first or (fits[-1] if fits else 1)  # 0 stands for wherever there is room
        start, end = first * PAGE, (first + count) * PAGE
        regions.replace(start, end, [] if access is None else [Region(start, end, access)])
        pages[first : first + count] = [access] * count
        assert [(r := regions.at(n * PAGE)) and r.access for n in range(PAGES)] == pages
        readable = next((n for n in range(first, PAGES) if not pages[n]), PAGES)
        assert regions.reach(start, PAGES * PAGE, 1) == (readable - first) * PAGE
        assert all(a.end < b.start or a.access != b.access for a, b in pairwise(regions))
