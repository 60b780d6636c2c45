"""A kernel with a session's objects loaded, and the steps that change it."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

from emu.ebpf.api import inputs, job, steps
from emu.ebpf.api.globals import Globals
from emu.ebpf.api.mocks import Mocks
from emu.ebpf.api.names import Names
from emu.ebpf.api.objects import Objects
from emu.ebpf.kernel.kernel import DEFAULT_BUDGET, Kernel
from emu.ebpf.kernel.runner import Inputs
from emu.ebpf.maps.buffers import RingBuffer
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.invocation import ProgramContext
from emu.ebpf.runtime.linux import Linux, OldLinux
from emu.ebpf.runtime.program_types import RETURN_NAMES, type_named
from emu.errors import CutShort, InputError, UsageError, naming
from emu.files import StrPath, read_bytes, sparing
from emu.instrument.guest import Host, Machine, Tracker
from emu.instrument.inspector import Inspector
from emu.instrument.runs import Run
from emu.instrument.steps import Step

if TYPE_CHECKING:
    from emu.ebpf.api.kernel import KernelView
    from emu.ebpf.api.maps.mapping import Maps
    from emu.ebpf.kernel.history import History, Saved
    from emu.loaders.btf.reader import Btf


class BpfMachine(Machine):
    step_types = steps.ALL

    def __init__(
        self,
        codes: Mapping[str, Code],
        functions: Names,
        find_entry_point: Callable[[str], str],
        host: Host,
        revision: int,
        type: str | None = None,
        btf: StrPath | bytes | None = None,
        share: str | Sequence[str] = (),
        seed: int = 0,
        max_instructions: int = DEFAULT_BUDGET,
        kconfig: StrPath | bytes | None = None,
    ) -> None:
        super().__init__(host)
        if not isinstance(max_instructions, int) or not 0 < max_instructions < 1 << 63:
            raise UsageError(f"max_instructions must be 1 to 2^63, not {max_instructions!r}")
        if not isinstance(seed, int) or not isinstance(type, str | None):
            raise UsageError("seed must be an integer, and type a name")
        if host.journal.replaying and not all(isinstance(f, bytes | None) for f in (btf, kconfig)):
            raise InputError("a trace must hold its BTF and config, not name a file")
        btf, kconfig = (f if isinstance(f, bytes | None) else read_bytes(f) for f in (btf, kconfig))
        self.settings = {
            "type": type,
            "btf": btf,
            "kconfig": kconfig,
            "seed": seed,
            "max_instructions": max_instructions,
        }
        if not isinstance(share, str | list | tuple):
            raise UsageError("share is a map's name, or a list of them")
        if share := list(map(str, job.listed(share))):
            self.settings = {**self.settings, "share": share}
        linux = Linux(_types(btf), _options(kconfig)) if revision != 0 else OldLinux(_types(btf))
        linux.guards_map_fields = revision not in (0, 1)
        self.kernel = kernel = Kernel(host, seed=seed, budget=max_instructions, linux=linux)
        of_type = type_named(type) if type else None
        self.objects = Objects(kernel, codes, functions, find_entry_point, of_type, share)
        self.notes, self.globals = kernel.output.notes, Globals(self.objects.programs, self.do)
        self.mocks = kernel.parts.add(kernel.parts.make(Mocks, host.journal, self.do))

    @cached_property
    def maps(self) -> Maps:
        from emu.ebpf.api.maps.mapping import Maps

        return Maps(self.kernel.maps, self.objects, self.globals, self.do, self.host.journal.active)

    @cached_property
    def model(self) -> KernelView:
        from emu.ebpf.api.kernel import KernelView

        return self.kernel.parts.make(KernelView, self.do)

    @property
    def invocation(self) -> int:
        kernel = self.kernel
        return kernel.invocation.reported_index if kernel.runner.is_running else super().invocation

    @cached_property
    def _needs_no_step(self) -> bool:
        """Tests call `run` with a packet very often, and only a trace needs that written down."""
        return not (self.host.journal.active or self.host.instrumentation.watches_each_run)

    def context_for(self, name: str) -> ProgramContext:
        return self.kernel.context_for(*self.objects.find(name))

    def run(self, entry_point: str, **given: Any) -> Run:
        kernel, context = self.kernel, self.context_for(entry_point)
        if (
            self._needs_no_step
            and context.takes_packets
            and len(given) == 1
            and type(frame := given.get("packet")) is bytes
        ):
            time, kernel.clock.shift = kernel.clock.next_time, 0
            kernel.enter(context)
            return kernel.runner.run_frame(context.function.pc, frame, time)
        if unknown := given.keys() - {"packet", "mem", "ctx", "repeat", "time"}:
            raise UsageError(
                f"run takes packet, mem, ctx, repeat and time, not {', '.join(unknown)}"
            )
        step = inputs.one_input(context, kernel.clock, self.do, **given)
        step.program, step.keep = entry_point, True
        run: Run = self.do(step)
        return run

    def run_job(self, entry_point: str, **flags: Any) -> None:
        """A run that faults has failed, so it leaves the output files as they were."""
        self._set_start_state(flags)
        context, clock, runner = (
            self.context_for(entry_point),
            self.kernel.clock,
            self.kernel.runner,
        )
        with ExitStack() as outputs:
            outputs.callback(setattr, runner, "on_result", None)
            runner.on_result = job.open_outputs(outputs, context, clock, flags)
            cut = None
            try:
                for step in job.run_steps(context, clock, self.do, flags):
                    step.program = entry_point
                    if (last := self.do(step)) and last.stopped:
                        break
            except CutShort as error:
                cut = CutShort(f"{error}; its whole packets ran, and no existing file was replaced")
                self.do(steps.Note(text=str(error)))
            if path := flags.get("maps_out"):
                with sparing(cut is not None):
                    self.maps.save(path)
            if cut:
                raise cut

    def adopt(self, step: Step, original: Machine) -> Step:
        from emu.ebpf.api.adoption import Build, adopt

        assert isinstance(original, BpfMachine)
        return adopt(step, *(Build(m.kernel, m.objects, m.globals) for m in (original, self)))

    def return_names(self, entry_point: str) -> Mapping[int, str]:
        context = getattr(self.kernel.invocation, "context", None)
        if context and context.function.name == entry_point:  # a Run has the name in its object
            return RETURN_NAMES.get(context.type.name, {})
        owners = [p for p in self.objects.programs.values() if entry_point in p.code.functions]
        program, name = (owners[0], entry_point) if owners else self.objects.find(entry_point)
        found = program.known_type(name)
        return RETURN_NAMES.get(found.name, {}) if found else {}

    def summary(self) -> dict[str, Any]:
        summary = self.kernel.output.summary()
        return summary | self.maps.shown() if self.kernel.maps.is_shown else summary

    def inspector(self) -> Inspector:
        from emu.ebpf.api.inspector import BpfInspector

        return BpfInspector(self.kernel, self.maps)

    def digest(self) -> int:
        return zlib.crc32(self.kernel.invocation.packet.window())

    def snapshot(self) -> Saved:
        return self._history.save()

    def restore(self, snapshot: object) -> None:
        self._history.restore(snapshot)

    def track(self) -> Tracker | None:
        from emu.ebpf.kernel import changes

        return changes.track(self.kernel)

    def apply(self, changes: Any) -> bool:
        from emu.ebpf.kernel.changes import apply

        return apply(self.kernel, changes)

    def do(self, step: Step) -> Any:
        if isinstance(step, steps.Note) and step.text in self.notes:
            return None
        if self.mocks.effects is None:
            return super().do(step)
        self.mocks.effects.append(step)
        return self.perform(step)

    def perform(self, step: Step) -> Any:
        match step:
            case steps.RunBatch():
                return self._run(step)
            case steps.MapStep():
                from emu.ebpf.api.changes import perform

                return perform(self.kernel.maps, step)
            case steps.KernelStep():
                return self.model.perform(step)
            case steps.SetMock():
                self.mocks.perform(step)
                self.kernel.relink()
            case steps.SetGlobal():
                if self.globals.perform(step):
                    self.kernel.relink()
            case steps.Write():
                self.kernel.memory.write(step.address, step.data)
            case steps.Note():
                self.kernel.output.note(step.text)
            case steps.ShowMaps():
                self.kernel.maps.is_shown = True
        return None

    def _run(self, step: steps.RunBatch) -> Run | None:
        kernel, repeat, owed = self.kernel, step.repeat, step.owed or 0
        context = self.context_for(step.program)
        if not isinstance(repeat, int) or not 0 < repeat < 1 << 63:
            raise UsageError(f"repeat must be 1 to 2^63, not {repeat}")
        if not (0 <= owed < repeat and 0 <= step.short < (repeat if step.packets else 1)):
            raise InputError("a saved run's repeats do not add up")
        batch = step.batch.checked() if self.host.journal.replaying else step.batch
        if step.padded:
            kernel.output.padded += step.padded
            kernel.output.note("packets that a snap length had cut ran padded with zeros")
        if step.owed is None:
            kernel.enter(context, step.ctx, step.mem)
        elif kernel.runner.is_running or getattr(kernel.invocation, "context", None) is not context:
            raise InputError("a saved run goes on from one that was not made")
        kernel.clock.shift = step.shift
        if not step.short:
            return kernel.run(Inputs(batch, repeat, owed), keep=step.keep)
        whole, last = step.cut(step.packets - 1)
        if (run := kernel.run(Inputs(whole.batch, repeat, owed), keep=step.keep)) and run.stopped:
            return run
        return kernel.run(Inputs(last.batch, repeat - step.short), keep=step.keep)

    def _set_start_state(self, flags: Mapping[str, Any]) -> None:
        if "packet" in flags and "pcap" in flags:
            raise UsageError("give --packet or --pcap, not both")
        for path in job.listed(flags.get("maps", ())):
            self.maps.load(path)
        if flags.get("reader"):
            for name, map_ in self.kernel.maps.by_name.items():
                if isinstance(map_, RingBuffer) and not map_.is_reader_chosen:
                    self.do(steps.SetReader(name=name, value=True))
        if flags.get("show_maps"):
            self.do(steps.ShowMaps())
        for name, value in job.assignments(flags.get("set", ()), "--set GLOBAL=VALUE").items():
            self.globals[name] = value
        for name, value in job.assignments(flags.get("mock", ()), "--mock HELPER=VALUE").items():
            self.mocks.set(name, value)

    @cached_property
    def _history(self) -> History:
        from emu.ebpf.kernel.history import History

        return History(self.kernel)


def _types(btf: bytes | None) -> Btf | None:
    if not btf:
        return None
    from emu.loaders.btf.reader import read_btf

    with naming("--btf"):
        return read_btf(btf)


def _options(config: bytes | None) -> dict[str, str] | None:
    if config is None:
        return None
    from emu.loaders.bpf.kconfig import read_config

    with naming("--kconfig"):
        return read_config(config)
