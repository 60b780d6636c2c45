"""The library's front door: a program, its state and its tools."""

from __future__ import annotations

import os
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NoReturn, Self, Unpack

from emu.ebpf.surface import BpfSurface
from emu.errors import BAD_INPUT, INTERRUPTED, CutShort, Fault, UsageError, unknown_name
from emu.files import StrPath, announced_outputs, check_distinct, check_output, protecting, sparing
from emu.guests import load_together
from emu.instrument.events import EventCallback, EventSink
from emu.instrument.guest import ENGINES, Host, Program
from emu.instrument.instrumentation import Instrumentation, Wiring
from emu.instrument.journal import Journal
from emu.instrument.runs import Run, Runs
from emu.toolbox import ToolSpec, blame_exit, make_tools

if TYPE_CHECKING:
    from emu.agx.surface import ShaderInputs
    from emu.ebpf.surface import BpfInputs
    from emu.native.surface import ProcessInputs
    from emu.recording.file import TraceFile
    from emu.recording.recorder import Recorder

    class Inputs(BpfInputs, ProcessInputs, ShaderInputs):
        """What `run` takes, for one guest or another."""


Source = StrPath | bytes | Program


class Snapshot:
    """A guest's state, for `restore` on the session that took it."""

    def __init__(self, session: Session, state: object, slot: int) -> None:
        self._session, self._state, self._slot = session, state, slot


class Session(BpfSurface):
    """Runs a program under tools. State carries on from one `run` to the next.

    `source` may be a list of eBPF objects. `settings` are the guest's: `seed`, `btf` and so
    on. With `trace`, the session is saved to that file, which is complete once it has finished.
    """

    def __init__(
        self,
        source: Source | Sequence[Source],
        tools: Iterable[ToolSpec] | ToolSpec = (),
        engine: str = "auto",
        *,
        isa: str | None = None,
        on_event: Callable[[dict[str, Any]], object] | None = None,
        progress: Callable[[float | None], object] = lambda share: None,
        trace: StrPath | TraceFile | None = None,
        **settings: Any,
    ) -> None:
        if engine not in ENGINES:
            raise UsageError(unknown_name("engine", engine, ENGINES))
        self.program = load_together(source if isinstance(source, list | tuple) else [source], isa)  # type: ignore[list-item]
        self.image = self.program.image
        self._check_settings(settings)
        with announced_outputs() as announced:
            self.tools = make_tools(tools)
        saved_to = trace if isinstance(trace, str | os.PathLike | None) else trace.name
        check_distinct(outputs := [saved_to, *(announced or ())])
        self._outputs = outputs
        self.cut_short: CutShort | None = None
        self._returns: Counter[int] = Counter()
        self._entry_point: str | None = None
        self._fault: Fault | None = None
        self.interrupted = self._running = False
        self._new_slots, self._free_slots = count(), list[int]()
        self._results: dict[str, Any] | None = None
        self._rendered: dict[str, str] | None = None
        self._recorder: Recorder | None = None
        self._own_trace: TraceFile | None = None
        events = EventCallback(on_event) if on_event else EventSink()
        wiring = self._wire(Wiring(self.tools, events, Journal()))
        try:
            if trace is not None:
                wiring = self._record(trace, wiring)
            self._instrumentation = Instrumentation(wiring)
            self._instrumentation.listeners.append(self._count_returns)
            host = Host(self._instrumentation, wiring.journal, engine, progress)
            self.machine = self.program.start(host, **settings)
            if self._recorder:
                self._recorder.begin(self.machine, self._returns)
        except BaseException as error:
            self._fail(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._interrupt()
        if error is None or (
            self._recorder and isinstance(error, Fault | CutShort | KeyboardInterrupt)
        ):
            self.finish()
        else:
            self.machine.close()
            self._close_trace(error)

    @property
    def status(self) -> int:
        """The exit status of `emu run`."""
        if self.interrupted:
            return INTERRUPTED
        if self.cut_short:
            return BAD_INPUT
        return self._fault.status if self._fault else self.machine.exit_status or 0

    @property
    def has_finished(self) -> bool:
        return self._results is not None

    def run(self, program: str | None = None, **inputs: Unpack[Inputs]) -> Run:
        """One invocation. A guest's fault is raised; the session can go on afterwards."""
        run: Run = self._invoke(self.machine.run, program, inputs)
        return run

    def run_job(self, program: str | None = None, **flags: Any) -> None:
        """What `emu run` does with these flags: `pcap=FILE`, `repeat=N`, `maps=FILE` and so on."""
        flags = {name: value for name, value in flags.items() if value is not None}
        for name in sorted(flags.keys() - self.program.job_names):
            raise UsageError(f"--{name.replace('_', '-')} does not apply to {self.program.kind}")
        named = [(o, path) for o in self.program.options for path in o.paths(flags.get(o.name))]
        check_distinct([*self._outputs, *(path for o, path in named if o.value == "output")])
        if self._own_trace:
            with protecting(path for _, path in named if isinstance(path, str | os.PathLike)):
                check_output(self._own_trace.name)
        self._invoke(self.machine.run_job, program, flags)

    def snapshot(self) -> Snapshot:
        """The guest's state between runs, to `restore` any number of times."""
        self._check_idle("take a snapshot")
        return self._take_snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        """Put the guest back. Tools and the count of invocations go on."""
        self._check_idle("restore a snapshot")
        if not isinstance(snapshot, Snapshot) or snapshot._session is not self:
            raise UsageError("restore takes a snapshot that this same session took")
        self._restore(snapshot)

    def finish(self) -> dict[str, Any]:
        """End the session and return each tool's result, by name."""
        if self._results is None:
            try:
                self._results = self._finish_tools()
                if self._recorder:
                    self._recorder.save_report(self.report(), self.rendered(), self.status)
            except BaseException as error:
                self._fail(error)
            self._close_trace(self.cut_short)
        return self._results

    def report(self) -> dict[str, Any]:
        """End the session and return what `emu run --json` prints."""
        results = self.finish()
        notes = [*self.program.notes, *self.machine.notes]
        if dropped := self._instrumentation.events.dropped:
            notes.append(
                f"tools emitted {dropped:,} events that were not kept; "
                "save them with -o TRACE or print them with --events"
            )
        names = self.machine.return_names(self._entry_point) if self._entry_point else {}
        named = {str(value): name for value, name in names.items()}
        return {
            "program": self._entry_point,
            "invocations": self._instrumentation.invocations,
            "returns": {str(value): times for value, times in sorted(self._returns.items())},
            **({"return_names": named} if named else {}),
            "fault": str(self._fault) if self._fault else None,
            **({"fault_details": self._fault.as_data()} if self._fault else {}),
            "tools": results,
            **self.machine.summary(),
            **({"notes": notes} if notes else {}),
        }

    def rendered(self) -> dict[str, str]:
        """End the session and return each tool's result as text for a terminal."""
        results = self.finish()
        if self._rendered is None:
            try:
                self._rendered = {name: self.tools[name].render(results[name]) for name in results}
            except SystemExit as error:
                raise blame_exit(error, self.tools) from None
        return self._rendered

    def _wire(self, wiring: Wiring) -> Wiring:
        return wiring

    def _record(self, trace: StrPath | TraceFile, wiring: Wiring) -> Wiring:
        from emu.recording.file import TraceFile
        from emu.recording.recorder import Recorder

        if not isinstance(trace, TraceFile):
            with protecting(each.image.name for each in (self.program, *self.program.others)):
                trace = TraceFile(trace)
            self._own_trace = trace
        self._recorder = Recorder(trace, self.program, wiring)
        return self._recorder.wiring

    def _fail(self, error: BaseException) -> NoReturn:
        error = blame_exit(error, self.tools)
        self._close_trace(error)
        raise error

    def _close_trace(self, error: BaseException | None) -> None:
        self._recorder = None
        if self._own_trace:
            self._own_trace.close(error)

    def _finish_tools(self) -> dict[str, Any]:
        try:
            if self._recorder:
                self._recorder.save_state()
            with sparing(self.cut_short is not None):
                results = self._instrumentation.finish()
        finally:
            self.machine.close()
        return {name: results[name] for name in self.tools}

    def _invoke(
        self, method: Callable[..., Any], program: str | None, inputs: Mapping[str, Any]
    ) -> Any:
        self._check_idle("start a run")
        self._enter(self.program.find_entry_point(program))
        self._running = True
        try:
            return method(self._entry_point, **inputs)
        except Fault as fault:
            self._fault = fault
            raise
        except CutShort as cut:
            self.cut_short = cut
            raise
        except SystemExit as error:
            raise blame_exit(error, self.tools) from None
        except KeyboardInterrupt:
            self._interrupt()
            raise
        finally:
            self._running = False

    def _check_idle(self, wish: str) -> None:
        if self._results is not None:
            raise UsageError("this session has finished; start a new one")
        if self._running:
            raise UsageError(f"a tool or mock cannot {wish} inside a run")

    def _take_snapshot(self) -> Snapshot:
        slot = self._free_slots.pop() if self._free_slots else next(self._new_slots)
        snapshot = Snapshot(self, self.machine.snapshot(), slot)
        # A trace names snapshots by slot, and reusing those lets a replay free them too.
        weakref.finalize(snapshot, self._free_slots.append, slot)
        if self._recorder:
            self._recorder.mark("snapshot", slot)
        return snapshot

    def _restore(self, snapshot: Snapshot) -> None:
        if self._recorder:
            self._recorder.mark("restore", snapshot._slot)
        self.machine.restore(snapshot._state)

    def _enter(self, entry_point: str) -> None:
        if self._recorder and entry_point != self._entry_point:
            self._recorder.enter(entry_point)
        self._entry_point = entry_point

    def _interrupt(self, note: str = "interrupted; this report is partial") -> None:
        if not self.interrupted:
            self.interrupted = True
            self.machine.notes.append(note)
        if self._recorder:
            self._recorder.interrupt()

    def _count_returns(self, runs: Runs) -> None:
        runs.count_values(self._returns)

    def _check_settings(self, given: Iterable[str]) -> None:
        known = self.program.setting_names
        for name in given:
            if name in self.program.job_names:
                raise UsageError(f"{name} is no setting of a session; give it to run_job")
            if name not in known:
                raise UsageError(unknown_name("setting", name, known))
