"""The tier that compiles to native code."""

from array import array as Words
from typing import Any

from emu.ebpf.engine.executor import Executor, Guest, Report
from emu.ebpf.engine.llvm.driver import Job
from emu.ebpf.engine.llvm.emitter import LlvmEmitter
from emu.ebpf.engine.plan import Plan, loop_heads
from emu.ebpf.engine.translator import Translator
from emu.ebpf.isa.table import SLOT
from emu.instrument.image import Routine
from emu.jit import Array, array, compiled, native, u64
from emu.jit.language import raw
from emu.jit.language.marks import Function, marks_of
from emu.jit.machine.code import Code
from emu.loaders.capture.packets import PacketBatch

# Optimising takes more than linear time in both.
_MOST_OPTIMISED_LINES, _MOST_OPTIMISED_NESTING = 30_000, 16


def _nests_deeply(routine: Routine) -> bool:
    many = len(loop_heads(routine)) > _MOST_OPTIMISED_NESTING  # spares most programs the analysis
    return many and any(loop.depth > _MOST_OPTIMISED_NESTING for loop in routine.cfg.loops)


class LlvmTier(Executor):
    drives = True
    _addresses: Array[u64]  # for each slot where a routine starts: its code, and its entry

    def __init__(self, guest: Guest, plan: Plan) -> None:
        super().__init__(guest, plan)
        self._addresses = array(u64, 2 * (max(guest.programs.routines) // SLOT + 1))
        self._code: list[Code] = []
        self._natives: dict[object, Any] = {}

    @compiled
    def call(self, pc: int, r1: int, r2: int, r3: int, r4: int, r5: int, depth: int) -> int:
        return raw.call(self._resolve(pc, 1), r1, r2, r3, r4, r5, depth)

    def quickest(self, function: Function) -> Function:
        if function not in self._natives:
            self._natives[function] = native(function) if marks_of(function).compiled else function
        return self._natives[function]  # type: ignore[no-any-return]

    def drive(self, pc: int, batch: PacketBatch, repeat: int, owed: int, report: Report) -> None:
        job, entry = Job(batch, repeat, owed), self._resolve(pc, 1)
        drive = native(job.drive)
        while job.packets_left or job.repeats_left:
            job.done = 0
            try:
                drive(self._guest.run, entry)
            finally:
                report(
                    *(Words("Q", done[: job.done].tobytes()) for done in (job.counts, job.values))
                )

    @compiled
    def _resolve(self, pc: int, which: int) -> int:
        if not self._addresses[2 * (pc // SLOT)]:
            self._compile(pc)
        return self._addresses[2 * (pc // SLOT) + which]

    @compiled
    def _code_of(self, pc: int) -> int:
        return self._resolve(pc, 0)

    def _compile(self, pc: int) -> None:
        """With all that it calls directly."""
        emitter = LlvmEmitter(self._guest.memory, self._guest.run, self._code_of)
        translator, definitions = (
            Translator(self._guest, self.plan, emitter),
            emitter.module.definitions,
        )
        emitter.callees.append(self._guest.programs.routines[pc])
        deep = False
        while emitter.callees:
            if f"f{(routine := emitter.callees.pop()).pc}" not in definitions:
                translator.routine(routine)
                deep = deep or _nests_deeply(routine)
        emitter.export(pc)
        lines = sum(text.count("\n") for text in definitions.values())
        self._code.append(
            code := emitter.module.load(0 if deep or lines > _MOST_OPTIMISED_LINES else 2)
        )
        for which, name in enumerate((f"f{pc}", "entry")):
            self._addresses[2 * (pc // SLOT) + which] = code.address(name)
