"""The table for M5. Bits are written `byte.bit`.

The long forms share a header with the result and the wait mask, and scatter the rest.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from emu.agx.encodings import compact, lengths
from emu.agx.encodings.bits import field, pattern
from emu.agx.encodings.compact import SCALES, SOME_CONDITION, ZERO
from emu.agx.encodings.forms import LONGEST, Encoding, Evidence, Form
from emu.agx.encodings.operands import (
    BFLOAT,
    Choice,
    Either,
    Halves,
    Number,
    Operand,
    Registers,
    Size,
    SmallFloat,
    Synonym,
    Target,
    by_bit,
    flag,
    float_size,
    one_wait,
    option,
    result,
    slot,
    waits,
)
from emu.agx.encodings.values import Condition

DECODER, SIBLING = Evidence.DECODER, Evidence.SIBLING
INFERRED, NAME_ONLY = Evidence.INFERRED, Evidence.NAME_ONLY

_RESULT = "3.0 0.4 7.3-7.4 0.7 7.5 2.7 2.3-2.4"
_WHOLE_RESULT = _RESULT.replace("3.0", "_")
_WAIT = waits("1.2-1.6 7.7 2.6 0.3")
_HINTS = "0.5 4.5 6.5 6.7 7.1"

# The first source has one of two layouts, by whether bit 3.4 is taken; the second nearly always
# has the same.
_FIRST = "1.0-1.1 3.5-3.7 5.7 8.0-8.2"
_FIRST_DENSE = "1.0-1.1 3.4-3.5 3.7 3.6 8.0-8.2"
_SECOND = "8.6-9.6"


def _long(
    mnemonic: str,
    when: str,
    operands: Sequence[Operand],
    evidence: Evidence = DECODER,
    *,
    usual: str = "",
    hints: str = "",
    wait: Operand = _WAIT,
) -> Form:
    """A form with the long header, whose fixed bits give its length."""
    size = lengths.apple10(pattern(when).value.to_bytes(LONGEST, "little"), 0)
    assert size is not None
    usual, hints = f"{_HINTS} {usual}", f"{_HINTS} 4.6 {hints}"
    return Form(mnemonic, size, when, [*operands, wait], evidence, usual=usual, hints=hints)


def _opcode(operation: int, extension: int, selector: int) -> str:
    return f"0.0-0.2=7 2.0-2.2={operation} 4.0-4.1={extension} 6.0-6.3={selector}"


def _to(size: Size, when: str = "", uniform: str = "4.4", index: str = _RESULT) -> Operand:
    return result(
        Registers("r", index, size, f"{when} !{uniform}", keep="4.3"),
        Registers("u", index, size, f"{when} {uniform}"),
    )


def _from(
    index: str, size: Size, other: str, immediate: str, integer: str | bool = True, **marks: str
) -> Operand:
    """With `other` set it is a uniform or, if the `immediate` bit is set too, an immediate."""
    low_byte = " ".join(str(field(index).place(1 << n).bit_length() - 1) for n in range(8))
    lasting = {name: bit for name, bit in marks.items() if name not in ("keep", "last")}
    return Either(
        Registers("r", index, size, f"!{other}", **marks),
        Registers("u", index, size, f"{other} !{immediate}", **lasting),
        *compact.immediates(low_byte, f"{other} {immediate}", integer),
    )


def _up_to_64(is_32: str, is_64: str) -> Size:
    return f"{is_32} {is_64}", {0: 1, 1: 2, 2: 4}


def _floats() -> Iterator[Form]:
    def first(index: str, is_single: str, **marks: str) -> Operand:
        size = float_size("6.2", is_single)
        return _from(index, size, "6.3", "6.2", False, **marks, neg="11.2", keep="1.7")

    to = _to(("3.1 5.4", {1: 2, 2: 1, 0: BFLOAT}), "3.3 5.5")
    a = first("1.0-1.1 3.4-3.5 3.7 3.6 10.0 6.0-6.1", "10.1", abs="9.7", last="8.2")
    marks = {"abs": "11.6", "neg": "2.5", "keep": "9.2", "last": "9.3"}
    b = _from("10.2-10.3 8.1 8.3-9.0", float_size("10.6", "10.4"), "9.1", "9.2", False, **marks)
    yield _long("fadd", "0.0-0.2=1 2.0-2.2=4 4.0-4.1=2", [to, a, b, flag("9.4", "sat")])

    marks = {"abs": "11.3", "neg": "2.5", "keep": "10.4", "last": "10.5"}
    b = _from(_SECOND, float_size("9.7", "8.3"), "10.3", "10.4", False, **marks)
    a = first(_FIRST_DENSE, "8.4", abs="12.6", last="8.5")
    index, size = "10.2 12.1-12.5 10.0-10.1 13.0", float_size("10.6", "10.7")
    c = _from(index, size, "13.1", "13.2", False, abs="11.6", neg="15.6", keep="13.2", last="13.3")
    saturate = flag("11.1", "sat")
    yield _long("ffma", "0.0-0.2=1 2.0-2.2=7 6.0-6.1=3 15.7", [to, a, b, c, saturate])

    to = _to(("3.1 3.3", {0: 2, 2: 1, 1: BFLOAT}), "3.4 5.7")
    a = first("1.0-1.1 3.5-3.7 12.1 8.0 6.0-6.1", "8.4", abs="10.2", last="8.2")
    yield _long("fmul", "0.0-0.2=1 2.0-2.2=5 4.0-4.1=2 13.4", [to, a, b, saturate])


def _half_floats() -> Iterator[Form]:
    """Bits that may select a uniform or an immediate are fixed, but for fadd's second source."""
    to, family = _to(1, "3.1 !3.2 5.5"), "0.0-0.2=0 !4.2 !6.3"

    def first(**marks: str) -> Operand:
        return Registers("r", "1.0-1.1 3.3-3.7 6.0-6.1", 1, **marks, keep="1.7", last="8.2")

    marks = {"abs": "6.2", "neg": "2.5", "keep": "9.2", "last": "9.3"}
    b = _from("5.7 8.0-8.1 8.3-9.0", 1, "9.1", "9.2", False, **marks)
    operands = [to, first(abs="9.5", neg="9.7"), b, flag("9.4", "sat")]
    yield _long("fadd", f"{family} 2.0-2.2=4 4.0-4.1=2", operands)

    b = Registers("r", _SECOND, 1, abs="8.5", neg="2.5", keep="8.0", last="6.2")
    operands = [to, first(abs="9.7", neg="8.4"), b, flag("8.1", "sat")]
    yield _long("fmul", f"{family} 2.0-2.2=5 4.0-4.1=2", operands)

    b = Registers("r", _SECOND, 1, abs="11.3", neg="11.5", keep="10.4", last="6.2")
    marks = {"abs": "11.6", "neg": "2.5", "keep": "10.6", "last": "10.7"}
    c = Registers("r", "5.7 8.0-8.1 8.3-8.5 10.0-10.2", 1, **marks)
    when = f"{family} 2.0-2.2=6 4.0-4.1=3 !10.3 !10.5 !11.1 !11.7"
    yield _long("ffma", when, [to, first(abs="9.7", neg="11.2"), b, c])


def _float_functions() -> Iterator[Form]:
    def source(index: str) -> Operand:
        return _from(index, float_size("8.3", "8.4"), "4.2", "1.7", False, keep="1.7", last="8.5")

    unary = _to(("3.1 3.3", {2: 2, 1: 1, 0: BFLOAT}), "3.4 5.5"), source(_FIRST)
    for code, name in enumerate(("rint", "floor", "ceil", "trunc")):
        yield _long(name, f"{_opcode(4, 2, 0)} 8.6-8.7={code}", unary, INFERRED)
    for code, name in ((1, "rcp"), (2, "rsqrt.step"), (3, "rsqrt"), (6, "sinc")):
        yield _long(name, _opcode(4, 2, code), unary, INFERRED)
    unary = _to(("3.1 5.4", {1: 2, 2: 1, 0: BFLOAT}), "3.3 5.5"), source(_FIRST_DENSE)
    for code, name in ((4, "log2"), (5, "exp2")):
        yield _long(name, _opcode(4, 2, code), unary, INFERRED)

    converted = _to(by_bit("3.1"), "3.3 3.4"), source(_FIRST)
    kinds = Choice("8.6-9.1", {5: "s32", 14: "u32"})
    yield _long("cvt.f2i", _opcode(0, 2, 14), [*converted, kinds], INFERRED)
    yield _long(
        "cvt.f2i", _opcode(0, 2, 14), [*converted, Number("8.6-9.1", name="mode")], NAME_ONLY
    )
    integer = _from(_FIRST_DENSE, by_bit("8.3"), "4.2", "8.5", keep="1.7", last="8.5")
    operands = [_to(by_bit("3.1"), "5.7"), integer, flag("8.6", "signed")]
    yield _long("cvt.i2f", _opcode(0, 2, 15), operands, INFERRED)


def _integers() -> Iterator[Form]:
    to, wide_to = _to(by_bit("3.1"), "3.3 3.4"), _to(4, "3.1 !3.3", index=_WHOLE_RESULT)

    def first(index: str, size: Size, subtracts: bool = False, **marks: str) -> Operand:
        other, last = ("2.5", "4.2") if subtracts else ("4.2", "8.5")
        return _from(index, size, other, last, **marks, keep="1.7", last=last)

    def second(size: Size, immediate: str = "10.3", **marks: str) -> Operand:
        return _from(_SECOND, size, "10.1", immediate, **marks, keep="10.4", last="10.5")

    shift = option("lsl", "10.0 10.2 11.0", {1: 0, 2: 1, 3: 2, 4: 3, 0: 4})
    for name, code, subtracts in (("iadd", 3, False), ("isub", 2, True)):
        a = first(_FIRST, by_bit("8.3"), subtracts, sx="10.6")
        operands = [to, a, second(by_bit("9.7"), sx="10.7")]
        yield _long(name, f"{_opcode(4, 1, code)} !8.4", [*operands, shift])
        yield _long(name, f"{_opcode(4, 1, code)} 8.4", [*operands, flag("8.4", "sat")], INFERRED)
        a = first(_FIRST_DENSE, _up_to_64("8.3", "8.4"), subtracts, sx="10.6")
        operands = [wide_to, a, second(_up_to_64("9.7", "5.7"), sx="10.7")]
        yield _long(name, _opcode(4, 1, code + 8), operands, INFERRED)

    factors = to, first(_FIRST, by_bit("8.3"), sx="11.6"), second(by_bit("9.7"), sx="11.7")
    index, marks = "10.2 12.1-12.3 8.4 12.5 10.0 12.7-13.0", {"sx": "11.0", "keep": "13.2"}
    addend = _from(index, by_bit("10.6"), "12.0", "13.1", **marks, last="10.7")
    no_addend = "13.1 12.0-12.3=1 !10.2 !8.4 !12.5 !10.0 !12.7"
    saturate = flag("12.4", "sat")
    yield _long("imul", f"{_opcode(4, 1, 1)} {no_addend}", [*factors, saturate])
    yield _long("imad", _opcode(4, 1, 1), [*factors, addend, saturate])
    yield _long("imsub", _opcode(4, 1, 0), [*factors, addend, saturate])

    a = first(_FIRST_DENSE, by_bit("8.3"), sx="11.7")
    factors = wide_to, a, second(by_bit("9.7"), "5.7", sx="5.3")
    index, marks = "10.2-10.3 3.0 10.0 8.4 10.6-11.1", {"sx": "2.5", "keep": "11.5", "last": "11.6"}
    addend = _from(index, _up_to_64("11.2", "11.3"), "11.4", "11.5", **marks)
    no_addend = "11.4-11.5=3 10.2-10.3=0 !3.0 !10.0 !8.4 10.6-11.0=0"
    yield _long("imul", f"{_opcode(4, 1, 9)} {no_addend}", factors)
    yield _long("imad", _opcode(4, 1, 9), [*factors, addend])

    value = first(_FIRST, by_bit("8.3"), True)
    shifted = to, value, _from(_SECOND, by_bit("9.7"), "8.4", "8.5", keep="8.5", last="10.5")
    index = "10.2-10.3 12.2 10.0 12.4 10.6-10.7 10.1 11.1"
    into = _from(index, by_bit("11.2"), "11.4", "11.5", keep="11.5", last="11.6")
    nothing = "11.4-11.5=3 10.0-10.3=0 10.6-10.7=0 !12.2 !12.4"
    for name, code, width in (("shl", 0, []), ("shr", 1, [option("width", "13.5", {0: 0, 1: 2})])):
        when = f"{_opcode(0, 2, code)} {nothing}"
        yield _long(name, when, [*shifted, *width], usual="9.7 11.2", hints="11.2")
    for name, code in (("bfi", 0), ("bfx", 1), ("shl.hi", 4)):
        yield _long(name, _opcode(0, 2, code), [*shifted, into])
    yield _long("asr", _opcode(0, 2, 3), shifted, INFERRED, usual="10.6")
    yield _long("asr.hi", _opcode(0, 2, 7), shifted, INFERRED)
    yield _long("funnel", _opcode(0, 2, 2), [], NAME_ONLY)
    for name, code in (("bitrev", 9), ("msb", 11)):
        yield _long(name, _opcode(0, 2, code), [to, value], INFERRED)

    # Tests four consecutive indices against a range, for a masked load or store.
    bounds = (
        _to(1, "3.1 5.5"),
        _from("1.0-1.1 3.3-3.7 10.0", ("8.0", {0: 2, 1: 1}), "4.2", "8.0", keep="1.7", last="8.2"),
        _from(_SECOND, by_bit("9.7"), "10.3", "10.4", keep="10.4", last="10.5"),
        _from(
            "5.7 8.1 10.6 8.3-8.5 10.7-11.1",
            by_bit("11.2"),
            "11.3",
            "11.4",
            keep="11.4",
            last="11.5",
        ),
    )
    yield _long("in.range", _opcode(0, 1, 1), bounds, usual="10.2")


def _bitwise() -> Iterator[Form]:
    def table(truth: int) -> str:
        return f"0.0-0.2=3 2.1-2.2=3 4.0-4.1={truth & 3} 5.3={truth >> 2 & 1} 2.0={truth >> 3}"

    to = _to(by_bit("5.4"), "4.4 5.5", "7.6")
    a = _from("1.0-1.1 5.6-5.7 3.1 3.3-3.6", by_bit("3.7"), "8.0", "8.1", keep="8.1", last="8.2")
    b = _from(_SECOND, by_bit("9.7"), "6.0", "6.1", keep="6.1", last="6.2")
    for truth, name in compact.BITWISE.items():
        yield _long(name, table(truth), [to, a, b], usual="9.7")
    yield _long("popcount", _opcode(0, 2, 10), [to, a], INFERRED)

    index, size = "1.0-1.1 3.3-3.7 6.0-6.1", by_bit("5.7")
    to = result(
        Registers("r", _RESULT, size, "3.1 !4.4 5.5", keep="4.3"),
        Registers("u", _RESULT, size, "3.1 !4.4 !5.5"),
        Synonym(Registers("u", _RESULT, size, "3.1 4.4 5.5")),
    )
    origin = _from(index, by_bit("6.2"), "6.3", "1.7", keep="1.7", last="4.2")
    yield _long("mov", table(0b1010), [to, origin], INFERRED, hints="5.0")
    yield _long("mov", table(0b0000), [to, ZERO], INFERRED)
    yield _long("not", table(0b0101), [], NAME_ONLY)


def _compares() -> Iterator[Form]:
    """Of the long compares, those against a constant are established, with two conditions."""
    family = "0.0-0.3=10 2.0-2.2=3 2.5 4.0-4.1=3"
    index, constant = "1.0-1.1 3.3-3.4 3.1 3.6-3.7 3.5 5.0", "8.6-8.7 4.7 9.1-9.4 5.2"
    integer = "6.0-6.2=5 5.7", by_bit("7.3"), Number(constant), "3.2"
    real = "6.0-6.2=3", float_size("7.3", "7.4"), SmallFloat(constant), "9.0"
    for evidence, condition, (when, size, bound, last_slot) in (
        (INFERRED, Choice("8.1 8.3", {1: Condition("eq"), 3: Condition("ugt")}), integer),
        (NAME_ONLY, SOME_CONDITION, integer),
        (NAME_ONLY, SOME_CONDITION, real),
    ):
        value = Registers("r", index, size, keep="1.7", last="2.3")
        operands = [compact.flag_result("7.5 2.7 0.7"), condition, value, bound]
        wait = waits(f"1.2-1.6 7.7 8.4 {last_slot}")
        yield _long("cmp", f"{family} {when}", operands, evidence, wait=wait)


def _selects() -> Iterator[Form]:
    """The long selects of 32 bits on a float compare, and of constants on an integer one."""
    family = "0.0-0.3=2 2.0 4.0-4.1=3"
    marks = {"abs": "13.4", "neg": "5.3", "keep": "1.7", "last": "8.2"}
    index = "1.0-1.1 3.5-3.7 5.7 8.0 6.0-6.1"
    a = _from(index, float_size("8.3", "8.4"), "4.2", "6.3", False, **marks)
    marks = {"abs": "13.5", "neg": "2.5", "keep": "10.4", "last": "10.5"}
    b = _from(_SECOND, float_size("9.7", "10.0"), "10.1", "10.3", False, **marks)
    index = "12.1 8.1 12.3-12.4 8.5 12.6-12.7"
    x = Either(
        Registers("r", f"_ {index} 10.2", 2, "!10.6", keep="12.0", last="10.7"),
        Registers("u", f"_ {index} 10.2", 2, "10.6 12.0"),
        *compact.immediates(f"10.2 {index}", "10.6 !12.0", "2.2"),
    )
    index = "_ 3.0 12.5 12.2 13.0 13.2-13.3 11.0-11.1"
    y = Either(
        Registers("r", index, 2, "!11.3", keep="11.4", last="11.5"),
        Registers("u", index, 2, "11.3 11.4"),
        *compact.immediates("12.2 3.0 12.5 13.0-13.3 11.0", "11.3 !11.4", "2.2"),
    )
    operands = [_to(2, "3.1 3.3 !3.4", index=_WHOLE_RESULT), SOME_CONDITION, a, b, x, y]
    for when, slots in (("2.2", "11.7 13.6"), ("!2.2", "14.0 14.7")):
        wait, when = waits(f"1.2-1.6 7.7 {slots}"), f"{family} 2.1 !6.2 {when}"
        yield _long("sel", when, [*operands, compact.SELECTS_FLOATS], NAME_ONLY, wait=wait)

    index = "1.0-1.1 3.5-3.7 5.7 6.0-6.1 8.2"
    operands = [
        _to(by_bit("2.1"), "3.1 3.3 !3.4"),
        SOME_CONDITION,
        _from(index, by_bit("6.3"), "2.5", "4.2", keep="1.7", last="4.2"),
        _from(_SECOND, by_bit("9.7"), "8.0", "10.1", keep="10.4", last="10.5"),
        Number("10.2-10.3 _ 8.3-8.5 10.0 11.0", "10.6 !10.7"),
        Number("12.0 12.3 12.5 12.2 13.0 13.2 12.1 12.4", "11.3"),
    ]
    wait = waits("1.2-1.6 7.7 11.7 13.4")
    for when in ("!2.1 13.3", "2.1 13.5"):
        yield _long("sel", f"{family} 2.2 6.2 {when}", operands, NAME_ONLY, wait=wait)


def _masks(extension: str, third: int) -> Operand:
    """A load's or store's wait: one slot in three bits, which `extension` can widen."""
    masks = {code: 1 << code >> 1 for code in range(8)}
    return waits(f"{third}.5-{third}.7 {extension}", masks | {8: 1 << 7})


def _memory() -> Iterator[Form]:
    """The masked forms are the plain ones with two more bytes after the fourth."""
    for is_masked in (False, True):
        b4, b5, b6, b7, b8, b9, b13 = (n + 2 * is_masked for n in (4, 5, 6, 7, 8, 9, 13))
        counts = {0: 1, 1: 1, 2: 1, 3: 1, 5: 2, 6: 3, 7: 4}
        index, elements = f"{b4}.2 0.4-0.7 2.6-2.7 {b5}.4", f"{b4}.5-{b4}.6 {b5}.3"
        data = Either(
            Registers("r", index, (elements, {c: 2 * n for c, n in counts.items()}), "0.3"),
            Halves("r", index, (elements, counts), "!0.3"),
        )
        constant = Number("3.0-3.7", f"!{b5}.1")
        marks = {"keep": "2.4", "last": f"{b5}.2"}
        offset32, offset16 = (
            Either(Registers("r", f"{b6}.0 3.1-3.7", size, f"{b5}.1", **marks), constant)
            for size in (("3.0", {0: 2, 1: 1}), ("3.0", {0: 1}))
        )
        pointer = Either(
            Registers("r", "1.0-1.7", 4, f"{b4}.7", last=f"{b5}.0"),
            Registers("u", "1.0-1.7", 4, f"!{b4}.7 !{b5}.0"),
        )
        local = Either(
            Registers("r", "1.0-1.7", 1, f"{b4}.7", last=f"{b5}.0"),
            Registers("u", "1.0-1.7", 1, f"!{b4}.7 !{b5}.0"),
            Number("1.0-1.7", f"!{b4}.7 {b5}.0"),
        )
        spaces = {
            "dev": (f"!{b4}.1 !{b6}.1", [pointer, offset32]),
            "tg": (f"{b4}.1 !{b6}.1", [local, offset16]),
            "stack": (f"!{b4}.1 {b6}.1", [offset32]),
        }
        displacement, scale = f"{b6}.5-{b7}.4", f"{b7}.5-{b7}.6"
        extended = [
            compact.scale(f"{scale} {b8}.7", (16, 1, 4, 8, 2)),
            _masks(f"{b9}.5-{b9}.7", b5),
        ]
        sizes = (
            (8, f"!{b7}.7", [compact.scale(scale, SCALES), one_wait(f"{b5}.5-{b5}.7")]),
            (10, f"{b7}.7 !{b8}.0", extended),
            (14, f"{b7}.7 {b8}.0", extended),
        )
        family = f"0.0-0.2=7 2.0-2.2={7 if is_masked else 3} !{b6}.2"
        enabled = [Registers("r", "5.0-5.7", 1, last="4.7")]
        variants = (("!4.5", []), ("4.5", enabled)) if is_masked else (("", []),)
        common = [flag("!0.3", "i16")]
        hints = f"2.5 {b5}.2 {b6}.4 {b8}.5-{b9}.1 {b9}.3 {b9 + 1}.7"
        signal = slot(f"{b4}.3-{b4}.4 {b6}.4")
        for size, length, options in sizes:
            high = f"{b13}.0-{b13}.7" if size == 14 else ""
            offset = Number(f"{displacement} {high}", name="offset", signed=size == 14)
            whole = size + 2 * is_masked
            for (suffix, (where, address)), (masking, mask) in product(spaces.items(), variants):
                when = f"{family} {where} {length} {masking}"
                rest = [*address, *mask, *common, offset, *options]
                yield Form(
                    f"ld.{suffix}",
                    whole,
                    f"{when} !{b4}.0",
                    [result(data), *rest, signal],
                    DECODER,
                    usual="4.3 11.3" if is_masked else "",
                    hints=hints,
                    merges=bool(mask),
                )
                when, usual = f"{when} {b4}.0", "4.3 7.2 8.3-8.4=3" if is_masked else "5.2 6.4"
                operands = [data, *rest]
                yield Form(f"st.{suffix}", whole, when, operands, DECODER, usual=usual, hints=hints)
        if not is_masked:
            yield from _atomics({"device": spaces["dev"], "threadgroup": spaces["tg"]})


def _atomics(spaces: Mapping[str, tuple[str, Sequence[Operand]]]) -> Iterator[Form]:
    # By bits 4.5, 5.3, 6.3 and 11.4, as numbers of the operations.
    codes = {0: 0, 11: 1, 14: 2, 2: 3, 13: 4, 5: 5, 12: 6, 4: 7, 1: 8, 6: 9, 15: 10, 3: 12}
    old = result(Registers("r", "_ 0.4-0.7 2.6-2.7 5.4", 2, keep="2.5"))
    for size, length, bits, wait in (
        (10, "!7.7", "4.5 5.3 6.3", one_wait("5.5-5.7")),
        (12, "7.7", "4.5 5.3 6.3 11.4", _masks("11.5-11.7", 5)),
    ):
        usable = {code: n for code, n in codes.items() if size == 12 or code < 8}
        names = {code: compact.ATOMICS[n] for code, n in usable.items()}
        sizes = {code: 4 if n == 3 else 2 for code, n in usable.items()}
        data = Registers("r", "_ 9.1-9.7", (bits, sizes), last="8.7")
        options = Number("6.5-7.4", name="offset"), compact.scale("7.5-7.6", SCALES), wait
        for space, (where, address) in spaces.items():
            operands = [*address, data, *options]
            for fetches, some in (
                ("4.0", [old, Choice(bits, names), *operands, slot("4.3-4.4 6.4")]),
                ("!4.0", [Choice(bits, names | {2: "minmax64"}), *operands]),
            ):
                when = f"0.0-0.2=7 2.0-2.2=3 6.2 {where} {length} {fetches}"
                usual, hints = "0.3 8.4", "8.4 10.6 11.1"
                yield Form("atom", size, when, some, DECODER, usual=usual, hints=hints, space=space)


def _special_memory() -> Iterator[Form]:
    """The memory of ray tracing, the tile (image block) and textures."""

    def data(bits: str, counts: dict[int, int]) -> Operand:
        return Either(
            Registers("r", _RESULT, (bits, {code: 2 * n for code, n in counts.items()}), "3.1"),
            Halves("r", _RESULT, (bits, counts), "!3.1"),
        )

    wait, signal = waits("1.2-1.6 7.7 1.7 0.3"), slot("5.0-5.2")
    halves = flag("!3.1", "i16")
    base = "5.4-5.7 7.6 3.2 3.7 1.0"
    index = "10.4-10.5 10.7-11.3 11.5"
    address = (
        Either(
            Registers("r", base, 2, "!4.4 !12.1"),
            Registers("u", f"{base} 1.1", 2, "4.4 !12.1"),
            Number(base, "4.4 12.1"),
        ),
        Either(
            Registers("r", index, by_bit("8.1"), "9.3", keep="8.3", last="8.6"),
            Number(f"{index} 8.0-8.3 8.6-9.0", "!9.3"),
        ),
    )
    loaded = data("10.0-10.3", {0: 1, 8: 2, 2: 3, 6: 4, 1: 2, 5: 3, 3: 2, 9: 1, 10: 2})
    stored = data("10.1-10.3 11.6", {0: 1, 4: 2, 1: 3, 12: 3, 9: 4})
    for name, code, operands in (
        ("ld.ray", 8, [result(loaded), *address, halves, signal]),
        ("st.ray", 9, [stored, *address, halves]),
    ):
        yield _long(name, f"{_opcode(1, 2, code)} !3.4", operands, wait=wait)

    pixel = data("11.2 11.6-11.7", {0: 1, 3: 4})
    position = Registers("r", "_ 8.7 4.7 9.1-9.2 3.5-3.6 9.5", 2, "!5.7")
    for name, code, when, operands in (
        ("ld.tile", 12, "!10.0", [result(pixel), position, halves, signal]),
        ("st.tile", 13, "", [pixel, position, halves]),
    ):
        when = f"{_opcode(5, 1, code)} 10.6 11.3 {when}"
        yield _long(name, when, operands, wait=wait)

    def texels(counts: dict[int, int]) -> Operand:
        index, bits = "_ 0.4-0.7 2.6-2.7 7.4", "6.5-6.6 7.3"
        return result(
            Registers("r", index, (bits, {code: 2 * n for code, n in counts.items()}), "0.3"),
            Registers("r", index, (bits, counts), "!0.3"),
        )

    some, gathered = texels({0: 1, 1: 1, 2: 1, 3: 1, 5: 2, 6: 3, 7: 4}), texels({0: 4})
    options = flag("!0.3", "i16"), flag("2.3", "read"), slot("4.3-4.4 6.4")
    slots = "7.5-7.7", "9.5-9.7", "11.6-11.7"
    for size, when, operands in (
        (8, "!4.0", [some, waits(slots[0])]),
        (10, "4.0 !8.0", [some, waits(" ".join(slots[:2]))]),
        (14, "4.0 8.0 !10.0 !10.4", [some, waits(" ".join(slots))]),
        (14, "4.0 8.0 !10.0 10.4", [gathered, flag("10.4", "gather"), waits(" ".join(slots))]),
        (22, "4.0 8.0 10.0 !10.4", [some, waits(" ".join(slots))]),
    ):
        when = f"0.0-0.2=7 2.0-2.2=2 !4.5 4.6 !6.7 7.0 {when}"
        yield Form("tex", size, when, [*operands, *options], DECODER, usual="2.4 5.7")
    yield Form("st.tex", 18, "0.0-0.2=5 2.0-2.2=1", [], NAME_ONLY)


def _across_lanes() -> Iterator[Form]:
    def reduced(size: Size, when: str = "5.7") -> list[Operand]:
        value = Registers("r", _FIRST_DENSE, size, keep="1.7", last="4.2")
        return [_to(size, f"3.3 {when}"), value, flag("!9.1", "prefix")]

    any_size, half, single = reduced(by_bit("3.1")), reduced(1, "!5.7"), reduced(2)
    for scope, operation in (("quad", 0), ("simd", 4)):
        for code, name, operands in (
            *((0, "and", any_size), (1, "or", any_size), (2, "xor", any_size)),
            *((3, "iadd", any_size), (4, "smin", any_size), (5, "smax", any_size)),
            *((6, "umin", any_size), (7, "umax", any_size), (11, "fmin", any_size)),
            *((15, "fmax", any_size), (8, "fadd", half), (9, "fmul", half)),
            *((12, "fadd", single), (13, "fmul", single)),
        ):
            evidence = DECODER if operands is any_size else INFERRED
            # Bits that repeat what the operation says: that it is signed, or of which size.
            hints = {4: "8.6", 5: "8.6", 8: "3.1", 9: "3.1", 12: "8.3", 13: "8.3"}.get(code, "")
            when = _opcode(operation, 3, code)
            yield _long(f"{scope}.{name}", when, operands, evidence, hints=hints)

    shuffled = (
        _to(by_bit("3.1"), "3.3 3.4"),
        Registers("r", _FIRST, by_bit("8.3"), keep="1.7", last="2.5"),
        _from(_SECOND, 1, "8.4", "8.5", keep="8.5", last="9.7"),
    )
    for scope, first in (("quad", 0), ("simd", 8)):
        for code, name in enumerate(("", ".xor", ".up", ".down"), first):
            yield _long(f"{scope}.shuffle{name}", _opcode(1, 0, code), shuffled, INFERRED)
    yield _long("simd.rotate.up", _opcode(1, 0, 12), [], NAME_ONLY)
    yield _long("simd.rotate.down", _opcode(1, 0, 13), [], NAME_ONLY)
    yield _long("simd.ballot", _opcode(0, 1, 14), [], NAME_ONLY)
    yield _long("simd.mma", "0.0-0.2=7 2.0-2.2=5 4.0-4.1=0", [], NAME_ONLY)

    index = "_ _ _ _ 0.7 7.5 2.7 2.3"
    total = result(Registers("r", index, 16, keep="4.3"))
    a = Registers("r", "_ _ _ 3.4 3.1 3.0 3.7 3.5", 8, keep="1.7", last="2.5")
    b = Registers("r", "_ _ _ 9.1-9.4 5.2", ("5.7", {0: 8, 1: 16}), keep="8.0", last="5.1")
    options = flag("8.2", "transpose.a"), flag("8.3", "transpose.b")
    when = "0.0-0.2=7 2.0-2.2=5 4.0-4.1=2 6.0-6.1=0 !3.3 !4.7 !0.4 7.3-7.4=0 !2.4 !3.6 !9.6"
    old = Registers("r", index, 16)
    yield _long("tensor.mac", f"{when} !8.1", [total, a, b, old, *options], usual="6.2 7.6")
    yield _long("tensor.mul", f"{when} 8.1", [total, a, b, *options], usual="6.2 7.6")


def _control() -> Iterator[Form]:
    count = compact.levels("0.7 2.3", (1, 2, 0, 3))
    lanes = compact.lane_condition("1.4-1.6 2.1"), count
    wait = waits("5.5", {0: 0, 1: 1 << 7})
    for size, when, options in ((4, "!2.0 !2.2", ()), (6, "2.0 !2.2 !2.4", (wait,))):
        for code, name, operands, usual in (
            (0, "push", lanes, ""),
            (1, "pop", (count,), "1.0-1.1=3 2.6"),
            (2, "else", lanes, "1.0-1.1=3 2.6"),
            (3, "while", lanes, ""),
        ):
            bits = f"0.0-0.4=0x1e 0.5-0.6={code} {when}"
            usual, hints = f"3.0-3.3=14 {usual}", "1.0-1.1 2.5-2.7 3.5 3.7"
            yield Form(name, size, bits, [*operands, *options], DECODER, usual=usual, hints=hints)
    target = Target("_ 0.7 1.4-1.6 2.1 2.3 2.5-2.7 1.0-1.3 3.4 4.0-4.4 6.0-7.2 7.6-9.6")
    for code, name in ((0x3E, "jmp.none"), (0x5E, "jmp.any")):
        yield Form(name, 10, f"0.0-0.6={code} 2.0 2.4", [target], DECODER, usual="3.0-3.3=14")
    bits = "0.0-0.6=0x7e 2.0 2.4"
    yield Form("call", 10, bits, [target], INFERRED, usual="3.0-3.3=14", hints="5.5")
    yield _long("ret", _opcode(4, 0, 5), [], INFERRED)
    yield Form("end", 4, "0.0-0.4=0x0e !2.0", [], DECODER)
    yield Form("nop", 2, "0.0-0.3=6", [], DECODER)
    yield Form("nop", 4, "0.0-0.7=0x1e 2.0-2.2=4", [], DECODER)
    for name, when, usual in (("barrier", "1.6", "0.5 1.0-1.7=0x51"), ("fence", "!1.6", "")):
        bits = f"0.0-0.2=7 2.0-2.2=0 3.0-3.7=6 4.0-4.1=0 {when}"
        yield Form(name, 6, bits, [], INFERRED, usual=usual, hints="0.3-1.7")


def _compact() -> Iterator[Form]:
    yield from compact.floats(1, DECODER, without={("fadd", 10), ("fmul", 12)})
    yield from compact.floats(0, SIBLING, without={("fadd", 10), ("fmul", 12), ("ffma", 12)})
    yield from compact.selects(DECODER)
    yield from compact.moves(SIBLING)
    short = result(Registers("r", "_ 4-7", 2, "!3"))
    yield Form("mov", 2, "0-2=4 !15", [short, Number("8-14")], SIBLING)
    to = result(Registers("r", _RESULT, by_bit("3.1"), "!4.4", keep="4.3"))
    register = Number("1.0-1.1 3.3-3.7")
    family = "0.0-0.2=4 1.7 2.0-2.1=1"
    yield _long("get.sr", f"{family} !2.5", [to, register, slot("5.0-5.2")], INFERRED)
    to = result(Registers("r", _RESULT, by_bit("4.2"), "!4.4", keep="4.3"))
    yield _long("get.state", f"{family} 2.5", [to, register, slot("5.0-5.2")], INFERRED)


ENCODING = Encoding(
    "apple10",
    "M5",
    [
        *_compact(),
        *_floats(),
        *_half_floats(),
        *_float_functions(),
        *_integers(),
        *_bitwise(),
        *_compares(),
        *_selects(),
        *_memory(),
        *_special_memory(),
        *_across_lanes(),
        *_control(),
    ],
    lengths.apple10,
)
