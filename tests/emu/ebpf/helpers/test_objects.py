"""Arenas, sets of CPUs, work, exceptions and netfilter, which the oracle cannot run.

The expected values follow Linux's source.
"""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from needs import FIXTURES

import emu
from emu.ebpf.maps.arena import UNWRITTEN
from emu.ebpf.runtime.invocation import DEFAULT_FRAME

load = functools.cache(lambda name: emu.load(FIXTURES / f"{name}.bpf.o"))
PAGE, BASE = 4096, 1 << 44 | 0x10000
EBUSY, EINVAL = -16, -22


def said(session):
    return [value for _, value in sorted(session.maps["said"].items())]


def sayings(file, program, engine, **given):
    session = emu.Session(load(f"linux/{file}"), engine=engine)
    session.run(program, **given)
    return said(session)


def test_an_arena_gives_the_smallest_gap_that_fits(engine):
    def page(number):
        return BASE + number * PAGE

    allocations = [page(0), 0, page(5), page(6), 0, 0, 0, 0]
    expected = [*allocations, 0, EBUSY, EINVAL, EINVAL, page(4), page(7), 0]
    assert sayings("arenas", "arena_pages", engine) == expected


def test_accesses_to_an_arena(engine):
    stray, across, atomic = [0, BASE, 0], [0x44556677, 0x55, 0x1122334455667788], [40, 42, 9]
    freed = [0, 0, BASE, 0]
    assert sayings("arenas", "arena_accesses", engine) == [*stray, *across, *atomic, *freed]


def test_globals_and_pointers_in_an_arena(engine):
    session = emu.Session(load("linux/arenas"), engine=engine, tools=["inscount"])
    assert session.run("arena_list").value == 12
    saved = session.snapshot()
    for _ in range(2):
        assert session.run("arena_list").value == 12 + 19
        assert (session.globals["counter"], session.globals["head"]) == (19, BASE + PAGE)
        session.restore(saved)
    assert not any("no page" in note for note in session.machine.notes)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 9), st.integers(1, 4)), max_size=30))
def test_an_arenas_gaps_are_its_free_pages(steps):
    arena = emu.Session(load("linux/arenas")).machine.kernel.maps.by_name["arena"]
    free = set(range(8))
    for frees, first, count in steps:
        pages = set(range(first, first + count))
        if frees:
            arena.free(first, count)
            free |= pages & set(range(9))
        else:
            assert arena.take(first, count, UNWRITTEN) == (pages <= free)
            free -= pages if pages <= free else set()
        fits = [start for start in free if set(range(start, start + count)) <= free]
        assert arena.find(count) in (fits or [None])


def test_sets_of_cpus(engine):
    assert sayings("hooks", "cpumasks", engine) == [2, 0, 1, 0, 1, 1, 2, 1, 0, 0, 0, 1, 0]


def test_work_runs_once_ahead_of_the_next_invocation(engine):
    first, second = [EINVAL, 0, EBUSY, 0, 0], [0, EBUSY, EBUSY, 0, 0]
    assert sayings("hooks", "work", engine, repeat=2) == [*first, 307, *second]


def test_a_maps_file_holds_no_address_of_an_object(tmp_path):
    session = emu.Session(load("kernel/objects"))
    session.run("tree_shapes")
    session.maps.save(tmp_path / "maps.json")
    assert any("objects in tree are not saved" in note for note in session.machine.notes)
    later = emu.Session(load("kernel/objects"))
    later.maps.load(tmp_path / "maps.json")
    assert later.globals["shape"] == session.globals["shape"]
    assert session.globals["tree"] != later.globals["tree"] == {"opaque": [0, 0]}


def test_a_maps_file_says_that_it_lacks_an_arenas_pages(tmp_path):
    session = emu.Session(load("linux/arenas"))
    session.run("arena_list")
    session.maps.save(tmp_path / "maps.json")
    assert any("pages of arena are not saved" in note for note in session.machine.notes)


def test_a_deleted_value_frees_its_object(engine):
    first, count, second, count_again = sayings("hooks", "deleted_owner", engine, repeat=2)
    assert (second, count, count_again) == (first, 0, 0)


def test_each_cpu_has_its_copy_of_an_object(engine):
    assert sayings("hooks", "per_cpu_object", engine) == [5, 2]


def test_an_overrun_names_the_object(engine):
    with pytest.raises(emu.Fault, match="offset 8 of an allocated struct counter"):
        sayings("hooks", "overrun_object", engine)


def test_a_restore_takes_objects_back(engine):
    session = emu.Session(load("kernel/objects"), engine=engine)
    saved, answers = session.snapshot(), []
    for _ in range(2):
        session.run("lists")
        answers.append(said(session))
        session.restore(saved)
    assert answers[0] == answers[1] != []


class Frames(emu.Tool):
    def __init__(self):
        self.events = []

    def on_routine(self, routine):
        routine.insert_call(emu.IPoint.BEFORE, self.events.append, f"+{routine.name}")
        routine.insert_call(emu.IPoint.AFTER, self.events.append, f"-{routine.name}")


def test_an_exception_goes_to_its_programs_callback(engine):
    session = emu.Session(load("linux/hooks"), engine=engine, tools=[tool := Frames()])
    assert session.run("caught").value == 128
    assert " ".join(tool.events) == "+caught +thrower -thrower +doubled -doubled -caught"
    assert session.run("caught_in_tail_call").value == 1128


@pytest.mark.parametrize("packet", [DEFAULT_FRAME, DEFAULT_FRAME[14:]], ids=["frame", "ip"])
def test_netfilter(engine, packet):
    session = emu.Session(load("linux/hooks"), engine=engine)
    run = session.run("firewall", packet=packet)
    assert (run.value, run.packet) == (1, packet)
    session.run("firewall", packet=packet, ctx={"state.hook": 1, "ifindex": 4, "mark": 9})
    assert said(session) == [3, 2, 0, 50, 0, 0x45, 1, 2, 4, 50, 9, 0x45]


def test_a_resizable_hash_updates_in_place(engine):
    assert emu.Session(load("linux/hooks"), engine=engine).run("resizable_hash").value == 13
