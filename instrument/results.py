"""What tools' results and terminal reports have in common."""

import os
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from emu.instrument.image import Instruction
from emu.instrument.table import table

Data = dict[str, Any]

_MOST_SOURCE_COLUMNS = 60


def site(ins: Instruction) -> Data:
    """An instruction, as results name it."""
    source = ins.source
    return {
        "pc": ins.pc,
        "routine": ins.routine.name,
        "text": ins.text,
        "source": str(source) if source else None,
        "source_text": source.text.strip() if source else "",
    }


def source_cell(source: str, text: str = "") -> str:
    """`file:line` without its folders, and the start of that line's text."""
    if len(text) > _MOST_SOURCE_COLUMNS:
        text = text[: _MOST_SOURCE_COLUMNS - 3] + "..."
    return f"{os.path.basename(source)}  {text.expandtabs(1)}".rstrip()


def where(place: Data) -> str:
    """A site's source line, or else its routine."""
    source = place["source"]
    return source_cell(source, place["source_text"]) if source else str(place["routine"])


def top_table(headings: Sequence[str], rows: Iterable[Sequence[object]], top: int) -> str:
    """The first `top` rows, or all if that is 0. No rows give no table."""
    shown, more = _first(rows, top)
    return table(headings, shown) + more if shown else ""


def site_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], top: int) -> str:
    """A `top_table` whose rows end in a site, which has no heading and fills three columns."""
    shown, more = _first(rows, top)
    cells = [[*row, hex(at["pc"]), at["text"].expandtabs(1), where(at)] for *row, at in shown]
    return top_table([*headings, "pc", "instruction", "where"], cells, 0) + more


def _first(rows: Iterable[Sequence[Any]], top: int) -> tuple[list[Sequence[Any]], str]:
    """The rows to show, and the line that counts the rest."""
    shown = list(islice(rest := iter(rows), top if top > 0 else None))
    left_out = sum(1 for _ in rest)
    return shown, f"\n... and {left_out:,} more" if left_out else ""


def percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
