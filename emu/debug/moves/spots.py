"""The instructions that a line, a function or an address stands for."""

import posixpath
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from emu.errors import UsageError, unknown_name
from emu.instrument.image import Image, Inlined, Instruction, Routine, SourceLine


class Spot(NamedTuple):
    """It has one of `address`, `function`, and `file` with `line`."""

    address: int | None = None
    function: str = ""
    file: str = ""
    line: int = 0

    def instructions(self, image: Image) -> list[Instruction]:
        """Libraries have functions and addresses, but their source is not read."""
        if self.address is not None:
            ins = image.instruction_at(self.address) if self.address in image.addresses else None
            return [ins] if ins else []
        found = [
            _past_prologue(each) if image.is_main else each.instructions[0]
            for routine in (image.routines if self.function else ())
            if self._names(routine)
            for each in routine.implementations or [routine]
        ]
        if image.is_main and any(each.source for each in image.routines):
            found += (ins for each in image.routines for ins in _entries(each, self._instance))
        return [*dict.fromkeys(found)]

    def hidden_at(self, ins: Instruction) -> int:
        """How many inlined calls at one of its instructions lie further in than it does."""
        within = self._instance(ins) if self.address is None and ins.routine.image.is_main else None
        if within is None:
            return len(ins.inlined) if self.function and ins.routine.image.is_main else 0
        return len(ins.inlined) - len(within)

    def _names(self, routine: Routine) -> bool:
        """As in gdb, each overload counts, and in the program itself, any scope or template."""
        names = routine.name, *routine.aliases
        if not routine.image.is_main:
            return self.function in names
        ending = rf"(?:^|::| ){re.escape(self.function)}(?:<.*>)?$"
        return any(self.function in name and re.search(ending, name) for name in names)

    def _instance(self, ins: Instruction) -> tuple[Inlined, ...] | None:
        """Which copy of it an instruction is in, if any."""
        if self.function:
            calls = ins.inlined
            return next((calls[n:] for n, c in enumerate(calls) if c.name == self.function), None)
        for n, source in enumerate(_lines(ins)):
            if source and (source.file, source.line) == (self.file, self.line):
                return ins.inlined[n:]
        return None


def find_spot(text: str, images: Sequence[Image], file: str | None) -> Spot:
    """`FUNCTION`, `FILE:LINE`, or a `LINE` of `file`. A line with no code gives the next one."""
    own = [image for image in images if image.is_main]
    if not (found := re.fullmatch(r"(?:(.+):)?([0-9]{1,9})", text)):
        spot = Spot(function=text)
        # A Linux program may yet load a library that has it.
        if text and any(i.architecture.has_threads or spot.instructions(i) for i in own):
            return spot
        names = {ins.function for image in own for ins in image.instructions}
        raise UsageError(unknown_name("function", text, names))
    lines = {s[:2] for image in own for ins in image.instructions for s in _lines(ins) if s}
    if not lines:
        raise UsageError("the program has no source lines; build it with -g")
    wanted = found[1] or file or next(s.file for i in own for r in i.routines if (s := r.source))
    file, line = _best_file(wanted, {name for name, _ in lines}), int(found[2])
    if not (later := [number for name, number in lines if name == file and number >= line]):
        raise UsageError(f"{file} has no code at or after line {line}")
    return Spot(file=file, line=min(later))


def _lines(ins: Instruction) -> list[SourceLine | None]:
    own = ins.source if ins.routine.image.starts_line(ins.pc) else None
    return [own, *(call.call for call in ins.inlined)]


def _best_file(wanted: str, files: Iterable[str]) -> str:
    """The one whose path ends most like `wanted`, as it may have been built elsewhere."""

    def parts(path: str) -> list[str]:
        return posixpath.normpath(path).split("/")[::-1]

    shared = {f: len(posixpath.commonprefix([parts(f), parts(wanted)])) for f in sorted(files)}
    most = max([1, *shared.values()])
    best = [file for file, count in shared.items() if count == most]
    if not best:
        raise UsageError(unknown_name("source file", wanted, map(posixpath.basename, shared)))
    if len({posixpath.normpath(file) for file in best}) > 1:
        raise UsageError(f"{wanted} may be {' or '.join(best)}")
    return best[0]


def _past_prologue(routine: Routine) -> Instruction:
    """Until then, parameters are not where the debugging information says."""
    first, opening = routine.instructions[0], routine.source
    for ins in routine.blocks[0].instructions if opening else ():
        if ins.source and opening and ins.source[:3] != opening[:3]:
            return ins
    return first


def _entries(
    routine: Routine, instance: Callable[[Instruction], Hashable | None]
) -> list[Instruction]:
    """Of each instance, those of its instructions that control can come to before any other."""
    instances = {ins.pc: of for ins in routine.instructions if (of := instance(ins)) is not None}
    at, found = {ins.pc: ins for ins in routine.instructions} if instances else {}, []
    for wanted in dict.fromkeys(instances.values()):
        pending, seen, reached = [routine.pc], set(), []
        while pending:
            if (pc := pending.pop()) in seen or pc not in at:
                continue
            seen.add(pc)
            if instances.get(pc) == wanted:
                reached.append(pc)
                continue
            ins = at[pc]
            pending += [ins.next_pc] * ins.continues
            if ins.is_branch:
                pending += routine.cases if ins.target is None else [ins.target]
        found += reached or [min(pc for pc, of in instances.items() if of == wanted)]
    return [at[pc] for pc in sorted(found)]
