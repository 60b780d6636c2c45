"""Pictures as SVG, with no other program's help. Every colour comes from a class in STYLE."""

import re
from collections.abc import Iterable
from functools import partial
from html import escape
from unicodedata import east_asian_width

from emu.views.colours import DARK, LIGHT, Theme
from emu.views.graphs import Arrow, Box, Picture
from emu.views.layout import MARGIN, Point, Route, lay_out

_CHARACTER, _LINE, _PADDING = 7.25, 15, 8  # pixels, for a 12-pixel monospace font
_STUB = 14
_BLANKS = {ord("M"): "M%d,%d", ord("L"): "L%d,%d", ord("C"): "C%d,%d %d,%d %d,%d"}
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
        layout = lay_out(sizes, [arrow[:3] for arrow in picture.arrows])
        parts.append(f'<g transform="translate(0 {height:.0f})">')
        if standalone:
            parts.append(_text(MARGIN, 18, picture.title, "title"))
            width = max(width, 2 * MARGIN + _columns(picture.title) * _CHARACTER * 14 / 12)
        parts += map(partial(_arrow, picture.boxes), picture.arrows, layout.routes)
        parts += map(_box, picture.boxes, layout.corners, sizes)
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


def _size(box: Box) -> tuple[int, int]:
    columns = max([_columns(text) for _, text in box.lines])
    return round(columns * _CHARACTER) + 2 * _PADDING, len(box.lines) * _LINE + _PADDING


def _text(x: int, y: int, text: str, role: str) -> str:
    content = escape(text if text.isascii() else _NOT_IN_XML.sub("\ufffd", text), quote=False)
    return f'<text class="{role}" x="{x}" y="{y}">{content}</text>'


def _box(box: Box, corner: Point, size: tuple[int, int]) -> str:
    pc, lines, loop_depth, heat = box
    classes = ("block in-loop" if loop_depth else "block") + (
        "" if heat is None else f" heat-{heat}"
    )
    markup = (
        f'<g class="{classes}" data-pc="{pc}" '
        f'transform="translate({round(corner[0])},{round(corner[1])})">\n'
        f'<rect width="{size[0]}" height="{size[1]}" rx="4"/>\n'
    )
    for number, (role, text) in enumerate(lines, 1):
        markup += _text(_PADDING, number * _LINE, text, role) + "\n"
    return markup + "</g>"


def _arrow(boxes: list[Box], arrow: Arrow, route: Route) -> str:
    """One that has no route is a stub that names its target."""
    (_, target, kind, crossings), (moves, numbers, reaches_target) = arrow, route
    label = "" if crossings is None else f"{crossings:,}"
    rounded = tuple(map(round, numbers))
    path = moves.translate(_BLANKS) % rounded
    if moves == "M":
        path, label = f"{path}v{_STUB}", f"to {boxes[target].pc:#x} {label}"
    markup = f'<g class="edge {kind}"><path d="{path}"/>\n'
    if reaches_target:
        x, y = rounded[-2:]
        markup += f'<polygon points="{x},{y} {x - 4},{y - 8} {x + 4},{y - 8}"/>\n'
    if label:
        turns_right = len(moves) > 2 and numbers[8] > numbers[0]  # where its first curve ends
        role, offset = ("count left", -4) if turns_right else ("count", 4)
        markup += _text(rounded[0] + offset, rounded[1] + 11, label, role) + "\n"
    return markup + "</g>"
