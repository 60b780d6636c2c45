"""Which definition each use reads, and how long values live.

A write or a clobber starts a *value*, and the reads up to the next one belong to it. What happens
within a step is the same each time, so only the values that cross its ends are followed.
Time is in instructions.
"""

from array import array
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import lru_cache
from struct import iter_unpack
from typing import Any, NamedTuple

from emu.instrument.args import WORD_MASK
from emu.instrument.image import Instruction, Routine
from emu.instrument.paths.analysis import Analysis, shared
from emu.instrument.paths.effects import Shape, slots_in
from emu.instrument.paths.steps import Steps
from emu.instrument.paths.table import Table, in_rows, slices
from emu.instrument.paths.tokens import Lane
from emu.instrument.tool import Tool
from emu.jit import Array, Record, compiled, u64, when_hot
from emu.jit.language.raw import Struct, address_of


class Definition(NamedTuple):
    ins: Instruction
    register: str
    executed: int
    total_lifetime: int
    max_lifetime: int


class Dependence(NamedTuple):
    definition: Instruction
    use: Instruction
    register: str
    times: int


class _Edge(Struct):
    read: u64  # this and the value are offsets in their arrays
    value: u64
    unused: u64
    times: u64


class _Read(Struct):
    """A step's reads of the value that a slot holds at its start."""

    slot: u64
    last_time: u64
    edge: _Edge  # the newest, which the next is likely to be


class _Value(Struct):
    """The one that a step leaves in a slot."""

    slot: u64
    born: u64
    last_read: u64
    total_lifetime: u64
    max_lifetime: u64


class _Step(Struct):
    """Its reads and values run up to those of the next."""

    reads: u64
    values: u64
    instructions: u64


class _Slot(Struct):
    value: u64
    born: u64
    last_read: u64


class _Follower(Record):
    edges: Table
    steps: u64  # these four are where arrays are, which move as they grow
    reads: u64
    values: u64
    slots: u64
    now: u64

    @compiled
    def follow(self, path: Array[u64], times: u64) -> None:
        now = self.now
        for number in path:
            step = _Step.at(self.steps + _Step.SIZE * number)
            following = _Step.at(address_of(step) + _Step.SIZE)
            for at in range(step.reads, following.reads, _Read.SIZE):
                read = _Read.at(self.reads + at)
                slot = _Slot.at(self.slots + _Slot.SIZE * read.slot)
                if read.edge is None or read.edge.value != slot.value:
                    read.edge = _Edge.at(self.edges.find(at, slot.value, 0))
                read.edge.times += times
                slot.last_read = now + read.last_time
            for at in range(step.values, following.values, _Value.SIZE):
                new = _Value.at(self.values + at)
                slot = _Slot.at(self.slots + _Slot.SIZE * new.slot)
                old, lifetime = _Value.at(self.values + slot.value), slot.last_read - slot.born
                lifetime &= WORD_MASK
                old.total_lifetime += lifetime * times
                old.max_lifetime = max(old.max_lifetime, lifetime)
                slot.value, slot.born, slot.last_read = at, now + new.born, now + new.last_read
            now = now + step.instructions & WORD_MASK
        self.now = now


class Lifetimes(Analysis):
    """How long the value of each write to a register lived, and what read it."""

    def __init__(self, tool: Tool) -> None:
        self._path = shared(Steps, tool)
        self._path.followers.append(self._follow)
        super().__init__(tool)
        self._follower = _Follower()
        self._follower.edges, self._run = Table(_Edge), when_hot(self._follower.follow)
        # The first value is what each slot holds at the start. No instruction wrote it.
        self._steps, self._reads = array("Q", (0, _Value.SIZE, 0)), array("Q")
        self._values = array("Q", bytes(_Value.SIZE))
        self._writers: list[Instruction | None] = [None]  # of each of `_values`
        self._readers: list[tuple[Instruction, ...]] = []  # of each of `_reads`
        # What is the same each time, in fours: a step, a slot, its writer, a lifetime or a reader.
        self._written: list[Any] = []
        self._inner_edges: list[Any] = []

    def definitions(self, routines: Container[Routine] | None = None) -> Iterator[Definition]:
        names, totals = self._path.effects.names, self._path.totals()
        found = defaultdict[tuple[Instruction, str], list[int]](lambda: [0, 0, 0])
        for step, slot, writer, lifetime in in_rows(self._written, 4):
            if routines is not None and writer.routine not in routines:
                continue
            entry = found[writer, names[slot]]
            entry[:] = (
                entry[0] + totals[step],
                entry[1] + lifetime * totals[step],
                max(entry[2], lifetime),
            )
        values = iter_unpack("5Q", self._values)
        for ins, (slot, _, _, total, longest) in zip(self._writers, values, strict=True):
            if ins and (routines is None or ins.routine in routines):
                entry = found[ins, names[slot]]
                entry[1:] = entry[1] + total, max(entry[2], longest)
        return (Definition(*site, *entry) for site, entry in found.items())

    def dependences(self, routines: Container[Routine] | None = None) -> Iterator[Dependence]:
        names, totals = self._path.effects.names, self._path.totals()
        found = defaultdict[tuple[Instruction, Instruction, str], int](int)
        for step, slot, writer, reader in in_rows(self._inner_edges, 4):
            if routines is None or reader.routine in routines:
                found[writer, reader, names[slot]] += totals[step]
        for read, value, _, times in self._follower.edges.tuples():
            if ins := self._writers[value // _Value.SIZE]:
                name = names[self._reads[read // 8]]
                for reader in self._readers[read // _Read.SIZE]:
                    if routines is None or reader.routine in routines:
                        found[ins, reader, name] += times
        return (Dependence(*edge, times) for edge, times in found.items())

    def _follow(self, path: memoryview, times: int, lane: Lane) -> None:
        effects, follower = self._path.effects, self._follower
        for step in range(8 * len(self._steps) // _Step.SIZE - 1, effects.steps):
            self._learn(step)
        slots, follower.now = lane.states.get(self) or (array("Q"), 0)
        slots.frombytes(bytes(_Slot.SIZE * len(effects.names) - 8 * len(slots)))
        follower.steps, follower.reads = address_of(self._steps), address_of(self._reads)
        follower.values, follower.slots = address_of(self._values), address_of(slots)
        for part in slices(path):
            self._run(part, times)
        lane.states[self] = slots, follower.now

    def _learn(self, step: int) -> None:
        time = 0
        readers: defaultdict[int, list[Instruction]] = defaultdict(list)  # of older values, by slot
        last_reads: dict[int, int] = {}
        values: dict[int, list[Any]] = {}  # the writer, and when it was born and last read
        for ins, shape in self._path.effects.of_step(step):
            time += shape.begins
            reads, starts = _slots_used(shape, self._path.effects.allocatable)
            for slot in reads:
                assert ins
                if value := values.get(slot):
                    value[2] = time
                    if value[0]:
                        self._inner_edges += step, slot, value[0], ins
                else:
                    readers[slot].append(ins)
                    last_reads[slot] = time
            for slot, is_written in starts:
                if (value := values.get(slot)) and value[0]:
                    self._written += step, slot, value[0], value[2] - value[1]
                values[slot] = [ins if is_written else None, time, time]
        self._readers += map(tuple, readers.values())
        for slot, last_read in last_reads.items():
            self._reads.extend((slot, last_read, 0))
        for slot, (writer, born, last_read) in values.items():
            self._writers.append(writer)
            self._values.extend((slot, born, last_read, 0, 0))
            if writer:
                self._written += step, slot, writer, 0
        self._steps[-1] = time
        self._steps.extend((8 * len(self._reads), 8 * len(self._values), 0))


@lru_cache(1 << 12)
def _slots_used(shape: Shape, among: int) -> tuple[tuple[int, ...], list[tuple[int, bool]]]:
    """Those that it reads; and those where it starts a value, with whether it writes that."""
    merged = shape.writes & ~shape.ends  # a partial write needs the old value too
    starts = slots_in((shape.ends | shape.writes) & among)
    reads = slots_in((shape.reads | merged) & among)
    return reads, [(slot, bool(shape.writes >> slot & 1)) for slot in starts]
