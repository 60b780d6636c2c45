"""The tool API on native code."""

from collections import Counter

import pytest
from processes import (
    ISAS,
    NATIVE,
    X86,
    EachInstruction,
    cases,
    guest,
    run,
    sysroot,
    system_program,
    tool,
)

import emu
from emu import Arg, IPoint

BEFORE, AFTER, TAKEN = IPoint.BEFORE, IPoint.AFTER, IPoint.TAKEN_BRANCH
each_isa = pytest.mark.parametrize("isa", ISAS)


def at_routine(name, point, function, *args, when=None):
    def on_image(image):
        if routine := image.find_routine(name):
            routine.insert_call(point, function, *args, when=when)

    return tool(on_image=on_image)


def in_routine(name, attach):
    return tool(on_ins=lambda ins: attach(ins) if ins.routine.name == name else None)


def accesses(program, case):
    """The offset from the first access, size, direction and value of each."""
    before, after = [], []
    where = Arg.MEM_ADDRESS, Arg.MEM_SIZE, Arg.MEM_IS_WRITE

    def attach(ins):
        if (ins.is_load or ins.is_store) and not ins.is_return:
            ins.insert_call(BEFORE, lambda *row: before.append(row), *where)
            ins.insert_call(AFTER, lambda *row: after.append(row), *where, Arg.MEM_VALUE)

    run(program, case, tools=[in_routine(case, attach)])
    assert before == [row[:3] for row in after]
    return [(address - after[0][0], size, "rw"[w], value) for address, size, w, value in after]


def test_x86_accesses_are_logical():
    assert accesses(X86, "accesses") == [
        (0, 4, "w", 40),
        *[(0, 4, "r", 40), (0, 4, "w", 42)],  # add to memory
        (4095, 8, "r", 0),  # across a page
        (0, 16, "r", 42),
        (512, 512, "w", 0x37F),  # fxsave
        (60, 4, "r", 0),  # bit -9 of the word at 64
        (0, 4, "r", 42),
    ]


def test_aarch64_accesses_are_logical():
    assert accesses(cases("aarch64"), "accesses") == [
        (0, 4, "w", 40),
        *[(0, 4, "r", 40), (0, 4, "w", 42)],  # ldadd
        (4095, 8, "r", 0),
        (0, 32, "r", 42),  # ld2
        (512, 64, "w", 0),  # dc zva
        (512, 1, "r", 0),  # 520 and a signed index of -8
        *[(0, 4, "r", 42), (0, 4, "w", 42)],  # ldxr and stxr
    ]


def test_a_repeated_copy_has_accesses_for_each_turn():
    turns = [row for at in range(6) for row in ((at, 1, "r", 0), (64 + at, 1, "w", 0))]
    assert accesses(X86, "repeats") == turns


@each_isa
def test_before_fires_on_a_fault_and_after_does_not(isa):
    seen = []

    def attach(ins):
        if ins.is_store:
            ins.insert_call(BEFORE, seen.append, Arg.MEM_ADDRESS)
            ins.insert_call(AFTER, seen.append, "after")

    assert run(cases(isa), "bad_store", tools=[in_routine("bad_store", attach)]).fault
    assert seen == [0x1238]


class Predictions(emu.Tool):
    """Holds what BEFORE says of each jump against where control then went."""

    def __init__(self):
        self.rows, self.mnemonics, self.wrong = [], set(), []

    def on_ins(self, ins):
        if ins.can_be_taken:
            ins.insert_call(BEFORE, self.note, Arg.BRANCH_TAKEN, Arg.BRANCH_TARGET)
            ins.insert_call(TAKEN, self.check, ins, 1, Arg.reg("pc"), Arg.BRANCH_TARGET)
        if ins.can_be_taken and not ins.is_call:
            ins.insert_call(AFTER, self.check, ins, 0, Arg.BRANCH_TARGET, Arg.BRANCH_TARGET)

    def note(self, *row):
        self.rows.append(row)

    def check(self, ins, taken, pc, target):
        self.mnemonics.add(ins.mnemonic)
        if self.rows.pop() != (taken, pc) or pc != target:
            self.wrong.append(ins)


def test_x86_branches_are_foreseen():
    predictions = Predictions()
    run(system_program("ls"), "/", tools=[predictions])
    run(X86, "tail_jumps", tools=[looping := Predictions()])
    assert not predictions.wrong + predictions.rows + looping.wrong
    assert {
        "ja",
        "jle",
        "js",
        "jb",
        "call",
        "ret",
        "loop",
    } < predictions.mnemonics | looping.mnemonics


def test_aarch64_branches_are_foreseen():
    predictions = Predictions()
    run(NATIVE / "greet-aarch64", tools=[predictions], sysroot=sysroot(), env=["FILE=/"])
    assert not predictions.wrong + predictions.rows
    assert {"b.hi", "b.le", "cbz", "tbnz", "blr", "br", "ret"} < predictions.mnemonics


def test_a_branch_to_the_next_instruction_is_taken_or_not():
    seen = []

    def attach(ins):
        if ins.is_conditional:
            ins.insert_call(TAKEN, seen.append, "taken")
            ins.insert_call(AFTER, seen.append, "after")

    run(X86, "branch_to_next", tools=[in_routine("branch_to_next", attach)])
    assert seen == ["taken", "after"]


@each_isa
def test_arguments_in_registers_and_on_the_stack(isa):
    seen, arguments = [], [Arg.function_arg(n) for n in range(10)]

    def at_call(ins):
        if ins.callee == "weigh":
            ins.insert_call(BEFORE, lambda *values: seen.append(values), *arguments)
            ins.insert_call(TAKEN, lambda *values: seen.append(values), *arguments)

    tools = [
        tool(on_ins=at_call),
        at_routine("weigh", BEFORE, lambda *values: seen.append(values), *arguments),
        at_routine("weigh", AFTER, seen.append, Arg.RETURN_VALUE),
    ]
    run(cases(isa), "work", tools=tools)
    assert seen == [*[tuple(range(1, 11))] * 3, 126]


@each_isa
def test_conditions(isa):
    n, seen = Arg.function_arg(0), []
    when = (n >= 5) & ~(n == 6) & (n >> 3 == 0)
    run(cases(isa), "work", tools=[at_routine("fibonacci", BEFORE, seen.append, n - 8, when=when)])
    assert sorted(seen) == [2**64 - 3, 2**64 - 3, 2**64 - 1]


@each_isa
def test_system_call_number_arguments_and_result(isa):
    seen = []

    def attach(ins):
        if ins.is_syscall:
            ins.insert_call(BEFORE, lambda *row: seen.append(row), Arg.function_arg(2))
            ins.insert_call(AFTER, lambda *r: seen.append(r), Arg.SYSCALL_NUMBER, Arg.RETURN_VALUE)

    run(cases(isa), "work", tools=[tool(on_ins=attach)])
    assert seen == [(7,), ({"x86-64": 1, "aarch64": 64}[isa], 7), (0,)]


def nesting(program, *args, skipping=("same", "begin", "_start")):
    events = []

    def on_routine(routine):
        if routine.name not in skipping:
            routine.insert_call(BEFORE, events.append, routine.name)
            routine.insert_call(AFTER, events.append, "/" + routine.name)

    run(program, *args, tools=[tool(on_routine=on_routine)])
    return events


@each_isa
def test_tail_jumps_nest_and_cycles_close(isa):
    round_ = "ping pong /pong /ping"
    expected = f"tail_jumps {round_} {round_} ping /ping /tail_jumps system_call /system_call"
    assert nesting(cases(isa), "tail_jumps") == expected.split()


@each_isa
def test_a_long_jump_closes_the_routines_that_it_leaves(isa):
    expected = "jump_out middle thrower /thrower /middle fibonacci /fibonacci /jump_out"
    assert nesting(cases(isa), "jump_out")[:8] == expected.split()


@each_isa
def test_a_fault_closes_routines(isa):
    expected = "_start begin bad_store /bad_store /begin /_start"
    assert nesting(cases(isa), "bad_store", skipping=["same"]) == expected.split()


def test_entries_and_exits_pair_through_a_real_program():
    stack, events = [], nesting(system_program("ls"), "/", skipping=())
    for event in events:
        if event.startswith("/"):
            assert stack.pop() == event[1:]
        else:
            stack.append(event)
    assert not stack
    assert {"malloc", "opendir", "opendir@plt"} < set(events)


def test_an_indirect_functions_probes_fire_on_its_implementation():
    seen = []
    tools = [
        at_routine(
            "strlen",
            BEFORE,
            lambda c, s: seen.append(c.read_string(s)),
            Arg.CONTEXT,
            Arg.function_arg(0),
        ),
        at_routine("strlen", AFTER, seen.append, Arg.RETURN_VALUE),
    ]
    for flags in ((), ("-static",)):
        assert run(guest(*flags), "length", "eleven-long", tools=tools).value == 11
        assert seen[-2:] == [b"eleven-long", 11]
        seen.clear()


def test_each_image_is_shown_before_its_code_runs():
    shown, calls = [], []

    def on_ins(ins):
        assert ins.routine.image in shown

    tools = [
        tool(on_image=shown.append, on_ins=on_ins),
        at_routine("cbrt", BEFORE, calls.append, 1),
    ]
    assert run(guest(), "libraries", tools=tools).output == b"3.000\n3.037\n"
    names = [image.name.rpartition("/")[2] for image in shown]
    assert names == ["guest", "ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6", "libm.so.6"]
    assert [image.is_main for image in shown] == [True, False, False, False, False]
    assert calls == [1, 1]  # the second copy does not inherit the first one's probes


@each_isa
def test_a_probe_on_code_that_has_already_run(isa):
    calls = emu.Counter()

    def on_ins(ins):
        if ins.routine.name == "weigh" and ins.is_return:  # between the two system calls
            ins.routine.image.find_routine("system_call").insert_count(BEFORE, calls)

    run(cases(isa), "work", tools=[tool(on_ins=on_ins)])
    assert calls.value == 1


@each_isa
@pytest.mark.parametrize("case", ["rewrite", "rewrite_in_place"])
def test_rewritten_code_fires_its_own_probes(isa, case):
    seen = []

    def on_ins(ins):
        if ins.routine.image.name == "[generated]" and ins.pc % 4096 == 4 * (isa == "aarch64"):
            ins.insert_call(BEFORE, seen.append, ins.mnemonic)

    run(cases(isa), case, tools=[tool(on_ins=on_ins)])
    assert seen == {"x86-64": ["mov", "xor", "mov"], "aarch64": ["ret", "add", "ret"]}[isa]


@each_isa
def test_block_counts_add_up_with_and_without_stepping(isa):
    for extra in ([], [EachInstruction()]):
        total = emu.Counter()

        def on_trace(trace, total=total):
            for block in trace.blocks:
                block.insert_count(IPoint.ANYWHERE, total, len(block.instructions))

        outcome = run(cases(isa), "work", tools=[tool(on_trace=on_trace), *extra])
        assert total.value == outcome.instructions


def test_probes_fire_in_the_order_of_their_tools():
    seen = []

    def noting(label):
        def on_trace(trace):
            trace.insert_call(BEFORE, seen.append, f"{label} trace")

        return tool(on_trace=on_trace, on_ins=lambda i: i.insert_call(BEFORE, seen.append, label))

    run(X86, "work", tools=[noting("a"), noting("b")], max_instructions=1)
    assert seen == ["a trace", "a", "b trace", "b"]


@each_isa
def test_context_counts_and_call_stack(isa):
    counts, stacks = [], Counter()

    def note(context):
        counts.append(context.instructions)
        stacks[tuple(frame.routine for frame in context.call_stack)] += 1

    every = tool(on_ins=lambda ins: ins.insert_call(BEFORE, note, Arg.CONTEXT))
    total = run(cases(isa), "jump_out", tools=[every]).instructions
    assert counts == list(range(1, total + 1))
    assert ("thrower", "middle", "jump_out", "begin", "_start") in stacks
    assert ("fibonacci", "jump_out", "begin", "_start") in stacks


@each_isa
def test_context_writes_registers_and_memory(isa):
    first, result = {"x86-64": ("rdi", "rax"), "aarch64": ("x0", "x0")}[isa]

    def add_100(context):
        context.registers[first] += 100

    def halve(context):
        context.registers[result] //= 2

    tools = [
        at_routine("weigh", BEFORE, add_100, Arg.CONTEXT),
        at_routine("work", AFTER, halve, Arg.CONTEXT),
    ]
    assert run(cases(isa), "work", tools=tools).value == 239 // 2

    def attach(ins):
        if ins.is_load and not ins.is_store and not ins.is_return:
            ins.insert_call(BEFORE, lambda c, at: c.write(at, b"\5"), Arg.CONTEXT, Arg.MEM_ADDRESS)

    assert run(cases(isa), "accesses", tools=[in_routine("accesses", attach)]).value == 5


@each_isa
def test_skipping_a_routine_a_call_and_a_system_call(isa):
    exits = []

    def skip_calls(ins):
        if ins.callee == "weigh":
            ins.insert_call(BEFORE, lambda context: context.skip(20), Arg.CONTEXT)
        elif ins.is_syscall:
            writes = Arg.function_arg(2) == 7
            ins.insert_call(BEFORE, lambda context: context.skip(7), Arg.CONTEXT, when=writes)
            ins.insert_call(AFTER, exits.append, Arg.RETURN_VALUE)

    tools = [
        tool(on_ins=skip_calls),
        at_routine("fibonacci", BEFORE, lambda context: context.skip(3), Arg.CONTEXT),
        at_routine("fibonacci", AFTER, exits.append, Arg.RETURN_VALUE),
        each := EachInstruction(),
    ]
    outcome = run(cases(isa), "work", tools=tools)
    assert (outcome.value, outcome.output, exits) == (23, b"", [7, 3])
    assert each.finish() == {outcome.instructions}


@each_isa
def test_writing_the_pc_jumps_over_an_instruction(isa):
    def jump(context, to):
        context.registers["rip" if isa == "x86-64" else "pc"] = to

    def attach(ins):
        if ins.is_store:
            ins.insert_call(BEFORE, jump, Arg.CONTEXT, ins.next_pc)

    assert run(cases(isa), "bad_store", tools=[in_routine("bad_store", attach)]).value == 0x3A


@each_isa
@pytest.mark.parametrize("point", [BEFORE, AFTER])
@pytest.mark.parametrize("limit", [1, 100, 101, 102])
def test_stopping(isa, point, limit):
    stopped = []

    def stop_at_limit(context):
        if context.instructions >= limit:
            stopped.append(context.instructions)
            context.stop()

    stopper = tool(on_ins=lambda ins: ins.insert_call(point, stop_at_limit, Arg.CONTEXT))
    outcome = run(cases(isa), "work", tools=[stopper, each := EachInstruction()])
    assert (outcome.value, outcome.fault, [outcome.instructions]) == (None, None, stopped)
    assert each.finish() == {outcome.instructions}


def test_a_context_cannot_read_what_the_guest_cannot():
    for address in (0, 1 << 36, id(X86), 2**64 - 1):
        reading = at_routine("work", BEFORE, lambda c, at: c.read(at, 8), Arg.CONTEXT, address)
        with pytest.raises(emu.ToolError, match="cannot read"):
            run(X86, "work", tools=[reading])


def test_a_context_that_outlives_its_process_is_refused():
    kept = []
    run(X86, "work", tools=[at_routine("work", BEFORE, kept.append, Arg.CONTEXT)])
    with pytest.raises(emu.ToolError, match="only during the call"):
        kept[0].registers["rax"]


def test_a_tools_exception_is_not_swallowed():
    calls = []

    def fail():
        calls.append(1)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(X86, "work", tools=[tool(on_ins=lambda ins: ins.insert_call(AFTER, fail))])
    assert calls == [1]


def test_a_second_run_fires_each_probe_once():
    session = emu.Session(X86, [EachInstruction()])
    counts = [session.run(args=["tail_jumps"]).instructions for _ in range(2)]
    assert session.finish()["eachinstruction"] == {2 * counts[0]} == {2 * counts[1]}
