"""A step that passes over code ends where one that watches each instruction does."""

import subprocess
import sys
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from needs import FIXTURES, program
from processes import NATIVE, X86, run, system_program

import emu
from emu import Arg, IPoint
from emu.debug.moves import strides
from emu.debug.moves.walk import Walk

STEPS = [("line", True), ("line", False), ("call", True), ("instruction", True)]
LOOP = """static long (*loop)(int, void *, void *, long) = (void *)181;
static int add(int i, long *sum) { *sum += i; return 0; }
__attribute__((section("kprobe/x"))) int probe(void *ctx) {
    long sum = 5;
    loop(100000, add, &sum, 0);
    long late = 2 * sum;
    loop(1, add, &late, 0);
    return late;
}
"""


class Visits(emu.Tool):
    """By line of the program's own source, the positions in it."""

    def __init__(self):
        self.lines, self.invocation = {}, 0

    def on_start(self, run):
        self.invocation = run.index

    def on_ins(self, ins):
        if ins.routine.image.is_main and ins.source:
            ins.insert_call(IPoint.BEFORE, self.keep, Arg.CONTEXT, ins.source[:2])

    def keep(self, context, line):
        self.lines.setdefault(line, []).append((self.invocation, context.instructions - 1))


def check_steps(path, monkeypatch, examples):
    with emu.Replay(path, [visits := Visits()]) as session:
        session.advance()
    starts = st.sampled_from([*visits.lines.values()]).flatmap(st.sampled_from)

    @settings(max_examples=examples, deadline=None, derandomize=True)
    @given(starts, st.sampled_from(STEPS), st.sampled_from([1, 2, 5, 20]))
    def check(start, step, patience):
        ends = []
        for each in (sys.maxsize, patience):
            monkeypatch.setattr(strides, "_LONG_CALL", each)
            cursor.goto(*start)
            ends.append((cursor.step(step[0], over=step[1]).reason, cursor.position, cursor.frames))
        assert ends[0] == ends[1]

    with emu.open_trace(path).cursor() as cursor:
        check()


@pytest.fixture
def watched(monkeypatch):
    """Gets an item for each instruction that a step looks at."""
    seen, see = [], Walk._see
    monkeypatch.setattr(Walk, "_see", lambda w, c, i, a, b: seen.append(i.pc) or see(w, c, i, a, b))
    return seen


@pytest.fixture(scope="module")
def leaps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaps")
    flags = "-g", "-O2", "-pthread", "-Wl,-z,now"
    source = NATIVE / "leaps.cpp"
    subprocess.run([system_program("g++"), *flags, source, "-o", folder / "leaps"], check=True)
    assert run(folder / "leaps", str(X86), trace=folder / "trace").value == 0
    return folder / "trace"


def line_in_leaps(text):
    lines = enumerate((NATIVE / "leaps.cpp").read_text().splitlines(), 1)
    return next(n for n, line in lines if text in line)


def go_to(cursor, text):
    point = cursor.break_at(f"leaps.cpp:{line_in_leaps(text)}")
    assert cursor.resume().reason == "breakpoint"
    cursor.delete(point.number)


def test_in_a_process(leaps, monkeypatch):
    check_steps(leaps, monkeypatch, 30)


def test_in_callbacks_tail_calls_and_exceptions(tmp_path, monkeypatch):
    with emu.Session(FIXTURES / "linux/hooks.bpf.o", trace=tmp_path / "trace") as session:
        session.run("caught"), session.run("caught_in_tail_call")
    check_steps(tmp_path / "trace", monkeypatch, 40)


def test_each_way_out_of_a_call_is_seen(leaps, monkeypatch):
    monkeypatch.setattr(strides, "_LONG_CALL", 2)
    with emu.open_trace(leaps).cursor() as cursor:
        go_to(cursor, "longjmp(back"), cursor.step(over=True)
        assert cursor.frames[0].source.line == line_in_leaps("setjmp(back")
        go_to(cursor, "throw 1"), cursor.step(over=True)
        assert cursor.instruction.routine.name.startswith("raise_error")  # to destroy the guard
        go_to(cursor, "spin(5)")
        interrupted = cursor.frames[1].pc
        cursor.step("call")
        assert cursor.pc == interrupted
        go_to(cursor, "execl(")
        cursor.step("call")
        assert (cursor.state.depth, cursor.frames[0].function) == (1, "_start")


def test_points_inside_a_call_stop_a_step(leaps, monkeypatch):
    monkeypatch.setattr(strides, "_LONG_CALL", 2)
    with emu.open_trace(leaps).cursor() as cursor:
        go_to(cursor, "raise_error(1)")
        cursor.break_at("spin(int)")
        assert cursor.step(over=True).reason == "breakpoint"
        cursor.delete(2), cursor.watch("*(long *)$sp", accesses="read")
        assert cursor.step("call").reason == "watchpoint"


def test_a_function_stands_for_each_overload_in_any_scope(leaps):
    with emu.open_trace(leaps).cursor() as cursor:
        found = {name: cursor.instructions_at(cursor.find(name)) for name in ("twice", "wice")}
        assert {ins.routine.name for ins in found["twice"]} == {
            "sums::twice(int)",
            "sums::twice(long)",
            "char sums::twice<char>(char)",
        }
        assert not found["wice"]


def test_a_childs_crash_stops_moves(leaps):
    with emu.open_trace(leaps).cursor() as cursor:
        go_to(cursor, "wait(0);")
        for move in (partial(cursor.step, "call"), partial(cursor.resume, reverse=True)):
            assert "SIGSEGV" in move().fault.reason
            assert cursor.frames[0].source.line == line_in_leaps("*nowhere = 0")
            assert cursor.instruction.is_store and cursor.resume().reason == "end"


def test_a_long_loop_is_not_watched(tmp_path, watched):
    (tmp_path / "p.c").write_text(LOOP)
    build = [program("clang-19"), "-target", "bpf", "-g", "-O2", "-c", "p.c", "-o", "p.o"]
    subprocess.run(build, cwd=tmp_path, check=True)
    with emu.Session(tmp_path / "p.o", trace=tmp_path / "trace") as session:
        session.run("probe")
    with emu.open_trace(tmp_path / "trace").cursor() as cursor:
        cursor.break_at("5"), cursor.resume(), cursor.step(over=True)
        assert cursor.frames[0].source.line == 6
        assert [*map(str, cursor.variables(parameters=False))] == [
            str(5 + sum(range(100000))),
            "<not set yet>",
        ]
        assert len(watched) < 5000 < 100000 < cursor.position.instructions
