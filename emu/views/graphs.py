"""A routine's control-flow graph as a picture to be drawn, and as plain data."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

from emu.instrument.flow.graph import Edge
from emu.instrument.flow.loops import Loop
from emu.instrument.image import Block, Routine
from emu.views import analysis
from emu.views.counts import Counts
from emu.views.labels import find_labels, readable_text, with_sources
from emu.views.text import Data, one_line

HEAT_LEVELS = 5
MAX_BOX_LINES = 200  # a longer block loses its middle
MAX_LINE_LENGTH = 200


class Line(NamedTuple):
    role: str  # "heading", "source" or "code"
    text: str


class Box(NamedTuple):
    pc: int
    lines: list[Line]
    loop_depth: int
    heat: int | None  # 0 if it never ran, else 1 to HEAT_LEVELS; None without counts


class Arrow(NamedTuple):
    source: int  # positions among the boxes
    target: int
    kind: str  # an edge's, or "back"
    crossings: int | None


class Picture(NamedTuple):
    title: str
    boxes: list[Box]
    arrows: list[Arrow]


def picture(
    routine: Routine,
    counts: Counts | None = None,
    compact: bool = False,
    blocks: Sequence[Block] | None = None,
) -> Picture:
    """Of these blocks, or of all. A `compact` one has no code in its boxes."""
    cfg, labels = routine.cfg, find_labels([routine])
    positions = {block: n for n, block in enumerate(cfg.blocks if blocks is None else blocks)}
    ran = {block: counts.executed.get(block.pc, 0) for block in positions} if counts else {}
    scale = math.log(max([2, *ran.values()]))
    boxes = []
    for block in positions:
        loop, count = cfg.loop_of(block), ran.get(block)
        lines = [Line("heading", _heading(block, loop, labels, count))]
        if not compact:
            lines += _shortened(list(_code(block, labels)))
        heat = count and 1 + int((HEAT_LEVELS - 1) * math.log(count) / scale)
        boxes.append(Box(block.pc, lines, loop.depth if loop else 0, heat))
    edges = [edge for edge in cfg.edges if edge.target in positions]
    arrows = [
        Arrow(positions[source], positions[target], "back" if is_back else kind, crossings)
        for (source, target, kind, is_back), crossings in _crossed(edges, counts)
        if source in positions
    ]
    return Picture(one_line(routine.name), boxes, arrows)


def as_data(routine: Routine, counts: Counts | None = None) -> Data:
    cfg = routine.cfg
    return {
        "name": routine.name,
        "pc": routine.pc,
        "blocks": [
            {
                "pc": block.pc,
                "size": block.size,
                "instructions": [{"pc": ins.pc, "text": ins.text} for ins in block.instructions],
                "count": counts and counts.executed.get(block.pc, 0),
            }
            for block in cfg.blocks
        ],
        "edges": [
            {
                "source": edge.source.pc,
                "target": edge.target.pc,
                "kind": edge.kind,
                "back": edge.is_back,
                "count": crossings,
            }
            for edge, crossings in _crossed(cfg.edges, counts)
        ],
        "loops": list(analysis.loops(cfg)),
    }


def _crossed(
    edges: Sequence[Edge[Block]], counts: Counts | None
) -> Iterator[tuple[Edge[Block], int | None]]:
    return zip(edges, counts.of_edges(edges) if counts else repeat(None), strict=False)


def _heading(
    block: Block, loop: Loop[Block] | None, labels: dict[int, str], ran: int | None
) -> str:
    text = (labels.get(block.pc) or hex(block.pc))[:MAX_LINE_LENGTH]
    if loop and loop.header is block:
        text += f"   loop, depth {loop.depth}"
    return text if ran is None else f"{text}   ran {ran:,}x" if ran else f"{text}   never ran"


def _code(block: Block, labels: dict[int, str]) -> Iterator[Line]:
    for ins, source in with_sources(block.instructions):
        if source:
            yield Line("source", source)
        yield Line("code", f"{ins.pc:4x}  {''.join(readable_text(ins, labels))}")


def _shortened(lines: list[Line]) -> list[Line]:
    if len(lines) > MAX_BOX_LINES:
        half = MAX_BOX_LINES // 2
        lines[half:-half] = [Line("source", f"... {len(lines) - 2 * half:,} more lines ...")]
    return [
        Line(role, text if len(text) <= MAX_LINE_LENGTH else f"{text[:MAX_LINE_LENGTH]}...")
        for role, text in lines
    ]
