"""Entries to routines and exits from them, where the engine has a clock."""

from collections.abc import Callable, Sequence

from emu.instrument.args import Arg, ArgKind
from emu.instrument.image import Instruction, Routine, Trace
from emu.instrument.paths.analysis import Analysis
from emu.instrument.paths.table import Slicer
from emu.instrument.paths.tokens import ENTRY, EXIT
from emu.instrument.probes import IPoint
from emu.instrument.storage import WordBuffer
from emu.instrument.tool import Tool
from emu.jit import u64, when_hot
from emu.jit.language.raw import Struct

WIDTH = 4
_CLOCK, _PREVIOUS_PC, _POINTER = map(Arg, (ArgKind.CLOCK, ArgKind.PREVIOUS_PC, ArgKind.ENTRY_SP))
_ROWS = 1 << 13  # so that they stay in the processor's cache


class Row(Struct):
    """An exit has only a token and the clock, and a block only a token."""

    token: u64
    clock: u64
    previous_pc: u64
    stack_pointer: u64


class Entries(Analysis):
    """A tool's analyses share one, so each is recorded once."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self.routines: list[Routine] = []
        self._watched: set[Routine] = set()
        self.rows = WordBuffer(tool._emu.buffers, self._take, WIDTH, _ROWS)
        self._followers: list[Callable[[memoryview], None]] = []
        self._slices = Slicer()

    def add_follower(self, compiled: Callable[[memoryview], None]) -> None:
        self._followers.append(when_hot(compiled))

    def on_trace(self, trace: Trace) -> None:
        """Most routines never run, so each gets its probes when its start is found."""
        routine = trace.routine
        if routine.image.architecture.counts_blocks and self._look_at(trace.instructions):
            entry = ENTRY + len(self.routines)
            routine.insert_record(IPoint.BEFORE, self.rows, entry, _CLOCK, _PREVIOUS_PC, _POINTER)
            routine.insert_record(IPoint.AFTER, self.rows, EXIT, _CLOCK, 0, 0)
            self.routines.append(routine)
            self._watched.add(routine)

    def _look_at(self, code: Sequence[Instruction]) -> bool:
        return code[0].pc == code[0].routine.pc and code[0].routine not in self._watched

    def _take(self, words: memoryview) -> None:
        for part in self._slices(words, WIDTH):
            for follow in self._followers:
                follow(part)
