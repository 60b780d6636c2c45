"""Deleting and replacing instructions, live and in a replay."""

import bpf_code as b
import pytest
import shaders
from processes import ISAS, EachInstruction, built, run, tool
from random_programs import MEM
from tool_runs import on_code

import emu
from emu import Arg, IPoint

each_isa = pytest.mark.parametrize("isa", ISAS)
#  0 r0 = 1    16 if r0 == 3 goto 32    32 store r0    48 r0 += 16
#  8 r0 += 2   24 r0 += 4               40 call 64     56 exit       64 r0 += 8; exit
CODE = b.mov(0, 1) + b.add(0, 2) + b.branch(b.JEQ, 0, 3, 1) + b.add(0, 4) + b.store(8, 1, 0, 0)
CODE += b.call(2) + b.add(0, 16) + b.EXIT + b.add(0, 8) + b.EXIT


def editing(changes, routine=None):
    """By each instruction's place in its routine: its new code, or None to delete it."""

    def on_ins(ins):
        if ins.routine.name == routine or (routine is None and ins.routine.pc == 0):
            place = [other.pc for other in ins.routine.instructions].index(ins.pc)
            if place in changes:
                ins.replace(changes[place]) if changes[place] else ins.delete()

    return tool(on_ins=on_ins)


@pytest.mark.parametrize(
    ("changes", "value"),
    [
        ({}, 27),
        ({1: None}, 29),
        ({2: None}, 31),
        ({5: None}, 19),
        ({0: b.mov(0, 100)}, 130),
        ({2: b.branch(b.JNE, 0, 3, 1)}, 31),
        ({1: None, 2: b.jump(1)}, 25),
    ],
)
def test_ebpf(engine, changes, value, tmp_path):
    tools, trace = [editing(changes), each := EachInstruction()], tmp_path / "trace"
    with emu.Session(CODE, tools, engine, isa="ebpf", trace=trace) as session:
        done = session.run(mem=MEM)
    assert (done.value, each.finish()) == (value, {done.instructions})
    for again in (["inscount"], [editing(changes)]):
        (replayed,) = emu.replay(trace, again, engine)
        assert replayed.report()["returns"] == {str(value): 1}


def test_probes_around_a_deleted_store(engine):
    seen, counted = [], emu.Counter()

    def on_ins(ins):
        if ins.is_store:
            ins.insert_call(IPoint.BEFORE, seen.append, Arg.MEM_SIZE)
            ins.insert_call(IPoint.AFTER, seen.append, Arg.MEM_VALUE)
            ins.insert_call(IPoint.AFTER, seen.append, "after")
            ins.insert_count(IPoint.AFTER, counted)
            ins.delete()

    code = b.store_imm(4, 0, 0, 1) + b.mov(0, 7) + b.EXIT  # through NULL
    assert emu.Session(code, [tool(on_ins=on_ins)], engine, isa="ebpf").run().value == 7
    assert (seen, counted.value) == ([4, "after"], 1)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({7: None}, "never goes on"),
        ({0: b.wide(0, 1)}, "its size, 8 bytes"),
        ({0: b"\xff" * 8}, "not one instruction"),
        ({0: b.mov(10, 0)}, "read-only"),
        ({0: b.EXIT}, "their like"),
        ({0: "r0 = 1"}, "as bytes"),
        ({2: b.jump(2)}, "keep its target"),
        ({4: b.store(4, 1, 0, 0)}, "keep its size"),
    ],
)
def test_refusals(changes, why):
    with pytest.raises(emu.ToolError, match=why):
        on_code(CODE, editing(changes))


def test_tools_must_agree_with_each_other_and_with_the_trace(tmp_path):
    with pytest.raises(emu.ToolError, match="another way"):
        on_code(CODE, editing({0: None}), editing({0: b.mov(0, 2)}))
    on_code(CODE, "inscount", trace=tmp_path / "trace")
    with pytest.raises(emu.ToolError, match="only do what was saved"):
        [session.report() for session in emu.replay(tmp_path / "trace", [editing({0: None})])]


@each_isa
def test_native(isa, tmp_path):
    add_32 = bytes.fromhex("83c020" if isa == "x86-64" else "00800011")
    program, trace, plain = built("edits", isa), tmp_path / "trace", run(built("edits", isa), "t")
    tools = [editing({1: None, 2: None, 3: add_32}, "sum"), each := EachInstruction()]
    changed = run(program, "t", tools=tools, trace=trace)
    assert (plain.value, changed.value, each.finish()) == (15, 40, {plain.instructions})
    (session,) = emu.replay(trace, ["inscount"])
    assert session.report()["returns"] == {"40": 1}


@each_isa
def test_standing_in_for_an_instruction_that_cannot_run(isa):
    def double(context):
        context.registers["rax" if isa == "x86-64" else "x0"] *= 2

    def on_ins(ins):
        if ins.routine.name == "unknown" and ins.mnemonic in ("ud2", "udf"):
            ins.insert_call(IPoint.BEFORE, double, Arg.CONTEXT)
            ins.delete()

    assert run(built("edits", isa), "u").fault
    assert run(built("edits", isa), "u", tools=[tool(on_ins=on_ins)]).value == 10


@each_isa
def test_deleting_a_call_and_a_routines_first_instruction(isa):
    returned = []

    def on_ins(ins):
        if ins.callee == "leap" or (ins.routine.name == "wide" and ins.pc == ins.routine.pc):
            ins.insert_call(IPoint.AFTER, returned.append, ins.routine.name)
            ins.delete()

    assert run(built("edits", isa), "c", tools=[tool(on_ins=on_ins)]).value == 3
    assert run(built("edits", isa), "w", tools=[tool(on_ins=on_ins)]).value != ord("f")
    assert returned == ["main", "wide"]


def test_a_shader(engine):
    source = "mov r1, 5\niadd r1, r1, 2\nst.dev r1, u0..u1, 0\nend"
    session = shaders.session(source, engine=engine, tools=[editing({1: None})])
    assert session.run(buffers={0: bytes(4)}, grid=32).buffers[0] == b"\5\0\0\0"
    replacing = tool(on_ins=lambda ins: ins.replace(bytes(ins.size)))
    with pytest.raises(emu.ToolError, match="emu asm"):
        shaders.session(source, tools=[replacing]).run()
