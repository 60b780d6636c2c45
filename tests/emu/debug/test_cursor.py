"""Wherever the cursor has been, it shows what a straight replay has at the same place."""

import zlib

import pytest
from debugged import line_of, packet
from hypothesis import given, settings
from hypothesis import strategies as st
from needs import EXAMPLES, FIXTURES

import emu
from emu import Arg, IPoint


class Straight(emu.Tool):
    """A digest of the state before each instruction, which it counts for itself."""

    def __init__(self):
        self.states, self.inspector = [], None

    def on_start(self, run):
        self.states.append([])

    def on_ins(self, ins):
        ins.insert_call(IPoint.BEFORE, self.keep, Arg.CONTEXT, ins)

    def keep(self, context, ins):
        def lanes(name):
            try:
                return context.lanes(name)
            except emu.ToolError:
                return []

        self.states[-1].append(digest(ins, lanes, context.read, self.inspector))


def digest(ins, lanes, read, inspector):
    architecture = ins.routine.image.architecture
    found = [
        ins.pc,
        *map(lanes, ins.reads[:2] if architecture.lanes > 1 else architecture.registers[:8]),
    ]
    if architecture.has_threads:
        found.append(read(lanes("rsp")[0], 64))
    if inspector.maps:
        found += [inspector.packet(), inspector.maps["counters"][0], len(inspector.maps["flows"])]
    return zlib.crc32(repr(found).encode())


MOVES = st.one_of(
    st.tuples(st.just("goto"), st.integers(0, 10**6), st.integers(0, 10**6)),
    st.tuples(st.sampled_from(["instruction", "line", "call"]), st.booleans(), st.booleans()),
    st.tuples(st.just("resume"), st.booleans(), st.booleans()),
)


@pytest.mark.parametrize("guest", ["gateway", "restored", "shader", "process"])
def test_any_moves_give_the_state_of_a_straight_run(guest, request):
    path, straight = request.getfixturevalue(guest), Straight()
    before = path.read_bytes()
    with emu.Replay(path, [straight]) as session:
        straight.inspector = session.machine.inspector()
        session.advance()
    states = straight.states

    @settings(max_examples=4 if guest == "process" else 10, deadline=None, derandomize=True)
    @given(st.lists(MOVES, min_size=2, max_size=6))
    def check(moves):
        for move, a, b in moves:
            start = cursor.position
            if move == "goto":
                a %= len(states)
                cursor.goto(a, b % len(states[a]))
                assert cursor.position == (a, b % len(states[a]))
            else:
                cursor.resume(reverse=b) if move == "resume" else cursor.step(
                    move, over=a, reverse=b
                )
                assert cursor.position <= start if b else cursor.position >= start
            state, (invocation, count) = cursor.state, cursor.position

            found = digest(state.instruction, state.lanes, state.read, state.inspector)
            assert found == states[invocation][count]

    with emu.open_trace(path).cursor() as cursor:
        cursor.break_at({"shader": cursor.pc, "process": "add"}.get(guest, "tunnel"))
        check()
    assert path.read_bytes() == before


def test_steps_go_through_calls_inlined_functions_and_tail_calls(gateway, engine):
    with emu.open_trace(gateway).cursor(engine=engine) as cursor:
        into, over = [], []
        for names, is_over in ((into, False), (over, True)):
            cursor.goto(3)
            while cursor.position.invocation == 3:
                names.append((cursor.frames[0].function, cursor.position))
                cursor.step(over=is_over)
        assert {name for name, _ in into} == {"gateway", "count", "tunnel", "header_checksum"}
        assert {name for name, _ in over} == {"gateway", "tunnel"}
        for _, position in reversed(into):
            cursor.step(reverse=True)
            assert cursor.position == position
        point = cursor.break_at("header_checksum")
        assert cursor.resume().point is point
        assert [frame.function for frame in cursor.frames] == ["header_checksum", "tunnel"]
        cursor.step("call")
        assert [frame.function for frame in cursor.frames] == ["tunnel"]


def test_conditions_watchpoints_and_origins(gateway):
    with emu.open_trace(gateway).cursor() as cursor:
        cursor.break_at(f"gateway.bpf.c:{line_of('if (block &&')}", "(prefix.address >> 24) == 17")
        for invocation in (17, 267):
            cursor.resume()
            assert cursor.position.invocation == invocation
        cursor.goto(290)
        assert cursor.resume(reverse=True).reason == "breakpoint"
        assert cursor.packet == packet(267)
        assert cursor.origin("$r0").call == "bpf_map_lookup_elem"
        assert cursor.origin("prefix.address").instruction.is_store
        assert cursor.origin("data + 22") is None
        cursor.delete(1)
        cursor.watch("counters[5]")  # of tunnelled packets
        stop = cursor.resume()
        assert (cursor.position.invocation, int(stop.old), int(stop.new)) == (267, 89, 90)
        assert int(cursor.evaluate("counters[5]")) == 90
        cursor.resume(reverse=True)
        assert int(cursor.evaluate("counters[5]")) == 89
        assert cursor.origin("counters[5]").position.invocation == 264
        cursor.delete(2)
        cursor.break_at(str(line_of("if (usage)")))
        cursor.goto(251)
        cursor.resume()
        origin = cursor.origin("flows[flow]")
        assert (origin.position.invocation, origin.call) == (1, "bpf_map_update_elem")
        cursor.delete(3)
        assert cursor.resume().reason == "end" and cursor.position.invocation == 299
        assert cursor.resume(reverse=True).reason == "start"
        with pytest.raises(emu.UsageError, match="holds invocations 0 to 299"):
            cursor.goto(300)
        assert cursor.position == (0, 0) and cursor.packet == packet(0)


def test_a_process_has_threads_and_system_calls(process):
    with emu.open_trace(process).cursor() as cursor:
        symbols = {s.name: s.value for s in cursor.images[0].file.symbols}
        cursor.watch(f"*(long *){symbols['total']}")
        seen = [(int(cursor.resume().new), cursor.state.strand[1]) for _ in range(6)]
        assert [total for total, _ in seen] == [10, 20, 30, 31, 32, 33]
        assert len({thread for _, thread in seen}) == 2
        assert [frame.function for frame in cursor.frames[:3]] == ["add", "work", "main"]
        assert cursor.origin(str(symbols["text"])).call == "read"


def test_a_shader_shows_each_lane_of_a_chosen_group(shader):
    with emu.open_trace(shader).cursor() as cursor:
        cursor.goto_group(1, 1)
        assert cursor.state.active_mask == 0xFFFFFFFF
        for _ in range(8):
            cursor.step()
        assert cursor.state.strand == (1, 1)
        assert list(range(96, 128)) in map(cursor.state.lanes, cursor.registers)


def test_a_cut_trace_goes_as_far_as_it_can(tmp_path):
    with emu.Session(EXAMPLES / "gateway.bpf.o", trace=tmp_path / "whole") as session:
        for number in range(5):
            session.run("gateway", packet=packet(number))
    (tmp_path / "cut").write_bytes((tmp_path / "whole").read_bytes()[:-60])
    with emu.open_trace(tmp_path / "cut").cursor() as cursor:
        assert cursor.resume().reason == "end"
        assert (cursor.position.invocation, cursor.packet) == (4, packet(4))
        cursor.goto(1)
        assert cursor.packet == packet(1)


def test_a_new_tool_can_stop_a_replay(gateway, engine):
    class Stopper(emu.Tool):
        def on_routine(self, routine):
            if routine.name == "tunnel":
                routine.insert_call(IPoint.BEFORE, lambda context: context.stop(), Arg.CONTEXT)

    (session,) = emu.replay(gateway, [Stopper()], engine)
    assert (session.report()["invocations"], session.status) == (1, 0)


@pytest.mark.parametrize("name", ["ebpf-effects", "linux-aarch64-effects", "agx-apple9"])
def test_old_traces_with_changes_by_tools_or_no_values_go_both_ways(name):
    with emu.open_trace(FIXTURES / f"traces/0.1.0/{name}.trace.zst").cursor() as cursor:
        while cursor.resume().reason != "end":
            pass
        end = cursor.position, cursor.pc, cursor.registers
        cursor.step("call", reverse=True)
        cursor.break_at(end[1])
        cursor.goto(0)
        while cursor.resume().reason != "end":
            pass
        assert (cursor.position, cursor.pc, cursor.registers) == end
