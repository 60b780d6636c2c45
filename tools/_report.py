"""What the tools' results and reports have in common."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from emu import Image, Instruction, UsageError, table

Data = dict[str, Any]
Part = TypeVar("Part")

_MOST_SOURCE_COLUMNS = 60
_written: WeakKeyDictionary[Image, dict[str, tuple[str, list[Any]]]] = WeakKeyDictionary()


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


def source_cell(source: str, text: str) -> str:
    if len(text) > _MOST_SOURCE_COLUMNS:
        text = text[: _MOST_SOURCE_COLUMNS - 3] + "..."
    return f"{os.path.basename(source)}  {text.expandtabs(1)}".rstrip()


def where(place: Data) -> str:
    """A site's source line, or else its routine."""
    source = place["source"]
    return source_cell(source, place["source_text"]) if source else str(place["routine"])


def site_cells(place: Data) -> list[str]:
    return [hex(place["pc"]), place["text"].expandtabs(1), where(place)]


SITE_HEADINGS = ("pc", "instruction", "where")


def top_table(headings: Sequence[str], rows: Iterable[Sequence[object]], top: int) -> str:
    """The first `top` rows, or all if that is 0. No rows give no table."""
    body = list(rows)
    shown = body[:top] if top > 0 else body
    more = f"\n... and {len(body) - len(shown):,} more" if len(shown) < len(body) else ""
    return table(headings, shown) + more if body else ""


def percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def one_line(text: str) -> str:
    """A guest's name or path, fit for a file format made of lines."""
    return " ".join(text.splitlines())


def gathered(image: Image, path: str, form: str, part: Part) -> list[Part]:
    """`part`, after the others of this image that went to `path`.

    An object's programs run in turn, each with fresh tools, and one file must hold them all.
    """
    parts: list[Part]
    first_form, parts = _written.setdefault(image, {}).setdefault(
        os.path.realpath(path), (form, [])
    )
    if form != first_form:
        raise UsageError(f"{path}: is named for both {first_form} and {form} output")
    parts.append(part)
    return parts
