"""The protocol that a guest implements: a Frontend loads a Program, which starts a Machine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from emu.errors import UsageError, unknown_name
from emu.instrument.footprint import Footprint
from emu.instrument.image import Image, Routine
from emu.instrument.inspector import Inspector
from emu.instrument.instrumentation import Instrumentation
from emu.instrument.journal import Journal
from emu.instrument.options import Option
from emu.instrument.runs import Run
from emu.instrument.steps import Step

ENGINES = ("auto", "python", "llvm")


class Host(NamedTuple):
    """What a session lends to a machine."""

    instrumentation: Instrumentation
    journal: Journal
    engine: str = "auto"
    # Called now and then in a long job with the share that is done, or None if that is unknown.
    progress: Callable[[float | None], object] = lambda share: None


Tracker = Callable[[], Any]  # gives the changes so far as plain data, or None if it cannot


class Guide(Protocol):
    """A debugger's say within invocations, for a guest whose own are long."""

    most_bytes: int  # for snapshots
    footprint: Footprint  # for the guest to add to, at the latest when it takes one

    def watchers(self) -> tuple[Instrumentation, int]:
        """Whose probes fire in this invocation, and how many instructions can run without them."""

    def note_turn(self, instructions: int, thread: int) -> None:
        """That thread runs from there on."""

    def rest(self, instructions: int) -> int:
        """So many have run. Says after about how many to call it again.

        It may take a snapshot. Once that is restored, the same step goes on from here.
        """


class Frontend(Protocol):
    """The module `emu.<guest>.frontend`."""

    def recognises(self, data: bytes, name: str) -> bool:
        """Whether a file given with no ISA is this guest's. It must import nothing heavy."""

    def load(self, data: bytes, name: str, isa: str | None) -> Program:
        """`name` is for messages and its suffix; the file may be gone."""

    def assemble(self, text: str, name: str, isa: str | None) -> bytes: ...


class Program(ABC):
    """A loaded file. It has no run-time state, and can start any number of machines."""

    image: Image
    data: bytes  # with `image.name` and `isa`, enough to load it again
    isa: str | None = None
    revision = 1  # of the rules that it runs by; 0 for one from a trace of 0.1.0
    entry_points: Sequence[str]
    others: Sequence[Program] = ()  # files that are loaded beside it
    notes: Sequence[str] = ()  # choices made while loading, for the user to see
    listing_header: Sequence[str] = ()  # directives that let the assembler read a listing back

    kind: str  # for messages: "an eBPF program"
    options: Sequence[Option] = ()  # `OPTIONS` in its guest's `options.py`
    owns_standard_streams = False  # then reports go to standard error

    @property
    def setting_names(self) -> set[str]:
        return {option.name for option in self.options if option.is_setting}

    @property
    def job_names(self) -> set[str]:
        return {option.name for option in self.options if not option.is_setting}

    @abstractmethod
    def start(self, host: Host, **settings: Any) -> Machine:
        """A machine in its start state. It shows its images to `host.instrumentation`."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Plain data for `emu info`. A list of dicts with equal keys prints as a table."""

    def joined(self, others: Sequence[Program]) -> Program:
        """A program that starts them all in one machine. Its entry points are this one's."""
        raise UsageError(f"{self.image.name}: is {self.kind}, which runs alone")

    def can_start(self, entry_point: str, flags: Mapping[str, Any]) -> bool:
        """False where it is plain beforehand that this one needs another flag."""
        return True

    def analyses(self) -> dict[str, dict[str, Any]]:
        """Plain data that `emu analyze` adds for this ISA, by routine name."""
        return {}

    def raw_rows(self, routine: Routine) -> Iterable[tuple[int, bytes, str]]:
        """Each instruction's `pc`, `raw` and `raw_text`. A guest may know a quicker way."""
        return ((ins.pc, ins.raw, ins.raw_text) for ins in routine.instructions)

    def find_entry_point(self, name: str | None) -> str:
        if name is None and len(self.entry_points) == 1:
            return self.entry_points[0]
        if name is None:
            raise UsageError(f"name a program: {', '.join(self.entry_points) or 'there are none'}")
        if name not in self.entry_points:
            raise UsageError(unknown_name("program", name, self.entry_points))
        return name


class Machine(ABC):
    """A program with state.

    Everything that changes the state is a step that goes through `do`, so a new machine that is
    started with `settings` and given the same steps and answers reaches the same state.
    """

    step_types: Sequence[type[Step]]  # those that `perform` takes

    def __init__(self, host: Host) -> None:
        self.host = host
        host.instrumentation.answers.return_names = self.return_names
        self.settings: Mapping[str, Any] = {}  # for `start` again: plain data that needs no file
        self.notes: list[str] = []  # defaults taken and things left out, for the user to see
        self.exit_status: int | None = None  # a status that the command line passes through

    def do(self, step: Step) -> Any:
        self.host.journal.step(step)
        try:
            return self.perform(step)
        except BaseException as error:
            self.host.journal.failed(error)
            raise

    @property
    def invocation(self) -> int:
        """The index of the one that is running. An engine that reports in bulk overrides it."""
        return self.host.instrumentation.invocations

    @abstractmethod
    def perform(self, step: Step) -> Any:
        """Carry out a step. A saved one's values may make no sense, which is an InputError.

        A Fault is raised after the invocation's end has been reported.
        """

    @abstractmethod
    def run(self, entry_point: str, **inputs: Any) -> Run:
        """One invocation, for the library."""

    def run_job(self, entry_point: str, **flags: Any) -> None:
        """All that a command line asks for, up to the first fault or stop."""
        self.run(entry_point, **flags)

    def adopt(self, step: Step, original: Machine) -> Step:
        """The step for this machine that does what `step` is about to do to another build's."""
        return step

    def return_names(self, entry_point: str) -> Mapping[int, str]:
        """What the values that it returns are called, where they have names."""
        return {}

    def summary(self) -> dict[str, Any]:
        """Plain data to add to the report."""
        return {}

    def inspector(self) -> Inspector:
        return Inspector()

    def digest(self) -> int:
        """A checksum of state that results do not show, for a replay to compare between steps."""
        return 0

    @abstractmethod
    def snapshot(self) -> Any:
        """The guest's state between steps, for `restore` on this machine, any number of times."""

    @abstractmethod
    def restore(self, snapshot: Any) -> None:
        """Go back or forward to a snapshot. Tools' state and the count of invocations go on."""

    def track(self) -> Tracker | None:
        """Between steps. Start to follow what invocations change, for a trace's checkpoints."""
        return None

    def apply(self, changes: Any) -> bool:
        """Do what a tracker gave, where it was started. False if the invocations must run."""
        return False

    def follow(self, guide: Guide) -> bool:
        """Before a replay's first step. Says whether it will."""
        return False

    def is_over_limit(self) -> bool:
        """Whether the snapshots that are still held take more than the guide allows."""
        return False

    def close(self) -> None:  # noqa: B027
        """Release what the guest holds."""
