"""Control-flow graphs for a page, within a budget."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emu.instrument.image import Block, Routine
from emu.views import graphs, svg
from emu.views.counts import Counts
from emu.views.graphs import Line, Picture
from emu.views.text import one_line

MAX_GRAPH_BLOCKS = 6_000  # in one graph
MAX_DRAWN_BLOCKS = 20_000  # in one run's graphs

_MOST_IDLE_BLOCKS = 40  # a graph with more that never ran loses them all
_MOST_CAPTIONED_BLOCKS, _CAPTION_COLUMNS = 200, 34
_CODE_A_GRAPH, _CODE_A_RUN = 400, 8_000  # instructions in graphs that show code
_MOST_PLAIN_BYTES = 300_000  # graphs after these are packed


class Drawing(NamedTuple):
    """`markup` is an outline's <svg>, then perhaps one with code. Their text is escaped."""

    pc: int
    markup: str
    is_packed: bool  # deflated, then in base64
    blocks: int
    hidden_blocks: int
    loops: int


def draw(routines: Sequence[Routine], counts: Counts) -> Iterator[Drawing]:
    """As many as there is room for, in the order given."""
    blocks_left, code_left, written = MAX_DRAWN_BLOCKS, _CODE_A_RUN, 0
    for routine in routines:
        shown = _blocks_to_show(routine, counts)
        if len(shown) > min(blocks_left, MAX_GRAPH_BLOCKS):
            continue
        blocks_left -= len(shown)
        pictures = [_outline(routine, counts, shown)]
        code = sum(len(block.instructions) for block in shown)
        if code <= min(code_left, _CODE_A_GRAPH):
            code_left -= code
            pictures.append(graphs.picture(routine, counts, blocks=shown))
        markup = "".join(svg.render([picture], standalone=False) for picture in pictures)
        if is_packed := written > _MOST_PLAIN_BYTES:
            markup = base64.b64encode(zlib.compress(markup.encode())).decode()
        written += len(markup)
        blocks, loops = len(routine.blocks), len(routine.cfg.loops)
        del routine.cfg  # so that the next one takes its memory
        yield Drawing(routine.pc, markup, is_packed, blocks, blocks - len(shown), loops)


def _blocks_to_show(routine: Routine, counts: Counts) -> Sequence[Block]:
    ran = [block for block in routine.blocks if counts.executed.get(block.pc)]
    return ran if ran and len(routine.blocks) - len(ran) > _MOST_IDLE_BLOCKS else routine.blocks


def _outline(routine: Routine, counts: Counts, blocks: Sequence[Block]) -> Picture:
    picture = graphs.picture(routine, counts, compact=True, blocks=blocks)
    if len(blocks) <= _MOST_CAPTIONED_BLOCKS:
        for box, block in zip(picture.boxes, blocks, strict=True):
            box.lines.append(_caption(block))
    return picture


def _caption(block: Block) -> Line:
    """The block's last line of source, or else its last instruction."""
    last = block.instructions[-1]
    source = last.source.text.strip() if last.source else ""
    text = one_line(source or (f"{last.mnemonic} {last.callee}" if last.callee else last.text))
    if len(text) > _CAPTION_COLUMNS:
        text = text[: _CAPTION_COLUMNS - 1] + "…"
    return Line("source" if source else "code", text)
