"""A replay that can also go back, through checkpoints that it takes on its way."""

import pickle
import resource
import sys
import tempfile
from array import array
from collections.abc import Callable
from typing import Any

from emu.instrument.instrumentation import Wiring
from emu.instrument.runs import Runs
from emu.instrument.tool import Tool
from emu.instrument.tracefile.reader import TraceReader
from emu.replaying.journal import Stream
from emu.replaying.session import Playback, Replay

MOST_CHECKPOINTS = 64
MAX_CHECKPOINT_BYTES = 300 << 20  # in all
_LEAST_SPACING = 256
_NO_INVOCATION = -1


class _KeptStream(Stream):
    """It keeps what it has read in a file of its own, since a trace reads only forwards."""

    def __init__(self, trace: TraceReader, stream: str) -> None:
        super().__init__(trace, stream)
        self._file, self._end = tempfile.TemporaryFile(), 0  # noqa: SIM115
        self._unread, self._entries = self._entries, iter(self._read_next, None)
        self._at = self._start = 0  # of the entry after `_next`, and of that one

    def mark(self) -> Callable[[], None]:
        at = self._start if self._next and self._next[1] is not None else self._at

        def rewind() -> None:
            self._at, self._next = at, (-1, None)
            self._entries = iter(self._read_next, None)

        return rewind

    def close(self) -> None:
        self._file.close()

    def _read_next(self) -> Any:
        self._file.seek(self._at)
        if self._at < self._end:
            entry = pickle.load(self._file)
        elif entry := next(self._unread, None):
            pickle.dump(entry, self._file)
            self._end = self._file.tell()
        self._start, self._at = self._at, self._file.tell()
        return entry


class Seeker(Replay):
    """Its tool watches only while it is `play`ing, and must change nothing."""

    def __init__(self, trace: TraceReader, tool: Tool, engine: str, run: int | str, **options: Any):
        playback = Playback(trace, _KeptStream)
        super().__init__(playback, [tool], engine, run=run, **options)
        streams = (playback.journal, playback.checks, playback.effects)
        self._streams = [stream for stream in streams if isinstance(stream, _KeptStream)]
        self.lengths = array("Q")  # in instructions, of each invocation that has ever ended
        self._instrumentation.listeners.append(self._note_lengths)
        self._spacing = max(-(-self.saved.invocations // MOST_CHECKPOINTS), _LEAST_SPACING)
        self._checkpoints, self._bytes = {0: self._checkpoint()}, 0
        self._latest = dict[int, Callable[[], None]]()  # where it was last sent

    def seek(self, invocation: int) -> None:
        """To the start of an invocation, or as far as the run goes."""
        known = self._checkpoints | self._latest
        nearest = max(at for at in known if at <= invocation)
        if self.ended or not nearest <= self.position <= invocation:
            known[nearest]()
        self._go(invocation, _NO_INVOCATION)
        if not self.ended and invocation not in known:
            self._latest = {invocation: self._checkpoint()}

    def play(self, invocation: int) -> None:
        """On to the start of that invocation."""
        self._go(invocation, None)

    def leave(self) -> None:
        """The invocation that is running is about to be cut off, and so is not as saved."""
        self._journal.has_left = True

    def close(self) -> None:
        self.machine.close()
        for stream in self._streams:
            stream.close()

    def _wire(self, wiring: Wiring) -> Wiring:
        return super()._wire(wiring)._replace(wrap=None)

    def _go(self, goal: int, watched: int | None) -> None:
        # A process that is not watched has no probes at all, not even for tools' saved changes.
        needs_probes = self.saved.sites and self.image.architecture.has_threads
        self._instrumentation.only = None if needs_probes else watched
        while not self.ended:
            self.advance(min(goal, (self.position // self._spacing + 1) * self._spacing))
            is_due = not self.position % self._spacing and self.position not in self._checkpoints
            if is_due and not self.ended and self._bytes < MAX_CHECKPOINT_BYTES:
                before = _peak_bytes()
                self._checkpoints[self.position] = self._checkpoint()
                self._bytes += _peak_bytes() - before
            if self.position >= goal:
                return

    def _checkpoint(self) -> Callable[[], None]:
        """A function that comes back here."""
        state, position, step = self.machine.snapshot(), self.position, self._next_step
        snapshots, entry_point = dict(self._snapshots), self._entry_point
        rewinds = [part.mark() for part in self._streams] + [self._journal.mark()]

        def rewind() -> None:
            self.leave()
            self._instrumentation.flush()
            self.machine.restore(state)
            self._instrumentation.invocations, self._next_step = position, step
            self._snapshots, self._entry_point = dict(snapshots), entry_point
            self.ended = self.interrupted = False
            for each in rewinds:
                each()

        return rewind

    def _note_lengths(self, runs: Runs) -> None:
        if not self._journal.has_left:
            self.lengths.extend(runs.instructions[len(self.lengths) - runs.first :])


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10
