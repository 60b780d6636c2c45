"""Follows a CO-RE access string to a field, in the object's types and then in the target's."""

from collections.abc import Sequence
from typing import NamedTuple

from emu.errors import InputError
from emu.loaders.btf.reader import Btf
from emu.loaders.btf.types import COMPOSITES, Kind, Member
from emu.loaders.core.match import Matcher


class Access(NamedTuple):
    """`root[first].a.b[2]`. A step is a named member or an array index."""

    first: int
    steps: Sequence[Member | int]
    field: Member  # where it ends, with its offset from the root pointer

    def __str__(self) -> str:
        return "".join(f"[{s}]" if isinstance(s, int) else f".{s.name}" for s in self.steps)


def parse_access(btf: Btf, root_id: int, indexes: Sequence[int]) -> Access:
    """The first index counts whole roots; each later one picks a member or an element."""
    steps: list[Member | int] = []
    field = _element(btf, 0, root_id, indexes[0])
    for index in indexes[1:]:
        outer = btf.resolve(field.type_id)
        if outer.kind in COMPOSITES and index < len(outer.members):
            member = btf.normalise(outer.members[index])
            field = member._replace(bit_offset=field.bit_offset + member.bit_offset)
            if member.name:
                steps.append(member)
        elif outer.kind is Kind.ARRAY:
            field = _element(btf, field.bit_offset, outer.target, index)
            steps.append(index)
        else:
            raise InputError(f"a CO-RE relocation names no field of {btf.type_name(root_id)}")
    return Access(indexes[0], steps, field)


def follow_access(access: Access, target: Btf, root_id: int, matcher: Matcher) -> Member | None:
    """The same field under a type of the target, if it has one."""
    field = _element(target, 0, root_id, access.first)
    for step in access.steps:
        outer = target.resolve(field.type_id)
        if isinstance(step, int):
            if outer.kind is not Kind.ARRAY or step >= outer.length > 0:
                return None
            field = _element(target, field.bit_offset, outer.target, step)
        else:
            member = target.member(outer.id, step.name)
            if member is None or not matcher.field_fits(step.type_id, member.type_id):
                return None
            field = member._replace(bit_offset=field.bit_offset + member.bit_offset)
    return field


def load_window(btf: Btf, field: Member) -> tuple[int, int] | None:
    """The offset and size of the load that reads a field; None if no one load can."""
    size = btf.size_of(field.type_id)
    if not field.bit_size:
        return field.offset, size
    while 0 < size <= 8:
        offset = field.offset // size * size
        if field.bit_offset + field.bit_size <= (offset + size) * 8:
            return offset, size
        size *= 2
    return None


def _element(btf: Btf, bit_offset: int, type_id: int, index: int) -> Member:
    return Member("", type_id, bit_offset + index * btf.size_of(type_id) * 8)
