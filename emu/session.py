"""The library's front door: a program, its state and its tools."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from emu.errors import Fault, UsageError, unknown_name
from emu.files import StrPath
from emu.guests import load
from emu.instrument.events import EventCallback, EventSink
from emu.instrument.guest import Host, Program
from emu.instrument.instrumentation import Instrumentation
from emu.instrument.journal import Journal
from emu.instrument.runs import Run, Runs
from emu.toolbox import ToolSpec, make_tools

ENGINES = ("auto", "python", "llvm")


class Session:
    """Runs a program under tools. State carries on from one `run` to the next.

    What is particular to the guest, such as `maps`, `globals` and `mock`, is its machine's and
    shows through. `settings` are the guest's too: `seed`, `max_instructions`, `btf` and so on.
    """

    def __init__(
        self,
        source: StrPath | bytes | Program,
        tools: Iterable[ToolSpec] = (),
        engine: str = "auto",
        *,
        isa: str | None = None,
        on_event: Callable[[dict[str, Any]], object] | None = None,
        progress: Callable[[float | None], object] = lambda share: None,
        **settings: Any,
    ) -> None:
        if engine not in ENGINES:
            raise UsageError(unknown_name("engine", engine, ENGINES))
        self.program = source if isinstance(source, Program) else load(source, isa)
        self.image = self.program.image
        self._check_names(settings, self.program.setting_names)
        self._events = EventCallback(on_event) if on_event else EventSink()
        self._instrumentation = Instrumentation(make_tools(tools), self._events)
        self._instrumentation.listeners.append(self._count_returns)
        self.tools = self._instrumentation.tools
        self._returns: Counter[int] = Counter()
        self._entry_point: str | None = None
        self._fault: Fault | None = None
        self._results: dict[str, Any] | None = None
        host = Host(self._instrumentation, Journal(), engine, progress)
        self.machine = self.program.start(host, **settings)

    def __getattr__(self, name: str) -> Any:
        if name == "machine":  # construction failed
            raise AttributeError(name)
        return getattr(self.machine, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if exception[0] is None:
            self.finish()
        else:
            self.machine.close()

    def run(self, program: str | None = None, **inputs: Any) -> Run:
        """One invocation. A guest's fault is raised; the session can go on afterwards."""
        run: Run = self._invoke(self.machine.run, program, inputs)
        return run

    def run_job(self, program: str | None = None, **flags: Any) -> None:
        """What `emu run` does with these flags: `pcap=FILE`, `repeat=N`, `maps=FILE` and so on."""
        self._check_names(flags, self.program.job_names)
        self._invoke(self.machine.run_job, program, flags)

    def finish(self) -> dict[str, Any]:
        """End the session and return each tool's result, by name."""
        if self._results is None:
            try:
                self._results = self._instrumentation.finish()
            finally:
                self.machine.close()
        return self._results

    def report(self) -> dict[str, Any]:
        """End the session and return what `emu run --json` prints."""
        results = self.finish()
        notes = [*self.program.notes, *self.machine.notes]
        if self._events.dropped:
            notes.append(
                f"tools emitted {self._events.dropped:,} events that were not kept; "
                "save them with -o TRACE or print them with --events"
            )
        return {
            "program": self._entry_point,
            "invocations": self._instrumentation.invocations,
            "returns": {str(value): count for value, count in sorted(self._returns.items())},
            "fault": str(self._fault) if self._fault else None,
            **({"fault_details": self._fault.as_data()} if self._fault else {}),
            "tools": results,
            **self.machine.summary(),
            **({"notes": notes} if notes else {}),
        }

    def rendered(self) -> dict[str, str]:
        """End the session and return each tool's result as text for a terminal."""
        return {name: self.tools[name].render(result) for name, result in self.finish().items()}

    def _invoke(
        self, method: Callable[..., Any], program: str | None, inputs: Mapping[str, Any]
    ) -> Any:
        if self._results is not None:
            raise UsageError("this session has finished; start a new one")
        self._entry_point = self.program.find_entry_point(program)
        try:
            return method(self._entry_point, **inputs)
        except Fault as fault:
            self._fault = fault
            raise

    def _count_returns(self, runs: Runs) -> None:
        self._returns.update(runs.values)

    def _check_names(self, given: Iterable[str], known: frozenset[str]) -> None:
        for name in given:
            if name not in known:
                flag = "--" + name.replace("_", "-")
                raise UsageError(f"{flag} does not apply to {self.program.kind}")
