"""The path that ran, as a stream of tokens.

Probes record one token for each block, and one for each entry to and exit from a routine. Most
invocations repeat an earlier one's path, so equal paths are counted and followed once. A long
invocation goes through in pieces, which keeps memory flat.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy
from numpy.typing import NDArray

from emu.instrument.args import Arg
from emu.instrument.image import Block, Image, Routine, Trace
from emu.instrument.paths.analysis import Analysis
from emu.instrument.probes import IPoint
from emu.instrument.runs import Run, Runs
from emu.instrument.storage import Rows
from emu.instrument.tool import Tool

Tokens = NDArray[numpy.int64]

# A token is a kind plus a number.
KIND = 7 << 60
BLOCK = 0 << 60  # an index into `blocks`
ENTRY = 1 << 60  # an index into `routines`
EXIT = 2 << 60  # the pc where the routine ended
# These end an invocation. Where routines nest, so does the outermost routine's EXIT.
END = 3 << 60
CUT_AT = 4 << 60  # the pc of an instruction that began, but faulted or was stopped
CUT_BEFORE = 5 << 60  # the pc of an instruction that the budget did not reach

_PIECE = 1 << 16  # tokens
_MOST_KEPT_BYTES = 16 << 20


def reached(block: Block, token: int) -> int:
    """How many of a block's instructions began, given the token that came next."""
    kind, pc = token & KIND, token & ~KIND
    if kind in (EXIT, CUT_AT, CUT_BEFORE):
        for position, ins in enumerate(block.instructions):
            if ins.pc == pc:
                return position + (kind != CUT_BEFORE) or len(block.instructions)
    return len(block.instructions)


class PathRecorder(Analysis):
    """Gives `follow` each piece of the stream, and how many times it ran. Where routines do not
    nest, their entries and exits are in it only `with_routines`."""

    def __init__(
        self, tool: Tool, follow: Callable[[Tokens, int], None], with_routines: bool = False
    ) -> None:
        super().__init__(tool)
        self.blocks: list[Block] = []
        self.routines: list[Routine] = []
        self._follow, self._with_routines, self._routines_nest = follow, with_routines, False
        self._buffer = tool.buffer(self._take, ["token"], _PIECE)
        self._tail_call_exits: list[int] = []
        self._paths: Counter[bytes] = Counter()
        self._held: Tokens = numpy.empty(0, numpy.int64)  # the end of the newest invocation
        self._depth = 0  # where `_held` starts
        self._is_midway = False  # whether `follow` has had the start of that invocation

    def finish(self) -> None:
        if len(self._held) or self._is_midway:
            self._close(END)
        self._follow_kept_paths()

    def on_image(self, image: Image) -> None:
        self._routines_nest = image.architecture.routines_nest
        if self._with_routines or self._routines_nest:
            for routine in image.routines:
                routine.insert_record(IPoint.BEFORE, self._buffer, ENTRY + len(self.routines))
                routine.insert_record(IPoint.AFTER, self._buffer, Arg.PC + EXIT)
                self.routines.append(routine)

    def on_trace(self, trace: Trace) -> None:
        for block in trace.blocks:
            block.insert_record(IPoint.BEFORE, self._buffer, BLOCK + len(self.blocks))
            self.blocks.append(block)
            if (last := block.instructions[-1]).is_tail_call:
                self._tail_call_exits.append(EXIT + last.pc)

    def on_runs(self, runs: Runs) -> None:
        if runs.cut_short:
            self._buffer.drain()
            self._cut(runs.cut_short)
        elif not self._routines_nest:
            self._buffer.drain()
            self._close(END)

    def _take(self, rows: Rows) -> None:
        tokens = numpy.concatenate((self._held, rows["token"].view(numpy.int64)))
        if self._routines_nest:
            tokens = self._keep_whole_invocations(tokens)
        if len(tokens) > _PIECE // 2 and (ready := _before_last_exits(tokens)):
            self._follow(tokens[:ready], 1)
            self._depth += int(_depth_changes(tokens[:ready]).sum())
            self._is_midway, tokens = True, tokens[ready:]
        self._held = tokens

    def _keep_whole_invocations(self, tokens: Tokens) -> Tokens:
        """Returns the rest. The newest invocation stays in it, since it may prove to be cut."""
        ends = numpy.flatnonzero(_depth_changes(tokens[:-1]).cumsum() == -self._depth)
        bounds = [0, *(ends[~numpy.isin(tokens[ends], self._tail_call_exits)] + 1).tolist()]
        if len(bounds) == 1:
            return tokens
        if self._is_midway:
            del bounds[0]
            self._follow(tokens[: bounds[0]], 1)
        self._is_midway, self._depth = False, 0
        raw, known = tokens.tobytes(), len(self._paths)
        self._paths.update([raw[8 * start : 8 * end] for start, end in pairwise(bounds)])
        if len(self._paths) > known and sum(map(len, self._paths)) > _MOST_KEPT_BYTES:
            self._follow_kept_paths()
        return tokens[bounds[-1] :]

    def _cut(self, run: Run) -> None:
        """The exits that closed its routines were no returns; the first tells where it was."""
        ready = _before_last_exits(self._held)
        self._held, exits = self._held[:ready], self._held[ready:]
        if run.fault:
            self._close(
                (CUT_BEFORE if run.fault.kind == "budget" else CUT_AT) + (run.fault.pc or 0)
            )
        else:
            self._close(CUT_AT + int(exits[0]) - EXIT if len(exits) else CUT_BEFORE)

    def _close(self, token: int) -> None:
        self._follow(numpy.append(self._held, token), 1)
        self._held, self._depth, self._is_midway = self._held[:0], 0, False

    def _follow_kept_paths(self) -> None:
        by_times = defaultdict(list)
        for path, times in self._paths.items():
            by_times[times].append(path)
        self._paths.clear()
        for times, paths in by_times.items():
            tokens = numpy.frombuffer(b"".join(paths), numpy.int64)
            for start in range(0, len(tokens), _PIECE):
                self._follow(tokens[start : start + _PIECE], times)


def _depth_changes(tokens: Tokens) -> NDArray[Any]:
    kinds = tokens & KIND
    changes: NDArray[Any] = (kinds == ENTRY).view(numpy.int8) - (kinds == EXIT).view(numpy.int8)
    return changes


def _before_last_exits(tokens: Tokens) -> int:
    end = len(tokens)
    while end and tokens[end - 1] & KIND == EXIT:
        end -= 1
    return end
