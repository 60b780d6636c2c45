"""Routines as data for the page's scripts, which build a routine's views when it is opened.

A routine has a list for each fact that all its instructions have, and a mapping for each that few
have. Both go by the instruction's position.
"""

import os
from itertools import accumulate, repeat
from operator import attrgetter

from emu.instrument.image import Inlined, Instruction, Routine
from emu.instrument.instruction import NEXT
from emu.report.measuring import Measured
from emu.views.labels import find_labels, readable_text
from emu.views.sources import Sources
from emu.views.text import Data, one_line

_LONGEST_NAME = 60


def describe(routine: Routine, run: Measured, sources: Sources) -> Data:
    instructions, labels = routine.instructions, find_labels([routine])
    pcs = [ins.pc for ins in instructions]
    texts = [readable_text(ins, labels) for ins in instructions]
    counts = list(map(run.counts.executed.get, pcs, repeat(0)))
    targets = {n: ins.target for n, ins in enumerate(instructions) if ins.target is not None}
    sizes = [len(block.instructions) for block in routine.blocks]
    ends = [n - 1 for n in accumulate(sizes)]
    # Which way a structural walk goes says nothing of the program.
    branches = [n for n in ends if instructions[n].is_conditional] if run.has_values else []
    comments = map(attrgetter("comment"), instructions)
    return {
        "name": one_line(routine.name),
        "image": one_line(os.path.basename(routine.image.name)),
        "base": routine.image.base,
        "pc": routine.pc,
        "size": routine.size,
        "offsets": [pc - routine.pc for pc in pcs],
        "texts": [one_line(text) for text, _ in texts],
        "kinds": "".join(
            [_kind(ins) if n else "p" for ins, n in zip(instructions, counts, strict=True)]
        ),
        "counts": counts,
        "blocks": [0, *accumulate(sizes)][:-1],
        "symbols": {n: symbol for n, (_, symbol) in enumerate(texts) if symbol},
        "comments": {n: one_line(comment) for n, comment in enumerate(comments) if comment},
        "targets": targets,
        "taken": {n: run.counts.taken.get(pcs[n], 0) for n in branches},
        **({"aliases": list(map(one_line, routine.aliases))} if routine.aliases else {}),
        **({"choices": [r.pc for r in routine.implementations]} if routine.implementations else {}),
        **(_source_lines(routine, sources) | _inlined(routine) if routine.image.has_lines else {}),
        **_clauses(routine),
        "dead": {},
    }


def _kind(ins: Instruction) -> str:
    """Unknown, control, memory or plain. What never ran is not coloured, which saves decoding."""
    if not ins.known:
        return "u"
    return "c" if ins.flow is not NEXT else "m" if ins.is_load or ins.is_store else "p"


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
