"""Accesses and registers of more than a word."""

import bpf_code as b
import pytest
from processes import ISAS, built, run, tool
from tool_runs import on_code

import emu
from emu import Arg, IPoint

each_isa = pytest.mark.parametrize("isa", ISAS)
TEXT = b"0123456789abcdef"


def accesses(seen, routine=None):
    def on_ins(ins):
        if (ins.is_load or ins.is_store) and routine in (None, ins.routine.name):
            ins.insert_call(
                IPoint.AFTER, lambda *row: seen.append(row), Arg.MEM_IS_WRITE, Arg.MEM_BYTES
            )

    return tool(on_ins=on_ins)


def test_ebpf(engine):
    code = [b.store_imm(4, 1, 0, 0x0102), b.mov(2, 1), b.atomic(4, 1, 0, 2, b.ADD), b.EXIT]
    on_code(code, accesses(seen := []), engine=engine)
    assert seen == [(1, b"\2\1\0\0"), (0, b"\2\1\0\0"), (1, b"\3\1\0\0")]
    asking = tool(
        on_ins=lambda i: i.insert_call(IPoint.AFTER, lambda c: c.vector("v0"), Arg.CONTEXT)
    )
    with pytest.raises(emu.ToolError, match="no vector registers"):
        on_code(code, asking)


@each_isa
def test_wide_accesses(isa):
    run(built("edits", isa), "w", tools=[accesses(seen := [], "wide")])
    assert [row for row in seen if len(row[1]) == 16] == [
        *((0, TEXT), (1, TEXT)),
        *((0, TEXT), (1, bytes(16))),  # the exchange
    ]


@each_isa
def test_a_vector_register_is_read_written_and_replayed(isa, tmp_path):
    name, seen = "xmm3" if isa == "x86-64" else "v3", []

    def reverse(context):
        seen.append(context.vector(name))
        context.set_vector(name, seen[0][::-1])
        with pytest.raises(emu.ToolError, match="holds 16 bytes"):
            context.set_vector(name, b"short")

    def on_ins(ins):
        if ins.routine.name == "wide" and ins.pc == ins.routine.pc:
            ins.insert_call(IPoint.AFTER, reverse, Arg.CONTEXT)

    done = run(built("edits", isa), "w", tools=[tool(on_ins=on_ins)], trace=tmp_path / "trace")
    assert (seen, done.value) == ([TEXT], ord("0"))
    (session,) = emu.replay(tmp_path / "trace", ["inscount"])
    assert session.report()["returns"] == {str(ord("0")): 1}


def test_xmm_is_the_low_half_of_ymm():
    def use(context):
        context.set_vector("ymm5", bytes(range(32)))
        context.set_vector("xmm5", TEXT)
        seen.append(context.vector("ymm5"))

    def on_image(image):
        image.find_routine("sum").insert_call(IPoint.BEFORE, use, Arg.CONTEXT)

    seen = []
    run(built("edits"), tools=[tool(on_image=on_image)])
    assert seen == [TEXT + bytes(range(16, 32))]
