"""The assembler, against RFC 9669's encodings and against LLVM's."""

import contextlib
import random
import subprocess

import bpf_code as b
import needs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from listings import code_of, llvm_object, objdump, valid_instructions

import emu
from emu.ebpf.asm.assembler import assemble, assemble_program
from emu.views import listing
from emu.views.text import Palette

LOADING = needs.FIXTURES / "loading"
OBJECTS = [*sorted(LOADING.rglob("*.o")), needs.EXAMPLES / "gateway.bpf.o"]


def round_trip(source, isa=None):
    program = emu.load(source, isa)
    text = "\n".join(listing.clean(program, program.image.routines, Palette()))
    assert assemble(text) == b"".join(section.data for section in program.source.code)


@pytest.mark.parametrize("seed", range(20))
def test_every_encoding_round_trips(seed):
    code = b"".join(valid_instructions(random.Random(seed)))
    assert all(ins.known for ins in emu.load(code, "ebpf").image.instructions)
    round_trip(code, "ebpf")


@given(st.lists(st.binary(min_size=8, max_size=8), max_size=6), st.binary(max_size=7))
def test_any_bytes_round_trip(slots, tail):
    round_trip(b.EXIT + b"".join(slots) + tail, "ebpf")


def test_our_objects_round_trip():
    for path in OBJECTS:
        round_trip(path)


def test_debians_objects_round_trip():
    for path in needs.debian_objects():
        round_trip(path)


LLVM_SYNTAX = """
    .text
    .globl main   # a comment
    .p2align 3
    .set LIMIT, 10
main:
    r1 = 4294967295
    w1 = -1
    r1 = 010
    r1 = 0b101
    r1 = LIMIT
    r2 = -5 ll
    r2 = 0xffffffffffffffff ll
    r3 = *(u8 *)(r1 + 4)
    w3 = *(u16 *)(r1 - 4)
    r3 = *(u32*)(r1+0)
    r3 = *(s16 *)(r1 + 2)
    *(u16 *)(r10 - 8) = r3
    *(u64 *)(r10 - 16) = -7
    lock *(u32 *)(r1 + 0) += w2
    r0 = cmpxchg_64(r1 + 8, r0, r2)
    r0 = *(u16 *)skb[12]
    r0 = *(u8 *)skb[r7]
1:  r1 s>>= 3; r1 s/= r2 // two at once
    /* a block
       comment */ r1 = -r1
    if w1 s<= -3 goto 1b
    if r1 & 1 goto 1f
    goto .Lend
1:  gotol main2
    may_goto +1
    call local_function
    call 7
    callx r2
.Lend:
main2:
    exit
local_function:
    exit
"""


def test_it_gives_llvms_bytes(tmp_path):
    expected = code_of(llvm_object(LLVM_SYNTAX, tmp_path / "llvm.o"))
    assert assemble(LLVM_SYNTAX) == expected
    assert assemble("\ufeff" + LLVM_SYNTAX.replace("\n", "\r\n")) == expected


@pytest.mark.parametrize("flags", [(), ("-r",), ("--no-print-imm-hex",)])
def test_it_reads_llvm_objdumps_output(flags):
    for path in (LOADING / "calls.bpf.o", needs.EXAMPLES / "gateway.bpf.o"):
        assert assemble(objdump(path, *flags)) == code_of(path)


@pytest.mark.parametrize("name", ["calls", "globals", "maps", "externs", "pointers", "core"])
def test_clangs_assembly_loads_as_its_object_does(name, tmp_path):
    machine = subprocess.check_output([needs.program("gcc"), "-dumpmachine"], text=True).strip()
    command = [needs.program("clang-19"), "-O2", "-g", "-target", "bpf", "-mcpu=v3", "-S"]
    command += [f"-I/usr/include/{machine}", LOADING / f"{name}.bpf.c", "-o", "-"]
    text = subprocess.check_output(command, text=True)
    ours = emu.load(assemble_program(text, "clang.s")).source
    theirs = emu.load(llvm_object(text, tmp_path / "llvm.o")).source
    assert sorted(ours.externs) == sorted(theirs.externs)
    unordered = {"btf": None, "sections": (), "externs": ()}
    assert ours._replace(**unordered) == theirs._replace(**unordered)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("call bpf_ktime_get_ns", b.helper(5)),
        ("R1 = 0X10\nEXIT", b.mov(1, 16) + b.EXIT),
        ("r1 = 1_000 ; one thousand", b.mov(1, 1000)),
        ("; exit\nr1 = 1;", b.mov(1, 1)),
        ("r1 = *(u64 *)(r2)", b.load(8, 1, 2)),
        ("r1 = *(u64 *)(r2 + -8)", b.load(8, 1, 2, -8)),
        ("r1 = 5ll", b.wide(1, 5)),
        ("goto exit\nexit: exit", b.jump(0) + b.EXIT),
        ("call local\nlocal: exit", b.call(0) + b.EXIT),
        ("call local -1", b.call(-1)),
        ("call kfunc 9, 1", b.ins(0x85, 0, 2, 1, 9)),
        (".byte 1, 0xff, -1\n.short 2", b"\1\xff\xff\2\0"),
    ],
)
def test_spellings(text, expected):
    assert assemble(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("exit\n  r11 = 0", "a.s:2:3: there is no register r11"),
        ("r1 += w2", "a.s:1:7: unexpected 'w2'"),
        ("r1 +=", "a.s:1:6: the instruction is cut short"),
        ("exti", "a.s:1:1: no instruction named 'exti'; did you mean 'exit'?"),
        ("mov64 r1, 2", "LLVM's syntax"),
        ("goto dnoe\ndone: exit", "a.s:1:6: no label named 'dnoe'; did you mean 'done'?"),
        ("call bpf_ktime_get", "did you mean 'bpf_ktime_get_ns'?"),
        ("a:\na:", "a.s:2:1: 'a' is already defined"),
        ("goto 1b", "no label 1 in that direction"),
        ("r1 = 0x100000000", "a.s:1:6: 4294967296 is not between"),
        ("r1 = 09", "a leading 0 means octal"),
        ("r1 = *(u8 *)(r2 + 32768)", "a.s:1:17: 32768 is not between"),
        ("r1 = -r2", "a.s:1:7: this operand must be r1"),
        ("r1 = counter ll", "no label named 'counter'"),
        ("goto far\n.zero 262144\nfar: exit", "`gotol` reaches further"),
        ("goto odd\n.byte 0\nodd: exit", "not a whole number of instructions"),
        ("r0 = 1 ; exit", "could be a comment or an instruction"),
        ("r0 = 1; r1 = = 2", "a.s:1:14: unexpected '='"),
        (".byte 256", "256 does not fit in 8 bits"),
        (".macro twice", "no directive named '.macro'"),
        (".zero", "cannot have 0 arguments"),
        (".zero 40000000\n.zero 40000000", "a.s:2:7: the output is past the limit of 64 MiB"),
        ('.ascii "open', "a.s:1:8: this string does not end"),
    ],
)
def test_errors_give_line_and_column(text, message):
    with pytest.raises(emu.InputError) as error:
        assemble(text, "a.s")
    assert message in str(error.value)


PIECES = [
    *LLVM_SYNTAX.split(),
    *("\n", "\n", "\n", '"', "{d}", "r{d}", "\0", "é", "٣", ".section", ".comm", ".size", ".long"),
    *(".endian", "big", ".ascii", '"\\q"', ",", "-", "+", "local", "kfunc", "ld_pseudo", ".data"),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12), st.sampled_from(LLVM_SYNTAX.splitlines()))
def test_any_text_gives_bytes_or_an_error(pieces, line):
    for text in (" ".join(pieces), "".join(pieces), line + " ".join(pieces[:2])):
        with contextlib.suppress(emu.InputError):
            assert isinstance(assemble_program(text, "a.s"), bytes)
