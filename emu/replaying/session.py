"""Running a saved run again, under any tools."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from emu import files, guests
from emu.errors import Fault, InputError, UsageError, unknown_name
from emu.instrument.guest import Program
from emu.instrument.journal import EndOfTrace, Step
from emu.instrument.runs import Run
from emu.instrument.tool import Tool
from emu.instrument.tracefile.reader import SavedRun, TraceReader, open_trace
from emu.recording.file import TraceFile
from emu.replaying.effects import SavedEffects
from emu.replaying.journal import Cursor, SavedJournal
from emu.session import Session, Wiring
from emu.toolbox import ToolSpec

Tools = Iterable[ToolSpec] | Callable[[], Iterable[ToolSpec]]

_BEFORE_END, _AFTER_END = "end of trace (before)", "end of trace (after)"


class _Cursors(NamedTuple):
    journal: Cursor
    checks: Cursor
    effects: Cursor


def replay(
    source: files.StrPath | TraceReader,
    tools: Tools = (),
    engine: str = "auto",
    *,
    only: int | None = None,
    program: str | None = None,
    on_event: Callable[[dict[str, Any]], object] | None = None,
    progress: Callable[[float | None], object] = lambda share: None,
    trace: files.StrPath | None = None,
) -> Iterator[ReplayedSession]:
    """Replay each run of a trace, or those of `program`, and yield its finished session.

    `tools` are as for a Session, or a function that makes them for each run. With `only`, they
    watch that invocation alone. A trace that is cut short is replayed as far as it goes, and
    then raises TraceCut. `trace` saves the replay, with its tools' events, as a new trace.
    """
    reader = source if isinstance(source, TraceReader) else open_trace(source)
    runs = [run for run in select_runs(reader, program, only) if run.settings is not None]
    specs = tools if callable(tools) else list(tools)
    if len(runs) > 1 and not callable(specs) and any(isinstance(spec, Tool) for spec in specs):
        raise UsageError(
            "this trace has several runs, and each needs fresh tools: "
            "give classes or a function that makes them, or choose a program"
        )
    cursors = _Cursors(*(Cursor(reader, stream) for stream in _Cursors._fields))
    with ExitStack() as stack:
        output, loaded = None, None
        for run in runs:
            if loaded is None or loaded.data is not run.program.data:
                loaded = guests.load_saved(run.program)
            if trace is not None and output is None:
                with files.protecting([reader.path]):
                    output = TraceFile(trace, private=loaded.owns_standard_streams)
                stack.enter_context(output)
            fresh = specs() if callable(specs) else specs
            options = {"on_event": on_event, "progress": progress, "trace": output}
            session = ReplayedSession(reader, run, cursors, only, loaded, fresh, engine, **options)
            interrupt = session.play()
            if interrupt or run is runs[-1]:
                stack.close()  # the caller may never ask for another
            yield session
            if interrupt:
                raise interrupt
    reader.check_complete()


def select_runs(reader: TraceReader, program: str | None, only: int | None) -> list[SavedRun]:
    runs = reader.runs
    if program is not None:
        names = [run.report["program"] if run.report else None for run in runs]
        if program not in names:
            reader.check_complete()
            raise UsageError(unknown_name("saved program", program, filter(None, names)))
        runs = [run for run, name in zip(runs, names, strict=True) if name == program]
    if only is not None:
        most = max((run.invocations for run in runs), default=0)
        if not 0 <= only < most:
            held = f"invocations 0 to {most - 1}" if most else "no whole invocation"
            raise UsageError(f"there is no invocation {only}: {reader.path} holds {held}")
        runs = [run for run in runs if only < run.invocations]
    return runs


class ReplayedSession(Session):
    """A session whose steps come from a trace. `saved` is the run that it repeats."""

    def __init__(
        self,
        reader: TraceReader,
        saved: SavedRun,
        cursors: _Cursors,
        only: int | None,
        program: Program,
        tools: Iterable[ToolSpec],
        engine: str,
        **options: Any,
    ) -> None:
        self.saved, self._only, settings = saved, only, saved.settings or {}
        self._journal = SavedJournal(reader.path, saved, cursors.journal, cursors.checks)
        self._effects = SavedEffects(self._journal, cursors.effects)
        if not settings.keys() <= program.setting_names:
            raise self._journal.malformed("its settings record")
        super().__init__(program, tools, engine, **options, **settings)
        self._journal.begin(self.machine)

    @property
    def status(self) -> int:
        if self.saved.complete and self.saved.status is not None and not self.interrupted:
            return self.saved.status
        return super().status

    def play(self) -> KeyboardInterrupt | None:
        """Take every step and finish. Gives the Ctrl-C that cut it short, if one did."""
        interrupt = None
        with self:
            try:
                self._take_steps()
            except EndOfTrace:
                self._interrupt("the trace is cut short; this report is partial")
            except KeyboardInterrupt as error:
                self._interrupt()
                interrupt = error
        return interrupt

    def _wire(self, wiring: Wiring) -> Wiring:
        tools = self._effects.among(wiring.tools)
        hidden: dict[str, str | None] = dict(self._effects.stand_ins)
        if not self.saved.complete:
            hidden |= {_BEFORE_END: None, _AFTER_END: None}
            tools = {_BEFORE_END: _StopAtEnd(self._journal), **tools}
            if self._only is not None:
                tools[_AFTER_END] = _StopAfterWatched()
        return Wiring(tools, wiring.events, self._journal, self._effects.guard, self._only, hidden)

    def _take_steps(self) -> None:
        journal = self._journal
        while (entry := journal.entries.take()) is not None:
            match entry:
                case ["entry", str(name)]:
                    self._enter(name)
                case ["state", int(invocations), int(digest)]:
                    journal.check_state(invocations, digest)
                    self._effects.check_done(invocations)
                case ["step", dict(step)]:
                    self._take_step(step)
                case ["answer", question, _]:
                    raise journal.strayed(f"it did not need {question}, as the saved run did")
                case ["failed", why]:
                    raise journal.strayed(f"the saved run failed here with {why}")
                case _:
                    raise journal.malformed("a step")
        if not self.saved.complete:
            raise EndOfTrace

    def _take_step(self, step: Step) -> None:
        try:
            self.machine.do(step)
        except Fault as fault:
            if self._journal.is_past_the_end(self._instrumentation.invocations - 1):
                raise EndOfTrace from None
            self._fault = fault
        except (InputError, UsageError, LookupError) as error:
            # A library's user may have caught the same refusal, and gone on.
            match self._journal.entries.take():
                case ["failed", str(why)] if why.startswith(f"{type(error).__name__}:"):
                    return
            raise


class _StopAtEnd(Tool):
    """Keeps a replay out of the invocations whose effects and answers a cut trace may lack."""

    def __init__(self, journal: SavedJournal) -> None:
        self._journal = journal

    def on_start(self, run: Run) -> None:
        if self._journal.is_past_the_end(run.index):
            raise EndOfTrace


class _StopAfterWatched(Tool):
    def on_end(self, run: Run) -> None:
        raise EndOfTrace
