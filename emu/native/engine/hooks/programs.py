"""The small machine that runs probes, and the frames whose opening and closing runs them."""

from emu.instrument.args import WORD_MASK
from emu.jit import compiled, u64
from emu.jit.language.raw import Struct, address_of, call, peek, poke, view_at
from emu.jit.language.runtime import call_with_words, pending
from emu.native.engine.hooks.base import halt, register, uc_reg_write
from emu.native.engine.hooks.layout import MAX_ADDRESS, Frame, State

# A program is a list of operations. All operands but those in brackets are addresses of words.
END = 0
CALL = 1  # [Python function] [room for n words, then a byte each: 1 for a number] [n] n arguments
CALL_NATIVE = 2  # [entry] [room for MAX_NATIVE_WORDS] [n] n arguments
RECORD = 3  # buffer [limit] [n] n values [drain]
REGISTER = 4  # result [register]
UNLESS = 5  # condition [bytes to skip if it is 0]
ENTER = 6  # [routine] [routine whose own jumps do not count] [exit program]
# [instructions of the block that are still to come] [bytes to skip if it is not entered]
RESTART = 7  # [pc]
LOAD, ADD, SUB, AND, OR, XOR, SHL, SHR, EQ, NE, LT, LE = range(8, 20)  # result a b

MAX_NATIVE_WORDS = 12


class Operation(Struct):
    code: u64
    a: u64
    b: u64
    c: u64
    d: u64
    e: u64


@compiled(inline=False)
def run(state: State, at: u64) -> None:
    try:
        while True:
            operation = Operation.at(at)
            code = operation.code
            if code == END:
                return
            if code == RECORD:
                at += 40 + 8 * operation.c
                _record(state, operation, peek(at - 8))
            elif code == ENTER:
                entered = _enter(state, operation.a, operation.b, operation.c, operation.d)
                at += 48 if entered else 48 + operation.e
            elif code == REGISTER:
                poke(operation.a, register(state, operation.b))
                at += 24
            elif code == UNLESS:
                at += 24 if peek(operation.a) else 24 + operation.b
            elif code >= LOAD:
                poke(operation.a, _compute(state, code, peek(operation.b), peek(operation.c)))
                at += 32
            elif code <= CALL_NATIVE:
                at += 32 + 8 * operation.c
                _call(state, operation)
            else:
                uc_reg_write(state.uc, state.pc_register, at + 8)
                return
            at &= WORD_MASK
    except BaseException:
        halt(state)
        raise


@compiled(inline=True)
def _compute(state: State, code: u64, a: u64, b: u64) -> int:
    if code == LOAD:  # the low b bits of a word; unmapped memory holds zeros
        return peek(state.memory + (a if a < MAX_ADDRESS else 0)) & WORD_MASK >> (64 - b & 63)
    if code in (ADD, SUB):
        return a + b if code == ADD else a - b
    if code in (AND, OR, XOR):
        return a & b if code == AND else a | b if code == OR else a ^ b
    if code in (SHL, SHR):
        return a << (b & 63) if code == SHL else a >> (b & 63)
    return int(a == b if code == EQ else a != b if code == NE else a < b if code == LT else a <= b)


@compiled(inline=True)
def _gather(operation: Operation, row: u64) -> None:
    for n in range(operation.c):
        poke(row + 8 * n, peek(peek(address_of(operation) + 32 + 8 * n)))


@compiled(inline=True)
def _call(state: State, operation: Operation) -> None:
    if state.halted:
        pending()
    at = operation.b
    _gather(operation, at)
    if operation.code == CALL:
        call_with_words(operation.a, at, operation.c, at + 8 * operation.c, False)
    else:
        w = view_at(at, 8 * MAX_NATIVE_WORDS).cast("Q")
        call(operation.a, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11])


@compiled(inline=True)
def _record(state: State, operation: Operation, drain: u64) -> None:
    """The buffer's first word is the number of words in use, and the rows follow."""
    used = peek(operation.a)
    _gather(operation, operation.a + 8 + 8 * used)
    poke(operation.a, used + operation.c)
    if used + operation.c >= operation.b:
        if state.halted:
            pending()
        call_with_words(drain, 0, 0, 0, False)


@compiled(inline=True)
def _enter(state: State, routine: u64, itself: u64, on_exit: u64, ahead: u64) -> bool:
    """Control is at a routine's first instruction. One that a jump reached nests in the routine
    that jumped, and both close at the return; a cycle of such jumps closes the earlier round."""
    if state.came_from == itself or state.top == state.last_frame:
        return False
    frame, sp = state.top, min(state.top.caller_sp, WORD_MASK - 1)
    while frame.open_routine and frame.open_routine != routine:
        frame = outer(frame)
    while frame.open_routine and address_of(state.top) >= address_of(frame):
        close_frame(state, ahead)
    push(state, sp, WORD_MASK, 0, routine, on_exit)
    state.clock = state.granted - state.fuel - ahead
    return True


@compiled(inline=True)
def outer(frame: Frame) -> Frame:
    return Frame.at(address_of(frame) - Frame.SIZE)


@compiled(inline=True)
def push(state: State, sp: u64, return_pc: u64, call_pc: u64, routine: u64, on_exit: u64) -> None:
    if state.top != state.last_frame:
        frame = state.top = Frame.at(address_of(state.top) + Frame.SIZE)
        frame.caller_sp, frame.return_pc, frame.call_pc = sp, return_pc, call_pc
        frame.open_routine, frame.on_exit = routine, on_exit


@compiled(inline=True)
def close_frame(state: State, ahead: u64) -> None:
    """`ahead` is how many of the instructions that are paid for have not begun."""
    frame = state.top
    program, frame.on_exit = frame.on_exit, 0
    try:
        if program:
            state.clock = state.granted - state.fuel - ahead
            run(state, program)
    except BaseException:
        state.top = outer(frame)
        raise
    state.top = outer(frame)


@compiled(inline=True)
def unwind(state: State, live: u64) -> None:
    """Close the frames whose caller_sp is below `live`. The outermost one's never is."""
    while state.top.caller_sp < live:
        close_frame(state, 0)
