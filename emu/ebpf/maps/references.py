"""Maps that hold programs or other maps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.errno import EINVAL
from emu.ebpf.maps.base import Map, index_of
from emu.ebpf.maps.kinds import INNER_MAP, completed, kind_of
from emu.ebpf.maps.slots import Slots
from emu.ebpf.memory import SPACE_SHIFT
from emu.loaders.bpf.specs import MapSpec

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


class ProgramArray(Slots):
    """A value is the program's pc."""

    def __init__(self, machine: BpfMachine, spec: MapSpec, handle: int) -> None:
        super().__init__(machine, spec, handle)
        self.pcs: dict[int, int] = {}

    def update(self, key: bytes, value: bytes, flags: int) -> int:
        if index_of(value) not in self.machine.routines:
            return -EINVAL
        if not (refusal := super().update(key, value, flags)):
            self.pcs[index_of(key)] = index_of(value)
        return refusal

    def delete(self, key: bytes) -> int:
        self.pcs.pop(index_of(key), None)
        return super().delete(key)


class MapOfMaps(Slots):
    """A value is the inner map's id, and a program's lookup gives its handle."""

    def lookup(self, key: bytes) -> int:
        return index_of(self.value(key) or b"") << SPACE_SHIFT

    def update(self, key: bytes, value: bytes, flags: int) -> int:
        inner = self.machine.map_table.by_handle.get(index_of(value) << SPACE_SHIFT)
        if inner is None or self.mismatch(inner):
            return -EINVAL
        return super().update(key, value, flags)

    def mismatch(self, inner: Map) -> str | None:
        """Why Linux would not let this map hold that one."""
        if isinstance(inner, MapOfMaps | ProgramArray):
            return f"a {inner.kind.name} cannot be an inner map"
        if self.spec.inner is None:
            return None
        template = completed(self.spec.inner)
        if template.type != inner.spec.type:
            return f"{inner.name} is of type {inner.kind.name}, not {kind_of(template).name}"
        fields = ["key_size", "value_size", "flags"]
        if inner.kind.model == "array.Array" and not template.flags & INNER_MAP:
            fields.append("max_entries")
        for field in fields:
            if (found := getattr(inner.spec, field)) != (wanted := getattr(template, field)):
                return f"{inner.name} has {field} {found}, not {wanted}"
        return None


def id_of(map_: Map) -> int:
    return map_.handle >> SPACE_SHIFT
