"""Putting borrowed instructions into the code that unicorn makes.

Unicorn has no hook that replaces an instruction, so two of its calls to itself are led through
here. Its translator is shown an `rdpmc` of the same length, which becomes one call of a helper,
and that call is then pointed at the loan. Blocks, hooks and faults stay as they were. A CPU that
has no Splicer, such as one of the user's own, is left alone.
"""

# mypy: disable-error-code="empty-body"

from functools import cache

from emu.jit import compiled, u32, u64
from emu.jit.language.raw import Struct, address_of, call, call_c, external, peek, poke
from emu.jit.units import entry
from emu.native.arch.cpu import library
from emu.native.arch.isa import LONGEST_INSTRUCTION
from emu.native.arch.translator import (
    CALL,
    CPU,
    ENV,
    LOAD,
    STORE,
    TCG,
    Op,
    before,
    last_op,
    redirect,
)
from emu.native.arch.x86_64.borrowing.layout import (
    PAGE,
    PROTECTION_FAULT,
    SPLICER,
    raise_exception_ra_x86_64,
)

# Places in unicorn's structures, and its numbers.
_CLASS, _ON_MISALIGNED, _NEXT_PC, _FLAGS_RULE, _TRANSLATE = 0x81B0, 0x18, 16, 116, 32
_ALIGN_16 = 0x400

_PREFIXES = (0xF0, 0xF2, 0xF3, 0x26, 0x2E, 0x36, 0x3E, 0x64, 0x65, 0x66, 0x67)
_LOCK, _PADDING, _ESCAPE, _RDPMC = 0xF0, 0x2E, 0x0F, 0x33


class Splicer(Struct):
    asker: u64  # a hook that has Python look at `code`, and its closure
    closure: u64
    steps: u64  # room for a copy of the translator's table of functions
    translate: u64  # the one of those that is replaced
    uc: u64
    start: u64  # of the instruction that is being translated
    code: u64
    known: u64  # bytes of it
    length: u64  # this and the rest are Python's answer; past `known` if that was too few
    function: u64
    touches_flags: u64
    is_aligned: u64


@external(library)
def translator_loop_x86_64(steps: u64, context: u64, cpu: u64, block: u64, most: u32) -> None: ...
@external(library)
def cpu_ldub_code_x86_64(env: u64, address: u64) -> u32: ...


def attach(uc: int) -> int:
    """Prepare a CPU, and give its `env`."""
    _redirect()
    cpu = peek(uc + CPU)
    poke(peek(cpu + _CLASS) + _ON_MISALIGNED, entry(_on_misaligned))
    return peek(cpu + ENV)


@cache
def _redirect() -> None:
    redirect(cpu_ldub_code_x86_64.address, entry(_fetch))  # type: ignore[attr-defined]
    redirect(translator_loop_x86_64.address, entry(_translate_block))  # type: ignore[attr-defined]


@compiled
def _on_misaligned(cpu: u64, address: u64, access: u32, tlb: u32, return_address: u64) -> None:
    raise_exception_ra_x86_64(peek(cpu + ENV), PROTECTION_FAULT, return_address)


@compiled
def _translate_block(steps: u64, context: u64, cpu: u64, block: u64, most: u32) -> None:
    splicer = Splicer.at(peek(peek(cpu + ENV) + SPLICER))
    if splicer is not None:
        if not splicer.translate:
            splicer.translate = peek(steps + _TRANSLATE)
            for at in range(0, 56, 8):
                if at != _TRANSLATE:
                    poke(splicer.steps + at, peek(steps + at))
        steps = splicer.steps
    translator_loop_x86_64(steps, context, cpu, block, most)


def new_steps() -> bytearray:
    steps = bytearray(56)
    poke(address_of(steps) + _TRANSLATE, entry(_translate_instruction))
    return steps


@compiled
def _translate_instruction(context: u64, cpu: u64) -> None:
    splicer = Splicer.at(peek(peek(cpu + ENV) + SPLICER))
    tcg = peek(splicer.uc + TCG)
    op = last_op(tcg)
    splicer.start, splicer.function, splicer.is_aligned = peek(context + _NEXT_PC), 0, 0
    call_c(splicer.translate, context, cpu)
    if splicer.function:
        op = last_op(tcg)
        while op.code != CALL:
            op = before(op)
        op.second, splicer.function = splicer.function, 0
        if splicer.touches_flags:
            poke(context + _FLAGS_RULE, 0, 4)  # it is known only at run time
    elif splicer.is_aligned:
        while op is not None and op.code not in (LOAD, STORE):
            op = Op.at(op.following)
        if op is not None:
            op.third |= _ALIGN_16


@compiled
def _fetch(env: u64, address: u64) -> u64:
    splicer = Splicer.at(peek(env + SPLICER))
    if splicer is not None:
        if address == splicer.start and _is_candidate(env, address):
            _ask(env, splicer, min(LONGEST_INSTRUCTION, PAGE - (address & PAGE - 1)))
            if splicer.length > splicer.known:
                _ask(env, splicer, LONGEST_INSTRUCTION)
        if splicer.function:
            left = splicer.start + splicer.length - address
            return _RDPMC if left == 1 else _ESCAPE if left == 2 else _PADDING
    return cpu_ldub_code_x86_64(env, address)


@compiled(inline=True)
def _is_candidate(env: u64, address: u64) -> bool:
    """VEX, x87, `cmpxchg`, `lock neg`, a prefixed `lahf`, and the opcodes for vectors."""
    is_locked = False
    for n in range(LONGEST_INSTRUCTION - 2):
        byte = cpu_ldub_code_x86_64(env, address + n)
        if byte == _ESCAPE:
            byte = cpu_ldub_code_x86_64(env, address + n + 1)
            if byte in (0x12, 0x14, 0x15, 0x16, 0x38, 0x3A, 0xAE, 0xB1, 0xC7):
                return True
            return byte >> 3 == 5 or 0xC2 <= byte <= 0xC6 or 0x51 <= byte < 0x80 or byte >= 0xD0
        if byte not in _PREFIXES and byte >> 4 != 4:
            if byte in (0xF6, 0xF7):
                return is_locked
            return byte in (0xC4, 0xC5) or byte >> 3 == 0x1B or (n > 0 and byte in (0x9E, 0x9F))
        is_locked = is_locked or byte == _LOCK
    return False


@compiled(inline=False)
def _ask(env: u64, splicer: Splicer, size: u64) -> None:
    for n in range(size):
        poke(splicer.code + n, cpu_ldub_code_x86_64(env, splicer.start + n), 1)
    splicer.known = size
    call(splicer.asker, splicer.uc, splicer.closure)
