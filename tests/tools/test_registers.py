"""deadwrites and reglife: worked examples, and agreement with a slow reference."""

import math

import bpf_code as b
import processes
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import program, programs
from reference_registers import Reference
from tool_runs import on_code, on_frames, on_gateway

import emu
from emu.instrument.paths import backwards, steps, tokens, walker

PROCESSOR_ID = 8


def agree(run, *args, **kwargs):
    reference = Reference()
    deadwrites, reglife, _ = run(*args, "deadwrites:live=1,flags=1", "reglife", reference, **kwargs)
    reference.check_deadwrites(deadwrites)
    reference.check_reglife(reglife)


def dead(*code):
    (result,) = on_code(code, "deadwrites")
    return {(site["pc"] // 8, site["register"]) for site in result["sites"]}


def test_overwritten_and_left_unread():
    (result,) = on_code([b.mov(1, 1), b.mov(1, 2), b.copy(0, 1), b.mov(2, 3), b.EXIT], "deadwrites")
    assert (result["writes"], result["dead"]) == (4, 2)
    sites = [(s["pc"], s["register"], s["executed"], s["dead"]) for s in result["sites"]]
    assert sites == [(0, "r1", 1, 1), (24, "r2", 1, 1)]


def test_a_helper_clobbers_what_it_does_not_read():
    code = b.mov(3, 1), b.mov(6, 1), b.helper(PROCESSOR_ID), b.copy(0, 6), b.EXIT
    assert dead(*code) == {(0, "r3"), (2, "r0")}


def test_a_callee_saves_the_callers_registers_and_loses_its_own():
    caller = b.mov(6, 1), b.mov(1, 2), b.call(2), b.copy(0, 6), b.EXIT
    assert dead(*caller, b.mov(6, 3), b.copy(0, 1), b.EXIT) == {(5, "r6"), (6, "r0")}


def test_a_write_that_is_pending_at_a_fault_is_not_dead():
    assert dead(b.mov(2, 1), b.mov(2, 0), b.mov(3, 1), b.load(8, 3, 2), b.EXIT) == {(0, "r2")}


def test_lifetimes_pressure_and_edges():
    add_r2 = b.ins(b.ALU64 | b.ADD | b.X, 0, 2)
    (result,) = on_code([b.mov(2, 1), b.mov(0, 2), b.mov(3, 3), add_r2, b.EXIT], "reglife:live=1")
    assert {name: list(life.values()) for name, life in result["registers"].items()} == {
        "r0": [2, 2, 1.5, 2],
        "r2": [1, 1, 3, 3],
        "r3": [1, 0, 0, 0],
    }
    assert [entry["max"] for entry in result["pressure"]] == [0, 1, 2, 2, 1]
    assert [entry["live"] for entry in result["pressure"][1:3]] == [["r2"], ["r0", "r2"]]
    assert (result["peak"]["pressure"], result["peak"]["pc"]) == (2, 16)
    assert [(e["def"], e["use"]) for e in result["edges"]] == [(0, 24), (8, 24), (24, 32)]


@settings(max_examples=120)
@given(programs(faults=True), st.integers(1, 3))
def test_random_programs(code, runs):
    agree(on_code, code, runs=runs, max_instructions=700)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_in_native_code(seed):
    agree(on_code, program(seed, faults=True), engine="llvm", runs=2, max_instructions=700)


@settings(max_examples=40)
@given(programs(faults=True), st.integers(1, 12))
def test_the_size_of_pieces_and_memos_changes_nothing(code, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokens, "_PIECE", size)
        patch.setattr(steps, "_PIECE", size)
        patch.setattr(tokens, "_MOST_KEPT_BYTES", 8 * size)
        patch.setattr(backwards, "_MOST_CASES", size)
        agree(on_code, code, runs=3, max_instructions=300)


@settings(max_examples=30)
@given(programs(faults=True), st.integers(1, 3), st.integers(1, 3), st.sampled_from([40, 10**6]))
def test_joining_stretches_changes_nothing(code, short, sightings, room):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("emu.jit.units._LOADING_SECONDS", math.inf)  # native code has the old sizes
        patch.setattr(walker, "_SHORT", short)
        patch.setattr(walker, "_LONG", 3 * short)
        patch.setattr(walker, "_COMMON", sightings)
        patch.setattr(walker, "_MOST_JOINED_EFFECTS", room)
        agree(on_code, code, runs=2, max_instructions=500)


def test_a_loop_is_followed_in_long_steps(monkeypatch):
    lengths, follow = [], backwards.Backwards.follow

    def counting(self, path, *rest):
        lengths.append(len(path))
        follow(self, path, *rest)

    monkeypatch.setattr(backwards.Backwards, "follow", counting)
    monkeypatch.setattr("emu.jit.units._LOADING_SECONDS", math.inf)
    monkeypatch.setattr(walker, "_COMMON", 2)
    skip_if_odd = b.branch(b.JSET, 0, 1, 1)
    code = [b.mov(0, 0), b.add(0, 1), skip_if_odd, b.copy(2, 0), b.jump(-4)]
    agree(on_code, code, max_instructions=3_000)
    assert 0 < max(lengths) < 500  # of 2,000 blocks
    monkeypatch.setattr(walker, "_hash", lambda at, stop: 1 << 63)  # all collide
    agree(on_code, code, max_instructions=1_000)


@pytest.mark.parametrize("budget", range(1, 9))
def test_the_budget_ends_a_loop_of_one_block(budget):
    code = [b.mov(0, 0), b.add(0, 1), b.copy(2, 0), b.jump(-3)]
    agree(on_code, code, runs=2, max_instructions=budget)


@pytest.mark.parametrize("pc", [0, 8, 16, 24, 32])
def test_a_tool_stops_the_run(pc):
    class Stop(emu.Tool):
        def on_ins(self, ins):
            if ins.pc == pc:
                ins.insert_call(emu.IPoint.BEFORE, lambda context: context.stop(), emu.Arg.CONTEXT)

    code = [b.mov(6, 1), b.call(1), b.EXIT, b.mov(0, 1), b.mov(0, 2), b.EXIT]
    reference = Reference()
    result, *_ = on_code(code, "deadwrites:live=1,flags=1", reference, Stop())
    reference.check_deadwrites(result)


@pytest.mark.parametrize("name", ["looping", "nested"])
def test_callbacks_and_tail_calls(name, engine):
    agree(on_frames, name, engine=engine)


def test_a_failed_packet_load_ends_the_routine():
    def run(*tools):
        load = b.ins(0x30, imm=40)
        code = b"".join([b.copy(6, 1), b.mov(7, 1), load, b.copy(0, 7), b.EXIT])
        session = emu.Session(code, tools, isa="ebpf", type="tc")
        assert [session.run(packet=bytes(size)).value for size in (20, 60, 20)] == [0, 1, 0]
        return session.finish().values()

    agree(run)


def test_gateway():
    agree(on_gateway)


@pytest.mark.parametrize("isa", processes.ISAS)
@pytest.mark.parametrize("piece", [50, tokens._PIECE])
def test_a_process(isa, piece, monkeypatch):
    monkeypatch.setattr(tokens, "_PIECE", piece)
    monkeypatch.setattr(steps, "_PIECE", piece)
    monkeypatch.setattr(backwards, "_MOST_CASES", piece)
    monkeypatch.setattr(walker, "_COMMON", 2)
    for limit in ("_LOADING_SECONDS", "_COMPILING_SECONDS"):  # native code after one call
        monkeypatch.setattr(f"emu.jit.units.{limit}", 0)

    def run(*tools):
        results = processes.run(processes.cases(isa), "work", tools=tools).report["tools"]
        return list(results.values())[1:]

    agree(run)
