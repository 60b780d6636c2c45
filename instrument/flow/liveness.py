"""Live registers, register pressure and dead writes."""

from collections.abc import Callable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import Generic, NamedTuple

from emu.instrument.flow import digraph
from emu.instrument.flow.code import Block, Ins, calls_guest_code
from emu.instrument.flow.effects import Convention, Effect, exposed_reads, in_sequence, solve
from emu.instrument.flow.graph import Graph


class DeadWrite(NamedTuple, Generic[Ins]):
    instruction: Ins
    register: str

    @property
    def pc(self) -> int:
        return self.instruction.pc


class _Live(NamedTuple):
    """Masks by pc."""

    before: dict[int, int]
    after: dict[int, int]


class Liveness(Generic[Block, Ins]):
    """A register is live where a later instruction, a callee or the caller may want its value.

    Code that cannot be seen is taken to follow the calling convention. Dead writes are stricter:
    for them it may read anything.
    """

    def __init__(self, cfg: Graph[Block, Ins], convention: Convention) -> None:
        self.cfg, self.convention = cfg, convention
        self.effects = self.convention.effects(cfg)
        self._blocks = [in_sequence(effects) for effects in self.effects]

    def before(self, place: Block | Ins) -> tuple[str, ...]:
        """The registers that are live as `place` starts."""
        return self.convention.names(self._live.before[place.pc])

    def after(self, place: Block | Ins) -> tuple[str, ...]:
        """The registers that are live as `place` ends."""
        last = getattr(place, "instructions", [place])[-1]
        return self.convention.names(self._live.after[last.pc])

    def pressure(self) -> Iterator[tuple[int, int]]:
        """Each pc, with the most live values that registers hold just before or after it.

        A live register holds no value until it is first written, unless the routine takes it as
        an input. Otherwise a masked write would make it count from the entry on.
        """
        cfg, (before, after) = self.cfg, self._live
        # A node after the last block stands for the entry.
        sources = digraph.reverse([*cfg.adjacency, [0] if cfg.blocks else []])
        filled = solve(
            sources,
            [*(effect.writes for effect in self._blocks), exposed_reads(cfg, self._blocks)],
            [*(effect.kills for effect in self._blocks), 0],
        )
        occupied = self.convention.occupied
        for code, effects, inflow in zip(cfg.code.values(), self.effects, sources, strict=False):
            held = _union(filled, inflow)
            for ins, effect in zip(code, effects, strict=True):
                entering = occupied(held & before[ins.pc])
                held = held & ~effect.kills | effect.writes
                yield ins.pc, max(entering, occupied(held & after[ins.pc]))

    def dead_writes(self) -> Iterator[DeadWrite[Ins]]:
        """Writes that no path reads. Flags and the stack pointer are left out."""
        after, convention = self._solve(attrgetter("may_read")).after, self.convention
        for code, effects in zip(self.cfg.code.values(), self.effects, strict=True):
            for ins, effect in zip(code, effects, strict=True):
                dead = effect.writes & convention.allocatable & ~after[ins.pc]
                if dead and ins.known and not calls_guest_code(ins):
                    yield from (DeadWrite(ins, name) for name in convention.names(dead))

    @cached_property
    def _live(self) -> _Live:
        return self._solve(attrgetter("expects"))

    def _solve(self, wanted: Callable[[Effect], int]) -> _Live:
        cfg = self.cfg
        outside = [wanted(self.convention.after(cfg, block)) for block in cfg.blocks]
        gen = [wanted(e) | out & ~e.kills for e, out in zip(self._blocks, outside, strict=True)]
        entering = solve(cfg.adjacency, gen, [effect.kills for effect in self._blocks])
        live = _Live({}, {})
        for index, block in enumerate(cfg.blocks):
            mask = outside[index] | _union(entering, cfg.adjacency[index])
            for ins, effect in zip(cfg.code[block][::-1], self.effects[index][::-1], strict=True):
                live.after[ins.pc] = mask
                live.before[ins.pc] = mask = wanted(effect) | mask & ~effect.kills
        return live


def _union(masks: list[int], nodes: list[int]) -> int:
    total = 0
    for node in nodes:
        total |= masks[node]
    return total
