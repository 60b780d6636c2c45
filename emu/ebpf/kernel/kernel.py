"""A kernel: memory, a clock, maps and programs, each made on its own."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from random import Random
from typing import TYPE_CHECKING, Any

from emu.ebpf.engine.executor import Guest
from emu.ebpf.helpers.registry import Helpers
from emu.ebpf.kernel.catalogue import context_class, find_model
from emu.ebpf.kernel.runner import Inputs, Runner
from emu.ebpf.maps.base import Map
from emu.ebpf.maps.table import MapTable
from emu.ebpf.maps.timers import Timers
from emu.ebpf.runtime.clock import Clock
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.invocation import Entry, Invocation, ProgramContext
from emu.ebpf.runtime.linux import Linux
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.output import Output
from emu.ebpf.runtime.parts import Parts
from emu.ebpf.runtime.program_types import ProgramType
from emu.ebpf.runtime.programs import LoadedProgram, Programs
from emu.errors import UsageError
from emu.instrument.guest import Host
from emu.instrument.runs import Run

if TYPE_CHECKING:
    from emu.instrument.image import Declarations
    from emu.instrument.regions import Region


DEFAULT_BUDGET = 100_000_000


class Kernel:
    def __init__(
        self, host: Host, *, seed: int = 0, budget: int = DEFAULT_BUDGET, linux: Linux | None = None
    ) -> None:
        self._watchers = host.instrumentation
        self.parts = parts = Parts()
        self.linux = parts.made[Linux] = linux = linux or Linux()
        self.memory = memory = parts[Memory]
        self.invocation = run = parts.add(Invocation(memory, budget))
        run.max_frames, run.has_old_rules = linux.max_frames, linux.has_old_rules
        self.programs = parts.add(Programs(memory, linux))
        self.clock = parts.add(Clock(run.cells, linux.hz))
        self.output = parts.add(Output(run, host.instrumentation.events))
        self.helpers = parts.add(Helpers(parts, lambda name: find_model(linux.model_name(name))))
        self.maps = parts[MapTable]
        parts.add(Random(seed))
        guest = Guest(*(parts[kind] for kind in Guest.__annotations__.values()))
        self.runner = Runner(guest, host, parts[Timers], self.output)
        host.instrumentation.answers.locate = self.locate
        self.contexts: dict[int, ProgramContext] = {}  # by the program's pc
        self._entered: set[int] = set()
        self.linking = object()  # stands for all that translation builds in

    def add_program(self, code: Code, type: ProgramType | None = None) -> LoadedProgram:
        """Give it pcs and data, so that maps can hold it. It runs once it has been linked."""
        program = self.programs.add(code, type, self.helpers)
        self.maps.show_fields_to(program)
        return program

    def link(self, program: LoadedProgram, maps: Mapping[str, Map]) -> None:
        """Give a new program the maps that its code names, and show it to the tools."""
        if arena := self.maps.arena_among(map_.handle for map_ in maps.values()):
            arena.hold_globals(program.data)
        program.links.bind({name: map_.handle for name, map_ in maps.items()})
        program.code.image.read_declarations = partial(_declarations, program.code, maps)
        self._watchers.add_image(program.code.image)
        self.discard_code()

    def relink(self) -> None:
        """An extern has gained a value, or a mock has come or gone."""
        for program in self.programs.loaded:
            program.links.link()
        self.discard_code()

    def discard_code(self) -> None:
        self.linking = object()
        self.runner.tiers.discard_code()

    def context_for(self, program: LoadedProgram, name: str) -> ProgramContext:
        function = program.code.functions[name]
        if function.pc not in self.contexts:
            entry = Entry(program, function, program.type_of(name))
            self.contexts[function.pc] = self.parts.make(context_class(entry.type), entry)
        return self.contexts[function.pc]

    def enter(
        self, context: ProgramContext, fields: Mapping[str, Any] = {}, mem: bytes | None = None
    ) -> None:
        """Make its program the one that `run` runs."""
        self.check_idle("start a run")
        self.invocation.context = context
        if context.function.pc not in self._entered:
            self._entered.add(context.function.pc)
            for sentence in context.program.assumptions(context.function.name):
                self.output.note(sentence)
        if fields and any(str(path).startswith("task") for path in fields):
            from emu.ebpf.model.tasks import Tasks

            fields = self.parts[Tasks].take_fields(fields)
        context.configure(fields, mem)

    def run(self, inputs: Inputs, *, keep: bool = False) -> Run | None:
        """The last invocation, if it was stopped or is to be kept. A fault is raised."""
        routine = self.programs.routines[self.invocation.context.function.pc]
        return self.runner.run(routine, inputs, keep=keep)

    def locate(self, address: int) -> Region | None:
        from emu.ebpf.kernel.regions import locate

        return locate(self.memory, self.invocation, self.maps, self.programs, address)

    def check_idle(self, action: str) -> None:
        if self.runner.is_running:
            raise UsageError(f"a tool or mock cannot {action} inside a run")


def _declarations(code: Code, maps: Mapping[str, Map]) -> Declarations:
    from emu.ebpf.maps.described import ObjectDeclarations

    return ObjectDeclarations(code.source, maps)
