"""Costs by call and by chain of calls, on the path that ran. The clock counts instructions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, groupby
from operator import attrgetter

from emu.instrument.image import Image, Inlined, Instruction, Routine, Trace
from emu.instrument.paths.analysis import Analysis, shared
from emu.instrument.paths.entries import Entries
from emu.instrument.paths.frames import Arc, Calls, Stack, Visits
from emu.instrument.paths.table import Slicer
from emu.instrument.paths.tokens import (
    BLOCK,
    Lane,
    PathRecorder,
    cut_token,
    reached,
)
from emu.instrument.probes import IPoint
from emu.instrument.runs import Runs
from emu.instrument.threads import Process, Signal
from emu.instrument.tool import Tool
from emu.jit import when_hot

_MOST_NODES = 1 << 17  # past this, new chains are charged to their callers
_in_order = attrgetter("pc", "is_tail_call")


class CallNode:
    """A chain of calls. A recursive call folds into the node of the routine's first.

    One that is `inlined` has the routine that holds it.
    """

    __slots__ = ("calls", "cost", "inlined", "is_tail_call", "leads_to", "parent", "pc", "routine")

    def __init__(
        self,
        routine: Routine | None,
        parent: "CallNode | None",
        is_tail_call: bool = False,
        inlined: Inlined | None = None,
    ) -> None:
        self.routine, self.parent, self.is_tail_call = routine, parent, is_tail_call
        self.inlined, self.pc = inlined, routine.pc if routine else 0
        self.calls = self.cost = 0
        self.leads_to: dict[object, CallNode] = {}

    def chain(self) -> Iterator["CallNode"]:
        node: CallNode | None = self
        while node:
            yield node
            node = node.parent

    def children(self) -> list["CallNode"]:
        own = [node for node in self.leads_to.values() if node.parent is self]
        return sorted(dict.fromkeys(own), key=_in_order) if len(own) > 1 else own

    def inside(self, calls: Sequence[Inlined]) -> "CallNode":
        """The node for these inlined calls, the innermost first. Those of one function share it."""
        node = self
        for call in reversed(calls):
            if (key := (call.name, call.definition)) not in node.leads_to:
                node.leads_to[key] = CallNode(self.routine, node, inlined=call)
            node = node.leads_to[key]
        return node


class CallTree(Analysis):
    """Who called whom, how often, and at what cost.

    Inlined calls have nodes too, in the images for which `inlined` is true. Where the engine
    has a clock, only entries and exits are recorded; elsewhere, the whole path.
    """

    def __init__(self, tool: Tool, inlined: Callable[[Image], bool] = lambda image: False) -> None:
        self._path = PathRecorder(tool, self._follow_path, for_calls=True)
        self._entries, self._calls = shared(Entries, tool), Calls(self)
        super().__init__(tool)
        self.root = CallNode(None, None)
        self.entries: Counter[Routine] = Counter()
        self.inclusive: Counter[Routine] = Counter()  # a recursive call is not counted again
        self.calls: Counter[tuple[Instruction, Routine]] = Counter()
        self.call_costs: Counter[tuple[Instruction, Routine]] = Counter()
        self._inlined = cache(lambda image: inlined(image) and image.has_lines)
        self._binding, self._has_clock = tool._emu, False
        self._take_tokens, self._slices = when_hot(self._calls.follow_tokens), Slicer()
        self._entries.add_follower(self._calls.follow_rows)
        self._blocks = self._path.blocks
        self._known_blocks = 0
        self._instructions: defaultdict[Image, dict[int, Instruction]] = defaultdict(dict)
        self._nodes, self._numbers = [self.root], {self.root: 0}
        self._arcs: list[tuple[Arc, Instruction | None, Routine]] = []
        self._stretches = cache(self._find_stretches)
        self._stacks: dict[object, Stack] = {}

    @property
    def max_depth(self) -> int:
        return self._calls.max_depth

    def on_image(self, image: Image) -> None:
        self._has_clock = image.architecture.counts_blocks

    def on_trace(self, trace: Trace) -> None:
        for block in trace.blocks:
            if self._look_at(block.instructions):
                token = BLOCK + self._path.number(tuple(block.instructions))
                block.insert_record(IPoint.BEFORE, self._entries.rows, token, 0, 0, 0)

    def on_stack_switch(self, stack: object) -> None:
        if stack not in self._stacks:
            self._stacks[stack] = Stack(self._calls.root)
        self._calls.switch_to(self._stacks[stack], self._binding.answers.clock())

    def on_signal(self, signal: Signal) -> None:
        self._calls.interrupt(self._binding.answers.clock())

    def on_exec(self, process: Process) -> None:
        self._calls.interrupt(self._binding.answers.clock())

    def on_runs(self, runs: Runs) -> None:
        if self._has_clock:
            self._entries.rows.drain()
            if runs.cut_short and runs.cut_short.fault and self._calls.newest_visits:
                self._take_back(cut_token(runs.cut_short.fault))
            self._stacks.clear()
            self._calls.switch_to(Stack(self._calls.root), 0)
            self._calls.newest_visits = 0

    def finish(self) -> None:
        for node in (nodes := [self.root]):
            node.calls = node.cost = 0
            nodes += node.children()
        for counter in (self.entries, self.inclusive, self.calls, self.call_costs):
            counter.clear()
        for stray in self._calls.strays:
            self._holder(self._instruction_at(stray.site)).cost += stray.cost
        for arc, call, routine in self._arcs:
            node = self._nodes[arc.node]
            node.cost += arc.own
            node.calls += arc.calls if node.routine is routine else 0
            self.entries[routine] += arc.calls
            self.inclusive[routine] += arc.outermost_cost
            if call:
                self.calls[call, routine] += arc.calls
                self.call_costs[call, routine] += arc.cost
        self._move_inlined_costs()

    def link(self, arc: Arc, routine: int, is_replacing: bool) -> None:
        routines = self._entries.routines or self._path.routines
        caller, callee = self._nodes[arc.caller], routines[routine]
        call = self._instruction_at(arc.site, (caller.routine or callee).image, callee.image)
        caller = caller if caller.routine else self._holder(call)
        is_tail_call = is_replacing or not (call is None or call.is_call)
        node = self._extend(caller, call, callee, is_tail_call)
        if node not in self._numbers:
            self._numbers[node] = len(self._nodes)
            self._nodes.append(node)
        arc.node, arc.depth = self._numbers[node], not is_tail_call
        self._arcs.append((arc, call, callee))

    def shortened(self, block: int, token: int) -> int:
        whole = self._blocks[block]
        number = self._path.number(whole[: reached(whole, token)])
        self._describe_blocks()
        return number

    def _look_at(self, code: Sequence[Instruction]) -> bool:
        """It also notes the block's last instruction, which may be a call."""
        self._instructions[image := code[-1].routine.image][code[-1].pc] = code[-1]
        return self._has_clock and self._inlined(image) and any(ins.inlined for ins in code)

    def _follow_path(self, tokens: memoryview, times: int, lane: Lane) -> None:
        self._describe_blocks()
        for part in self._slices(tokens):
            self._take_tokens(part, times)

    def _describe_blocks(self) -> None:
        for code in self._blocks[self._known_blocks :]:
            last, is_visited = code[-1], self._inlined(code[0].routine.image)
            self._calls.add_block(len(code), last.pc, last.is_tail_call, is_visited)
        self._known_blocks = len(self._blocks)

    def _take_back(self, token: int) -> None:
        """The rest of a block that a fault cut short."""
        visits = Visits.at(self._calls.newest_visits)
        part = self.shortened(visits.block, token)
        visits.times -= 1
        Visits.at(self._calls.visits.find(visits.node, part, 0)).times += 1

    def _instruction_at(self, pc: int, *likely: Image) -> Instruction | None:
        """Several programs may have one there."""
        for image in chain(likely, self._instructions):
            if ins := self._instructions[image].get(pc):
                return ins
        return None

    def _holder(self, ins: Instruction | None) -> CallNode:
        """The node for a routine that a thread started in the middle of."""
        return self._extend(self.root, None, ins.routine, False) if ins else self.root

    def _extend(
        self, caller: CallNode, call: Instruction | None, routine: Routine, is_tail_call: bool
    ) -> CallNode:
        parent = caller
        if call and call.routine is caller.routine and self._inlined(call.routine.image):
            parent = caller.inside(call.inlined)
        if (key := (routine, is_tail_call)) not in parent.leads_to:
            node: CallNode | None = caller
            while node and (node.routine is not routine or node.inlined):
                node = node.parent
            if node is None and len(self._nodes) > _MOST_NODES:
                return caller
            parent.leads_to[key] = node or CallNode(routine, parent, is_tail_call)
        return parent.leads_to[key]

    def _move_inlined_costs(self) -> None:
        """An inlined call is counted at the first of its instructions that ran."""
        firsts: dict[tuple[CallNode, tuple[Inlined, ...]], tuple[int, int]] = {}
        for number, block, _, times in self._calls.visits.tuples():
            host = self._nodes[number]
            for calls, pc, count in self._stretches(block):
                if times and self._blocks[block][0].routine is host.routine:
                    host.cost -= count * times
                    host.inside(calls).cost += count * times
                    for key in ((host, calls[n:]) for n in range(len(calls))):
                        first, seen = firsts.get(key, (pc, 0))
                        if pc <= first:
                            firsts[key] = pc, times + (seen if pc == first else 0)
        for (host, calls), (pc, times) in sorted(firsts.items(), key=lambda item: -item[1][0]):
            node = host.inside(calls)
            node.pc, node.calls = pc, node.calls + times

    def _find_stretches(self, block: int) -> list[tuple[tuple[Inlined, ...], int, int]]:
        """The calls, first pc and length of each stretch of inlined code."""
        groups = groupby(self._blocks[block], lambda ins: ins.inlined)
        stretches = ((calls, list(group)) for calls, group in groups if calls)
        return [(calls, stretch[0].pc, len(stretch)) for calls, stretch in stretches]
