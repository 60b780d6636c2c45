"""Finding the kernel's types and their fields, as the program's relocations find them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from emu.ebpf.model.registers import architecture_of
from emu.ebpf.runtime.programs import Programs
from emu.errors import InputError, UsageError, unknown_name
from emu.loaders.btf import values as btf_values
from emu.loaders.btf.reader import MAX_BTF_NESTING, Btf
from emu.loaders.btf.types import COMPOSITES, ENUMS, Kind, Type
from emu.loaders.core.match import essential_name

_KEYWORDS = {"struct": (Kind.STRUCT,), "union": (Kind.UNION,), "enum": ENUMS}
_NAMED_KINDS = (*COMPOSITES, Kind.TYPEDEF, Kind.INT, Kind.FLOAT, *ENUMS)


class Typed(NamedTuple):
    """A type, with the table that it is in."""

    btf: Btf
    id: int

    @property
    def resolved(self) -> Type:
        return self.btf.resolve(self.id)

    @property
    def size(self) -> int:
        return self.btf.size_of(self.id)

    @property
    def name(self) -> str:
        return essential_name(self.resolved.name)

    @property
    def target(self) -> Typed:
        """What it points to. A struct may be only declared there, yet defined elsewhere."""
        target = self.btf.resolve(self.resolved.target)
        defined = self.btf.find(target.name, *COMPOSITES) if target.kind is Kind.FWD else None
        return Typed(self.btf, defined.id if defined else self.resolved.target)


class Place(NamedTuple):
    """A field or an element of `owner`."""

    owner: Typed
    type: Typed
    offset: int
    is_bitfield: bool


class Types:
    """`kernel` is what CO-RE relocates against, and `own` the object's; they may be the same."""

    is_constant = True

    def __init__(self, programs: Programs) -> None:
        self.kernel, self.own = programs.kernel_btf, programs.own_btf
        self.architecture = architecture_of(self.own, self.kernel)
        # A session asks the same for each of its runs.
        self.place, self.has_path = lru_cache(1024)(self._place), lru_cache(1024)(self._has_path)

    def find(self, name: str) -> Typed | None:
        """By a name such as `struct file`, `file` or `u32`."""
        keyword, _, rest = name.strip().partition(" ")
        kinds, name = (_KEYWORDS[keyword], rest) if keyword in _KEYWORDS else (_NAMED_KINDS, name)
        for btf in filter(None, (self.kernel, self.own)):
            if found := btf.find(name.strip(), *kinds):
                return Typed(btf, found.id)
        return next(iter(self._flavours.get(name.strip(), ())), None)

    def named(self, name: str) -> Typed:
        if found := self.find(name):
            return found
        known = (each.name for each in self.own.of_kind(*COMPOSITES)) if self.own else ()
        message = unknown_name("type", name.split(" ")[-1], filter(None, known))
        raise UsageError(f"{message} (an object has only the types that it uses; --btf adds more)")

    def in_kernel(self, of: Typed) -> Typed:
        """The kernel's layout of one of the object's structs, if it has one."""
        is_struct = of.resolved.kind in (Kind.STRUCT, Kind.FWD) and of.name
        return (self.find(f"struct {of.name}") if is_struct else None) or of

    def parameters(self, name: str, *kinds: Kind) -> list[tuple[str, Typed]] | None:
        """Those of a kernel function, or of a typedef of a pointer to one."""
        btf = self.kernel
        if btf is None or btf is self.own or not (found := btf.find(name, *kinds)):
            return None
        return [(each.name, Typed(btf, each.type_id)) for each in btf.parameters(found.id)]

    def _place(self, of: Typed, step: str) -> Place:
        """Against the object's own types, a field that only a flavour has lies where that says."""
        owners = [of, *self._flavours.get(of.name, ())] if of.btf is self.kernel else [of]
        has_it = (each for each in owners if each.btf is of.btf and of.btf.member(each.id, step))
        owner = next(has_it, of)
        at = btf_values.locate(of.btf, owner.id, step)
        return Place(owner, Typed(of.btf, at.type_id), at.bit_offset // 8, bool(at.bit_size))

    def _has_path(self, of: Typed, path: str) -> bool:
        try:
            for step in steps_of(path):
                of = self.place(of.target if of.resolved.kind is Kind.PTR else of, step).type
        except InputError:
            return False
        return True

    def room_for(self, of: Typed) -> int:
        return max(each.size for each in (of, *self._flavours.get(of.name, ())))

    @cached_property
    def _flavours(self) -> Mapping[str, Sequence[Typed]]:
        found: dict[str, list[Typed]] = {}
        if btf := self.own:
            for each in btf.of_kind(*COMPOSITES):
                if (plain := essential_name(each.name)) != each.name:
                    found.setdefault(plain, []).append(Typed(btf, each.id))
        return found


def steps_of(path: object) -> list[str]:
    """The names and indexes in `mm->exe_file.f_flags` or `args[1]`."""
    if (text := str(path)).isidentifier() or text.isdigit():
        return [text]
    steps = [step.strip() for step in re.split(r"\.|->|\[|\]", text) if step.strip()]
    if not 0 < len(steps) <= MAX_BTF_NESTING:
        raise UsageError(f"{path!r:.80} is not a field such as name, outer.inner or array[1]")
    return steps


def nested(fields: Mapping[Any, Any]) -> dict[str, Any]:
    """`{"a.b": 1, "a.c": 2}` as `{"a": {"b": 1}, ...}`: each first step once, with the rest."""
    tree: dict[str, Any] = {}
    for path, value in fields.items():
        first, *rest = steps_of(path)
        value = {".".join(rest): value} if rest else value
        if first not in tree:
            tree[first] = dict(value) if isinstance(value, Mapping) else value
        elif isinstance(tree[first], dict) and isinstance(value, Mapping):
            tree[first].update(value)
        else:
            raise UsageError(f"{first} is given twice, or both as a whole and by its parts")
    return tree
