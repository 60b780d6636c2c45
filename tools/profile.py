"""Where the instructions go."""

from collections import Counter
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Literal

from emu import (
    CallNode,
    CallTree,
    Data,
    Image,
    Inlined,
    Instruction,
    InstructionCounts,
    Routine,
    SourceLine,
    StackUse,
    Tool,
    check_output,
    paragraphs,
    percent,
    site,
    source_cell,
    top_table,
)
from emu.tools.formats.callgrind import Chains, Costs, write_callgrind
from emu.tools.formats.output import gathered


class Profile(Tool):
    """Count instructions by routine and by line, self and inclusive, and measure the stack.

    callgrind: write a file for callgrind_annotate or KCachegrind
    inlined: list the inlined functions of the program, of all code, or of none
    top: rows in each table of the report; 0 for all
    """

    def __init__(
        self,
        callgrind: str | None = None,
        top: int = 20,
        inlined: Literal["program", "all", "none"] = "program",
    ) -> None:
        if callgrind:
            check_output(callgrind)
        self.callgrind, self.top, self.inlined = callgrind, top, inlined
        self.counts, self.stack = InstructionCounts(self), StackUse(self)
        self.tree = CallTree(self, self.shows_inlined)

    def shows_inlined(self, image: Image) -> bool:
        return self.inlined == "all" or (self.inlined == "program" and image.is_main)

    def on_image(self, image: Image) -> None:
        if image.is_main:
            self.main = image

    def finish(self) -> Data:
        tree, costs = self.tree, self.counts.totals()
        placed = [ins for ins in costs if ins.routine.image.has_lines]
        chains = {
            ins: chain
            for ins in placed
            if self.shows_inlined(ins.routine.image) and (chain := ins.inlined)
        }
        if self.callgrind:
            own = Costs(costs, tree.calls, tree.call_costs, chains)
            write_callgrind(gathered(self.main, self.callgrind, own), self.callgrind)
        order = self.nodes()
        nodes = list(order.values())
        routines = [*self.by_routine(costs), *_by_inlined_function(costs, chains, order)]
        stacks = [node["stack_bytes"] for node in nodes if node["stack_bytes"] is not None]
        return {
            "instructions": costs.total(),
            "max_depth": tree.max_depth,
            "stack_bytes": max(stacks, default=self.stack.shared_bytes),
            "routines": sorted(routines, key=lambda entry: (-entry["self"], entry["pc"])),
            "lines": self.by_line({ins: costs[ins] for ins in placed}, chains),
            "calls": self.by_call(),
            "tree": nodes,
        }

    def by_routine(self, costs: Counter[Instruction]) -> list[Data]:
        own = Counter[Routine]()
        for routine, group in groupby(costs, attrgetter("routine")):
            own[routine] += sum(map(costs.__getitem__, group))
        return [
            {
                "name": routine.name,
                "pc": routine.pc,
                "image": routine.image.name,
                "source": str(routine.source) if routine.source else None,
                "calls": self.tree.entries[routine],
                "self": own[routine],
                # Code that is reached by a jump into its middle is never entered.
                "inclusive": max(self.tree.inclusive[routine], own[routine]),
                "frame_bytes": self.stack.frame_bytes(routine),
                "inlined": False,
            }
            for routine in own | self.tree.entries
        ]

    def by_call(self) -> list[Data]:
        costs = self.tree.call_costs
        calls = (
            {**site(ins), "callee": callee.name, "calls": n, "inclusive": costs[ins, callee]}
            for (ins, callee), n in self.tree.calls.items()
        )
        return sorted(calls, key=itemgetter("pc", "callee"))

    def by_line(self, costs: dict[Instruction, int], chains: Chains) -> list[Data]:
        inclusive = costs.copy()
        for (ins, _), cost in self.tree.call_costs.items():
            inclusive[ins] = inclusive.get(ins, 0) + cost
        lines: dict[tuple[str, int], Data] = {}

        def entry(source: SourceLine) -> Data:
            if not (line := lines.get(key := source[:2])):
                place = {"file": source.file, "line": source.line, "text": source.text.strip()}
                line = lines[key] = {**place, "self": 0, "inclusive": 0}
            return line

        for ins, cost in inclusive.items():
            own = ins.source
            if ins in chains:
                calls = {at[:2]: at for call in chains[ins] if (at := call.call)}
                for key in calls.keys() - {own and own[:2]}:
                    entry(calls[key])["inclusive"] += cost
            if own:
                line = entry(own)
                line["self"] += costs.get(ins, 0)
                line["inclusive"] += cost
        return sorted(lines.values(), key=lambda line: (-line["self"], line["file"], line["line"]))

    def nodes(self) -> dict[CallNode, Data]:
        """The call tree in preorder. It is flat, since readers of JSON limit nesting."""
        nodes: dict[CallNode, Data] = {}
        pending: list[tuple[CallNode, int | None, int]]
        pending = [(node, None, 0) for node in reversed(self.tree.root.children())]
        while pending:
            node, parent, below = pending.pop()
            assert node.routine
            frame = self.stack.frame_bytes(node.routine)
            for child in reversed(node.children()):
                kept = 0 if child.is_tail_call or child.inlined else frame or 0
                pending.append((child, len(nodes), below + kept))
            nodes[node] = {
                "name": (node.inlined or node.routine).name,
                "pc": node.pc,
                "parent": parent,
                "tail_call": node.is_tail_call,
                "inlined": bool(node.inlined),
                "calls": node.calls,
                "self": node.cost,
                "inclusive": node.cost,
                "stack_bytes": None if frame is None else below + frame,
            }
        for node, entry in reversed(nodes.items()):
            if node.parent in nodes:
                nodes[node.parent]["inclusive"] += entry["inclusive"]
        return nodes

    def render(self, result: Data) -> str:
        total, stack = result["instructions"], result["stack_bytes"]
        headings = ["self", "%", "inclusive", "%"]

        def costs(entry: Data) -> list[float]:
            return [
                n for key in ("self", "inclusive") for n in (entry[key], percent(entry[key], total))
            ]

        routines = (
            [*costs(r), r["calls"], _name(r), source_cell(r["source"] or r["image"])]
            for r in result["routines"]
        )
        lines = (
            [*costs(line), source_cell(f"{line['file']}:{line['line']}", line["text"])]
            for line in result["lines"]
        )
        return paragraphs(
            f"{total:,} instructions; call depth {result['max_depth']}"
            + ("" if stack is None else f"; {stack:,} bytes of stack"),
            top_table([*headings, "calls", "routine", "where"], routines, self.top),
            top_table([*headings, "line"], lines, self.top),
        )


def _by_inlined_function(
    costs: Counter[Instruction], chains: Chains, nodes: dict[CallNode, Data]
) -> list[Data]:
    """One entry for each function, wherever it was inlined. Its hosts count its cost too."""
    entries: dict[object, Data] = {}
    for ins, calls in sorted(chains.items(), key=lambda item: item[0].pc):
        callers = (*(call.name for call in calls[1:]), ins.routine.name)
        for call, caller in zip(calls, callers, strict=True):
            if (key := _function(call, ins.routine)) not in entries:
                entries[key] = {
                    "name": call.name,
                    "pc": ins.pc,
                    "image": ins.routine.image.name,
                    "source": str(call.definition) if call.definition else None,
                    **dict.fromkeys(("calls", "self", "inclusive"), 0),
                    "frame_bytes": None,
                    "inlined": True,
                    "callers": [],
                }
            if caller not in entries[key]["callers"]:
                entries[key]["callers"].append(caller)
        entries[_function(calls[0], ins.routine)]["self"] += costs[ins]
    for node, found in nodes.items():
        if node.inlined and node.routine:
            outer = [
                _function(n.inlined, n.routine) for n in node.chain() if n.inlined and n.routine
            ]
            entry = entries[outer[0]]
            entry["calls"] += node.calls
            entry["inclusive"] += 0 if outer[0] in outer[1:] else found["inclusive"]
    return [{**e, "inclusive": max(e["inclusive"], e["self"])} for e in entries.values()]


def _function(call: Inlined, host: Routine) -> object:
    return host.image, call.name, call.definition


def _name(routine: Data) -> str:
    if not routine["inlined"]:
        return str(routine["name"])
    first, *others = routine["callers"]
    return f"{routine['name']}, inlined in {first}" + (f" and {len(others)} more" if others else "")
