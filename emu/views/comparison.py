"""Builds of one program, side by side."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from textwrap import indent

from emu.instrument.image import Instruction, Routine
from emu.instrument.table import table
from emu.views import analysis
from emu.views.labels import readable_text
from emu.views.listing import instruction_mix
from emu.views.text import Data, Palette, one_line

MAX_ALIGNED_INSTRUCTIONS = 250_000  # of one function; aligning unlike code is quadratic

_CONTEXT, _SIDE_WIDTH = 3, 52
_Pair = tuple[Instruction | None, Instruction | None]


def compare(builds: Sequence[Sequence[Routine]], with_listings: bool) -> Iterator[Data]:
    """A record for each function. Its lists have an entry for each build, None where it lacks it.

    `listings` aligns each build with the first that has the function.
    """
    for name, versions in _matched(builds):
        present = [routine for routine in versions if routine]
        codes = {tuple((i.raw, i.symbol) for i in routine.instructions) for routine in present}
        aligned = [_aligned(present[0], r) if r and len(codes) > 1 else None for r in versions]
        # Code that has only moved has other bytes.
        is_same = len(codes) == 1 or all(
            rows is not None and all(row["change"] == "same" for row in rows)
            for routine, rows in zip(versions, aligned, strict=True)
            if routine and routine is not present[0]
        )
        yield {
            "name": name,
            "same": is_same and len(present) == len(versions),
            "figures": [routine and analysis.summary(routine) for routine in versions],
            "mix": [routine and instruction_mix([routine]) for routine in versions],
            "listings": aligned if with_listings and not is_same else [None] * len(versions),
        }


def as_text(function: Data, names: Sequence[str], palette: Palette, full: bool) -> Iterator[str]:
    figures, mixes = function["figures"], function["mix"]
    absent = [name for name, found in zip(names, figures, strict=True) if found is None]
    verdict = f"not in {', '.join(absent)}" if absent else "differs"
    verdict = "the same" if function["same"] else verdict
    yield palette.label(f"{one_line(function['name'])}: {verdict}")
    if function["same"] and not full:
        return
    rows = [
        *_rows(figures, "", only_changed=False),
        *_rows([mix and mix["classes"] for mix in mixes], "mix: ", only_changed=False),
        *_rows([mix and mix["mnemonics"] for mix in mixes], "  ", only_changed=not full),
    ]
    yield indent(table(["", *names, "change"], rows), "  ")
    base = next(name for name in names if name not in absent)
    for name, listing in zip(names, function["listings"], strict=True):
        if listing:
            yield f"\n  {palette.label(f'{base:{_SIDE_WIDTH}}   {name}')}"
            yield from _side_by_side(listing, palette, full)
    yield ""


def _matched(builds: Sequence[Sequence[Routine]]) -> Iterator[tuple[str, list[Routine | None]]]:
    """By name, and in order among namesakes. Builds with one function each match regardless."""
    if all(len(routines) == 1 for routines in builds):
        yield " / ".join(dict.fromkeys(r.name for (r,) in builds)), [r for (r,) in builds]
        return
    by_name: dict[str, list[list[Routine]]] = {}
    for index, routines in enumerate(builds):
        for routine in routines:
            by_name.setdefault(routine.name, [[] for _ in builds])[index].append(routine)
    for name, namesakes in by_name.items():
        yield from ((name, list(versions)) for versions in zip_longest(*namesakes))


def _aligned(old: Routine, new: Routine) -> list[Data] | None:
    longest = max(len(old.instructions), len(new.instructions))
    if old is new or old.image.isa != new.image.isa or longest > MAX_ALIGNED_INSTRUCTIONS:
        return None
    pairs = list(_pairs(old.instructions, new.instructions))
    # A jump is unchanged if it lands in the same stretch of the alignment.
    old_stretch, new_stretch, stretch = {}, {}, 0
    for left, right in pairs:
        old_stretch[left and left.pc] = new_stretch[right and right.pc] = stretch
        stretch += bool(left and right)
    rows = []
    for left, right in pairs:
        if left is None or right is None:
            change = "added" if left is None else "removed"
        elif _gist(left) != _gist(right):
            change = "changed"
        elif left.is_branch and left.target is not None and right.target is not None:
            is_same = old_stretch.get(left.target) == new_stretch.get(right.target)
            change = "same" if is_same else "changed"
        else:
            change = "same"
        rows.append({"change": change, "old": _side(left), "new": _side(right)})
    return rows


def _pairs(old: Sequence[Instruction], new: Sequence[Instruction]) -> Iterator[_Pair]:
    from rapidfuzz.distance import Levenshtein

    numbers: dict[str, int] = {}
    left, right = ([numbers.setdefault(_gist(i), len(numbers)) for i in s] for s in (old, new))
    for step in Levenshtein.opcodes(left, right, score_hint=64):
        yield from zip_longest(
            old[step.src_start : step.src_end], new[step.dest_start : step.dest_end]
        )


def _gist(ins: Instruction) -> str:
    """Its text without the distances that change whenever other code does."""
    if ins.target is None:
        return f"{ins.clean_text} {ins.symbol}"
    if ins.callee:
        return f"{ins.mnemonic} {ins.callee}"
    text, symbol = readable_text(ins, {})
    return ins.text_with_label("label") + symbol if ins.is_branch else text + symbol


def _side(ins: Instruction | None) -> Data | None:
    return {"pc": ins.pc, "text": "".join(readable_text(ins, {}))} if ins else None


def _rows(
    columns: Sequence[Data | None], prefix: str, only_changed: bool
) -> Iterator[list[object]]:
    for key in dict.fromkeys(key for column in columns for key in column or ()):
        values = [None if column is None else column.get(key, 0) for column in columns]
        first, *others = (value for value in values if value is not None)
        differs = any(other != first for other in others)
        if differs or not only_changed:
            change = " ".join(f"{other - first:+,}" for other in others) if differs else ""
            yield [prefix + (key if prefix else key.replace("_", " ")), *values, change]


def _side_by_side(rows: Sequence[Data], palette: Palette, full: bool) -> Iterator[str]:
    marks = {"same": " ", "changed": "|", "removed": "<", "added": ">"}
    changed = [index for index, row in enumerate(rows) if row["change"] != "same"]
    near = {index + step for index in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
    for index, row in enumerate(rows):
        if full or index in near:
            old, new = (f"{s['pc']:6x}: {s['text']}" if s else "" for s in (row["old"], row["new"]))
            old = old.ljust(_SIDE_WIDTH)
            if row["change"] != "same":
                old, new = palette.removed(old), new and palette.added(new)
            yield f"  {old} {marks[row['change']]} {new}".rstrip()
        elif index == 0 or index - 1 in near:
            yield palette.faint("     ...")
