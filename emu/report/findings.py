"""Places in the code that deserve a look, as rows for the page's tables."""

import os
from collections.abc import Iterable
from functools import partial
from itertools import chain, groupby, islice, starmap
from operator import or_
from typing import NamedTuple

from emu.instrument.image import Instruction, Routine, SourceLine
from emu.instrument.paths.liveness import Write
from emu.report.measuring import Measured

MAX_FINDINGS = 200  # of each kind


class Finding(NamedTuple):
    anchor: dict[str, str]
    place: str
    code: str
    remark: str


class Findings(NamedTuple):
    rows: list[Finding]
    left_out: int


def find(run: Measured) -> dict[str, Findings]:
    """The program's own code comes before that of its libraries."""
    routines = [routine for routine in (*run.ran, *run.idle) if routine.image.is_main]
    one_way = sorted(run.one_way, key=lambda branch: not branch[0].routine.image.is_main)
    dead = sorted(run.dead_writes, key=lambda write: not write.ins.routine.image.is_main)
    return {
        "never_ran": _never_ran(run, routines),
        "one_way": _first(starmap(_one_way, one_way), len(one_way)),
        "dead": _first(map(_dead, dead), len(dead)),
    }


def _first(findings: Iterable[Finding], count: int) -> Findings:
    return Findings(list(islice(findings, MAX_FINDINGS)), max(count - MAX_FINDINGS, 0))


def _never_ran(run: Measured, routines: list[Routine]) -> Findings:
    """Whole lines, and then the rest of what never ran, the longest stretch first."""
    files, lines, idle_lines = run.rows("coverage", "files"), [], set()
    sources = (r.image.source_at(pc) for r in routines for pc in r.outline()[0]) if files else ()
    wanted = {source[:2] for source in sources if source}
    for file in files:
        for line in file["lines"]:
            if not line["count"] and (key := (file["file"], line["line"])) in wanted:
                idle_lines.add(key)
                place = f"{file['file']}:{line['line']}"
                lines.append(
                    Finding({"line": place}, os.path.basename(place), line["text"].strip(), "")
                )

    def is_named(routine: Routine, pc: int) -> bool:
        return (source := routine.image.source_at(pc)) is not None and source[:2] in idle_lines

    stretches = []
    for routine in routines:
        if not idle_lines and routine not in run.ran:  # which saves decoding it
            stretches += [(routine, routine.pc, routine.size)] if routine.size else []
            continue
        pcs = routine.outline()[0]
        shown = map(run.counts.executed.__contains__, pcs)
        if idle_lines:
            shown = map(or_, shown, map(partial(is_named, routine), pcs))
        bounds, end = [*pcs, routine.pc + routine.size], 0
        for is_shown, group in groupby(shown):
            start, end = end, end + len(list(group))
            if not is_shown:
                stretches.append((routine, bounds[start], bounds[end] - bounds[start]))
    stretches.sort(key=lambda stretch: -stretch[2])
    return _first(chain(lines, starmap(_stretch, stretches)), len(lines) + len(stretches))


def _stretch(routine: Routine, pc: int, size: int) -> Finding:
    first = None if size == routine.size else routine.image.instruction_at(pc)
    source = routine.image.source_at(pc)
    place = _place(routine.name, source)
    remark = f"{'part of the line, ' if source else ''}{size:,} bytes"
    return Finding({"pc": hex(pc)}, place, first.text if first else "the whole routine", remark)


def _one_way(ins: Instruction, times: int, jumped: bool) -> Finding:
    """The compiler may turn a condition round, so the missed side goes by where it leads."""
    goal, here = ins.leads_to(not jumped), ins.source
    where = hex(goal.pc) if goal else "its other side"
    if goal and here and (there := goal.source) and here[:2] != there[:2]:
        where = f"line {there.line}" if here.file == there.file else os.path.basename(str(there))
    code = (here and here.text.strip()) or ins.text
    return _at(ins, code, f"never went to {where} (ran {times:,}x)")


def _dead(write: Write) -> Finding:
    return _at(write.ins, write.ins.text, f"{write.register}: {write.dead:,} of {write.executed:,}")


def _at(ins: Instruction, code: str, remark: str) -> Finding:
    return Finding({"pc": hex(ins.pc)}, _place(ins.routine.name, ins.source), code, remark)


def _place(routine: str, source: SourceLine | None) -> str:
    return os.path.basename(str(source)) if source else routine
