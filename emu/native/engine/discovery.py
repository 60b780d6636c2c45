"""Decoding the blocks that unicorn finds, and showing them to tools as traces."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from emu.instrument.image import Block, Trace
from emu.instrument.instrumentation import Instrumentation
from emu.instrument.probes import Probe, ProbeTable
from emu.native.arch.isa import LONGEST_INSTRUCTION, NativeInstruction
from emu.native.engine.images import Images, NativeImage
from emu.native.engine.memory import Memory

_NO_PROBES = ProbeTable()


class Found(NamedTuple):
    ins: NativeInstruction
    own: ProbeTable  # what `on_trace` attached to the trace that it is in


def merged(own: dict[int, list[Probe]], shared: dict[int, list[Probe]], pc: int) -> Sequence[Probe]:
    """One place's probes from a trace's table and the session's, in firing order."""
    if pc not in own:
        return shared.get(pc, ())
    return sorted((*own[pc], *shared.get(pc, ())), key=attrgetter("rank"))


class Discovery:
    """A trace is one block that lies in one routine.

    It also ends wherever the engine might restart unicorn, so that tools see the same traces
    whichever way the engine runs.
    """

    def __init__(self, memory: Memory, images: Images, tools: Instrumentation | None) -> None:
        self._memory, self._images, self._tools = memory, images, tools
        self._traces: dict[tuple[int, bytes], list[Found]] = {}
        self._shown: dict[int, bytes] = {}  # the latest instruction at each pc

    def instructions(self, pc: int, size: int) -> list[Found]:
        """Those of a block, up to the first that must not run."""
        found: list[Found] = []
        end = pc + size
        while pc < end and not (found and found[-1].ins.operation.refusal):
            found += self._trace(pc, end)
            pc = found[-1].ins.next_pc
        return found

    def forget(self, addresses: range) -> None:
        self._traces = {key: t for key, t in self._traces.items() if key[0] not in addresses}

    def _trace(self, pc: int, end: int) -> list[Found]:
        routine = self._images.routine_at(pc, self._memory)
        assert isinstance(routine.image, NativeImage)
        # Unicorn's block may end in the middle of an instruction that it does not know.
        code = self._memory.bytes[pc : end + LONGEST_INSTRUCTION]
        end = min(end, routine.pc + routine.size)
        instructions: list[NativeInstruction] = []
        raws = {}
        for ins in routine.image.decode(routine, code, pc):
            operation = ins.operation
            if instructions and (operation.starts_block or operation.starts_stepped_block):
                break
            instructions.append(ins)
            raws[ins.pc] = ins.raw
            if operation.refusal or ins.next_pc >= end:
                break
        key = pc, b"".join(raws.values())
        if key not in self._traces or not raws.items() <= self._shown.items():
            self._shown |= raws
            own = self._tools.add_trace(Trace([Block(instructions)])) if self._tools else _NO_PROBES
            self._traces[key] = [Found(ins, own) for ins in instructions]
        return self._traces[key]
