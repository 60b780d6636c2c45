"""Which writes each read can see.

There can be quadratically many such edges, so they are kept as SSA form keeps them: where values
meet, a merge node stands for all of them.
"""

from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter
from typing import Any, Generic, NamedTuple

from emu.instrument.flow import digraph
from emu.instrument.flow.code import Ins
from emu.instrument.flow.liveness import Liveness

_ENTRY, _UNDEFINED = 0, 1  # the first two values: the caller's, and what a clobber leaves
_pc = attrgetter("pc")
_State = dict[str, int]  # the value in each register


class Use(NamedTuple, Generic[Ins]):
    """`definitions` are pcs in order, after a None if the value can come from the caller."""

    instruction: Ins
    register: str
    definitions: list[int | None] | None  # None if there are more than were asked for


class DefUse(Generic[Ins]):
    """Iterating gives every edge as `(definition, use, register)`."""

    def __init__(self, liveness: Liveness[Any, Ins]) -> None:
        self._liveness, self._cfg = liveness, liveness.cfg
        # For each value, the instruction that writes it and the values that flow into it.
        self._writers: list[Ins | None] = [None, None]
        self._inputs: list[list[int]] = [[], []]
        self._read: dict[tuple[Ins, str], int] = {}
        self._written: dict[tuple[Ins, str], int] = {}
        self._build()

    def definitions(self, use: Ins, register: str) -> list[Ins]:
        """The instructions whose write of `register` can reach `use`."""
        values = _reach(self._inputs, self._read.get((use, register), _UNDEFINED))
        return sorted(filter(None, (self._writers[value] for value in values)), key=_pc)

    def uses(self, definition: Ins, register: str) -> list[Ins]:
        """The instructions that can read what `definition` writes to `register`."""
        if (definition, register) not in self._written:
            return []
        values = _reach(self._outputs, self._written[definition, register])
        return sorted((ins for value in values for ins in self._readers[value]), key=_pc)

    def __iter__(self) -> Iterator[tuple[Ins, Ins, str]]:
        for use, register in self._reads_in_order():
            yield from ((found, use, register) for found in self.definitions(use, register))

    def by_use(self, most: int) -> Iterator[Use[Ins]]:
        """Every read in address order, in linear time: it lists at most `most` writes for each."""
        origins: list[frozenset[int] | None] = [frozenset()] * len(self._inputs)
        for cycle in digraph.components(self._inputs):
            merged = self._merged_origins(cycle, origins, most)
            for value in cycle:
                origins[value] = merged
        for use, register in self._reads_in_order():
            pcs = origins[self._read[use, register]]
            listed = None if pcs is None else [None if pc < 0 else pc for pc in sorted(pcs)]
            yield Use(use, register, listed)

    def _merged_origins(
        self, cycle: list[int], origins: list[frozenset[int] | None], most: int
    ) -> frozenset[int] | None:
        pcs = {-1} if _ENTRY in cycle else set()
        for value in cycle:
            if writer := self._writers[value]:
                pcs.add(writer.pc)
            for source in self._inputs[value]:
                if (more := origins[source]) is None:
                    return None
                pcs |= more
        return frozenset(pcs) if len(pcs) <= most else None

    def _reads_in_order(self) -> list[tuple[Ins, str]]:
        return sorted(self._read, key=lambda read: read[0].pc)

    @cached_property
    def _outputs(self) -> list[list[int]]:
        return digraph.reverse(self._inputs)

    @cached_property
    def _readers(self) -> list[list[Ins]]:
        readers: list[list[Ins]] = [[] for _ in self._inputs]
        for (use, _), value in self._read.items():
            readers[value].append(use)
        return readers

    def _new_value(self, writer: Ins | None, inputs: list[int]) -> int:
        self._writers.append(writer)
        self._inputs.append(inputs)
        return len(self._inputs) - 1

    def _build(self) -> None:
        cfg = self._cfg
        sources = digraph.reverse(cfg.adjacency)
        leaving: dict[int, _State] = {}
        unfinished = []  # merges that wait for a block further on
        for index in reversed(digraph.postorder(cfg.adjacency, range(len(cfg.blocks)))):
            states = [leaving[source] for source in sources[index] if source in leaving]
            later = [source for source in sources[index] if source not in leaving]
            state = {}
            for register in self._liveness.before(cfg.blocks[index]):
                values = {earlier[register] for earlier in states}
                if index == 0:
                    values.add(_ENTRY)
                if len(values) == 1 and not later:
                    state[register] = values.pop()
                else:
                    state[register] = self._new_value(None, list(values))
                    if later:
                        unfinished.append((state[register], register, later))
            leaving[index] = self._walk(index, state)
        for merge, register, later in unfinished:
            self._inputs[merge] += {leaving[source][register] for source in later}

    def _walk(self, index: int, state: _State) -> _State:
        liveness, block = self._liveness, self._cfg.blocks[index]
        names = liveness.convention.names
        for ins, effect in zip(self._cfg.code[block], liveness.effects[index], strict=True):
            read = effect.expects
            if ins.is_return or ins.is_branch:
                read |= liveness.convention.after(self._cfg, block).expects & ~effect.kills
            for register in names(read):
                self._read[ins, register] = state[register]
            for register in names(effect.kills):
                state[register] = _UNDEFINED
            for register in names(effect.writes):
                old = state.get(register, _UNDEFINED)
                new = self._new_value(ins, [] if old == _UNDEFINED else [old])
                state[register] = self._written[ins, register] = new
        return state


def _reach(neighbours: digraph.Adjacency, start: int) -> list[int]:
    found, seen = [start], {start}
    for value in found:
        fresh = set(neighbours[value]) - seen
        seen |= fresh
        found += fresh
    return found
