"""What a path does to registers, with calls, returns, callbacks and faults worked out.

Where a call saves registers, each frame's own r6 (say) is a different *slot*, so that analyses
need no call stack. Sets of slots are bit masks.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from emu.instrument.image import Architecture, Block, Image, Instruction
from emu.instrument.paths.analysis import Analysis
from emu.instrument.paths.automaton import Automaton
from emu.instrument.paths.tokens import (
    BLOCK,
    CUT_AT,
    CUT_BEFORE,
    END,
    ENTRY,
    EXIT,
    KIND,
    PathRecorder,
    Tokens,
    reached,
)
from emu.instrument.tool import Tool

EVERYTHING = -1


class Effect(NamedTuple):
    """An instruction, or a part of one that comes later, such as a helper's result."""

    ins: Instruction | None
    begins: bool  # whether this is where the instruction counts as executed
    reads: int
    writes: int
    ends: int  # slots whose old value is gone afterwards
    may_read_anything: bool
    in_view: int  # slots that count towards this frame's register pressure


Step = Sequence[Effect]  # all that happens between two tokens


class _Frame(NamedTuple):
    owners: tuple[int, ...]  # for each saved register, the depth of the frame that wrote it
    blank: int = 0  # slots that are known to hold nothing yet
    helper: Instruction | None = None  # one that is calling back


class _Position(NamedTuple):
    frames: tuple[_Frame, ...]
    block: int | None  # it has begun, and the next token tells how it ends
    step: int  # the one that led here


class Effects:
    """Turns tokens into indexes into `steps`."""

    def __init__(self, architecture: Architecture, blocks: Sequence[Block]) -> None:
        self.steps: list[Step] = []
        self.names: list[str] = []  # of each slot's register
        self.allocatable = 0  # the slots of all registers but flags and the like
        self._architecture, self._blocks = architecture, blocks
        self._saved = architecture.saved_registers if architecture.calls_save_registers else ()
        self._scratch = [name for name in architecture.registers if name not in self._saved]
        self._slot, self._in_view = cache(self._new_slot), cache(self._slots_in_view)
        self._step = cache(self._new_step)
        self._in_view(0)
        self._halves = [
            self._slot(low, 0) | self._slot(high, 0) for low, high in architecture.halves
        ]
        blank = EVERYTHING if architecture.registers_start_undefined else 0
        self._outermost = (_Frame((0,) * len(self._saved), blank),)
        self._position = _Position(self._outermost, None, 0)
        self._automaton = Automaton(self._move)

    def named(self, slots: int) -> Iterator[tuple[int, str]]:
        """Each of these slots, with its register."""
        while slots:
            slot = (slots & -slots).bit_length() - 1
            yield slot, self.names[slot]
            slots &= slots - 1

    def pressure(self, slots: int) -> int:
        """How many registers these slots take up."""
        return slots.bit_count() - sum(slots & pair == pair for pair in self._halves)

    def follow(self, tokens: Tokens) -> list[int]:
        nodes = self._automaton.run(self._position, tokens.tolist())
        self._position = nodes[-1].state
        return [node.state.step for node in nodes]

    def _move(self, position: _Position, token: int) -> _Position:
        kind = token & KIND
        edge = kind if kind in (BLOCK, ENTRY) else token  # which one comes next does not matter
        frames, step = self._step(position.frames, position.block, edge)
        return _Position(frames, token if kind == BLOCK else None, step)

    def _new_step(
        self, frames: tuple[_Frame, ...], block: int | None, token: int
    ) -> tuple[tuple[_Frame, ...], int]:
        self._frames, self._effects = list(frames), list[Effect]()
        last = None
        if block is not None:
            begun = self._blocks[block].instructions[: reached(self._blocks[block], token)]
            *body, last = begun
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
        self.steps.append(self._effects)
        return tuple(self._frames), len(self.steps) - 1

    def _go_on(self, last: Instruction | None) -> None:
        if last:
            self._whole(last)
        elif helper := self._frames[-1].helper:
            self._frames[-1] = self._frames[-1]._replace(helper=None)
            self._add(helper, (), helper.writes, (*helper.kills, *helper.clobbers), begins=False)

    def _enter(self, call: Instruction | None) -> None:
        if call:
            self._add(call, call.reads)
            if call.is_syscall:
                self._frames[-1] = self._frames[-1]._replace(helper=call)
        if helper := self._frames[-1].helper:
            self._add(helper, ends=self._scratch, begins=False)
        if call or helper:  # else it starts an invocation, or takes over from a tail call
            self._frames.append(_Frame(self._frames[-1].owners))

    def _leave(self, last: Instruction | None) -> None:
        depth, architecture = len(self._frames) - 1, self._architecture
        own = [
            name
            for name, at in zip(self._saved, self._frames[-1].owners, strict=True)
            if at == depth
        ]
        if last and last.is_tail_call:
            passed_on = architecture.argument_registers[0]
            self._add(last, last.reads, ends=[*own, *(set(self._scratch) - {passed_on})])
            return
        if last:
            self._whole(last)
        to_host = depth == 0 or self._frames[-2].helper
        self._add(last, architecture.return_registers if last and to_host else (), (), own, False)
        if depth:
            self._frames.pop()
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
        self._effects.append(Effect(None, False, 0, 0, EVERYTHING, is_cut, 0))
        self._frames = list(self._outermost)

    def _whole(self, ins: Instruction) -> None:
        reads: Iterable[str] = ins.reads
        if ins.is_return and self._saved:  # whether the result is read depends on the caller
            reads = set(reads) - set(self._architecture.return_registers)
        self._add(ins, reads, ins.writes, (*ins.kills, *ins.clobbers))

    def _add(
        self,
        ins: Instruction | None,
        reads: Iterable[str] = (),
        writes: Sequence[str] = (),
        ends: Iterable[str] = (),
        begins: bool = True,
    ) -> None:
        read, depth = self._mask(reads), len(self._frames) - 1
        if depth:
            frame = self._frames[-1]
            pairs = zip(self._saved, frame.owners, strict=True)
            owners = tuple(depth if name in writes else at for name, at in pairs)
            self._frames[-1] = frame._replace(owners=owners)
        unknown = ins is not None and not ins.known
        written, ended = self._mask(writes), self._mask(ends)
        if blank := self._frames[-1].blank:  # a first masked write has no old value to keep alive
            ended |= written & blank & ~read
            self._frames[-1] = self._frames[-1]._replace(blank=blank & ~(read | written))
        self._effects.append(
            Effect(ins, begins, read, written, ended, unknown, self._in_view(depth))
        )

    def _mask(self, names: Iterable[str]) -> int:
        mask, saved, owners = 0, self._saved, self._frames[-1].owners
        for name in names:
            mask |= self._slot(name, owners[saved.index(name)] if name in saved else 0)
        return mask

    def _slots_in_view(self, depth: int) -> int:
        names = self._architecture.registers
        return sum(self._slot(name, depth if name in self._saved else 0) for name in names)

    def _new_slot(self, name: str, depth: int) -> int:
        slot = 1 << len(self.names)
        self.names.append(name)
        self.allocatable |= slot if name in self._architecture.registers else 0
        return slot


class Steps(Analysis):
    """The path as steps. A tool's analyses of registers share one, so it is recorded once."""

    effects: Effects  # from the first image on

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._recorder = PathRecorder(tool, self._follow)
        self._followers: list[Callable[[Sequence[int], int], None]] = []

    @classmethod
    def of(cls, tool: Tool, follow: Callable[[Sequence[int], int], None]) -> "Steps":
        """`follow` gets each piece of the path, and how many times it ran."""
        steps = next((a for a in tool._emu.analyses if isinstance(a, cls)), None) or cls(tool)
        steps._followers.append(follow)
        return steps

    def on_image(self, image: Image) -> None:
        if not hasattr(self, "effects"):
            self.effects = Effects(image.architecture, self._recorder.blocks)

    def _follow(self, tokens: Tokens, times: int) -> None:
        steps = self.effects.follow(tokens)
        for follow in self._followers:
            follow(steps, times)
