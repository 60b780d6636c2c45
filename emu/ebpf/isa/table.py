"""The instructions of RFC 9669 and of Linux since, for decoding, text, assembly and effects.

An instruction is an opcode byte and four fields: `dst`, `src`, `offset` and `imm`. A form's syntax
names the fields that are operands; any other must hold the value in `fixed`, or else zero.

    {d} {s}   register numbers                {imm}   signed immediate
    {off}     memory offset, as `+ 0x8`       {wide}  the 64-bit immediate of a wide load
    {jump}    distance in `offset`, as `+0x3` {far}   distance in `imm`
    {n}       `offset` as a plain number      {i}     a register number held in `imm`
    {kind}    `src` as a plain number         {low} {high}  the halves of {wide}
    {to} {from}  the upper and lower 16 bits of `imm`
"""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from emu.instrument.instruction import Flow

SLOT = 8
FRAME_BYTES, MAX_FRAME_BYTES = 512, 1 << 15  # the least that a function gets, and the most
FRAME_POINTER = 10
# Arguments past the fifth are passed through this register, which has no value of its own.
ARGUMENT_POINTER, STACK_ARGUMENTS = 11, 7
WIDE_LOAD = 0x18
INTO_ARENA, OUT_OF_ARENA = 1, 1 << 16  # the immediates of addr_space_cast

PLACEHOLDER_FIELDS = {
    **dict.fromkeys(("imm", "wide", "far", "i", "low", "high", "to", "from"), "imm"),
    **dict.fromkeys(("off", "jump", "n"), "offset"),
    **dict.fromkeys(("s", "kind"), "src"),
    "d": "dst",
}


class Kind(Enum):
    """The families that a translator tells apart."""

    ALU = auto()
    CONSTANT = auto()
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()
    PACKET_LOAD = auto()
    ARGUMENT = auto()
    ARENA_CAST = auto()
    JUMP = auto()
    INDIRECT_JUMP = auto()
    BRANCH = auto()
    MAY_GOTO = auto()
    HELPER = auto()
    LOCAL_CALL = auto()
    INDIRECT_CALL = auto()
    EXIT = auto()
    UNMODELLED = auto()  # valid, but meaningful only inside a running kernel


class Form(NamedTuple):
    """One row. In `reads` and `writes`, `d`, `s` and `i` are operands and a digit is a register."""

    mnemonic: str
    opcode: int
    kind: Kind
    syntax: str  # as llvm-objdump prints it
    op: str = ""  # the operation within the kind
    bits: int = 64  # of the operation, or of the memory access
    reads: str = ""
    writes: str = ""
    clobbers: str = ""
    fixed: Mapping[str, int] = {}
    exact: str = ""  # a spelling that loses no bits, where `syntax` does

    @property
    def uses_src(self) -> bool:
        return "s" in self.reads


FLOWS = {
    Kind.JUMP: Flow.JUMP,
    Kind.INDIRECT_JUMP: Flow.JUMP,
    Kind.BRANCH: Flow.BRANCH,
    Kind.MAY_GOTO: Flow.BRANCH,
    Kind.HELPER: Flow.HELPER,
    Kind.LOCAL_CALL: Flow.CALL,
    Kind.INDIRECT_CALL: Flow.CALL,
    Kind.EXIT: Flow.RETURN,
}

_BY_REGISTER = 0x08
_SCRATCH = "12345"
_SIZES = ((0x00, 32, "w"), (0x08, 16, "h"), (0x10, 8, "b"), (0x18, 64, "dw"))

# name, operation code, operator, value of `offset`
_ARITHMETIC = (
    ("add", 0x00, "+=", 0),
    ("sub", 0x10, "-=", 0),
    ("mul", 0x20, "*=", 0),
    ("div", 0x30, "/=", 0),
    ("sdiv", 0x30, "s/=", 1),
    ("or", 0x40, "|=", 0),
    ("and", 0x50, "&=", 0),
    ("lsh", 0x60, "<<=", 0),
    ("rsh", 0x70, ">>=", 0),
    ("mod", 0x90, "%=", 0),
    ("smod", 0x90, "s%=", 1),
    ("xor", 0xA0, "^=", 0),
    ("mov", 0xB0, "=", 0),
    ("arsh", 0xC0, "s>>=", 0),
)
_CONDITIONS = (
    ("jeq", 0x10, "=="),
    ("jgt", 0x20, ">"),
    ("jge", 0x30, ">="),
    ("jset", 0x40, "&"),
    ("jne", 0x50, "!="),
    ("jsgt", 0x60, "s>"),
    ("jsge", 0x70, "s>="),
    ("jlt", 0xA0, "<"),
    ("jle", 0xB0, "<="),
    ("jslt", 0xC0, "s<"),
    ("jsle", 0xD0, "s<="),
)
_ATOMIC_ARITHMETIC = ("add", "or", "and", "xor")


def _arithmetic(base: int, bits: int, r: str, suffix: str) -> Iterator[Form]:
    dst, src = r + "{d}", r + "{s}"
    for op, code, symbol, offset in _ARITHMETIC:
        old = "" if op == "mov" else "d"
        for flag, operand, reads in ((0, "{imm}", old), (_BY_REGISTER, src, old + "s")):
            syntax, opcode = f"{dst} {symbol} {operand}", base | code | flag
            fixed = {"offset": offset}
            yield Form(op + suffix, opcode, Kind.ALU, syntax, op, bits, reads, "d", fixed=fixed)
    yield Form("neg" + suffix, base | 0x80, Kind.ALU, f"{dst} = -{dst}", "neg", bits, "d", "d")
    for width in (8, 16, 32):
        if width < bits:
            syntax, op, fixed = f"{dst} = (s{width}){src}", f"sext{width}", {"offset": width}
            name = f"movsx{width}" + (suffix and "_32")
            yield Form(name, base | 0xB8, Kind.ALU, syntax, op, bits, "s", "d", fixed=fixed)


def _byte_orders() -> Iterator[Form]:
    for width in (16, 32, 64):
        for name, opcode, op in (
            ("le", 0xD4, "low"),
            ("be", 0xDC, "swap"),
            ("bswap", 0xD7, "swap"),
        ):
            name, op, fixed = f"{name}{width}", f"{op}{width}", {"imm": width}
            syntax = f"r{{d}} = {name} r{{d}}"
            yield Form(name, opcode, Kind.ALU, syntax, op, 64, "d", "d", fixed=fixed)


def _branches(base: int, bits: int, r: str, suffix: str) -> Iterator[Form]:
    for name, code, symbol in _CONDITIONS:
        for flag, operand, reads in ((0, "{imm}", "d"), (_BY_REGISTER, r + "{s}", "ds")):
            syntax = f"if {r}{{d}} {symbol} {operand} goto {{jump}}"
            yield Form(name + suffix, base | code | flag, Kind.BRANCH, syntax, symbol, bits, reads)


def _memory(size: int, bits: int, suffix: str) -> Iterator[Form]:
    r, cast = "r" if bits == 64 else "w", f"*(u{bits} *)"
    source, place = "(r{s} {off})", cast + "(r{d} {off})"
    load = f"{r}{{d}} = {cast}{source}"
    yield Form("ldx" + suffix, 0x61 | size, Kind.LOAD, load, "", bits, "s", "d")
    yield Form("st" + suffix, 0x62 | size, Kind.STORE, place + " = {imm}", "", bits, "d")
    yield Form("stx" + suffix, 0x63 | size, Kind.STORE, f"{place} = {r}{{s}}", "", bits, "ds")
    # One program runs at a time, so ordering asks for nothing more.
    load = f"{r}{{d}} = load_acquire((u{bits} *){source})"
    store = f"store_release((u{bits} *)(r{{d}} {{off}}), {r}{{s}})"
    for name, kind, syntax, reads, writes, imm in (
        ("load_acquire", Kind.LOAD, load, "s", "d", 0x100),
        ("store_release", Kind.STORE, store, "ds", "", 0x110),
    ):
        fixed = {"imm": imm}
        yield Form(f"{name}{bits}", 0xC3 | size, kind, syntax, "", bits, reads, writes, "", fixed)
    if bits < 64:
        load = f"r{{d}} = *(s{bits} *){source}"
        yield Form("ldxs" + suffix, 0x81 | size, Kind.LOAD, load, f"sext{bits}", bits, "s", "d")
        packet = Form("", 0, Kind.PACKET_LOAD, f"r0 = {cast}skb", "", bits, "6", "0", _SCRATCH)
        yield packet._replace(
            mnemonic="ldabs" + suffix, opcode=0x20 | size, syntax=packet.syntax + "[{imm}]"
        )
        yield packet._replace(
            mnemonic="ldind" + suffix,
            opcode=0x40 | size,
            syntax=packet.syntax + "[r{s}]",
            exact=packet.syntax + "[r{s} + {imm}]",
            reads="6s",
        )


def _atomics(opcode: int, bits: int, r: str, suffix: str) -> Iterator[Form]:
    def form(name: str, op: str, imm: int, syntax: str, reads: str, writes: str) -> Form:
        fixed = {"imm": imm}
        return Form(name + suffix, opcode, Kind.ATOMIC, syntax, op, bits, reads, writes, "", fixed)

    src, address = r + "{s}", "r{d} {off}"
    for op, code, symbol, _ in _ARITHMETIC:
        if op in _ATOMIC_ARITHMETIC:
            pointer = f"(u{bits} *)({address})"
            yield form(f"atomic_{op}", op, code, f"lock *{pointer} {symbol} {src}", "ds", "")
            fetch = f"atomic_fetch_{op}"
            yield form(fetch, op, code | 1, f"{src} = {fetch}({pointer}, {src})", "ds", "s")
    tail = "_64" if bits == 64 else "32_32"
    yield form("xchg", "mov", 0xE1, f"{src} = xchg{tail}({address}, {src})", "ds", "s")
    compare = f"{r}0 = cmpxchg{tail}({address}, {r}0, {src})"
    yield form("cmpxchg", "cmpxchg", 0xF1, compare, "ds0", "0")


CONSTANT = Form("lddw", WIDE_LOAD, Kind.CONSTANT, "r{d} = {wide} ll", writes="d")
_HELPER = Form("call", 0x85, Kind.HELPER, "call {imm}", writes="0", clobbers=_SCRATCH)
_CALLX = Form("callx", 0x8D, Kind.INDIRECT_CALL, "callx r{d}", reads="d12345", writes="0")
_PSEUDO = "ld_pseudo\tr{d}, {kind}, {low}"
_ARGUMENT = "*(u64 *)(r11 {off})"
_TAKE = Form("ldxarg", 0x79, Kind.ARGUMENT, "r{d} = " + _ARGUMENT, fixed={"src": ARGUMENT_POINTER})
_PASS = Form("starg", 0x7A, Kind.ARGUMENT, _ARGUMENT + " = {imm}", fixed={"dst": ARGUMENT_POINTER})

FORMS = (
    _TAKE._replace(writes="d"),
    _PASS,
    _PASS._replace(mnemonic="stxarg", opcode=0x7B, syntax=_ARGUMENT + " = r{s}", reads="s"),
    *_arithmetic(0x07, 64, "r", ""),
    *_arithmetic(0x04, 32, "w", "32"),
    *_byte_orders(),
    *_branches(0x05, 64, "r", ""),
    *_branches(0x06, 32, "w", "32"),
    *(form for size in _SIZES for form in _memory(*size)),
    *_atomics(0xDB, 64, "r", ""),
    *_atomics(0xC3, 32, "w", "32"),
    CONSTANT,
    Form("ld_pseudo", WIDE_LOAD, Kind.UNMODELLED, _PSEUDO, writes="d", exact=_PSEUDO + ", {high}"),
    Form(
        "addr_space_cast",
        0xBF,
        Kind.ARENA_CAST,
        "r{d} = addr_space_cast(r{s}, {to}, {from})",
        reads="s",
        writes="d",
        fixed={"offset": 1},
    ),
    Form("ja", 0x05, Kind.JUMP, "goto {jump}"),
    Form("gotol", 0x06, Kind.JUMP, "gotol {far}"),
    Form("gotox", 0x0D, Kind.INDIRECT_JUMP, "gotox r{d}", reads="d"),
    Form("may_goto", 0xE5, Kind.MAY_GOTO, "may_goto {jump}"),
    _HELPER,
    _HELPER._replace(op="kfunc", fixed={"src": 2}, exact="call kfunc {imm}, {n}"),
    Form("call", 0x85, Kind.LOCAL_CALL, "call {imm}", fixed={"src": 1}, exact="call local {far}"),
    _CALLX,
    # Before LLVM 19 the register was in the immediate.
    _CALLX._replace(syntax="callx r{i}", reads="i12345", exact="callx imm r{i}"),
    Form("exit", 0x95, Kind.EXIT, "exit", reads="0", clobbers=_SCRATCH),
)
