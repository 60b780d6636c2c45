"""The colours of graphs, on a light page and on a dark one."""

from typing import NamedTuple


class Theme(NamedTuple):
    page: str
    box: str
    ink: str
    faint: str
    source: str
    edges: dict[str, str]
    heat: tuple[str, ...]  # from level 1


LIGHT = Theme(
    *("#ffffff", "#f6f8fa", "#1f2328", "#8c959f", "#116329"),
    {"taken": "#1a7f37", "fallthrough": "#57606a", "back": "#0969da", "indirect": "#8250df"},
    ("#fff8e1", "#ffecb3", "#ffd9a0", "#ffbf94", "#ffa590"),
)
DARK = Theme(
    *("#0d1117", "#161b22", "#e6edf3", "#6e7681", "#7ee787"),
    {"taken": "#3fb950", "fallthrough": "#9198a1", "back": "#58a6ff", "indirect": "#bc8cff"},
    ("#292414", "#3d3012", "#553614", "#6b3317", "#822b1e"),
)
