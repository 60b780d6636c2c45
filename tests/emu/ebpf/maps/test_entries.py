"""The flat hash table is a dict, order included, as Python and as native code."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from emu import jit
from emu.ebpf.maps.entries import Entries


@jit.compiled
def insert(table: Entries, key: bytes, value: int) -> None:
    table.add(key, value)


@pytest.mark.parametrize("make", [lambda method: method, jit.native], ids=["python", "native"])
@given(st.sampled_from([1, 3, 4, 7, 8, 13, 40]), st.randoms(use_true_random=True))
def test_it_is_a_dict(make, size, random):
    table, expected = Entries(size), {}
    address, add, remove = map(make, (table.address, insert, table.remove))
    keys = [random.randbytes(size) for _ in range(random.choice([3, 60]))]
    for value in range(1, 200):
        key = random.choice(keys)
        assert address(key) == expected.get(key, 0)
        if key in expected or random.random() < 0.2:
            assert remove(key) == expected.pop(key, 0)
        else:
            add(table, key, value)
            expected[key] = value
    assert [(key, value) for value, key, _ in table] == list(expected.items())
    assert table.size == len(expected)


def test_rows_keep_their_numbers_while_the_table_is_walked():
    table = Entries(1)
    table.walkers = 1
    for key in range(100):
        table.add(bytes([key]), 1 + key)
        if key % 4:
            table.remove(bytes([key]))
    assert [table.row(n)[0] for n in range(100)] == [0 if n % 4 else 1 + n for n in range(100)]
    assert [table.address(bytes([n])) for n in (0, 1, 96)] == [1, 0, 97]
