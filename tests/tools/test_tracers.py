"""itrace, memtrace, calltrace, opcodemix and branches."""

import bpf_code as b
import pytest
from random_programs import MEM
from tool_runs import on_code, on_frames

import emu

LOOP = [b.mov(0, 3), b.add(0, -1), b.branch(b.JNE, 0, 0, -2), b.EXIT]


def fields(events, *names):
    return [tuple(event[name] for name in names) for event in events]


def test_itrace(engine):
    (result,) = on_code(LOOP, "itrace:last=2", engine=engine, on_event=(events := []).append)
    assert events == [{"tool": "itrace", "kind": "ins", "pc": pc} for pc in (0, *(8, 16) * 3, 24)]
    assert (result["instructions"], fields(result["last"], "pc")) == (8, [(16,), (24,)])


def test_itrace_ends_at_the_instruction_that_faults():
    (result,) = on_code([b.mov(1, 0), b.load(8, 0, 1), b.mov(0, 0), b.EXIT], "itrace")
    assert fields(result["last"], "pc") == [(0,), (8,)]


def test_one_routine_alone():
    (result,) = on_frames("looping", "itrace:routine=twice,last=0")
    assert result == {"instructions": 3 * 7, "last": []}
    with pytest.raises(emu.UsageError, match="did you mean 'twice'"):
        on_frames("looping", "memtrace:routine=twise")


def test_memtrace(engine):
    code = [b.load(2, 2, 1, 2), b.store_imm(4, 1, 8, -1), b.atomic(4, 1, 8, 2, b.ADD), *LOOP]
    (result,) = on_code(code, "memtrace", engine=engine, on_event=(events := []).append)
    loaded, start = int.from_bytes(MEM[2:4], "little"), events[0]["address"] - 2
    assert fields(events, "pc", "is_write", "address", "size", "value") == [
        (0, 0, start + 2, 2, loaded),
        (8, 1, start + 8, 4, 0xFFFFFFFF),
        (16, 0, start + 8, 4, 0xFFFFFFFF),
        (16, 1, start + 8, 4, loaded - 1),
    ]
    assert (result["reads"], result["writes"]) == (2, 2)


def test_calltrace_nests_callbacks_in_their_helper(engine):
    (result,) = on_frames("looping", "calltrace", engine=engine)
    assert fields(result["first"], "depth", "name", "value") == [
        (0, "looping", 3 + 6),
        (1, "bpf_loop", 3),
        *((2, "add_up", 0), (3, "twice", 0)),
        *((2, "add_up", 0), (3, "twice", 2)),
        *((2, "add_up", 1), (3, "twice", 4)),
    ]
    rounds, _, _, flags = result["first"][1]["args"]
    assert (rounds, flags) == (5, 0)
    assert (result["routines"]["twice"], result["helpers"]) == (3, {"bpf_loop": 1})


def test_calltrace_pairs_events_through_a_tail_call():
    on_frames("nested", "calltrace", on_event=(events := []).append)
    returns = [event for event in events if event["kind"] == "return"]
    assert len(events) == 2 * len(returns)
    assert fields(returns[1:], "name", "value") == [
        ("bpf_tail_call", None),
        ("hand_over", None),
        ("twice", 128),
        ("last", 128),
        ("nested", 192),
    ]


def test_opcodemix():
    (result,) = on_code([b.load(8, 2, 1), *LOOP], "opcodemix", runs=2)
    assert result["opcodes"] == {"add": 6, "jne": 6, "ldxdw": 2, "mov": 2, "exit": 2}
    assert result["categories"] == {"compute": 8, "branch": 6, "load": 2, "return": 2}


def test_branches(engine):
    (result,) = on_code(LOOP, "branches", engine=engine)
    assert fields(result["sites"], "pc", "target", "taken", "not_taken") == [(16, 8, 2, 1)]
    assert (result["executed"], result["taken"]) == (3, 2)
