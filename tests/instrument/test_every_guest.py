"""Live counters, and probes after a call, which each engine does in its own way."""

import bpf_code as b
import pytest
import shaders
from processes import ISAS, built, run, tool
from tool_runs import on_code

import emu
from emu import Arg, IPoint, Tool

SHADER = """
        mov u9, r0
        end
    double:
        iadd r10, r10, r10
        ret
    twice:
        call double
        call double
        ret
        mov r10, 3
        call twice
        end"""


class Sampler(Tool):
    """Notes every fourth instruction, by a live counter and by counting in Python."""

    def __init__(self):
        self.count, self.all, self.sampled = self.counter(live=True), [], []

    def on_ins(self, ins):
        ins.insert_call(IPoint.BEFORE, self.all.append, Arg.PC)
        ins.insert_count(IPoint.BEFORE, self.count)
        ins.insert_call(IPoint.BEFORE, self.sample, Arg.PC, self.count, when=self.count >= 4)

    def sample(self, pc, count):
        self.sampled.append((pc, count))
        self.count.value = 0

    def check(self):
        assert self.sampled == [(pc, 4) for pc in self.all[3::4]] != []
        assert self.count.value == len(self.all) % 4


def test_sampling_ebpf(engine):
    code = [b.mov(6, 9), b.add(6, -1), b.add(0, 1), b.branch(b.JNE, 6, 0, -3), b.EXIT]
    on_code(code, sampler := Sampler(), engine=engine, runs=2)
    sampler.check()


def test_sampling_a_process():
    run(built("edits"), tools=[sampler := Sampler()])
    sampler.check()


@pytest.mark.parametrize("inputs", [{}, {"grid": 64}])
def test_sampling_a_shader(engine, inputs):
    shaders.session(SHADER, "apple9", engine, [sampler := Sampler()]).run(**inputs)
    sampler.check()


@pytest.mark.parametrize("condition", [lambda c: c > 3, lambda c: c == 3, lambda c: c < Arg.PC])
def test_a_plain_counter_is_refused(condition):
    def on_ins(ins):
        ins.insert_call(IPoint.BEFORE, print, when=condition(emu.Counter()))

    with pytest.raises(emu.ToolError, match="live=True"):
        on_code(b.EXIT, tool(on_ins=on_ins))


def after_calls(seen, callees, *args):
    def on_ins(ins):
        if ins.callee in callees:
            ins.insert_call(IPoint.AFTER, lambda *row: seen.append((ins.callee, *row)), *args)

    return tool(on_ins=on_ins)


@pytest.mark.parametrize("isa", ISAS)
def test_a_native_call_has_an_after_only_if_it_returns(isa):
    returns = after_calls(seen := [], ("depth", "leap"), Arg.RETURN_VALUE)
    assert run(built("edits", isa), "c", tools=[returns]).value == 3
    assert seen == [("depth", n) for n in range(4)]


@pytest.mark.parametrize("isa", ISAS)
def test_the_result_of_a_skipped_routine_can_be_changed_after_its_call(isa, tmp_path):
    def add_one(context):
        context.registers["rax" if isa == "x86-64" else "x0"] += 1

    def on_ins(ins):
        if ins.callee == "sum":
            ins.insert_call(IPoint.AFTER, add_one, Arg.CONTEXT)

    def on_image(image):
        image.find_routine("sum").insert_call(IPoint.BEFORE, lambda c: c.skip(20), Arg.CONTEXT)

    program, trace = built("edits", isa), tmp_path / "trace"
    assert run(program, tools=[tool(on_ins=on_ins, on_image=on_image)]).value == 21
    assert run(program, tools=[tool(on_ins=on_ins)], trace=trace).value == 16
    assert [s.report()["returns"] for s in emu.replay(trace, ["inscount"])] == [{"16": 1}]


@pytest.mark.parametrize("inputs", [{}, {"grid": 32}])
def test_after_a_shaders_calls(engine, inputs):
    seen = []

    def on_ins(ins):
        if ins.is_call:
            ins.insert_call(IPoint.AFTER, seen.append, ins.pc)
            calls.append(ins.pc)

    calls = []
    shaders.session(SHADER, "apple9", engine, [tool(on_ins=on_ins)]).run(**inputs)
    assert seen == calls and len(calls) == 3
