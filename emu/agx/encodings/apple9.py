"""The table for M3, M4, A17 Pro and A18. Bits are numbered from the start of the instruction."""

from collections.abc import Iterator, Sequence

from emu.agx.encodings import compact, lengths
from emu.agx.encodings.compact import SCALES, ZERO, destination, first, second, third
from emu.agx.encodings.forms import Encoding, Evidence, Form
from emu.agx.encodings.meanings import STATE
from emu.agx.encodings.operands import (
    BFLOAT,
    Choice,
    Either,
    Halves,
    Number,
    Operand,
    Registers,
    Role,
    Size,
    SmallFloat,
    Target,
    by_bit,
    fixed,
    flag,
    float_size,
    one_wait,
    option,
    result,
    slot,
    waits,
)
from emu.agx.encodings.values import ABSENT, Condition, Option, Register

HARDWARE, INFERRED, NAME_ONLY = Evidence.HARDWARE, Evidence.INFERRED, Evidence.NAME_ONLY

_WAIT = waits("12-17")


def _long(
    mnemonic: str,
    opcode: int,
    operands: Sequence[Operand],
    evidence: Evidence = HARDWARE,
    *,
    when: str = "",
    usual: str = "",
    hints: str = "",
    space: str | None = None,
    writes: tuple[str, ...] = (),
) -> Form:
    """A form of family 7, whose opcode gives its length and which can wait for any slots."""
    size = lengths.apple9(opcode.to_bytes(2, "little"), 0)
    assert size is not None
    return Form(
        mnemonic,
        size,
        f"0-10={opcode} 18-19=1 {when}",
        [*operands, _WAIT],
        evidence,
        usual=usual if mnemonic in ("else", "pop") else f"20-23=5 {usual}",
        hints=f"20-22 {hints}",
        space=space,
        writes=writes,
    )


def _to(size: Size) -> Operand:
    return result(
        Registers("r", "24-31", size, "33", keep="32"), Registers("u", "24-32", size, "!33")
    )


def _from(
    at: int, size: Size, last: int, general: int, *, floating: bool = False, **marks: str
) -> Operand:
    """Outside the general file, `last` tells a uniform from an immediate."""
    index, keep = f"{at}-{at + 7}", str(at + 8)
    return Either(
        Registers("r", index, size, str(general), **marks, keep=keep, last=str(last)),
        Registers("u", f"{index} {keep}", size, f"!{general} {last}", **marks),
        (SmallFloat if floating else Number)(index, f"!{general} !{last}"),
    )


def _from_float(at: int, is_half: int, last: int, general: int, neg: int = 0) -> Operand:
    size = float_size(is_half, is_half + 1)
    marks = {"abs": str(general + 1), "neg": str(neg or general + 2)}
    return _from(at, size, last, general, floating=True, **marks)


def _up_to_64(at: int) -> Size:
    return f"{at}-{at + 1}", {0: 1, 1: 2, 2: 4}


def _integers() -> Iterator[Form]:
    narrow = _to(by_bit("59")), _from(41, by_bit("61"), 65, 72, sx="73")
    narrow_b = _from(50, by_bit("63"), 66, 74, sx="75")
    wide = (
        _to(4),
        _from(41, _up_to_64(61), 65, 72, sx="73"),
        _from(50, _up_to_64(63), 66, 74, sx="75"),
    )
    shift = option("lsl", "62 76", {0: 4, 1: 1, 2: 2, 3: 3})
    for name, opcode in (("iadd", 0x19F), ("isub", 0x11F)):
        yield _long(name, opcode, [*narrow, narrow_b, flag("62", "sat")], when="!60 64", usual="68")
        yield _long(name, opcode, [*narrow, narrow_b, shift], when="!60 !64", usual="68")
        yield _long(name, opcode, wide, when="59-60=2", usual="68")

    factors = (
        _to(("68-69", {0: 1, 1: 2, 2: 4, 3: 4})),
        _from(41, by_bit("70"), 73, 81, sx="82"),
        _from(50, by_bit("71"), 74, 83, sx="84"),
    )
    addend = Either(
        Registers("r", "59-66", 4, "68-69=3 85", keep="67", last="75"),
        Registers("u", "59-67", 4, "68-69=3 !85 75"),
        _from(59, by_bit("72"), 75, 85, sx="86"),
    )
    saturate = flag("87", "sat")
    yield _long("imul", 0x09F, [*factors, saturate], when="59-66=0 !75 !85", usual="77")
    yield _long("imad", 0x09F, [*factors, addend, saturate], usual="77")
    yield _long("imsub", 0x01F, [*factors, addend, saturate], usual="77")

    unary = _to(by_bit("50")), _from(41, by_bit("51"), 52, 58)
    for name, opcode in (("bitrev", 0x4A7), ("popcount", 0x527), ("msb", 0x5A7)):
        yield _long(name, opcode, unary, usual="54")

    pair = (
        _to(by_bit("59")),
        _from(41, by_bit("60"), 62, 69, sx="70"),
        _from(50, by_bit("61"), 63, 71),
    )
    yield _long("asr", 0x1A7, pair, usual="65")
    yield _long("asr.hi", 0x3A7, pair, usual="65")
    yield from _ballots(*pair)

    shifted = (
        _to(by_bit("68")),
        _from(41, by_bit("69"), 72, 80, sx="81"),
        _from(50, by_bit("70"), 73, 82),
    )
    into, width = _from(59, by_bit("71"), 74, 83), Number("84-88", name="width")
    for name, opcode in (("shl", 0x027), ("shr", 0x0A7)):
        yield _long(
            name, opcode, [*shifted, width], when="59-66=0 !74 !83", usual="70-71=3 76", hints="71"
        )
    for name, opcode in (
        *(("bfi", 0x027), ("bfx", 0x0A7), ("funnel", 0x127)),
        *(("shl.hi", 0x227), ("shr.hi", 0x2A7)),
    ):
        yield _long(name, opcode, [*shifted, into, width], usual="76")


def _ballots(to: Operand, a: Operand, b: Operand) -> Iterator[Form]:
    """Compiler output shows three of the conditions, one of them on constants alone."""

    def condition(names: dict[int, str]) -> Operand:
        both = ((code, name, sense) for code, name in names.items() for sense in (False, True))
        return Choice("73-76", {n | 8 * sense: Condition(name, sense) for n, name, sense in both})

    constants = Number("41-48", "!69 !62"), Number("50-57", "!71 !63")
    for name, opcode in (("simd.ballot", 0x717), ("quad.ballot", 0x217)):
        for operands in (
            [condition({1: "eq", 2: "sgt"}), a, b],
            [condition({4: "eq"}), *constants],
        ):
            yield _long(name, opcode, [to, *operands], INFERRED, usual="65", hints="60-61")
        yield _long(name, opcode, [to, a, b, Number("72-76", name="test")], NAME_ONLY, usual="65")


def _float_functions() -> Iterator[Form]:
    unary = _to(("50 61", {0: 2, 3: 1, 2: BFLOAT, 1: 2})), _from_float(41, 51, 53, 62)
    for code, name in enumerate(("rint", "floor", "ceil", "trunc")):
        yield _long(name, 0x02F, unary, when=f"65-66={code}", usual="55")
    for name, opcode in (
        *(("rsqrt", 0x1AF), ("rsqrt.step", 0x12F), ("sinc", 0x32F)),
        *(("log2", 0x22F), ("exp2", 0x2AF)),
    ):
        yield _long(name, opcode, unary, usual="55")
    to = _to(("57 68", {0: 2, 3: 1, 2: BFLOAT, 1: 2}))
    yield _long("rcp", 0x0AF, [to, _from_float(41, 58, 52, 69)], usual="62")

    kinds = Choice(
        "62-64", {0: "u32", 5: "s32", 1: "s8", 2: "u8", 3: "s16", 4: "u16", 6: "u8", 7: "s16"}
    )
    operands = [_to(by_bit("50")), _from_float(41, 51, 53, 59), kinds, flag("!65", "rte")]
    yield _long("cvt.f2i", 0x727, operands, usual="55")
    operands = [_to(by_bit("50")), _from(41, by_bit("51"), 53, 61)]
    options = flag("62", "signed"), flag("52", "byte"), flag("60", "rtz")
    yield _long("cvt.i2f", 0x7A7, [*operands, *options], usual="55")


def _packing() -> Iterator[Form]:
    formats = dict(
        enumerate(
            ("unorm8.ls", "srgb8", "snorm16", "snorm8", "unorm16", "unorm8.sl", "unorm8", "snorm8")
        )
    )
    packed = Registers("r", "41-48", by_bit("51"), keep="49", last="52")
    to = result(Registers("r", "24-31", ("50 63", {0: 1, 1: 2, 2: 2, 3: 4}), keep="32"))
    operands = [to, packed, Choice("60-62", formats), flag("63", "two")]
    yield _long("unpack", 0x417, operands, usual="56-59=10")

    count = "49-50 58", {0: 4, 1: 8, 2: 6, 3: 6, 4: 3, 5: 3, 6: 3, 7: 3}
    to = result(Registers("r", "_ 24-30", count, "32", keep="31"))
    packed = Registers("r", "_ 41-47", by_bit("51"), keep="48", last="52")
    layouts = ("rgb10a2", "rgb10a2", "rgb9e5", "rg11b10", "rgb9e5", "rg11b10", "rgb9e5", "rg11b10")
    operands = [to, packed, Choice("49-50 58", dict(enumerate(layouts)))]
    yield _long("unpack", 0x627, operands, usual="54 59")

    a, b = _from_float(41, 59, 63, 70), _from_float(50, 61, 64, 73, neg=76)
    kind = Choice("77-79", formats)
    yield _long("pack", 0x497, [_to(1), a, kind], when="!73 !75 !64", usual="66")
    to = _to(("77-79", {code: 2 if "16" in name else 1 for code, name in formats.items()}))
    yield _long("pack", 0x497, [to, a, b, kind], usual="66")
    parts = [_from_float(41 + 9 * n, 78 + 2 * n, 86 + n, 95 + 3 * n) for n in range(4)]
    kind = Choice("107-108", {0: "rgb9e5", 1: "rg11b10", 2: "rgb10a2"})
    yield _long("pack", 0x6A7, [_to(by_bit("77")), *parts, kind], usual="91")


_ELEMENTS = dict(enumerate("x yw xyw zw xzw yzw xyzw y xy z xz yz xyz w xw".split(), 1))  # noqa: SIM905


def _data(at: int) -> tuple[Operand, list[Operand]]:
    """The registers that a load or store moves, and its options, from 6 bits that start `at`."""
    bits = f"{at}-{at + 5}"
    counts = {code: len(elements) for code, elements in _ELEMENTS.items()}
    halves = counts | {32 + code: n + 1 >> 1 for code, n in counts.items()}
    words = {kind + code: 2 * n for kind in (16, 48) for code, n in counts.items()}
    data = Either(Registers("r", "24-31", (bits, words)), Halves("r", "24-31", (bits, halves)))
    kind = Choice(f"{at + 4}-{at + 5}", {1: ABSENT, 0: Option("i16"), 2: Option("i8"), 3: ABSENT})
    # Bytes lie two to a half, so their registers do not tell how many there are.
    implied = {0: ("x", "xy", "xyz", "xyzw"), 32: ("x", "xyzw")}
    elements = {
        size + code: "" if names in implied.get(size, implied[0]) else names
        for size in (0, 16, 32, 48)
        for code, names in _ELEMENTS.items()
    }
    return data, [kind, option("elements", bits, elements)]


def _device_address(at: int, last: str, constant_bits: str) -> list[Operand]:
    mode = f"{at + 27}-{at + 28}"
    return [
        Either(
            Registers("r", "_ 32-38", 4, str(at + 26)),
            Registers("u", "_ _ 32-38", 4, f"!{at + 26}"),
        ),
        Either(
            Registers("r", "39-46", by_bit("53"), f"{mode}=1", sx=str(at), last=last),
            Registers("u", "39-46", by_bit("53"), f"{mode}=2", sx=str(at)),
            Number(f"39-46 {constant_bits} 49-54", f"{mode}=0"),
        ),
        compact.scale(f"{at + 22}-{at + 24}", (16, 1, 2, 4, 8)),
        Number(f"{at + 2}-{at + 17}", name="offset", signed=True),
        flag(f"!{at + 19}", "coherent"),
    ]


def _memory() -> Iterator[Form]:
    data, options = _data(64)
    operands = [result(data), *_device_address(75, "47", "47-48"), *options, slot("70-72")]
    yield _long("ld.dev", 0x067, operands, hints="74 95")
    operands = [data, *_device_address(73, "48", "47-48"), *options]
    yield _long("st.dev", 0x0E7, operands, hints="70-72")

    data, options = _data(66)
    operands = [result(data), *_threadgroup_address(75), *options, slot("72-74")]
    yield _long("ld.tg", 0x267, operands, INFERRED, usual="75 94")
    operands = [data, *_threadgroup_address(73), *options]
    yield _long("st.tg", 0x2E7, operands, INFERRED, usual="73 92", hints="72")

    yield from _atomics()
    yield _long("barrier", 0x407, [], when="24", usual="24-39=0x961", hints="25-39")
    yield _long("fence", 0x407, [], when="!24", usual="24-39=0xa84", hints="25-39")


def _threadgroup_address(at: int) -> list[Operand]:
    indexed = str(at + 20)
    return [
        Registers("u", "32-39", 1),
        Either(Registers("r", "41-48", 1, indexed, last="55"), Number("41-48", f"!{indexed}")),
        compact.scale(f"{at + 25} {at + 24}", SCALES),
        Number(f"{at + 2}-{at + 17}", name="offset", signed=True),
    ]


_ATOMICS = {
    **dict(enumerate(("add", "and", "cmpxchg", "fadd", "smax", "smin", "or"), 16)),
    **dict(enumerate(("sub", "umax", "umin", "xchg", "xor"), 27)),
}


def _atomics() -> Iterator[Form]:
    def operand(index: str, operation: str) -> Operand:
        sizes = {code: 4 if name == "cmpxchg" else 2 for code, name in _ATOMICS.items()}
        return Registers("r", index, (operation, sizes))

    # A device atomic leaves the old value in the state file, for a get.state to fetch.
    address = (
        Either(
            Registers("r", "_ 40-46", 4, "104", last="77"), Registers("u", "_ _ 40-46", 4, "!104")
        ),
        Either(Registers("r", "_ 55-61", 2, "102 63"), Number("", "!102")),
    )
    options = compact.scale("106 105", SCALES), Number("80-94", name="offset")
    narrow = [Choice("97-101", _ATOMICS), *address, operand("_ 47-53", "97-101"), *options]
    wide = [fixed("umax64"), *address, Registers("r", "_ 47-53", 4), *options]
    for when, writes, operands in (
        ("!73 !70", (), narrow),
        ("!73 70 97-101=18", (), wide),
        ("73", STATE, [*narrow, flag("73", "fetch")]),
    ):
        yield _long(
            "atom",
            0x167,
            operands,
            INFERRED,
            when=when,
            usual="" if writes else "78",
            hints="78",
            space="device",
            writes=writes,
        )
    operands = [
        Choice("86-90", _ATOMICS),
        Registers("u", "31-38", 1),
        Either(Registers("r", "47-54", 1, "91"), Number("", "!91")),
        operand("_ 40-46", "86-90"),
        compact.scale("95 94", SCALES),
    ]
    fetched = [result(Registers("r", "_ 24-30", 2)), *operands, slot("")]
    for when, some in (("65", fetched), ("!65", operands)):
        yield _long(
            "atom", 0x367, some, INFERRED, when=when, usual="68", hints="69", space="threadgroup"
        )


def _across_lanes() -> Iterator[Form]:
    def reduced(general: int, last: int, **marks: str) -> list[Operand]:
        size, prefix = by_bit("50"), last + 1 + ("sx" in marks)
        value = Either(
            Registers("r", "41-48", size, str(general), **marks, keep="49", last=str(last)),
            Registers("u", "41-49", size, f"!{general} 52", **marks),
        )
        return [_to(size), value, flag(str(prefix), "prefix")]

    bits, integers, floats = reduced(56, 57), reduced(56, 57, sx="58"), reduced(57, 60)
    for scope, base in (("quad", 0x037), ("simd", 0x03F)):
        for operands, offsets in (
            (bits, {"and": 0x000, "or": 0x080, "xor": 0x100}),
            (integers, {"iadd": 0x180, "smin": 0x200, "smax": 0x280, "umin": 0x300, "umax": 0x380}),
            (floats, {"fmin": 0x580, "fadd": 0x600, "fmul": 0x680, "fmax": 0x780}),
        ):
            for name, offset in offsets.items():
                yield _long(f"{scope}.{name}", base + offset, operands, usual="52")
    lane = Either(Registers("r", "49-56", 1, "68", keep="57"), Number("49-56", "!68 !67"))
    shuffled = _to(2), Registers("r", "41-48", 2), lane
    for scope, base in (("quad", 0x047), ("simd", 0x447)):
        for name, offset in (("", 0), (".up", 0x100), (".xor", 0x080), (".down", 0x180)):
            name = f"{scope}.shuffle{name}"
            yield _long(
                name, base + offset, shuffled, INFERRED, when="58-63=11", usual="66", hints="65-67"
            )
    fragments = [Registers("r", f"_ {at}-{at + 6}", 2) for at in (41, 49, 57)]
    operands = [_to(2), *fragments]
    yield _long("simd.mma", 0x0CF, operands, when="64-79=0x6210", hints="82-83 87")
    # One example of each is published, which does not show where the fixed registers lie.
    total, a, b = (Registers("r", f"_ {at}-{at + 6}", 4) for at in (24, 41, 49))
    operands = [result(total), a, b, fixed(Register("r", 12, 4))]
    yield _long("simd.mma", 0x2CF, operands, INFERRED, when="56-95=0x012443d409")
    yield _long("simd.mma", 0x2CF, [], NAME_ONLY)
    rotated = _to(2), fixed(Register("r", 0, 2)), Number("49-53")
    for name, opcode in (("simd.rotate.up", 0x647), ("simd.rotate.down", 0x6C7)):
        yield _long(name, opcode, rotated, INFERRED, when="40-48=0 54-63=0 64-95=0x2a214")
        yield _long(name, opcode, [], NAME_ONLY)


def _graphics() -> Iterator[Form]:
    texels = result(Registers("r", "_ 3-7", ("26-28", {6: 8, 0: 2, 1: 8, 3: 8, 5: 8, 7: 8})))
    gathered = {0: "", 6: "", **{2 * n + 1: c for n, c in enumerate("rgba")}}
    operands = [texels, option("gather", "26-28", gathered), Number("48-55", name="mode")]
    yield Form("tex", 14, "0-2=5 16-23=0x0c", operands, INFERRED, usual="15 29-31=5 96")
    yield _long("st.tex", 0x0D7, [], INFERRED)
    operands = [Registers("u", "24-31", 2), Number("37-40")]
    yield _long("st.vary", 0x657, operands, usual="46")
    yield _long("iter", 0x52F, [_to(2), Number("41-47")], when="56-71=0x1002")
    operands = [_to(2), Registers("r", "41-48", 2, keep="49")]
    for opcode in (0x537, 0x737):
        axis = Choice("9", {0: "x", 1: "y"})
        yield _long("deriv", opcode, [*operands, axis], INFERRED, when="50-63=0x1024")
    pixel, target = Registers("r", "24-31", 2), Number("41-47", name="target")
    yield _long("st.tile", 0x6E7, [pixel, target], when="48-62=0x4e01")
    operands = [result(pixel), target, slot("63-65")]
    yield _long("ld.tile", 0x667, operands, INFERRED, when="48-62=0x4e01")
    scope = [Number("24-39", name="scope")]
    yield _long("tile.acquire", 0x287, scope)
    yield _long("tile.release", 0x207, scope)
    yield _long("sample.mask", 0x457, [], INFERRED)
    to = result(Registers("r", "_ 24-30", ("90-91", {0: 4, 1: 2, 2: 2})))
    axes = [
        Registers("r", f"_ {at}-{at + 6}", 2, keep=str(at + 7), last=str(73 + n))
        for n, at in enumerate((41, 50, 59))
    ]
    operands = [to, *axes, Number("90-91", name="mode")]
    yield _long("cube.face", 0x117, operands, when="32-33=3", usual="68 70 72 77 81 84 87")
    yield _long("cube.face", 0x117, [], NAME_ONLY)
    layer = [_to(2), Registers("r", "41-48", 1)]
    yield _long("tex.layer", 0x517, layer, INFERRED, when="49-63=0 64-87=0x4c0f0")
    # The coefficient that it names lets a constant varying skip the multiply.
    factors = compact.source(9, 19, by_bit("8")), compact.source(25, 20, by_bit("24"))
    operands = [destination("50", "60", 54), *factors, Number("40-44")]
    yield Form("fmul.persp", 8, "0-2=1 16-18=7 32-33=0", operands, HARDWARE)


def _control() -> Iterator[Form]:
    lanes = compact.lane_condition("26-29"), compact.levels("24-25", range(4))
    yield _long("push", 0x50F, lanes)
    yield _long("else", 0x40F, lanes)
    yield _long("while", 0x48F, lanes)
    count = Number("24-39", role=Role.LEVELS)
    yield _long("break", 0x58F, [count, Number("40-47", name="loops")])
    yield _long("pop", 0x60F, [count])
    target = [Target("24-71")]
    yield _long("jmp.any", 0x00F, target)
    yield _long("jmp.none", 0x10F, target)
    yield _long("call", 0x08F, target)
    yield _long("ret", 0x28F, [])
    yield Form("end", 4, "0-15=0x0e", [], HARDWARE)
    yield Form("nop", 2, "0-15=6", [], HARDWARE)
    yield Form("wait", 2, "0-9=6", [waits("10-15")], HARDWARE)


def _compact() -> Iterator[Form]:
    yield from compact.floats(1, HARDWARE)
    yield from compact.floats(0, INFERRED)
    yield from compact.selects(HARDWARE)
    yield from compact.moves(HARDWARE)
    short = result(Registers("r", "_ 4-7", by_bit("3")))
    yield Form("mov", 2, "0-2=4 !15", [short, Number("8-14")], HARDWARE)
    staged = result(Registers("u", "18 4-7 22-23", by_bit("3")))
    yield Form("mov", 10, "0-2=4 15 16-17=3 !20 70", [staged, compact.CONSTANT], INFERRED)
    operands = [destination("18", "60"), compact.SPECIAL_REGISTER, slot("29-31")]
    bits = "0-2=4 15 16-17=1 !19 20"
    yield Form("get.sr", 8, bits, operands, HARDWARE, usual="24-27=6", hints="37-38 40")
    operands = [destination("18"), Number("8-14"), slot("29-31"), one_wait("45-47")]
    yield Form("get.state", 8, "0-2=4 15 16-17=1 19", operands, HARDWARE, hints="20 24-26")

    size = by_bit("17")
    compared = (
        first(51, by_bit("8"), "50", bf="87", abs="96", neg="65"),
        second(52, by_bit("24"), "50", bf="88", abs="97", neg="59"),
    )
    wait = waits("61-63 93-95")
    operands = [compact.flag_result("5-7"), compact.condition("48-50 34", "4"), *compared, wait]
    bits = "0-2=2 3 16-18=3 21-23=1 32-33=3"
    yield Form("cmp", 14, bits, operands, INFERRED, hints="81 101-102")
    operands = [
        *(destination("3", "60", 54, size, "82"), compact.condition("48-50 34"), *compared),
        *(third(41, size, "18"), third(73, size, "18"), compact.SELECTS_FLOATS, wait),
    ]
    for low in ("!3 17", "!17"):
        yield Form("sel", 14, f"0-2=2 {low} 16 32-33=3", operands, HARDWARE, hints="104")

    to, wait = destination("34", "44", 38, top="50"), waits("45-47 61-63")
    a, b = first(35, by_bit("8"), True), second(36, by_bit("24"), True)
    rows: list[tuple[int, str, list[Operand]]] = [
        *((table, name, [to, a, b]) for table, name in compact.BITWISE.items()),
        *((0b1010, "mov", [to, a]), (0b0101, "not", [to, a]), (0b0000, "mov", [to, ZERO])),
        *((0b1111, "not", [to, ZERO]), (0b0000, "mov", [compact.STATE_RESULT, ZERO])),
    ]
    for table, name, operands in rows:
        bits = f"0-2=3 17-18=3 32-33={table & 3} 43={table >> 2 & 1} 16={table >> 3}"
        if operands[0] is compact.STATE_RESULT:
            yield Form(name, 10, f"{bits} 37", [*operands, wait], INFERRED, hints="3 58-60")
        else:
            usual = "24" if b in operands else ""
            yield Form(
                name, 10, bits, [*operands, wait], HARDWARE, usual=usual, hints="58-60 69-70"
            )


ENCODING = Encoding(
    "apple9",
    "M3, M4, A17 Pro, A18",
    [
        *_compact(),
        *_integers(),
        *_float_functions(),
        *_packing(),
        *_memory(),
        *_across_lanes(),
        *_graphics(),
        *_control(),
    ],
    lengths.apple9,
)
