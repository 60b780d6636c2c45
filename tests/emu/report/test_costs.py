import math
import pickle
from array import array

from hypothesis import given
from hypothesis import strategies as st

from emu import Runs
from emu.report.costs import DEAREST, MOST_BARS, CostSpread


def spread_of(batches):
    spread, first = CostSpread(), 0
    for batch in batches:
        spread.on_runs(Runs(first, array("Q", batch), ()))
        first += len(batch)
    return spread, [cost for batch in batches for cost in batch]


def check_bars(spread, costs):
    bars = spread.bars()
    assert len(bars) <= MOST_BARS
    assert bars[0].low <= min(costs) <= bars[0].high
    assert bars[-1].low <= max(costs) <= bars[-1].high
    for low, high, bucket in bars:
        inside = [cost for cost in costs if low <= cost <= high]
        expected = (len(inside), (max(inside), costs.index(max(inside)))) if inside else None
        assert bucket == expected


@given(st.lists(st.lists(st.integers(0, 80) | st.integers(0, 1 << 40), min_size=1), min_size=1))
def test_agrees_with_sorting_however_it_is_batched(batches):
    spread, costs = spread_of(batches)
    dearest = sorted(range(len(costs)), key=lambda n: -costs[n])[:DEAREST]
    assert spread.dearest == [(costs[n], n) for n in dearest]
    assert (spread.least, spread.most, spread.total) == (min(costs), max(costs), sum(costs))
    for percent in (50, 99):
        assert (
            spread.percentile(percent) == sorted(costs)[math.ceil(percent * len(costs) / 100) - 1]
        )
    check_bars(spread, costs)


def test_memory_is_bounded_when_every_cost_differs():
    spread, costs = spread_of([range(n, 60_000, 20) for n in range(20)])
    assert len(pickle.dumps(spread)) < 150_000
    assert not spread.is_exact
    assert 0 <= spread.percentile(50) - 29_999 < 60_000 / 2048
    check_bars(spread, costs)


def test_no_invocations():
    spread = CostSpread()
    assert (spread.bars(), spread.most, spread.percentile(50)) == ([], 0, 0)
