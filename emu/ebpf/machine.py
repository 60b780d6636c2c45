"""An eBPF program with its state: memory, maps, helpers, and the steps that change them."""

from __future__ import annotations

import random
import zlib
from collections.abc import Callable, Mapping
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from emu.ebpf import cells
from emu.ebpf.contexts.base import ProgramContext
from emu.ebpf.data import Data, Globals
from emu.ebpf.helpers.registry import Helpers
from emu.ebpf.host_calls import HostCalls
from emu.ebpf.kernel.pointers import Provenance
from emu.ebpf.links import Links
from emu.ebpf.live_context import LiveContext
from emu.ebpf.maps.table import MapTable
from emu.ebpf.memory import Memory
from emu.ebpf.mocks import Mock, Mocks
from emu.ebpf.packet import Packet
from emu.ebpf.program_types import RETURN_NAMES, TYPES, ProgramType, type_named
from emu.ebpf.runner import Runner
from emu.errors import Fault, InputError, UsageError, naming
from emu.files import StrPath, read_bytes
from emu.instrument.guest import Host, Machine
from emu.instrument.image import Instruction
from emu.instrument.journal import Step, step_field
from emu.instrument.runs import Run
from emu.loaders.capture.packets import PacketBatch

if TYPE_CHECKING:
    from emu.ebpf.kernel.model import Kernel
    from emu.ebpf.maps.views import Maps
    from emu.ebpf.program import BpfProgram
    from emu.loaders.btf.reader import Btf

DEFAULT_BUDGET = 100_000_000
MAX_PRINTED_LINES = 1000

# Without a capture to tell the time, the first input comes at one second and the rest follow.
_START_TIME, _TIME_STEP = 10**9, 1000

Part = TypeVar("Part")
SomeContext = TypeVar("SomeContext", bound=ProgramContext)


class BpfMachine(Machine):
    context: ProgramContext  # of the program that runs, or last ran

    def __init__(
        self,
        program: BpfProgram,
        host: Host,
        type: str | None = None,
        btf: StrPath | bytes | None = None,
        seed: int = 0,
        max_instructions: int = DEFAULT_BUDGET,
    ) -> None:
        super().__init__(host)
        if not isinstance(max_instructions, int) or not 0 < max_instructions < 1 << 63:
            raise UsageError(f"max_instructions must be 1 to 2^63, not {max_instructions!r}")
        if not isinstance(seed, int) or not isinstance(type, str | None):
            raise UsageError("seed must be an integer, and type a name")
        if host.journal.replaying and not isinstance(btf, bytes | None):
            raise InputError("a trace must hold its BTF, not name a file")
        self.program, self.budget = program, max_instructions
        self._type = type_named(type) if type else None
        self._btf = btf if isinstance(btf, bytes | None) else read_bytes(btf)
        self.settings = {
            "type": type,
            "btf": self._btf,
            "seed": seed,
            "max_instructions": self.budget,
        }
        self.random = random.Random(seed)
        self.routines = {routine.pc: routine for routine in program.image.routines}
        self.printed: list[str] = []  # the first lines of the kernel's trace pipe
        self._lines_printed = 0
        self._contexts: dict[str, ProgramContext] = {}
        self._parts: dict[object, Any] = {}

        self.cells = cells.new_cells()
        self.cells[cells.CLOCK] = _START_TIME - _TIME_STEP
        self.memory = Memory()
        self.packet = Packet(self.memory)  # first, so that 32-bit fields can point into it
        self.stack = self.memory.allocate(
            lambda depth: f"stack frame {depth}", cells.FRAME_BYTES, cells.STACK_FRAMES
        )
        self.code = self.memory.allocate("the program's code", 0)
        self.helpers, self._mocks = Helpers(self), Mocks(self)
        self.data, self.map_table = Data(self), MapTable(self)
        self.links = Links(self, self.kernel_btf if self._btf else None)
        self.calls, self.live_context, self.runner = (
            HostCalls(self),
            LiveContext(self),
            Runner(self),
        )
        host.instrumentation.add_image(program.image)

    # The library's side.

    @cached_property
    def maps(self) -> Maps:
        from emu.ebpf.maps.views import Maps

        return Maps(self)

    @cached_property
    def globals(self) -> Globals:
        return Globals(self)

    @cached_property
    def kernel(self) -> Kernel:
        """The task and kernel memory that tracing programs see."""
        from emu.ebpf.kernel.model import Kernel

        return Kernel(self)

    def mock(self, helper: str | int, answer: Mock | int | str | None) -> None:
        """Answer a helper or kfunc with a constant or a function; None restores its model."""
        self._mocks.set(helper, answer)

    def run(self, entry_point: str, **inputs: Any) -> Run:
        from emu.ebpf.inputs import single_run

        return single_run(self, entry_point, **inputs)

    def run_job(self, entry_point: str, **flags: Any) -> None:
        from emu.ebpf.job import Job

        Job(self, entry_point, flags).run()

    def return_names(self, entry_point: str) -> Mapping[int, str]:
        context = self._contexts.get(entry_point)
        return RETURN_NAMES.get(context.type.name, {}) if context else {}

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"printk": self.printed} if self.printed else {}
        if self._lines_printed > len(self.printed):
            summary["printk_not_shown"] = self._lines_printed - len(self.printed)
        return summary | self.map_table.summary()

    # Steps.

    def do(self, step: Step) -> Any:
        if self._mocks.effects is None:
            return super().do(step)
        self._mocks.effects.append(step)
        return self.perform(step)

    def perform(self, step: Step) -> Any:
        match step.get("do"):
            case "run":
                return self._perform_run(step)
            case "map":
                return self.map_table.perform(step)
            case "kernel":
                return self.kernel.perform(step)
            case "mock":
                return self._mocks.perform(step)
            case "global":
                return self.data.store(
                    step_field(step, "name", str), step_field(step, "value", bytes)
                )
            case "write":
                address, data = step_field(step, "address", int), step_field(step, "data", bytes)
                return self.memory.write(address, data)
            case "note":
                return self.note(step_field(step, "text", str))
        raise InputError(f"an eBPF machine has no step {step.get('do')!r}")

    def digest(self) -> int:
        return zlib.crc32(self.packet.window())

    def _perform_run(self, step: Step) -> Run | None:
        name = self.program.find_entry_point(step_field(step, "program", str))
        records, tick = step_field(step, "records", bytes), step_field(step, "tick", int)
        progress = step_field(step, "progress", float | None)
        batch = PacketBatch(records, step_field(step, "packets", int), tick, progress)
        repeat = step_field(step, "repeat", int)
        if not 0 < repeat < 1 << 63:
            raise UsageError(f"repeat must be 1 to 2^63, not {repeat}")
        self.context = self.context_for(name)
        fields = step_field(step, "ctx", Mapping)
        if any(str(path).startswith("task") for path in fields):
            fields = self.kernel.take_task_fields(fields)
        self.context.configure(fields, step_field(step, "mem", bytes | None))
        routine = self.routines[self.program.functions[name].pc]
        batch = batch.checked() if self.host.journal.replaying else batch
        return self.runner.run(routine, batch, repeat, keep=bool(step.get("keep")))

    # For helpers, maps and contexts.

    @property
    def invocation(self) -> int:
        """The index of the one that is running, or else of the next."""
        return self.cells[cells.INVOCATION]

    @property
    def now(self) -> int:
        """In nanoseconds. The clock stands still during an invocation."""
        return self.cells[cells.CLOCK]

    @property
    def next_time(self) -> int:
        return self.now + _TIME_STEP

    @cached_property
    def kernel_btf(self) -> Btf | None:
        """The types that CO-RE relocates against: those given, or else the object's own."""
        from emu.loaders.btf.reader import read_btf

        with naming("--btf"):
            return read_btf(self._btf) if self._btf else self.program.source.btf

    @cached_property
    def kernel_loads(self) -> frozenset[int]:
        """The loads through kernel pointers, which go to `kernel.load` and do not fault."""
        return frozenset(self.part(Provenance).kernel_loads)

    def type_of(self, name: str) -> ProgramType:
        if found := self._type or self.program.type_of(name):
            return found
        raise UsageError(
            f"neither its section ({self.program.functions[name].section}) nor BTF tells the "
            f"type of {name}; give --type: {', '.join(TYPES)}"
        )

    def context_for(self, name: str) -> ProgramContext:
        if name not in self._contexts:
            program_type = self.type_of(name)
            module, _, class_name = program_type.context.partition(".")
            make = getattr(import_module(f"emu.ebpf.contexts.{module}"), class_name)
            self._contexts[name] = make(self, self.program.functions[name], program_type)
        return self._contexts[name]

    def context_at(self, address: int, kind: type[SomeContext]) -> SomeContext:
        """The context that a helper was passed, which must be the program's own."""
        context = self.context
        if not isinstance(context, kind):
            raise Fault(f"this helper is not for {context.type.name} programs", kind="helper")
        if address != context.address:
            raise Fault(f"this helper takes the program's context, not {address:#x}", kind="helper")
        return context

    def part(self, make: Callable[[BpfMachine], Part]) -> Part:
        """The state that a family of helpers keeps: `make(self)`, made once."""
        if make not in self._parts:
            self._parts[make] = make(self)
        part: Part = self._parts[make]
        return part

    def instruction_at(self, site: int) -> Instruction:
        ins = self.program.image.instruction_at(site & ~cells.PHASE_MASK)
        assert ins is not None
        return ins

    def relink(self) -> None:
        self.links.link()
        self.runner.tiers.discard_code()

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def output(self, kind: str, **fields: Any) -> None:
        """Something that the guest sends to user space; it joins the tools' events."""
        if (events := self.host.instrumentation.events).keeps:
            events.event("guest", kind, {"invocation": self.invocation, **fields})

    def print_line(self, text: str) -> None:
        self._lines_printed += 1
        if len(self.printed) < MAX_PRINTED_LINES:
            self.printed.append(text)
        self.output("printk", text=text)
