"""Saved spans, against plain copies."""

from hypothesis import given, settings
from hypothesis import strategies as st

from emu.instrument.footprint import Footprint
from emu.native.engine.hooks.layout import PAGE
from emu.native.engine.pages import BLANK, SPAN, SPAN_PAGES, Pool, change

# Each is a start, a stride and a byte.
SWEEPS = st.tuples(
    st.integers(0, SPAN - 1), st.sampled_from([9, 500, PAGE, SPAN]), st.integers(0, 3)
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(SWEEPS, min_size=1, max_size=8), st.randoms())
def test_any_version_can_be_changed_into_any_other(sweeps, random):
    pool, view, span = Pool(), memoryview(bytearray(SPAN)), BLANK
    versions = [(span, bytes(view))]
    for start, stride, byte in sweeps:
        places = range(start, min(start + 9 * PAGE, SPAN), stride)
        for at in places:
            view[at] = byte
        span = pool.revise(span, view, sorted({at // PAGE for at in places}))
        versions.append((span, bytes(view)))
    pool.sweep()
    for wanted, expected in random.sample(versions, len(versions)):
        change(view, span, span := wanted)
        assert view == expected


def test_small_changes_take_little_room_and_give_it_back():
    pool, view, pages = Pool(), memoryview(bytearray(b"x" * SPAN)), range(SPAN_PAGES)
    spans = [pool.revise(BLANK, view, pages)]
    for byte in range(10):
        view[::PAGE] = bytes([byte]) * SPAN_PAGES
        spans.append(pool.revise(spans[-1], view, pages))
    assert pool.size < SPAN / 10
    spans.clear(), pool.sweep()
    assert pool.size == PAGE  # of zeros


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 1 << 47), st.integers(1, 1 << 28), st.data())
def test_a_footprint_misses_no_address(start, size, data):
    footprint, address = Footprint(), data.draw(st.integers(start, start + size - 1))
    footprint.add(start, start + size)
    whole = footprint.take()
    footprint.add(address, address + 1)
    one = footprint.take()
    assert (one.bit_count(), one & whole) == (1, one)
