"""How many bytes of stack a run used."""

from collections.abc import Callable

from emu import jit
from emu.instrument.args import WORD_MASK, Arg
from emu.instrument.image import Image, Instruction, Routine
from emu.instrument.paths.analysis import Analysis
from emu.instrument.paths.table import slices
from emu.instrument.probes import IPoint
from emu.instrument.storage import WordBuffer
from emu.instrument.tool import Tool
from emu.jit import u64


class _Extremes(jit.Record):
    depths: jit.Array[u64]  # by routine
    lowest: u64 = WORD_MASK
    highest: u64

    @jit.compiled
    def take_depths(self, rows: jit.Array[u64]) -> None:
        for at in range(0, len(rows), 2):
            self.depths[rows[at]] = max(self.depths[rows[at]], rows[at + 1])

    @jit.compiled
    def take_pointers(self, pointers: jit.Array[u64]) -> None:
        for pointer in pointers:
            self.lowest, self.highest = min(self.lowest, pointer), max(self.highest, pointer)


class StackUse(Analysis):
    """Where each call gets a frame of its own, as in eBPF, a routine uses as much of it as it
    stores to or passes a pointer to. On a shared stack, the pointer is noted at each entry."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._seen, self._numbers = _Extremes(), dict[Routine, int]()
        self._depths = _buffer(tool, self._seen.take_depths, 2)
        self._entries = _buffer(tool, self._seen.take_pointers, 1)
        self._stack: object = None
        self._ranges: dict[object, tuple[int, int]] = {}  # of the stacks that are not running
        self._top: Arg | None = None
        self._frame_size = 0

    def on_image(self, image: Image) -> None:
        architecture = image.architecture
        if architecture.has_values and architecture.stack_pointer:
            self._top = Arg.reg(architecture.stack_pointer)
            self._frame_size = architecture.frame_size
            for routine in image.routines:
                if self._frame_size:
                    self._numbers[routine] = len(self._numbers)
                else:
                    routine.insert_record(IPoint.BEFORE, self._entries, self._top)
            self._seen.depths = jit.grown(self._seen.depths, u64, len(self._numbers))

    def on_stack_switch(self, stack: object) -> None:
        seen = self._seen
        self._ranges[self._stack], self._stack = (seen.lowest, seen.highest), stack
        seen.lowest, seen.highest = self._ranges.pop(stack, (WORD_MASK, 0))

    def on_ins(self, ins: Instruction) -> None:
        if self._top is None or not self._frame_size:
            return
        pointers = [Arg.MEM_ADDRESS] if ins.is_store else []
        if ins.is_call:
            arguments = ins.routine.image.architecture.argument_registers
            pointers += map(Arg.reg, ins.reads if ins.is_syscall else arguments)
        for pointer in pointers:
            number, depth = self._numbers[ins.routine], self._top - pointer
            inside = depth - 1 < self._frame_size
            ins.insert_record(IPoint.BEFORE, self._depths, number, depth, when=inside)

    def frame_bytes(self, routine: Routine) -> int | None:
        return self._seen.depths[self._numbers[routine]] if self._frame_size else None

    @property
    def shared_bytes(self) -> int | None:
        """Of the stack that got deepest."""
        ranges = (*self._ranges.values(), (self._seen.lowest, self._seen.highest))
        return max((high - low for low, high in ranges if low <= high), default=None)


def _buffer(tool: Tool, take: Callable[[memoryview], None], width: int) -> WordBuffer:
    quick = jit.when_hot(take)
    return WordBuffer(tool._emu.buffers, lambda words: [*map(quick, slices(words, width))], width)
