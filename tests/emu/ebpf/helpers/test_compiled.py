"""The flat structures behind compiled helpers, against plain Python's."""

import heapq
import zlib
from collections import deque
from random import Random

import bpf_code as b
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.ebpf.contexts.flows import crc32
from emu.ebpf.kernel.catalogue import all_models
from emu.ebpf.maps.backlog import Backlog, Event
from emu.ebpf.maps.timers import _Starts
from emu.ebpf.runtime.memory import Memory
from emu.jit.compiler.unit import Unit
from emu.jit.language import runtime
from emu.jit.language.marks import marks_of
from emu.jit.language.scope import Scope
from emu.jit.units import resolve


def test_every_marked_helper_compiles():
    functions = {model.function for model in all_models().values()}
    for function in (each for each in functions if marks_of(each).compiled):
        unit = Unit(Scope(function, None, runtime, resolve), resolve)
        assert "@entry" in unit.translate(function, None, "words")


@pytest.mark.parametrize("seed", [0, 7])
def test_random_numbers_are_pythons_for_the_seed(engine, seed):
    session = emu.Session(emu.load(b.helper(7) + b.EXIT, "ebpf"), engine=engine, seed=seed)
    chance = Random(seed)
    wanted = [chance.getrandbits(32) for _ in range(2100)]
    assert session.run(repeat=1000).value == wanted[999]
    saved = session.snapshot()
    for _ in range(2):
        assert session.run(repeat=1100).value == wanted[-1]
        session.restore(saved)


@given(st.binary(max_size=40), st.integers(0, 2**32 - 1))
def test_crc32_is_zlibs(data, start):
    assert crc32(data, start) == zlib.crc32(data, start)


@given(st.lists(st.none() | st.tuples(st.binary(max_size=30), st.binary(max_size=3)), max_size=60))
def test_a_backlog_is_a_queue_of_events(steps):
    backlog, wanted = Backlog(Memory(), "a map"), deque()
    for position, step in enumerate(steps):
        if step:
            backlog.add(position, step[0], 2**63 + position, step[1])
            wanted.append(Event(position, step[0], 2**63 + position, step[1]))
        elif wanted:
            backlog.drop_oldest()
            wanted.popleft()
    assert backlog.take_all() == list(wanted)


@given(st.lists(st.none() | st.sampled_from([0, 1, 5, 2**64 - 1]), max_size=60))
def test_timers_come_out_by_expiry_and_then_by_age(steps):
    starts, wanted = _Starts(), []
    for serial, expiry in enumerate(steps):
        if expiry is not None:
            starts.push(expiry, serial, serial + 7)
            heapq.heappush(wanted, (expiry, serial, serial + 7))
        elif wanted:
            assert starts.pop() == heapq.heappop(wanted)
    assert [starts.pop() for _ in wanted] == sorted(wanted)
