"""Where the instructions go."""

from collections import Counter
from operator import itemgetter

from emu import (
    CallTree,
    Data,
    Image,
    Instruction,
    InstructionCounts,
    Routine,
    StackUse,
    Tool,
    check_output,
    paragraphs,
    percent,
    site,
    source_cell,
    top_table,
)
from emu.tools.formats.callgrind import Costs, write_callgrind
from emu.tools.formats.output import gathered


class Profile(Tool):
    """Count instructions by routine and by line, self and inclusive, and measure the stack.

    callgrind: write a file for callgrind_annotate or KCachegrind
    top: rows in each table of the report; 0 for all
    """

    def __init__(self, callgrind: str | None = None, top: int = 20) -> None:
        if callgrind:
            check_output(callgrind)
        self.callgrind, self.top = callgrind, top
        self.counts, self.tree, self.stack = InstructionCounts(self), CallTree(self), StackUse(self)

    def on_image(self, image: Image) -> None:
        if image.is_main:
            self.main = image

    def finish(self) -> Data:
        tree, costs = self.tree, self.counts.totals()
        if self.callgrind:
            own = Costs(costs, tree.calls, tree.call_costs)
            write_callgrind(gathered(self.main, self.callgrind, "callgrind", own), self.callgrind)
        nodes = self.nodes()
        stacks = [node["stack_bytes"] for node in nodes if node["stack_bytes"] is not None]
        calls = [
            {
                **site(ins),
                "callee": callee.name,
                "calls": n,
                "inclusive": tree.call_costs[ins, callee],
            }
            for (ins, callee), n in tree.calls.items()
        ]
        return {
            "instructions": costs.total(),
            "max_depth": tree.max_depth,
            "stack_bytes": max(stacks, default=self.stack.shared_bytes),
            "routines": self.by_routine(costs),
            "lines": self.by_line(costs),
            "calls": sorted(calls, key=itemgetter("pc", "callee")),
            "tree": nodes,
        }

    def by_routine(self, costs: Counter[Instruction]) -> list[Data]:
        own: Counter[Routine] = Counter()
        for ins, cost in costs.items():
            own[ins.routine] += cost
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
            }
            for routine in sorted({*own, *self.tree.entries}, key=lambda r: (-own[r], r.pc))
        ]

    def by_line(self, costs: Counter[Instruction]) -> list[Data]:
        inclusive = costs.copy()
        for (ins, _), cost in self.tree.call_costs.items():
            inclusive[ins] += cost
        lines: dict[tuple[str, int], Data] = {}
        for ins, cost in inclusive.items():
            if source := ins.source:
                place = {"file": source.file, "line": source.line, "text": source.text.strip()}
                line = lines.setdefault(source[:2], {**place, "self": 0, "inclusive": 0})
                line["self"] += costs[ins]
                line["inclusive"] += cost
        return sorted(lines.values(), key=lambda line: (-line["self"], line["file"], line["line"]))

    def nodes(self) -> list[Data]:
        """The call tree in preorder. It is flat, since readers of JSON limit nesting."""
        nodes: list[Data] = []
        pending = [(node, -1, 0) for node in reversed(self.tree.root.children())]
        while pending:
            node, parent, below = pending.pop()
            assert node.routine
            frame = self.stack.frame_bytes(node.routine)
            for child in reversed(node.children()):
                kept = 0 if child.is_tail_call else frame or 0
                pending.append((child, len(nodes), below + kept))
            nodes.append(
                {
                    "name": node.routine.name,
                    "pc": node.routine.pc,
                    "parent": parent if parent >= 0 else None,
                    "tail_call": node.is_tail_call,
                    "calls": node.calls,
                    "self": node.cost,
                    "inclusive": node.cost,
                    "stack_bytes": None if frame is None else below + frame,
                }
            )
        for entry in reversed(nodes):
            if entry["parent"] is not None:
                nodes[entry["parent"]]["inclusive"] += entry["inclusive"]
        return nodes

    def render(self, result: Data) -> str:
        total, stack = result["instructions"], result["stack_bytes"]
        headings = ["self", "%", "inclusive", "%"]

        def costs(entry: Data) -> list[float]:
            return [
                n for key in ("self", "inclusive") for n in (entry[key], percent(entry[key], total))
            ]

        routines = (
            [*costs(r), r["calls"], r["name"], source_cell(r["source"] or r["image"])]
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
