"""Copying what a borrowed instruction needs between the guest and its stub.

A fault leaves by unicorn's own `longjmp`, before anything has changed.
"""

from emu.instrument.args import WORD_MASK
from emu.jit import compiled, i64, u64
from emu.jit.language.raw import Struct, call_c, peek, poke, view_at
from emu.native.arch.x86_64.borrowing.layout import (
    EXCEPTIONS,
    FLAGS,
    FLAGS_RULE,
    OPERAND,
    PAGE,
    PLAIN_FLAGS,
    PROTECTION_FAULT,
    STATUS_FLAGS,
    UPPER_HALVES,
    X87_CONTROL,
    X87_EMPTY,
    X87_FAULT,
    X87_IMAGE,
    X87_REGISTERS,
    X87_STATUS,
    X87_TOP,
    XMM,
    XMM_STRIDE,
    cpu_cc_compute_all_x86_64,
    probe_access_x86_64,
    raise_exception_ra_x86_64,
)

WRITES, NEEDS_FLAGS, USES_X87, WAITS, MASKED, GATHERS = (1 << n for n in range(6))
_TLB = 1  # the one that unicorn's own accesses use
_TOP_BITS, _PENDING_BITS, _C1 = 0x3800, 0x8080, 0x200


class Plan(Struct):
    stub: u64
    short_stub: u64  # for an everyday x87 instruction, with the next three
    depth: u64
    other: u64  # the register that is st1 to it
    popped: i64
    kind: u64
    size: u64  # of the operand in memory, or 0
    misalignment: u64  # bits that its address must not have
    segment: u64  # this and the next two are places in `env`
    base: u64
    indexer: u64  # for a gather, a vector register's number
    scale: u64
    displacement: u64
    address_mask: u64
    element: u64  # this and the rest are for MASKED and GATHERS: a size,
    index_size: u64
    mask: u64  # and two vector registers
    destination: u64


@compiled
def perform(env: u64, plan: Plan) -> None:
    """Most only read or write an operand that lies in one page."""
    if plan.kind <= WRITES:
        address, size, is_write = _checked_address(env, plan), plan.size, plan.kind
        if (address & PAGE - 1) + size <= PAGE:
            guest = probe_access_x86_64(env, address, size, is_write, _TLB, 0)
            _copy(_operand(env), guest, size)
            call_c(plan.stub, env, _operand(env))
            if is_write:
                _copy(guest, _operand(env), size)
            return
    _perform_any(env, plan)


@compiled(inline=False)
def _perform_any(env: u64, plan: Plan) -> None:
    kind, operand = plan.kind, _operand(env)
    if kind & GATHERS:
        _gather(env, plan)
        return
    is_short = plan.short_stub != 0 and _pack_top(env, plan)
    if kind & USES_X87 and not is_short:
        _pack_x87(env, kind & WAITS != 0)
    address = _checked_address(env, plan)
    if kind & WRITES:
        _each_part(env, plan, address, True, False)
    _each_part(env, plan, address, False, True)
    if kind & NEEDS_FLAGS:
        poke(env + FLAGS, cpu_cc_compute_all_x86_64(env, peek(env + FLAGS_RULE, 4)) & STATUS_FLAGS)
        poke(env + FLAGS_RULE, PLAIN_FLAGS, 4)
    if is_short:
        call_c(plan.short_stub, env, operand)
        if peek(env + X87_IMAGE + 10, 2) & ~peek(env + X87_STATUS, 2) & EXCEPTIONS:
            is_short = False  # the new flag may be the host's own
            _pack_x87(env, False)
    if is_short:
        _unpack_top(env, plan)
    else:
        call_c(plan.stub, env, operand)
        if kind & USES_X87:
            _unpack_x87(env)
    if kind & WRITES:
        _each_part(env, plan, address, True, True)


@compiled(inline=True)
def _operand(env: u64) -> u64:
    return env + OPERAND + 31 & -32


@compiled(inline=True)
def _address(env: u64, plan: Plan, index: u64) -> u64:
    offset = peek(env + plan.base) + (index << (plan.scale & 3)) + plan.displacement
    return peek(env + plan.segment) + (offset & plan.address_mask) & WORD_MASK


@compiled(inline=True)
def _checked_address(env: u64, plan: Plan) -> u64:
    address = _address(env, plan, peek(env + plan.indexer))
    if address & plan.misalignment:
        raise_exception_ra_x86_64(env, PROTECTION_FAULT, 0)
    return address


@compiled(inline=True)
def _each_part(env: u64, plan: Plan, address: u64, is_write: bool, moves: bool) -> None:
    """Move the parts of the operand that it touches, or only see that they can be."""
    size, at = plan.element if plan.kind & MASKED else plan.size, 0
    while at < plan.size:
        if not plan.kind & MASKED or _is_chosen(env, plan, at):
            start = address + at & WORD_MASK
            if moves:
                _move(env, start, _operand(env) + at, size, is_write)
            else:
                probe_access_x86_64(env, start, 0, is_write, _TLB, 0)
                probe_access_x86_64(env, start + size - 1 & WORD_MASK, 0, is_write, _TLB, 0)
        at += size


@compiled(inline=True)
def _move(env: u64, address: u64, copy: u64, size: u64, is_write: bool) -> None:
    while size:
        part = min(size, PAGE - (address & PAGE - 1))
        guest = probe_access_x86_64(env, address, part, is_write, _TLB, 0)
        _copy(guest if is_write else copy, copy if is_write else guest, part)
        address, copy, size = address + part & WORD_MASK, copy + part, size - part


@compiled(inline=True)
def _copy(target: u64, source: u64, size: u64) -> None:
    if size == 8:
        poke(target, peek(source))
    elif size == 4:
        poke(target, peek(source, 4), 4)
    else:
        view_at(target, size)[:] = view_at(source, size)


@compiled(inline=True)
def _lane(env: u64, register: u64, byte: u64) -> u64:
    if byte < 16:
        return env + XMM + XMM_STRIDE * register + byte
    return env + UPPER_HALVES + 16 * register + byte - 16


@compiled(inline=True)
def _is_chosen(env: u64, plan: Plan, byte: u64) -> bool:
    return peek(_lane(env, plan.mask, byte + plan.element - 1), 1) >= 0x80


@compiled(inline=False)
def _gather(env: u64, plan: Plan) -> None:
    """It only copies operands in, so it needs no stub."""
    for n in range(plan.size // plan.element):
        if _is_chosen(env, plan, n * plan.element):
            at = _lane(env, plan.indexer, n * plan.index_size)
            index = peek(at) if plan.index_size == 8 else (peek(at, 4) ^ 1 << 31) - (1 << 31)
            copy = _operand(env) + n * plan.element
            _move(env, _address(env, plan, index & WORD_MASK), copy, plan.element, False)
    for byte in range(0, 32, 4):
        if byte >= plan.size:
            poke(_lane(env, plan.destination, byte), 0, 4)
        elif _is_chosen(env, plan, byte & -plan.element):
            poke(_lane(env, plan.destination, byte), peek(_operand(env) + byte, 4), 4)
        poke(_lane(env, plan.mask, byte), 0, 4)


@compiled(inline=True)
def _copy_extended(target: u64, source: u64) -> None:
    poke(target, peek(source))
    poke(target + 8, peek(source + 8, 2), 2)


@compiled(inline=True)
def _pack_top(env: u64, plan: Plan) -> bool:
    """Only the registers that it reaches, which is far quicker, if no exception can stop it."""
    top = peek(env + X87_TOP, 4)
    if plan.popped < 0 and not peek(env + X87_EMPTY + (top - 1 & 7), 1):
        return False
    for n in range(plan.depth):
        register = top + n * plan.other & 7
        if peek(env + X87_EMPTY + register, 1):
            return False
        _copy_extended(env + X87_IMAGE + 16 * n, env + X87_REGISTERS + 16 * register)
    return peek(env + X87_CONTROL, 2) & EXCEPTIONS == EXCEPTIONS


@compiled(inline=True)
def _unpack_top(env: u64, plan: Plan) -> None:
    old = peek(env + X87_TOP, 4) & 7
    top = old + plan.popped & 7
    poke(env + X87_TOP, top, 4)
    if plan.popped:
        poke(env + X87_EMPTY + (old if plan.popped > 0 else top), int(plan.popped > 0), 1)
    for n in range(plan.depth - plan.popped):
        register = old + plan.other if n + plan.popped == 1 else top + n
        _copy_extended(env + X87_REGISTERS + 16 * (register & 7), env + X87_IMAGE + 16 * n)
    kept = peek(env + X87_STATUS, 2) & ~(_C1 | _PENDING_BITS)
    poke(env + X87_STATUS, kept | peek(env + X87_IMAGE + 10, 2) & _C1, 2)


@compiled(inline=True)
def _pack_x87(env: u64, waits: bool) -> None:
    """As `frstor` takes it. The host must never be the one to meet a pending exception."""
    image, top = env + X87_IMAGE, peek(env + X87_TOP, 4) & 7
    control, status = peek(env + X87_CONTROL, 2), peek(env + X87_STATUS, 2)
    status = status & ~(_TOP_BITS | _PENDING_BITS) | top << 11
    if status & ~control & EXCEPTIONS:
        if waits:
            raise_exception_ra_x86_64(env, X87_FAULT, 0)
        status |= _PENDING_BITS
    tags = 0
    for n in range(8):
        tags |= 3 * (peek(env + X87_EMPTY + n, 1) & 1) << 2 * n
        _copy_extended(image + 28 + 10 * n, env + X87_REGISTERS + 16 * (top + n & 7))
    poke(image, control | status << 32)
    poke(image + 8, tags)
    poke(image + 16, 0)  # the latest instruction's addresses, which would be the host's
    poke(image + 24, 0, 4)


@compiled(inline=True)
def _unpack_x87(env: u64) -> None:
    image = env + X87_IMAGE
    status, tags = peek(image + 4, 2), peek(image + 8, 2)
    top = status >> 11 & 7
    poke(env + X87_TOP, top, 4)
    poke(env + X87_STATUS, status & ~_TOP_BITS, 2)
    poke(env + X87_CONTROL, peek(image, 2), 2)
    for n in range(8):
        poke(env + X87_EMPTY + n, int(tags >> 2 * n & 3 == 3), 1)
        _copy_extended(env + X87_REGISTERS + 16 * (top + n & 7), image + 28 + 10 * n)
    poke(image + 12, 0)
    poke(image + 20, 0)
