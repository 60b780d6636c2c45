"""The small machine that runs probes, and the frames whose opening and closing runs them."""

from emu.instrument.args import WORD_MASK
from emu.instrument.storage import SPARE_WORDS
from emu.jit import compiled, u64
from emu.jit.language.raw import Struct, address_of, call, peek, poke, rarely, view_at
from emu.jit.language.runtime import call_with_words, pending
from emu.native.engine.hooks.base import halt, load_word, register, uc_reg_write
from emu.native.engine.hooks.layout import Frame, State

# A program is a list of operations. All operands but those in brackets are addresses of words.
END = 0
CALL = 1  # [Python function] [room for n words, then a byte each: 1 for a number] [n] n arguments
CALL_NATIVE = 2  # [entry] [room for MAX_NATIVE_WORDS] [n] n arguments
RECORD = 3  # buffer [limit] [n] [drain] n values
REGISTER = 4  # result [register]
UNLESS = 5  # condition [bytes to skip if it is 0]
ENTER = 6  # [routine] [routine whose own jumps do not count] [exit program]
# [instructions of the block that are still to come] [bytes to skip if it is not entered]
RESTART = 7  # [pc]
LOAD, ADD, SUB, AND, OR, XOR, SHL, SHR, EQ, NE, LT, LE = range(8, 20)  # result a b
# The commonest programs start with one of these, and need no `run`.
JOT = 20  # a lone RECORD, with 4 values whatever n is
ENTER_AND_JOT = 21  # an ENTER, and then that

MAX_NATIVE_WORDS = 12
JOT_WORDS = 1 + SPARE_WORDS
VALUES_AT = 40  # in a RECORD


class Operation(Struct):
    code: u64
    a: u64
    b: u64
    c: u64
    d: u64
    e: u64


@compiled(inline=True)
def run(state: State, at: u64) -> None:
    operation = Operation.at(at)
    if operation.code == JOT:
        _jot(state, operation)
    elif operation.code == ENTER_AND_JOT:
        _enter_and_jot(state, operation)
    else:
        _interpret(state, at)


@compiled(inline=False)
def _interpret(state: State, at: u64) -> None:
    try:
        while True:
            operation = Operation.at(at)
            code = operation.code
            if code == END:
                return
            if code == RECORD:
                at += VALUES_AT + 8 * operation.c
                _record(state, operation, operation.c)
            elif code == ENTER:
                at += 48 if _enter(state, operation) else 48 + operation.e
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
    if code == LOAD:  # the low b bits of a word
        return load_word(state, a) & WORD_MASK >> (64 - b & 63)
    if code in (ADD, SUB):
        return a + b if code == ADD else a - b
    if code in (AND, OR, XOR):
        return a & b if code == AND else a | b if code == OR else a ^ b
    if code in (SHL, SHR):
        return a << (b & 63) if code == SHL else a >> (b & 63)
    return int(a == b if code == EQ else a != b if code == NE else a < b if code == LT else a <= b)


@compiled(inline=True)
def _gather(operands: u64, count: u64, row: u64) -> None:
    for n in range(count):
        poke(row + 8 * n, peek(peek(operands + 8 * n)))


@compiled(inline=True)
def _call(state: State, operation: Operation) -> None:
    if state.halted:
        pending()
    at = operation.b
    _gather(address_of(operation) + 32, operation.c, at)
    if operation.code == CALL:
        call_with_words(operation.a, at, operation.c, at + 8 * operation.c, False)
    else:
        w = view_at(at, 8 * MAX_NATIVE_WORDS).cast("Q")
        call(operation.a, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11])


@compiled(inline=True)
def _record(state: State, operation: Operation, words: u64) -> None:
    """The buffer's first word is the number of words in use, and the rows follow."""
    buffer = operation.a
    used = peek(buffer)
    now_used = used + operation.c & WORD_MASK
    poke(buffer, now_used)
    _gather(address_of(operation) + VALUES_AT, words, buffer + 8 + 8 * used)
    if rarely(now_used >= operation.b):
        _drain(state, operation.d)


@compiled(inline=True)
def _jot(state: State, operation: Operation) -> None:
    _record(state, operation, JOT_WORDS)


@compiled(inline=False)
def _drain(state: State, drain: u64) -> None:
    try:
        if state.halted:
            pending()
        call_with_words(drain, 0, 0, 0, False)
    except BaseException:
        halt(state)
        raise


@compiled(inline=True)
def _enter_and_jot(state: State, operation: Operation) -> None:
    if _enter(state, operation):
        _jot(state, Operation.at(address_of(operation) + 48))


@compiled(inline=True)
def _enter(state: State, operation: Operation) -> bool:
    """Control is at a routine's first instruction. One that a jump reached nests in the routine
    that jumped, and both close at the return; a cycle of such jumps closes the earlier round."""
    routine, itself, on_exit, ahead = operation.a, operation.b, operation.c, operation.d
    if state.came_from == itself or state.top == state.last_frame:
        return False
    sp = min(state.top.caller_sp, WORD_MASK - 1)
    opened = state.top.open_routine
    if opened and (opened == routine or outer(state.top).open_routine):
        _close_cycle(state, routine, ahead)
    push(state, sp, WORD_MASK, 0, routine, on_exit)
    state.clock = state.granted - state.fuel - ahead
    return True


@compiled(inline=False)
def _close_cycle(state: State, routine: u64, ahead: u64) -> None:
    frame = state.top
    while frame.open_routine and frame.open_routine != routine:
        frame = outer(frame)
    while frame.open_routine and address_of(state.top) >= address_of(frame):
        close_frame(state, ahead)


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
        if program and frame.open_routine:
            state.clock = state.granted - state.fuel - ahead
            if Operation.at(program).code == JOT:
                _jot(state, Operation.at(program))
            else:
                _interpret(state, program)
    except BaseException:
        state.top = outer(frame)
        raise
    state.top = outer(frame)


@compiled(inline=True)
def unwind(state: State, live: u64) -> None:
    """Close the frames whose caller_sp is below `live`. The outermost one's never is."""
    while state.top.caller_sp < live:
        close_frame(state, 0)
