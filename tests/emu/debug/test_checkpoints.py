"""Moves across the checkpoints within a Linux program's run, held against a straight replay."""

import zlib
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import ISAS, built, run, tool

import emu
from emu import Arg, IPoint
from emu.native.engine import keeping
from emu.replaying import rests, seeking

GAP, SAMPLED = 1000, 1999


@pytest.fixture(autouse=True)
def close_together(monkeypatch):
    monkeypatch.setattr(rests, "LEAST_GAP", GAP)
    monkeypatch.setattr(rests, "USUAL_GAP", GAP)


def add_one(ins):
    """A tool's changes: to `total` before each call of `work`, and to what `read` gives."""

    def before(context):
        at = symbol(ins.routine.image, "total")
        context.write(at, bytes([context.read(at, 1)[0] + 1 & 255]))

    def after(context):
        context.registers[ins.routine.image.architecture.return_registers[0]] += 1

    if ins.pc == ins.routine.pc and ins.routine.name == "work":
        ins.insert_call(IPoint.BEFORE, before, Arg.CONTEXT)
    if ins.is_syscall and "read" in (ins.routine.name, *ins.routine.aliases):
        ins.insert_call(IPoint.AFTER, after, Arg.CONTEXT)


def symbol(image, name):
    return next(each.value for each in image.file.symbols if each.name == name)


def checksum(context):
    """Of the registers, the call stack, and both ends of each mapping."""
    value = zlib.crc32(repr([dict(context.registers), context.depth]).encode())
    for region in context._processor.memory.regions:
        size = min(region.usable_end - region.start, 1 << 16) if region.access else 0
        for start in (region.start, region.usable_end - size):
            value = zlib.crc32(context.read(start, size), value)
        value = zlib.crc32(repr(region[:3]).encode(), value)
    return value


class Straight(emu.Tool):
    def __init__(self):
        self.pcs, self.checksums, self.works = [], {}, []
        self.threads = []

    def on_ins(self, ins):
        starts_work = ins.pc == ins.routine.pc and ins.routine.name == "work"
        ins.insert_call(IPoint.BEFORE, self.keep, Arg.CONTEXT, Arg.THREAD_ID, ins.pc, starts_work)

    def keep(self, context, thread, pc, starts_work):
        count = len(self.pcs)
        self.pcs.append(pc), self.threads.append(thread)
        self.works += [count] * starts_work
        if not count % SAMPLED:
            self.checksums[count] = checksum(context.live)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    @cache
    def record(isa, is_changed=False):
        path, straight = tmp_path_factory.mktemp("phases") / "trace", Straight()
        run(built("phases", isa), tools=[tool(on_ins=add_one)] * is_changed, trace=path)
        with emu.Replay(path, [straight]) as session:
            session.advance()
        return path, straight

    return record


def check_moves(path, straight, examples):
    moves = st.one_of(
        st.tuples(st.just("goto"), st.sampled_from(sorted(straight.checksums))),
        st.tuples(st.sampled_from(["instruction", "line", "resume"]), st.booleans()),
    )

    @settings(max_examples=examples, deadline=None, derandomize=True)
    @given(st.lists(moves, min_size=4, max_size=8))
    def check(moves):
        for move, argument in moves:
            start = cursor.position.instructions
            if move == "goto":
                cursor.goto(0, argument)
                assert checksum(cursor.state._context) == straight.checksums[argument]
            elif move == "resume":
                cursor.resume(reverse=argument)
                stops = [0, *straight.works, len(straight.pcs) - 1]
                nearer = [at for at in stops if at != start and (at < start) == argument]
                assert cursor.position.instructions == (nearer or [start])[-argument]
            else:
                cursor.step(move, reverse=argument)
            assert cursor.pc == straight.pcs[cursor.position.instructions]

    with emu.open_trace(path).cursor() as cursor:
        cursor.break_at(symbol(cursor.images[0], "work"))
        check()
        cursor.delete(1)
        assert cursor.resume().reason == "end"  # and so the replay has not strayed
        return len(cursor._stepper.replay.rests._rests)


@pytest.mark.parametrize("isa", ISAS)
def test_any_moves_give_the_state_of_a_straight_run(isa, recorded):
    path, straight = recorded(isa)
    assert check_moves(path, straight, 15) > len(straight.pcs) / GAP / 2


def test_so_they_do_with_little_room(recorded, monkeypatch):
    monkeypatch.setattr(seeking, "MAX_REST_BYTES", 0)
    monkeypatch.setattr(keeping, "_LEAST_RESIDENT_BYTES", 1 << 19)
    monkeypatch.setattr(keeping, "_MOST_IDLE", 0)
    path, straight = recorded("x86-64")
    assert 2 < check_moves(path, straight, 10) < len(straight.pcs) / GAP / 2


def test_so_they_do_with_a_tools_changes(recorded):
    check_moves(*recorded("x86-64", True), 10)


def test_searches_go_back_across_checkpoints(recorded):
    with emu.open_trace(recorded("x86-64")[0]).cursor() as cursor:
        early, text = (symbol(cursor.images[0], name) for name in ("early", "text"))
        cursor.resume()
        assert cursor.origin(str(early)).frames[0].function == "mark"
        origin = cursor.origin(str(text))
        assert (origin.call, origin.instruction.is_syscall) == ("read", True)
        shared = cursor.evaluate(f"*(long *){symbol(cursor.images[0], 'shared')}")
        cursor.watch(f"*(long *){int(shared)}")
        writers = []
        while cursor.resume(reverse=True).reason == "watchpoint":
            writers.append((cursor.state.strand[0], cursor.position))
        assert (len(writers), len(dict(writers))) == (7, 4)  # 3 children; mmap and 3 more
        for _, (_, count) in reversed(writers):
            assert cursor.resume().reason == "watchpoint"
            assert cursor.position.instructions == count + 1
        cursor.delete(1), cursor.resume()
        cursor.watch(f"*(char *){text}")
        stop = cursor.resume(reverse=True)
        assert (int(stop.old), int(stop.new)) == (0, ord("a"))
        assert cursor.position.instructions > origin.position.instructions + 2 * GAP  # it waited


def test_steps_pass_over_other_threads_and_long_calls(recorded):
    path, straight = recorded("x86-64")
    threads, last = straight.threads, len(straight.threads) - 1
    with emu.open_trace(path).cursor() as cursor:
        for at in [at for at in range(last) if threads[at] != threads[at + 1]][::2]:
            cursor.goto(0, at), cursor.step("instruction")
            if threads[at] not in threads[at + 1 :]:
                assert cursor.position == (0, at + 1)
                continue
            assert cursor.position == (0, threads.index(threads[at], at + 1))
            cursor.step("instruction", reverse=True)
            assert cursor.position == (0, at)
        cursor.goto(0), cursor.break_at(symbol(cursor.images[0], "children")), cursor.resume()
        call = cursor.position.instructions - 1
        cursor.delete(1)
        cursor.goto(0, straight.pcs.index(straight.pcs[call] + 5, call))
        cursor.step("instruction", over=True, reverse=True)
        assert cursor.position == (0, call)
        cursor.goto(0, call + 2), cursor.step("call", reverse=True)
        cursor.step("call", reverse=True)
        assert cursor.position == (0, straight.pcs.index(symbol(cursor.images[0], "main")) - 1)
