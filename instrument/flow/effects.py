"""Register effects as bit masks, with the calling convention and each callee's code added."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from emu.instrument.flow import digraph
from emu.instrument.flow.code import Block, Ins, Instruction, Registers, calls_guest_code
from emu.instrument.flow.graph import Graph

AnyGraph = Graph[Any, Any]

EVERYTHING = -1


class Effect(NamedTuple):
    """Of an instruction or a stretch of code. Each kind of read includes the one before it."""

    reads: int = 0  # named by an instruction, and not yet written in any part
    expects: int = 0  # with what the convention hands to a callee or to the caller
    may_read: int = 0  # with all that unknown code could look at
    writes: int = 0
    kills: int = 0  # the old value is surely gone: overwritten or clobbered

    def then(self, later: Effect) -> Effect:
        return Effect(
            self.reads | later.reads & ~(self.kills | self.writes),
            self.expects | later.expects & ~self.kills,
            self.may_read | later.may_read & ~self.kills,
            self.writes & ~later.kills | later.writes,
            self.kills | later.kills,
        )


NOTHING = Effect()


def solve(neighbours: digraph.Adjacency, gen: Sequence[int], kill: Sequence[int]) -> list[int]:
    """The least masks with `mask[n] = gen[n] | (the union of n's neighbours') & ~kill[n]`."""
    masks, dependants = list(gen), digraph.reverse(neighbours)
    pending = digraph.postorder(neighbours, range(len(masks)))
    queued = [True] * len(masks)
    for node in pending:  # a node comes back at most once for each bit that it gains
        queued[node] = False
        for dependant in dependants[node]:
            if gained := masks[node] & ~kill[dependant] & ~masks[dependant]:
                masks[dependant] |= gained
                if not queued[dependant]:
                    queued[dependant] = True
                    pending.append(dependant)
    return masks


class Convention:
    """Numbers one image's registers, and knows what calls and returns do to them."""

    def __init__(self, architecture: Registers, graph_at: Callable[[int], AnyGraph | None]) -> None:
        """`graph_at` gives the graph of the routine that starts at a pc."""
        self._graph_at, self._bits = graph_at, dict[str, int]()
        self._summaries: dict[AnyGraph, Effect] = {}
        self.mask, self._named = cache(self._mask), cache(self._names)
        self.occupied = cache(self._occupied)

        self.allocatable = self.mask(architecture.registers)
        self._halves = [self.mask(pair) for pair in architecture.halves]
        stack = self.mask((architecture.stack_pointer,) if architecture.stack_pointer else ())
        arguments = self.mask(architecture.argument_registers) | stack
        saved = self.mask(architecture.saved_registers) | stack
        results = self.mask(architecture.return_registers)
        restored = 0 if architecture.calls_save_registers else saved

        self._saved = saved
        self._departure = Effect(0, arguments | restored, EVERYTHING)
        if results:
            self._results = results
            # Where a return resets nothing, a caller can read scratch registers, if only as filler.
            exposed = results if architecture.calls_save_registers else EVERYTHING
            self._return = Effect(0, results | restored, exposed)
            self._unknown_callee = Effect(0, arguments, EVERYTHING, results, ~saved)
        else:  # with no convention, any register may carry a result
            self._results = EVERYTHING
            self._return = self._unknown_callee = Effect(may_read=EVERYTHING)

    def names(self, mask: int) -> tuple[str, ...]:
        # A negative mask takes in registers that are numbered later, so it is no key for a cache.
        return self._named(mask & (1 << len(self._bits)) - 1)

    def effects(self, cfg: AnyGraph) -> list[list[Effect]]:
        """Of each instruction of each block."""
        self._summarise(self._callees(cfg))
        return self._effects(cfg)

    def after(self, cfg: Graph[Block, Ins], block: Block) -> Effect:
        """Of whatever runs outside the routine when `block` ends."""
        if cfg.code[block][-1].is_return:
            return self._return
        return self._departure if block in cfg.departures else NOTHING

    def _mask(self, names: tuple[str, ...]) -> int:
        return sum({self._bits.setdefault(name, 1 << len(self._bits)) for name in names})

    def _names(self, mask: int) -> tuple[str, ...]:
        return tuple(name for name, bit in self._bits.items() if mask & bit)

    def _occupied(self, mask: int) -> int:
        """How many allocatable registers these take up."""
        shared = sum(mask & pair == pair for pair in self._halves)
        return (mask & self.allocatable).bit_count() - shared

    def _effects(self, cfg: AnyGraph) -> list[list[Effect]]:
        return [[self._effect(ins) for ins in code] for code in cfg.code.values()]

    def _effect(self, ins: Instruction) -> Effect:
        mask = self.mask
        reads = mask(ins.reads)
        may_read = reads if ins.known and not ins.is_tail_call else EVERYTHING
        own = Effect(reads, reads, may_read, mask(ins.writes), mask(ins.kills) | mask(ins.clobbers))
        if not calls_guest_code(ins):
            return own
        callee = self._callee(ins)
        summary = self._summaries.get(callee) if callee else None
        return own.then(summary or self._unknown_callee)

    def _callee(self, ins: Instruction) -> AnyGraph | None:
        if ins.target is None or not calls_guest_code(ins):
            return None
        return self._graph_at(ins.target)

    def _callees(self, cfg: AnyGraph) -> list[AnyGraph]:
        """Those that have no summary yet."""
        callees = (self._callee(ins) for code in cfg.code.values() for ins in code)
        return [c for c in dict.fromkeys(callees) if c and c not in self._summaries]

    def _summarise(self, graphs: list[AnyGraph]) -> None:
        """Callees before callers. Within a cycle of calls, each is unknown to the others."""
        numbers = {cfg: number for number, cfg in enumerate(graphs)}
        calls = []
        for cfg in graphs:
            callees = self._callees(cfg)
            for callee in callees:
                if numbers.setdefault(callee, len(graphs)) == len(graphs):
                    graphs.append(callee)
            calls.append([numbers[callee] for callee in callees])
        for cycle in digraph.components(calls):
            self._summaries |= {graphs[n]: self._summary(graphs[n]) for n in cycle}

    def _summary(self, cfg: AnyGraph) -> Effect:
        """What a caller sees. What it needs afterwards is its own business."""
        blocks, kept, writes = [], [], 0
        for block, effects in zip(cfg.blocks, self._effects(cfg), strict=True):
            effect = in_sequence(effects)
            if block in cfg.departures:
                blocks.append(effect.then(self._departure))
                effect = effect.then(self._unknown_callee)
            else:
                blocks.append(effect)
            returns = block in cfg.departures or cfg.code[block][-1].is_return
            kept.append(~effect.kills if returns else 0)
            writes |= effect.writes
        kills = [effect.kills for effect in blocks]
        return Effect(
            exposed_reads(cfg, blocks),
            solve(cfg.adjacency, [effect.expects for effect in blocks], kills)[0],
            solve(cfg.adjacency, [effect.may_read for effect in blocks], kills)[0],
            writes & self._results & ~self._saved,
            ~solve(cfg.adjacency, kept, kills)[0] & ~self._saved,
        )


def in_sequence(effects: Iterable[Effect]) -> Effect:
    total = NOTHING
    for effect in effects:
        total = total.then(effect)
    return total


def exposed_reads(cfg: AnyGraph, blocks: Sequence[Effect]) -> int:
    """The registers that some path from the entry reads before it writes them at all."""
    touched = [effect.kills | effect.writes for effect in blocks]
    return solve(cfg.adjacency, [effect.reads for effect in blocks], touched)[0] if blocks else 0
