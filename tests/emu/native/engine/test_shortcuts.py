"""Trimmed and reworked translations, held against unicorn's own with the plain hook."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import ISAS, built, cases, guest, real_x86, run, tool

import emu
from emu import Arg, IPoint
from emu.native.engine import following
from emu.native.engine.shortcuts import Shortcuts

TOOLS = ("profile", "coverage", "reglife", "branches", "calltrace")
CASES = ("work", "tail_jumps", "jump_out", "rewrite", "rewrite_in_place", "bad_store", "bad_jump")


def in_both_ways(action, hot=1):
    """It fails unless they agree, and some block was reworked."""
    real_x86()
    reworked, build_in = [], Shortcuts.build_in
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(following, "CAN_TRIM", False)
        plain = action()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(following, "HOT", hot)
        patch.setattr(Shortcuts, "build_in", lambda *a: reworked.append(a) or build_in(*a))
        assert action() == plain
    assert reworked
    return plain


def outcome(program, *args, **options):
    done = run(program, *args, seed=1, **options)
    fault = done.fault and (str(done.fault), done.fault.call_stack, done.fault.registers)
    return done._replace(fault=fault)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("tools", [(), TOOLS], ids=["unwatched", "watched"])
@pytest.mark.parametrize("case", CASES)
def test_small_programs(isa, case, tools):
    in_both_ways(lambda: outcome(cases(isa), case, tools=tools), hot=2 if case == "work" else 1)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("case", ["race", "faults"])
def test_turns_and_signals(isa, case):
    in_both_ways(lambda: outcome(built("tasks", isa), case, tools=["profile"]), hot=3)


@pytest.mark.parametrize("way", ["context", "hand"])
def test_coroutines(way):
    assert not in_both_ways(lambda: outcome(built("coroutines"), way, tools=["profile"]), 2).fault


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(ISAS), st.integers(200, 4000), st.integers(1, 3))
def test_the_budget_ends_it_at_the_same_place(isa, budget, hot):
    done = in_both_ways(lambda: outcome(cases(isa), "work", max_instructions=budget), hot)
    assert done.instructions == budget


@pytest.mark.parametrize("isa", ISAS)
def test_records_fill_and_drain_their_buffer(isa):
    class Blocks(emu.Tool):
        def __init__(self):
            self.rows = []
            self.into = self.buffer(lambda rows: self.rows.append(list(rows)), capacity=7)

        def on_trace(self, trace):
            trace.blocks[0].instructions[0].insert_record(
                IPoint.BEFORE, self.into, Arg.PC, Arg.THREAD_ID
            )

        def finish(self):
            return {"rows": self.rows}

    done = in_both_ways(lambda: outcome(built("tasks", isa), "greet", tools=[Blocks()]))
    assert len(done.report["tools"]["blocks"]["rows"]) > 100


def test_a_probe_that_comes_late_reaches_hot_code():
    def action():
        shown, late = [], emu.Counter()

        def on_trace(trace):
            shown.append(trace.blocks[0].instructions[0])
            for ins in shown if not len(shown) % 40 else ():
                ins.insert_count(IPoint.BEFORE, late)

        outcome(guest(), "length", "four", tools=[tool(on_trace=on_trace)])
        return late.value

    assert in_both_ways(action) > 1000


@pytest.mark.parametrize("isa", ISAS)
def test_a_unicorn_of_the_users_own_is_left_alone(isa):
    import unicorn

    run(cases(isa), "work")
    if isa == "x86-64":  # nop; jmp +0; nop
        cpu, code = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64), "90 eb00 90"
    else:
        cpu, code = unicorn.Uc(unicorn.UC_ARCH_ARM64, 0), "1f2003d5 01000014 1f2003d5"
    raw, blocks = bytes.fromhex(code), []
    cpu.mem_map(0x1000, 0x1000)
    cpu.mem_write(0x1000, raw)
    cpu.hook_add(unicorn.UC_HOOK_BLOCK, lambda uc, pc, *_: (blocks.append(pc), uc.emu_stop()))
    cpu.emu_start(0x1000, 0x1000 + len(raw))
    assert blocks == [0x1000]
