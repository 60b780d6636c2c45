"""The fields of a value that belong to the kernel: locks, timers and kernel pointers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from emu.errors import InputError

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf

MAX_OPAQUE_FIELDS = 11  # as in Linux

SPIN_LOCK, TIMER, KPTR = "bpf_spin_lock", "bpf_timer", "kptr"
WORK, TASK_WORK = "bpf_wq", "bpf_task_work"
LIST, TREE, REFCOUNT = "bpf_list_head", "bpf_rb_root", "bpf_refcount"
DEFERRED = (TIMER, WORK, TASK_WORK)  # these hold a callback for later
OWNERS = (KPTR, LIST, TREE)  # these may hold allocated objects
_STRUCTS = (SPIN_LOCK, "bpf_res_spin_lock", *DEFERRED, LIST, TREE, REFCOUNT)
_POINTER_TAGS = (KPTR, "kptr_ref", "kptr_untrusted", "percpu_kptr")


class OpaqueField(NamedTuple):
    kind: str
    start: int
    end: int


def opaque_fields(btf: Btf | None, type_id: int) -> list[OpaqueField]:
    """Those of a map's value or an object, which have none unless they are structs."""
    return fields_within(btf, type_id) if btf and type_id and btf.members(type_id) else []


def fields_within(btf: Btf, type_id: int) -> list[OpaqueField]:
    if btf.ids_by_name.keys().isdisjoint((*_STRUCTS, *_POINTER_TAGS)):
        return []
    size = btf.size_of(type_id)
    return [field for field in _Finder(btf).within(type_id, 0) if field.start < field.end <= size]


class _Finder:
    def __init__(self, btf: Btf) -> None:
        self._btf = btf
        self._found: dict[int, list[OpaqueField]] = {}

    def within(self, type_id: int, depth: int) -> list[OpaqueField]:
        from emu.loaders.btf.reader import check_nesting

        if type_id not in self._found:
            check_nesting(depth)
            fields = []
            for field in self._search(type_id, depth):
                fields.append(field)
                if len(fields) > MAX_OPAQUE_FIELDS:
                    raise InputError(
                        f"a map's value has more than {MAX_OPAQUE_FIELDS} locks, timers and kptrs"
                    )
            self._found[type_id] = fields
        return self._found[type_id]

    def _search(self, type_id: int, depth: int) -> Iterator[OpaqueField]:
        btf = self._btf
        of = btf.resolve(type_id)
        if of.name in _STRUCTS:
            yield OpaqueField(of.name, 0, of.size)
        elif btf.pointee(type_id):
            if any(alias.name in _POINTER_TAGS for alias in btf.aliases(of.target)):
                yield OpaqueField(KPTR, 0, 8)
        elif of.length:
            inner, stride = self.within(of.target, depth + 1), btf.size_of(of.target)
            for index in range(of.length if inner else 0):
                yield from _moved(inner, index * stride)
        else:
            for member in btf.members(type_id):
                yield from _moved(self.within(member.type_id, depth + 1), member.offset)


def _moved(fields: list[OpaqueField], by: int) -> Iterator[OpaqueField]:
    return (OpaqueField(kind, start + by, end + by) for kind, start, end in fields)
