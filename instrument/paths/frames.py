"""The compiled part of a call tree: stacks of open routines, and what each call cost."""

from array import array
from typing import Protocol

from emu.instrument.args import WORD_MASK
from emu.instrument.paths.entries import WIDTH, Row
from emu.instrument.paths.table import Table
from emu.instrument.paths.tokens import BLOCK, END, ENTRY, EXIT, KIND
from emu.jit import Array, Record, compiled, i64, u64
from emu.jit.language.raw import Struct, address_of, peek, poke

NO_SITE = WORD_MASK
_REPLACING = 1 << 32  # added to the routine that a tail call enters
_NO_BLOCK = -1


class Openings(Struct):
    routine: u64
    unused: u64
    also_unused: u64
    count: u64  # on the running stack


class Arc(Struct):
    """A call from one node of the tree, by one instruction, to one routine."""

    caller: u64
    site: u64
    callee: u64
    node: u64
    depth: u64  # what it adds
    openings: Openings
    first: u64  # the arcs that were last entered first in it, and next after it
    next: u64
    calls: u64
    own: u64
    cost: u64
    outermost_cost: u64  # of the calls that were not inside another to the routine


_FIRST, _NEXT = (Arc._layout_[name].offset for name in ("first", "next"))


class Visits(Struct):
    node: u64
    block: u64
    unused: u64
    times: u64


class Stray(Struct):
    """Instructions with no routine open, as in a forked child, by the last of them."""

    site: u64
    unused: u64
    also_unused: u64
    cost: u64


class Frame(Struct):
    arc: Arc
    likely: u64  # the address of a guess at its next call's arc
    start: u64
    depth: u64
    site: u64  # the newest instruction that it left by
    is_replaced: u64  # by a tail call; it stays open until that returns


class BlockFacts(Struct):
    length: u64
    last: u64
    ends_in_tail_call: u64
    is_visited: u64  # whether each node's visits to it are counted


class Tree(Protocol):
    def link(self, arc: Arc, routine: int, is_replacing: bool) -> None:
        """Set a new arc's node and depth."""

    def shortened(self, block: int, token: int) -> int:
        """The number of the part of a block that began, given the token that came next."""


class Stack:
    """A thread's or coroutine's. Its time stands still while it does not run."""

    def __init__(self, root: Arc) -> None:
        self.frames = (
            array("Q", (address_of(root), address_of(root) + _FIRST, 0, 0, NO_SITE, 0)) * 8
        )
        self.depth = self.now = self.unspent = 0


class Calls(Record):
    arcs: Table
    visits: Table
    strays: Table
    max_depth: u64
    clock: u64  # the engine's, when the stack's time was last brought up to it
    newest_visits: u64
    _openings: Table
    _now: u64
    _top: u64  # these four are addresses in arrays that move as they grow
    _bottom: u64
    _last_frame: u64
    _blocks: u64
    _block: i64 = _NO_BLOCK  # it has begun, and the next token tells how it ends

    def __init__(self, tree: Tree) -> None:
        self._tree, self._facts, self._openings = tree, array("Q"), Table(Openings)
        self.arcs, self.visits, self.root = Table(Arc), Table(Visits), Arc()
        self.strays, self.stack = Table(Stray), Stack(self.root)
        self._point_at_stack()

    def add_block(self, length: int, last: int, ends_in_tail_call: bool, is_visited: bool) -> None:
        self._facts.extend((length, last, ends_in_tail_call, is_visited))
        self._blocks = address_of(self._facts)

    def switch_to(self, stack: Stack, clock: int) -> None:
        self.stack.unspent, self.clock = clock - self.clock, clock - stack.unspent
        self._count_openings(-1)
        self.stack.depth, self.stack.now = (self._top - self._bottom) // Frame.SIZE, self._now
        self.stack, self._now = stack, stack.now
        self._point_at_stack()
        self._count_openings(1)

    def interrupt(self, clock: int) -> None:
        """No instruction leads to the next entry."""
        self.spend(clock - self.clock, NO_SITE, 1)
        self.clock = clock

    @compiled
    def follow_tokens(self, tokens: Array[u64], times: u64) -> None:
        for token in tokens:
            if self._block != _NO_BLOCK:
                block = BlockFacts.at(self._blocks + BlockFacts.SIZE * self._block)
                if token >= EXIT and token != EXIT + block.last:
                    self._block = self._shortened(self._block, token)
                    block = BlockFacts.at(self._blocks + BlockFacts.SIZE * self._block)
                self.spend(block.length, block.last, times)
                if block.is_visited:
                    self._visit(self._block, times)
                self._block = _NO_BLOCK
                if token & KIND == EXIT and block.ends_in_tail_call:
                    Frame.at(self._top).is_replaced = True
                    continue
            if token < ENTRY:
                self._block = token - BLOCK
            else:
                self.mark(token, times)

    @compiled
    def follow_rows(self, rows: Array[u64]) -> None:
        for at in range(0, len(rows), WIDTH):
            row = Row.at(address_of(rows) + 8 * at)
            if row.token < ENTRY:
                self._visit(row.token - BLOCK, 1)
            else:
                if row.clock != self.clock:
                    self.spend(row.clock - self.clock & WORD_MASK, row.previous_pc, 1)
                    self.clock = row.clock
                self.mark(row.token, 1)

    @compiled(inline=True)
    def spend(self, instructions: u64, last: u64, times: u64) -> None:
        top = Frame.at(self._top)
        top.site = last
        if self._top == self._bottom:
            Stray.at(self.strays.find(last, 0, 0)).cost += instructions * times
        else:
            top.arc.own += instructions * times
        self._now += instructions

    @compiled(inline=True)
    def mark(self, token: u64, times: u64) -> None:
        if token < EXIT:
            self._enter(token - ENTRY, times)
            return
        while self._top != self._bottom:
            self._leave(times)
            if token < END and not Frame.at(self._top).is_replaced:
                break

    @compiled(inline=True)
    def _enter(self, routine: u64, times: u64) -> None:
        if self._top == self._last_frame:
            self._deepen()
        outer = Frame.at(self._top)
        site = outer.site
        callee = routine + _REPLACING * outer.is_replaced & WORD_MASK
        arc, caller = Arc.at(peek(outer.likely)), outer.arc.node
        if arc is None or arc.site != site or arc.callee != callee or arc.caller != caller:
            arc = self._find_arc(caller, site, callee)
            poke(outer.likely, address_of(arc))
        outer.likely = address_of(arc) + _NEXT
        arc.calls += times
        arc.openings.count += 1
        self._top += Frame.SIZE
        frame = Frame.at(self._top)
        frame.arc, frame.start, frame.depth = arc, self._now, outer.depth + arc.depth
        frame.likely = address_of(arc) + _FIRST
        frame.site, frame.is_replaced = NO_SITE, False
        self.max_depth = max(self.max_depth, frame.depth)

    @compiled(inline=False)
    def _find_arc(self, caller: u64, site: u64, callee: u64) -> Arc:
        arc = Arc.at(self.arcs.find(caller, site, callee))
        if arc.openings is None:
            routine = callee % _REPLACING
            arc.openings = Openings.at(self._openings.find(routine, 0, 0))
            self._link(address_of(arc), routine, callee >= _REPLACING)
        return arc

    @compiled(inline=True)
    def _leave(self, times: u64) -> None:
        frame = Frame.at(self._top)
        arc, cost = frame.arc, (self._now - frame.start) * times
        arc.cost += cost
        arc.openings.count -= 1
        if not arc.openings.count:
            arc.outermost_cost += cost
        self._top -= Frame.SIZE

    @compiled(inline=True)
    def _visit(self, block: u64, times: u64) -> None:
        self.newest_visits = self.visits.find(Frame.at(self._top).arc.node, block, 0)
        Visits.at(self.newest_visits).times += times

    def _link(self, address: u64, routine: u64, is_replacing: bool) -> None:
        self._tree.link(Arc.at(address), routine, is_replacing)

    def _shortened(self, block: int, token: int) -> int:
        return self._tree.shortened(block, token)

    def _deepen(self) -> None:
        self.stack.depth = (self._top - self._bottom) // Frame.SIZE
        self.stack.frames *= 2
        self._point_at_stack()

    def _point_at_stack(self) -> None:
        self._bottom = address_of(self.stack.frames)
        self._top = self._bottom + Frame.SIZE * self.stack.depth
        self._last_frame = self._bottom + 8 * len(self.stack.frames) - Frame.SIZE

    def _count_openings(self, change: int) -> None:
        for address in range(self._top, self._bottom, -Frame.SIZE):
            Frame.at(address).arc.openings.count += change
