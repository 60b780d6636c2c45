"""Turning gotos into Python's control flow.

A stretch with one way in is written where its goto stands. The others are arms of a binary search
on `b`, inside an endless loop.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

# Indentation, then source text or the label to go to, then the site.
Line = tuple[int, str | int, int]

_DEEPEST = 50  # Python's parser stops at 100 levels, and the search needs some too


def lay_out(
    stretches: Mapping[int, Sequence[Line]], entry: int, indent: int
) -> tuple[list[str], list[int]]:
    """Lines of source, and the site of each. Every stretch must end by leaving."""
    ways_in = Counter(
        text for lines in stretches.values() for _, text, _ in lines if isinstance(text, int)
    )
    arms: dict[int, list[Line]] = {}
    pending = [entry]
    while pending:
        if (label := pending.pop()) not in arms:
            arms[label] = list(_inline(stretches, label, ways_in, pending))
    opening = arms.pop(entry)
    site = opening[0][2]
    if arms:  # the opening is outside the loop, so it becomes an arm too
        arms[entry] = opening
        search = _search(sorted(arms), arms, 1)
        opening = [(0, f"b={entry}", site), (0, "while True:", site), *search]
    return [f"{' ' * (indent + n)}{text}" for n, text, _ in opening], [s for _, _, s in opening]


def _inline(
    stretches: Mapping[int, Sequence[Line]], label: int, ways_in: Counter[int], arms: list[int]
) -> Iterator[Line]:
    open_stretches = [(0, iter(stretches[label]))]
    while open_stretches:
        base, lines = open_stretches[-1]
        for indent, text, site in lines:
            if isinstance(text, str):
                yield base + indent, text, site
            elif ways_in[text] == 1 and base + indent < _DEEPEST:
                open_stretches.append((base + indent, iter(stretches[text])))
                break
            else:
                arms.append(text)
                yield base + indent, f"b={text};continue", site
        else:
            open_stretches.pop()


def _search(labels: Sequence[int], arms: Mapping[int, list[Line]], indent: int) -> Iterator[Line]:
    if len(labels) == 1:
        yield from ((indent + n, text, site) for n, text, site in arms[labels[0]])
        return
    middle = len(labels) // 2
    yield indent, f"if b<{labels[middle]}:", arms[labels[middle]][0][2]
    yield from _search(labels[:middle], arms, indent + 1)
    yield from _search(labels[middle:], arms, indent)
