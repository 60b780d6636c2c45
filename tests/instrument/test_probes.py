"""When probes fire and what they are given, on small eBPF programs worked out on paper."""

import json

import bpf_code as b
import pytest
from needs import EXAMPLES, FIXTURES

import emu
from emu import Arg, IPoint, Tool

BEFORE, AFTER, TAKEN = IPoint.BEFORE, IPoint.AFTER, IPoint.TAKEN_BRANCH
CALLS = FIXTURES / "engine/calls.bpf.o"
#  0 r6 = 2          16 call 48    32 if r6 != 0 goto 8    48 r0 = r1
#  8 r1 = r6         24 r6 += -1   40 exit                 56 exit
LOOP = b.mov(6, 2) + b.copy(1, 6) + b.call(3) + b.add(6, -1) + b.branch(b.JNE, 6, 0, -4) + b.EXIT
LOOP += b.copy(0, 1) + b.EXIT


def tool_with(**hooks):
    """A tool whose hooks are these functions. `self.log` collects what `self.note` is given."""

    def note(self, *values):
        self.log.append(values[0] if len(values) == 1 else values)

    tool = type("Probe", (Tool,), {"note": note, **hooks})()
    tool.log = []
    return tool


def watch(code, engine, mem=b"", **hooks):
    tool = tool_with(**hooks)
    session = emu.Session(code, [tool], engine, isa="ebpf")
    tool.run = session.run(mem=mem)
    session.finish()
    return tool


def at(pc, point, function, *args, **kwargs):
    def on_ins(self, ins):
        if ins.pc == pc:
            ins.insert_call(point, function or self.note, *args, **kwargs)

    return on_ins


@pytest.mark.parametrize(
    ("point", "pcs"),
    [
        (BEFORE, [0, 8, 16, 48, 56, 24, 32, 8, 16, 48, 56, 24, 32, 40]),
        (IPoint.ANYWHERE, [0, 8, 16, 48, 56, 24, 32, 8, 16, 48, 56, 24, 32, 40]),
        (AFTER, [0, 8, 48, 16, 24, 8, 48, 16, 24, 32]),
        (TAKEN, [16, 56, 32, 16, 56]),
    ],
)
def test_points(engine, point, pcs):
    tool = watch(LOOP, engine, on_ins=lambda self, ins: ins.insert_call(point, self.note, Arg.PC))
    assert tool.log == pcs


def test_branch_arguments(engine):
    def on_ins(self, ins):
        if ins.can_be_taken:
            ins.insert_call(BEFORE, self.note, Arg.BRANCH_TAKEN, Arg.BRANCH_TARGET)

    call_and_return = [(1, 48), (1, 24)]
    expected = [*call_and_return, (1, 8), *call_and_return, (0, 8), (0, 0)]
    assert watch(LOOP, engine, on_ins=on_ins).log == expected


def test_blocks_and_traces(engine):
    shapes = []

    def on_trace(self, trace):
        shapes.append([[ins.pc for ins in block.instructions] for block in trace.blocks])
        trace.insert_call(BEFORE, self.note, "in", trace.pc)
        trace.insert_call(TAKEN, self.note, "out", Arg.PC)

    log = watch(LOOP, engine, on_trace=on_trace).log
    assert shapes == [[[0]], [[8, 16]], [[24, 32], [40]], [[48, 56]]]
    a_round = [("in", 8), ("out", 16), ("in", 48), ("out", 56), ("in", 24)]
    assert log == [("in", 0), *a_round, ("out", 32), *a_round]


def entries_and_exits(self, routine):
    routine.insert_call(BEFORE, self.note, "+" + routine.name)
    routine.insert_call(AFTER, self.note, "-" + routine.name)


def test_a_loop_to_the_first_instruction_is_no_entry(engine):
    code = b.add(0, 1) + b.branch(b.JLT, 0, 3, -2) + b.EXIT
    assert watch(code, engine, on_routine=entries_and_exits).log == ["+main", "-main"]


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("overrun_later", "+overrun_later -overrun_later +overrun +last_byte -last_byte -overrun"),
        ("summing", "+summing +add_index -add_index +add_index -add_index -summing"),
    ],
)
def test_routines_pair_through_tail_calls_callbacks_and_faults(engine, program, expected):
    session = emu.Session(CALLS, [tool := tool_with(on_routine=entries_and_exits)], engine)
    try:
        session.run(program, packet=bytes([2] * 20))
    except emu.Fault:
        assert program == "overrun_later"
    assert tool.log == expected.split()


def test_a_tail_call_is_taken_or_falls_through(engine):
    def on_ins(self, ins):
        if ins.is_tail_call:
            ins.insert_call(BEFORE, self.note, Arg.BRANCH_TAKEN)
            ins.insert_call(TAKEN, self.note, Arg.BRANCH_TARGET, Arg.SYSCALL_NUMBER)
            ins.insert_call(AFTER, self.note, "after")

    session = emu.Session(CALLS, [tool := tool_with(on_ins=on_ins)], engine)
    session.run("again")
    assert tool.log == [1, (session.image.find_routine("again").pc, 12)] * 33 + [0, "after"]


def test_an_atomic_is_a_read_and_a_write(engine):
    code = b.mov(0, 7) + b.atomic(4, 1, 4, 0, 0x01) + b.EXIT
    args = (Arg.MEM_ADDRESS - Arg.reg("r1"), Arg.MEM_SIZE, Arg.MEM_IS_WRITE, Arg.MEM_VALUE)
    tool = watch(code, engine, bytes([0, 0, 0, 0, 100, 0, 0, 0]), on_ins=at(8, AFTER, None, *args))
    assert tool.log == [(4, 4, 0, 100), (4, 4, 1, 107)]


def test_the_address_survives_a_load_into_its_own_base(engine):
    def on_ins(self, ins):
        for point in (BEFORE, AFTER) * ins.is_load:
            ins.insert_call(point, self.note, Arg.MEM_ADDRESS)

    log = watch(b.load(1, 1, 1, 2) + b.EXIT, engine, b"abc", on_ins=on_ins).log
    assert log[0] == log[1]


@pytest.mark.parametrize(
    ("when", "seen"),
    [
        (Arg.reg("r6") == 1, [1]),
        (Arg.reg("r6") & 2, [2]),
        ((Arg.reg("r6") > 0) & ~(Arg.reg("w6") >= 2), [1]),
        (Arg.reg("r6") - 2 == -1, [1]),
        ((Arg.PC != 8) | (Arg.reg("r6") >> 1 < 5), [2, 1]),
    ],
)
def test_conditions(engine, when, seen):
    assert watch(LOOP, engine, on_ins=at(8, BEFORE, None, Arg.reg("r6"), when=when)).log == seen


def test_calls_fire_by_tool_then_by_insertion(engine):
    log = []

    def on_trace(self, trace):
        if trace.pc == 0:
            trace.insert_call(BEFORE, log.append, "b1")
            trace.blocks[0].insert_call(BEFORE, log.append, "b2")

    tools = [tool_with(on_ins=at(0, BEFORE, log.append, "a")), tool_with(on_trace=on_trace)]
    emu.Session(LOOP, tools, engine, isa="ebpf").run()
    assert log == ["a", "b1", "b2"]


def test_rows_are_named_ordered_and_the_tools_to_keep(engine):
    class Rows(Tool):
        def __init__(self):
            self.kept, self.at_end = [], []
            self.rows = self.buffer(self.kept.append, capacity=5)

        def on_ins(self, ins):
            ins.insert_record(BEFORE, self.rows, Arg.PC, Arg.reg("r6"), -1)

        def on_end(self, run):
            self.at_end.append(sum(map(len, self.kept)))

    session = emu.Session(LOOP, [tool := Rows()], engine, isa="ebpf")
    session.run_job(repeat=2)
    assert (tool.at_end, [len(rows) for rows in tool.kept]) == ([14, 28], [5, 5, 4] * 2)
    assert tool.kept[0].dtype.names == ("pc", "r6", "value")
    assert tool.kept[0].tolist()[:2] == [(0, 0, 2**64 - 1), (8, 2, 2**64 - 1)]


def test_counters_are_exact_at_a_fault(engine):
    class Counts(Tool):
        def __init__(self):
            self.before, self.after = self.counter(), self.counter()

        def on_ins(self, ins):
            ins.insert_count(BEFORE, self.before)
            ins.insert_count(AFTER, self.after, 10)

        def on_end(self, run):
            self.seen = (self.before.value, self.after.value, run.instructions, run.fault.kind)

    code = b.wide(0, 1) + b.mov(0, 0) + b.load(1, 0, 0) + b.mov(0, 0) + b.EXIT
    with pytest.raises(emu.Fault):
        emu.Session(code, [tool := Counts()], engine, isa="ebpf").run()
    assert tool.seen == (3, 20, 3, "memory")


def test_the_context_reads_and_writes(engine):
    seen = []

    def change(context):
        seen.append(([frame.routine for frame in context.call_stack], context.instructions))
        context.write(context.registers["r10"] - 1, b"\x30")
        context.registers["r1"] += context.read(context.registers["r10"] - 1, 1)[0]

    assert watch(LOOP, engine, on_ins=at(48, BEFORE, change, Arg.CONTEXT)).run.value == 0x31
    assert seen == [(["sub_30", "main"], 4), (["sub_30", "main"], 10)]


def test_skip_suppresses_a_call(engine):
    def skip(context):
        context.skip(9)

    def on_routine(self, routine):
        entries_and_exits(self, routine)
        if routine.pc:
            routine.insert_call(BEFORE, skip, Arg.CONTEXT)

    at_call = watch(LOOP, engine, on_ins=at(16, BEFORE, skip, Arg.CONTEXT)).run
    at_entry = watch(LOOP, engine, on_routine=on_routine)
    for run in (at_call, at_entry.run):
        assert (run.value, run.instructions) == (9, 10)
    assert at_entry.log == ["+main", *["+sub_30", "-sub_30"] * 2, "-main"]
    unmodelled = b.helper(9999) + b.EXIT
    assert watch(unmodelled, engine, on_ins=at(0, BEFORE, skip, Arg.CONTEXT)).run.value == 9


def test_stop_ends_the_job_and_closes_routines(engine):
    stop = at(48, BEFORE, lambda context: context.stop(), Arg.CONTEXT)
    tool = tool_with(on_ins=stop, on_routine=entries_and_exits)
    session = emu.Session(LOOP, [tool, "inscount"], engine, isa="ebpf")
    session.run_job(repeat=5)
    report = session.report()
    assert (report["invocations"], report["returns"], report["fault"]) == (1, {}, None)
    assert report["tools"]["inscount"]["instructions"] == 4
    assert tool.log == ["+main", "+sub_30", "-sub_30", "-main"]


@pytest.mark.parametrize("error", [IndexError, TypeError, ZeroDivisionError])
@pytest.mark.parametrize("repeat", [1, 2])
def test_a_tools_exception_passes_through(engine, error, repeat):
    def explode(address):
        raise error("the tool's own")

    code = b.load(1, 0, 10, -1) + b.EXIT
    tool = tool_with(on_ins=at(0, AFTER, explode, Arg.MEM_ADDRESS))
    with pytest.raises(error, match="the tool's own") as caught:
        emu.Session(code, [tool], engine, isa="ebpf").run_job(repeat=repeat)
    assert caught.traceback[-1].name == "explode"


@pytest.mark.parametrize(
    ("attach", "words"),
    [
        (lambda t, ins: ins.insert_call(BEFORE, t.note, Arg.MEM_ADDRESS), "does not access memory"),
        (lambda t, ins: ins.insert_call(BEFORE, t.note, Arg.BRANCH_TARGET), "not a jump"),
        (lambda t, ins: ins.insert_call(AFTER, t.note, Arg.RETURN_VALUE), "a result exists"),
        (lambda t, ins: ins.insert_call(AFTER, t.note, Arg.function_arg(0)), "arguments exist"),
        (lambda t, ins: ins.insert_call(BEFORE, t.note, Arg.function_arg(5)), "arguments 0 to 4"),
        (lambda t, ins: ins.insert_call(BEFORE, t.note, Arg.SYSCALL_NUMBER), "not a system call"),
        (lambda t, ins: ins.insert_call(BEFORE, t.note, Arg.reg("rax")), "no readable register"),
        (lambda t, ins: ins.insert_call(BEFORE, lambda: 0, Arg.PC), "cannot take the probe's 1"),
        (lambda t, ins: ins.insert_call(BEFORE, t.finish, Arg.PC), "cannot take the probe's 1"),
        (lambda t, ins: ins.insert_call(BEFORE, t.note, when=True), "takes a condition"),
        (lambda t, ins: ins.insert_call(BEFORE, t.note, when=0 < Arg.PC < 9), "combine with &"),
        (lambda t, ins: ins.insert_call(t.note, BEFORE), "takes a function"),
        (lambda t, ins: ins.insert_count(BEFORE, 0), "takes a counter"),
        (lambda t, ins: ins.insert_record(BEFORE, t.buffer(print), "text"), "Args and integers"),
        (lambda t, ins: ins.insert_record(BEFORE, t.buffer(print), Arg.CONTEXT), "to insert_call"),
        (lambda t, ins: ins.insert_record(BEFORE, t.buffer(print, "ab"), 1), "have 2 fields"),
        (lambda t, ins: ins.insert_record(BEFORE, t.buffer(t.finish), 1), "take the buffer's 1"),
        (lambda t, ins: ins.routine.insert_call(TAKEN, t.note), "no TAKEN_BRANCH"),
    ],
)
def test_a_wrong_probe_fails_as_it_is_attached(attach, words):
    with pytest.raises(emu.ToolError, match=words) as caught:
        emu.Session(LOOP, [tool_with(on_ins=attach)], isa="ebpf")
    assert f"tool probe ({__file__}:{attach.__code__.co_firstlineno})" in str(caught.value)


@pytest.mark.parametrize(
    ("hooks", "words"),
    [
        ({"on_insn": lambda self, ins: None}, "no hook named 'on_insn'; did you mean 'on_ins'"),
        ({"on_end": lambda self: None}, "cannot take a hook's 1 argument"),
    ],
)
def test_a_wrong_hook_fails_before_the_run(hooks, words):
    with pytest.raises(emu.ToolError, match=f"tool probe: .*{words}"):
        emu.Session(LOOP, [tool_with(**hooks)], isa="ebpf")


def test_a_value_is_not_known_before_the_access():
    tool = tool_with(on_ins=at(0, BEFORE, None, Arg.MEM_VALUE))
    with pytest.raises(emu.ToolError, match="only at AFTER"):
        emu.Session(b.load(1, 0, 1) + b.EXIT, [tool], isa="ebpf")


def test_probes_cannot_be_attached_late():
    session = emu.Session(LOOP, isa="ebpf")
    with pytest.raises(emu.ToolError, match="only inside"):
        session.image.routines[0].insert_call(BEFORE, print)


def test_run_hooks_see_the_packet_before_and_after(engine):
    tool = watch(
        b.store_imm(1, 1, 0, 65) + b.mov(0, 3) + b.EXIT,
        engine,
        b"ab",
        on_start=lambda self, run: self.note(run.index, run.packet, run.value),
        on_end=lambda self, run: self.note(run.instructions, run.packet, run.value),
    )
    assert tool.log == [(0, b"ab", None), (3, b"Ab", 3)]


def test_register_effects_of_calls():
    _, lookup, exit_ = emu.load(b.call(1) + b.helper(1) + b.EXIT, "ebpf").image.instructions
    scratch = ("r1", "r2", "r3", "r4", "r5")
    assert (lookup.reads, lookup.kills, lookup.clobbers) == (("r1", "r2"), ("r0",), scratch)
    assert (lookup.callee, lookup.is_call, exit_.reads) == ("bpf_map_lookup_elem", True, ("r0",))


def test_the_taken_example(cli, tmp_path, engine):
    (tmp_path / "loop.bin").write_bytes(LOOP)
    flags = ("--isa", "ebpf", "--repeat", 3, "--engine", engine, "--json", tmp_path / "loop.bin")
    status, out, _ = cli("run", "-t", f"{EXAMPLES / 'taken.py'}:top=3", "--events", *flags)
    *events, report = map(json.loads, out.splitlines())
    assert (status, report["tools"]) == (0, {"taken": {"edges": [[32, 8, 3]]}})
    assert events == [{"tool": "taken", "kind": "taken", "pc": 32, "target": 8}] * 3


def test_a_file_that_a_tool_leaves_open_is_written(tmp_path):
    with open(tmp_path / "log", "w") as file:
        tool = tool_with(on_ins=at(0, BEFORE, file.write, "seen"))
        tool.file = file
        with emu.Session(LOOP, [tool], isa="ebpf") as session:
            session.run()
        assert (tmp_path / "log").read_text() == "seen"
