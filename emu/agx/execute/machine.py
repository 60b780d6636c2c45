"""The machine of a shader: its settings, its steps and its state."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, cast

from emu.agx.analysis.routines import ShaderRoutine
from emu.agx.execute.walk import Tally, Walk
from emu.errors import Fault, InputError, UsageError
from emu.instrument.guest import Host, Machine
from emu.instrument.image import Image
from emu.instrument.probes import ProbeTable
from emu.instrument.runs import Run
from emu.instrument.steps import Step

DEFAULT_LOOP_TRIPS = 2
DEFAULT_BUDGET = 5_000_000


class WalkStep(Step, do="walk"):
    entry_point: str

    @property
    def invocations(self) -> int:
        return 1


class ShaderMachine(Machine):
    step_types = (WalkStep,)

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
        self._walks, self._tally = walks, Tally()
        host.instrumentation.add_image(image)

    def run(self, entry_point: str, **inputs: Any) -> Run:
        for name in inputs:
            raise UsageError(f"a shader's walk computes no values, so it takes no {name}")
        return cast(Run, self.do(WalkStep(entry_point=entry_point)))

    def run_job(self, entry_point: str, **flags: Any) -> None:
        repeat = flags.pop("repeat", 1)
        _check_count("repeat", repeat)
        for done in range(repeat):
            self.run(entry_point, **flags)
            if done % 256 == 255:
                self.host.progress(done / repeat)

    def perform(self, step: Step) -> Run:
        assert isinstance(step, WalkStep)
        if (entry_point := step.entry_point) not in self._walks:
            raise InputError("a saved step is not a walk of this shader")
        instrumentation = self.host.instrumentation
        run = Run(instrumentation.invocations, entry_point)
        probes = instrumentation.probes if instrumentation.watches(run.index) else ProbeTable()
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

    def snapshot(self) -> Tally:
        """A walk leaves nothing else behind."""
        return copy(self._tally)

    def restore(self, snapshot: Tally) -> None:
        self._tally = copy(snapshot)

    def summary(self) -> dict[str, Any]:
        tally, trips = self._tally, self.settings["loop_trips"]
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
