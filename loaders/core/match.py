"""CO-RE's three notions of sameness: for fields, for compatible types and for matching types."""

import re
from collections.abc import Callable, Iterable

from emu.loaders.btf.reader import Btf, check_nesting
from emu.loaders.btf.types import COMPOSITES, ENUMS, Kind, Type


def essential_name(name: str) -> str:
    """Without its flavour: `task_struct___old` stands for `task_struct`."""
    flavoured = re.match(r"(.*[^_])___[^_]", name)
    return flavoured[1] if flavoured else name


def same_kind(ours: Type, theirs: Type) -> bool:
    return ours.kind is theirs.kind or (ours.kind in ENUMS and theirs.kind in ENUMS)


def _same_name(ours: str, theirs: str) -> bool:
    return essential_name(ours) == essential_name(theirs)


class Matcher:
    """Compares a type of the object with a type of the target."""

    def __init__(self, local: Btf, target: Btf) -> None:
        self._local, self._target = local, target
        self._verdicts: dict[tuple[object, ...], bool] = {}

    def field_fits(self, ours_id: int, theirs_id: int, depth: int = 0) -> bool:
        """Whether one field can stand for the other. Sizes may differ."""
        check_nesting(depth)
        ours, theirs = self._local.resolve(ours_id), self._target.resolve(theirs_id)
        if ours.kind in COMPOSITES and theirs.kind in COMPOSITES:
            return True
        if not same_kind(ours, theirs):
            return False
        if ours.kind in (*ENUMS, Kind.FWD):
            return not ours.name or not theirs.name or _same_name(ours.name, theirs.name)
        if ours.kind is Kind.ARRAY:
            return self.field_fits(ours.target, theirs.target, depth + 1)
        return ours.kind in (Kind.INT, Kind.PTR, Kind.FLOAT) and not (
            ours.bit_offset or theirs.bit_offset
        )

    def compatible(self, ours_id: int, theirs_id: int, depth: int = 0) -> bool:
        """Whether the types have one shape, whatever their names, sizes and members."""
        return self._compare(self._compatible, ours_id, theirs_id, False, depth)

    def matches(
        self, ours_id: int, theirs_id: int, pointed_to: bool = False, depth: int = 0
    ) -> bool:
        """Whether the target has all that our type has, with the same names and sizes."""
        return self._compare(self._matches, ours_id, theirs_id, pointed_to, depth)

    def _compare(
        self,
        rule: Callable[[Type, Type, bool, int], bool],
        ours_id: int,
        theirs_id: int,
        pointed_to: bool,
        depth: int,
    ) -> bool:
        key = rule, ours_id, theirs_id, pointed_to
        if key not in self._verdicts:
            check_nesting(depth)
            ours, theirs = self._local.resolve(ours_id), self._target.resolve(theirs_id)
            self._verdicts[key] = rule(ours, theirs, pointed_to, depth + 1)
        return self._verdicts[key]

    def _compatible(self, ours: Type, theirs: Type, _: bool, depth: int) -> bool:
        if not same_kind(ours, theirs):
            return False
        if ours.kind is Kind.FUNC_PROTO and len(ours.members) != len(theirs.members):
            return False
        if ours.kind in (Kind.PTR, Kind.ARRAY, Kind.FUNC_PROTO):
            return all(self.compatible(*pair, depth) for pair in _parts(ours, theirs))
        return not (ours.bit_offset or theirs.bit_offset)

    def _matches(self, ours: Type, theirs: Type, pointed_to: bool, depth: int) -> bool:
        if not _same_name(ours.name, theirs.name):
            return False
        declared = (*COMPOSITES, Kind.FWD)
        if pointed_to and ours.kind in declared:
            return theirs.kind in declared and _is_union(ours) == _is_union(theirs)
        if not same_kind(ours, theirs) or ours.is_union != theirs.is_union:
            return False
        if ours.kind in COMPOSITES:
            return self._members_match(ours, theirs, depth)
        if ours.kind in ENUMS:
            names = {essential_name(name) for name, _ in theirs.enumerators}
            return ours.size == theirs.size and all(
                essential_name(name) in names for name, _ in ours.enumerators
            )
        if ours.kind in (Kind.PTR, Kind.ARRAY, Kind.FUNC_PROTO):
            pointed_to |= ours.kind is Kind.PTR
            return (ours.length, len(ours.members)) == (theirs.length, len(theirs.members)) and all(
                self.matches(*pair, pointed_to, depth) for pair in _parts(ours, theirs)
            )
        return (ours.size, ours.signed) == (theirs.size, theirs.signed)

    def _members_match(self, ours: Type, theirs: Type, depth: int) -> bool:
        by_name: dict[str, set[int]] = {}
        for member in theirs.members:
            by_name.setdefault(essential_name(member.name), set()).add(member.type_id)
        return len(ours.members) <= len(theirs.members) and all(
            any(
                self.matches(member.type_id, other, False, depth)
                for other in by_name.get(essential_name(member.name), ())
            )
            for member in ours.members
        )


def _is_union(of: Type) -> bool:
    return of.kind is Kind.UNION or of.is_union


def _parts(ours: Type, theirs: Type) -> Iterable[tuple[int, int]]:
    """The pairs of types within two pointers, arrays or prototypes."""
    yield ours.target, theirs.target
    for mine, other in zip(ours.members, theirs.members, strict=True):
        yield mine.type_id, other.type_id
