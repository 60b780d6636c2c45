"""What ran and what did not."""

import collections
from collections.abc import Iterator
from itertools import chain, groupby, repeat
from operator import attrgetter
from pathlib import PurePosixPath

from emu import (
    Counter,
    Data,
    Image,
    Instruction,
    InstructionCounts,
    IPoint,
    Routine,
    Tool,
    UsageError,
    check_output,
    open_output,
    paragraphs,
    percent,
    source_cell,
    table,
    top_table,
)
from emu.tools.formats.drcov import modules, write_drcov
from emu.tools.formats.lcov import merge, percent_covered, routine_files, tally, write_lcov
from emu.tools.formats.output import gathered

__all__ = ["Coverage", "merge", "write_lcov"]


class Coverage(Tool):
    """Report the instructions, lines, functions and branches that ran, and those that did not.

    lcov: write an lcov tracefile, for genhtml
    drcov: write the blocks that ran as drcov, for Lighthouse
    remap: OLD=NEW changes the start of source paths; separate several with ;
    libraries: cover a process's libraries too
    top: rows in each table of the report; 0 for all
    """

    def __init__(
        self,
        lcov: str | None = None,
        drcov: str | None = None,
        remap: str = "",
        libraries: bool = False,
        top: int = 20,
    ) -> None:
        for path in filter(None, (lcov, drcov)):
            check_output(path)
        self.lcov, self.drcov, self.libraries, self.top = lcov, drcov, libraries, top
        self.prefixes = list(_parse_remap(remap))
        self.counts = InstructionCounts(self, IPoint.BEFORE, self.is_covered)
        self.taken = InstructionCounts(self, IPoint.TAKEN_BRANCH, self.is_covered_branch)
        self.not_taken = InstructionCounts(self, IPoint.AFTER, self.is_covered_branch)
        self.entries: dict[Routine, Counter] = {}

    def on_image(self, image: Image) -> None:
        if image.is_main:
            self.main = image
            needs_lines = self.lcov and image.is_from_file and not self.libraries
            if needs_lines and not any(routine.source for routine in image.routines):
                raise UsageError(f"coverage: lcov needs source lines; build {image.name} with -g")
        if image.is_main or self.libraries:
            for routine in image.routines:
                self.entries[routine] = self.counter()
                self.count_entries(routine, self.entries[routine])

    def count_entries(self, routine: Routine, entries: Counter) -> None:
        routine.insert_count(IPoint.BEFORE, entries)

    def is_covered(self, ins: Instruction) -> bool:
        return bool(self.drcov) or ins.routine in self.entries

    def is_covered_branch(self, ins: Instruction) -> bool:
        return ins.is_conditional and ins.routine in self.entries

    def finish(self) -> Data:
        executed = self.counts.totals()
        counts = dict(zip(map(attrgetter("pc"), executed), executed.values(), strict=True))
        taken, not_taken = self.taken.totals(), self.not_taken.totals()
        outcomes = {
            ins.pc: (taken.get(ins, 0), not_taken.get(ins, 0)) for ins in [*taken, *not_taken]
        }
        routines, files, ran, ways = list[Data](), list[Data](), list[int](), list[int]()
        reached = {ins.routine for ins in executed}
        images = {routine.image for routine in self.entries if routine.image.has_lines}
        with_lines = {r.image for r in self.entries if r.image in images and r.source}
        for image in images - with_lines:
            if any(ins.routine.image is image and ins.source for ins in executed):
                with_lines.add(image)
        for routine, entries in self.entries.items():
            calls = entries.value or int(routine in reached)  # perhaps entered in the middle
            pcs, conditional = routine.outline()
            own = [*map(counts.get, pcs, repeat(0))] if calls else [0] * len(pcs)
            ways += chain.from_iterable(map(outcomes.get, conditional, repeat((0, 0))))
            if routine.image in with_lines:
                with routine.briefly():
                    files.append(routine_files(routine, calls, counts, outcomes, self.remapped))
            missed = list(_missed([*pcs, routine.pc + routine.size], own))
            ran += own
            place = {"name": routine.name, "pc": routine.pc, "calls": calls}
            routines.append({**place, "instructions": tally(own), "missed": missed})
        by_source = merge(files)
        code, lines, branches = tally(ran), by_source["lines"], tally(ways)
        result = {
            "percent": percent_covered(lines if lines["total"] else code, branches),
            "instructions": code,
            "lines": lines,
            "functions": tally(_function_counts(routines, by_source["files"])),
            "branches": branches,
            "routines": routines,
            "files": by_source["files"],
        }
        self.write_files(result)
        return result

    def write_files(self, result: Data) -> None:
        if self.lcov:
            with open_output(self.lcov) as file:
                write_lcov(merge(gathered(self.main, self.lcov, result)), file)
        if self.drcov:
            ran = modules(self.counts.totals())
            with open_output(self.drcov, "wb") as file:
                write_drcov(gathered(self.main, self.drcov, ran), file)

    def remapped(self, path: str) -> str:
        for old, new in self.prefixes:
            if PurePosixPath(path).is_relative_to(old):
                return str(new / PurePosixPath(path).relative_to(old))
        return path

    def render(self, result: Data) -> str:
        totals = (
            [what, *_fraction(result[what])]
            for what in ("instructions", "lines", "functions", "branches")
            if result[what]["total"]
        )
        routines = (
            [entry["name"], *_fraction(entry["instructions"]), entry["calls"]]
            for entry in sorted(result["routines"], key=lambda entry: -entry["calls"])
        )
        missed = (
            [source_cell(f"{file['file']}:{line['line']}", line["text"])]
            for file in result["files"]
            for line in file["lines"]
            if not line["count"]
        )
        idle = (
            [function["name"], source_cell(f"{file['file']}:{function['line']}")]
            for file in result["files"]
            for function in file["functions"]
            if function["inlined"] and not function["count"]
        )
        what = "lines" if result["lines"]["total"] else "instructions"
        return paragraphs(
            f"{result['percent']:g}% of {what} and branch outcomes",
            table(["", "covered", "total", "%"], totals),
            top_table(["routine", "covered", "instructions", "%", "calls"], routines, self.top),
            top_table(["inlined functions that never ran", "where"], idle, self.top),
            top_table(["lines that never ran"], missed, self.top),
            top_table(["partial lines", "never went to"], _partial(result["files"]), self.top),
        )


def _parse_remap(remap: str) -> Iterator[tuple[str, str]]:
    for rule in filter(None, map(str.strip, remap.split(";"))):
        old, equals, new = rule.partition("=")
        if not (old and equals):
            raise UsageError(f"coverage: remap takes OLD=NEW, not {rule!r}")
        yield old.strip(), new.strip()


def _function_counts(routines: list[Data], files: list[Data]) -> Iterator[int]:
    """A routine that was inlined too is one function, which ran if any copy did."""
    functions = [function for file in files for function in file["functions"]]
    ran = {f["name"] for f in functions if f["count"] and not f["inlined"]}
    names = collections.Counter(routine["name"] for routine in routines)
    yield from (r["calls"] or (r["name"] in ran and names[r["name"]] == 1) for r in routines)
    yield from (f["count"] for f in functions if f["inlined"])


def _partial(files: list[Data]) -> Iterator[list[str]]:
    """Each side of a branch that never ran, by the line that it leads to."""
    lines = {f"{file['file']}:{line['line']}": line for file in files for line in file["lines"]}
    for file in files:
        for branch in file["branches"]:
            here = f"{file['file']}:{branch['line']}"
            for side in ("taken", "not_taken") if lines[here]["partial"] else ():
                if not branch[side]:
                    there = branch[f"{side}_to"]
                    text = lines[there]["text"] if there in lines else ""
                    goal = source_cell(there or "code with no line", text)
                    goal = "another part of this line" if there == here else goal
                    yield [source_cell(here, lines[here]["text"]), goal]


def _missed(bounds: list[int], counts: list[int]) -> Iterator[list[int]]:
    """The ranges of addresses that never ran."""
    end = 0
    for ran, group in groupby(counts, bool):
        start, end = end, end + len(list(group))
        if not ran:
            yield [bounds[start], bounds[end]]


def _fraction(counts: Data) -> list[float]:
    return [counts["covered"], counts["total"], percent(counts["covered"], counts["total"])]
