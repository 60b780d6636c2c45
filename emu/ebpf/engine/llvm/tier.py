"""The tier that compiles to native code."""

from collections.abc import Mapping, Sequence
from typing import Any

from emu.ebpf.engine.executor import Executor, Guest
from emu.ebpf.engine.llvm.emitter import LlvmEmitter
from emu.ebpf.engine.plan import Plan, loop_heads
from emu.ebpf.engine.translator import Translator
from emu.ebpf.isa.table import SLOT
from emu.instrument.image import Routine
from emu.jit import Array, array, compiled, native, u64
from emu.jit.language import raw
from emu.jit.language.marks import Function
from emu.jit.machine.code import Code
from emu.jit.units import working_clock

# Optimising takes more than linear time in both.
_MOST_OPTIMISED_LINES, _MOST_OPTIMISED_NESTING = 30_000, 16


def _nests_deeply(routine: Routine) -> bool:
    many = len(loop_heads(routine)) > _MOST_OPTIMISED_NESTING  # spares most programs the analysis
    return many and any(loop.depth > _MOST_OPTIMISED_NESTING for loop in routine.cfg.loops)


class LlvmTier(Executor):
    _addresses: Array[u64]  # for each slot where a routine starts: its code, and its entry

    def __init__(self, guest: Guest, plan: Plan, *, optimises: bool) -> None:
        super().__init__(guest, plan)
        self._optimises = optimises
        self._addresses = array(u64, 2 * (max(guest.programs.routines) // SLOT + 1))
        self._code: list[Code] = []
        self._natives: dict[object, Any] = {}

    @compiled
    def call(self, pc: int, r1: int, r2: int, r3: int, r4: int, r5: int, depth: int) -> int:
        return raw.call(self._resolve(pc, 1), r1, r2, r3, r4, r5, depth)

    def quickest(self, function: Function) -> Function:
        if not (found := self._natives.get(function)):
            found = self._natives[function] = native(function)
        return found

    def resume(self, pc: int, label: int, variables: Mapping[str, int]) -> Sequence[int]:
        emitter = self._emitter()
        handed, names = emitter.resume_next(label)
        code = self._build(emitter, pc, "resumed")
        for n, name in enumerate(names):
            handed[n] = variables.get(name, 0)
        raw.call(code.address("entry"), 0, 0, 0, 0, 0, variables["depth"])
        return handed[:7].tolist()

    @compiled
    def _resolve(self, pc: int, which: int) -> int:
        if not self._addresses[2 * (pc // SLOT)]:
            self._compile(pc)
        return self._addresses[2 * (pc // SLOT) + which]

    @compiled
    def code_of(self, pc: int) -> int:
        return self._resolve(pc, 0)

    def _compile(self, pc: int) -> None:
        self._code.append(code := self._build(self._emitter(), pc, f"f{pc}"))
        for which, name in enumerate((f"f{pc}", "entry")):
            self._addresses[2 * (pc // SLOT) + which] = code.address(name)

    def _emitter(self) -> LlvmEmitter:
        return LlvmEmitter(self._guest.memory, self._guest.run, self.code_of)

    def _build(self, emitter: LlvmEmitter, pc: int, name: str) -> Code:
        """A routine, with all that it calls directly."""
        start, definitions = working_clock(), emitter.module.definitions
        translator, optimises = Translator(self._guest, self.plan, emitter), self._optimises
        emitter.callees.append(self._guest.programs.routines[pc])
        while emitter.callees:
            if f"f{(routine := emitter.callees.pop()).pc}" not in definitions:
                translator.routine(routine)
                optimises = optimises and not _nests_deeply(routine)
        emitter.export(name)
        lines = sum(text.count("\n") for text in definitions.values())
        code = emitter.module.load(2 if optimises and lines <= _MOST_OPTIMISED_LINES else 0)
        self.setting_up += working_clock() - start
        return code
