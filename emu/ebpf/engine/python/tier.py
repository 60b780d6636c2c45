"""The tier that starts at once."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from types import CodeType
from typing import Any

from emu.ebpf.engine.executor import Executor, Guest
from emu.ebpf.engine.plan import Plan, loops, segments
from emu.ebpf.engine.python.direct import DirectEmitter
from emu.ebpf.engine.python.emitter import PythonEmitter
from emu.ebpf.engine.python.operations import RUNTIME
from emu.ebpf.engine.translator import Translator
from emu.ebpf.isa.decoder import REGISTERS
from emu.ebpf.isa.integers import WORD
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.cells import PHASE_MASK, Phase
from emu.instrument.image import Routine

Function = Callable[..., tuple[int, ...]]

# A longer routine is compiled only once it has proved to be called more often than this.
LONG_ROUTINE, COLD_CALLS = 100, 3
_SLOWNESS_OF_ACTING = 0.97  # the share of its time that compiled Python would not take
_FIRST_OFFER = 1 << 15  # instructions into an invocation


class PythonTier(Executor):
    def __init__(
        self, guest: Guest, plan: Plan, take_over: Callable[[], Executor | None] | None = None
    ) -> None:
        """A long loop now and then asks `take_over` for a tier to go on in."""
        super().__init__(guest, plan)
        self._take_over, self._patience = take_over, [_FIRST_OFFER]
        self._namespace: dict[str, Any] = {
            **RUNTIME,
            "C": guest.run.cells,
            "V": guest.memory.views,
            "resolve": self._resolve,
            "unwind": self._unwind,
            "patience": self._patience,
            "hand_over": self._hand_over,
            **{f"f{pc}": partial(self._first_call, pc) for pc in guest.programs.routines},
        }
        self._emitter = PythonEmitter(self._namespace, guest.run.budget, hands_over=bool(take_over))
        self._translator = Translator(guest, plan, self._emitter)
        self._functions: dict[int, Function] = {}
        self._calls: Counter[int] = Counter()  # of the routines that are not yet compiled
        self._sites: dict[CodeType, list[int]] = {}

    def call(self, pc: int, r1: int, r2: int, r3: int, r4: int, r5: int, depth: int) -> int:
        state = self._guest.run.cells
        result = self._resolve(pc)(0, r1, r2, r3, r4, r5, 0, 0, 0, 0, depth, state[cells.COUNT])
        state[cells.COUNT] = result[-1]
        return result[0]

    def _first_call(self, pc: int, *state: int) -> tuple[int, ...]:
        return self._resolve(pc)(*state)

    def _resolve(self, pc: int) -> Function:
        if pc not in self._functions:
            routine = self._guest.programs.routines[pc]
            self._calls[pc] += 1
            is_long = len(routine.instructions) > LONG_ROUTINE
            function: Any
            if is_long and self._calls[pc] <= COLD_CALLS and not loops(routine):
                function = partial(self._act_out, routine)
                function.pc = pc
                return function  # type: ignore[no-any-return]
            start = perf_counter()
            self._translator.routine(routine)
            exec(compile(self._emitter.source, f"<eBPF at {pc:#x}>", "exec"), self._namespace)
            self._functions[pc] = function = self._namespace[f"f{pc}"]
            self._sites[function.__code__], function.pc = self._emitter.sites, pc
            self.setting_up += perf_counter() - start
        return self._functions[pc]

    def _hand_over(self, pc: int, label: int, variables: dict[str, Any]) -> Sequence[int]:
        """The frame's results from another tier, or nothing if it is to go on here."""
        if not (other := self._take_over and self._take_over()):
            self._patience[0] = variables["n"] * 5 // 4
            return ()
        numbers = {name: other.code_of(v.pc) if callable(v) else v for name, v in variables.items()}
        return other.resume(pc, label, numbers)

    def _act_out(self, routine: Routine, *state: int) -> tuple[int, ...]:
        start, before = perf_counter(), self.setting_up
        variables = dict(zip((*REGISTERS[:10], "depth", "n"), state, strict=True))
        emitter = DirectEmitter(self._guest.memory, self._guest.run, variables, self._resolve)
        translator = Translator(self._guest, self.plan, emitter)
        by_pc = {segment[0].pc: segment for segment in segments(routine)}
        try:
            translator.opening(routine)
            while (pc := emitter.next_label) is not None:
                emitter.label(pc)
                translator.segment(by_pc[pc])
        except BaseException:
            self._abandon(emitter.site, variables)
            raise
        self.setting_up = before + (perf_counter() - start) * _SLOWNESS_OF_ACTING
        return tuple(variables[name] for name in (*REGISTERS[:6], "n"))

    def _unwind(self, error: BaseException, variables: dict[str, int]) -> None:
        here = error.__traceback__
        assert here is not None
        self._abandon(self._sites[here.tb_frame.f_code][(here.tb_lineno or 1) - 1], variables)

    def _abandon(self, site: int, variables: dict[str, int]) -> None:
        """Called by each frame that an exception leaves, the innermost first."""
        state = self._guest.run.cells
        if not state[cells.ABORT_SITE]:
            state[cells.ABORT_SITE], state[cells.ABORT_COUNT] = site, variables["n"]
            state[cells.ABORT_DEPTH] = variables["depth"]
            if site & PHASE_MASK == Phase.ACCESS:
                programs = self._guest.programs
                operation = programs.operation(programs.instruction_at(site))
                base = operation.dst if operation.is_store else operation.src
                state[cells.ABORT_ADDRESS] = variables[REGISTERS[base]] + operation.offset & WORD
        if site & PHASE_MASK < Phase.LEFT:
            first = cells.ABANDONED + variables["depth"] * cells.MUTABLE_REGISTERS
            for cell, register in enumerate(REGISTERS[: cells.MUTABLE_REGISTERS], first):
                state[cell] = variables[register]
