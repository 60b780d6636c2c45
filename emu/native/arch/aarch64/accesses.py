"""The memory that an AArch64 instruction touches, by its encoding class.

A pair or a list of registers is one access.
"""

from emu.instrument.args import Arg, Expression
from emu.native.arch.isa import Access, Value, plus, shifted, sign_extended

_ZERO_BLOCK, _ZERO_BLOCK_BYTES = 0xD50B7420, 64  # dc zva
_LIST_LENGTHS = {0: 4, 2: 4, 4: 3, 6: 3, 7: 1, 8: 2, 10: 2}
_POST_INDEXED = 1


def field(word: int, first: int, width: int) -> int:
    return word >> first & (1 << width) - 1


def signed_field(word: int, first: int, width: int) -> int:
    sign = 1 << width - 1
    return (field(word, first, width) ^ sign) - sign


def general(number: int) -> Expression:
    """A register where 31 means zero."""
    return Arg.reg(f"x{number}") if number < 31 else Arg.reg("sp") & 0


def accesses(word: int, pc: int) -> list[Access]:
    if word & ~31 == _ZERO_BLOCK:
        return [Access(general(word & 31) & -_ZERO_BLOCK_BYTES, _ZERO_BLOCK_BYTES, True)]
    if word & 0x0A000000 != 0x08000000:
        return []
    number = field(word, 5, 5)
    base = Arg.reg("sp" if number == 31 else f"x{number}")
    size, is_vector, loads = word >> 30, field(word, 26, 1), field(word, 22, 1)
    if word & 0xBE000000 == 0x0C000000:
        return [Access(base, _structure_bytes(word), not loads)]
    if word & 0x3F000000 == 0x08000000:
        return _exclusive(word, base)
    if word & 0x3B000000 == 0x18000000:  # a literal; size 3 is a prefetch
        width = 4 << (size if is_vector else size & 1)
        return [Access(plus(pc, 4 * signed_field(word, 5, 19)), width, False)] if size < 3 else []
    if word & 0x3F200C00 == 0x19000000:  # ldapur and stlur
        return [Access(plus(base, signed_field(word, 12, 9)), 1 << size, not field(word, 22, 2))]
    if word & 0x3A000000 == 0x28000000:  # a pair
        width = 4 << (size if is_vector else size >> 1)
        offset = 0 if field(word, 23, 2) == _POST_INDEXED else signed_field(word, 15, 7) * width
        return [Access(plus(base, offset), 2 * width, not loads)]
    return _single(word, base) if word & 0x3A000000 == 0x38000000 else []


def _exchange(address: Value, size: int) -> list[Access]:
    return [Access(address, size, False), Access(address, size, True)]


def _structure_bytes(word: int) -> int:
    if not field(word, 24, 1):
        return _LIST_LENGTHS.get(field(word, 12, 4), 1) * (8 << field(word, 30, 1))
    scale = field(word, 14, 2)
    if scale >= 2:
        scale = field(word, 10, 2) if scale == 3 else 2 + field(word, 10, 1)
    return (field(word, 13, 1) << 1 | field(word, 21, 1)) + 1 << scale


def _exclusive(word: int, base: Expression) -> list[Access]:
    size, ordered, paired = word >> 30, field(word, 23, 1), field(word, 21, 1)
    if paired and (ordered or size < 2):  # cas, and casp
        return _exchange(base, (1 if ordered else 8) << size)
    return [Access(base, 1 << size + paired, not field(word, 22, 1))]


def _single(word: int, base: Expression) -> list[Access]:
    scale, is_vector, operation = word >> 30, field(word, 26, 1), field(word, 22, 2)
    mode = field(word, 10, 2)
    prefetches = not is_vector and scale == 3 and operation == 2
    if is_vector:
        scale, operation = scale + 4 * (operation >> 1), operation & 1
    address: Value
    if field(word, 24, 1):
        address = plus(base, field(word, 10, 12) << scale)
    elif not field(word, 21, 1):
        address = plus(base, 0 if mode == _POST_INDEXED else signed_field(word, 12, 9))
    elif mode == 2:
        address = base + shifted(_index(word), scale * field(word, 12, 1))
    elif mode == 0:  # the atomics, and ldapr
        return _exchange(base, 1 << scale)[: 1 if field(word, 12, 4) == 12 else 2]
    else:  # ldraa and ldrab
        return [Access(plus(base, 8 * (field(word, 12, 9) - 512 * field(word, 22, 1))), 8, False)]
    return [] if prefetches else [Access(address, 1 << scale, operation == 0)]


def _index(word: int) -> Expression:
    index = general(field(word, 16, 5))
    if field(word, 13, 1):
        return index
    return sign_extended(index, 32) if field(word, 15, 1) else index & 0xFFFFFFFF
