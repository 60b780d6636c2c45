"""All that the page shows of one saved run."""

import os
import shlex
from collections import Counter
from heapq import nlargest
from operator import itemgetter
from typing import NamedTuple

from emu.instrument.tracefile.reader import TraceReader
from emu.report import drawings, findings, listing
from emu.report.measuring import Measured
from emu.views.sources import Sources
from emu.views.text import Data, one_line

MAX_FLAME_NODES = 5_000
MAX_LINES = 200  # in the table of cost by line
_MOST_RETURNS = 8


class Returned(NamedTuple):
    value: int
    name: str | None
    times: int


class Chapter:
    """Templates read the attributes, and scripts read `data`. It keeps no guest alive."""

    def __init__(self, run: Measured, sources: Sources, trace: TraceReader) -> None:
        self.program, self.kind, self.isa = run.program, run.kind, run.image.isa
        self.file = os.path.basename(run.image.name)
        self.has_values = run.has_values
        self.costs, self.fault, self.findings = run.costs, run.fault, findings.find(run)
        self.lines = nlargest(MAX_LINES, run.rows("profile", "lines"), key=itemgetter("self"))
        self.results = {tool: _totals(result) for tool, result in run.results.items() if result}
        self.returns, self.other_returns = _returns(run)
        self._which = ["--prog", run.program] if len(trace.runs) > 1 and run.is_named else []
        self._which.append(f"./{trace.path}" if trace.path.startswith("-") else trace.path)

        listed, left_out = run.listed, run.left_out
        self.drawings = list(drawings.draw(listed, run.counts))
        unlisted = set(left_out)
        no_code = {(routine.image.name, routine.pc) for routine in left_out}
        self.routines = [
            {**entry, "is_listed": (entry["image"], _start(entry, run)) not in no_code}
            for entry in run.rows("profile", "routines")
        ]
        described = [listing.describe(routine, run, sources) for routine in listed]
        for routine, registers in zip(described, run.registers, strict=False):
            routine.update(registers)
        in_listing = {line for routine in described for line in routine.get("lines", ()) if line}
        names = sources.names
        self.listed_lines = {(names[file], line) for file, line in in_listing}
        clauses = [routine for routine in described if "clauses" in routine]
        self.clauses = sum(len(set(routine["clauses"])) for routine in clauses)
        self.deepest_mask = max((max(routine["maskDepths"]) for routine in clauses), default=0)
        flame = _flame(run)

        self.notes: list[str] = list(run.report.get("notes", ()))
        if counts := run.report.get("counts"):
            self.notes.insert(0, f"counts are {counts}")
        omitted = {
            "of the routines that ran": len(unlisted & run.ran.keys()),
            "of the routines that never ran": len(unlisted - run.ran.keys()),
            "of the control-flow graphs": len(listed) - len(self.drawings),
            "of the flame graph's lightest calls": len(run.rows("profile", "tree")) - len(flame),
        }
        self.left_out = [f"{count:,} {what}" for what, count in omitted.items() if count]
        self.data = {
            "routines": described,
            "flame": flame,
            "instructions": run.costs.total,
            "fault": run.fault and run.fault["pc"],
        }

    def command(self, invocation: int) -> str:
        """The command line that traces one invocation."""
        words = ["emu", "replay", "--only", str(invocation), "-t", "itrace", "--events"]
        return shlex.join([*words, *self._which])


def _start(entry: Data, run: Measured) -> int:
    """The pc of a profile's routine, or of the one that holds an inlined function."""
    holder = run.image.routine_at(entry["pc"]) if entry["inlined"] else None
    return int(holder.pc if holder else entry["pc"])


def _totals(result: Data) -> Data:
    return {key: value for key, value in result.items() if not isinstance(value, list)}


def _returns(run: Measured) -> tuple[list[Returned], int]:
    """The most common values, and how many invocations gave another."""
    times, names = Counter(run.report["returns"]), run.report.get("return_names", {})
    common = [Returned(int(v), names.get(v), n) for v, n in times.most_common(_MOST_RETURNS)]
    return common, times.total() - sum(returned.times for returned in common)


def _flame(run: Measured) -> list[Data]:
    """The call tree's heaviest nodes, each after its parent and before its lighter siblings."""
    tree = run.rows("profile", "tree")
    kept = sorted(range(len(tree)), key=lambda n: -tree[n]["inclusive"])[:MAX_FLAME_NODES]
    places = {n: place for place, n in enumerate(kept)}
    return [
        {
            **{key: tree[n][key] for key in ("pc", "calls", "self", "inclusive")},
            "name": one_line(tree[n]["name"]) + " (inlined)" * tree[n]["inlined"],
            "parent": places.get(tree[n]["parent"]),
            "inLibrary": run.own_routine_at(tree[n]["pc"]) is None,
        }
        for n in kept
    ]
