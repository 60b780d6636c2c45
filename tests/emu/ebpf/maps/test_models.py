"""Map behaviour that no saved kernel case shows."""

import random
from array import array
from collections import deque

import kernel_cases
import map_scripts
import needs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.ebpf.maps import kinds
from emu.ebpf.maps.jhash import jhash
from emu.loaders.bpf.specs import MapSpec

EVENTS = emu.load(needs.FIXTURES / "maps" / "events.bpf.o")
SCRIPT = kernel_cases.FOLDER / "maps_script.bpf.o"
TYPES = {kind.name: number for number, kind in kinds.KINDS.items()}


def create(kind, *sizes, **more):
    spec = MapSpec("made", TYPES[kind], *sizes, **more)
    return emu.Session(b"\x95" + bytes(7), isa="ebpf").machine.kernel.maps.create(spec)


def test_random_operations_equal_the_live_kernel():
    cases = [
        map_scripts.case(name, random.Random(1), 20 if name == "big_lru" else 4, 200)
        for name in map_scripts.KEYS
    ]
    cases = list(filter(kernel_cases.suits_this_machine, cases))
    program = emu.load(SCRIPT)
    for case, answer in zip(cases, kernel_cases.kernel_answers(SCRIPT, cases), strict=True):
        assert kernel_cases.emu_answer(program, case, "llvm") == answer, case["prog"]


@pytest.mark.parametrize(
    ("kind", "sizes", "flags", "message"),
    [
        ("array", (8, 4, 1), 0, "its key has 8 bytes, and must have 4"),
        ("hash", (4, 0, 1), 0, "its value has 0 bytes"),
        ("percpu_array", (4, 40000, 1), 0, "must have 1 to 32,768"),
        ("queue", (4, 4, 1), 0, "must have 0"),
        ("stack_trace", (4, 12, 1), 0, "in steps of 8"),
        ("hash", (4, 4, 1 << 32), 0, "does not fit 32 bits"),
        ("task_storage", (4, 4, 1), 1, "max_entries must be 0"),
        ("lpm_trie", (8, 4, 1), 0, "needs BPF_F_NO_PREALLOC"),
        ("lru_hash", (4, 4, 1), 1, "does not take BPF_F_NO_PREALLOC"),
        ("array", (4, 4, 1), 128 | 256, "both read-only and write-only"),
    ],
)
def test_a_definition_that_linux_refuses(kind, sizes, flags, message):
    with pytest.raises(emu.InputError, match=f"map made .*{message}"):
        create(kind, *sizes, flags=flags)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("update_constant", "map constants is read-only"),
        ("store_constant", "value 0 of map constants, which is read-only"),
        ("look_in_ring", "map ring is of type ringbuf, which this helper does not take"),
        ("look_in_arena", "map arena is of type arena, which this helper does not take"),
        ("pop_array", "map heap is of type percpu_array"),
        ("submit_stack", "not a reserved record"),
        ("overrun", "offset 5 of a record of ring buffer ring"),
        ("unlock_twice", "not held"),
    ],
)
def test_what_the_verifier_refuses_is_a_fault(program, message, engine):
    with pytest.raises(emu.Fault, match=message):
        emu.Session(EVENTS, engine=engine).run(program)


def test_an_array_of_four_billion_values_holds_only_those_in_use(engine):
    session = emu.Session(EVENTS, engine=engine)
    assert session.run("touch_far", repeat=3).value == 3
    assert session.maps["huge"] == {0xFFFFFFFE: {"length": 3, "text": ""}}
    assert session.maps["huge"][12345]["length"] == 0


def test_a_timer_fires_before_the_first_invocation_at_its_time(engine):
    session = emu.Session(EVENTS, engine=engine)
    times = (0, 999, 1000, 1500, 9000)
    assert [session.run("count_ticks", time=time).value for time in times] == [0, 0, 10, 10, 20]
    del session.maps["jobs"][10]
    assert session.run("count_ticks", time=20_000).value == 0
    assert session.maps["jobs"].raw[10] == bytes(24)


def test_a_kernel_pointer_is_exchanged_and_hidden_from_the_user():
    session = emu.Session(EVENTS)
    assert [session.run("swap").value for _ in range(3)] == [0, 1, 2]
    assert session.maps["holders"][0] == {"owner": 0, "count": 3}


def test_local_storage_goes_by_its_owners_address():
    session = emu.Session(EVENTS)
    assert session.run("count_for_task", repeat=2).value == 2
    assert session.maps["per_task"] == {64: 2}


@pytest.mark.parametrize(("cgroup", "inside"), [(1, 1), (77, 1), (78, 0)])
def test_a_task_is_under_its_own_cgroup_and_the_root(cgroup, inside):
    session = emu.Session(EVENTS)
    session.mock("bpf_get_current_cgroup_id", 77)
    session.maps["cgroups"][0] = cgroup
    assert session.run("in_cgroup").value == inside


def test_a_writable_slice_is_the_packet_itself(engine):
    packet = emu.Session(EVENTS, engine=engine).run("stamp", packet=bytes(14)).packet
    assert packet == b"\0\xaa\xbb" + bytes(11)


def test_jhash_gives_the_values_that_its_author_published():
    text = b"Four score and seven years ago"
    assert (jhash(text), jhash(text, 1)) == (0x17770551, 0xCD628161)


def frames(addresses):
    return memoryview(array("Q", addresses))


def test_stacks_that_collide_replace_each_other_only_if_asked():
    stacks = create("stack_trace", 4, 16, 1)
    assert [stacks.add(frames([1, 2])), stacks.add(frames([1, 2, 3])), stacks.add(frames([9]))] == [
        0,
        0,
        -17,
    ]
    assert (stacks.add(frames([9]), reuse=True), stacks.value(bytes(4))) == (0, b"\x09" + bytes(15))


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 255))), st.integers(0, 255))
def test_a_trie_agrees_with_trying_every_prefix(prefixes, address):
    trie = create("lpm_trie", 5, 1, 1000, flags=kinds.NO_PREALLOC)
    for length, bits in prefixes:
        trie.update(bytes([length, 0, 0, 0, bits]), bytes([length]), 0)
    matches = [n for n, bits in prefixes if f"{bits:08b}"[:n] == f"{address:08b}"[:n]]
    assert trie.value(bytes([8, 0, 0, 0, address])) == (bytes([max(matches)]) if matches else None)


@given(st.sampled_from(["queue", "stack"]), st.lists(st.none() | st.binary(min_size=3, max_size=3)))
def test_a_queue_or_stack_is_a_bounded_deque(kind, steps):
    made, wanted = create(kind, 0, 3, 5), deque(maxlen=5)
    for value in steps:
        if value:
            assert made.push(value, 2) == 0  # BPF_EXIST
            wanted.append(value)
        else:
            take = wanted.pop if kind == "stack" else wanted.popleft
            assert made.pop() == (take() if wanted else None)
    assert list(made) == list(wanted)[:: -1 if kind == "stack" else 1]
