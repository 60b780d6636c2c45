"""Pictures as SVG, with no other program's help. Every colour comes from a class in STYLE."""

import re
from collections.abc import Iterable, Iterator
from html import escape
from unicodedata import east_asian_width

from emu.views.colours import DARK, LIGHT, Theme
from emu.views.graphs import Arrow, Box, Picture
from emu.views.layout import MARGIN, Link, Point, Route, lay_out

_CHARACTER, _LINE, _PADDING = 7.25, 15, 8  # pixels, for a 12-pixel monospace font
_STUB = 14
_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def colour_rules(theme: Theme) -> str:
    rules = {
        ".page": f"fill:{theme.page}",
        "text": f"fill:{theme.ink}",
        ".source": f"fill:{theme.source}",
        ".block rect": f"fill:{theme.box};stroke:{theme.faint}",
        ".in-loop rect": f"stroke:{theme.edges['back']}",
        ".heat-0 text": f"fill:{theme.faint}",
        **{f".heat-{n} rect": f"fill:{colour}" for n, colour in enumerate(theme.heat, 1)},
        **{f".{kind} path": f"stroke:{colour}" for kind, colour in theme.edges.items()},
        **{f".{kind} polygon": f"fill:{colour}" for kind, colour in theme.edges.items()},
        ".edge text": f"stroke:{theme.page}",
    }
    return "".join(f".cfg {selector}{{{rule}}}" for selector, rule in rules.items())


STYLE = (
    '.cfg text{font-size:12px;font-family:"DejaVu Sans Mono",Menlo,Consolas,monospace;'
    "white-space:pre}"
    ".cfg .heading{font-weight:bold}.cfg .title{font-size:14px;font-weight:bold}"
    ".cfg .in-loop rect{stroke-width:1.5}.cfg .left{text-anchor:end}"
    ".cfg .edge path{fill:none;stroke-width:1.4}"
    ".cfg .edge text{font-size:10px;stroke-width:3;paint-order:stroke}"
    ".cfg .fallthrough path{stroke-dasharray:5 3}.cfg .indirect path{stroke-dasharray:2 3}"
    ".cfg .edge.back path{stroke-width:2.6}"
    f"{colour_rules(LIGHT)}@media (prefers-color-scheme:dark){{{colour_rules(DARK)}}}"
)


def render(pictures: Iterable[Picture], standalone: bool = True) -> str:
    """One `<svg>` element, with the pictures one below another.

    Unless it is `standalone`, it has no titles, background or style: the page supplies STYLE.
    Each block is a `<g class="block" data-pc="...">`.
    """
    parts, width, height = [], 0.0, 0.0
    for picture in pictures:
        sizes = [_size(box) for box in picture.boxes]
        layout = lay_out(sizes, [Link(a.source, a.target, a.kind) for a in picture.arrows])
        parts.append(f'<g transform="translate(0 {height:.0f})">')
        if standalone:
            parts.append(_text((MARGIN, 18), picture.title, "title"))
            width = max(width, 2 * MARGIN + _columns(picture.title) * _CHARACTER * 14 / 12)
        for arrow, route in zip(picture.arrows, layout.routes, strict=True):
            parts += _arrow(arrow, route, picture.boxes[arrow.target])
        for box, corner, size in zip(picture.boxes, layout.corners, sizes, strict=True):
            parts += _box(box, corner, size)
        parts.append("</g>")
        width, height = max(width, layout.width), height + layout.height
    if standalone:
        parts[:0] = [f"<style>{STYLE}</style>", '<rect class="page" width="100%" height="100%"/>']
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="cfg" xml:space="preserve" '
        f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}">'
    )
    return "\n".join([opening, *parts, "</svg>"])


def _columns(text: str) -> int:
    return len(text) + (0 if text.isascii() else sum(east_asian_width(c) in "WF" for c in text))


def _size(box: Box) -> tuple[float, float]:
    columns = max(_columns(line.text) for line in box.lines)
    return round(columns * _CHARACTER) + 2 * _PADDING, len(box.lines) * _LINE + _PADDING


def _point(point: Point) -> str:
    return f"{round(point[0])},{round(point[1])}"


def _text(at: Point, text: str, role: str) -> str:
    content = escape(text if text.isascii() else _NOT_IN_XML.sub("\ufffd", text), quote=False)
    return f'<text class="{role}" x="{round(at[0])}" y="{round(at[1])}">{content}</text>'


def _box(box: Box, corner: Point, size: tuple[float, float]) -> Iterator[str]:
    classes = "block" + " in-loop" * bool(box.loop_depth)
    classes += "" if box.heat is None else f" heat-{box.heat}"
    yield f'<g class="{classes}" data-pc="{box.pc}" transform="translate({_point(corner)})">'
    yield f'<rect width="{size[0]}" height="{size[1]}" rx="4"/>'
    for number, line in enumerate(box.lines, 1):
        yield _text((_PADDING, number * _LINE), line.text, line.role)
    yield "</g>"


def _arrow(arrow: Arrow, route: Route, target: Box) -> Iterator[str]:
    """One that has no route is a stub that names its target."""
    (x, y), label = route.start, "" if arrow.crossings is None else f"{arrow.crossings:,}"
    path = "".join(
        ("C" if step.controls else "L") + " ".join(map(_point, (*step.controls, step.to)))
        for step in route.steps
    )
    if not route.steps:
        path, label = f"v{_STUB}", f"to {target.pc:#x} {label}"
    yield f'<g class="edge {arrow.kind}"><path d="M{_point(route.start)}{path}"/>'
    if route.reaches_target:
        tip = tip_x, tip_y = route.steps[-1].to
        corners = (tip, (tip_x - 4, tip_y - 8), (tip_x + 4, tip_y - 8))
        yield f'<polygon points="{" ".join(map(_point, corners))}"/>'
    if label:
        turns_right = len(route.steps) > 1 and route.steps[1].to[0] > x
        role, offset = ("count left", -4) if turns_right else ("count", 4)
        yield _text((x + offset, y + 11), label, role)
    yield "</g>"
