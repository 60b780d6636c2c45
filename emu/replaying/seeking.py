"""A replay that can also go back, through checkpoints that it takes on its way."""

import pickle
import resource
import sys
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from emu.errors import Fault
from emu.instrument.footprint import Footprint
from emu.instrument.instrumentation import Instrumentation, Wiring
from emu.instrument.journal import EndOfTrace
from emu.instrument.runs import Runs
from emu.instrument.steps import Step
from emu.instrument.tool import Tool
from emu.instrument.tracefile.reader import TraceReader
from emu.replaying.journal import Stream
from emu.replaying.rests import MAX_REST_BYTES, Moment, Rests
from emu.replaying.session import Playback, Replay
from emu.replaying.turns import Turns

MOST_CHECKPOINTS = 64
MAX_CHECKPOINT_BYTES = 300 << 20  # in all
_LEAST_SPACING = 256
_NO_INVOCATION = _NOT_BEGUN = -1
NEVER = sys.maxsize, sys.maxsize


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
    """Its tool watches only while it is `play`ing, and must change nothing.

    If it `has_rests`, it also takes checkpoints within invocations. Then the tool, or another that
    is given to `watch_with`, may see nothing before the `alarm`, and it leaves after the `limit`.
    """

    alarm: Moment = 0, 0
    limit: Moment = NEVER
    is_leaving = False  # set from another thread

    def __init__(self, trace: TraceReader, tool: Tool, engine: str, run: int | str) -> None:
        playback = Playback(trace, _KeptStream)
        super().__init__(playback, [tool], engine, run=run, progress=self.check_leaving)
        streams = (playback.journal, playback.checks, playback.effects)
        self._streams = [stream for stream in streams if isinstance(stream, _KeptStream)]
        self.lengths = array("Q")  # in instructions, of each invocation that has ever ended
        self.faults: dict[Moment, Fault] = {}  # of those, and children's crashes
        self.turns: dict[int, Turns] = defaultdict(Turns)  # by invocation, if it `has_rests`
        self._instrumentation.listeners.append(self._note_runs)
        self._spacing = max(-(-self.saved.invocations // MOST_CHECKPOINTS), _LEAST_SPACING)
        self._checkpoints, self._bytes = {0: self._checkpoint()}, 0
        self._latest = dict[int, Callable[[], None]]()  # where it was last sent
        self.rests, self._rested_at = Rests(self.machine.is_over_limit), _NOT_BEGUN
        self._watchers = {tool: self._instrumentation}
        self._tool, self.most_bytes, self.footprint = tool, MAX_REST_BYTES, Footprint()
        self.has_rests = self.machine.follow(self)

    def watch_with(self, tool: Tool) -> None:
        if tool not in self._watchers:
            self._watchers[tool] = self._instrumentation.beside({"another": tool})
        self._tool = tool

    def forget(self, tool: Tool) -> None:
        self._watchers.pop(tool, None)

    def seek(self, invocation: int, instructions: int = 0) -> None:
        """To the start of an invocation or a checkpoint in it, or as far as the run goes."""
        known = {(at, _NOT_BEGUN): back for at, back in (self._checkpoints | self._latest).items()}
        goal = invocation, instructions
        if rest := self.rests.latest(goal):
            known[rest.moment] = rest.rewind
        nearest = max(at for at in known if at <= goal)
        if self.ended or not nearest <= (self.position, self._rested_at) <= goal:
            known[nearest]()
        self._go(invocation, _NO_INVOCATION)
        if not self.ended and nearest[0] != invocation:
            self._latest = {invocation: self._checkpoint()}

    def play(self, invocation: int) -> None:
        """On to the start of that invocation."""
        self._go(invocation, None)

    def leave(self) -> None:
        """The invocation that is running is about to be cut off, and so is not as saved."""
        self._journal.has_left = True

    def check_leaving(self, share: float | None = None) -> None:
        if self.is_leaving:
            self.leave()
            raise EndOfTrace

    @property
    def has_left(self) -> bool:
        return self._journal.has_left

    def watchers(self) -> tuple[Instrumentation, int]:
        invocation, instructions = max(self.alarm, (self.position, 0))
        return self._watchers[self._tool], instructions if invocation == self.position else NEVER[1]

    def note_turn(self, instructions: int, thread: int) -> None:
        if (self.position, instructions) >= self.rests.last:
            self.turns[self.position].note(instructions, thread)

    def rest(self, instructions: int) -> int:
        if (now := (self.position, instructions)) > self.limit:
            self.leave()
            raise EndOfTrace
        if now > self.rests.last:
            self._instrumentation.flush()
            self.rests.add(now, self._checkpoint(instructions), self.footprint.take())
        later = self.position, instructions + self.rests.gap(instructions)
        return later[1] if later <= self.limit else self.limit[1] + 1

    def close(self) -> None:
        self.machine.close()
        for stream in self._streams:
            stream.close()

    def _wire(self, wiring: Wiring) -> Wiring:
        return super()._wire(wiring)._replace(wrap=None)

    def _do(self, step: Step) -> None:
        self._step, self._rested_at = step, _NOT_BEGUN
        super()._do(step)

    def _go(self, goal: int, watched: int | None) -> None:
        self._instrumentation.only = watched
        while not self.ended:
            self.advance(min(goal, (self.position // self._spacing + 1) * self._spacing))
            is_due = not self.position % self._spacing and self.position not in self._checkpoints
            if is_due and not self.ended and self._bytes < MAX_CHECKPOINT_BYTES:
                before = _peak_bytes()
                self._checkpoints[self.position] = self._checkpoint()
                self._bytes += _peak_bytes() - before
            if self.position >= goal:
                return

    def _checkpoint(self, instructions: int = _NOT_BEGUN) -> Callable[[], None]:
        """A function that comes back here."""
        state, position = self.machine.snapshot(), self.position
        step = self._next_step if instructions == _NOT_BEGUN else self._step
        snapshots, entry_point = dict(self._snapshots), self._entry_point
        rewinds = [part.mark() for part in self._streams] + [self._journal.mark()]

        def rewind() -> None:
            self.leave()
            self._instrumentation.flush()
            self.machine.restore(state)
            self._instrumentation.invocations, self._next_step = position, step
            self._snapshots, self._entry_point = dict(snapshots), entry_point
            self.ended = self.interrupted = False
            self._rested_at = instructions
            for each in rewinds:
                each()

        return rewind

    def _note_runs(self, runs: Runs) -> None:
        if not self._journal.has_left:
            self.lengths.extend(runs.instructions[len(self.lengths) - runs.first :])
            if (run := runs.cut_short) and run.fault:
                self.faults[run.index, max(run.instructions - 1, 0)] = run.fault


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10
