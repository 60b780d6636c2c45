"""Names for the addresses that a listing shows."""

import re
from collections.abc import Iterator, Sequence

from emu.instrument.image import Instruction, Routine, SourceLine
from emu.views.text import one_line

_NOT_IN_A_LABEL = re.compile(r"^(?=\d|$)|[^\w.$]", re.ASCII)


def find_labels(routines: Sequence[Routine]) -> dict[int, str]:
    """For each routine and each instruction that is jumped to: unique, and fit for an assembler."""
    wanted = {routine.pc: _NOT_IN_A_LABEL.sub("_", routine.name) for routine in routines}
    instructions = [ins for routine in routines for ins in routine.instructions]
    targets = {ins.target for ins in instructions if ins.target is not None and ins.is_branch}
    for ins in instructions:
        if ins.pc in targets:
            wanted.setdefault(ins.pc, f"L_{ins.pc:x}")
    labels, taken = {}, set()
    for pc, label in wanted.items():
        while label in taken:
            label += f"_{pc:x}"
        taken.add(label)
        labels[pc] = label
    return labels


def labelled_text(ins: Instruction, labels: dict[int, str]) -> str:
    """What an assembler would read back."""
    label = None if ins.target is None else labels.get(ins.target)
    return ins.text_with_label(label) if label else ins.clean_text


def readable_text(ins: Instruction, labels: dict[int, str]) -> tuple[str, str]:
    """An instruction's text, and ` <name>` if it refers to something that the text leaves out."""
    text = labelled_text(ins, labels) if ins.target is not None else ins.text
    symbol = ins.symbol
    if symbol is None and ins.target is not None and ins.target not in labels:
        routine = ins.routine.image.routine_at(ins.target)
        if routine and routine is not ins.routine:
            offset = ins.target - routine.pc
            symbol = routine.name + (f"+{offset:#x}" if offset else "")
    suffix = f" <{one_line(symbol)}>" if symbol and not text.endswith(f" {symbol}") else ""
    return text.replace("\t", " "), suffix


def with_sources(instructions: Sequence[Instruction]) -> Iterator[tuple[Instruction, str]]:
    """Each instruction, with its source line where that is not the one before's."""
    last: SourceLine | None = None
    for ins in instructions:
        source = ins.source
        if source is None or (last and source[:2] == last[:2]):
            yield ins, ""
        else:
            last, file = source, source.file.rpartition("/")[2]
            yield ins, one_line(f"{file}:{source.line}  {source.text.strip()}".rstrip())
