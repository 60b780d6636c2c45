"""Places in the code that deserve a look, as rows for the page's tables."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from emu.instrument.image import Routine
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
        return sorted(sites, key=lambda site: run.image.routine_at(site["pc"]) is None)

    routines = [routine for routine in (*run.ran, *idle) if routine.image is run.image]
    one_way = [s for s in run.rows("branches", "sites") if not (s["taken"] and s["not_taken"])]
    return {
        "never_ran": _first(list(_idle_lines(run, routines)) or _idle_stretches(run, routines)),
        "one_way": _first(map(_one_way, own_first(one_way))),
        "dead": _first(map(_dead, own_first(run.rows("deadwrites", "sites")))),
    }


def _first(findings: Iterable[Finding]) -> Findings:
    remaining = iter(findings)
    return Findings(list(islice(remaining, MAX_FINDINGS)), sum(1 for _ in remaining))


def _idle_lines(run: Measured, routines: list[Routine]) -> Iterator[Finding]:
    sources = (ins.source for routine in routines for ins in routine.instructions)
    wanted = {source[:2] for source in sources if source and source.line > 0}
    for file in run.rows("coverage", "files"):
        for line in file["lines"]:
            if not line["count"] and (file["file"], line["line"]) in wanted:
                place = f"{file['file']}:{line['line']}"
                yield Finding({"line": place}, os.path.basename(place), line["text"].strip(), "")


def _idle_stretches(run: Measured, routines: list[Routine]) -> Iterator[Finding]:
    """The longest first."""
    wanted = {routine.pc for routine in routines}
    stretches = [
        (end - start, start, routine)
        for routine in run.rows("coverage", "routines")
        if routine["pc"] in wanted
        for start, end in routine["missed"]
    ]
    for size, start, routine in sorted(stretches, key=lambda stretch: -stretch[0]):
        ins = run.image.instruction_at(start) if routine["calls"] else None
        place = _place(routine["name"], str(ins.source) if ins and ins.source else None)
        code = ins.text if ins else "the whole routine"
        yield Finding({"pc": hex(start)}, place, code, f"{size:,} bytes")


def _one_way(site: Data) -> Finding:
    remark = f"{'always' if site['taken'] else 'never'} taken in {site['executed']:,}"
    return _at(site, site["source_text"] or site["text"], remark)


def _dead(site: Data) -> Finding:
    return _at(site, site["text"], f"{site['register']}: {site['dead']:,} of {site['executed']:,}")


def _at(site: Data, code: str, remark: str) -> Finding:
    return Finding({"pc": hex(site["pc"])}, _place(site["routine"], site["source"]), code, remark)


def _place(routine: str, source: str | None) -> str:
    return os.path.basename(source) if source else routine
