"""The compact forms, which apple9 and apple10 lay out alike: float, select, move, immediate.

Operands carry marks: `.last` is a register's last use, after which it may read as zero, and
`.keep` asks to hold it in the operand cache.
"""

from collections.abc import Container, Iterator, Sequence
from functools import cache

from emu.agx.encodings.forms import Evidence, Form
from emu.agx.encodings.meanings import STATE
from emu.agx.encodings.operands import (
    Choice,
    Constant,
    Either,
    Number,
    Operand,
    Registers,
    Role,
    Size,
    SmallFloat,
    by_bit,
    fixed,
    flag,
    one_wait,
    option,
    result,
    slot,
    waits,
)
from emu.agx.encodings.values import FLAGS, Condition, Flag, Integer, Special, Value

CONDITIONS = {
    0: "fgt.nan",
    1: "flt.nan",
    2: "fgt",
    3: "flt",
    4: "ugt",
    5: "ult",
    6: "sgt",
    7: "slt",
    8: "feq",
    10: "fge",
    11: "fle",
    14: "test",
    15: "eq",
}
# By truth table: the results for (a, b) = 00, 10, 01 and 11, from the lowest bit up.
BITWISE = {
    0b1000: "and",
    0b1110: "or",
    0b0110: "xor",
    0b0111: "nand",
    0b0001: "nor",
    0b1001: "xnor",
    0b0010: "andn",
    0b0100: "andn.a",
    0b1011: "orn",
    0b1101: "orn.a",
}
ATOMICS = {
    0: "add",
    1: "sub",
    2: "xchg",
    3: "cmpxchg",
    4: "umin",
    5: "smin",
    6: "umax",
    7: "smax",
    8: "and",
    9: "or",
    10: "xor",
    12: "fadd",
}
SCALES = (16, 1, 4, 8)  # of an index, where two bits give it
_EXTREMES = {
    0: "fmax",
    1: "fmin",
    2: "fmax.b",
    3: "fmin.b",
    4: "umax",
    5: "umin",
    6: "smax",
    7: "smin",
}

SOME_CONDITION = fixed("cc?")  # where the bits of the condition are not established
ZERO = fixed(Integer(0))
SELECTS_FLOATS = flag("!18", "float")
STATE_RESULT = result(fixed(Value("state", STATE)))


def flag_result(bits: str) -> Operand:
    return result(Choice(bits, {n: Flag(n) for n in range(FLAGS)}))


def lane_condition(bits: str) -> Operand:
    """Three bits pick a flag or a constant, and a fourth inverts it."""
    values: list[Value] = []
    for inverted in (False, True):
        values += (Flag(n, inverted) for n in range(FLAGS))
        values += Condition("true", inverted), Condition("false", inverted)
    return Choice(bits, dict(enumerate(values)))


def levels(bits: str, counts: Sequence[int]) -> Operand:
    return Choice(bits, dict(enumerate(map(Integer, counts))), Role.LEVELS)


def condition(bits: str, inverted: str = "") -> Operand:
    width = 4 if " " in bits else 3
    values = {code: Condition(name) for code, name in CONDITIONS.items() if not code >> width}
    if inverted:
        values |= {code | 1 << width: Condition(one.name, True) for code, one in values.items()}
    return Choice(f"{bits} {inverted}", values)


def scale(bits: str, factors: Sequence[int]) -> Operand:
    return option("scale", bits, {n: f if f > 1 else 0 for n, f in enumerate(factors)})


def destination(
    half: str = "_",
    high: str = "",
    uniform: int = 0,
    size: Size = by_bit("3"),  # noqa: B008
    top: str = "",
    **marks: str,
) -> Operand:
    """The bit below `uniform` sends the result to a third file, which has its own forms."""
    index = f"{half} 4-7 22-23 {high}"
    if not uniform:
        return result(Registers("r", index, size, keep="21", **marks))
    return result(
        Registers("r", index, size, f"!{uniform} !{uniform - 1}", keep="21", **marks),
        Registers("u", f"{index} {top}", size, f"{uniform} !{uniform - 1}", keep="21", **marks),
    )


def source(
    at: int,
    last: int,
    size: Size,
    half: str = "_",
    high: str = "",
    uniform: str = "",
    integer: str | bool = False,
    **marks: str,
) -> Either:
    """Six bits of index start `at` a bit, and `keep` follows them. In a uniform or an immediate,
    `last` is one more bit of the index and `keep` tells which of the two it is.

    `integer` says whether an immediate is an integer, or names the bit that does.
    """
    low, keep = f"{half} {at}-{at + 5}", str(at + 6)
    variants = {"": marks}
    if isinstance(integer, str) and "neg" in marks:  # the bit that negates a float extends a sign
        variants = {f"!{integer}": marks, integer: {"sx": marks["neg"]}}
    cases: list[Operand] = []
    for when, some in variants.items():
        general = f"{when} !{uniform}" if uniform else when
        cases.append(
            Registers("r", f"{low} {high}", size, general, **some, keep=keep, last=str(last))
        )
        if uniform:
            cases.append(
                Registers("u", f"{low} {last} {high}", size, f"{when} {uniform} !{keep}", **some)
            )
    if uniform:
        cases += immediates(f"{low} {last}", f"{uniform} {keep}", integer)
    return Either(*cases)


def immediates(bits: str, when: str, integer: str | bool) -> list[Operand]:
    if isinstance(integer, bool):
        return [(Number if integer else SmallFloat)(bits, when)]
    return [Number(bits, f"{when} {integer}"), SmallFloat(bits, f"{when} !{integer}")]


def first(half: int, size: Size, integer: str | bool = False, **marks: str) -> Operand:
    """The first source of a form of 6 bytes or more, whose extra bits start at `half`."""
    return source(9, 19, size, str(half), str(half + 5), str(half + 4), integer, **marks)


def second(half: int, size: Size, integer: str | bool = False, **marks: str) -> Operand:
    return source(25, 20, size, str(half), str(half + 6), str(half + 5), integer, **marks)


def third(at: int, size: Size, integer: str | bool = False, **marks: str) -> Operand:
    """A further source, whose extra bits lie just below it."""
    marks = {"abs": str(at - 6), "neg": str(at - 5), **marks}
    return source(at, at - 2, size, str(at - 1), str(at - 3), str(at - 4), integer, **marks)


def _size(bit: str, family: int) -> Size:
    """Family 0 has 16-bit operands alone, and spends the size bit on the half."""
    return by_bit(bit) if family else 1


def floats(family: int, evidence: Evidence, without: Container[tuple[str, int]] = ()) -> list[Form]:
    """fadd, fmul and ffma, `without` the names and sizes that an encoding lays out otherwise."""
    return [f for f in _floats(family, evidence) if (f.mnemonic, f.size) not in without]


def _floats(family: int, evidence: Evidence) -> Iterator[Form]:
    d_size, a_size, b_size = (_size(bit, family) for bit in ("3", "8", "24"))

    def half(own: str, shared: str) -> str:
        return own if family else shared

    def a(at: int, **marks: str) -> Operand:
        return source(9, 19, a_size, half(str(at), "8"), str(at + 5), str(at + 4), **marks)

    def b(at: int, **marks: str) -> Operand:
        return source(25, 20, b_size, half(str(at), "24"), str(at + 6), str(at + 5), **marks)

    def form(name: str, size: int, bits: str, *operands: Operand) -> Form:
        # A short form's addend is always a whole register.
        hints = {"16-18=3": "24" * family, "16-18=6 32-33=3": "88"}.get(bits, "")
        bits = f"0-2={family} {bits}"
        return Form(name, size, bits, operands, evidence, usual="8 24", hints=hints)

    d4 = destination(half("_", "3"), size=d_size)
    a4, b4 = source(9, 19, a_size, half("_", "8")), source(25, 20, b_size, half("_", "24"))
    d6 = destination(half("34", "3"), "44", 38, d_size)
    d8 = destination(half("34", "3"), "44", 38, d_size, "50", bf="54")
    sources6 = a(35), b(36, neg="43")
    sources8 = a(35, bf="55", neg="49"), b(36, bf="56", neg="43")
    sources10 = a(35, bf="55", abs="64", neg="49"), b(36, bf="56", abs="65", neg="43")
    options = flag("57", "sat"), waits("45-47 61-63")
    for code, name in enumerate(("fadd", "fmul")):
        yield form(name, 4, f"16-18={code}", d4, a4, b4)
        yield form(name, 6, f"16-18={code + 4} 32-33=0", d6, *sources6, one_wait("45-47"))
        yield form(name, 8, f"16-18={code + 4} 32-33=1", d8, *sources8, *options)
        yield form(name, 10 + 2 * code, f"16-18={code + 4} 32-33=2", d8, *sources10, *options)

    old = Registers("r", f"{half('_', '3')} 4-7 22-23", d_size)
    addend = source(25, 20, 2 if family else 1, half("_", "24"))
    yield form("ffma", 4, "16-18=2", d4, a4, b4, old)
    yield form("ffma", 4, "16-18=3", d4, a4, old, addend)
    b6 = source(25, 20, b_size, half("36", "24"), "38", "37")
    operands = (
        destination(half("34", "3"), size=d_size),
        source(9, 19, a_size, half("35", "8")),
        b6,
        source(41, 39, 2 if family else 1, "40"),
    )
    yield form("ffma", 6, "16-18=6 32-33=0", *operands)
    c = third(41, _size("49", family), bf="34")
    d = destination(half("50", "3"), "60", 54, d_size)
    yield form("ffma", 8, "16-18=6 32-33=1", d, a(51), b(52, neg="59"), c, one_wait("61-63"))
    d = destination(half("50", "3"), "60", 54, d_size, "66", bf="70")
    options = flag("73", "sat"), waits("61-63 77-79")
    ffma10 = a(51, bf="71", neg="65"), b(52, bf="72", neg="59")
    ffma12 = a(51, bf="71", abs="80", neg="65"), b(52, bf="72", abs="81", neg="59")
    yield form("ffma", 10, "16-18=6 32-33=2", d, *ffma10, c, *options)
    yield form("ffma", 12, "16-18=6 32-33=3", d, *ffma12, c, *options)


@cache
def compared(a_negated: str = "") -> tuple[Operand, Operand]:
    """What a compare or select of 8 bytes or more compares."""
    marks = {"neg": a_negated} if a_negated else {}
    return first(51, by_bit("8"), "50", **marks), second(52, by_bit("24"), "50", neg="59")


def _register(at: int, last: int, half: int) -> Operand:
    """What `first` or `second` gives, but with no immediate and no sign."""
    high, uniform = (half + 5, half + 4) if at == 9 else (half + 6, half + 5)
    either = source(at, last, by_bit(str(at - 1)), str(half), str(high), str(uniform))
    return Either(*(case for case in either.cases if isinstance(case, Registers)))


def selects(evidence: Evidence) -> Iterator[Form]:
    """cmp, min, max and sel. A 32-bit result at a high half stands for a flag."""
    to_flag = "0-2=2 3 17 !18 21 !22 !23"
    which, size = flag_result("5-7"), by_bit("17")
    short = first(35, by_bit("8"), "34"), second(36, by_bit("24"), "34", neg="43")
    wait6, wait = one_wait("45-47"), one_wait("61-63")
    yield Form(
        "cmp", 6, f"{to_flag} !16", [which, condition("32-34", "4"), *short, wait6], evidence
    )
    operands = [which, condition("48-50 34", "4"), *compared("65"), wait]
    yield Form("cmp", 10, f"{to_flag} 16 32-33=2", operands, evidence)
    x, y = third(41, size, "18"), third(73, size, "18")
    choices = third(41, 1, True), third(73, 1, True)
    operands = [which, condition("48-50 34"), *compared("65"), *choices, wait]
    yield Form("sel", 10, "0-2=2 3 4 16-18=3 21-23=0 32-33=2", operands, Evidence.INFERRED)

    for low in ("!3 17", "!17"):
        for code, name in _EXTREMES.items():
            to, bits = destination("3", "44", 38, size), f"0-2=2 {low} !16 32-34={code}"
            if name.startswith("f"):  # bit 18 passes on the chosen source as an integer
                plain = _register(9, 19, 35), _register(25, 20, 36)
                yield Form(name, 6, f"{bits} 18", [to, *plain, wait6], evidence)
                yield Form(name, 6, f"{bits} !18", [to, *short, wait6], evidence)
            else:
                yield Form(name, 6, bits, [to, *short, wait6], evidence, usual="18")
        head = destination("3", "60", 54, size), condition("48-50 34")
        old = Registers("r", "3 4-7 22-23 60", size)
        for bits, length, operands in (
            ("32-33=0", 8, [*head, *compared(), old, x]),
            ("32-33=1", 8, [*head, *compared(), x, old]),
            ("32-33=2", 10, [*head, *compared("65"), x, y]),
        ):
            yield Form(
                "sel",
                length,
                f"0-2=2 {low} 16 {bits}",
                [*operands, SELECTS_FLOATS, wait],
                evidence,
                merges=length == 8,
            )


def moves(evidence: Evidence) -> Iterator[Form]:
    """Moves, bitwise operations of 4 bytes, 32-bit immediates and special registers."""
    to, wait = destination("24", "", 26), one_wait("29-31")
    origin = source(9, 19, by_bit("3"), "8", "", "27", True)
    yield Form("mov", 4, "0-2=3 16-18=1", [to, origin, wait], evidence)
    yield Form("mov", 4, "0-2=3 16-18=0", [to, ZERO, wait], evidence)
    operands = [STATE_RESULT, ZERO, wait]
    yield Form("mov", 4, "0-2=3 16-18=0 25", operands, Evidence.INFERRED, hints="3")
    pair = destination(), source(9, 19, by_bit("8")), source(25, 20, by_bit("24"))
    for code, name in ((2, "and"), (3, "xor"), (4, "or")):
        yield Form(name, 4, f"0-2=3 16-18={code}", pair, evidence)

    operands = [destination("18", "60"), CONSTANT]
    yield Form("mov", 8, "0-2=4 15 16-17=2 !20", operands, evidence, hints="37-38 45-47")
    operands = [destination("18"), SPECIAL_REGISTER, slot("29-31")]
    yield Form("get.sr", 4, "0-2=4 15 16-17=0 !19 20", operands, evidence, usual="24-27=6")
    operands = [destination("18"), Number("8-14"), slot("29-31")]
    yield Form("get.state", 4, "0-2=4 15 16-17=0 19", operands, Evidence.INFERRED)


_CONSTANT_BITS = "8-14 33-36 42-43 48-59 25-31"
CONSTANT = Either(Constant(_CONSTANT_BITS, "3", "<f"), Constant(_CONSTANT_BITS, "!3", "<e"))
SPECIAL_REGISTER = Choice("8-14", {n: Special(n) for n in range(128)})
