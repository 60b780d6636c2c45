"""Decoding the blocks that unicorn finds, and showing them to tools as traces."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from operator import attrgetter

from emu.instrument.instrumentation import Instrumentation
from emu.instrument.probes import NO_PROBES, Probe, ProbeTable
from emu.native.arch.isa import LONGEST_INSTRUCTION, NativeInstruction
from emu.native.engine.images import Images, NativeImage
from emu.native.engine.memory import Memory

Found = tuple[NativeInstruction, ProbeTable]  # with what `on_trace` attached to its trace


def merged(own: dict[int, list[Probe]], shared: dict[int, list[Probe]], pc: int) -> Sequence[Probe]:
    """One place's probes from a trace's table and the session's, in firing order."""
    if pc not in own or pc not in shared:
        return own.get(pc) or shared.get(pc, ())
    return sorted((*own[pc], *shared[pc]), key=attrgetter("rank"))


class Discovery:
    """A trace is one block that lies in one routine.

    It also ends wherever the engine might restart unicorn, so that tools see the same traces
    whichever way the engine runs.
    """

    def __init__(self, memory: Memory, images: Images, tools: Instrumentation | None) -> None:
        self._memory, self._images, self._tools = memory, images, tools
        self._traces: dict[tuple[NativeInstruction, ...], ProbeTable] = {}

    def instructions(self, pc: int, size: int) -> list[Found]:
        """Those of a block, up to the first that must not run."""
        found: list[Found] = []
        end = pc + size
        while pc < end and not (found and found[-1][0].operation.refusal):
            found += self._trace(pc, end)
            pc = found[-1][0].next_pc
        return found

    def forget(self, addresses: range) -> None:
        self._traces = {key: t for key, t in self._traces.items() if key[0].pc not in addresses}

    def _trace(self, pc: int, end: int) -> list[Found]:
        routine = self._images.routine_at(pc, self._memory)
        assert isinstance(routine.image, NativeImage)
        # Unicorn's block may end in the middle of an instruction that it does not know.
        code = self._memory.peek(pc, end - pc + LONGEST_INSTRUCTION)
        end = min(end, routine.pc + routine.size)
        instructions: list[NativeInstruction] = []
        shown = routine.image.shown
        for ins in routine.image.decode(routine, code, pc):
            operation = ins.operation
            if instructions and (operation.starts_block or operation.starts_stepped_block):
                break
            if (known := shown.setdefault(ins.pc, ins)).raw != ins.raw:
                known = shown[ins.pc] = ins
            instructions.append(known)
            if operation.refusal or ins.pc + len(ins.raw) >= end:
                break
        key = tuple(instructions)
        if not (probes := self._traces.get(key)):
            probes = self._tools.add_trace(key) if self._tools else NO_PROBES
            self._traces[key] = probes
        return list(zip(key, repeat(probes)))
