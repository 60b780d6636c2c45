import bpf_code as b
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tool_runs import on_code, on_gateway


def killed(*code, runs=1):
    """Each dead store's slot, and its killer's."""
    (result,) = on_code([*code, b.mov(0, 0), b.EXIT], "deadwrites:memory=1", runs=runs)
    sites = result["memory"]["sites"]
    assert result["memory"]["dead"] == runs * len(sites)
    return {site["pc"] // 8: site["killed_by"][0]["pc"] // 8 for site in sites}


def test_the_killer_is_the_store_that_takes_the_last_byte():
    assert killed(b.store_imm(8, 1, 0, 1), b.store_imm(4, 1, 0, 2), b.store_imm(4, 1, 4, 3)) == {
        0: 2
    }


def test_one_byte_that_is_read_keeps_a_store():
    assert not killed(b.store_imm(8, 1, 4, 1), b.load(1, 2, 1, 11), b.store_imm(8, 1, 4, 2))


def test_a_stack_slot_dies_at_exit_but_other_memory_may_be_read_outside():
    assert killed(b.store_imm(8, 10, -8, 1), b.store_imm(8, 1, 0, 1), runs=2) == {0: 3}


def test_an_atomic_reads_first():
    assert not killed(b.store_imm(8, 1, 0, 1), b.atomic(8, 1, 0, 2, b.ADD))


def test_a_fault_leaves_stores_alive():
    assert not killed(b.store_imm(8, 10, -8, 1), b.load(8, 0, 1, 4096), runs=2)


def test_keys_that_only_helpers_read_are_not_dead():
    (result,) = on_gateway("deadwrites:memory=1")
    assert result["memory"]["stores"] > 5000
    assert not [site for site in result["memory"]["sites"] if site["routine"] == "count"]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 16), st.sampled_from([1, 2, 4, 8]))))
def test_against_a_search_of_each_bytes_future(accesses):
    expected = {}
    for slot, (stores, at, size) in enumerate(accesses):
        left = set(range(at, at + size)) if stores else set()
        for later, (overwrites, start, length) in enumerate(accesses[slot + 1 :], slot + 1):
            touched = left.intersection(range(start, start + length))
            if touched and not overwrites:
                break
            left -= touched
            if touched and not left:
                expected[slot] = later
    code = [
        b.store_imm(n, 1, at, 0) if stores else b.load(n, 2, 1, at) for stores, at, n in accesses
    ]
    assert killed(*code) == expected


@pytest.mark.parametrize("option", ["", ":memory=0"])
def test_memory_is_off_by_default(option):
    assert "memory" not in on_code([b.mov(0, 0), b.EXIT], f"deadwrites{option}")[0]
