"""The memory that helpers and system calls read and write."""

import struct

import bpf_code as b
import kernel_cases
import pytest
from processes import ISAS, built, run
from tool_runs import FRAMES, on_code, on_gateway

import emu
from emu import Arg, IPoint, Tool


class Transfers(Tool):
    def __init__(self):
        self.calls = []

    def on_ins(self, ins):
        if ins.is_syscall:
            ins.insert_call(IPoint.AFTER, self.note, ins, Arg.SYSCALL_NUMBER, Arg.TRANSFERS)

    def note(self, ins, number, transfers):
        name, _ = ins.routine.image.architecture.host_call(ins, number)
        used = [("rw"[t.is_write], str(self.locate(t.address)), t.data) for t in transfers]
        self.calls.append((name, used))

    def finish(self):
        return self.calls


def on_packet(code, engine, program_type="xdp"):
    session = emu.Session(b"".join(code), [Transfers()], engine, isa="ebpf", type=program_type)
    session.run(packet=bytes(range(64)))
    return [used for _, used in session.finish()["transfers"]]


def with_buffer(helper, offset, size):
    """Calls it with the context, an offset in the packet, and the top of the stack."""
    arguments = b.copy(1, 6), b.mov(2, offset), b.copy(3, 10), b.add(3, -8), b.mov(4, size)
    return b"".join([*arguments, b.mov(5, 0), b.helper(helper)])


@pytest.mark.parametrize(("program_type", "load", "store"), [("xdp", 189, 190), ("tc", 26, 9)])
def test_copies_from_and_to_the_packet(engine, program_type, load, store):
    code = [b.copy(6, 1), with_buffer(load, 20, 3), with_buffer(store, 20, 2), b.helper(5), b.EXIT]
    assert on_packet(code, engine, program_type) == [
        [("r", "packet+20", b"\x14\x15\x16"), ("w", "stack-8", b"\x14\x15\x16")],
        [("r", "stack-8", b"\x14\x15"), ("w", "packet+20", b"\x14\x15")],  # though nothing changed
        [],
    ]


def test_a_string_is_read_up_to_its_zero(engine):
    text = [b.store_imm(8, 10, -16, 0x6968), b.copy(3, 10), b.add(3, -16)]
    code = [*text, b.copy(1, 10), b.add(1, -8), b.mov(2, 4), b.helper(115), b.EXIT]
    assert on_packet(code, engine) == [[("r", "stack-16", b"hi\0"), ("w", "stack-8", b"hi\0\0")]]


def test_moving_the_packet_writes_it_and_the_context(engine):
    (used,) = on_packet([b.mov(2, 14), b.helper(44), b.EXIT], engine)
    assert used[0] == ("w", "packet", bytes(range(14, 64)))
    assert [(way, name) for way, name, _ in used[1:]] == [("w", "ctx+4")]  # data_end


def test_maps_on_both_tiers():
    (calls,), (compiled,) = (on_gateway(Transfers(), engine=e) for e in ("python", "llvm"))
    assert calls == compiled
    key, value, stored = next(used for name, used in calls if name == "bpf_map_update_elem")
    assert (key[0], value[0], stored[0]) == ("r", "r", "w")
    assert stored[1].startswith("flows[{") and stored[2] == value[2]


class StackAudit(Tool):
    """Applies each call's writes to a copy of the frame, which must then equal the real one."""

    def on_ins(self, ins):
        if ins.is_syscall and not ins.is_tail_call:
            ins.insert_call(IPoint.BEFORE, self.copy, Arg.CONTEXT)
            ins.insert_call(IPoint.AFTER, self.compare, ins, Arg.CONTEXT, Arg.TRANSFERS)

    def copy(self, context):
        self.start, self.count = context.registers["r10"] - 512, context.instructions
        self.frame = bytearray(context.read(self.start, 512))

    def compare(self, ins, context, transfers):
        for address, data, is_write in transfers:
            if is_write and 0 <= (at := address - self.start) < 512:
                self.frame[at : at + len(data)] = data
        if context.instructions == self.count and context.registers["r10"] == self.start + 512:
            assert context.read(self.start, 512) == self.frame, ins.callee  # no callback ran


@pytest.mark.parametrize("path", kernel_cases.files(), ids=lambda path: path.stem)
def test_watched_helpers_give_the_kernels_answers_and_list_their_writes(path):
    program = emu.load(kernel_cases.object_of(path))
    for case in kernel_cases.cases(path):
        with emu.Session(program, [StackAudit()], "python") as session:
            assert kernel_cases.session_answer(session, case)["results"] == case["results"]


def test_a_callbacks_accesses_are_its_own(engine):
    session = emu.Session(FRAMES, [Transfers()], engine)
    session.run("looping", packet=bytes(64))
    assert session.finish()["transfers"] == [("bpf_loop", [])]


@pytest.mark.parametrize("isa", ISAS)
def test_system_calls_live_and_in_replay(isa, tmp_path):
    trace, given = tmp_path / "trace", b"overflow\7"
    assert run(built("transfers", isa), "again", stdin=given, trace=trace).value == 7
    live = run(built("transfers", isa), "again", stdin=given, tools=[Transfers()])
    (session,) = emu.replay(trace, [Transfers()])
    for report in (live.report, session.report()):
        calls = dict(report["tools"]["transfers"])
        assert [(way, data) for way, _, data in calls["openat"]] == [("r", b"/no/such/file\0")]
        assert calls["read"] == [("w", "user", given)]
        vectors, *parts = (data for _, _, data in calls["writev"])
        assert (struct.unpack("<4Q", vectors)[1::2], parts) == ((2, 3), [b"ab", b"cde"])


def test_memtrace_names_what_a_system_call_wrote():
    events = []
    tools = ["memtrace:regions=1,routine=read"]
    run(built("transfers"), stdin=b"overflow\7", tools=tools, on_event=events.append)
    assert [(e["size"], e["is_write"]) for e in events if e["region"] == "user"] == [(9, 1)]


def test_memtrace_shows_helpers_on_request(engine):
    events = []
    (plain,) = on_gateway("memtrace", engine=engine)
    (full,) = on_gateway("memtrace:helpers=1,regions=1", engine=engine, on_event=events.append)
    assert plain["reads"] < full["reads"] and plain["writes"] < full["writes"]
    assert {"packet+12", "counters[0]", "stack-4"} < {e.get("region") for e in events}


@pytest.mark.parametrize(
    ("attach", "why"),
    [
        (lambda t, ins: ins.insert_call(IPoint.BEFORE, print, Arg.TRANSFERS), "only at AFTER"),
        (
            lambda t, ins: ins.insert_record(IPoint.AFTER, t.buffer(print), Arg.TRANSFERS),
            "as it is",
        ),
    ],
)
def test_refusals(attach, why):
    with pytest.raises(emu.ToolError, match=why):
        on_code([b.helper(5), b.EXIT], type("Bad", (Tool,), {"on_ins": attach})())
