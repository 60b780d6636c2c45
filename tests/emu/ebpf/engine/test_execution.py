"""Calls, limits, faults and inputs. Expected values follow RFC 9669 and Linux."""

import os
import signal
import subprocess
import sys
import time

import bpf_code as b
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from needs import FIXTURES

import emu
from emu.loaders.capture.pcap import PcapWriter

CALLS = FIXTURES / "engine/calls.bpf.o"
ENDLESS = b.mov(0, 0) + b.add(0, 1) + b.jump(-2) + b.EXIT


def run_raw(code, engine, mem=b"", **settings):
    return emu.Session(code, isa="ebpf", engine=engine, **settings).run(mem=mem)


def fault_of(function, *args, **kwargs):
    with pytest.raises(emu.Fault) as caught:
        function(*args, **kwargs)
    return caught.value


def capture(path, frames, step=1000):
    with open(path, "wb") as file:
        writer = PcapWriter(file)
        for index, frame in enumerate(frames):
            writer.write(index * step, frame)
    return path


class Values(emu.Tool):
    def __init__(self):
        self.values = []

    def on_runs(self, runs):
        self.values += runs.values


def test_each_frame_has_its_own_stack(engine):
    caller = b.store_imm(8, 10, -8, 1) + b.copy(1, 10) + b.add(1, -16) + b.mov(6, 40) + b.call(6)
    caller += b.load(8, 0, 10, -8) + b.load(8, 1, 10, -16) + b.ins(b.ALU64 | b.LSH, 1, imm=8)
    caller += b.ins(b.ALU64 | b.ADD | b.X, 0, 1) + b.ins(b.ALU64 | b.ADD | b.X, 0, 6) + b.EXIT
    callee = b.store_imm(8, 10, -8, 2) + b.store_imm(8, 1, 0, 3) + b.mov(6, 0) + b.EXIT
    assert run_raw(caller + callee, engine).value == 1 + (3 << 8) + 40


def test_32_frames_fit_and_33_do_not(engine):
    def chain(frames):
        return (b.call(1) + b.EXIT) * (frames - 1) + b.mov(0, 5) + b.EXIT

    assert run_raw(chain(32), engine).value == 5
    fault = fault_of(run_raw, chain(33), engine)
    assert (fault.kind, len(fault.call_stack)) == ("stack", 32)


def test_tail_calls_stop_at_33(engine):
    session = emu.Session(CALLS, engine=engine)
    assert (session.run("again").value, session.globals["visits"]) == (7, 34)
    assert (session.run("again").value, session.globals["visits"]) == (7, 68)
    assert session.run("empty_slot").value == 9


def test_a_tail_call_replaces_only_its_own_frame(engine):
    session = emu.Session(CALLS, engine=engine)
    assert (session.run("from_subprogram").value, session.globals["visits"]) == (107, 33)


@pytest.mark.parametrize(("rounds", "expected"), [(0, 0), (1, 1000), (4, 4006), (200, 6015)])
def test_bpf_loop(engine, rounds, expected):
    assert (
        emu.Session(CALLS, engine=engine).run("summing", packet=bytes([rounds])).value == expected
    )


@pytest.mark.parametrize("callx", [b.ins(0x8D, 2), b.ins(0x8D, imm=2)], ids=["new", "old"])
def test_callx_reaches_a_helper(engine, callx):
    session = emu.Session(b.mov(1, 7) + b.mov(2, 5) + callx + b.EXIT, isa="ebpf", engine=engine)
    assert session.run(time=1234).value == 1234


def test_may_goto_ends_a_loop():
    code = b.mov(0, 0) + b.ins(0xE5, offset=2) + b.add(0, 1) + b.jump(-3) + b.EXIT
    assert run_raw(code, "llvm").value == 8 * 1024 * 1024


def test_legacy_loads_are_big_endian_and_end_the_program_past_the_packet(engine):
    def program(offset):
        return b.copy(6, 1) + b.mov(7, offset - 1) + b.ins(0x48, 0, 7, 0, 1) + b.add(0, 1) + b.EXIT

    frame = bytes(12) + b"\x08\x00" + bytes(range(50))
    for offset, value, instructions in ((12, 0x801, 5), (62, 0x3032, 5), (63, 0, 3)):
        session = emu.Session(program(offset), isa="ebpf", engine=engine, type="tc")
        run = session.run(packet=frame)
        assert (run.value, run.instructions) == (value, instructions)


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("overrun", "out-of-bounds read of 1 byte at offset 64 of the packet, which has 64 bytes"),
        ("next_value", "read of 4 bytes at offset 4 of value 2 of map slots, which has 4 bytes"),
        ("unchecked", "read of 4 bytes through a NULL pointer"),
        ("write_constant", "of the data section .rodata (limit), which is read-only"),
        (
            "bad_key",
            "bpf_map_lookup_elem: out-of-bounds read of 4 bytes at offset 61 of the packet",
        ),
    ],
)
def test_a_fault_names_the_object(engine, program, words):
    assert words in str(fault_of(emu.Session(CALLS, engine=engine).run, program))


def test_a_fault_names_the_line_and_the_way_there(engine):
    session = emu.Session(CALLS, ["inscount"], engine)
    fault = fault_of(session.run, "overrun_later")
    assert [frame.routine for frame in fault.call_stack] == [
        "last_byte",
        "overrun",
        "overrun_later",
    ]
    lines = CALLS.with_suffix(".c").read_text().splitlines()
    assert "one too far" in lines[fault.call_stack[0].source.line - 1]
    assert "*(u8 *)(r1 + 0x0)" in str(fault) and "one too far" in str(fault)
    assert session.run("empty_slot").value == 9
    assert session.finish()["inscount"]["instructions"] > 0


def test_just_below_an_object(engine):
    fault = fault_of(run_raw, b.load(4, 0, 1, -2) + b.EXIT, engine, b"abcd")
    assert "at offset -2 of the input memory" in fault.reason
    below = b.copy(3, 10) + b.ins(b.ALU64 | b.SUB | b.X, 3, 2) + b.store(8, 3, 0, 1) + b.EXIT
    fault = fault_of(run_raw, below, engine, bytes(520))
    assert "at offset -8 of stack frame 0" in fault.reason


@settings(max_examples=40)
@given(st.integers(0, 2**20), st.integers(0, 9), st.integers(-600, 600), st.booleans())
def test_any_address_gives_the_same_on_both_tiers(index, space, offset, writes):
    address = ((index % 3 and index) << 44 | space << 28) + offset & 2**64 - 1
    access = b.store(8, 2, 8, 2) if writes else b.load(8, 0, 2, 8)
    code, outcomes = b.wide(2, address) + b.load(1, 0, 2) + access + b.EXIT, []
    for engine in ("python", "llvm"):
        try:
            outcomes.append(run_raw(code, engine, bytes(range(100))).value)
        except emu.Fault as fault:
            outcomes.append(str(fault))
    assert outcomes[0] == outcomes[1]


def test_host_memory_is_out_of_reach(engine):
    secret = b"the host's"
    fault = fault_of(run_raw, b.wide(1, id(secret)) + b.load(8, 0, 1) + b.EXIT, engine)
    assert fault.kind == "memory"


def test_the_budget_is_never_exceeded_nor_missed(engine):
    code = b.mov(0, 1) * 9 + b.EXIT
    assert run_raw(code, engine, max_instructions=10).instructions == 10
    assert fault_of(run_raw, code, engine, max_instructions=9).kind == "budget"


def test_the_default_budget_stops_an_endless_loop():
    assert "budget of 100,000,000" in str(fault_of(run_raw, ENDLESS, "auto"))


def test_ctrl_c_stops_a_long_invocation_with_a_report(tmp_path, engine):
    (tmp_path / "loop.bin").write_bytes(b.helper(7) + ENDLESS)
    (tmp_path / "ready.py").write_text(
        "import emu\nclass Ready(emu.Tool):\n"
        "    def on_routine(self, r): r.insert_call(emu.IPoint.BEFORE, lambda: print(flush=True))\n"
    )
    command = [sys.executable, "-m", "emu", "run", "-t", "inscount", "-t", "ready.py", "loop.bin"]
    command += ["--isa", "ebpf", "--engine", engine, "--max-instructions", "1e18"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as child:
        child.stdout.readline()
        time.sleep(0.1)
        os.kill(child.pid, signal.SIGINT)
        out = child.communicate(timeout=30)[0]
    assert child.returncode == 130
    assert "1 invocation" in out and "interrupted" in out


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (b.ins(0xFF) + b.EXIT, "opcode 0xff is not defined"),
        (b.ins(0x95, imm=1), "cannot have imm 1"),
        (b.mov(11, 0) + b.EXIT, "no register r11"),
        (b.mov(10, 0) + b.EXIT, "frame pointer is read-only"),
        (b.jump(1) + b.wide(0, 1) + b.EXIT, "lands on no instruction"),
        (b.jump(5) + b.EXIT, "lands on no instruction"),
        (b.call(5) + b.EXIT, "no function starts"),
        (b.mov(0, 0), "neither an exit nor a jump"),
        (b.EXIT + b.wide(0, 1)[:8], "cut short"),
        (b.EXIT + b"\x95\0\0", "cut short"),
    ],
)
def test_malformed_code_is_refused_at_load(code, words):
    with pytest.raises(emu.InputError, match=words):
        emu.Session(code, isa="ebpf")


def test_a_helper_with_no_model_shows_how_to_mock_it(engine):
    session = emu.Session(b.helper(9999) + b.EXIT, isa="ebpf", engine=engine)
    assert "--mock helper_9999=VALUE" in str(fault_of(session.run))
    session.mock("helper_9999", -1)
    assert session.run().value == 2**64 - 1


def test_mocks_come_and_go(engine):
    session = emu.Session(CALLS, engine=engine)
    assert session.run("clock", time=3000).value == 3
    session.mock("bpf_ktime_get_ns", lambda call: 5000)
    assert session.run("clock").value == 5
    session.mock("ktime_get_ns", None)
    assert session.run("clock", time=7000).value == 7
    with pytest.raises(emu.UsageError, match="did you mean 'bpf_ktime_get_ns'"):
        session.mock("bpf_ktime_getns", 1)


def test_a_mock_reads_and_writes_guest_memory(engine):
    def answer(call):
        call.write(call.args[0], call.read(call.args[0], 4)[::-1])
        return call.args[1]

    session = emu.Session(b.helper(16) + b.EXIT, isa="ebpf", engine=engine)
    session.mock("bpf_get_current_comm", answer)
    run = session.run(mem=b"abcd")
    assert (run.value, run.packet) == (4, b"dcba")


def test_packet_times_drive_the_clock(tmp_path, engine):
    session = emu.Session(CALLS, [tool := Values()], engine)
    packets = capture(tmp_path / "in.pcap", [bytes(20)] * 3, 1_500_000_000)
    session.run_job("clock", pcap=packets, time=0)
    assert tool.values == [0, 1_500_000, 3_000_000]


def test_random_numbers_follow_the_seed_alone():
    def rolls(engine, seed):
        emu.Session(CALLS, [tool := Values()], engine, seed=seed).run_job("dice", repeat=4)
        return tool.values

    assert rolls("python", 1) == rolls("llvm", 1) != rolls("llvm", 2)
    assert len(set(rolls("python", 1))) == 4


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 0, 0, 1, 2, 255])), min_size=30))
def test_cached_lookups_never_go_stale(tmp_path_factory, edits):
    table, expected = {}, []
    for key, action in edits:
        if action == 255:
            table.pop(key, None)
        elif action and (key in table or len(table) < 4):
            table[key] = action
        expected.append(table.get(key, 0))
    path = capture(tmp_path_factory.mktemp("edits") / "in.pcap", [bytes(e) * 8 for e in edits])
    emu.Session(CALLS, [tool := Values()], "llvm").run_job("edit_table", pcap=path)
    assert tool.values == expected


def test_a_fault_in_bulk_names_its_invocation(tmp_path, engine):
    code = b.load(4, 1, 1) + b.load(1, 0, 1, 19) + b.EXIT
    path = capture(tmp_path / "in.pcap", [bytes(20)] * 9000 + [bytes(19), bytes(20)])
    session = emu.Session(code, ["inscount"], engine, isa="ebpf", type="xdp")
    assert fault_of(session.run_job, pcap=path).invocation == 9000
    report = session.report()
    assert (report["invocations"], report["returns"]) == (9001, {"0": 9000})
    assert report["tools"]["inscount"] == {
        "instructions": 27002,
        "min": 2,
        "mean": 27002 / 9001,
        "max": 3,
        "dearest": 0,
    }


def test_a_typed_program_returns_32_bits(engine):
    code = b.mov(0, -1) + b.EXIT
    assert emu.Session(code, isa="ebpf", engine=engine, type="xdp").run().value == 2**32 - 1
    assert emu.Session(code, isa="ebpf", engine=engine).run().value == 2**64 - 1


def test_start_files_that_cannot_be_meant_are_refused(cli, tmp_path):
    (tmp_path / "twice.json").write_text('{"table": {"1": 2}, "table": {"3": 4}}')
    status, _, err = cli("run", CALLS, "--maps", tmp_path / "twice.json")
    assert (status, "'table' stands twice" in err) == (2, True)
    status, _, err = cli("run", CALLS, "--btf", tmp_path / "twice.json")
    assert (status, "--btf" in err) == (2, True)
