"""The saved side of a replay: it hands out steps and answers, and notices a run that strays."""

from array import array
from collections.abc import Callable, Iterator
from typing import Any, cast

from emu.errors import InputError
from emu.instrument.guest import Machine
from emu.instrument.journal import Answer, EndOfTrace, Journal, Strayed
from emu.instrument.runs import Runs
from emu.instrument.tracefile.checks import MAX_CHECKED_AT_ONCE, Check, checksum
from emu.instrument.tracefile.chunks import TraceCut
from emu.instrument.tracefile.reader import Checkpoint, SavedRun, TraceReader


class Stream:
    """The entries of one stream of a trace, a run at a time. It reads only when it is asked."""

    def __init__(self, trace: TraceReader, stream: str) -> None:
        self._source, self._entries = (trace, stream), self._read(trace, stream)
        self._next: tuple[int, Any] | None = (-1, None)
        self.run = 0

    def peek(self) -> Any:
        """The next entry of `run`, or None."""
        while self._next and self._next[0] < self.run:
            self._next = next(self._entries, None)
        return self._next[1] if self._next and self._next[0] == self.run else None

    def take(self) -> Any:
        if (entry := self.peek()) is not None:
            self._next = (-1, None)
        return entry

    def skip_to(self, checkpoint: Checkpoint) -> None:
        self._entries, self._next = self._read(*self._source, checkpoint), (-1, None)

    @staticmethod
    def _read(
        trace: TraceReader, stream: str, after: Checkpoint | None = None
    ) -> Iterator[tuple[int, Any]]:
        try:
            for run, record in trace.records(stream, check_all=False, after=after):
                for entry in record.entries():
                    if not isinstance(entry, list):
                        raise record.malformed()
                    yield run, entry
        except TraceCut:
            return


class SavedJournal(Journal):
    active = replaying = True

    def __init__(self, path: str, saved: SavedRun, journal: Stream, checks: Stream) -> None:
        self.path, self.saved, self.entries, self._checks = path, saved, journal, checks
        journal.run = checks.run = saved.index
        self.machine: Machine | None = None
        self.has_left = False  # a new tool has stopped the run, so the rest is not as saved
        self._checked = 0
        self._counts, self._values = array("Q"), array("Q")  # of invocations since `_checked`

    def begin(self, machine: Machine) -> None:
        self.machine = machine
        machine.host.instrumentation.listeners.insert(0, self._check_runs)

    @property
    def invocation(self) -> int:
        return self.machine.invocation if self.machine else 0

    def ask(self, question: str, answer: Callable[[], Answer]) -> Answer:
        match self.entries.take():
            case ["answer", asked, given] if asked == question:
                if self.is_past_the_end(self.invocation):
                    raise EndOfTrace
                return cast(Answer, given)
            case None if not self.saved.complete:
                raise EndOfTrace
            case ["answer", asked, _]:
                raise self.strayed(f"it needs {question} where the saved run needed {asked}")
            case ["failed", why]:
                raise self.strayed(f"the saved run failed here with {why}")
        raise self.strayed(f"it needs {question}, which the saved run did not")

    def is_past_the_end(self, invocation: int) -> bool:
        """Whether a cut trace has nothing more to say about this invocation."""
        if self.saved.complete or invocation < self.saved.invocations:
            return False
        following: list[Any] = self.entries.peek() or []
        return following[:1] != ["answer"]

    def check_so_far(self) -> None:
        """Between invocations, where a saved check may cover more than have run."""
        assert self.machine
        self.machine.host.instrumentation.flush()
        if self._counts and (check := self._next_check()):
            self._locate(check, self._counts, self._values)

    def check_state(self, invocations: int, digest: int) -> None:
        """Between steps."""
        assert self.machine
        self.check_so_far()
        instrumentation = self.machine.host.instrumentation
        if invocations != instrumentation.invocations:
            raise self.strayed(
                f"it made {instrumentation.invocations:,} invocations, not {invocations:,}",
                min(invocations, instrumentation.invocations),
            )
        if digest != self.machine.digest():
            raise self.strayed("the guest's state differs after it", max(invocations - 1, 0))

    def mark(self) -> Callable[[], None]:
        """Between invocations. Gives a function that comes back here."""
        checked, counts, values = self._checked, self._counts[:], self._values[:]

        def rewind() -> None:
            self._checked, self._counts, self._values = checked, counts[:], values[:]
            self.has_left = False

        return rewind

    def skip_to(self, checkpoint: Checkpoint) -> None:
        self._checked = checkpoint.end
        del self._counts[:], self._values[:]
        for stream in (self.entries, self._checks):
            stream.skip_to(checkpoint)

    def strayed(self, why: str, invocation: int | None = None) -> Strayed:
        where = self.invocation if invocation is None else invocation
        return Strayed(
            f"{self.path}: the replay strays from the saved run at invocation {where}: {why}; "
            "the saved results and events still open without -t"
        )

    def malformed(self, what: str) -> InputError:
        return InputError(f"{self.path}: the trace is damaged: {what} is malformed")

    def _next_check(self) -> Check | None:
        match self._checks.peek():
            case None:
                return None
            case [int(end), int(crc), bytes(marks)]:
                if 0 < end - self._checked <= MAX_CHECKED_AT_ONCE:
                    return Check(end, crc, marks)
        raise self.malformed("a digest")

    def _check_runs(self, runs: Runs) -> None:
        """Batches end wherever this engine likes, so they are cut again as the saved ones were."""
        if self.has_left:
            return
        self._counts.extend(runs.instructions)
        self._values.extend(runs.values)
        while self._counts:
            if (check := self._next_check()) is None:
                if self.saved.complete:
                    raise self.strayed("the saved run ended before it", self._checked)
                del self._counts[:], self._values[:]
                return
            size = check.end - self._checked
            counts, values = self._counts[:size], self._values[:size]
            if len(counts) < size:
                if not runs.values:  # a fault or stop, which always has a check of its own
                    self._locate(check, counts, values)
                return
            if checksum(counts, values) != check.crc:
                self._locate(check, counts, values)
                why = f"there or by invocation {check.end - 1}, a result or count differs"
                raise self.strayed(why, self._checked)
            del self._counts[:size], self._values[:size]
            self._checked = check.end
            self._checks.take()

    def _locate(self, check: Check, counts: "array[int]", values: "array[int]") -> None:
        """Raise, if the check can tell which invocation differs."""
        if (stray := check.first_stray(self._checked, counts, values)) is not None:
            raise self.strayed("its result or its count of instructions differs", stray)
