"""Both assemblers. The first byte says which, and what they accept is loaded and listed."""

import random_programs
import sandbox
from mutations import damage_text
from needs import EXAMPLES, FIXTURES

import emu
from emu.guests import frontend_for

EBPF, AGX = b"e", b"a"

_OBJECT = r"""
    .file "a.c"
    .set LIMIT, 4
    .equ OTHER, LIMIT + 1
    .section xdp,"ax",@progbits
    .globl filter
    .type filter,@function
filter:  /* a comment */
    r1 = counter ll
    r2 = text + 1 ll
    r0 = *(u32 *)(r1 + 0); r0 += LIMIT
1:  if r0 s> 0x10 goto 1f
    call leaf
    call bpf_ktime_get_ns
    call kfunc 1, 0
    callx imm r1
    ld_pseudo r1, 1, 2, 3
    r0 = *(u8 *)skb[r1 + 0x4]
    may_goto 1b
1:  exit
.Lend:
    .size filter, .Lend-filter
    .text
    .p2align 3
leaf:
    w0 = 0b10
    exit
    .data
    .weak counter
counter: .long 010, -1
    .short 1_000
    .balign 8
    .quad leaf, counter+4
text: .asciz "a\tb\x41\101"
    .ascii "c"
    .byte 1, 2
    .bss
    .zero 16
    .comm shared,8,8
"""
_WORDS = (
    *("\n.endian big\n", "\n.isa m5\n", "\n.isa apple9\n", "\n.zero ", "\n.byte ", "\n.section "),
    *(
        "\n.p2align ",
        "\n.set a, a\n",
        "\n.section .BTF\n",
        "\n.section .maps\n",
        "<<",
        "goto",
        "ll",
    ),
)


def seeds():
    listings = (
        "\n".join(
            ins.text for ins in emu.load(random_programs.program(n), "ebpf").image.instructions
        )
        for n in range(6)
    )
    return [
        *(EBPF + text.encode() for text in (_OBJECT, *listings)),
        EBPF + (FIXTURES / "loading" / "bare.s").read_bytes(),
        *(AGX + path.read_bytes() for path in sorted((EXAMPLES / "shaders").glob("*.s"))),
    ]


def mutate(data, rng):
    return data[:1] + damage_text(data[1:], rng, _WORDS)


def check(data):
    isa, source = "agx" if data[:1] == AGX else "ebpf", data[1:]
    code = frontend_for(isa).assemble(source.decode(errors="replace"), "input.s", None)
    if len(code) < 1 << 14:  # one directive can ask for millions of instructions
        sandbox.command(f"dis --clean --isa {isa}", sandbox.saved("input.s", source))
