"""Real shaders from ../shared, small kernels, and Metal containers in their published layout."""

import contextlib
import functools
import json
import re
import struct

import needs
import numpy

import emu
from emu import guests

APPLE_GPU, AMD_GPU, AIR = 0x1000013, 0x1000014, 0x1000017
G13G, G15G, G16P, UNLISTED = 322, 275, 435, 999

IF_ELSE = """
    mov r1, 1
    cmp flag0, ult, r0, 5
    push flag0, 1
    jmp.none other
    mov r1, 2
    mov r2, 2
other:
    else true, 1
    jmp.none join
    iadd r2, r1, 3
join:
    pop 1
    st.dev r1, u0..u1, r2
    end
"""
NESTED_LOOPS = """
outer:
    push true, 2
inner:
    mov r1, 1
    while flag0, 2
    jmp.any inner
    pop 2
    while flag1, 2
    jmp.any outer
    pop 2
    mov r2, 2
    end
"""


def shared_rows(name):
    return [json.loads(line) for line in needs.shared(f"agx/{name}.jsonl").read_text().splitlines()]


@functools.cache
def real(isa):
    """Each shared row with its loaded program."""
    return [(row, guests.load(bytes.fromhex(row["hex"]), isa)) for row in shared_rows(isa)]


def assemble(text, isa="apple9"):
    return guests.frontend_for(isa).assemble(text, "test.s", isa)


def program(text, isa="apple9"):
    return guests.load(assemble(text, isa), isa)


def instructions(text, isa="apple9"):
    return list(program(text, isa).image.instructions)


def session(text, isa="apple9", engine="python", tools=(), **settings):
    return emu.Session(program(text, isa), tools, engine, **settings)


def example(name, isa="apple9"):
    return (needs.EXAMPLES / "shaders" / name).read_text().replace(".isa apple9", f".isa {isa}")


def around(lines):
    """Each thread has four words of buffer 0 in r0..r3, and gives r8..r11 to buffer 1."""
    return f"""
        get.sr r20, sr_grid_x
        ld.dev r0..r3, u0..u1, r20, scale=16
        {lines}
        st.dev r8..r11, u2..u3, r20, scale=16
        end
    """


@functools.cache
def _sessions(lines):
    """Both tiers, and each encoding that can say it."""
    found = []
    for isa in ("apple9", "apple10"):
        with contextlib.suppress(emu.InputError):
            engines = ("python",) if found else ("python", "llvm")
            found += [session(around(lines), isa, engine) for engine in engines]
    assert found, lines
    return found


def compute(lines, rows):
    """The four words that each row of up to four gives, on which all sessions agree."""
    given = numpy.array([[*row, 0, 0, 0][:4] for row in rows], "u4")
    buffers = {0: given, 1: numpy.zeros_like(given)}
    first, *others = (
        one.run(buffers=buffers, grid=len(rows)).buffers[1].tolist() for one in _sessions(lines)
    )
    assert all(other == first for other in others), lines
    return first


def halves(names, file="r"):
    """Names such as r3, R3L and R4..R7 as a set of 16-bit halves, leaving out other files."""
    found = set()
    for name in names:
        if parts := re.fullmatch(rf"{file}(\d+)([lh]?)(?:\.\.{file}(\d+))?", name.lower()):
            numbers = range(int(parts[1]), int(parts[3] or parts[1]) + 1)
            found |= {f"{file}{number}{half}" for number in numbers for half in parts[2] or "lh"}
    return found


def macho(sections, symbols=(), subtype=G16P, cpu=APPLE_GPU, address=0):
    """A thin image with one __TEXT segment. Symbols are offsets into its first section."""
    segment_size = 72 + 80 * len(sections)
    at, headers, body = 32 + segment_size + 24, b"", b""
    for name, data in sections:
        place = (name.encode(), b"__TEXT", address + len(body), len(data), at + len(body))
        headers += struct.pack("<16s16sQQI28x", *place)
        body += data
    table, strings = b"", b"\0"
    for name, offset in symbols:
        table += struct.pack("<IBBHQ", len(strings), 0x0F, 1, 0, address + offset)
        strings += name.encode() + b"\0"
    end = at + len(body)
    return b"".join(
        (
            struct.pack("<8I", 0xFEEDFACF, cpu, subtype, 13, 2, segment_size + 24, 0, 0),
            struct.pack(
                "<II16s4Q4I", 0x19, segment_size, b"__TEXT", 0, 0, 0, 0, 5, 5, len(sections), 0
            ),
            headers,
            struct.pack("<6I", 2, 24, end, len(symbols), end + len(table), len(strings)),
            body + table + strings,
        )
    )


def stage(main, prolog=b"\x0e\0\0\0", address=0):
    """A stage's image: the constant program, padding to 64 bytes, and main."""
    text = prolog + b"\x06\0" * ((64 - len(prolog)) // 2) + main
    symbols = [("_agc.main.constant_program", 0), ("_agc.main", 64)]
    return macho([("__text", text)], symbols, address=address)


def fat(slices, order=">"):
    """`slices` holds a CPU type, a subtype and the bytes of each."""
    header, body = struct.pack(f"{order}II", 0xCBFEBABE, len(slices)), b""
    for cpu, subtype, data in slices:
        header += struct.pack(
            f"{order}5I", cpu, subtype, 8 + 20 * len(slices) + len(body), len(data), 0
        )
        body += data
    return header + body


def library(*names):
    """A .metallib with no machine code."""
    functions = struct.pack("<I", len(names))
    for name in names:
        tags = b"NAME" + struct.pack("<H", len(name) + 1) + name.encode() + b"\0"
        tags += b"TYPE\1\0\2ENDT"
        functions += struct.pack("<I", len(tags) + 4) + tags
    return struct.pack("<4s12x3Q48x", b"MTLB", 88 + len(functions), 88, len(functions)) + functions


def archive(stages, subtype=G16P, order=">"):
    """`stages` maps section names to their images."""
    gpu = macho([("__reflection", bytes(16)), *stages.items()], subtype=subtype)
    return fat([(AIR, 0, library("kernel")), (APPLE_GPU, subtype, gpu)], order)
