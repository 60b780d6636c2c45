import pytest
import shaders
from shaders import IF_ELSE, NESTED_LOOPS

import emu
from emu import Arg, IPoint, Tool
from emu.instrument import steps

both = pytest.mark.parametrize("isa", ["apple9", "apple10"])

CALL = """
helper:
    mov r10, 1
    ret
main:
    push true, 2
    call helper
    pop 2
    st.dev r10, u0..u1, 0
    end
"""


class Log(Tool):
    def __init__(self):
        self.events = []

    def note(self, *event):
        self.events.append(event)

    def on_routine(self, routine):
        routine.insert_call(IPoint.BEFORE, self.note, "enter", routine.name)
        routine.insert_call(IPoint.AFTER, self.note, "leave", routine.name)

    def on_ins(self, ins):
        ins.insert_call(IPoint.BEFORE, self.note, "before", ins.mnemonic)
        ins.insert_call(IPoint.AFTER, self.note, "after", ins.mnemonic)
        if ins.can_be_taken:
            ins.insert_call(IPoint.BEFORE, self.note, "will", Arg.BRANCH_TAKEN)
            ins.insert_call(IPoint.TAKEN_BRANCH, self.note, "taken", Arg.BRANCH_TARGET)

    def of(self, kind):
        return [event[1] for event in self.events if event[0] == kind]


def walk(source, isa="apple9", **settings):
    log = Log()
    session = emu.Session(shaders.program(source, isa), [log], **settings)
    session.run()
    return log, session


@both
def test_both_sides_of_an_if_run(isa):
    log, _ = walk(IF_ELSE, isa)
    assert log.of("before") == [ins.mnemonic for ins in shaders.instructions(IF_ELSE, isa)]
    assert log.of("after") == log.of("before")[:-1]
    assert (log.of("will"), log.of("taken")) == ([0, 0], [])


@both
@pytest.mark.parametrize("trips", [1, 2, 5])
def test_loops_go_round(isa, trips):
    log, _ = walk(NESTED_LOOPS, isa, loop_trips=trips)
    assert log.of("before").count("mov") == trips * trips + 1
    assert len(log.of("taken")) == trips * trips - 1


def test_a_call_enters_and_returns():
    log, session = walk(CALL)
    assert log.of("before") == ["push", "call", "mov", "ret", "pop", "st.dev", "end"]
    assert (log.of("enter"), log.of("leave")) == (["main", "sub_0"], ["sub_0", "main"])
    assert log.of("after") == ["push", "mov", "call", "pop", "st.dev"]
    call = next(ins for ins in session.image.instructions if ins.is_call)
    assert (call.callee, log.of("taken")) == ("sub_0", [0, call.next_pc])
    assert session.image.instruction_at(0).kills == ()


def test_a_call_out_of_the_file_is_unknown_and_returns():
    log, session = walk("call .-0x40\nend")
    assert log.of("after") == ["call"]
    assert session.report()["known_share"] == 0.5


def test_recursion_ends():
    log, _ = walk("again: call again\nret\nmain: call again\nend", loop_trips=3)
    assert len(log.of("enter")) == len(log.of("leave")) == 5


def test_the_constant_program_runs_first_and_its_uniforms_live_on():
    log, session = walk("mov u4, r0\nend\nnop\nmov r0, u4\nst.dev r0, u0..u1, 0\nend")
    assert log.of("enter") == ["constant_program", "main"]
    assert "u4" in session.image.routines[0].instructions[1].reads


def test_deep_nests_stop_at_the_budget_and_close_their_routines():
    heads = "".join(f"head{n}: nop\n" for n in range(60))
    edges = "".join(f"jmp.any head{n}\n" for n in reversed(range(60)))
    log = Log()
    session = emu.Session(shaders.program(f"{heads}{edges}end"), [log], max_instructions=500)
    with pytest.raises(emu.Fault, match="budget of 500"):
        session.run()
    assert (len(log.of("before")), log.of("leave")) == (500, ["main"])


@pytest.mark.parametrize(
    ("source", "message"),
    [("jmp.none .+3\nend", "a jump to 0x3"), ("mov r0, 1", "runs off the end of main")],
)
def test_leaving_the_code_is_a_fault(source, message):
    with pytest.raises(emu.Fault, match=message):
        walk(source)


def test_loads_are_outstanding_until_their_slot_is_awaited():
    _, session = walk(
        """
        ld.dev r1, u0..u1, 0, slot=1
        ld.dev r2, u0..u1, 4, slot=2
        iadd r1, r1, 1, wait=1
        ld.dev r3, u0..u1, 8, slot=1
        iadd r1, r2, r3, wait=1+2
        barrier
        end
        """
    )
    report = session.report()
    assert report["scoreboard"] == {"loads": 3, "waits": 2, "most_outstanding": 2}
    assert report["counts"].startswith("structural")
    assert [ins.details["clause"] for ins in session.image.instructions] == [0, 0, 1, 1, 2, 2, 3]


def test_asking_for_a_value_is_an_error():
    class Peek(Tool):
        def on_ins(self, ins):
            ins.insert_call(IPoint.BEFORE, print, Arg.reg("r0"))

    with pytest.raises(emu.ToolError, match="computes no values"):
        emu.Session(shaders.program("end"), [Peek()]).run()


@both
def test_a_restored_machine_goes_on_as_the_original_did(isa):
    source = "ld.dev r1, u0..u1, 0, slot=1\niadd r1, r1, 1, wait=1\n" + NESTED_LOOPS
    log, session = walk(source, isa)
    machine = session.machine
    snapshot, before = machine.snapshot(), machine.summary()

    def go_on():
        log.events.clear()
        return [session.run().instructions for _ in range(2)], list(log.events), machine.summary()

    original, later = go_on(), machine.snapshot()
    assert (before["scoreboard"]["loads"], original[2]["scoreboard"]["loads"]) == (1, 3)
    for _ in range(2):
        machine.restore(snapshot)
        assert machine.summary() == before
        assert go_on() == original
    machine.restore(snapshot)
    machine.restore(later)
    assert machine.summary() == original[2]


def test_a_walk_is_a_step_with_the_keys_that_traces_have():
    machine = emu.Session(shaders.program("nop\nend")).machine
    saved = {"do": "walk", "entry_point": "main"}
    step = steps.decode(saved, machine.step_types)
    assert (steps.encode(step), step.invocations, machine.do(step).instructions) == (saved, 1, 2)
    for damage in {"do": "run"}, {"entry_point": 1}, {"entry_point": "other"}:
        with pytest.raises(emu.InputError):
            machine.do(steps.decode(saved | damage, machine.step_types))
