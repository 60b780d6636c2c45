"""What a path does to registers, with calls, returns, callbacks and faults worked out.

Where a call saves registers, each frame's own r6 (say) is a different *slot*, so that analyses
need no call stack. Sets of slots are bit masks.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

from emu.instrument.image import Architecture, Instruction
from emu.instrument.instruction import Flow
from emu.instrument.paths.tokens import (
    BLOCK,
    CUT_AT,
    CUT_BEFORE,
    END,
    ENTRY,
    EXIT,
    KIND,
    Code,
    reached,
)

EVERYTHING = -1
NO_BLOCK = 1 << 32

_operation = attrgetter("operation")


class Shape(NamedTuple):
    """What an effect does. Many share one."""

    begins: bool  # whether this is where the instruction counts as executed
    reads: int
    writes: int
    ends: int  # slots whose old value is gone afterwards
    may_read_anything: bool
    in_view: int  # slots that count towards this frame's register pressure


class _Frame(NamedTuple):
    owners: tuple[int, ...]  # for each saved register, the depth of the frame that wrote it
    blank: int = 0  # slots that are known to hold nothing yet
    helper: Instruction | None = None  # one that is calling back


_Names = tuple[str, ...]
_Frames = tuple[_Frame, ...]


class Effects:
    """An *effect* is an instruction, or a part of one that comes later, such as a helper's result.
    A *step* is the effects between two tokens. Both are numbered as they are first met.

    So is each instruction, as a *site*, from 1. A register goes by the number of its first slot.
    """

    def __init__(self, architecture: Architecture, blocks: Sequence[Code]) -> None:
        self.starts = array("I", [0])  # each step's first effect, and the end of the last
        self.sites, self.shape_numbers = array("I"), array("I")  # by effect
        self.registers = array("I")  # by slot
        self._sites = defaultdict[Any, int](count(1).__next__, {None: 0})
        self.shapes: list[Shape] = []
        self.names: list[str] = []  # of each slot's register
        self.allocatable = 0  # the slots of all registers but flags and the like
        self._architecture, self._blocks = architecture, blocks
        self._saved = architecture.saved_registers if architecture.calls_save_registers else ()
        self._scratch = tuple(name for name in architecture.registers if name not in self._saved)
        self._slot, self._in_view = cache(self._new_slot), cache(self._slots_in_view)
        self._shaped, self._shape_number = cache(self._work_out), cache(self._new_shape)
        self._frames_number = cache(self._new_frames)
        self._is_plain = not architecture.registers_start_undefined
        shape = cache(self._shape_in_outermost_frame)
        self._plain_shape = cache(lambda op: shape(op.effects, op.flow, op.known))
        self._all_frames: list[_Frames] = []
        self.low_halves = 0  # each one's other half is the next slot
        for low, high in architecture.halves:
            self.low_halves |= self._slot(low, 0)
            self._slot(high, 0)
        self._in_view(0)
        blank = EVERYTHING if architecture.registers_start_undefined else 0
        self._outermost: _Frames = (_Frame((0,) * len(self._saved), blank),)
        self._frames: _Frames = self._outermost
        self._frames_number(self._outermost)

    @property
    def steps(self) -> int:
        return len(self.starts) - 1

    def instructions(self) -> list[Instruction]:
        """By site."""
        return list(self._sites)

    def join(self, steps: Iterable[int]) -> int:
        """Add a step that is these in a row, and count its effects."""
        starts = self.starts
        for step in steps:
            own = slice(starts[step], starts[step + 1])
            self.sites += self.sites[own]
            self.shape_numbers += self.shape_numbers[own]
        starts.append(len(self.sites))
        return starts[-1] - starts[-2]

    def add_step(self, frames: int, block: int, token: int) -> int:
        """From a block's start up to `token`. Frames go by number, from 0; it gives the next."""
        if token == BLOCK and not frames and block != NO_BLOCK and self._is_plain:
            code = self._blocks[block]
            self.sites.extend(map(self._sites.__getitem__, code))
            self.shape_numbers.extend(map(self._plain_shape, map(_operation, code)))
            self.starts.append(len(self.sites))
            return frames
        self._frames, last = self._all_frames[frames], None
        if block != NO_BLOCK:
            *body, last = self._blocks[block][: reached(self._blocks[block], token)]
            for ins in body:
                self._whole(ins)
        kind = token & KIND
        if kind == BLOCK:
            self._go_on(last)
        elif kind == ENTRY:
            self._enter(last)
        elif kind == EXIT:
            self._leave(last)
        else:
            self._end(last, token)
        self.starts.append(len(self.sites))
        return self._frames_number(self._frames)

    def _go_on(self, last: Instruction | None) -> None:
        if last:
            self._whole(last)
        elif helper := self._frames[-1].helper:
            self._frames = _with_top(self._frames, helper=None)
            self._add(helper, (), helper.writes, (*helper.kills, *helper.clobbers), begins=False)

    def _enter(self, call: Instruction | None) -> None:
        if call:
            self._add(call, call.reads)
            if call.is_syscall:
                self._frames = _with_top(self._frames, helper=call)
        if helper := self._frames[-1].helper:
            self._add(helper, ends=self._scratch, begins=False)
        if call or helper:  # else it starts an invocation, or takes over from a tail call
            self._frames += (_Frame(self._frames[-1].owners),)

    def _leave(self, last: Instruction | None) -> None:
        depth, architecture = len(self._frames) - 1, self._architecture
        owners = zip(self._saved, self._frames[-1].owners, strict=True)
        own = tuple(name for name, at in owners if at == depth)
        if last and last.is_tail_call:
            passed_on = architecture.argument_registers[0]
            self._add(last, last.reads, ends=(*own, *(set(self._scratch) - {passed_on})))
            return
        if last:
            self._whole(last)
        to_host = depth == 0 or self._frames[-2].helper
        self._add(last, architecture.return_registers if last and to_host else (), (), own, False)
        if depth:
            self._frames = self._frames[:-1]
        else:
            self._forget_everything(is_cut=False)

    def _end(self, last: Instruction | None, token: int) -> None:
        kind = token & KIND
        if last and (token == CUT_AT + last.pc or (kind == END and last.is_syscall)):
            self._add(last, last.reads)  # it never got to write
        elif last:
            self._whole(last)
        self._forget_everything(is_cut=kind in (CUT_AT, CUT_BEFORE))

    def _forget_everything(self, is_cut: bool) -> None:
        self.sites.append(0)
        self.shape_numbers.append(self._shape_number(Shape(False, 0, 0, EVERYTHING, is_cut, 0)))
        self._frames = self._outermost

    def _whole(self, ins: Instruction) -> None:
        self._add(ins, *self._names_used(ins.operation.effects, ins.flow))

    def _shape_in_outermost_frame(self, effects: tuple[Any, ...], flow: Flow, known: bool) -> int:
        return self._shaped(self._outermost, *self._names_used(effects, flow), True, not known)[1]

    def _names_used(self, effects: tuple[Any, ...], flow: Flow) -> tuple[_Names, _Names, _Names]:
        reads, writes, kills, clobbers, *_ = effects
        if self._saved and flow is Flow.RETURN:  # whether the result is read depends on the caller
            reads = tuple(set(reads) - set(self._architecture.return_registers))
        return reads, writes, kills + clobbers

    def _add(
        self,
        ins: Instruction | None,
        reads: _Names = (),
        writes: _Names = (),
        ends: _Names = (),
        begins: bool = True,
    ) -> None:
        unknown = ins is not None and not ins.operation.known
        self._frames, shape = self._shaped(self._frames, reads, writes, ends, begins, unknown)
        self.sites.append(self._sites[ins])
        self.shape_numbers.append(shape)

    def _work_out(
        self,
        frames: _Frames,
        reads: _Names,
        writes: _Names,
        ends: _Names,
        begins: bool,
        unknown: bool,
    ) -> tuple[_Frames, int]:
        """The frames after an effect, and the number of its shape."""
        read, depth = self._mask(reads, frames[-1]), len(frames) - 1
        if depth:
            pairs = zip(self._saved, frames[-1].owners, strict=True)
            frames = _with_top(
                frames, owners=tuple(depth if r in writes else at for r, at in pairs)
            )
        written, ended = self._mask(writes, frames[-1]), self._mask(ends, frames[-1])
        if blank := frames[-1].blank:  # a first masked write has no old value to keep alive
            ended |= written & blank & ~read
            frames = _with_top(frames, blank=blank & ~(read | written))
        shape = Shape(begins, read, written, ended, unknown, self._in_view(depth))
        return frames, self._shape_number(shape)

    def _mask(self, names: Iterable[str], frame: _Frame) -> int:
        mask, saved = 0, self._saved
        for name in names:
            mask |= self._slot(name, frame.owners[saved.index(name)] if name in saved else 0)
        return mask

    def _new_shape(self, shape: Shape) -> int:
        self.shapes.append(shape)
        return len(self.shapes) - 1

    def _new_frames(self, frames: _Frames) -> int:
        self._all_frames.append(frames)
        return len(self._all_frames) - 1

    def _slots_in_view(self, depth: int) -> int:
        names = self._architecture.registers
        return sum(self._slot(name, depth if name in self._saved else 0) for name in names)

    def _new_slot(self, name: str, depth: int) -> int:
        slot = 1 << len(self.names)
        self.names.append(name)
        self.registers.append(self.names.index(name))
        self.allocatable |= slot if name in self._architecture.registers else 0
        return slot


def _with_top(frames: _Frames, **changes: Any) -> _Frames:
    return (*frames[:-1], frames[-1]._replace(**changes))


@lru_cache(1 << 12)
def slots_in(mask: int) -> tuple[int, ...]:
    slots = []
    while mask:
        slots.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return tuple(slots)
