"""Random programs against a reference interpreter, and the tiers against each other."""

import contextlib
from collections import Counter
from unittest import mock

import pytest
from hypothesis import given, settings
from needs import FIXTURES
from random_programs import MEM, programs
from reference_bpf import OutOfBoundsError, Reference

import emu
from emu import Arg, IPoint, Tool
from emu.ebpf.engine.llvm.tier import LlvmTier
from emu.ebpf.engine.python import tier as python_tier
from emu.ebpf.kernel import tiers

BUDGET = 3000
REGISTERS = [f"r{n}" for n in range(11)]
POINTS = (IPoint.BEFORE, IPoint.AFTER, IPoint.TAKEN_BRANCH)


class Ends(Tool):
    def on_end(self, run):
        self.outcome = (run.value, run.packet, run.instructions, str(run.fault))
        self.run = run


def outcome(code, engine, *tools):
    ends = Ends()
    session = emu.Session(code, [*tools, ends], engine, isa="ebpf", max_instructions=BUDGET)
    with contextlib.suppress(emu.Fault):
        session.run(mem=MEM)
    session.finish()
    return ends


def arguments(ins, point):
    args = [Arg.PC, Arg.reg("r0"), Arg.reg("w3"), Arg.reg("r10")]
    if ins.is_load or ins.is_store:
        args += [Arg.MEM_ADDRESS, Arg.MEM_SIZE, Arg.MEM_IS_WRITE]
        args += [Arg.MEM_VALUE] if point is IPoint.AFTER else []
    if ins.can_be_taken:
        args += [Arg.BRANCH_TAKEN, Arg.BRANCH_TARGET]
    return args


class Everything(Tool):
    """Every kind of probe at every point."""

    def __init__(self):
        self.calls, self.rows, self.counters = [], [], {}
        self.buffered = self.buffer(lambda rows: self.rows.extend(rows.tolist()), capacity=7)
        self.total, self.odd = self.counter(), self.counter()

    def on_routine(self, routine):
        routine.insert_call(IPoint.BEFORE, self.note, "entry", Arg.PC, Arg.function_arg(0))
        routine.insert_call(IPoint.AFTER, self.note, "exit", Arg.PC, Arg.RETURN_VALUE)
        routine.insert_call(IPoint.AFTER, self.inspect, Arg.CONTEXT)

    def on_ins(self, ins):
        ins.insert_count(IPoint.BEFORE, self.total)
        ins.insert_count(IPoint.BEFORE, self.odd, when=(Arg.reg("r0") & 1) == 1)
        ins.insert_record(IPoint.BEFORE, self.buffered, Arg.PC, Arg.reg("r0"))
        for point in POINTS:
            self.counters[point, ins.pc] = counter = self.counter()
            ins.insert_count(point, counter)
            ins.insert_call(point, self.note, point, *arguments(ins, point))

    def note(self, *values):
        self.calls.append(values)

    def inspect(self, context):
        self.note("context", dict(context.registers), context.call_stack, context.instructions)

    def seen(self):
        counts = {key: counter.value for key, counter in self.counters.items()}
        return self.calls, self.rows, counts, self.total.value, self.odd.value


@pytest.mark.parametrize(("engine", "examples"), [("python", 400), ("llvm", 60)])
def test_results_and_faults_equal_the_reference(engine, examples):
    @settings(max_examples=examples)
    @given(programs(faults=True))
    def check(code):
        run, reference = outcome(code, engine).run, Reference(code, MEM)
        try:
            expected = reference.run(BUDGET)
        except OutOfBoundsError:
            assert (run.fault.kind, run.fault.pc) == ("memory", reference.pcs[-1])
        else:
            if expected is None:
                assert run.fault.kind == "budget"
                assert run.fault.pc == reference.pcs[min(run.instructions, BUDGET - 1)] or (
                    run.instructions == BUDGET
                )
                return
            assert run.value == expected
        assert (run.instructions, run.packet) == (len(reference.pcs), reference.mem)

    check()


@settings(max_examples=12)
@given(programs(faults=True).filter(lambda code: len(code) < 800))
def test_tiers_show_tools_the_same_and_tools_change_nothing(code):
    slow, fast = Everything(), Everything()
    plain = outcome(code, "python").outcome
    assert outcome(code, "python", slow).outcome == plain
    assert outcome(code, "llvm", fast).outcome == plain
    assert outcome(code, "llvm").outcome == plain
    assert slow.seen() == fast.seen()


@settings(max_examples=40)
@given(programs(faults=True))
def test_acting_a_routine_out_equals_compiling_it(code):
    seen = []
    for threshold in (0, 10**9):
        with mock.patch.object(python_tier, "LONG_ROUTINE", threshold):
            seen.append((outcome(code, "python", tool := Everything()).outcome, tool.seen()))
    assert seen[0] == seen[1]


@settings(max_examples=50)
@given(programs(faults=True))
def test_counts_equal_calls(code):
    tool = Everything()
    run = outcome(code, "python", tool).run
    calls, rows, counts, total, odd = tool.seen()
    atomics = {i.pc for i in emu.load(code, "ebpf").image.instructions if i.is_load and i.is_store}
    fired = Counter(call[:2] for call in calls if call[0] in POINTS)
    assert {key: n for key, n in counts.items() if n} == {
        key: n // 2 if key[1] in atomics else n for key, n in fired.items()
    }
    assert total == run.instructions == len(rows)
    assert odd == sum(r0 & 1 for _, r0 in rows)
    kinds = Counter(call[0] for call in calls)
    assert kinds["entry"] == kinds["exit"] > 0


class Steps(Tool):
    """The registers before each instruction. It may spoil one register around one step."""

    def __init__(self, step=None, register=None):
        self.steps, self.spoil, self.register = [], step, register

    def on_ins(self, ins):
        ins.insert_call(IPoint.BEFORE, self.before, ins, Arg.CONTEXT)

    def before(self, ins, context):
        if self.spoil == len(self.steps):
            context.registers[self.register] ^= 0x5A5A_0000_A5A5_0001
        self.steps.append((ins, dict(context.registers)))
        if self.spoil == len(self.steps) - 2:
            context.stop()


@settings(max_examples=60)
@given(programs())
def test_only_declared_registers_change(code):
    tool = Steps()
    outcome(code, "python", tool)
    for (ins, before), (_, after) in zip(tool.steps, tool.steps[1:], strict=False):
        allowed = {*ins.writes, *ins.clobbers}
        if ins.is_return or (ins.is_call and not ins.is_syscall):
            allowed |= {"r10", *(ins.routine.image.saved_registers if ins.is_return else ())}
        assert {r for r in REGISTERS if before[r] != after[r]} <= allowed, ins
        assert set(ins.kills) <= set(ins.writes)


@settings(max_examples=10)
@given(programs().filter(lambda code: len(code) < 600))
def test_only_declared_registers_are_read(code):
    """Spoiling any other register changes neither the writes, the path nor memory."""
    clean = Steps()
    outcome(code, "python", clean)
    for step in range(10, min(len(clean.steps) - 1, 22)):
        ins, following = clean.steps[step][0], clean.steps[step + 1]
        unread = [r for r in REGISTERS[:10] if r not in ins.reads]
        memories = set()
        for register in {*(r for r in ins.kills if r in unread), *unread[step % 3 :: 4]}:
            spoiled = Steps(step, register)
            memories.add(outcome(code, "python", spoiled).run.packet)
            assert spoiled.steps[step + 1][0].pc == following[0].pc, ins
            assert all(spoiled.steps[step + 1][1][r] == following[1][r] for r in ins.writes), ins
        assert len(memories) == 1, ins


@contextlib.contextmanager
def impatience(level):
    """`auto` moves to native code at the first loop's head after the third instruction."""

    def consider(self, saving, expected):
        if self._started:
            self._account.move_to(level)

    with (
        mock.patch.object(python_tier, "_FIRST_OFFER", 3),
        mock.patch.object(tiers.Tiers, "_consider", consider),
        mock.patch.object(LlvmTier, "resume", autospec=True, side_effect=LlvmTier.resume) as resume,
    ):
        yield resume


def test_a_loop_goes_on_in_native_code_as_if_nothing_had_happened():
    @settings(max_examples=40)
    @given(programs(faults=True))
    def check(code):
        tools = Everything(), Everything()
        assert outcome(code, "auto", tools[0]).outcome == outcome(code, "python", tools[1]).outcome
        assert tools[0].seen() == tools[1].seen()

    with impatience(tiers.QUICK) as resume:
        check()
    assert resume.call_count > 3


def test_every_frame_of_nested_calls_and_bpf_loop_can_move():
    def results(engine):
        for name in emu.load(path := FIXTURES / "engine/calls.bpf.o").entry_points:
            session = emu.Session(path, ["inscount", "profile"], engine, max_instructions=10**5)
            with contextlib.suppress(emu.Fault):
                session.run(name)
            yield session.report()

    with impatience(tiers.OPTIMISED) as resume:
        assert list(results("auto")) == list(results("python"))
    assert resume.called
