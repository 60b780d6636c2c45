"""Places in the code that deserve a look, as rows for the page's tables."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from emu.instrument.image import Image, Instruction, Routine
from emu.report.measuring import Measured
from emu.views.text import Data

MAX_FINDINGS = 200  # of each kind


class Finding(NamedTuple):
    anchor: dict[str, str]
    place: str
    code: str
    remark: str


class Findings(NamedTuple):
    rows: list[Finding]
    left_out: int


def find(run: Measured, idle: list[Routine]) -> dict[str, Findings]:
    """The program's own code comes before that of its libraries."""

    def own_first(sites: Iterable[Data]) -> list[Data]:
        return sorted(sites, key=lambda site: run.own_routine_at(site["pc"]) is None)

    routines = [routine for routine in (*run.ran, *idle) if routine.image.is_main]
    images = {routine.image for routine in run.ran}
    one_way = [s for s in run.rows("branches", "sites") if not (s["taken"] and s["not_taken"])]
    return {
        "never_ran": _first(_never_ran(run, routines)),
        "one_way": _first(_one_way(site, images) for site in own_first(one_way)),
        "dead": _first(map(_dead, own_first(run.rows("deadwrites", "sites")))),
    }


def _first(findings: Iterable[Finding]) -> Findings:
    remaining = iter(findings)
    return Findings(list(islice(remaining, MAX_FINDINGS)), sum(1 for _ in remaining))


def _never_ran(run: Measured, routines: list[Routine]) -> Iterator[Finding]:
    """Whole lines, and then the rest of what never ran, the longest stretch first."""
    sources = (ins.source for routine in routines for ins in routine.instructions)
    wanted, idle_lines = {source[:2] for source in sources if source}, set()
    for file in run.rows("coverage", "files"):
        for line in file["lines"]:
            if not line["count"] and (key := (file["file"], line["line"])) in wanted:
                idle_lines.add(key)
                place = f"{file['file']}:{line['line']}"
                yield Finding({"line": place}, os.path.basename(place), line["text"].strip(), "")

    def is_left(ins: Instruction) -> bool:
        is_named = idle_lines and (source := ins.source) and source[:2] in idle_lines
        return not run.counts.executed.get(ins.pc) and not is_named

    groups = (group for r in routines for left, group in groupby(r.instructions, is_left) if left)
    ends = [(stretch[0], stretch[-1].next_pc - stretch[0].pc) for stretch in map(list, groups)]
    for first, size in sorted(ends, key=lambda end: -end[1]):
        routine, source = first.routine, first.source
        code = "the whole routine" if size == routine.size else first.text
        place = _place(routine.name, str(source) if source else None)
        remark = f"{'part of the line, ' if source else ''}{size:,} bytes"
        yield Finding({"pc": hex(first.pc)}, place, code, remark)


def _one_way(site: Data, images: Iterable[Image]) -> Finding:
    """The compiler may turn a condition round, so the missed side goes by where it leads."""
    found = (image.instruction_at(site["pc"]) for image in images)
    ins = next(filter(None, found), None)
    goal = ins.leads_to(not site["taken"]) if ins else None
    where = hex(goal.pc) if goal else "its other side"
    if ins and goal and (here := ins.source) and (there := goal.source) and here[:2] != there[:2]:
        where = f"line {there.line}" if here.file == there.file else os.path.basename(str(there))
    remark = f"never went to {where} (ran {site['executed']:,}x)"
    return _at(site, site["source_text"] or site["text"], remark)


def _dead(site: Data) -> Finding:
    return _at(site, site["text"], f"{site['register']}: {site['dead']:,} of {site['executed']:,}")


def _at(site: Data, code: str, remark: str) -> Finding:
    return Finding({"pc": hex(site["pc"])}, _place(site["routine"], site["source"]), code, remark)


def _place(routine: str, source: str | None) -> str:
    return os.path.basename(source) if source else routine
