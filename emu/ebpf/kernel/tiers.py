"""Choosing a tier, between invocations, from what is known beforehand."""

from typing import NamedTuple

from emu.ebpf.engine.executor import Executor, Guest
from emu.ebpf.engine.plan import Plan, loops
from emu.instrument.guest import Host
from emu.instrument.image import Routine

# Costs, in instructions run on the python tier.
_LLVM_START = 1_500_000
_LLVM_PER_INSTRUCTION = 5_000
_LOOP = 10_000_000  # a loop's trips are unknown, and a wrong guess is dearer on the python tier
_INVOCATION = 50


class _Shape(NamedTuple):
    instructions: int  # of a program, with the routines that it may enter
    loops: bool


class Tiers:
    def __init__(self, guest: Guest, host: Host) -> None:
        self._guest, self._engine, watchers = guest, host.engine, host.instrumentation
        self._plans = {True: Plan(watchers.probes), False: Plan(watchers.unwatched_probes)}
        self._executors: dict[tuple[bool, bool], Executor] = {}
        self._shapes: dict[int, _Shape] = {}
        self._spent: dict[int, int] = {}

    def discard_code(self) -> None:
        """Something that translation builds in has changed."""
        self._executors, self._shapes = {}, {}
        for plan in self._plans.values():
            vars(plan).pop("watched", None)  # a new program brings new probes

    def choose(self, routine: Routine, invocations: int, *, watched: bool) -> Executor:
        """The tier for `invocations` runs of a program, counting those known to follow."""
        native = self._engine == "llvm" or (
            self._engine == "auto" and self._compiling_pays(routine, invocations)
        )
        if (native, watched) not in self._executors:
            self._executors[native, watched] = self._make(native, self._plans[watched])
        return self._executors[native, watched]

    def _make(self, native: bool, plan: Plan) -> Executor:
        if native:
            from emu.ebpf.engine.llvm.tier import LlvmTier

            return LlvmTier(self._guest, plan)
        from emu.ebpf.engine.python.tier import PythonTier

        return PythonTier(self._guest, plan)

    def _compiling_pays(self, routine: Routine, invocations: int) -> bool:
        if routine.pc not in self._shapes:
            self._shapes[routine.pc] = self._shape(routine)
        size, has_loops = self._shapes[routine.pc]
        each = min(_INVOCATION + size // 2 + _LOOP * has_loops, self._guest.run.budget)
        self._spent[routine.pc] = spent = self._spent.get(routine.pc, 0) + each * invocations
        return spent > _LLVM_START + _LLVM_PER_INSTRUCTION * size

    def _shape(self, program: Routine) -> _Shape:
        guest, size, has_loops = self._guest, 0, False
        pending, seen = [program], {program.pc}
        while pending:
            routine = pending.pop()
            size += len(routine.instructions)
            has_loops = has_loops or loops(routine)
            for block in routine.blocks:
                last = block.instructions[-1]
                if last.callee and last.target is not None and last.target not in seen:
                    seen.add(last.target)
                    pending.append(guest.programs.routines[last.target])
        return _Shape(size, has_loops)
