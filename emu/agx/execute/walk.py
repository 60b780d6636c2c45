"""The structural executor: it walks a shader as a SIMD group would, and computes no values.

Some lanes take each side of every condition, so a jump that needs an empty mask is never taken,
and one that needs an active lane always is, until its loop has had its rounds.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn, cast

from emu.agx.analysis.routines import ShaderRoutine
from emu.agx.encodings.meanings import JUMP_KINDS, Kind
from emu.agx.encodings.operands import Role
from emu.agx.encodings.values import slots_in
from emu.errors import Fault, ToolError
from emu.instrument.args import NEEDS_NO_VALUES, Arg, ArgKind
from emu.instrument.context import Context, Frame
from emu.instrument.image import Instruction
from emu.instrument.probes import Probe, ProbeTable
from emu.instrument.runs import Run


class Tally:
    """What the walks of a machine have met, and the checksum of its last dispatch."""

    instructions = known = deepest_mask = loads = waits = most_outstanding = digest = 0


class _Caller(NamedTuple):
    routine: ShaderRoutine
    call: int  # the index of the call
    masks: int  # how many regions its own callers have open


def check_probes(probes: ProbeTable, tools: Sequence[str]) -> None:
    """Only a run tells whether it has a grid, so this waits until a walk starts."""
    for pc, some in (entry for table in probes.by_place.values() for entry in table.items()):
        for rank, leaf in ((probe.rank, arg) for probe in some for arg in probe.leaves()):
            if leaf.kind not in NEEDS_NO_VALUES:
                raise ToolError(
                    f"tool {tools[rank]}: cannot give {leaf!r} at {pc:#x}: with no --grid "
                    "the executor is structural and computes no values"
                )


class Walk:
    """One invocation."""

    def __init__(
        self, run: Run, probes: ProbeTable, tally: Tally, loop_trips: int, max_instructions: int
    ) -> None:
        self.run, self.probes, self.tally = run, probes, tally
        self.loop_trips, self.budget = loop_trips, max_instructions
        self.rounds: dict[int, int] = {}  # by the pc of a back edge or of a call under way
        self.callers: list[_Caller] = []
        self.outstanding: dict[int, int] = {}  # loads, by scoreboard slot
        self.masks = 0
        self.pc = self.target = self.taken = 0

    def through(self, routine: ShaderRoutine) -> None:
        """From the start of a program to its end."""
        self.routine, self.index = routine, 0
        self._fire(self.probes.entry, routine.pc, routine.pc)
        try:
            while self._step():
                pass
        except Fault as fault:
            fault.call_stack = self.call_stack()
            fault.instruction = self.routine.instructions[self.index].text
            self._close()
            raise
        self._close()

    def call_stack(self) -> list[Frame]:
        frames = [(self.routine, self.index), *(c[:2] for c in reversed(self.callers))]
        return [Frame(routine.name, routine.starts[index]) for routine, index in frames]

    def _close(self) -> None:
        while True:
            self._fire(self.probes.exit, self.routine.pc, self.routine.starts[self.index])
            if not self.callers:
                return
            self.routine, self.index, self.masks = self.callers.pop()

    def _step(self) -> bool:
        """Run one instruction, and say whether the walk goes on."""
        routine, index, probes = self.routine, self.index, self.probes
        ins, kind = routine.instructions[index], routine.code[index].form.kind
        if self.run.instructions == self.budget:
            raise Fault(
                f"the budget of {self.budget:,} instructions is used up",
                kind="budget",
                hint="lower --loop-trips, or raise --max-instructions",
            )
        self.run.instructions += 1
        self._account(ins)
        is_deleted = (ins.pc, ins.raw) in probes.edits
        self.taken, self.target = not is_deleted and self._decide(ins, kind), ins.target or 0
        if kind is Kind.RETURN and self.callers:
            self.target = self.callers[-1].routine.starts[self.callers[-1].call + 1]
        self._fire(probes.before, ins.pc, ins.pc)
        if kind is Kind.DATA:
            raise Fault("this is not code", kind="instruction")
        if kind in JUMP_KINDS and ins.target is None:
            where = routine.distant(index)
            raise Fault(
                f"a jump to {where:#x}, where {routine.name} has no instruction", kind="jump"
            )
        if self.taken:
            self._fire(probes.taken, ins.pc, ins.pc)
            self._transfer(ins, kind)
        elif kind in (Kind.END, Kind.RETURN):
            return False
        else:
            self._fire(probes.after, ins.pc, ins.pc)
            self._advance()
        return True

    def _account(self, ins: Instruction) -> None:
        routine, tally, decoded = self.routine, self.tally, self.routine.code[self.index]
        tally.known += ins.operation.known
        depth = self.masks + routine.masks.depths[self.index] - routine.is_called
        tally.deepest_mask = max(tally.deepest_mask, depth)
        if waits := decoded.number(Role.WAIT):
            tally.waits += 1
            for slot in slots_in(waits):
                self.outstanding.pop(slot, None)
        if (signal := decoded.number(Role.SLOT)) is not None and ins.is_load:
            tally.loads += 1
            self.outstanding[signal] = self.outstanding.get(signal, 0) + 1
            tally.most_outstanding = max(tally.most_outstanding, sum(self.outstanding.values()))

    def _decide(self, ins: Instruction, kind: Kind) -> bool:
        """Whether control leaves the straight path. Recursion goes as deep as a loop goes round."""
        if kind is Kind.RETURN:
            return bool(self.callers)
        if ins.target is None or kind is Kind.JUMP_NONE:
            return False
        if kind is Kind.JUMP_ANY and ins.target > ins.pc:
            return True
        rounds = self.rounds.get(ins.pc, 0) + 1
        again = rounds < self.loop_trips + (kind is Kind.CALL)
        if again or kind is not Kind.CALL:
            self.rounds[ins.pc] = rounds if again else 0
        return again

    def _transfer(self, ins: Instruction, kind: Kind) -> None:
        routine = self.routine
        if kind is Kind.CALL:
            self.callers.append(_Caller(routine, self.index, self.masks))
            self.masks += routine.masks.depths[self.index] - routine.is_called
            self.routine = cast(ShaderRoutine, routine.image.routine_at(self.target))
            self.index = 0
            self._fire(self.probes.entry, self.target, self.target)
        elif kind is Kind.RETURN:
            self._fire(self.probes.exit, routine.pc, ins.pc)
            self.routine, self.index, self.masks = self.callers.pop()
            self.rounds[self.routine.starts[self.index]] -= 1
            call = self.routine.instructions[self.index]
            self.taken, self.target = 0, routine.pc
            self._fire(self.probes.after, call.pc, call.pc)
            self._advance()
        else:
            self.index = routine.targets[self.index]

    def _advance(self) -> None:
        if self.index + 1 == len(self.routine.code):
            raise Fault(f"control runs off the end of {self.routine.name}", kind="jump")
        self.index += 1

    def _fire(self, place: Mapping[int, Sequence[Probe]], key: int, pc: int) -> None:
        if key in place:
            self.pc = pc
            for probe in place[key]:
                probe.fire(self._read)

    def _read(self, arg: Arg) -> object:
        match arg.kind:
            case ArgKind.PC:
                return self.pc
            case ArgKind.BRANCH_TAKEN:
                return int(self.taken)
            case ArgKind.BRANCH_TARGET:
                return self.target
        # Only the debugger gets this far. A walk stands for the first SIMD group.
        return _Whereabouts(self) if arg.kind is ArgKind.CONTEXT else 0


class _Whereabouts(Context):
    register_names = ()

    def __init__(self, walk: Walk) -> None:
        self._walk = walk

    @property
    def pc(self) -> int:
        return self._walk.pc

    @property
    def instructions(self) -> int:
        return self._walk.run.instructions

    @property
    def call_stack(self) -> list[Frame]:
        return self._walk.call_stack()

    def _refuse(self, *given: object, **named: object) -> NoReturn:
        raise ToolError("with no --grid a shader computes no values")

    get_register = set_register = read = write = stop = skip = _refuse
