"""Analyses as parts of users' tools."""

import os
import subprocess
import sys
from collections import Counter

import bpf_code as b
import needs
import processes
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tool_runs import GATEWAY, on_code, on_gateway

import emu
from emu import jit
from emu.instrument.paths.table import Table
from emu.jit.language.raw import Struct

UNREAD = needs.EXAMPLES / "unread.py"
CODE = [b.mov(1, 1), b.mov(1, 2), b.call(1), b.EXIT, b.copy(0, 1), b.EXIT]


def on_shader(*tools):
    session = emu.Session(needs.EXAMPLES / "shaders" / "row_sum.m4.s", tools)
    session.run()
    return session.finish().values()


def on_process(*tools):
    results = processes.run(processes.cases("x86-64"), "work", tools=tools).report["tools"]
    return list(results.values())[-len(tools) :]


@pytest.mark.parametrize("run", [on_gateway, on_shader, on_process])
def test_the_example_agrees_with_deadwrites(run):
    example, bundled = run(UNREAD, "deadwrites")
    assert (example["writes"], example["dead"]) == (bundled["writes"], bundled["dead"])
    ours, theirs = (
        sorted((s["pc"], s["register"], s["dead"]) for s in result["sites"])
        for result in (example, bundled)
    )
    assert ours == theirs != []
    assert len(UNREAD.read_text().splitlines()) <= 60


class Everything(emu.Tool):
    def __init__(self):
        self.tree, self.writes = emu.CallTree(self), emu.RegisterWrites(self)
        self.lifetimes, self.live = emu.Lifetimes(self), emu.LiveRegisters(self)
        self.counts, self.seen = emu.InstructionCounts(self), 0

    def on_ins(self, ins):
        self.seen += 1


def test_one_tool_has_many_analyses_and_its_own_hooks():
    on_code(CODE, tool := Everything(), runs=2)
    assert (tool.seen, tool.counts.totals().total(), tool.tree.max_depth) == (6, 12, 2)
    writes = {(w.ins.pc // 8, w.register): (w.executed, w.dead) for w in tool.writes}
    assert writes == {(0, "r1"): (2, 2), (1, "r1"): (2, 0), (4, "r0"): (2, 0)}
    edges = {(d.definition.pc // 8, d.use.pc // 8, d.times) for d in tool.lifetimes.dependences()}
    assert edges == {(1, 4, 2), (4, 3, 2)}
    assert [set(at.registers) for at in tool.live] == [set(), set(), {"r1"}, {"r0"}, {"r1"}, {"r0"}]


def test_analyses_of_one_tool_leave_each_other_alone_in_a_process():
    _, bundled, profile = on_process(tool := Everything(), "deadwrites", "profile")
    assert sum(write.dead for write in tool.writes) == bundled["dead"]
    assert tool.tree.max_depth == profile["max_depth"]


def test_a_users_analysis_runs_before_its_tool():
    class Ends(emu.Analysis):
        def on_end(self, run):
            order.append("end")

        def finish(self):
            order.append("finish")

    class User(emu.Tool):
        def __init__(self):
            Ends(self)

        def finish(self):
            return list(order)

    order = []
    assert on_code(CODE, User(), runs=2) == [["end", "end", "finish"]]


def test_a_hook_is_still_checked():
    class Wrong(Everything):
        def on_ins(self):
            pass

    with pytest.raises(emu.ToolError, match="on_ins cannot take"):
        on_code(CODE, Wrong())


def test_an_analysis_that_comes_too_late_is_refused():
    class Late(emu.Tool):
        def on_image(self, image):
            emu.CallTree(self)

    with pytest.raises(emu.ToolError, match="makes its analyses in __init__"):
        on_code(CODE, Late())


class BothWays(emu.Tool):
    def __init__(self, point):
        self.point, self.counts = point, emu.InstructionCounts(self, point)
        self.probed = {}

    def on_ins(self, ins):
        self.probed[ins] = self.counter()
        ins.insert_count(self.point, self.probed[ins])


@pytest.mark.parametrize("point", [emu.IPoint.BEFORE, emu.IPoint.AFTER, emu.IPoint.TAKEN_BRANCH])
@pytest.mark.parametrize("case", ["work", "tail_jumps", "jump_out"])
def test_the_engines_counts_equal_those_of_probes(point, case):
    processes.run(processes.cases("x86-64"), case, tools=[tool := BothWays(point)])
    assert tool.counts.totals() == {ins: c.value for ins, c in tool.probed.items() if c.value} != {}


def test_a_tool_sees_every_trace_whatever_its_analyses_need():
    class Traces(emu.Tool):
        def __init__(self):
            self.counts, self.pcs = emu.InstructionCounts(self), set()

        def on_trace(self, trace):
            self.pcs.update(ins.pc for ins in trace.instructions)

    on_process(tool := Traces())
    assert tool.pcs >= {ins.pc for ins in tool.counts.totals()} != set()


class Counted(Struct):
    a: jit.u64
    b: jit.u64
    c: jit.u64
    times: jit.u64


WORDS = st.sampled_from([0, 1, 2**32, 2**63, 2**64 - 1]) | st.integers(0, 8)


@settings(max_examples=30)
@given(st.lists(st.tuples(WORDS, WORDS, WORDS), min_size=150, max_size=300), st.booleans())
def test_the_table_counts_as_a_dictionary_does(keys, is_native):
    table = Table(Counted)
    find = jit.native(table.find) if is_native else table.find
    for key in keys:
        Counted.at(find(*key)).times += 1
    assert [((r.a, r.b, r.c), r.times) for r in table] == list(Counter(keys).items())


def test_a_short_run_of_every_analysis_loads_nothing_heavy(tmp_path):
    script = (
        "import sys, emu; session = emu.Session(sys.argv[1], ['profile', 'reglife', 'deadwrites']);"
        "session.run('gateway'); session.finish(); print({'llvmlite', 'numpy'} & {*sys.modules})"
    )
    command, cold = [sys.executable, "-c", script, GATEWAY], {"XDG_CACHE_HOME": str(tmp_path)}
    assert subprocess.check_output(command, env=os.environ | cold, text=True) == "set()\n"


@pytest.mark.parametrize("isa", processes.ISAS)
def test_an_outline_has_the_pcs_of_a_listing(isa):
    for routine in emu.load(processes.cases(isa)).image.routines[:100]:
        pcs, branches = routine.outline()
        assert pcs == [ins.pc for ins in routine.instructions]
        assert branches == [ins.pc for ins in routine.instructions if ins.is_conditional]
