"""Where an address came from: its line, its function, and the calls inlined to reach it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from emu.loaders.dwarf.entries import Entry, Info, Unit
from emu.loaders.dwarf.lines import Line, LineTable
from emu.loaders.dwarf.names import At, Tag
from emu.loaders.dwarf.ranges import HAS_CODE, Spans, listed_units, ranges
from emu.loaders.dwarf.sections import DAMAGE, Sections
from emu.loaders.elf.debug_files import shared_file
from emu.loaders.elf.mangling import demangle
from emu.loaders.elf.reader import Elf

K = TypeVar("K")
V = TypeVar("V")
_LINKAGE_NAMES = (At.LINKAGE_NAME, At.MIPS_LINKAGE_NAME)


class Scope(NamedTuple):
    """A function or an inlined call. Its variables are under `entry`."""

    entry: Entry
    outer: Scope | None  # None for the function that was compiled


class InlinedCall(NamedTuple):
    name: str
    call: Line | None
    definition: Line | None


class _Once(dict[K, V | None], Generic[K, V]):
    """Reads each thing when it is first wanted. One that is damaged is None."""

    def __init__(self, read: Callable[[K], V]) -> None:
        self._read = read

    def __missing__(self, key: K) -> V | None:
        self[key] = None
        with suppress(*DAMAGE):
            self[key] = self._read(key)
        return self[key]


class SourceMap:
    """Reads a unit, and then a function, when one of its addresses is first asked for.

    Damaged debugging information does not stop a program from running, so it reads as absent.
    `bases` is as for `Sections`.
    """

    def __init__(self, file: Elf, path: str = "", bases: Mapping[int, int] | None = None) -> None:
        self.info = info = Info(Sections(file, bases), lambda: shared_file(file, path))
        self._unit, self._lines = _Once(info.unit), _Once(LineTable)
        self._functions, self._scopes = _Once(_functions), _Once(_scopes)
        self._calls = _Once(self._call)

    def line_at(self, address: int) -> Line | None:
        unit = self._unit_at(address)
        if unit and (lines := self._lines[unit]):
            try:
                return lines.line_at(address)
            except DAMAGE:
                self._lines[unit] = None
        return None

    def scope_at(self, address: int) -> Scope | None:
        """The innermost."""
        unit = self._unit_at(address)
        functions = self._functions[unit] if unit else None
        function = functions.at(address) if functions else None
        scopes = self._scopes[function] if function else None
        return scopes.at(address) if scopes else None

    def inlined_at(self, address: int) -> tuple[InlinedCall, ...]:
        """The innermost first."""
        calls, scope = [], self.scope_at(address)
        while scope and scope.outer:
            calls.append(self._calls[scope.entry])
            scope = scope.outer
        return tuple(filter(None, calls))

    def _call(self, entry: Entry) -> InlinedCall:
        linked = entry.holder(*_LINKAGE_NAMES)
        symbol = linked.get(At.LINKAGE_NAME) or linked.get(At.MIPS_LINKAGE_NAME)
        name = demangle(symbol) if symbol else entry.holder(At.NAME).get(At.NAME, "??")
        call = self._line(entry, At.CALL_FILE, entry.get(At.CALL_LINE), entry.get(At.CALL_COLUMN))
        line = entry.holder(At.DECL_LINE).get(At.DECL_LINE)
        return InlinedCall(
            str(name), call, self._line(entry.holder(At.DECL_FILE), At.DECL_FILE, line)
        )

    def _line(
        self, entry: Entry, file: At, line: int | None, column: int | None = 0
    ) -> Line | None:
        lines = self._lines[entry.unit]
        return lines.line(entry.get(file, 0), line, int(column or 0)) if lines and line else None

    def _unit_at(self, address: int) -> Unit | None:
        offset = self._listed.at(address)
        offset = self._unlisted.at(address) if offset is None else offset
        return None if offset is None else self._unit[offset]

    @cached_property
    def _listing(self) -> list[tuple[int, int, int]]:
        with suppress(*DAMAGE):
            return sorted(listed_units(self.info.sections))
        return []

    @cached_property
    def _listed(self) -> Spans[int]:
        return Spans(self._listing)

    @cached_property
    def _unlisted(self) -> Spans[int]:
        listed = {offset for _, _, offset in self._listing}
        spans = []
        with suppress(*DAMAGE):
            for offset in self.info.unit_offsets:
                if offset not in listed and (unit := self._unit[offset]):
                    spans += [(start, end, offset) for start, end in ranges(unit.root)]
        return Spans(sorted(spans, key=lambda span: (span[0], -span[2])))


def _functions(unit: Unit) -> Spans[Entry]:
    found = unit.root.descendants((Tag.SUBPROGRAM,), HAS_CODE)
    return Spans((start, end, entry) for _, entry in found for start, end in ranges(entry))


def _scopes(function: Entry) -> Spans[Scope]:
    path = [(0, Scope(function, None))]
    spans = Spans((start, end, path[0][1]) for start, end in ranges(function))
    for depth, entry in function.descendants(
        (Tag.SUBPROGRAM, Tag.INLINED_SUBROUTINE, Tag.LEXICAL_BLOCK)
    ):
        while path[-1][0] >= depth:
            path.pop()
        if entry.tag != Tag.LEXICAL_BLOCK:
            scope = Scope(entry, path[-1][1] if entry.tag == Tag.INLINED_SUBROUTINE else None)
            path.append((depth, scope))
            for start, end in ranges(entry):
                spans.add(start, end, scope)
    return spans
