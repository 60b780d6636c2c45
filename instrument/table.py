"""Plain-text layout for terminal reports."""

from collections.abc import Iterable, Iterator, Mapping, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns: numbers to the right with separators, the rest to the left."""
    body = [list(row) for row in rows]
    numeric = [any(_is_number(row[n]) for row in body) for n in range(len(headings))]
    lines = [list(headings), *([_spell(cell) for cell in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(line, widths, numeric, strict=True)
        ).rstrip()
        for line in lines
    )


def outline(data: object) -> str:
    """Plain data as indented text."""
    return "\n".join(_outline(data))


def _outline(data: object) -> Iterator[str]:
    if isinstance(data, Mapping):
        for key, value in data.items():
            if _is_nested(value):
                yield f"{key}:"
                yield from (f"  {line}" for line in _outline(value))
            else:
                yield f"{key}: {inline(value)}"
    elif isinstance(data, list | tuple) and _is_nested(data):
        yield from map(inline, data)
    else:
        yield inline(data)


def _is_nested(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(item, Mapping | list | tuple) for item in value)
    return isinstance(value, Mapping) and bool(value)


def inline(value: object) -> str:
    """Plain data on one line. A value may have a `note`, such as the address that a number is."""
    if isinstance(value, Mapping):
        text = "{" + ", ".join(f"{key}: {inline(item)}" for key, item in value.items()) + "}"
    elif isinstance(value, list | tuple):
        text = "[" + ", ".join(map(inline, value)) + "]"
    else:
        text = value.hex() if isinstance(value, bytes) else str(value)
    return f"{text} ({note})" if (note := getattr(value, "note", None)) else text


def _is_number(cell: object) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool)


def _spell(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.1f}"
    return f"{cell:,}" if _is_number(cell) else "" if cell is None else str(cell)
