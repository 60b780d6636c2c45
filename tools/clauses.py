"""The clauses of a shader: runs of instructions between waits, barriers and control flow."""

from collections import Counter
from itertools import groupby
from typing import Any

import emu
from emu import Data, Instruction, IPoint, Routine, Tool, paragraphs, top_table


class Clauses(Tool):
    """List a shader's clauses, masked regions and the dependencies between clauses.

    A guest with no clauses of its own has one for each block.

    top: rows in each table of the report; 0 for all
    """

    def __init__(self, top: int = 20) -> None:
        self.top = top
        self.clauses: list[tuple[Data, emu.Counter]] = []
        self.regions: list[Data] = []
        self.edges: dict[tuple[int, int], dict[str, None]] = {}
        self.selects = 0
        self.has_clauses = False

    def on_routine(self, routine: Routine) -> None:
        if routine.image.architecture.has_clauses:
            self.has_clauses = True
            clause_at: dict[int, int] = {}
            for _, members in groupby(routine.instructions, lambda ins: ins.details["clause"]):
                self.add(list(members), clause_at)

    def on_trace(self, trace: emu.Trace) -> None:
        if not self.has_clauses:
            for block in trace.blocks:
                self.add(list(block.instructions), {})

    def add(self, instructions: list[Instruction], clause_at: dict[int, int]) -> None:
        first, runs = instructions[0], self.counter()
        first.insert_count(IPoint.BEFORE, runs)
        clause = {
            "routine": first.routine.name,
            "pc": first.pc,
            "instructions": len(instructions),
            "mask_depth": first.details.get("mask_depth", 0),
            "waits": first.details.get("waits", []),
            "last": instructions[-1].mnemonic,
        }
        self.clauses.append((clause, runs))
        for ins in instructions:
            clause_at[ins.pc] = first.pc
            self.selects += ins.details.get("kind") == "select"
            self.regions += (
                {"routine": ins.routine.name, **r} for r in ins.details.get("regions", ())
            )
            for writer, register in ins.details.get("depends_on", ()):
                if clause_at[writer] != first.pc:
                    self.edges.setdefault((clause_at[writer], first.pc), {})[register] = None

    def finish(self) -> Data:
        styles = Counter(region["style"] for region in self.regions)
        return {
            "clauses": [{**clause, "executed": runs.value} for clause, runs in self.clauses],
            "mask_regions": self.regions,
            "dependencies": [
                {"from": writer, "to": reader, "registers": list(registers)}
                for (writer, reader), registers in self.edges.items()
            ],
            "control_flow": {
                "selects": self.selects,
                "predicated_regions": styles["predicated"],
                "branching_regions": styles["branching"],
            },
        }

    def render(self, result: Data) -> str:
        flow = result["control_flow"]
        summary = (
            f"{len(result['clauses']):,} clauses; selects: {flow['selects']:,}, masked regions: "
            f"{flow['predicated_regions']:,} predicated and {flow['branching_regions']:,} branching"
        )
        tables = (
            self.listed(
                result["clauses"], "routine pc instructions executed mask_depth waits last"
            ),
            self.listed(result["mask_regions"], "routine kind depth push else pop style"),
            self.listed(result["dependencies"], "from to registers"),
        )
        return paragraphs(summary, *tables)

    def listed(self, rows: list[Data], columns: str) -> str:
        keys = columns.split()
        cells = ([_cell(key, row[key]) for key in keys] for row in rows)
        return top_table([key.replace("_", " ") for key in keys], cells, self.top)


def _cell(key: str, value: Any) -> object:
    if key in ("pc", "push", "else", "pop", "from", "to"):
        return "-" if value is None else f"{value:#x}"
    return " ".join(map(str, value)) if isinstance(value, list) else value
