"""Costs by call and by chain of calls, on the path that ran. The clock counts instructions."""

from array import array
from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy

from emu.instrument.image import Instruction, Routine
from emu.instrument.paths.tokens import ENTRY, EXIT, KIND, PathRecorder, Tokens, reached
from emu.instrument.tool import Tool

_MOST_NODES = 1 << 17  # past this, new chains are charged to their callers


class CallNode:
    """A chain of calls. A recursive call folds into the node of the routine's first."""

    def __init__(
        self, routine: Routine | None, parent: "CallNode | None", is_tail_call: bool
    ) -> None:
        self.routine, self.parent, self.is_tail_call = routine, parent, is_tail_call
        self.calls = self.cost = 0
        self.leads_to: dict[tuple[Routine, bool], CallNode] = {}

    def chain(self) -> Iterator["CallNode"]:
        node: CallNode | None = self
        while node:
            yield node
            node = node.parent

    def children(self) -> list["CallNode"]:
        keys = sorted(self.leads_to, key=lambda key: (key[0].pc, key[1]))
        return list(dict.fromkeys(n for key in keys if (n := self.leads_to[key]).parent is self))


class _Frame:
    __slots__ = ("call", "depth", "is_replaced", "last", "node", "routine", "start")

    def __init__(
        self,
        routine: Routine | None,
        node: CallNode,
        call: Instruction | None,
        start: int,
        depth: int,
    ) -> None:
        self.routine, self.node, self.call, self.start = routine, node, call, start
        self.depth = depth
        self.last: Instruction | None = None  # the newest call that it made
        self.is_replaced = False  # by a tail call; it stays open until that returns


class CallTree:
    """Who called whom, how often, and at what cost."""

    def __init__(self, tool: Tool) -> None:
        path = PathRecorder(tool, self._follow, with_routines=True)
        self.root = CallNode(None, None, False)
        self.entries: Counter[Routine] = Counter()
        self.inclusive: Counter[Routine] = Counter()  # a recursive call is not counted again
        self.calls: Counter[tuple[Instruction, Routine]] = Counter()
        self.call_costs: Counter[tuple[Instruction, Routine]] = Counter()
        self.max_depth = 0
        self._blocks, self._routines, self._lengths = path.blocks, path.routines, array("q", [0])
        self._stack = [_Frame(None, self.root, None, 0, 0)]
        self._open: Counter[Routine] = Counter()
        self._ending = cache(self._how_block_ends)
        self._nodes = self._now = self._uncharged = 0
        self._previous = EXIT

    def _follow(self, tokens: Tokens, times: int) -> None:
        self._lengths.extend(len(b.instructions) for b in self._blocks[len(self._lengths) - 1 :])
        is_block = tokens < ENTRY
        clock = numpy.asarray(self._lengths)[(tokens + 1) * is_block].cumsum()
        marks = numpy.flatnonzero(~is_block)
        before = numpy.append(self._previous, tokens)[marks]
        spans = numpy.diff(numpy.concatenate(([-self._uncharged], clock[marks], clock[-1:])))
        self._previous, self._uncharged = int(tokens[-1]), int(spans[-1])
        stack = self._stack
        for token, previous, span in zip(
            tokens[marks].tolist(), before.tolist(), spans[:-1].tolist(), strict=True
        ):
            top, kind, last = stack[-1], token & KIND, None
            if previous < ENTRY:
                last, unreached = self._ending(previous, token)
                top.last, span = last, span - unreached
            top.node.cost += span * times
            self._now += span
            if kind == ENTRY:
                self._enter(self._routines[token - ENTRY], times)
            elif kind != EXIT:
                while len(stack) > 1:
                    self._leave(times)
            elif last and last.is_tail_call:
                top.is_replaced = True
            elif len(stack) > 1:
                self._leave(times)
                while stack[-1].is_replaced:
                    self._leave(times)

    def _how_block_ends(self, block: int, token: int) -> tuple[Instruction, int]:
        instructions = self._blocks[block].instructions
        begun = reached(self._blocks[block], token)
        return instructions[begun - 1], len(instructions) - begun

    def _enter(self, routine: Routine, times: int) -> None:
        top = self._stack[-1]
        call = top.last if top.routine else None
        is_tail_call = top.is_replaced or not (call is None or call.is_call)
        node = top.node.leads_to.get((routine, is_tail_call))
        node = node or self._extend(top.node, routine, is_tail_call)
        depth = top.depth + (not is_tail_call)
        self._stack.append(_Frame(routine, node, call, self._now, depth))
        if node.routine is routine:
            node.calls += times
        self._open[routine] += 1
        self.entries[routine] += times
        if depth > self.max_depth:
            self.max_depth = depth

    def _extend(self, caller: CallNode, routine: Routine, is_tail_call: bool) -> CallNode:
        node = next((node for node in caller.chain() if node.routine is routine), None)
        if node is None:
            if self._nodes == _MOST_NODES:
                return caller
            self._nodes += 1
            node = CallNode(routine, caller, is_tail_call)
        caller.leads_to[routine, is_tail_call] = node
        return node

    def _leave(self, times: int) -> None:
        frame = self._stack.pop()
        routine, cost = frame.routine, (self._now - frame.start) * times
        assert routine
        self._open[routine] -= 1
        if not self._open[routine]:
            self.inclusive[routine] += cost
        if frame.call:
            self.calls[frame.call, routine] += times
            self.call_costs[frame.call, routine] += cost
