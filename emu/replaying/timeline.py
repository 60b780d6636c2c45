"""A trace as Perfetto's JSON, in which one unit of time is one instruction."""

import math
from array import array
from contextlib import suppress
from typing import IO, Any

from emu.errors import Error
from emu.instrument.args import Arg
from emu.instrument.context import Context
from emu.instrument.image import Routine
from emu.instrument.probes import IPoint
from emu.instrument.runs import Run
from emu.instrument.threads import Thread
from emu.instrument.tool import Tool
from emu.instrument.tracefile.chunks import TraceCut
from emu.instrument.tracefile.events import Event
from emu.instrument.tracefile.export import to_json
from emu.instrument.tracefile.reader import SavedRun, TraceReader
from emu.replaying.session import replay

_ROUTINES_TRACK = 1
_EXACT_IN_A_DOUBLE = 1 << 53


def write_perfetto(
    trace: TraceReader, out: IO[str], tool: str | None = None, kind: str | None = None
) -> Error | None:
    """Routines come from a replay, and the saved events are instants.

    The JSON is whole even if the replay ends early; the error that ended it is returned.
    """
    runs = trace.runs
    document = _Document(out)
    lanes = [_Lanes(document, run) for run in runs]
    waiting, failure = iter(lanes), None
    try:
        for _ in replay(trace, lambda: [_Routines(next(waiting))]):
            pass
    except Error as error:
        failure = error
    for run_lanes in lanes:
        run_lanes.leave_all()
    with suppress(TraceCut):
        for run, item in trace.batches(tool, kind):
            during = item.invocation if isinstance(item, Event) else None
            for event in item.events() if run < len(lanes) else ():  # the file may be growing
                lanes[run].instant(event, during)
    document.close()
    return failure


class _Document:
    def __init__(self, out: IO[str]) -> None:
        self._out, self._separator = out, "\n"
        out.write('{"otherData": {"unit": "one microsecond is one instruction"}, "traceEvents": [')

    def add(self, event: dict[str, Any]) -> None:
        self._out.write(self._separator + to_json(event))
        self._separator = ",\n"

    def close(self) -> None:
        self._out.write("\n]}\n")


class _Lanes:
    """One run: a process with a track for the routines of each stack, and one for each tool."""

    def __init__(self, document: _Document, run: SavedRun) -> None:
        self._document, self._pid = document, run.index + 1
        self._starts = array("Q", [0])  # of each invocation
        self._now = 0
        self._track = _ROUTINES_TRACK
        self._stacks: dict[int, list[tuple[int, str]]] = {self._track: []}  # open, by track
        self._open = self._stacks[self._track]
        self._tracks: dict[object, int] = {}  # by tool or stack
        self._next_instant: dict[str, int] = {}
        title = (run.report or {}).get("program") or run.program.name
        self._add("M", "process_name", 0, _ROUTINES_TRACK, args={"name": title})
        self._add("M", "thread_name", 0, _ROUTINES_TRACK, args={"name": "routines"})

    def switch_to(self, stack: object, title: str | None) -> None:
        """A run's first stack has no title of its own."""
        self._track = self._track_of(stack, title) if title else _ROUTINES_TRACK
        self._open = self._stacks.setdefault(self._track, [])

    def enter(self, pc: int, name: str, instructions: int) -> None:
        args = {"invocation": len(self._starts) - 1, "pc": hex(pc)}
        self._add("B", name, self._advance(instructions), self._track, args=args)
        self._open.append((pc, name))

    def leave(self, pc: int, instructions: int) -> None:
        """Routines that were left without a return, as by longjmp, end with their caller."""
        self._advance(instructions)
        if any(open_pc == pc for open_pc, _ in reversed(self._open)):
            while self._leave_one() != pc:
                pass

    def end_invocation(self, instructions: int) -> None:
        self._starts.append(self._advance(instructions))
        self.leave_all()

    def leave_all(self) -> None:
        for self._track, self._open in reversed(self._stacks.items()):  # noqa: B020
            while self._open:
                self._leave_one()

    def instant(self, event: dict[str, Any], during: int | None) -> None:
        tool, kind = event.pop("tool"), event.pop("kind")
        title = f"{tool}, thread {event['thread']}" if event.get("thread") else tool
        time = self._next_instant.get(tool, 0)
        invocation, within = event.get("invocation", during), event.get("instructions")
        if isinstance(invocation, int) and 0 <= invocation < len(self._starts):
            start, end = (self._starts[invocation : invocation + 2] * 2)[:2]
            if "invocation" in event and isinstance(within, int):
                time = start + within
            time = min(max(time, start), end)
        self._next_instant[tool] = time + 1
        self._add("i", kind, time, self._track_of(title, title), s="t", args=_exact(event))

    def _track_of(self, owner: object, title: str) -> int:
        if owner not in self._tracks:
            self._tracks[owner] = _ROUTINES_TRACK + 1 + len(self._tracks)
            self._add("M", "thread_name", 0, self._tracks[owner], args={"name": title})
        return self._tracks[owner]

    def _advance(self, instructions: int) -> int:
        self._now = max(self._now, self._starts[-1] + instructions)
        return self._now

    def _leave_one(self) -> int:
        pc, name = self._open.pop()
        self._add("E", name, self._now, self._track)
        return pc

    def _add(self, phase: str, name: str, time: int, track: int, **more: Any) -> None:
        where = {"ts": time, "pid": self._pid, "tid": track}
        self._document.add({"name": name, "ph": phase, **where, **more})


class _Routines(Tool):
    def __init__(self, lanes: _Lanes) -> None:
        self._lanes, self._has_context = lanes, True

    def on_routine(self, routine: Routine) -> None:
        self._has_context = routine.image.architecture.has_values
        if self._has_context:
            routine.insert_call(IPoint.BEFORE, self._enter, Arg.CONTEXT, routine)
            routine.insert_call(IPoint.AFTER, self._leave, Arg.CONTEXT, routine)

    def on_thread_switch(self, thread: Thread) -> None:
        self._thread = thread

    def on_stack_switch(self, stack: object) -> None:
        thread = self._thread
        title = f"thread {thread.index} (process {thread.process.id})"
        if stack is not thread:
            self._lanes.switch_to(stack, f"a coroutine of {title}")
        else:
            self._lanes.switch_to(stack, title if thread.index else None)

    def on_start(self, run: Run) -> None:
        if not self._has_context:
            self._lanes.enter(0, run.program, 0)

    def on_end(self, run: Run) -> None:
        self._lanes.end_invocation(run.instructions)

    def _enter(self, context: Context, routine: Routine) -> None:
        self._lanes.enter(routine.pc, routine.name, context.instructions)

    def _leave(self, context: Context, routine: Routine) -> None:
        self._lanes.leave(routine.pc, context.instructions)


def _exact(value: Any) -> Any:
    """Viewers read numbers as doubles, so the ones that would not survive become strings."""
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_exact(item) for item in value]
    if isinstance(value, int) and abs(value) >= _EXACT_IN_A_DOUBLE:
        return hex(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
