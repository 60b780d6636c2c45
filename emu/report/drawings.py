"""Control-flow graphs for a page, within a budget."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emu.instrument.image import Block, Routine
from emu.views import graphs, svg
from emu.views.counts import Counts
from emu.views.graphs import Line, Picture
from emu.views.text import one_line

MAX_DRAWN_BLOCKS = 8_000  # in one run's graphs
MAX_DRAWN_INSTRUCTIONS = 2_500  # in those of one run's graphs that show code

_MOST_IDLE_BLOCKS = 40  # a graph with more that never ran loses them all
_MOST_CAPTIONED_BLOCKS, _CAPTION_COLUMNS = 200, 34
_MOST_INSTRUCTIONS = 400  # in one graph that shows code


class Drawing(NamedTuple):
    """`outline` and `code` are SVG elements, in which the renderer has escaped all text."""

    pc: int
    outline: str
    code: str | None
    blocks: int
    hidden_blocks: int
    loops: int


def draw(routines: Sequence[Routine], counts: Counts) -> Iterator[Drawing]:
    """As many as there is room for, in the order given."""
    blocks_left, instructions_left = MAX_DRAWN_BLOCKS, MAX_DRAWN_INSTRUCTIONS
    for routine in routines:
        ran = [block for block in routine.blocks if counts.executed.get(block.pc)]
        hides_idle = ran and len(routine.blocks) - len(ran) > _MOST_IDLE_BLOCKS
        shown = ran if hides_idle else routine.blocks
        if len(shown) > blocks_left:
            continue
        blocks_left -= len(shown)
        outline = _only(graphs.picture(routine, counts, compact=True), shown)
        if len(shown) <= _MOST_CAPTIONED_BLOCKS:
            for box, block in zip(outline.boxes, shown, strict=True):
                box.lines.append(_caption(block))
        code, size = None, sum(len(block.instructions) for block in shown)
        if size <= min(instructions_left, _MOST_INSTRUCTIONS):
            instructions_left -= size
            code = _element(_only(graphs.picture(routine, counts), shown))
        blocks, loops = len(routine.blocks), len(routine.cfg.loops)
        yield Drawing(routine.pc, _element(outline), code, blocks, blocks - len(shown), loops)


def _element(picture: Picture) -> str:
    return svg.render([picture], standalone=False)


def _only(picture: Picture, blocks: Sequence[Block]) -> Picture:
    places = {block.pc: place for place, block in enumerate(blocks)}
    moved = [places.get(box.pc) for box in picture.boxes]
    arrows = [
        arrow._replace(source=source, target=target)
        for arrow in picture.arrows
        if (source := moved[arrow.source]) is not None
        and (target := moved[arrow.target]) is not None
    ]
    return Picture(picture.title, [box for box in picture.boxes if box.pc in places], arrows)


def _caption(block: Block) -> Line:
    """The block's last line of source, or else its last instruction."""
    last = block.instructions[-1]
    source = last.source.text.strip() if last.source else ""
    text = one_line(source or (f"{last.mnemonic} {last.callee}" if last.callee else last.text))
    if len(text) > _CAPTION_COLUMNS:
        text = text[: _CAPTION_COLUMNS - 1] + "…"
    return Line("source" if source else "code", text)
