"""Pictures in Graphviz's language."""

from collections.abc import Iterable, Iterator

from emu.views.colours import LIGHT
from emu.views.graphs import Arrow, Box, Picture

# Graphviz reads HTML entities even in plain strings.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_STYLES = {"taken": "solid", "fallthrough": "dashed", "back": "bold", "indirect": "dotted"}


def render(pictures: Iterable[Picture]) -> Iterator[str]:
    """One graph, with a cluster for each picture."""
    yield "digraph cfg {"
    yield '  graph [fontname="monospace", labeljust=l];'
    yield '  node [shape=box, style=filled, fontname="monospace", fontsize=10];'
    yield '  edge [fontname="monospace", fontsize=9];'
    for number, picture in enumerate(pictures):
        names = [f"f{number}_{box.pc:x}" for box in picture.boxes]
        yield f"  subgraph cluster_{number} {{"
        yield f'    label="{picture.title[:1000].translate(_ESCAPES)}"; color="{LIGHT.faint}";'
        for name, box in zip(names, picture.boxes, strict=True):
            yield f"    {name} [{_box(box)}];"
        for arrow in picture.arrows:
            yield f"    {names[arrow.source]} -> {names[arrow.target]} [{_arrow(arrow)}];"
        yield "  }"
    yield "}"


def _box(box: Box) -> str:
    # Graphviz limits the length of one string, but not of a sum of them.
    label = "\n      + ".join(f'"{line.text.translate(_ESCAPES)}\\l"' for line in box.lines)
    fill = LIGHT.heat[box.heat - 1] if box.heat else LIGHT.box
    ink = LIGHT.faint if box.heat == 0 else LIGHT.ink
    border = LIGHT.edges["back"] if box.loop_depth else LIGHT.faint
    return f'fillcolor="{fill}", fontcolor="{ink}", color="{border}", label={label}'


def _arrow(arrow: Arrow) -> str:
    label = "" if arrow.crossings is None else f', label=" {arrow.crossings:,}"'
    style = f'style={_STYLES[arrow.kind]}, color="{LIGHT.edges[arrow.kind]}"'
    return f'class="{arrow.kind}", {style}{label}'
