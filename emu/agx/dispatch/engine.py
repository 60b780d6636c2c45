"""Running a grid: the interpreter, native code, and the choice between them."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy

from emu import jit
from emu.agx.dispatch.code import Shader
from emu.agx.dispatch.context import LiveContext
from emu.agx.dispatch.paths import PathLog
from emu.agx.dispatch.probing import Prober, Stopped
from emu.agx.dispatch.scheduler import FINISHED, PAUSED, STUCK, Scheduler
from emu.agx.dispatch.translator import Reliances, Translator
from emu.agx.lanes import state as at
from emu.agx.lanes.direct import Direct
from emu.agx.lanes.emitter import Emitter, LaneFault
from emu.agx.lanes.state import GROUP_CELLS, LANES, Bytes, State
from emu.agx.semantics.across import grid_position
from emu.errors import Fault
from emu.instrument.image import Image
from emu.instrument.probes import ProbeTable
from emu.instrument.storage import Counter
from emu.jit.language.views import address_of
from emu.jit.machine.code import Code

_SLICE = 1 << 22  # instructions between looks at Ctrl-C
_MOST_COPIED = 32
# Rough costs, in seconds, by which `auto` chooses.
_INTERPRETING_EACH, _COMPILING, _COMPILING_EACH = 25e-6, 0.15, 0.005


class _Premises(NamedTuple):
    """What native code counts on."""

    given: frozenset[int]  # the halves of uniforms that have values
    addresses: tuple[tuple[int, int], ...]  # the cells that hold buffers', with their values


class _Native(NamedTuple):
    code: Code
    run: Callable[[], int]  # `Scheduler.run`
    heads: frozenset[int]  # where it can be entered


class _Plan:
    """A shader with one table of probes."""

    def __init__(self, shader: Shader, probes: ProbeTable) -> None:
        self.shader, self.log = shader, PathLog(probes) if shader.has_barriers else None
        self.probes = self.log.probes if self.log else probes
        self.native: dict[_Premises, _Native] = {}
        self.interpreted = 0.0  # seconds, in all its runs


class Engine:
    def __init__(
        self, image: Image, tier: str, budget: int, progress: Callable[[float], object]
    ) -> None:
        self._image, self._tier, self._progress = image, tier, progress
        self.state, self.reliances = State(), Reliances(Counter)
        self.scheduler, self._direct = Scheduler(self.state), Direct(self.state)
        self._direct.budget = budget
        self._context = LiveContext(self._direct, self.scheduler)
        self._shaders: dict[int, Shader] = {}
        self._plans: dict[tuple[int, ProbeTable], _Plan] = {}

    def shader(self, entry: int) -> Shader:
        if entry not in self._shaders:
            self._shaders[entry] = Shader(self._image, entry)
        return self._shaders[entry]

    def bind(self, buffers: Mapping[int, Bytes]) -> None:
        self.scheduler.forget()
        for slot, data in buffers.items():
            self.state.map(slot + 1, data)
            self.state.set_uniform(4 * slot, 4, slot + 1 << at.OFFSET_BITS)

    def run(self, entry: int, probes: ProbeTable, grid: list[int], threadgroup: list[int]) -> None:
        """It raises a Fault that says where, or `Stopped`."""
        state, shader = self.state, self.shader(entry)
        if (plan := self._plans.get((entry, probes))) is None:
            plan = self._plans[entry, probes] = _Plan(shader, probes)
        self._context.shader, self._context.is_stopped = shader, False
        if "stack" in shader.spaces:
            size = math.prod(threadgroup) * at.STACK_BYTES
            state.map(at.STACK_REGION, numpy.frombuffer(jit.array(jit.u8, size), numpy.uint8))
        for region in state.regions.keys() & shader.stored:
            state.writable(region)
        scratch = state.regions[at.THREADGROUP_REGION].data
        self.scheduler.scratch = scratch if "threadgroup" in shader.spaces else scratch[:0]
        self.scheduler.begin(grid, threadgroup)
        interpreter = self._translator(self._direct, plan)
        try:
            with numpy.errstate(all="ignore"):
                self._run(plan, interpreter, grid, threadgroup)
        except (Fault, Stopped) as cause:
            self._close(plan, interpreter, cause)
            raise
        finally:
            if plan.log:
                plan.log.flush(self._direct.group if self._is_cut_short() else None)

    def _is_cut_short(self) -> bool:
        return any(self._status(group) != at.ENDED for group in range(self.scheduler.groups))

    def _status(self, group: int) -> int:
        return self.state.cells[group * GROUP_CELLS + at.STATUS]

    def _translator(self, emit: Emitter, plan: _Plan) -> Translator:
        prober = Prober(emit, self._context.placed, lambda: self._context.is_stopped)
        return Translator(emit, plan.shader, plan.probes, prober, self.reliances)

    def _run(self, plan: _Plan, interpreter: Translator, grid: list[int], size: list[int]) -> None:
        scheduler, shared = self.scheduler, self.state.shared
        threadgroups = math.prod(
            -(-extent // full) for extent, full in zip(grid, size, strict=True)
        )
        groups = threadgroups * -(-math.prod(size) // LANES)
        native, given = None, self._premises(plan.shader)
        patience = self._patience(plan, groups * len(plan.shader) * _INTERPRETING_EACH, given)
        scheduler.pause_at, shared[at.LIMIT] = _SLICE, min(_SLICE, self._direct.budget)
        while True:
            if native is None and plan.interpreted >= patience:
                native = plan.native[given] = plan.native.get(given) or self._compile(plan, given)
            group = native.run() if native else scheduler.next()
            if group == FINISHED:
                return
            if group == STUCK:
                raise self._stuck(plan.shader)
            if group == PAUSED:
                scheduler.pause_at = scheduler.instructions + _SLICE
                self._progress(shared[at.THREADGROUP] / threadgroups)
                continue
            self._direct.select(group)
            start = perf_counter()
            self._interpret(plan.shader, interpreter, native)
            plan.interpreted += perf_counter() - start
            shared[at.LIMIT] = min(self._direct.cells[at.COUNT] + _SLICE, self._direct.budget)

    def _premises(self, shader: Shader) -> _Premises:
        state = self.state
        fixed = (
            n
            for n in sorted(shader.uniforms - shader.written_uniforms)
            if n // 2 + 1 in state.regions
        )
        cells = (at.UNIFORM + number for number in fixed)
        return _Premises(frozenset(state.given), tuple((n, state.shared[n]) for n in cells))

    def _patience(self, plan: _Plan, expected: float, given: _Premises) -> float:
        """How long to have interpreted, before compiling."""
        if self._tier != "auto":
            return 0 if self._tier == "llvm" else math.inf
        cost = _COMPILING + _COMPILING_EACH * len(plan.shader)
        return 0 if expected > cost or given in plan.native else cost / 2

    def _interpret(self, shader: Shader, interpreter: Translator, native: _Native | None) -> None:
        """Until the group waits or ends, native code can go on, or it is time to look up."""
        cells, heads = self._direct.cells, native.heads if native else ()
        for _ in range(256):
            if cells[at.PC] == at.START:
                interpreter.start()
            else:
                is_begun, cells[at.BEGUN] = cells[at.BEGUN], 0
                interpreter.instruction(shader[cells[at.PC]], bool(is_begun))
            if cells[at.STATUS] != at.RUNNING or cells[at.PC] in heads:
                return

    def _compile(self, plan: _Plan, given: _Premises) -> _Native:
        from emu.agx.lanes.llvm import Llvm

        emit, shader = Llvm(self.state, dict(given.addresses)), plan.shader
        translator = self._translator(emit, plan)
        heads = {shader.entry}
        for pc, op in shader.items():
            heads.update(op.successors if shader.runs[pc] == 1 else ())

        def translate(pcs: list[int]) -> None:
            with suppress(Fault), emit.instruction(at.START, 0):
                translator.start()
            for pc in pcs:
                try:
                    with emit.instruction(pc, shader.runs[pc] * (pc in heads)):
                        translator.instruction(shader[pc])
                except Fault:
                    heads.update(shader[pc].successors)

        translate(list(shader))
        first = shader.opening[:_MOST_COPIED]
        with emit.for_whole_groups([at.START, *first]):
            translate(first)
        code = emit.build(sorted(heads))
        run = partial(
            jit.native(self.scheduler.run), code.address("run"), address_of(self.state.cells)
        )
        return _Native(code, run, frozenset(heads))

    def _stuck(self, shader: Shader) -> Fault:
        """It is the fault of the first group that waits, and names a thread that does not."""
        direct, groups = self._direct, range(self.scheduler.groups)
        places = [tuple(self.state.cells[n * GROUP_CELLS :][: at.PC + 1]) for n in groups]
        waiting = next(n for n in groups if places[n][at.STATUS] == at.WAITING)
        other = next(n for n in groups if places[n] != places[waiting])
        direct.select(other)
        instead = "has ended" if self._status(other) == at.ENDED else "waits at another"
        reason = f"a barrier that not all threads reach: thread {self._thread(0)} {instead}"
        direct.select(waiting)
        return LaneFault(reason, kind="barrier")

    def _thread(self, lane: int | None) -> str:
        direct = self._direct
        lane = next(direct.each_lane(direct.cells[at.MASK]), 0) if lane is None else lane
        return str(tuple(int(grid_position(direct, axis)[lane]) for axis in range(3)))

    def _close(self, plan: _Plan, interpreter: Translator, cause: BaseException) -> None:
        """Every routine that a group has entered gets its exit, those of the cause last."""
        direct, context, culprit = self._direct, self._context, self._direct.group
        before = {op.ins.next_pc: pc for pc, op in plan.shader.items()}
        for group in sorted(range(self.scheduler.groups), key=lambda group: group == culprit):
            direct.select(group)
            status, pc = direct.cells[at.STATUS], direct.cells[at.PC]
            if status == at.ENDED or pc == at.START:
                continue
            # A group that has not run since a barrier is already past it.
            is_past = status == at.WAITING or group != culprit
            frames = context.placed(before.get(pc, pc) if is_past else pc).call_stack
            if group == culprit and isinstance(cause, Fault):
                thread = self._thread(getattr(cause, "lane", None))
                cause.reason = f"{cause.reason}, in thread {thread}"
                cause.call_stack, cause.instruction = frames, plan.shader[frames[0].pc].ins.text
            for frame in frames:
                with suppress(Stopped):
                    interpreter.exit(plan.shader[frame.pc])
                direct.cells[at.CALLS] = max(direct.cells[at.CALLS] - 1, 0)
