"""How many bytes of stack a run used."""

import numpy

from emu.instrument.args import Arg
from emu.instrument.image import Image, Instruction, Routine
from emu.instrument.paths.analysis import Analysis
from emu.instrument.probes import IPoint
from emu.instrument.storage import Rows
from emu.instrument.tool import Tool


class StackUse(Analysis):
    """Where each call gets a frame of its own, as in eBPF, a routine uses as much of it as it
    stores to or passes a pointer to. On a shared stack, the pointer is noted at each entry."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._frames: dict[int, int] = {}  # by the routine's pc
        self._pointers: list[int] = []  # the lowest and the highest
        self._depths = tool.buffer(self._take_depths, ["routine", "depth"])
        self._entries = tool.buffer(self._take_pointers, ["pointer"])
        self._top: Arg | None = None
        self._frame_size = 0

    def on_image(self, image: Image) -> None:
        architecture = image.architecture
        if architecture.has_values and architecture.stack_pointer:
            self._top = Arg.reg(architecture.stack_pointer)
            self._frame_size = architecture.frame_size
            for routine in () if self._frame_size else image.routines:
                routine.insert_record(IPoint.BEFORE, self._entries, self._top)

    def on_ins(self, ins: Instruction) -> None:
        if self._top is None or not self._frame_size:
            return
        pointers = [Arg.MEM_ADDRESS] if ins.is_store else []
        if ins.is_call:
            arguments = ins.routine.image.architecture.argument_registers
            pointers += map(Arg.reg, ins.reads if ins.is_syscall else arguments)
        for pointer in pointers:
            depth = self._top - pointer
            inside = depth - 1 < self._frame_size
            ins.insert_record(IPoint.BEFORE, self._depths, ins.routine.pc, depth, when=inside)

    def frame_bytes(self, routine: Routine) -> int | None:
        return self._frames.get(routine.pc, 0) if self._frame_size else None

    @property
    def shared_bytes(self) -> int | None:
        return self._pointers[1] - self._pointers[0] if self._pointers else None

    def _take_depths(self, rows: Rows) -> None:
        for pair in numpy.unique(rows["routine"] << 16 | rows["depth"]).tolist():
            pc, depth = divmod(pair, 1 << 16)
            self._frames[pc] = max(self._frames.get(pc, 0), depth)

    def _take_pointers(self, rows: Rows) -> None:
        seen = [*self._pointers, int(rows["pointer"].min()), int(rows["pointer"].max())]
        self._pointers = [min(seen), max(seen)]
