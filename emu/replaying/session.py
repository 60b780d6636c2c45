"""Running a saved run again, under any tools."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, NoReturn

from emu import files, guests
from emu.errors import Fault, InputError, UsageError, naming
from emu.instrument import steps
from emu.instrument.guest import Program
from emu.instrument.instrumentation import Wiring
from emu.instrument.journal import EndOfTrace
from emu.instrument.runs import Runs
from emu.instrument.tool import Tool
from emu.instrument.tracefile.reader import Checkpoint, SavedRun, TraceReader, open_trace
from emu.recording.file import TraceFile
from emu.replaying.effects import SavedEffects
from emu.replaying.journal import SavedJournal, Stream
from emu.session import Session, Snapshot
from emu.toolbox import ToolSpec, blame_exit

Tools = Iterable[ToolSpec] | Callable[[], Iterable[ToolSpec]]

_SAVED_ALONE = "a replay can only do what was saved; move it with advance"


class Playback:
    """One pass over a trace, which the replays of its runs share, in order."""

    def __init__(self, source: files.StrPath | TraceReader, kind: type[Stream] = Stream) -> None:
        self.reader = source if isinstance(source, TraceReader) else open_trace(source)
        streams = (kind(self.reader, name) for name in ("journal", "checks", "effects"))
        self.journal, self.checks, self.effects = streams
        self._loaded: Program | None = None

    def load(self, run: SavedRun) -> Program:
        if self._loaded is None or self._loaded.data is not run.program.data:
            self._loaded = guests.load_saved(run.program)
        return self._loaded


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
) -> Iterator[Replay]:
    """Replay each run of a trace, or those of `program`, and yield its finished session.

    `tools` are as for a Session, or a function that makes them for each run. With `only`, they
    watch that invocation alone, and it is the last. A trace that is cut short is replayed as far
    as it goes, and then raises TraceCut. `trace` saves the replay, with its tools' events.
    """
    reader = (playback := Playback(source)).reader
    if only is not None:
        reader.skim()
    runs = [run for run in reader.select_runs(program, only) if run.settings is not None]
    specs = tools if callable(tools) else list(tools)
    if len(runs) > 1 and not callable(specs) and any(isinstance(spec, Tool) for spec in specs):
        raise UsageError(
            "this trace has several runs, and each needs fresh tools: "
            "give classes or a function that makes them, or choose a program"
        )
    with ExitStack() as stack:
        output, interrupt = None, None
        for run in runs:
            if trace is not None and output is None:
                with files.protecting([reader.path]):
                    output = TraceFile(trace)
                stack.enter_context(output)
            fresh = specs() if callable(specs) else specs
            options = {"on_event": on_event, "progress": progress, "trace": output}
            with Replay(playback, fresh, engine, run=run.index, only=only, **options) as session:
                try:
                    session.advance()
                except KeyboardInterrupt as error:
                    interrupt = error
            if interrupt or run is runs[-1]:
                stack.close()  # the caller may never ask for another
            yield session
            if interrupt:
                raise interrupt
    reader.check_complete()


class Replay(Session):
    """A session whose steps come from a trace, as far as `advance` takes it.

    It repeats `saved`: the trace's run of that index, or its first run of that program.
    """

    _needs_every_step = False

    def __init__(
        self,
        source: files.StrPath | TraceReader | Playback,
        tools: Iterable[ToolSpec] | ToolSpec = (),
        engine: str = "auto",
        *,
        run: int | str = 0,
        only: int | None = None,
        **options: Any,
    ) -> None:
        playback = source if isinstance(source, Playback) else Playback(source)
        reader = playback.reader
        index = reader.select_runs(run)[0].index if isinstance(run, str) else run
        if not 0 <= index < len(reader.runs) or (settings := reader.runs[index].settings) is None:
            reader.check_complete()
            raise UsageError(f"there is no run {run}: {reader.path} holds {len(reader.runs)}")
        self.saved, self._only, self.ended = reader.runs[index], only, False
        self._journal = SavedJournal(reader.path, self.saved, playback.journal, playback.checks)
        self._effects = SavedEffects(self._journal, playback.effects)
        self._next_step: steps.Step | None = None
        self._snapshots: dict[int, Snapshot] = {}
        program = playback.load(self.saved)
        if not settings.keys() <= program.setting_names:
            raise self._journal.malformed("its settings record")
        for name in options.keys() - {"on_event", "progress", "trace"}:
            raise UsageError(f"a replay has the saved run's settings, and takes no {name}")
        with files.protecting([reader.path]):
            super().__init__(program, tools, engine, **options, **settings)
        self._reader, self._has_skipped = reader, False
        self._stored: dict[int, list[Checkpoint]] = {}  # that it may use, by their `first`
        if only is not None and not (self._needs_every_step or self._recorder or self.saved.sites):
            for checkpoint in self.saved.checkpoints:
                self._stored.setdefault(checkpoint.first, []).append(checkpoint)
        self._journal.begin(self.machine)
        self._instrumentation.listeners.append(self._drop_rest_of_step)

    @property
    def status(self) -> int:
        is_whole = self.saved.complete and not (self.interrupted or self._journal.has_left)
        if is_whole and self.saved.status is not None:
            return self.saved.status
        return super().status

    @property
    def position(self) -> int:
        """How many invocations have ended, which is the index of the next."""
        return self._instrumentation.invocations

    def advance(self, position: int | None = None) -> None:
        """Go on until that invocation is about to start, or else until the run has `ended`."""
        self._check_idle("advance the replay")
        if position is not None and position < self.position:
            raise UsageError(f"the replay is at {self.position}, and cannot go back to {position}")
        if self.ended:
            return
        self._running = self.ended = True  # an error ends it too
        try:
            has_more = self._play(sys.maxsize if position is None else position)
            if not self._journal.has_left:
                self._journal.check_so_far()
                self._effects.check_done(self.position)
            self.ended = not has_more
        except EndOfTrace:
            self._interrupt("the trace is cut short; this report is partial")
        except KeyboardInterrupt:
            self._interrupt()
            raise
        except SystemExit as error:
            raise blame_exit(error, self.tools) from None
        finally:
            self._running = False

    def restore(self, snapshot: Snapshot) -> NoReturn:
        raise UsageError(_SAVED_ALONE)

    def _invoke(self, *_: object, **__: object) -> NoReturn:
        raise UsageError(_SAVED_ALONE)

    def _wire(self, wiring: Wiring) -> Wiring:
        saved = self._effects
        return wiring._replace(
            tools=saved.among(wiring.tools),
            journal=self._journal,
            wrap=saved.guard,
            only=self._only,
            hidden=saved.stand_ins,
            on_edit=saved.check_edit,
        )

    def _play(self, goal: int) -> bool:
        """Whether there is more, beyond `goal`."""
        while not self._journal.has_left and (self._only is None or self.position <= self._only):
            if step := self._next_step:
                if self.position >= goal and step.invocations > 0:
                    return True
                self._take(step, goal)
                self._skip_ahead(goal)
            elif (entry := self._journal.entries.take()) is not None:
                self._read(entry)
            elif self.saved.complete:
                break
            else:
                raise EndOfTrace
        return False

    def _read(self, entry: list[Any]) -> None:
        journal = self._journal
        match entry:
            case ["entry", str(name)]:
                self._enter(name)
            case ["state", int(invocations), int(digest)]:
                journal.check_state(invocations, digest)
                self._effects.check_done(invocations)
            case ["step", dict(step)]:
                try:
                    self._next_step = steps.decode(step, self.machine.step_types)
                except InputError as error:
                    self._excuse(error)
            case ["snapshot", int(slot)]:
                self._snapshots[slot] = self._take_snapshot()
            case ["restore", int(slot)] if slot in self._snapshots:
                self._restore(self._snapshots[slot])
            case ["answer", question, _]:
                raise journal.strayed(f"it did not need {question}, as the saved run did")
            case ["failed", why]:
                raise journal.strayed(f"the saved run failed here with {why}")
            case _:
                raise journal.malformed("a step")

    def _take(self, step: steps.Step, goal: int) -> None:
        """As much of a step as comes before the next place to stop."""
        position, self._next_step = self.position, None
        if (invocations := step.invocations) > 0:
            if self._journal.is_past_the_end(position):
                raise EndOfTrace
            if self._only is not None:
                goal = min(goal, max(self._only, position + 1))
            if not self.saved.complete:  # past the whole invocations, each must show an answer
                goal = min(goal, max(self.saved.invocations, position + 1))
            if invocations > goal - position:
                step, self._next_step = step.split(goal - position)
        try:
            self._do(step)
        except Fault as fault:
            if self._journal.is_past_the_end(self.position - 1):
                raise EndOfTrace from None
            self._fault, self._next_step = fault, None
        except (InputError, UsageError, LookupError) as error:
            self._excuse(error)

    def _skip_ahead(self, goal: int) -> None:
        """Past invocations that nothing watches, if the trace has what they changed."""
        if self._next_step or not (found := self._stored.pop(self.position, None)):
            return
        assert self._only is not None
        useful = (each for each in found if self.position < each.end <= min(goal, self._only))
        if (checkpoint := max(useful, key=lambda each: each.end, default=None)) is None:
            return
        self._journal.check_so_far()
        records = self._reader.records("changes", check_all=False, after=checkpoint)
        match next((record.value() for _, record in records), None):
            case {"returns": dict(returns), "guest": changes}:
                if not all(type(number) is int for pair in returns.items() for number in pair):
                    raise self._journal.malformed("a checkpoint")
                with naming(self._reader.path):
                    if not self.machine.apply(changes):
                        return
                self._returns, self._has_skipped = Counter(returns), True
                self._instrumentation.invocations = checkpoint.end
                self._journal.skip_to(checkpoint)

    def _do(self, step: steps.Step) -> None:
        try:
            self.machine.do(step)
        except (ArithmeticError, AssertionError, LookupError, ValueError) as error:
            if self._has_skipped and not _is_a_tools(error):
                raise self._journal.malformed("a checkpoint") from None
            raise

    def _excuse(self, refusal: Exception) -> None:
        """A library's user may have caught the same refusal, and gone on."""
        self._next_step = None
        if (self._journal.entries.take() or [None])[0] != "failed":
            raise refusal

    def _drop_rest_of_step(self, runs: Runs) -> None:
        if runs.cut_short:
            self._next_step = None


def _is_a_tools(error: BaseException) -> bool:
    from traceback import walk_tb

    modules = (frame.f_globals.get("__name__", "emu.") for frame, _ in walk_tb(error.__traceback__))
    return any(name.startswith("emu.tools.") or not name.startswith("emu.") for name in modules)
