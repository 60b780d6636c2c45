"""Plain data and colour for terminals."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from textwrap import indent, wrap
from typing import Any, NamedTuple

import click

from emu.instrument.table import table
from emu.terminal import printable

Data = dict[str, Any]
Paint = Callable[[str], str]

# Keys whose numbers are addresses.
_ADDRESSES = {
    *("pc", "entry", "target", "header", "parent", "latches", "entries", "members", "loop"),
    *("idom", "ipdom", "rejoin", "region", "use", "definitions", "from", "to"),
    *("push", "else", "pop"),
}


class Palette(NamedTuple):
    """A function for each role that text can have. By default they change nothing."""

    faint: Paint = str
    label: Paint = str
    symbol: Paint = str
    source: Paint = str
    control: Paint = str
    memory: Paint = str
    unknown: Paint = str
    removed: Paint = str
    added: Paint = str


def coloured_palette() -> Palette:
    def paint(**style: Any) -> Paint:
        return click.style("{}", **style).format

    return Palette(
        faint=paint(dim=True),
        label=paint(bold=True),
        symbol=paint(fg="magenta"),
        source=paint(fg="green"),
        control=paint(fg="yellow"),
        memory=paint(fg="cyan"),
        unknown=paint(fg="red"),
        removed=paint(fg="red"),
        added=paint(fg="green"),
    )


def one_line(text: str) -> str:
    """A guest's text, made fit to stand within a line."""
    if text.isprintable():
        return text
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def sections(data: Mapping[str, Any]) -> Iterator[str]:
    """Single values first, then a titled paragraph for each list or mapping that is not empty."""
    groups = {key: value for key, value in data.items() if isinstance(value, list | tuple | dict)}
    singles = [f"{_title(k)}: {_cell(k, v)}" for k, v in data.items() if k not in groups]
    if singles:
        yield "\n".join(singles)
    for key, value in groups.items():
        if not value:
            continue
        if isinstance(value, dict):
            body = "\n".join(sections(value))
        elif all(isinstance(row, Mapping) for row in value):
            body = records(value)
        else:
            body = "\n".join(wrap(str(_cell(key, value)), 96, break_on_hyphens=False))
        yield f"{_title(key)}:\n{indent(body, '  ')}"


def records(rows: Sequence[Mapping[str, Any]]) -> str:
    """A table with a column for each key."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    cells = ([_cell(key, row.get(key)) for key in keys] for row in rows)
    return table([_title(key) for key in keys], cells)


def _title(key: str) -> str:
    return one_line(str(key)).replace("_", " ")


def _cell(key: str, value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return hex(value) if key in _ADDRESSES else value
    if isinstance(value, list | tuple):
        return " ".join(str(_cell(key, item)) for item in value) or "-"
    return "-" if value is None else one_line(str(value))
