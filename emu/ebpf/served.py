"""A kernel that starts empty, and is filled by the bpf() calls of a command."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from emu.ebpf.api.names import Names
from emu.ebpf.api.steps import Note, RunBatch
from emu.ebpf.isa.image import ARCHITECTURE
from emu.ebpf.machine import BpfMachine
from emu.ebpf.options import OPTIONS
from emu.ebpf.runtime.invocation import ProgramContext
from emu.ebpf.runtime.linux import REVISION
from emu.ebpf.runtime.program_types import RETURN_NAMES
from emu.ebpf.syscall import steps
from emu.ebpf.syscall.loaded import Loaded
from emu.errors import FAULTED, Fault, UsageError, naming
from emu.files import read_bytes
from emu.instrument.guest import Host, Machine, Program
from emu.instrument.image import Image
from emu.instrument.runs import Runs
from emu.instrument.steps import Step


class ServedProgram(Program):
    kind = "a command's eBPF programs"
    isa = "ebpf"
    options = OPTIONS
    revision = REVISION
    owns_standard_streams = True

    def __init__(self, name: str, data: bytes) -> None:
        self.data, self.image, self.entry_points = data, Image(name, ARCHITECTURE), [name]
        self.image.is_from_file = False

    @property
    def job_names(self) -> set[str]:
        return {"command", "objects"}

    def start(self, host: Host, **settings: Any) -> Machine:
        host.instrumentation.add_image(self.image)
        return ServedMachine(host, self.revision, settings)

    def describe(self) -> dict[str, Any]:
        return {"command": self.image.name}


class _Tally:
    """Of the programs that have one name."""

    def __init__(self) -> None:
        self.invocations, self.returns = 0, Counter[int]()
        self.fault: Fault | None = None


class ServedMachine(BpfMachine):
    step_types = (*BpfMachine.step_types, *steps.ALL)

    def __init__(self, host: Host, revision: int, settings: Mapping[str, Any]) -> None:
        super().__init__({}, Names({}), str, host, revision, **settings)
        self._loaded = Loaded(self.kernel)
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)
        self._running = ""
        host.instrumentation.listeners.append(self._count)

    def track(self) -> None:
        """It has state beside the kernel's."""

    def run_job(self, entry_point: str, **flags: Any) -> None:
        from emu.ebpf.syscall.server import serve

        for path in flags.get("objects", ()):
            data = read_bytes(path)
            with naming(path):
                self.do(steps.AddObjectFile(data=data))
        self.do(Note(text="emu has no verifier, so Linux may refuse a program that loads here"))
        status = serve(flags["command"], self._loaded, self.do, self.host.journal.active)
        self.exit_status = status or FAULTED * any(each.fault for each in self._tallies.values())

    def context_for(self, name: str) -> ProgramContext:
        if name not in self._loaded.programs:
            raise UsageError(f"no program {name} has been loaded")
        return self._loaded.context_for(name)

    def return_names(self, entry_point: str) -> Mapping[int, str]:
        program = self._loaded.programs.get(entry_point)
        if program is None and len(self._tallies) == 1:  # the command's, then
            program = self._loaded.programs.get(self._running)
        type = program and program.known_type(program.code.entry_points[0])
        return RETURN_NAMES.get(type.name, {}) if type else {}

    def perform(self, step: Step) -> Any:
        if isinstance(step, RunBatch):
            self._running = step.program
        elif step.tags["do"] == "bpf":
            return self._loaded.perform(step)
        return super().perform(step)

    def summary(self) -> dict[str, Any]:
        programs = []
        for name, tally in self._tallies.items():
            names, fault = self.return_names(name), tally.fault
            programs.append(
                {
                    "program": name,
                    "invocations": tally.invocations,
                    "returns": {str(value): n for value, n in sorted(tally.returns.items())},
                    "return_names": {str(v): names[v] for v in sorted(tally.returns) if v in names},
                    "fault": str(fault) if fault else None,
                    **({"fault_details": fault.as_data()} if fault else {}),
                }
            )
        return {**super().summary(), "programs": programs}

    def _count(self, runs: Runs) -> None:
        tally = self._tallies[self._running.partition("#")[0]]
        tally.invocations += len(runs.instructions)
        runs.count_values(tally.returns)
        tally.fault = tally.fault or (runs.cut_short.fault if runs.cut_short else None)
