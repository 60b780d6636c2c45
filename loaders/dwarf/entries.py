"""The tree of entries in `.debug_info`. Damage raises one of `sections.DAMAGE`.

pyelftools decodes every attribute of every entry that it passes, which takes many seconds for one
C++ file. This steps over an entry by its size, and decodes the few that are asked for.
"""

from __future__ import annotations

import re
import sys
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from emu.loaders.dwarf.names import FORMS, IMPLICIT_CONSTANT, At
from emu.loaders.dwarf.sections import Cursor, Sections
from emu.loaders.elf.reader import Elf

_MOST_ORIGINS = 8  # a call, its abstract function and that one's declaration need three
_EXTRA_HEADER = {2: 12, 4: 8, 5: 8, 6: 12}  # by the kind of unit: a signature, and a type's offset
# A tag, whether it has children, and each attribute's name, form and any implicit constant.
_ABBREVIATION = re.compile(
    rb"N.(?:(?!\0\0)N(?:\x21N|(?!\x21)N))*\0\0".replace(b"N", rb"[\x80-\xff]*[\0-\x7f]"), re.DOTALL
)

Storage = int | Callable[[Cursor], Any]  # a size, or how to read something that has none
_READERS: dict[str, Storage] = {
    "unsigned": Cursor.unsigned,
    "signed": Cursor.signed,
    "string": Cursor.string,
    "block": lambda cursor: cursor.take(cursor.unsigned()),
    "block1": lambda cursor: cursor.take(cursor.number(1)),
    "block2": lambda cursor: cursor.take(cursor.number(2)),
    "block4": lambda cursor: cursor.take(cursor.number(4)),
}


class Shape(NamedTuple):
    """An abbreviation: what entries of one kind hold."""

    tag: int
    has_children: bool
    fields: dict[int, tuple[Storage, str, int]]  # by attribute: storage, meaning and constant
    steps: list[Storage]  # over an entry, with neighbouring sizes summed


class Info:
    """`shared` gives the file into which dwz moved what several files have in common."""

    def __init__(self, sections: Sections, shared: Callable[[], Elf | None] = lambda: None):
        self.sections, self._find_shared = sections, shared
        self._units: dict[int, Unit] = {}

    @cached_property
    def shared(self) -> Info:
        if (found := self._find_shared()) is None:
            raise LookupError("the file of shared entries is absent")
        return Info(Sections(found))

    @cached_property
    def unit_offsets(self) -> list[int]:
        offsets, cursor = [], self.sections.cursor("info", 0)
        while cursor.at < len(cursor.data):
            offsets.append(cursor.at)
            cursor.at = cursor.extent()[0]
        return offsets

    def unit(self, offset: int) -> Unit:
        if offset not in self._units:
            self._units[offset] = Unit(self, offset)
        return self._units[offset]

    def entry(self, offset: int) -> Entry:
        start = self.unit_offsets[bisect_right(self.unit_offsets, offset) - 1]
        return Entry(self.unit(start), offset)


class Unit:
    """What one source file was compiled to."""

    def __init__(self, info: Info, offset: int) -> None:
        self.info, self.sections, self.offset = info, info.sections, offset
        cursor = self.sections.cursor("info", offset)
        self.end, self.offset_size = cursor.extent()
        self.version = cursor.number(2)
        if self.version >= 5:
            kind, self.address_size = cursor.number(1), cursor.number(1)
            shapes = cursor.number(self.offset_size)
            cursor.at += _EXTRA_HEADER.get(kind, 0)
        else:
            shapes, self.address_size = cursor.number(self.offset_size), cursor.number(1)
        self._shapes: dict[int, Shape] = {}
        self._unread_shapes = self.sections.cursor("abbrev", shapes)
        self.root = Entry(self, cursor.at)

    def shape(self, code: int) -> Shape:
        cursor = self._unread_shapes
        while code not in self._shapes:
            number, found = cursor.unsigned(), _ABBREVIATION.match(cursor.data, cursor.at)
            if not (number and found):
                raise LookupError("an entry has no abbreviation")
            cursor.at = found.end()
            self._shapes[number] = _shape(found[0], self.address_size, self.offset_size)
        return self._shapes[code]

    def form(self, form: int) -> tuple[Storage, str]:
        return _form(form, self.address_size, self.offset_size)

    def resolve(self, meaning: str, stored: Any) -> Any:
        """A stored value as the string, address or entry that it stands for."""
        match meaning:
            case "str" | "line_str":
                return self.sections.cursor(meaning, stored).string()
            case "string index":
                at = self.root.get(At.STR_OFFSETS_BASE) + stored * self.offset_size
                offset = self.sections.cursor("str_offsets", at).number(self.offset_size)
                return self.resolve("str", offset)
            case "shared string":
                return self.info.shared.sections.cursor("str", stored).string()
            case "address index":
                return self.address(stored)
            case "entry":
                return Entry(self, self.offset + stored)
            case "entry in file":
                return self.info.entry(stored)
            case "shared entry":
                return self.info.shared.entry(stored)
        return stored

    def address(self, index: int) -> int:
        at = self.root.get(At.ADDR_BASE) + index * self.address_size
        return self.sections.cursor("addr", at).number(self.address_size)


class Entry:
    """A function, variable, type or the like. Attributes go by the numbers in `names.At`."""

    __slots__ = ("offset", "stored", "tag", "unit")

    def __init__(self, unit: Unit, offset: int) -> None:
        self.unit, self.offset = unit, offset
        cursor = unit.sections.cursor("info", offset)
        shape = unit.shape(cursor.unsigned())
        self.tag = shape.tag
        self.stored: dict[int, tuple[str, Any]] = {
            name: (meaning, constant if meaning == "constant" else read(cursor, storage))
            for name, (storage, meaning, constant) in shape.fields.items()
        }

    def get(self, name: int, default: Any = None) -> Any:
        """A number, string, block of bytes or entry."""
        if name not in self.stored:
            return default
        meaning, value = self.stored[name]
        if meaning != "value" and name in (At.STR_OFFSETS_BASE, At.ADDR_BASE):
            raise ValueError("a table's base is in that table")
        return self.unit.resolve(meaning, value)

    def holder(self, *names: int) -> Entry:
        """This entry, or else the one that it is an instance of, that has one of the attributes."""
        entry = self
        for _ in range(_MOST_ORIGINS):
            if not entry.stored.keys().isdisjoint(names):
                return entry
            origin = entry.get(At.ABSTRACT_ORIGIN) or entry.get(At.SPECIFICATION)
            if not isinstance(origin, Entry):
                break
            entry = origin
        return self

    def descendants(
        self, tags: Collection[int] = (), having: Collection[int] = (), deepest: int = sys.maxsize
    ) -> Iterator[tuple[int, Entry]]:
        """The entries under it, in order, each with its depth from 1.

        They may be only those of some tags, and only those with one of the attributes `having`.
        """
        unit, depth = self.unit, 0
        cursor = unit.sections.cursor("info", self.offset)
        data, at, end = cursor.data, self.offset, unit.end
        plans: dict[int, tuple[bool, bool, int, list[Storage]]] = {}
        while at < end:
            start, code = at, data[at]
            at += 1
            if code > 127:
                cursor.at = start
                code, at = cursor.unsigned(), cursor.at
            if code:
                if code not in plans:
                    tag, has_children, fields, (size, *steps) = unit.shape(code)
                    assert isinstance(size, int)
                    wanted = not having or not fields.keys().isdisjoint(having)
                    plans[code] = wanted and (not tags or tag in tags), has_children, size, steps
                wanted, has_children, size, steps = plans[code]
                if wanted and 0 < depth <= deepest:
                    yield depth, Entry(unit, start)
                at += size
                for step in steps:
                    if isinstance(step, int):
                        at += step
                    else:
                        cursor.at = at
                        step(cursor)
                        at = cursor.at
                depth += has_children
            else:
                depth -= 1
            if depth <= 0:
                return

    def children(self) -> Iterator[Entry]:
        return (entry for _, entry in self.descendants(deepest=1))


@lru_cache(maxsize=1 << 14)
def _shape(abbreviation: bytes, *sizes: int) -> Shape:
    """Units have most of theirs in common."""
    cursor = Cursor(abbreviation, 0, "little")
    shape = Shape(cursor.unsigned(), bool(cursor.number(1)), {}, [0])
    while (name := cursor.unsigned()) | (form := cursor.unsigned()):
        storage, meaning = _form(form, *sizes)
        shape.fields[name] = storage, meaning, cursor.signed() if form == IMPLICIT_CONSTANT else 1
        if isinstance(storage, int) and isinstance(shape.steps[-1], int):
            shape.steps[-1] += storage
        else:
            shape.steps.append(storage)
    return shape


@lru_cache(maxsize=1 << 10)
def _form(form: int, address_size: int, offset_size: int) -> tuple[Storage, str]:
    storage, meaning = FORMS[form]
    ways = {**_READERS, "address": address_size, "offset": offset_size}
    return ways[storage] if isinstance(storage, str) else storage, meaning


def read(cursor: Cursor, storage: Storage) -> Any:
    return cursor.number(storage) if isinstance(storage, int) else storage(cursor)
