"""Following the guest from block to block."""

from emu.instrument.args import WORD_MASK
from emu.jit import compiled, u32, u64
from emu.jit.language.raw import peek, poke, rarely
from emu.native.arch.isa import CALLS, JUMPS_INDIRECTLY, REPEATS, RETURNS
from emu.native.engine.hooks.base import ask
from emu.native.engine.hooks.layout import (
    HAS_EDGE_PROBES,
    LOADS_SP,
    MAX_ADDRESS,
    SLOT_MASK,
    WATCHED,
    WRITABLE,
    Block,
    Frame,
    State,
)
from emu.native.engine.hooks.programs import close_frame, outer, push, run, unwind

_TURNS_BETWEEN_POLLS = 1 << 20


@compiled
def on_translation(uc: u64, translated: u64, previous: u64, state: State) -> None:
    """Whatever unicorn translates again may have changed, so Python looks at it again too."""
    if not state.is_reworking:
        poke(state.table + 8 * (peek(translated) & SLOT_MASK), 0)
    state.is_reworking = 0


@compiled
def on_code(uc: u64, pc: u64, size: u32, state: State) -> None:
    step = state.step
    state.steps_taken += 1
    if peek(step) == pc:
        state.step = step + 16
        run(state, peek(step + 8))


@compiled(inline=True)
def on_block(uc: u64, pc: u64, size: u32, state: State) -> None:
    if rarely(state.current.kind & (REPEATS | WRITABLE)) and _is_no_new_block(state, pc, size):
        return
    if state.current.kind:
        leave(state, pc)
    block = Block.at(peek(state.table + 8 * (pc & SLOT_MASK)))
    is_known = block is not None and block.pc == pc and block.size == size
    if rarely(not is_known or block.count > state.fuel):
        state.current = state.idle
        block = Block.at(ask(state, state.find_block, pc, size))
    state.fuel -= block.count
    state.current, state.gate = block, 0 if block.kind & ~WATCHED else state.edition
    if block.steps:
        block.runs += 1
        state.step = block.steps
        if block.on_entry:
            run(state, block.on_entry)


@compiled(inline=False)
def _is_no_new_block(state: State, pc: u64, size: u64) -> bool:
    """Unicorn also reports a block for each turn of a `rep`, and when it starts again a store into
    the running block. Neither is a new instruction."""
    block = state.current
    if block.kind & REPEATS and block.last == pc:
        state.turns += 1
        if not state.turns % _TURNS_BETWEEN_POLLS:
            ask(state, state.poll, 0, 0)
        if block.on_repeat:
            run(state, block.on_repeat)
        return True
    may_restart = block.kind & WRITABLE and block.pc <= pc and pc + size < block.pc + block.size
    return bool(may_restart and ask(state, state.store_restarted, pc, 0))


@compiled(inline=True)
def leave(state: State, pc: u64) -> None:
    """Control goes from the running block to `pc`."""
    block, state.current = state.current, state.idle
    kind = block.kind
    if kind & WATCHED:
        _note_edge(state, block, pc)
    if rarely(kind & HAS_EDGE_PROBES):
        program = block.on_fall if block.end == pc else block.on_jump
        if program:
            run(state, program)
    if rarely(kind & LOADS_SP):
        state.has_loaded_sp = 1
    if rarely(state.has_loaded_sp) and kind & (RETURNS | JUMPS_INDIRECTLY):
        _leap(state, pc, 0 if kind & RETURNS else state.call_push)
    if kind & CALLS:
        _push_call(state, block)
    elif kind & RETURNS:
        return_to(state, pc)
    elif kind & JUMPS_INDIRECTLY:  # perhaps a longjmp
        unwind(state, peek(state.sp_place) + state.call_push & WORD_MASK)


@compiled(inline=True)
def return_to(state: State, pc: u64) -> None:
    call = state.top
    while call.open_routine:
        call = outer(call)
    if _returns_to(call, pc):
        while state.top != call:
            close_frame(state, 0)
        state.top = outer(call)
        if call.on_exit:
            run(state, call.on_exit)
    else:
        _unwind_to(state, peek(state.sp_place))


@compiled(inline=False)
def _unwind_to(state: State, sp: u64) -> None:
    unwind(state, sp + 1 & WORD_MASK)


@compiled(inline=False)
def _leap(state: State, pc: u64, pushed: u64) -> None:
    """It may be to another stack, unless the pointer is where a return or a tail jump leaves it."""
    state.has_loaded_sp, sp = 0, peek(state.sp_place)
    if sp + pushed != state.top.caller_sp:
        ask(state, state.leap, pc, sp)


@compiled(inline=True)
def _note_edge(state: State, block: Block, pc: u64) -> None:
    state.came_from, state.left_pc = block.routine, block.last
    block.fell += block.end == pc
    block.jumped += block.end != pc


@compiled(inline=True)
def _push_call(state: State, block: Block) -> None:
    state.came_from = 0
    sp = peek(state.sp_place) + state.call_push & WORD_MASK
    if state.top.caller_sp <= sp:
        _unwind_to(state, sp)
    push(state, sp, block.end, block.last, 0, block.on_return)


@compiled(inline=True)
def _returns_to(frame: Frame, pc: u64) -> bool:
    """Frames that are not a call's have a return_pc that no code can be at."""
    return frame.return_pc == pc and pc < MAX_ADDRESS
