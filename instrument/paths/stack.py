"""How many bytes of stack a run used."""

from emu.instrument.args import WORD_MASK, Arg
from emu.instrument.image import Image, Instruction, Routine, Trace
from emu.instrument.paths.analysis import Analysis, shared
from emu.instrument.paths.entries import WIDTH, Entries, Row
from emu.instrument.paths.table import Slicer
from emu.instrument.probes import IPoint
from emu.instrument.storage import WordBuffer
from emu.instrument.tool import Tool
from emu.jit import Array, Record, compiled, grown, u64, when_hot
from emu.jit.language.raw import address_of


class _Extremes(Record):
    depths: Array[u64]  # by routine
    lowest: u64 = WORD_MASK
    highest: u64

    @compiled
    def take_depths(self, rows: Array[u64]) -> None:
        for at in range(0, len(rows), 2):
            self.depths[rows[at]] = max(self.depths[rows[at]], rows[at + 1])

    @compiled
    def take_pointers(self, rows: Array[u64]) -> None:
        below, highest = self.lowest - 1, self.highest  # rows with no pointer have 0
        for at in range(0, len(rows), WIDTH):
            pointer = Row.at(address_of(rows) + 8 * at).stack_pointer
            below, highest = min(below & WORD_MASK, pointer - 1 & WORD_MASK), max(highest, pointer)
        self.lowest, self.highest = below + 1, highest


class StackUse(Analysis):
    """Where each call gets a frame of its own, as in eBPF, a routine uses as much of it as it
    stores to or passes a pointer to. On a shared stack, the pointer is noted at each entry."""

    def __init__(self, tool: Tool) -> None:
        self._seen, self._numbers = _Extremes(), dict[Routine, int]()
        shared(Entries, tool).add_follower(self._seen.take_pointers)
        super().__init__(tool)
        take, slices = when_hot(self._seen.take_depths), Slicer()
        self._depths = WordBuffer(tool._emu.buffers, lambda rows: [*map(take, slices(rows, 2))], 2)
        self._stack: object = None
        self._ranges: dict[object, tuple[int, int]] = {}  # of the stacks that are not running
        self._top: Arg | None = None
        self._frame_size = 0

    def on_image(self, image: Image) -> None:
        architecture = image.architecture
        if architecture.frame_size and architecture.stack_pointer:
            self._top = Arg.reg(architecture.stack_pointer)
            self._frame_size = architecture.frame_size
            self._numbers |= {r: n for n, r in enumerate(image.routines, len(self._numbers))}
            self._seen.depths = grown(self._seen.depths, u64, len(self._numbers))
        else:
            self._stop_hook("on_trace")

    def on_stack_switch(self, stack: object) -> None:
        seen = self._seen
        self._ranges[self._stack], self._stack = (seen.lowest, seen.highest), stack
        seen.lowest, seen.highest = self._ranges.pop(stack, (WORD_MASK, 0))

    def on_trace(self, trace: Trace) -> None:
        if self._top is not None:
            for ins in trace.instructions:
                self._watch(ins, self._top)

    def _watch(self, ins: Instruction, top: Arg) -> None:
        pointers = [Arg.MEM_ADDRESS] if ins.is_store else []
        if ins.is_call:
            arguments = ins.routine.image.architecture.argument_registers
            pointers += map(Arg.reg, ins.reads if ins.is_syscall else arguments)
        for pointer in pointers:
            number, depth = self._numbers[ins.routine], top - pointer
            inside = depth - 1 < self._frame_size
            ins.insert_record(IPoint.BEFORE, self._depths, number, depth, when=inside)

    def frame_bytes(self, routine: Routine) -> int | None:
        return self._seen.depths[self._numbers[routine]] if self._frame_size else None

    @property
    def shared_bytes(self) -> int | None:
        """Of the stack that got deepest."""
        ranges = (*self._ranges.values(), (self._seen.lowest, self._seen.highest))
        return max((high - low for low, high in ranges if low <= high), default=None)
