"""The block hook of a CPU whose translations are trimmed, which also finds the hot ones."""

from emu.instrument.args import WORD_MASK
from emu.jit import compiled, u32, u64
from emu.jit.language.raw import address_of, call_c, fails, peek, poke, rarely
from emu.native.arch.translator import CPU, Translation
from emu.native.engine.hooks.base import ask
from emu.native.engine.hooks.blocks import on_block
from emu.native.engine.hooks.layout import SLOT_MASK, Block, State

COUNTERS = 1 << 16  # of 16 bits, which translations share
_LONGEST = 512  # bytes. A longer block gains little, and might run out of unicorn's temporaries


@compiled
def on_trimmed_block(translation: Translation, pc: u64, size: u32, state: State) -> None:
    """Unicorn's functions leave by `longjmp`, with any exception still pending."""
    counter = state.heat + 2 * (address_of(translation) >> 8 & COUNTERS - 1)
    poke(counter, calls := peek(counter, 2) + 1, 2)
    if rarely(calls == state.hot):
        poke(counter, 0, 2)
        _rework(state, translation)
    if fails(on_block, 0, pc, size, state):
        call_c(state.check_exit, state.uc, 0)


@compiled
def mark_of(state: State, block: Block) -> u64:
    return address_of(block) + (state.edition << 48) & WORD_MASK


@compiled(inline=False)
def _rework(state: State, translation: Translation) -> None:
    """Unless it was made for the record that it has now, or for one store that starts again."""
    block = Block.at(peek(state.table + 8 * (translation.pc & SLOT_MASK)))
    if block is None or translation.mark == mark_of(state, block) or translation.limit:
        return
    if block.pc == translation.pc and block.size == translation.size <= _LONGEST:
        if not fails(ask, state, state.build_in, address_of(translation), address_of(block)):
            state.is_reworking = 1
        call_c(state.start_over, peek(state.uc + CPU))
