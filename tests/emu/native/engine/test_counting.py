"""Instruction counts and faults, and the places where unicorn alone would get them wrong."""

import signal
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import ISAS, X86, EachInstruction, cases, real_x86, run, single_steps, tool

import emu
from emu import IPoint

STATUSES = {
    "work": 139,
    "accesses": 42,
    "tail_jumps": 42,
    "jump_out": 3,
    "unknown_call": 38,
    "rewrite": 121,
    "rewrite_in_place": 121,
}
FAULTS = {
    "bad_store": "write to 0x1238, which is not mapped",
    "bad_jump": "jump to 0x123000, which is not mapped",
    "store_to_code": "which is not writable",
    "run_off_page": "which is not executable",
    "endless_recursion": "SIGSEGV",
    "illegal": "SIGILL",
    "breakpoint": "SIGTRAP",
    "privileged": "not for user code",
}
X86_FAULTS = {
    "divide": "SIGFPE",
    "port_input": "not for user code",
    "control_register": "not for user code",
}
EVERY_CASE = [
    *((isa, case) for isa in ISAS for case in (*STATUSES, *FAULTS)),
    *(("x86-64", case) for case in (*X86_FAULTS, "repeats", "flags", "store_ahead")),
]


@pytest.mark.parametrize(
    "case",
    [*STATUSES, "store_ahead", "bad_store", "store_to_code", "illegal", "divide", "privileged"],
)
def test_count_equals_single_stepping(case):
    assert run(X86, case).instructions == single_steps(X86, case)


@pytest.mark.parametrize("case", ["bad_jump", "run_off_page"])
def test_an_address_that_cannot_be_fetched_is_no_instruction(case):
    assert run(X86, case).instructions == single_steps(X86, case) - 1


def test_aarch64_count_equals_qemu():
    # qemu-aarch64 -singlestep -d exec,nochain cases-aarch64 work 2>&1 | grep -c ^Trace
    assert run(cases("aarch64"), "work").instructions == 4423


def test_a_repeated_instruction_counts_once():
    # The kernel steps `rep movsb` with counts of 0, 1 and 5 once, once and five times.
    assert run(X86, "repeats").instructions == single_steps(X86, "repeats") - 4


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("case", STATUSES)
def test_status(isa, case):
    assert run(cases(isa), case).value == STATUSES[case]


@pytest.mark.parametrize(("isa", "case"), EVERY_CASE)
def test_watching_changes_nothing(isa, case):
    each = EachInstruction()
    plain, watched = run(cases(isa), case), run(cases(isa), case, tools=[each])
    assert (watched.value, watched.output) == (plain.value, plain.output)
    assert str(watched.fault) == str(plain.fault)
    assert each.finish() == {plain.instructions} == {watched.instructions}


@pytest.mark.parametrize(("isa", "case"), EVERY_CASE)
def test_counts_are_exact_without_stepping(isa, case):
    counter = emu.Counter()
    counting = tool(on_ins=lambda ins: ins.insert_count(IPoint.BEFORE, counter))
    assert run(cases(isa), case, tools=[counting]).instructions == counter.value


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("case", FAULTS)
def test_fault(isa, case):
    outcome = run(cases(isa), case)
    assert FAULTS[case] in outcome.fault.reason
    assert case in [frame.routine for frame in outcome.fault.call_stack[:2]]
    assert outcome.value is None


@pytest.mark.parametrize("case", X86_FAULTS)
def test_x86_fault(case):
    fault = run(X86, case).fault
    assert X86_FAULTS[case] in fault.reason
    assert fault.pc == emu.load(X86).image.find_routine(case).instructions[1].pc


@pytest.mark.parametrize("isa", ISAS)
def test_a_fault_names_its_instruction_callers_and_lines(isa):
    fault = run(cases(isa), "bad_store").fault
    third = emu.load(cases(isa)).image.find_routine("bad_store").instructions[2]
    assert (fault.pc, fault.instruction) == (third.pc, third.text)
    assert [frame.routine for frame in fault.call_stack] == ["bad_store", "begin", "_start"]
    assert fault.call_stack[1].source.file.endswith("cases.c")


@pytest.mark.parametrize("case", ["flags", "start_state"])
@pytest.mark.parametrize("stepping", [False, True])
def test_registers_equal_the_real_processors(case, stepping):
    real_x86()
    expected = subprocess.run([X86, case], capture_output=True).stdout
    assert run(X86, case, tools=[EachInstruction()] * stepping).output.hex() == expected.hex()


def test_aarch64_has_atomics():
    assert run(cases("aarch64"), "atomics").value == 34


@pytest.mark.parametrize("isa", ISAS)
def test_thousands_of_mappings(isa):
    assert run(cases(isa), "many_regions").value == 5


@settings(max_examples=20)
@given(st.sampled_from(ISAS), st.integers(1, 2000), st.booleans())
def test_the_budget_is_exact(isa, budget, stepping):
    each = EachInstruction()
    outcome = run(cases(isa), "spin", tools=[each] * stepping, max_instructions=budget)
    assert (outcome.fault.kind, outcome.instructions) == ("budget", budget)
    assert each.finish() == {budget * stepping}


def test_a_budget_that_just_suffices():
    needed = run(X86, "work").instructions
    assert run(X86, "work", max_instructions=needed).value == 139
    assert run(X86, "work", max_instructions=needed - 1).fault.kind == "budget"


def test_ctrl_c_ends_an_endless_run_with_a_count():
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        on_start = tool(on_start=lambda _: signal.setitimer(signal.ITIMER_VIRTUAL, 0.05))
        session = emu.Session(X86, ["inscount", on_start])
        with pytest.raises(KeyboardInterrupt):
            session.run(args=["spin"])
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert session.finish()["inscount"]["instructions"] > 0


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("most", [0, 3, 999])
def test_hooks_on_some_blocks_or_on_all_give_the_same(isa, most, monkeypatch):
    monkeypatch.setattr("emu.native.engine.stepping._MOST_HOOKS", most)
    plain = run(cases(isa), "work")
    stepped = run(cases(isa), "work", tools=[each := EachInstruction()])
    assert (stepped.output, each.finish()) == (plain.output, {plain.instructions})
