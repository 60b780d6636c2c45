"""Dispatches: from a user's inputs to a step, and from the step to its run and its buffers."""

import math
import zlib
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy

from emu.agx.analysis.routines import ShaderRoutine
from emu.agx.dispatch.engine import Engine
from emu.agx.dispatch.probing import Stopped
from emu.agx.execute import launch
from emu.agx.execute.steps import DispatchStep
from emu.agx.semantics.operands import ESTIMATE, INFERRED, ORDER
from emu.errors import Fault, InputError, UsageError
from emu.instrument.guest import Host
from emu.instrument.image import Image
from emu.instrument.journal import INTERRUPTIONS
from emu.instrument.runs import Run

_RELIANCES = {
    INFERRED: "the result rests on rows of the table that are only inferred",
    ESTIMATE: "the hardware's estimates may differ in their last bits",
    ORDER: "the hardware may add or take turns in another order",
}


class Dispatched(Run):
    """It has a `__dict__`, for its buffers."""


class Computer:
    def __init__(self, host: Host, image: Image, budget: int, notes: list[str]) -> None:
        self._host, self._image, self._notes = host, image, notes
        self._engine = Engine(image, host.engine, budget, host.progress)
        self._said: dict[str, str] = {}
        self._last: dict[str, Any] = {}
        self.digest = 0  # of the last dispatch's buffers
        self._given: Mapping[int, Any] = {}  # the newest step's buffers, as the caller has them

    def step(
        self,
        entry_point: str,
        grid: Any,
        threadgroup: Any = None,
        buffers: Any = None,
        uniforms: Any = None,
        entry: Any = None,
    ) -> DispatchStep:
        given, size = launch.mapping("buffers", buffers), launch.extent("grid", grid)
        slots = list(map(launch.slot_of, given))
        contents = list(map(launch.bytes_of, slots, given.values()))
        self._check_entry(entry)
        self._given = given
        return DispatchStep(
            entry_point=entry_point,
            grid=size,
            threadgroup=launch.threadgroup_for(size, threadgroup),
            slots=slots,
            contents=[
                data.tobytes() if self._host.journal.active else data.data for data in contents
            ],
            uniforms=launch.uniforms_of(launch.mapping("uniforms", uniforms), slots),
            entry=entry,
        )

    def _check_entry(self, entry: object) -> None:
        if entry is not None and not (isinstance(entry, int) and self._image.instruction_at(entry)):
            starts = ", ".join(f"{r.name} at {r.pc}" for r in self._image.routines[:8])
            raise UsageError(f"no instruction starts at the entry {entry!r}; there is {starts}")

    def perform(self, step: DispatchStep, programs: Sequence[ShaderRoutine]) -> Run:
        engine, instrumentation = self._engine, self._host.instrumentation
        if self._host.journal.replaying:
            self._check(step)
        given, self._given = self._given, {}
        self._bind(step)
        run = Dispatched(instrumentation.invocations, step.entry_point)
        watches = instrumentation.watches(run.index)
        probes = instrumentation.probes if watches else instrumentation.unwatched_probes
        *constant, main = (
            [program.pc for program in programs] if step.entry is None else [step.entry]
        )
        self._note_unused(step.slots, [*constant, main])
        cause: BaseException | None = None
        try:
            instrumentation.start(run)
            for entry in constant:
                engine.run(entry, probes, [1, 1, 1], [1, 1, 1])
            engine.run(main, probes, step.grid, step.threadgroup)
        except Fault as fault:
            cause = run.fault = fault
            fault.invocation = run.index
        except (Stopped, *INTERRUPTIONS) as stop:
            cause, run.stopped = None if isinstance(stop, Stopped) else stop, True
        finally:
            run.buffers = {slot: engine.state.regions[slot + 1] for slot in step.slots}
            run.instructions = engine.scheduler.total
            engine.state.unmap()
        self._account(step, run)
        run.buffers = {n: launch.like(given.get(n), data) for n, data in run.buffers.items()}
        instrumentation.end(run)
        if cause:
            raise cause
        return run

    def _check(self, step: DispatchStep) -> None:
        """A saved step is checked as a user's inputs are."""
        try:
            buffers = dict(zip(step.slots, step.contents, strict=True))
            again = self.step(
                step.entry_point, step.grid, step.threadgroup, buffers, step.uniforms, step.entry
            )
        except (UsageError, ValueError) as error:
            raise InputError(f"a saved dispatch is malformed: {error}") from None
        vars(step).update(vars(again))

    def _bind(self, step: DispatchStep) -> None:
        contents = (numpy.frombuffer(data, numpy.uint8) for data in step.contents)
        self._engine.bind(dict(zip(step.slots, contents, strict=True)))
        for name, bits in step.uniforms.items():
            uniform = launch.uniform_of(name)
            self._engine.state.set_uniform(uniform.first, uniform.count, bits)

    def _note_unused(self, slots: list[int], entries: list[int]) -> None:
        read = {number // 2 for entry in entries for number in self._engine.shader(entry).uniforms}
        if unused := sorted(set(slots) - read):
            self._say(
                "unused",
                f"the shader reads no buffer in slot {', '.join(map(str, unused))}; "
                "slots number the buffers that it uses, from 0, and are not Metal's indices",
            )

    def _account(self, step: DispatchStep, run: Run) -> None:
        threads = math.prod(step.grid)
        self._last = {"grid": step.grid, "threadgroup": step.threadgroup, "threads": threads}
        counted = sorted(key for key, times in self._engine.reliances.items() if times.value)
        for thing, words in _RELIANCES.items():
            if names := [name for kind, name in counted if kind == thing]:
                self._say(thing, f"{words}: {', '.join(names)}")
        if self._host.journal.active:
            self.digest = reduce(lambda crc, data: zlib.crc32(data, crc), run.buffers.values(), 0)

    def _say(self, topic: str, note: str) -> None:
        if topic in self._said:
            self._notes.remove(self._said[topic])
        self._said[topic] = note
        self._notes.append(note)

    def summary(self) -> dict[str, Any]:
        """Of the last dispatch."""
        return self._last
