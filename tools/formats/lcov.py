"""Coverage by source file: gathering it, merging it, and writing it as an lcov tracefile."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby, pairwise
from operator import itemgetter
from typing import IO

from emu import Data, Inlined, Instruction, Routine, SourceLine
from emu.tools.formats.output import one_line

# For each list in a file's entry: the keys that identify an item, and those that add up.
_LISTS = {
    "lines": (("line",), ("count",)),
    "functions": (("name",), ("count",)),
    "branches": (("line", "routine", "offset"), ("taken", "not_taken")),
}


def tally(counts: Iterable[int]) -> Data:
    counts = list(counts)
    return {"total": len(counts), "covered": len(counts) - counts.count(0)}


def percent_covered(*tallies: Data) -> float:
    """Rounded down, so that 100 means all."""
    covered, total = (sum(each[key] for each in tallies) for key in ("covered", "total"))
    return 10_000 * covered // total / 100 if total else 0.0


def routine_files(
    routine: Routine,
    calls: int,
    counts: Mapping[int, int],
    outcomes: Mapping[int, tuple[int, int]],
    rename: Callable[[str], str],
) -> Data:
    """One routine's share, for `merge`. A line ran as often as its most executed instruction."""
    files: dict[str, Data] = {}
    lines: dict[tuple[str, int], Data] = {}

    def add(source: SourceLine, kind: str, **fields: object) -> Data:
        if source.file not in files:
            files[source.file] = {"file": rename(source.file), **{name: [] for name in _LISTS}}
        files[source.file][kind].append(item := {"line": source.line, **fields})
        return item

    def place(ins: Instruction | None) -> str | None:
        return f"{rename(ins.source.file)}:{ins.source.line}" if ins and ins.source else None

    inlined: dict[tuple[Inlined, ...], Data] = {}
    for ins in routine.instructions:
        if not (source := ins.source) or not source.line:
            continue
        count, chain = counts.get(ins.pc, 0), ins.inlined
        if not files:
            start = (chain and chain[-1].call) or source
            add(start, "functions", name=routine.name, count=calls, inlined=False)
        for depth, call in enumerate(chain):
            # An inlined call was made as often as the first of its instructions that ran.
            if (path := chain[depth:]) not in inlined:
                start = call.definition or source
                inlined[path] = add(start, "functions", name=call.name, count=0, inlined=True)
            inlined[path]["count"] = inlined[path]["count"] or count
        if source[:2] not in lines:
            lines[source[:2]] = add(source, "lines", count=0, text=source.text.strip())
        lines[source[:2]]["count"] = max(lines[source[:2]]["count"], count)
        if ins.is_conditional:
            branch = add(source, "branches", routine=routine.name, offset=ins.pc - routine.pc)
            branch["taken"], branch["not_taken"] = outcomes.get(ins.pc, (0, 0))
            branch["taken_to"] = place(ins.leads_to(True))
            branch["not_taken_to"] = place(ins.leads_to(False))
    return {"files": list(files.values())}


def merge(results: Iterable[Data]) -> Data:
    """Add up the `files` of coverage results, which may come from different programs."""
    merged: dict[str, dict[str, dict[object, Data]]] = {}
    for file in (file for result in results for file in result["files"]):
        lists = merged.setdefault(file["file"], {name: {} for name in _LISTS})
        for name, (identity, sums) in _LISTS.items():
            for item in file[name]:
                blank = {**item, **dict.fromkeys(sums, 0)}
                total = lists[name].setdefault(itemgetter(*identity)(item), blank)
                for key in sums:
                    total[key] += item[key]
                if item.get("inlined") is False:  # it also has code of its own
                    total["inlined"] = False
    files: list[Data] = [
        {
            "file": path,
            **{
                name: sorted(lists[name].values(), key=itemgetter("line", *identity))
                for name, (identity, _) in _LISTS.items()
            },
        }
        for path, lists in sorted(merged.items())
    ]
    for file in files:
        one_way = {b["line"] for b in file["branches"] if not (b["taken"] and b["not_taken"])}
        for line in file["lines"]:
            line["partial"] = bool(line["count"]) and line["line"] in one_way
    totals = {name: _totals(files, name) for name in _LISTS}
    return {
        "percent": percent_covered(totals["lines"], totals["branches"]),
        **totals,
        "files": files,
    }


def write_lcov(result: Data, file: IO[str]) -> None:
    """Write a coverage result, or what `merge` gave."""
    for entry in result["files"]:
        records = _records({**entry, "functions": list(_with_inlined_code(entry))})
        file.writelines(f"{one_line(record)}\n" for record in records)


def _with_inlined_code(file: Data) -> Iterator[Data]:
    """lcov 2 takes a function to last until the next one, and refuses a line that ran inside one
    that did not. Such a line was inlined elsewhere, so it starts a function of its own."""
    ran = [line for line in file["lines"] if line["count"]]
    for function, following in pairwise([*file["functions"], {"line": math.inf}]):
        index = bisect_left(ran, function["line"], key=itemgetter("line"))
        if function["count"] or index == len(ran) or ran[index]["line"] >= following["line"]:
            yield function
        elif ran[index]["line"] == function["line"]:
            yield {**function, "count": ran[index]["count"]}
        else:
            yield from (function, {**ran[index], "name": f"inlined_at_line_{ran[index]['line']}"})


def _totals(files: Iterable[Data], name: str) -> Data:
    return tally(item[key] for file in files for item in file[name] for key in _LISTS[name][1])


def _records(file: Data) -> Iterator[str]:
    def totals(name: str, prefix: str) -> list[str]:
        counts = _totals([file], name)
        return [f"{prefix}F:{counts['total']}", f"{prefix}H:{counts['covered']}"]

    yield from ("TN:", f"SF:{file['file']}")
    for record, key in (("FN", "line"), ("FNDA", "count")):  # a comma would end a name
        yield from (f"{record}:{f[key]},{f['name'].replace(',', ';')}" for f in file["functions"])
    yield from totals("functions", "FN")
    for line, branches in groupby(file["branches"], key=itemgetter("line")):
        for block, branch in enumerate(branches):
            ways = branch["taken"], branch["not_taken"]
            for way, count in enumerate(ways):
                yield f"BRDA:{line},{block},{way},{count if any(ways) else '-'}"
    yield from totals("branches", "BR")
    yield from (f"DA:{entry['line']},{entry['count']}" for entry in file["lines"])
    yield from totals("lines", "L")
    yield "end_of_record"
