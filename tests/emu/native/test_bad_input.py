"""Damaged programs and random code give a result or an emu.Error, and never harm the host."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import ISAS, X86, EachInstruction, cases, run

import emu

NO_OPERATION = {"x86-64": b"\x90", "aarch64": bytes.fromhex("1f2003d5")}


def program_of(isa, code, base=0x400000):
    """The smallest ELF file that runs `code`."""
    machine, size = {"x86-64": 62, "aarch64": 183}[isa], 120 + len(code)
    header = struct.pack("<HHIQQQI6H", 2, machine, 1, base + 120, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<II6Q", 1, 5, 0, base, base, size, size, 4096)
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + header + segment + code


class NoSystemCalls(emu.Tool):
    def on_ins(self, ins):
        if ins.is_syscall:
            ins.insert_call(emu.IPoint.BEFORE, lambda context: context.stop(), emu.Arg.CONTEXT)


@pytest.mark.parametrize(
    ("isa", "code"),
    [
        ("x86-64", "f00fa3c1"),  # lock bt ecx, eax
        ("x86-64", "66f0480fbaf901"),
        ("aarch64", "d02e400e"),  # unallocated among the half-precision instructions
        ("aarch64", "e9faf97e"),
    ],
)
@pytest.mark.parametrize("lead", [0, 2])
def test_encodings_that_abort_unicorn_are_faults(isa, code, lead):
    before = NO_OPERATION[isa] * lead
    for tools in ([], [each := EachInstruction()]):
        outcome = run(program_of(isa, before + bytes.fromhex(code)), tools=tools)
        assert (outcome.fault.pc, outcome.instructions) == (0x400078 + len(before), lead + 1)
    assert each.finish() == {lead + 1}


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("660f3802c0", "a horizontal sum of one register: phaddd xmm0, xmm0"),
        ("660f3802c1 cc", "SIGTRAP"),
        ("b800000080 660f3a60c100", "these operand values: pcmpestrm"),  # it would read the host
        ("48c7c200000080 66480f3a61c10c", "these operand values: pcmpestri64"),
        ("b8fbffffff 660f3a60c100 cc", "SIGTRAP"),
    ],
)
def test_operands_that_unicorn_alone_gets_wrong_are_faults(code, words, monkeypatch):
    for module in ("emu.native.machine", "emu.native.linux.state.isas"):
        monkeypatch.setattr(f"{module}.host_can_lend", lambda: False)
    assert words in run(program_of("x86-64", bytes.fromhex(code))).fault.reason


@settings(max_examples=60)
@given(st.sampled_from(ISAS), st.binary(min_size=4, max_size=40))
def test_random_code_ends_alike_however_it_is_watched(isa, code):
    program, each = program_of(isa, code), EachInstruction()
    plain = run(program, tools=[NoSystemCalls()], max_instructions=500)
    watched = run(program, tools=[NoSystemCalls(), each], max_instructions=500)
    assert str(plain.fault) == str(watched.fault)
    assert each.finish() == {plain.instructions}


@settings(max_examples=60)
@given(
    st.sampled_from(ISAS),
    st.lists(st.tuples(st.integers(-1500, 400), st.integers(0, 255)), max_size=8),
)
def test_damaged_headers(isa, changes):
    data = bytearray(cases(isa).read_bytes())
    for offset, byte in changes:
        data[offset] = byte
    try:
        program = emu.load(bytes(data))
        assert program.describe()["routines"] >= 0
        outcome = run(program, "tail_jumps", tools=[NoSystemCalls()], max_instructions=1000)
        assert outcome.instructions <= 1000
    except emu.Error as error:
        assert str(error)


def test_a_segment_outside_the_address_space():
    data = program_of("x86-64", b"\x90", base=1 << 47)
    with pytest.raises(emu.InputError, match="128 TiB"):
        emu.Session(data)


def test_the_wrong_isa_and_assembling(cli, tmp_path):
    assert cli("run", "--isa", "aarch64", X86)[::2] == (
        2,
        f"emu: {X86}: is a program for x86-64, not aarch64\n",
    )
    with pytest.raises(emu.UsageError, match="no assembler"):
        emu.guests.frontend_for("x86-64").assemble("nop", "code.s", "x86-64")


@pytest.mark.parametrize(
    ("line", "words"),
    [("", "names no interpreter"), ("/bin/sh\r", "Windows"), ("/no/such/shell", "/no/such/shell")],
)
def test_a_script_that_linux_would_not_run(line, words):
    with pytest.raises(emu.InputError, match=words):
        emu.load(f"#!{line}\necho hi\n".encode(), name="job")
