"""Disassembly, in each of its forms. Every function here yields lines."""

import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emu.instrument.guest import Program
from emu.instrument.image import Instruction, Routine, Section
from emu.instrument.instruction import Flow
from emu.views.labels import find_labels, labelled_text, readable_text, with_sources
from emu.views.text import Data, Paint, Palette, one_line

_BYTES_WIDTH, _TEXT_WIDTH = 23, 44  # longer ones push the rest of their line along


class Columns(NamedTuple):
    comments: bool = True
    source: bool = True


def annotated(routines: Sequence[Routine], palette: Palette, columns: Columns) -> Iterator[str]:
    labels = find_labels(routines)
    for routine, section, is_first in _in_sections(routines):
        if is_first and section.name:
            yield palette.faint(f"; section {one_line(section.name)}")
        yield palette.label(f"{labels[routine.pc]}:")
        width = len(f"{routine.pc + routine.size:x}") + 3
        plain = ((ins, "") for ins in routine.instructions)
        for ins, source in with_sources(routine.instructions) if columns.source else plain:
            if ins.pc in labels and ins.pc != routine.pc:
                yield palette.label(f"{labels[ins.pc]}:")
            if source:
                yield palette.source(f"  ; {source}")
            text, symbol = readable_text(ins, labels)
            raw, rest = ins.raw[:8].hex(" "), ins.raw[8:]
            line = palette.faint(f"{ins.pc:{width}x}:  {raw:{_BYTES_WIDTH}}  ")
            line += _paint_for(ins, palette)(text) + (symbol and palette.symbol(symbol))
            if columns.comments and (comment := ins.comment):
                padding = " " * (_TEXT_WIDTH - len(text) - len(symbol))
                line += palette.faint(f"{padding} ; {one_line(comment)}")
            yield line
            for start in range(0, len(rest), 8):
                yield palette.faint(f"{'':{width}}   {rest[start : start + 8].hex(' ')}")
        yield ""


def clean(program: Program, routines: Sequence[Routine], palette: Palette) -> Iterator[str]:
    """What the assembler turns back into the same bytes."""
    yield from program.listing_header
    labels = find_labels(routines)
    for routine in routines:
        for ins in routine.instructions:
            if ins.pc in labels:
                yield palette.label(f"{labels[ins.pc]}:")
            yield f"    {_paint_for(ins, palette)(labelled_text(ins, labels))}"


def raw(program: Program, routines: Sequence[Routine]) -> Iterator[str]:
    """Laid out as llvm-objdump does it."""
    for routine, section, is_first in _in_sections(routines):
        slot = routine.image.architecture.slot_size
        if is_first and section.name:
            yield f"Disassembly of section {one_line(section.name)}:\n"
        start = section.pc if slot else 0
        yield f"{routine.pc - start:016x} <{one_line(routine.name)}>:"
        pattern, unit = ("%8d:\t%s\t%s", slot) if slot else ("%8x:\t%s\t%s", 1)
        for pc, code, text in program.raw_rows(routine):
            yield pattern % ((pc - start) // unit, code.hex(" "), text)
        yield ""


def json_lines(routines: Sequence[Routine], is_raw: bool, extra: Data) -> Iterator[str]:
    for routine in routines:
        for ins in routine.instructions:
            source = ins.source
            yield json.dumps(
                {
                    "pc": ins.pc,
                    "size": ins.size,
                    "raw": ins.raw.hex(),
                    "mnemonic": ins.mnemonic,
                    "text": ins.raw_text if is_raw else ins.text,
                    "reads": ins.reads,
                    "writes": ins.writes,
                    "target": ins.target,
                    "known": ins.known,
                    "kills": ins.kills,
                    "clobbers": ins.clobbers,
                    "flow": ins.flow.name.lower(),
                    "routine": routine.name,
                    "symbol": ins.symbol,
                    "source": source and source._asdict(),
                    "details": dict(ins.details),
                    **extra,
                }
            )


def instruction_mix(routines: Sequence[Routine]) -> Data:
    instructions = [ins for routine in routines for ins in routine.instructions]
    return {
        "instructions": len(instructions),
        "bytes": sum(routine.size for routine in routines),
        "classes": dict(Counter(map(_class_of, instructions)).most_common()),
        "mnemonics": dict(Counter(ins.mnemonic for ins in instructions).most_common()),
    }


def _class_of(ins: Instruction) -> str:
    if not ins.known:
        return "unknown"
    if ins.flow is not Flow.NEXT:
        return "branch" if ins.is_branch else "call" if ins.is_call or ins.is_syscall else "exit"
    if ins.is_load:
        return "load and store" if ins.is_store else "load"
    return "store" if ins.is_store else "compute"


def _paint_for(ins: Instruction, palette: Palette) -> Paint:
    if not ins.known:
        return palette.unknown
    if ins.flow is not Flow.NEXT:
        return palette.control
    return palette.memory if ins.is_load or ins.is_store else str


def _in_sections(routines: Sequence[Routine]) -> Iterator[tuple[Routine, Section, bool]]:
    """Each routine, its section, and whether it is the first shown of that section."""
    sections = sorted(routines[0].image.sections, key=lambda s: (s.pc, s.size)) if routines else []
    last = None
    for routine in routines:
        index = bisect_right(sections, routine.pc, key=lambda section: section.pc) - 1
        section = sections[index] if index >= 0 else Section("", 0, 0)
        yield routine, section, section != last
        last = section
