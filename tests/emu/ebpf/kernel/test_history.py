"""A restored machine goes on as the original did."""

import ctypes
import json

import bpf_code as b
import kernel_cases
import pytest
from needs import EXAMPLES, FIXTURES

import emu
from emu import jit
from emu.instrument.snapshot import Snapshot

PRANDOM, KTIME = 7, 5


@pytest.mark.parametrize("path", kernel_cases.files(), ids=lambda path: path.stem)
def test_each_case_has_the_kernels_answer_on_one_machine_that_is_restored(path, engine):
    cases = list(filter(kernel_cases.suits_this_machine, kernel_cases.cases(path)))
    session = emu.Session(kernel_cases.object_of(path), engine=engine)
    start = session.machine.snapshot()
    firsts = list({case["prog"]: case for case in reversed(cases)}.values())
    for case in firsts * 2 if engine == "python" else firsts[:3] * 2:
        found = kernel_cases.session_answer(session, case)
        assert found == kernel_cases.saved_answer(case)
        session.machine.restore(start)


def test_it_goes_back_and_forward_any_number_of_times(engine):
    session = emu.Session(EXAMPLES / "gateway.bpf.o", engine=engine)
    machine, views = session.machine, dict(session.maps)

    def go_on():
        session.run_job("gateway", pcap=EXAMPLES / "traffic.pcap")
        run = session.run("gateway")
        session.globals["tunnelled_port"] += 1
        maps = {name: view.as_data() for name, view in views.items()}
        return run.value, run.packet, run.instructions, maps, dict(session.globals)

    snapshots, outcomes = zip(*((machine.snapshot(), go_on()) for _ in range(3)), strict=True)
    assert outcomes[0] != outcomes[1] != outcomes[2]
    for step in (1, 0, 2, 2, 0, 1):
        machine.restore(snapshots[step])
        assert go_on() == outcomes[step]


def test_time_chance_and_mocks_go_back(engine):
    code = b.helper(KTIME) + b.copy(6, 0) + b.helper(PRANDOM) + b.ins(b.ALU64 | b.X, 0, 6) + b.EXIT
    session = emu.Session(code, isa="ebpf", engine=engine)
    plain = session.machine.snapshot()
    values = [session.run().value for _ in range(2)]
    session.mock(PRANDOM, lambda call: 0)
    mocked = session.machine.snapshot()
    for _ in range(2):
        assert session.run().value == 86_400 * 10**9 + 2000
        session.machine.restore(plain)
        assert [session.run().value for _ in range(2)] == values
        session.machine.restore(mocked)


def test_parts_and_views_that_are_newer_than_the_snapshot_go_back_too(engine):
    session = emu.Session(FIXTURES / "tracing" / "hooks.bpf.o", engine=engine)
    start, kernel = session.machine.snapshot(), session.kernel

    def go_on():
        before = kernel.task.pid, kernel.place("text")
        kernel.task = kernel.new_task(pid=7)
        session.run("empty_machine")
        return before, kernel.task.address, list(session.printed), list(kernel.effects)

    first = go_on()
    session.machine.restore(start)
    assert (session.printed, kernel.task.pid) == ([], 4242)
    assert go_on() == first


def test_unread_events_go_back():
    session = emu.Session(FIXTURES / "maps" / "events.bpf.o")
    session.run("greet")
    saved, ring = session.machine.snapshot(), session.maps["ring"]
    events, summary = ring.events(), json.dumps(session.machine.summary())
    session.run("greet")
    session.machine.restore(saved)
    assert (ring.events(), json.dumps(session.machine.summary())) == (events, summary)
    assert len(events) == 2


def test_a_pending_timer_fires_again(engine):
    session = emu.Session(FIXTURES / "maps" / "events.bpf.o", engine=engine)
    session.run("count_ticks", time=0)
    pending = session.machine.snapshot()
    for _ in range(2):
        assert [session.run("count_ticks", time=t).value for t in (999, 1000, 9000)] == [0, 10, 20]
        session.machine.restore(pending)


def test_an_inner_map_goes_and_another_takes_its_name(engine):
    session = emu.Session(FIXTURES / "maps" / "state.bpf.o", engine=engine)
    start, tenants = session.machine.snapshot(), session.maps["tenants"]
    for limit in (10, 20):
        assert session.run("limit").value == 0
        tenants[7] = {1: limit}
        assert (session.run("limit").value, session.maps["tenants[7]"]) == (limit, {1: limit})
        session.machine.restore(start)


def test_it_is_refused_elsewhere_and_inside_a_run():
    one, other = (emu.Session(b.helper(KTIME) + b.EXIT, isa="ebpf") for _ in range(2))
    with pytest.raises(emu.UsageError, match="where it was taken"):
        other.machine.restore(one.machine.snapshot())
    one.mock(KTIME, lambda call: one.machine.snapshot())
    with pytest.raises(emu.UsageError, match="inside a run"):
        one.run()


def test_a_structure_and_a_large_block_are_restored_in_place():
    class Record(ctypes.Structure):
        _fields_ = (("count", ctypes.c_uint64),)

    record = Record(1)
    record.block = block = jit.array(jit.u8, (200 << 20) + 5)
    block[7] = 1
    snapshot = Snapshot([record], ())
    record.count, record.block, block[7], block[-1] = 2, None, 2, 2
    snapshot.restore()
    assert (record.count, record.block is block, block[7], block[-1]) == (1, True, 1, 0)
