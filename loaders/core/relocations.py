"""CO-RE: fits an object's field offsets, type facts and enumerators to a target, as libbpf does."""

import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from emu.errors import InputError
from emu.loaders.btf.reader import MAX_BTF_NESTING, Btf, check_nesting
from emu.loaders.btf.types import Kind, Member, Type
from emu.loaders.core.fields import Access, follow_access, load_window, parse_access
from emu.loaders.core.match import Matcher, essential_name, same_kind


class Fact(IntEnum):
    """What a relocation asks. The numbers are those of Linux's `enum bpf_core_relo_kind`."""

    FIELD_OFFSET = 0
    FIELD_SIZE = 1
    FIELD_EXISTS = 2
    FIELD_SIGNED = 3
    FIELD_LEFT_SHIFT = 4
    FIELD_RIGHT_SHIFT = 5
    TYPE_ID_LOCAL = 6
    TYPE_ID_TARGET = 7
    TYPE_EXISTS = 8
    TYPE_SIZE = 9
    ENUMERATOR_EXISTS = 10
    ENUMERATOR_VALUE = 11
    TYPE_MATCHES = 12


_OF_TYPES = (Fact.TYPE_ID_TARGET, Fact.TYPE_EXISTS, Fact.TYPE_SIZE, Fact.TYPE_MATCHES)
_OF_ENUMERATORS = (Fact.ENUMERATOR_EXISTS, Fact.ENUMERATOR_VALUE)
_ZERO_IF_ABSENT = (*_OF_TYPES, Fact.FIELD_EXISTS, Fact.ENUMERATOR_EXISTS)

_WIDE_LOAD = 0x18
_MEMORY_CLASSES, _ALU_CLASSES = (1, 2, 3), (4, 7)
_REGISTER_SOURCE = 0x08
_SIZE_MASK = 0x18
_SIZE_BITS = {4: 0x00, 2: 0x08, 1: 0x10, 8: 0x18}


class CoreRelocation(NamedTuple):
    pc: int
    type_id: int
    access: str  # indexes, such as "0:2:1"
    kind: int  # a Fact


class Resize(NamedTuple):
    """A field has another size in the target, which matters to a direct load or store of it."""

    old: int
    new: int
    problem: str | None  # why such an instruction cannot simply be widened or narrowed


class Patch(NamedTuple):
    value: int | None = None  # None leaves the instruction as it was compiled
    resize: Resize | None = None
    unresolved: str | None = None  # why the instruction must fault if it runs


class Unresolved(InputError):
    """An instruction cannot be fitted to the target. That is an error only if it runs."""


def resolve(
    relocations: Iterable[CoreRelocation], local: Btf, target: Btf | None
) -> dict[int, Patch]:
    """The patch for each relocation, by pc. With no target, the object's own types serve."""
    resolver = _Resolver(local, local if target is None else target, own=target is None)
    known: dict[tuple[int, str, int], Patch] = {}
    patches = {}
    for pc, type_id, access, kind in relocations:
        if (question := (type_id, access, kind)) not in known:
            known[question] = resolver.patch(*question)
        patches[pc] = known[question]
    return patches


def apply_patch(raw: bytes, patch: Patch) -> bytes:
    """One little-endian instruction with its patch in place. Raises Unresolved if it has none."""
    if patch.unresolved:
        raise Unresolved(patch.unresolved)
    if patch.value is None:
        return raw
    opcode, value = raw[0], patch.value
    low, high = (struct.pack("<I", value >> shift & 0xFFFFFFFF) for shift in (0, 32))
    if opcode == _WIDE_LOAD and len(raw) >= 16:
        return raw[:4] + low + raw[8:12] + high + raw[16:]
    if opcode & 7 in _ALU_CLASSES and not opcode & _REGISTER_SOURCE:
        return raw[:4] + low + raw[8:]
    if opcode & 7 not in _MEMORY_CLASSES:
        raise Unresolved("a CO-RE relocation is on an instruction that cannot take one")
    if not 0 <= value < 1 << 15:
        raise Unresolved(f"CO-RE: offset {value} is too large for a load or store")
    if patch.resize:
        old, new, problem = patch.resize
        if problem or new not in _SIZE_BITS or _SIZE_BITS.get(old) != opcode & _SIZE_MASK:
            raise Unresolved(problem or f"CO-RE: this access cannot go from {old} to {new} bytes")
        opcode = opcode & ~_SIZE_MASK | _SIZE_BITS[new]
    return struct.pack("<BBh", opcode, raw[1], value) + raw[4:]


class _Resolver:
    def __init__(self, local: Btf, target: Btf, *, own: bool) -> None:
        self.local, self.target, self.own = local, target, own
        self.matcher = Matcher(local, target)

    def patch(self, type_id: int, access: str, kind: int) -> Patch:
        if not re.fullmatch(rf"[0-9]{{1,10}}(?::[0-9]{{1,10}}){{0,{MAX_BTF_NESTING}}}", access):
            raise InputError(f"a CO-RE relocation has the malformed access string {access!r:.60}")
        if kind > max(Fact):
            return Patch(unresolved=f"CO-RE relocations of kind {kind} are not supported")
        fact, root = Fact(kind), self.local[type_id]
        if fact is Fact.TYPE_ID_LOCAL:
            return Patch(type_id)
        indexes = [int(index) for index in access.split(":")]
        subject = self.local.type_name(type_id)
        candidates = self._candidates(root)
        if fact in _OF_TYPES:
            answers = [self._type_fact(fact, root, each) for each in candidates]
        elif fact in _OF_ENUMERATORS:
            name = self._enumerator_name(root, indexes[0])
            answers = [self._enumerator_fact(fact, root, name, each) for each in candidates]
            subject = f"{name} in {subject}"
        else:
            path = parse_access(self.local, type_id, indexes)
            subject += str(path)
            answers = [self._field_fact(fact, root, path, each, subject) for each in candidates]
        found = [answer for answer in answers if answer is not None]
        if not found:
            absent = Patch(unresolved=f"CO-RE: the target BTF has no {subject}")
            return Patch(0) if fact in _ZERO_IF_ABSENT else absent
        if not self.own and len({answer.value for answer in found}) > 1:
            return Patch(unresolved=f"CO-RE: the target BTF has more than one {subject}")
        return found[0]

    def _candidates(self, root: Type) -> Sequence[Type]:
        """The target's types that `root` may stand for.

        Among the object's own, a flavour defers to the plain type, so that all accesses agree on
        one layout; what the plain type lacks stays as it was compiled.
        """
        name = essential_name(root.name)
        if self.own:
            plain = self.local.find(name, root.kind) if name != root.name else None
            return [plain, root] if plain else [root]
        ids = [*self.target.ids_by_name.get(name, ()), *self._flavours.get(name, ())]
        return [self.target[each] for each in ids if same_kind(root, self.target[each])]

    @cached_property
    def _flavours(self) -> Mapping[str, Sequence[int]]:
        found: dict[str, list[int]] = {}
        for name, ids in self.target.ids_by_name.items():
            if "___" in name and essential_name(name) != name:
                found.setdefault(essential_name(name), []).extend(ids)
        return found

    def _type_fact(self, fact: Fact, root: Type, candidate: Type) -> Patch | None:
        fits = self.matcher.matches if fact is Fact.TYPE_MATCHES else self.matcher.compatible
        if candidate is not root and not fits(root.id, candidate.id):
            return None
        if fact is Fact.TYPE_SIZE:
            return Patch(self.target.size_of(candidate.id))
        return Patch(candidate.id if fact is Fact.TYPE_ID_TARGET else 1)

    def _enumerator_name(self, root: Type, index: int) -> str:
        enumerators = self.local.resolve(root.id).enumerators
        if index >= len(enumerators):
            raise InputError(f"a CO-RE relocation names no enumerator of BTF type {root.id}")
        return essential_name(enumerators[index][0])

    def _enumerator_fact(self, fact: Fact, root: Type, name: str, candidate: Type) -> Patch | None:
        if candidate is root:
            return Patch(1 if fact is Fact.ENUMERATOR_EXISTS else None)
        enum = self.target.resolve(candidate.id)
        for other, value in enum.enumerators:
            if essential_name(other) == name:
                if enum.kind is Kind.ENUM and value >= 1 << 31:  # libbpf extends its sign
                    value -= 1 << 32
                return Patch(1 if fact is Fact.ENUMERATOR_EXISTS else value)
        return None

    def _field_fact(
        self, fact: Fact, root: Type, path: Access, candidate: Type, subject: str
    ) -> Patch | None:
        field: Member | None = path.field
        if candidate is not root:
            field = follow_access(path, self.target, candidate.id, self.matcher)
        elif fact is Fact.FIELD_OFFSET and not path.field.bit_size:
            return Patch()  # it is right already, and GCC 12 may have marked another instruction
        if field is None:
            return None
        if fact is Fact.FIELD_EXISTS:
            return Patch(1)
        window = load_window(self.target, field)
        if window is None:
            return Patch(unresolved=f"CO-RE: no single load can read the bitfield {subject}")
        offset, size = window
        start, width = field.bit_offset - offset * 8, field.bit_size or size * 8
        match fact:
            case Fact.FIELD_OFFSET:
                return Patch(offset, self._resize(path.field, field, subject))
            case Fact.FIELD_SIZE:
                return Patch(size)
            case Fact.FIELD_SIGNED:
                return Patch(int(self.target.resolve(field.type_id).signed))
            case Fact.FIELD_LEFT_SHIFT:
                little = self.local.little_endian
                return Patch(64 - start - width if little else 64 - size * 8 + start)
        return Patch(64 - width)

    def _resize(self, ours: Member, theirs: Member, subject: str) -> Resize | None:
        old_type, new_type = _loaded_type(self.local, ours), _loaded_type(self.target, theirs)
        old = 0 if ours.bit_size else self.local.size_of(old_type.id)
        new = 0 if theirs.bit_size else self.target.size_of(new_type.id)
        if old == new:
            return None
        if not (old and new):
            return Resize(old, new, f"CO-RE: {subject} is a bitfield on only one side")
        if all(
            each.kind in (Kind.PTR, Kind.INT) and not each.signed for each in (old_type, new_type)
        ):
            return Resize(old, new, None)
        problem = f"CO-RE: {subject} has {new} bytes in the target, not {old}, and is not unsigned"
        return Resize(old, new, problem)


def _loaded_type(btf: Btf, field: Member) -> Type:
    """A load from an array reads one element."""
    of, depth = btf.resolve(field.type_id), 0
    while of.kind is Kind.ARRAY:
        check_nesting(depth := depth + 1)
        of = btf.resolve(of.target)
    return of
