"""The class that users' tools derive from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, overload

from emu.errors import ToolError
from emu.instrument.args import LiveCounter
from emu.instrument.storage import DEFAULT_CAPACITY, Buffer, Counter, Rows
from emu.instrument.table import outline

if TYPE_CHECKING:
    from emu.instrument.events import EventSink
    from emu.instrument.image import Image, Instruction, Routine, Trace
    from emu.instrument.regions import Region
    from emu.instrument.runs import Run, Runs
    from emu.instrument.threads import Process, Signal, Thread


class Answers:
    """What tools can ask of the guest. An engine puts its own functions here."""

    def __init__(self) -> None:
        self.locate: Callable[[int], Region | None] = dict[int, Any]().get
        self.return_names: Callable[[str], Mapping[int, str]] = _no_names
        self.is_debugged = False  # then even a run with no values gives a context
        self.is_stepping = False  # Python runs at every instruction, so compiling gains nothing
        # These two are where `Architecture.counts_blocks`. The clock is that of `ArgKind.CLOCK`.
        self.clock: Callable[[], int] = int
        # Instructions that run together, and where three words count their runs, falls and jumps.
        self.block_runs: list[tuple[Sequence[Instruction], Sequence[int], int]] = []


def _no_names(program: str) -> Mapping[int, str]:
    return {}


class Places(Protocol):
    """A set of pcs."""

    def isdisjoint(self, addresses: range, /) -> bool: ...


class Binding:
    """What ties a tool to its session."""

    def __init__(self) -> None:
        self.name: str | None = None
        self.events: EventSink | None = None
        self.buffers: list[Buffer] = []
        self.analyses: list[object] = []
        self.places: Places | None = None  # if it knows: the only pcs where it attaches probes
        self.answers = Answers()

    def sink(self) -> tuple[EventSink, str]:
        if self.events is None or self.name is None:
            raise ToolError("a tool can emit only once it is part of a session")
        return self.events, self.name


class Tool:
    """Override the hooks that you need. Keyword parameters of `__init__` are the tool's options."""

    _emu: Binding

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        tool = super().__new__(cls)
        tool._emu = Binding()  # here, so that subclasses need not call `super().__init__()`
        return tool

    def __init__(self) -> None:
        pass

    def on_image(self, image: Image) -> None:
        """Once for each image, before any of its code runs."""

    def on_routine(self, routine: Routine) -> None:
        """Once for each routine of an image, whether or not it runs."""

    def on_trace(self, trace: Trace) -> None:
        """Once for each trace."""

    def on_ins(self, ins: Instruction) -> None:
        """Once for each static instruction."""

    def on_start(self, run: Run) -> None:
        """Before each invocation."""

    def on_end(self, run: Run) -> None:
        """After each invocation, however it ended."""

    def on_runs(self, runs: Runs) -> None:
        """After a batch of invocations. Unlike `on_end`, it leaves the loop in native code."""

    def on_process_start(self, process: Process) -> None:
        """Before a process's first thread starts."""

    def on_process_end(self, process: Process) -> None:
        """After its last thread has ended."""

    def on_exec(self, process: Process) -> None:
        """When a process goes on with another program, before any of that runs."""

    def on_thread_start(self, thread: Thread) -> None:
        """When a thread is made, before it runs."""

    def on_thread_end(self, thread: Thread) -> None:
        """After the exits of its open routines have fired."""

    def on_thread_switch(self, thread: Thread) -> None:
        """Probes fire in this thread from now until the next switch."""

    def on_stack_switch(self, stack: object) -> None:
        """Before probes fire on another stack than the last: a thread's or a coroutine's."""

    def on_signal(self, signal: Signal) -> None:
        """When a signal is about to run a handler, or to end or stop a process."""

    def finish(self) -> Any:
        """The tool's result, as plain data."""
        return None

    def render(self, result: Any) -> str:
        """`result` as text for a terminal."""
        return "" if result is None else outline(result)

    def locate(self, address: int) -> Region | None:
        """What an address belongs to just now; None if it is no address."""
        return self._emu.answers.locate(address)

    def verdict(self, run: Run) -> str | None:
        """The name of the value that an invocation returned, such as XDP_DROP."""
        names = self._emu.answers.return_names(run.program)
        return None if run.value is None else names.get(run.value)

    @overload
    def counter(self) -> Counter: ...
    @overload
    def counter(self, *, live: Literal[True]) -> LiveCounter: ...
    def counter(self, *, live: bool = False) -> Counter | LiveCounter:
        """A new counter, for `insert_count`. Probes can read one that is `live`."""
        return LiveCounter() if live else Counter()

    def buffer(
        self,
        consumer: Callable[[Rows], object],
        fields: Sequence[str] | None = None,
        capacity: int = DEFAULT_CAPACITY,
    ) -> Buffer:
        """A new buffer of `capacity` rows, for `insert_record`."""
        buffer = Buffer(consumer, fields, capacity)
        self._emu.buffers.append(buffer)
        return buffer

    def emit(self, kind: str, /, **fields: Any) -> None:
        """Add an event, made of plain data, to the trace."""
        if "tool" in fields or "kind" in fields:
            raise ToolError("an event's fields cannot be named 'tool' or 'kind'")
        events, name = self._emu.sink()
        events.event(name, kind, fields)

    def emit_rows(self, kind: str, rows: Rows) -> None:
        """Add an event for each row of a NumPy structured array, at the cost of one."""
        names = getattr(getattr(rows, "dtype", None), "names", None)
        if not names or "tool" in names or "kind" in names:
            raise ToolError("emit_rows takes a structured array with no field 'tool' or 'kind'")
        events, name = self._emu.sink()
        events.rows(name, kind, rows)
