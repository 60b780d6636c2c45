"""The machine of a shader: its settings, its steps and its state."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from emu.agx.analysis.routines import ShaderRoutine
from emu.agx.execute.steps import DispatchStep, ShaderStep, WalkStep
from emu.agx.execute.walk import Tally, Walk, check_probes
from emu.errors import Fault, InputError, UsageError, unknown_name
from emu.instrument.guest import Host, Machine
from emu.instrument.image import Image
from emu.instrument.probes import ProbeTable
from emu.instrument.runs import Run
from emu.instrument.steps import Step

if TYPE_CHECKING:  # a walk needs no NumPy
    from emu.agx.execute.computer import Computer

_INPUTS = ("grid", "threadgroup", "buffers", "uniforms", "entry")
DEFAULT_LOOP_TRIPS = 2
DEFAULT_BUDGET = 5_000_000


class ShaderMachine(Machine):
    step_types = (WalkStep, DispatchStep)

    def __init__(
        self,
        host: Host,
        image: Image,
        walks: Mapping[str, Sequence[ShaderRoutine]],
        loop_trips: int = DEFAULT_LOOP_TRIPS,
        max_instructions: int = DEFAULT_BUDGET,
    ) -> None:
        super().__init__(host)
        self.settings = {"loop_trips": loop_trips, "max_instructions": max_instructions}
        for name, value in self.settings.items():
            _check_count(name, value)
        self._image, self._walks, self._tally = image, walks, Tally()
        self._are_probes_checked = False
        host.instrumentation.add_image(image)

    @cached_property
    def _computer(self) -> "Computer":
        from emu.agx.execute.computer import Computer

        return Computer(self.host, self._image, self.settings["max_instructions"], self.notes)

    def run(self, entry_point: str, **inputs: Any) -> Run:
        inputs = {name: value for name, value in inputs.items() if value is not None}
        if "grid" not in inputs:
            for name in inputs:
                advice = "; give a grid too" * (name in _INPUTS)
                raise UsageError(
                    f"a shader's walk computes no values, so it takes no {name}{advice}"
                )
            return cast(Run, self.do(WalkStep(entry_point=entry_point)))
        for name in inputs.keys() - _INPUTS:
            raise UsageError(unknown_name("input of a shader", name, _INPUTS))
        return cast(Run, self.do(self._computer.step(entry_point, **inputs)))

    def run_job(self, entry_point: str, **flags: Any) -> None:
        repeat, outputs = flags.pop("repeat", 1), {}
        _check_count("repeat", repeat)
        if "grid" in flags:
            from emu.agx.execute import files

            outputs = files.by_slot("--buffer-out", flags.pop("buffer_out", ()))
            sources = files.by_slot("--buffer", flags.pop("buffer", ()))
            files.check_outputs(outputs, sources)
            flags["uniforms"] = files.pairs("--uniform", flags.pop("uniform", ()))
            flags["buffers"] = {slot: files.read(source) for slot, source in sources.items()}
        elif flags:
            raise UsageError(
                f"--{min(flags).replace('_', '-')} needs --grid, since a walk computes no values"
            )
        for done in range(repeat):
            run = self.run(entry_point, **flags)
            if done % 256 == 255:
                self.host.progress(done / repeat)
        if outputs and not run.stopped:
            files.write(outputs, run.buffers)

    def perform(self, step: Step) -> Run:
        assert isinstance(step, ShaderStep)
        if (entry_point := step.entry_point) not in self._walks:
            raise InputError("a saved step is not a walk of this shader")
        if isinstance(step, DispatchStep):
            try:
                return self._computer.perform(step, self._walks[entry_point])
            finally:
                self._tally.digest = self._computer.digest
        return self._walk(entry_point)

    def _walk(self, entry_point: str) -> Run:
        instrumentation = self.host.instrumentation
        run = Run(instrumentation.invocations, entry_point)
        probes = instrumentation.probes if instrumentation.watches(run.index) else ProbeTable()
        if not (self._are_probes_checked or instrumentation.answers.is_debugged):
            check_probes(instrumentation.probes, list(instrumentation.tools))
            self._are_probes_checked = True
        walk = Walk(run, probes, self._tally, **self.settings)
        instrumentation.start(run)
        try:
            for routine in self._walks[entry_point]:
                walk.through(routine)
        except Fault as fault:
            run.fault, fault.invocation = fault, run.index
        self._tally.instructions += run.instructions
        instrumentation.end(run)
        if run.fault:
            raise run.fault
        return run

    def digest(self) -> int:
        return self._tally.digest

    def snapshot(self) -> Tally:
        """A run leaves nothing else behind."""
        return copy(self._tally)

    def restore(self, snapshot: Tally) -> None:
        self._tally = copy(snapshot)

    def summary(self) -> dict[str, Any]:
        tally, trips = self._tally, self.settings["loop_trips"]
        if "_computer" in vars(self) and not tally.instructions:
            return self._computer.summary()
        return {
            "counts": f"structural: both sides of each condition, and {trips} rounds of each loop",
            "known_share": round(tally.known / tally.instructions, 4)
            if tally.instructions
            else None,
            "deepest_mask": tally.deepest_mask,
            "scoreboard": {
                "loads": tally.loads,
                "waits": tally.waits,
                "most_outstanding": tally.most_outstanding,
            },
        }


def _check_count(name: str, value: object) -> None:
    if not isinstance(value, int) or value < 1:
        raise UsageError(f"{name} must be a whole number of at least 1, not {value!r}")
