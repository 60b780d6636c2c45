"""The static analyses of a routine, as plain data and as tables. Blocks go by their pc."""

from collections.abc import Iterable, Iterator
from itertools import islice
from textwrap import indent

from emu.instrument.flow.cfg import ControlFlowGraph
from emu.instrument.image import Block, Instruction, Routine
from emu.views.text import Data, Palette, one_line, sections

# Regions, loops and def-use lists overlap, so spelling all of them out would be quadratic. Each
# kind gets this many entries for a routine, shared equally; a list past its share becomes None.
MAX_LISTED = 200_000
_LEAST_SHARE = 8
_MOST_IN_A_CELL = 8


def summary(routine: Routine) -> Data:
    cfg = routine.cfg
    predicated = sum(conditional.is_predicated for conditional in cfg.conditionals)
    return {
        "size": routine.size,
        "instructions": len(routine.instructions),
        "blocks": len(cfg.blocks),
        "loops": len(cfg.loops),
        "loop_depth": max((loop.depth for loop in cfg.loops), default=0),
        "irreducible": len(cfg.irreducible_regions),
        "branches": len(cfg.conditionals) - predicated,
        "predicated": predicated,
        "pressure": cfg.max_pressure,
        "dead_writes": len(cfg.dead_writes),
    }


def details(routine: Routine, with_def_use: bool = True) -> Data:
    cfg = routine.cfg
    data = {
        "blocks": [_block(cfg, block) for block in cfg.blocks],
        "loops": list(loops(cfg)),
        "irreducible_regions": [
            {"entries": _pcs(region.entries), "members": _pcs(region.blocks)}
            for region in cfg.irreducible_regions
        ],
        "conditionals": list(_conditionals(cfg)),
        "dead_writes": [
            {"pc": ins.pc, "register": register, "text": ins.text}
            for ins, register in cfg.dead_writes
        ],
    }
    if with_def_use:
        data["def_use"] = [
            {"use": use.instruction.pc, "register": use.register, "definitions": use.definitions}
            for use in cfg.def_use.by_use(_share(len(routine.instructions)))
        ]
    return data


def as_text(routine: Routine, data: Data, palette: Palette) -> Iterator[str]:
    """`data` is the routine's `details`, with whatever its guest adds."""
    yield palette.label(f"{one_line(routine.name)}:")
    shortened = {
        key: list(map(_shortened, value)) if isinstance(value, list) else value
        for key, value in data.items()
    }
    for paragraph in sections(shortened):
        yield indent(paragraph, "  ")


def loops(cfg: ControlFlowGraph[Block, Instruction]) -> Iterator[Data]:
    most = _share(len(cfg.loops))
    for loop in cfg.loops:
        yield {
            "header": loop.header.pc,
            "depth": loop.depth,
            "parent": loop.parent.header.pc if loop.parent else None,
            "blocks": loop.block_count,
            "instructions": loop.instruction_count,
            "latches": _pcs(loop.latches),
            "members": _pcs(loop.blocks) if loop.block_count <= most else None,
        }


def _block(cfg: ControlFlowGraph[Block, Instruction], block: Block) -> Data:
    loop = cfg.loop_of(block)
    return {
        "pc": block.pc,
        "instructions": len(block.instructions),
        "reachable": block in cfg.dominators,
        "idom": _pc(cfg.dominators.get(block)),
        "ipdom": _pc(cfg.post_dominators.get(block)),
        "loop": loop.header.pc if loop else None,
        "pressure": max(cfg.pressure[ins.pc] for ins in block.instructions),
        "live_in": cfg.liveness.before(block),
        "live_out": cfg.liveness.after(block),
    }


def _conditionals(cfg: ControlFlowGraph[Block, Instruction]) -> Iterator[Data]:
    most = _share(len(cfg.conditionals))
    for conditional in cfg.conditionals:
        region = _pcs(islice(conditional.region(), most + 1))
        yield {
            "pc": conditional.pc,
            "kind": conditional.kind,
            "rejoin": conditional.rejoin,
            "text": conditional.instructions[0].text,
            "region": region if len(region) <= most else None,
        }


def _shortened(row: object) -> object:
    if not isinstance(row, dict):
        return row
    row = {key: value for key, value in row.items() if key != "live_out"}
    for key in row.keys() & ("region", "members", "definitions", "latches", "live_in"):
        items = row[key]
        if items is None:
            row[key] = "many"
            continue
        most = 2 * _MOST_IN_A_CELL if key == "live_in" else _MOST_IN_A_CELL
        row[key] = ["entry" if item is None else item for item in items[:most]]
        if len(items) > most:
            row[key].append(f"and {len(items) - most} more")
    return row


def _share(lists: int) -> int:
    return max(_LEAST_SHARE, MAX_LISTED // max(lists, 1))


def _pc(block: Block | None) -> int | None:
    return block.pc if block else None


def _pcs(blocks: Iterable[Block]) -> list[int]:
    return sorted(block.pc for block in blocks)
