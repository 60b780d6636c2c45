"""Which instructions are borrowed."""

import re
from functools import cache
from typing import Any

import iced_x86 as iced
from iced_x86 import Code, CpuidFeature, RegisterExt

from emu.native.arch.x86_64.borrowing.host import FEATURES

_VEX = {getattr(CpuidFeature, name.upper()) for name in FEATURES}
_X87 = {CpuidFeature.FPU, CpuidFeature.FPU287, CpuidFeature.FPU387}
_EXCHANGES = (Code.CMPXCHG_RM32_R32, Code.CMPXCHG8B_M64, Code.CMPXCHG16B_M128)
_FLOATING = re.compile(
    r"V?((H?ADD|H?SUB|ADDSUB|MUL|DIV|MIN|MAX|R?SQRT|RCP|CMP|ROUND|DP|U?COMI)[PS][SD]$|CVT)|VFN?M"
)
_OTHERS = re.compile(r"PH(ADD|SUB)|PCMP[EI]STR|LDMXCSR|[LS]AHF|NEG")
_MMX = re.compile(r"(?!MASKMOV).*_MM(_|M|$)")
_LEFT_TO_UNICORN = ("FNSTCW", "FNSTSW")
_EVERYDAY_X87 = re.compile(r"FI?(LD[1Z]?|STT?P?|(ADD|MUL|SUBR?|DIVR?)P?)|F(XCH|CHS|ABS)")
_SCALAR = (
    r"V?(ADD|SUB|MUL|DIV|MIN|MAX|(?P<compares>U?COMI|CMP)|(?P<fused>FN?M(ADD|SUB)\d+)"
    r"|(?P<unary>SQRT|CVT(?P<of>S[SDI])2))(?P<to>S[SD])"
)
_SIZES = {"SS": 4, "SD": 8}
_ALIGNED = re.compile(r"VMOV(AP|DQA|NT)")
_UNALIGNED = re.compile(r"V|MOVUP|MOVDQU|LDDQU|PCMP[EI]STR|MASKMOV")


def name_of(ins: iced.Instruction) -> str:
    return _names(iced.Mnemonic)[ins.mnemonic]


def is_borrowed(ins: iced.Instruction) -> bool:
    """The same for all with one of iced's codes. Of `neg` and `lahf`, only prefixed ones ask."""
    name = name_of(ins)
    if ins.encoding != iced.EncodingKind.LEGACY:
        is_vex = ins.encoding == iced.EncodingKind.VEX and name != "VMASKMOVDQU"
        return is_vex and _VEX.issuperset(ins.cpuid_features())
    if is_x87(ins):
        return name not in _LEFT_TO_UNICORN
    return ins.code in _EXCHANGES or uses_mxcsr(ins) or is_mmx(ins) or bool(_OTHERS.match(name))


def is_x87(ins: iced.Instruction) -> bool:
    return not _X87.isdisjoint(ins.cpuid_features())


def x87_reach(ins: iced.Instruction) -> tuple[int, int] | None:
    """How many registers an everyday x87 instruction uses: st0, and then the one that it names,
    whose number is given too. It sets no condition but C1."""
    if not _EVERYDAY_X87.fullmatch(name_of(ins)):
        return None
    registers = map(ins.op_register, range(ins.op_count))
    named = [RegisterExt.number(r) for r in registers if RegisterExt.is_st(r)]
    if named == [0, 0]:  # it may write the register that it pops
        return None
    if any(named):
        return 2, max(named)
    return int(bool(named) or ins.fpu_stack_increment_info().increment >= 0), 1


def is_mmx(ins: iced.Instruction) -> bool:
    return bool(_MMX.match(_names(Code)[ins.code])) or ins.code == Code.EMMS


def uses_mxcsr(ins: iced.Instruction) -> bool:
    return bool(_FLOATING.match(name_of(ins))) and not ins.is_string_instruction


def scalar_sizes(ins: iced.Instruction) -> list[tuple[int, int, bool]]:
    """For everyday arithmetic on one floating-point number: each operand that is such a number,
    its size, and whether it is the result."""
    if not (match := re.fullmatch(_SCALAR, name_of(ins))):
        return []
    size, last = _SIZES[match["to"]], ins.op_count - 1
    result = [] if match["compares"] else [(0, size, True)]
    if match["of"] == "SI":
        return result
    count = 1 if match["unary"] else 3 if match["fused"] else 2
    given = _SIZES.get(match["of"], size)
    return result + [(last - (match["compares"] == "CMP") - n, given, False) for n in range(count)]


def alignment(ins: iced.Instruction) -> int:
    """What the address of its operand in memory must be a multiple of."""
    size, name = iced.MemorySizeExt.size(ins.memory_size), name_of(ins)
    return size if _ALIGNED.match(name) or (size == 16 and not _UNALIGNED.match(name)) else 1


@cache
def _names(namespace: Any) -> dict[Any, str]:
    names = [*filter(str.isupper, vars(namespace))]
    return dict(zip(map(vars(namespace).get, names), names, strict=True))
