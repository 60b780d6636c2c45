"""The tier that compiles to native code."""

import ctypes
from array import array
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from emu.ebpf.engine.executor import Executor, Guest, Report
from emu.ebpf.engine.llvm import driver as job_words
from emu.ebpf.engine.llvm.emitter import LlvmEmitter
from emu.ebpf.engine.llvm.runtime import Runtime
from emu.ebpf.engine.plan import Plan, loop_heads
from emu.ebpf.engine.translator import Translator
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.invocation import ProgramContext
from emu.ebpf.runtime.memory import host_address
from emu.instrument.image import Routine
from emu.jit.machine.backend import Module, compile_ir
from emu.loaders.capture.packets import RECORD, PacketBatch

_WORD = ctypes.c_uint64
_ENTER = ctypes.PYFUNCTYPE(_WORD, *[_WORD] * 8)
_DRIVE = ctypes.PYFUNCTYPE(None, _WORD, _WORD)
# Optimising takes more than linear time in both.
_MOST_OPTIMISED_LINES, _MOST_OPTIMISED_NESTING = 30_000, 16


def _nests_deeply(routine: Routine) -> bool:
    many = len(loop_heads(routine)) > _MOST_OPTIMISED_NESTING  # spares most programs the analysis
    return many and any(loop.depth > _MOST_OPTIMISED_NESTING for loop in routine.cfg.loops)


class LlvmTier(Executor):
    drives = True

    def __init__(self, guest: Guest, plan: Plan) -> None:
        super().__init__(guest, plan)
        self._runtime = Runtime(guest.memory, guest.run)
        self._modules: list[Module] = []
        self._addresses: dict[int, int] = {}
        self._drivers: dict[tuple[ProgramContext, bool], Any] = {}
        self._records = b""

    def call(self, pc: int, arguments: Sequence[int], depth: int, count: int) -> tuple[int, int]:
        r0 = self._enter(self._resolve(pc), *arguments, depth, count)
        return r0, self._guest.run.cells[cells.COUNT]

    def drive(
        self,
        pc: int,
        context: ProgramContext,
        batch: PacketBatch,
        repeat: int,
        owed: int,
        report: Report,
    ) -> None:
        routine, drive = self._resolve(pc), self._driver(context)
        self._records = batch.records
        job = array("Q", bytes(8 * job_words.JOB_WORDS))
        job[job_words.RECORDS] = ctypes.cast(batch.records, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
        job[job_words.PACKETS_LEFT], job[job_words.REPEAT] = batch.packets, repeat
        job[job_words.REPEATS_LEFT] = owed
        job[job_words.TICK], job[job_words.VALUE_MASK] = batch.tick, context.value_mask
        views, packet = self._guest.memory.views, self._guest.run.packet.space.number
        while job[job_words.PACKETS_LEFT] or job[job_words.REPEATS_LEFT]:
            job[job_words.DONE] = 0
            views.unstable = packet
            views.pop(packet, None)
            try:
                drive(routine, host_address(job))
            finally:
                views.unstable, done = -1, job[job_words.DONE]
                report(*(job[at : at + done] for at in (job_words.COUNTS, job_words.VALUES)))

    @cached_property
    def _enter(self) -> Any:
        return _ENTER(self._compile({"enter": job_words.enter(self._runtime)}, 0).address("enter"))

    def _driver(self, context: ProgramContext) -> Any:
        def load_record(position: int) -> None:
            size = RECORD.unpack_from(self._records, position)[2]
            context.load(self._records[position + RECORD.size : position + RECORD.size + size])

        key = context, context.native_layout is None
        if key not in self._drivers:
            definitions: dict[str, str] = {}
            packet, layout = self._guest.run.packet.space, context.native_layout
            job_words.Driver(self._runtime, packet, layout, load_record).define(definitions)
            self._drivers[key] = _DRIVE(self._compile(definitions, 0).address("drive"))
        return self._drivers[key]

    def _resolve(self, pc: int) -> int:
        """The address of a routine's code. It is compiled with all that it calls directly."""
        if pc not in self._addresses:
            emitter = LlvmEmitter(self._guest.run, self._runtime, self._resolve)
            translator = Translator(self._guest, self.plan, emitter)
            emitter.callees.append(self._guest.programs.routines[pc])
            deep = False
            while emitter.callees:
                if f"f{(routine := emitter.callees.pop()).pc}" not in emitter.definitions:
                    translator.routine(routine)
                    deep = deep or _nests_deeply(routine)
            definitions, name = emitter.definitions, f"f{pc}"
            definitions[name] = definitions[name].replace("define internal", "define", 1)
            lines = sum(text.count("\n") for text in definitions.values())
            level = 0 if deep or lines > _MOST_OPTIMISED_LINES else 2
            self._addresses[pc] = self._compile(definitions, level).address(name)
        return self._addresses[pc]

    def _compile(self, definitions: dict[str, str], level: int) -> Module:
        text = "\n".join((*definitions.values(), self._runtime.prelude()))
        self._modules.append(compile_ir(text, level))
        return self._modules[-1]
