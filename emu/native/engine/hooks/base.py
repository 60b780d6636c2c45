"""The hooks' ways to Python, to registers and to guest memory, and the hooks that only ask."""

# mypy: disable-error-code="empty-body"

from emu.jit import compiled, i32, u32, u64
from emu.jit.language.raw import Struct, address_of, external, peek, poke
from emu.jit.language.runtime import call_with_words, pending
from emu.native.arch.cpu import FETCHING, READING, WRITING, library
from emu.native.engine.hooks.layout import (
    CHUNK,
    CHUNK_BITS,
    EXECUTE,
    GUARDED,
    MAX_ADDRESS,
    MAX_TOUCHED_BYTES,
    PAGE,
    PAGE_BITS,
    READ,
    VETTED,
    WRITE,
    State,
)

# After each page's byte, by this much, comes its mark. Only memory with checkpoints has any but 0.
MARKS = MAX_TOUCHED_BYTES >> PAGE_BITS
WRITTEN, UNWRITTEN, STALE = range(3)

_TWO_NUMBERS = b"\1\1"
_TIMERS = 14


@external(library)
def uc_reg_read(uc: u64, register: i32, value: u64) -> i32: ...
@external(library)
def uc_reg_write(uc: u64, register: i32, value: u64) -> i32: ...
@external(library)
def uc_emu_stop(uc: u64) -> i32: ...


class Closure(Struct):
    state: State
    function: u64


class TlbEntry(Struct):
    page: u64
    permissions: u32


class SystemRegister(Struct):
    crn: u32
    crm: u32
    op0: u32
    op1: u32
    op2: u32


@compiled
def halt(state: State) -> None:
    """An exception stays pending while unicorn winds down, and comes out of `Cpu.start`."""
    state.halted = 1
    state.granted, state.fuel = state.granted - state.fuel, 0  # so that no other block begins
    uc_emu_stop(state.uc)


@compiled(inline=False)
def ask(state: State, function: u64, first: u64, second: u64) -> u64:
    """Call a Python function that takes two numbers and gives one."""
    words = address_of(bytearray(16))
    poke(words, first)
    poke(words + 8, second)
    try:
        if state.halted:
            pending()
        return call_with_words(function, words, 2, address_of(_TWO_NUMBERS), True)
    except BaseException:
        halt(state)
        raise


@compiled(inline=True)
def register(state: State, number: u64) -> u64:
    value = address_of(bytearray(16))  # room for the widest that a probe can name
    uc_reg_read(state.uc, number, value)
    return peek(value)


@compiled(inline=True)
def place(state: State, address: u64) -> u64:
    """Where a guest's address lies in the host's buffer."""
    if address >= MAX_ADDRESS:
        return 0
    slot = peek(state.directory + 2 * (address >> CHUNK_BITS), 2)
    page = (slot << CHUNK_BITS | address & CHUNK - 1) >> PAGE_BITS
    if not slot or peek(state.pages + MARKS + page, 1) == STALE:
        slot = ask(state, state.give_slot, address, 0)
    return slot << CHUNK_BITS | address & CHUNK - 1


@compiled(inline=True)
def load_word(state: State, address: u64) -> u64:
    """Unmapped memory holds zeros."""
    address &= state.address_mask
    if address & PAGE - 1 <= PAGE - 8:
        return peek(state.memory + place(state, address))
    word = 0
    for n in range(8):
        word |= peek(state.memory + place(state, address + n), 1) << 8 * n
    return word


@compiled
def on_instruction(uc: u64, closure: Closure) -> u64:
    return ask(closure.state, closure.function, 0, 0)


@compiled
def on_interrupt(uc: u64, number: u32, closure: Closure) -> None:
    ask(closure.state, closure.function, number, 0)


@compiled
def on_timer(uc: u64, destination: u32, source: SystemRegister, closure: Closure) -> u64:
    """AArch64's `mrs`. Unicorn answers for the timers' frequency, and for all other registers."""
    if source.crn == _TIMERS and source.op2:
        return ask(closure.state, closure.function, destination, 0)
    return 0


@compiled
def on_tlb_fill(uc: u64, page: u64, access: u32, entry: TlbEntry, state: State) -> bool:
    """A page becomes executable when code is first fetched from it, if Python then vets it."""
    found = place(state, page if access == FETCHING else page & state.address_mask)
    at = state.pages + (found >> PAGE_BITS)
    if access == FETCHING and peek(at, 1) & (EXECUTE | VETTED) == EXECUTE:
        ask(state, state.vet_page, page, 0)
    if access == WRITING and peek(at, 1) & GUARDED:
        ask(state, state.unguard, page & state.address_mask, 0)
    if access == WRITING and peek(at + MARKS, 1) == UNWRITTEN:
        poke(at + MARKS, WRITTEN, 1)
    bits = peek(at, 1)
    may_write = not bits & GUARDED and peek(at + MARKS, 1) == WRITTEN
    permissions = bits & (READ | (WRITE if may_write else 0) | (EXECUTE if bits & VETTED else 0))
    if permissions >> (access - READING & 3) & 1:
        entry.page, entry.permissions = found, permissions
        return True
    if not state.refused_access:  # unicorn fetches again as it tidies up after a fault
        state.refused_page, state.refused_access = page, access
    return False
