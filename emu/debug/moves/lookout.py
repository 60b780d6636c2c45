"""Passing over what a step has no interest in, with probes only where its interest may return."""

from functools import lru_cache
from typing import Any

from emu.debug.data.state import State
from emu.debug.moves.steps import Step
from emu.debug.moves.walk import Tick, Walk
from emu.instrument.args import Arg
from emu.instrument.image import Image, Instruction, Routine, Trace
from emu.instrument.probes import IPoint
from emu.instrument.tracefile.reader import TraceReader


class Lookout(Walk):
    """From the start of one block, it finds that of another, at or before the step's end.

    A return, a longjmp, an exception and a signal's end all lead into a routine that is open. If it
    `awaits_return`, nothing else matters. If not, it also passes over what is left of the step's
    own line, or over all code with no source.
    """

    def __init__(
        self,
        trace: TraceReader,
        run: int | str,
        engine: str,
        beside: Walk,
        step: Step,
        state: State,
        awaits_return: bool,
    ) -> None:
        self._step, self._strand, self._now = step, state.strand, Tick(*state.position)
        is_same_run = state.position.invocation == step.start.position.invocation
        deepest = step.deepest if is_same_run else None
        frames = [frame for frame in state.frames if not frame.inlined]
        routines = {f.depth: {r.pc for r in _routines_at(beside.images, f.pc)} for f in frames}
        self._open = {pc for depth in routines if depth <= (deepest or 0) for pc in routines[depth]}
        own, level = step.start.ins.routine, step.start.depth
        depths = [depth for depth in routines if own.pc in routines[depth] and depth <= level]
        is_own = is_same_run and depths == [level] and not awaits_return
        self._own = own.pc if is_own and _has_source(own) else None
        is_held = awaits_return or (self._own is not None and deepest is not None)
        self._wants_source = step.unit == "line" and not is_held
        self._deepest = deepest if awaits_return else None
        self._floor = state.inspector.stack_floor(state.strand[1], self._deepest or 0)
        self._fresh_starts, self._find_starts = set[int](), state.inspector.fresh_starts
        self._emu.places = self
        super().__init__(trace, run, engine, beside)

    def next_sight(self) -> Tick:
        """If there is none, the next invocation."""
        end, deepest = Tick(self._now.invocation + 1), self._deepest
        state = self.find(self._now, end, lambda s, _: deepest is None or s.depth <= deepest)
        return max(Tick(*state.position), self._now.next) if state else end

    def isdisjoint(self, addresses: range) -> bool:
        """Whether a block there can do without probes."""
        routines = _routines_at(self.images, pc := addresses.start)
        return not (pc in self._fresh_starts or any(self._wants(each, pc) for each in routines))

    def on_image(self, image: Image) -> None:
        super().on_image(image)
        self._fresh_starts.update(self._find_starts(image))

    def on_trace(self, trace: Trace) -> None:
        routine, architecture = trace.routine, trace.routine.image.architecture
        if architecture.frame_size:
            self.count(trace.blocks)
        when: Any = self._strand[1] == Arg.THREAD_ID if architecture.has_threads else self.is_due
        is_shallow = Arg.reg(architecture.stack_pointer or "") >= self._floor
        for block in trace.blocks:
            code = block.instructions
            is_idle = routine.pc == self._own and not any(map(self._may_end, code))
            if block.pc in self._fresh_starts:
                self.attach(code[0], IPoint.BEFORE, self._see, when=when)
            elif self._wants(routine, block.pc) and not is_idle:
                self.attach(code[0], IPoint.BEFORE, self._see, when=when & is_shallow)

    def _wants(self, routine: Routine, pc: int) -> bool:
        if self._wants_source:
            return _has_source(routine)
        # There is a floor only if each open call is a real one, and no signal's.
        return routine.pc in self._open and not (self._floor and pc in _never_returned_to(routine))

    def _may_end(self, ins: Instruction) -> bool:
        """At an instruction of the step's own routine, or where that leads."""
        own = range(ins.routine.pc, ins.routine.pc + ins.routine.size)
        leaves = ins.is_tail_call or (ins.is_branch and (ins.target or -1) not in own)
        return leaves or ins.pc == own.start or self._step.would_end_at(ins)


def _routines_at(images: list[Image], pc: int) -> list[Routine]:
    """Each process may have another image there."""
    return [r for image in images if pc in image.addresses and (r := image.routine_at(pc))]


@lru_cache(16)
def _never_returned_to(routine: Routine) -> set[int]:
    return {routine.pc, *(ins.next_pc for ins in routine.instructions if ins.is_conditional)}


def _has_source(routine: Routine) -> bool:
    return routine.image.is_main and routine.source is not None
