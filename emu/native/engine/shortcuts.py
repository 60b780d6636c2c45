"""What the translation of a hot block does in place of calling the block hook.

A call costs as much as the hook's usual work. So a block that has called it often is translated
again, with that work built in for its own record. Each snippet first tests that its case holds,
and otherwise changes nothing, so that the hook does the work as before.
"""

from functools import cache

from emu.instrument.args import Expression
from emu.jit.language.raw import address_of, peek, poke, view_at
from emu.native.arch.isa import CALLS, JUMPS_INDIRECTLY, RETURNS, load, shifted
from emu.native.arch.snippets import GOAL, Hole, Near, Snippet, fields
from emu.native.arch.translator import Target, Translation
from emu.native.arch.trimming import Trimming
from emu.native.engine.hooks.heat import mark_of
from emu.native.engine.hooks.layout import (
    COUNTS_EDGES,
    MAX_ADDRESS,
    SLOT_MASK,
    WATCHED,
    WRITABLE,
    Block,
    Frame,
    State,
)
from emu.native.engine.hooks.programs import JOT, VALUES_AT, Operation
from emu.native.engine.processor import Processor

_BLOCK = Hole("block")
_STATE, _COUNTS = fields(State, Near("state")), fields(Block, _BLOCK)
_CONSTANTS = ("count", "last", "end", "steps", "routine", "on_return")  # of a Block
_HANDLED = CALLS | RETURNS | JUMPS_INDIRECTLY | WATCHED | WRITABLE | COUNTS_EDGES
_NOTHING = Snippet()


class Shortcuts:
    def __init__(self, processor: Processor, trimming: Trimming) -> None:
        cpu, state = processor.cpu, processor.state
        self._state, self._arena, self._trimming = state, processor.arena, trimming
        self._holes = {"state": address_of(state), "idle": address_of(state.idle)}
        self._holes |= {"sp": state.sp_place, "push": state.call_push}
        self._holes["pc"] = cpu.place_of(processor.isa.pc)

    def build_in(self, translation: int, record: int) -> int:
        block = Block.at(record)
        kind = block.kind
        if not kind & WATCHED:  # the catalogue may free it, and use its address again
            record = self._arena.store(view_at(record, Block.SIZE).cast("Q"))
            poke(self._state.table + 8 * (block.pc & SLOT_MASK), record)
        holes = self._holes | {name: getattr(block, name) for name in _CONSTANTS}
        holes |= {"block": record, "edition": self._state.edition}
        entry, words, program = _NOTHING, 0, Operation.at(block.on_entry)
        if program and program.code == JOT:
            words = program.c
            holes |= {"buffer": program.a, "limit": max(program.b - words, 0)}
            holes |= {f"word {n}": peek(block.on_entry + VALUES_AT + 8 * n) for n in range(words)}
        if (words or not program) and not (block.steps and peek(block.steps)):
            entry = _entry(kind, words)
        exits = _NOTHING, _NOTHING
        if kind & ~WATCHED and not kind & ~_HANDLED:
            exits = _exits(kind, self._trimming.target)
        mark = mark_of(self._state, Block.at(record))
        self._trimming.rework(Translation.at(translation), mark, (entry, *exits), holes)
        return 0


@cache
def _entry(kind: int, words: int) -> Snippet:
    """As `on_block`, after a block that leaves nothing to do. It may record so many words.

    It need not note where that block was, since only a routine's entry asks.
    """
    code, used = Snippet(), load(buffer := Hole("buffer"))
    with code.attempt(instead_of_hook=True):
        code.give_up_if(_STATE.gate != Hole("edition"), _STATE.fuel < Hole("count"))
        if words:
            code.give_up_if(used >= Hole("limit"))
            row = buffer + shifted(used, 3)
            for n in range(words):
                code.set(load(row + 8 * (n + 1)), load(Hole(f"word {n}")))
            code.set(used, used + words)
        code.set(_STATE.fuel, _STATE.fuel - Hole("count"))
        code.set(_STATE.current, _BLOCK)
        if kind & ~WATCHED:
            code.set(_STATE.gate, 0)
        if kind & WATCHED:
            code.set(_COUNTS.runs, _COUNTS.runs + 1)
            code.set(_STATE.step, Hole("steps"))
    return code


@cache
def _exits(kind: int, target: Target) -> tuple[Snippet, Snippet]:
    direct, indirect = Snippet(), Snippet()
    _leave(direct, kind, GOAL)
    _leave(indirect, kind, pc := load(Near("pc")))
    indirect.go_to(pc, target)
    return direct, indirect


def _leave(code: Snippet, kind: int, pc: Expression) -> None:
    """As `leave`, where no frame closes but that of a call which returns with no probe."""
    state, top, sp = _STATE, fields(Frame, _STATE.top), load(Near("sp")) + Hole("push")
    with code.attempt():
        code.give_up_if(state.current != _BLOCK)
        if kind & CALLS:
            code.give_up_if(top.caller_sp <= sp, state.top == state.last_frame)
            code.set(state.top, inner := state.top + Frame.SIZE)
            frame = fields(Frame, inner)
            code.set(frame.caller_sp, sp)
            code.set(frame.return_pc, Hole("end"))
            code.set(frame.call_pc, Hole("last"))
            code.set(frame.open_routine, 0)
            code.set(frame.on_exit, Hole("on_return"))
        elif kind & RETURNS:
            code.give_up_if(top.return_pc != pc, pc >= MAX_ADDRESS)
            code.give_up_if(top.on_exit | state.has_loaded_sp)
            code.set(state.top, state.top - Frame.SIZE)
        elif kind & JUMPS_INDIRECTLY:
            code.give_up_if(top.caller_sp < sp, state.has_loaded_sp)
        if kind & COUNTS_EDGES:
            counts = fields(Block, _BLOCK + shifted(pc != Hole("end"), 3))  # `jumped` comes next
            code.set(counts.fell, counts.fell + 1)
        if kind & WATCHED:
            code.set(state.left_pc, Hole("last"))
        if kind & (WATCHED | CALLS):
            code.set(state.came_from, 0 if kind & CALLS else Hole("routine"))
        code.set(state.current, Hole("idle"))
        code.set(state.gate, state.edition)
