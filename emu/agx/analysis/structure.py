"""The structure of a routine: its masked regions, its clauses and who feeds whom."""

from collections.abc import Callable, Sequence
from typing import Any

from emu.agx.encodings.forms import Decoded
from emu.agx.encodings.meanings import JUMP_KINDS, MASK_KINDS, Kind
from emu.agx.encodings.operands import Role

# A read lists at most this many of the writes that may reach it: the latest.
MOST_WRITERS = 16

_ENDS_CLAUSE = MASK_KINDS | JUMP_KINDS | {Kind.BARRIER, Kind.CALL, Kind.RETURN, Kind.END, Kind.DATA}


class Region:
    """Code under one narrowing of the lane mask. Places are indices of instructions.

    Where every lane is known to be active, a compiler leaves out a loop's push; `push` is then
    None. `pop` is None if the routine ends first.
    """

    def __init__(self, start: int, push: int | None, levels: int, depth: int) -> None:
        self.start, self.push, self.levels, self.depth = start, push, levels, depth
        self.kind = "if" if push is not None else "loop"
        self.otherwise: int | None = None
        self.pop: int | None = None
        self.has_jump = False

    def as_data(self, pc_of: Callable[[int], int]) -> dict[str, Any]:
        places = {"push": self.push, "else": self.otherwise, "pop": self.pop}
        return {
            "kind": self.kind,
            "pc": pc_of(self.start),
            **{name: None if at is None else pc_of(at) for name, at in places.items()},
            "depth": self.depth,
            "style": "branching" if self.has_jump else "predicated",
        }


class Masks:
    """`depths` counts the regions open while each instruction runs, from `base` up.

    `targets` maps each jump to the instruction that it goes to.
    """

    def __init__(self, code: Sequence[Decoded], targets: dict[int, int], base: int) -> None:
        self._code, self._targets, self._base = code, targets, base
        self._loop_levels: dict[int, int] = {}
        self._scan()
        if self._loop_levels:  # now the heads of loops without a push are known
            self._scan()

    def _scan(self) -> None:
        self.depths: list[int] = []
        self.regions: list[Region] = []
        self._open: list[Region] = []
        self._levels = 0
        for index, decoded in enumerate(self._code):
            self._reach(self._loop_levels.get(index, 0), index)
            self.depths.append(self._base + len(self._open))
            kind, levels = decoded.form.kind, decoded.number(Role.LEVELS) or 0
            if kind is Kind.PUSH and levels:
                self._push(index, index, levels)
            elif kind is Kind.POP:
                self._pop(index, levels)
            elif kind in (Kind.ELSE, Kind.WHILE):
                self._reach(levels, index)
            if self._open:
                self._note(self._open[-1], index, kind)

    def _note(self, region: Region, index: int, kind: Kind) -> None:
        if kind is Kind.ELSE:
            region.kind, region.otherwise = "if", index
        elif kind is Kind.CALL and region.push == index - 1:
            region.kind, region.has_jump = "call", True
        elif kind in JUMP_KINDS:
            region.has_jump = True
            if (head := self._targets.get(index, index + 1)) <= index:
                region.kind = "loop"
                self._loop_levels.setdefault(head, self._levels)

    def _reach(self, levels: int, index: int) -> None:
        if levels > self._levels:
            self._push(index, None, levels - self._levels)

    def _push(self, start: int, push: int | None, levels: int) -> None:
        self._open.append(Region(start, push, levels, self._base + len(self._open) + 1))
        self.regions.append(self._open[-1])
        self._levels += levels

    def _pop(self, index: int, levels: int) -> None:
        while levels and self._open:
            region = self._open[-1]
            taken = min(levels, region.levels)
            region.levels -= taken
            self._levels -= taken
            levels -= taken
            if not region.levels:
                self._open.pop().pop = index


def clauses(code: Sequence[Decoded], targets: dict[int, int]) -> list[int]:
    """The clause of each instruction. A wait starts one; a barrier or control flow ends one."""
    landings = set(targets.values())
    numbers, number, is_open = [], -1, False
    for index, decoded in enumerate(code):
        if not is_open or index in landings or decoded.number(Role.WAIT):
            number += 1
        numbers.append(number)
        is_open = decoded.form.kind not in _ENDS_CLAUSE
    return numbers


Writers = dict[str, tuple[int, ...]]


def dependencies(
    effects: Sequence[tuple[Sequence[str], Sequence[str], bool]], regions: Sequence[Region]
) -> list[list[tuple[int, str]]]:
    """For each instruction, the earlier writes that its reads may see, as one lane sees them.

    `effects` gives reads, writes, and whether those leave part of the old value.
    """
    starting: dict[int, list[Region]] = {}
    for region in regions:
        starting.setdefault(region.start, []).append(region)
    writers: Writers = {}
    # For each open region, what the lanes that sit it out hold in the registers that it writes.
    parked: list[tuple[Region, Writers]] = []
    edges = []
    for index, (reads, writes, merges) in enumerate(effects):
        parked += ((region, {}) for region in starting.get(index, ()))
        edges.append([(writer, name) for name in reads for writer in writers.get(name, ())])
        for name in writes:
            earlier = writers.get(name, ())
            for _, held in reversed(parked):
                if name in held:
                    break
                held[name] = earlier
            writers[name] = _joined(earlier, (index,)) if merges else (index,)
        if parked and parked[-1][0].otherwise == index:
            held = parked[-1][1]
            for name in held:
                held[name], writers[name] = writers[name], held[name]
        while parked and parked[-1][0].pop == index:
            for name, earlier in parked.pop()[1].items():
                writers[name] = _joined(earlier, writers[name])
    return edges


def _joined(some: tuple[int, ...], others: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted({*some, *others})[-MOST_WRITERS:])
