"""What both tiers translate: routines cut into segments, with their counts merged."""

from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from emu.ebpf.isa.decoder import Decoded
from emu.ebpf.isa.image import jump_targets
from emu.ebpf.isa.table import Kind
from emu.ebpf.runtime.cells import Phase
from emu.instrument.image import Instruction, Routine
from emu.instrument.instruction import Flow
from emu.instrument.probes import DELETED, Count, Probe, ProbeTable
from emu.instrument.storage import Counter

# Instructions that run together unless one faults: a block, cut after each legacy packet load,
# since that can end the routine.
Segment = Sequence[Instruction]

_LOOPING_HELPERS = ("bpf_loop", "bpf_for_each_map_elem")
_CHUNK = 512
_MOST_TERMS = 8  # past this a counter gets a cell of its own, so that reading it stays cheap


class Bump(NamedTuple):
    cells: "array[int]"
    position: int
    amount: int


def is_plain_count(probe: Probe) -> bool:
    return isinstance(probe, Count) and probe.when is None


def runs_straight_on(ins: Instruction) -> bool:
    """Whether AFTER follows BEFORE in every run that does not fault."""
    op = ins.operation
    return isinstance(op, Decoded) and op.flow is Flow.NEXT and op.form.kind is not Kind.PACKET_LOAD


def segments(routine: Routine) -> Iterator[Segment]:
    for block in routine.blocks:
        start = 0
        for end, ins in enumerate(block.instructions[:-1], 1):
            if ins.operation.is_load and not runs_straight_on(ins):
                yield block.instructions[start:end]
                start = end
        yield block.instructions[start:]


def loop_heads(routine: Routine) -> set[int]:
    """The targets of a depth-first walk's back edges. Every cycle passes through one."""
    last = {block.pc: block.instructions[-1] for block in routine.blocks}
    if all(target > ins.pc for ins in last.values() for target in jump_targets(ins)):
        return set()
    heads, finished = set(), {routine.pc: False}
    path = [(routine.pc, _successors(last[routine.pc]))]
    while path:
        pc, unvisited = path[-1]
        if not unvisited:
            finished[pc] = True
            path.pop()
        elif (successor := unvisited.pop()) not in last:
            continue  # the jump faults
        elif successor not in finished:
            finished[successor] = False
            path.append((successor, _successors(last[successor])))
        elif not finished[successor]:
            heads.add(successor)
    return heads


def loops(routine: Routine) -> bool:
    """Whether it has a loop of its own, or may have a helper run one."""
    ends = (block.instructions[-1] for block in routine.blocks)
    by_helper = any(ins.callee in _LOOPING_HELPERS or ins.mnemonic == "callx" for ins in ends)
    return by_helper or bool(loop_heads(routine))


def _successors(ins: Instruction) -> list[int]:
    return [*[ins.next_pc] * ins.continues, *jump_targets(ins)]


class Plan:
    """A table of probes, and the cells that stand in for its counters on both tiers."""

    def __init__(self, probes: ProbeTable) -> None:
        self.probes = probes
        self._bumps: dict[Hashable, list[Bump]] = {}
        self._own_cells: dict[Counter, Bump] = {}
        self._chunk, self._used = array("Q"), 0
        self._to_come: dict[int, int] = {}  # from each pc to its segment's end

    @cached_property
    def watched(self) -> set[int]:
        """The instructions that are deleted or have a probe. Ask once the tools have attached."""
        return {*self.probes.before, *self.probes.after, *self.deleted}

    @property
    def deleted(self) -> set[int]:
        return {pc for (pc, _), code in self.probes.edits.items() if code == DELETED}

    def segment_counts(self, segment: Segment) -> Iterator[tuple[int, Count]]:
        """The counts that are made as a segment starts, each with the site that it stands for."""
        before, after = self.probes.before, self.probes.after
        for ins in segment:
            for probe in before.get(ins.pc, ()):
                if isinstance(probe, Count) and probe.when is None:
                    yield ins.pc | Phase.BEFORE, probe
            for probe in after.get(ins.pc, ()):
                if isinstance(probe, Count) and probe.when is None and runs_straight_on(ins):
                    yield ins.pc | Phase.AFTER, probe

    def bumps(self, key: Hashable, counts: Iterable[Count]) -> list[Bump]:
        """The additions that make `counts`. The same key gives the same cells."""
        if key not in self._bumps:
            totals: dict[Counter, int] = {}
            for count in counts:
                totals[count.counter] = totals.get(count.counter, 0) + count.amount
            self._bumps[key] = self._assign_cells(totals)
        return self._bumps[key]

    def unreached(self, ins: Instruction, phase: Phase) -> int:
        """How many instructions are counted ahead of time when a run is at this site."""
        if ins.pc not in self._to_come:
            self._to_come.update(
                (member.pc, len(segment) - position)
                for segment in segments(ins.routine)
                for position, member in enumerate(segment)
            )
        if phase is Phase.BUDGET:
            return self._to_come[ins.pc]
        return self._to_come[ins.pc] - 1 if phase.is_counted else 0

    def take_back(self, ins: Instruction, phase: Phase) -> None:
        """Undo the counts for the part of a segment that a run did not reach."""
        if phase.is_counted:
            for site, count in self.segment_counts(_segment_of(ins)):
                if site > ins.pc | phase:
                    count.counter.base -= count.amount

    def _assign_cells(self, totals: dict[Counter, int]) -> list[Bump]:
        bumps, hits = [], None
        for counter, amount in totals.items():
            if len(counter.terms) >= _MOST_TERMS and 0 < amount < 1 << 24:
                if counter not in self._own_cells:
                    self._own_cells[counter] = own = self._new_cell()
                    counter.terms.append((own.cells, own.position, 1))
                bumps.append(self._own_cells[counter]._replace(amount=amount))
            else:
                hits = hits or self._new_cell()
                counter.terms.append((hits.cells, hits.position, amount))
        return [*bumps, hits] if hits else bumps

    def _new_cell(self) -> Bump:
        if self._used == len(self._chunk):  # native code points into it, so it cannot grow
            self._chunk, self._used = array("Q", bytes(8 * _CHUNK)), 0
        self._used += 1
        return Bump(self._chunk, self._used - 1, 1)


def _segment_of(ins: Instruction) -> Segment:
    return next(segment for segment in segments(ins.routine) if segment[-1].pc >= ins.pc)
