"""The path that ran, as a stream of tokens.

Probes record one token for each block, and one for each entry to and exit from a routine. Most
invocations repeat an earlier one's path, so equal paths are counted and followed once. A long
invocation goes through in pieces, which keeps memory flat.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from emu.errors import Fault
from emu.instrument.args import Arg
from emu.instrument.image import Image, Instruction, Routine, Trace
from emu.instrument.paths.analysis import Analysis
from emu.instrument.paths.table import Slicer
from emu.instrument.probes import IPoint, attacher
from emu.instrument.runs import Run, Runs
from emu.instrument.storage import WordBuffer
from emu.instrument.threads import Process, Signal, Thread
from emu.instrument.tool import Tool
from emu.jit import Array, Record, compiled, u64, when_hot
from emu.jit import array as zeros

# A token is a kind plus a number.
KIND = 7 << 60
BLOCK = 0 << 60  # an index into `blocks`
ENTRY = 1 << 60  # an index into `routines`
EXIT = 2 << 60  # the pc where the routine ended
# These end an invocation. Where routines nest, so does the outermost routine's EXIT.
END = 3 << 60
CUT_AT = 4 << 60  # the pc of an instruction that began, but faulted or was stopped
CUT_BEFORE = 5 << 60  # the pc of an instruction that the budget did not reach

Code = tuple[Instruction, ...]  # a block's

_PIECE = 1 << 15  # tokens
_MOST_KEPT_BYTES = 16 << 20
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL")


def reached(code: Code, token: int) -> int:
    """How many of a block's instructions began, given the token that came next."""
    kind, pc = token & KIND, token & ~KIND
    if kind in (EXIT, CUT_AT, CUT_BEFORE):
        for position, ins in enumerate(code):
            if ins.pc == pc:
                return position + (kind != CUT_BEFORE) or len(code)
    return len(code)


def cut_token(fault: Fault) -> int:
    return (CUT_BEFORE if fault.kind == "budget" else CUT_AT) + (fault.pc or 0)


class _Nesting(Record):
    depth: int
    place: u64
    found: u64
    ends: Array[u64]  # the places just after each exit from the outermost routine

    @compiled
    def scan(self, tokens: Array[u64]) -> None:
        for token in tokens:
            self.place += 1
            if token >= ENTRY:
                self.depth += 1 if token < EXIT else -1
                if not self.depth:
                    self.ends[self.found] = self.place
                    self.found += 1


class Lane:
    """One thread's stream, or the only one. Those who follow it keep their place in `states`."""

    def __init__(self) -> None:
        self.states: dict[object, Any] = {}
        self.held = array("Q")  # the end of the newest invocation
        self.is_midway = False  # whether the start of that invocation has been followed
        self.is_over = False


class PathRecorder(Analysis):
    """Gives `follow` each piece of a lane, and how many times it ran.

    One that is `for_calls` always has entries and exits, and is idle where the engine counts.
    """

    def __init__(
        self, tool: Tool, follow: Callable[[memoryview, int, Lane], None], for_calls: bool = False
    ) -> None:
        super().__init__(tool)
        self.blocks: list[Code] = []
        self._numbers: dict[Code, int] = {}
        self.routines: list[Routine] = []
        self._follow, self._for_calls, self._routines_nest = follow, for_calls, False
        self._buffer = WordBuffer(tool._emu.buffers, self._take, 1, _PIECE)
        self._tail_call_exits: set[int] = set()
        self._paths: Counter[bytes] = Counter()
        self._lane, self._lanes = Lane(), dict[Thread, Lane]()
        self._nesting = _Nesting()
        self._nesting.ends = zeros(u64, _PIECE)
        self._scan, self._slices = when_hot(self._nesting.scan), Slicer()

    def number(self, code: Code) -> int:
        """Its index in `blocks`. Each process is shown the same instructions in a new block."""
        number = self._numbers.setdefault(code, len(self.blocks))
        if number == len(self.blocks):
            self.blocks.append(code)
        return number

    def finish(self) -> None:
        self._close_all()
        self._follow_kept_paths()

    def on_image(self, image: Image) -> None:
        self._routines_nest = image.architecture.routines_nest
        if image.architecture.counts_blocks:
            self._stop_hook("on_trace")
            if not self._for_calls:
                self._buffer.shape(self._buffer.fields)
                attacher().probes_in(image).paths += ((self._buffer, self.number),)
        elif self._for_calls or self._routines_nest:
            for routine in image.routines:
                routine.insert_record(IPoint.BEFORE, self._buffer, ENTRY + len(self.routines))
                routine.insert_record(IPoint.AFTER, self._buffer, Arg.PC + EXIT)
                self.routines.append(routine)

    def on_trace(self, trace: Trace) -> None:
        for block in trace.blocks:
            code = tuple(block.instructions)
            block.insert_record(IPoint.BEFORE, self._buffer, BLOCK + self.number(code))
            if (last := code[-1]).is_tail_call:
                self._tail_call_exits.add(EXIT + last.pc)

    def on_runs(self, runs: Runs) -> None:
        if runs.cut_short or not self._routines_nest:
            self._buffer.drain()
            if runs.cut_short:
                self._cut(runs.cut_short)
            self._close_all()

    def on_thread_switch(self, thread: Thread) -> None:
        if self._lane.is_over:
            self._close(self._lane, END)
        self._lane = self._lanes.get(thread) or self._lanes.setdefault(thread, Lane())

    def on_thread_end(self, thread: Thread) -> None:
        if lane := self._lanes.pop(thread, None):
            lane.is_over = True
            if lane is not self._lane:  # the running one may yet prove to be cut
                self._close(lane, END)

    def on_exec(self, process: Process) -> None:
        self._close(self._lane, END)

    def on_signal(self, signal: Signal) -> None:
        """What the interrupted code goes on to read is not in this stretch of the stream."""
        self._close(self._lane, (CUT_AT if signal.name in _FAULTS else CUT_BEFORE) + signal.pc)

    def _take(self, tokens: memoryview) -> None:
        lane = self._lane
        if len(tokens) > _PIECE // 2 and not (lane.held or self._routines_nest or self._for_calls):
            lane.is_midway = True  # there are no exits to hold back, so spare a copy
            self._follow(tokens, 1, lane)
            return
        ends = self._ends_in(tokens) if self._routines_nest else []
        lane.held.frombytes(tokens.cast("B"))
        if ends:
            self._keep_whole_invocations(ends)
        if len(lane.held) > _PIECE // 2 and (ready := _before_last_exits(lane.held)):
            self._follow_first(ready, lane)

    def _ends_in(self, tokens: memoryview) -> list[int]:
        """Where invocations end, once these are held too. The newest may yet prove to be cut."""
        nesting, held = self._nesting, self._lane.held
        ends = [len(held)] if held and not nesting.depth else []
        nesting.place, nesting.found = len(held), 0
        for part in self._slices(tokens):
            self._scan(part)
        ends += nesting.ends[: nesting.found].tolist()
        return ends if nesting.depth else ends[:-1]

    def _keep_whole_invocations(self, ends: list[int]) -> None:
        lane, start = self._lane, 0
        if self._tail_call_exits:
            ends = [end for end in ends if lane.held[end - 1] not in self._tail_call_exits]
        if not ends:
            return
        raw, known = lane.held.tobytes(), len(self._paths)
        if lane.is_midway:
            start = ends.pop(0)
            self._follow(memoryview(lane.held[:start]), 1, lane)
        bounds = [start, *ends]
        self._paths.update([raw[8 * start : 8 * end] for start, end in pairwise(bounds)])
        lane.held, lane.is_midway = lane.held[bounds[-1] :], False
        if len(self._paths) > known and sum(map(len, self._paths)) > _MOST_KEPT_BYTES:
            self._follow_kept_paths()

    def _follow_first(self, count: int, lane: Lane) -> None:
        tokens, lane.held, lane.is_midway = memoryview(lane.held), lane.held[count:], True
        self._follow(tokens[:count], 1, lane)

    def _cut(self, run: Run) -> None:
        """The exits that closed its routines were no returns; the first tells where it was."""
        lane = self._lane
        ready = _before_last_exits(lane.held)
        lane.held, exits = lane.held[:ready], lane.held[ready:]
        if run.fault:
            self._close(lane, cut_token(run.fault))
        else:
            self._close(lane, CUT_AT + exits[0] - EXIT if exits else CUT_BEFORE)

    def _close(self, lane: Lane, token: int) -> None:
        if lane.held or lane.is_midway:
            lane.held.append(token)
            self._follow_first(len(lane.held), lane)
        lane.is_midway, self._nesting.depth = False, 0

    def _close_all(self) -> None:
        for lane in (self._lane, *self._lanes.values()):
            self._close(lane, END)

    def _follow_kept_paths(self) -> None:
        by_times = defaultdict(list)
        for path, times in self._paths.items():
            by_times[times].append(path)
        self._paths.clear()
        for times, paths in by_times.items():
            tokens = memoryview(bytearray().join(paths)).cast("Q")
            for start in range(0, len(tokens), _PIECE):
                self._follow(tokens[start : start + _PIECE], times, self._lane)


def _before_last_exits(tokens: "array[int]") -> int:
    end = len(tokens)
    while end and tokens[end - 1] & KIND == EXIT:
        end -= 1
    return end
