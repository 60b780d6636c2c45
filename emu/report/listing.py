"""Routines as data for the page's scripts, which build a routine's views when it is opened.

A routine has a list for each fact that all its instructions have, and a mapping for each that few
have. Both go by the instruction's position.
"""

import os

from emu.instrument.image import Inlined, Instruction, Routine
from emu.instrument.instruction import Flow
from emu.report.measuring import Measured
from emu.views.labels import find_labels, readable_text
from emu.views.sources import Sources
from emu.views.text import Data, one_line

_LONGEST_NAME = 60


def describe(routine: Routine, run: Measured, sources: Sources) -> Data:
    instructions, labels = routine.instructions, find_labels([routine])
    starts = {block.pc for block in routine.blocks}
    texts = [readable_text(ins, labels) for ins in instructions]
    counts = [run.counts.executed.get(ins.pc, 0) for ins in instructions]
    places = list(enumerate(instructions))
    # Which way a structural walk goes says nothing of the program.
    branches = places if run.has_values else []
    return {
        "name": one_line(routine.name),
        "image": one_line(os.path.basename(routine.image.name)),
        "base": routine.image.base,
        "pc": routine.pc,
        "size": routine.size,
        "offsets": [ins.pc - routine.pc for ins in instructions],
        "texts": [one_line(text) for text, _ in texts],
        "kinds": "".join(map(_kind, instructions, counts)),
        "counts": counts,
        "blocks": [n for n, ins in places if ins.pc in starts],
        "symbols": {n: symbol for n, (_, symbol) in enumerate(texts) if symbol},
        "comments": {n: one_line(comment) for n, ins in places if (comment := ins.comment)},
        "targets": {n: ins.target for n, ins in places if ins.target is not None},
        "taken": {n: run.counts.taken.get(ins.pc, 0) for n, ins in branches if ins.is_conditional},
        **({"aliases": list(map(one_line, routine.aliases))} if routine.aliases else {}),
        **({"choices": [r.pc for r in routine.implementations]} if routine.implementations else {}),
        **_source_lines(routine, sources),
        **_inlined(routine),
        **_clauses(routine),
        **(run.registers.describe(routine) if run.registers else {"dead": {}}),
    }


def _kind(ins: Instruction, count: int) -> str:
    """Unknown, control, memory or plain. What never ran is not coloured, which saves decoding."""
    if not count:
        return "p"
    if not ins.known:
        return "u"
    return "c" if ins.flow is not Flow.NEXT else "m" if ins.is_load or ins.is_store else "p"


def _source_lines(routine: Routine, sources: Sources) -> Data:
    found = (ins.source for ins in routine.instructions)
    lines = [(sources.add(at), at.line) if at and at.line > 0 else None for at in found]
    return {"lines": lines} if any(lines) else {}


def _inlined(routine: Routine) -> Data:
    """`inlined` has each instruction's place in `chains`."""
    chains: dict[tuple[Inlined, ...], int] = {(): 0}
    places = [chains.setdefault(ins.inlined, len(chains)) for ins in routine.instructions]

    def spelled(call: Inlined) -> str:
        name = call.name if len(call.name) <= _LONGEST_NAME else call.name[:_LONGEST_NAME] + "…"
        return f"in {name}, inlined" + (
            f" at {os.path.basename(str(call.call))}" if call.call else ""
        )

    texts = [one_line(" ".join(map(spelled, chain))) for chain in chains]
    return {"inlined": places, "chains": texts} if len(chains) > 1 else {}


def _clauses(routine: Routine) -> Data:
    if not routine.image.architecture.has_clauses:
        return {}
    return {
        "clauses": [ins.details["clause"] for ins in routine.instructions],
        "maskDepths": [ins.details["mask_depth"] for ins in routine.instructions],
    }
