"""A kernel's maps, by name and by the handle that programs hold."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING, TypeVar

from emu.ebpf.maps import kinds
from emu.ebpf.maps.base import Definition, Handles, KeyedMap, Map
from emu.ebpf.maps.opaque import TIMER
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.output import Output
from emu.ebpf.runtime.parts import Parts
from emu.errors import Fault
from emu.loaders.bpf.specs import MapSpec

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf


SomeMap = TypeVar("SomeMap", bound=Map)


class MapTable:
    def __init__(self, parts: Parts, memory: Memory, output: Output, handles: Handles) -> None:
        self._make, self._memory, self._output = parts.make, memory, output
        self.by_handle = handles
        self.by_name: dict[str, Map] = {}
        self.declared: list[Map] = []  # all but the inner maps that the user has made
        self.for_lookup = _Permitted(self, "lookup")
        self.for_update = _Permitted(self, "update")
        self.for_delete = _Permitted(self, "delete")
        self.is_shown = self.has_timers = False

    def create(
        self,
        given: MapSpec,
        btf: Btf | None = None,
        origin: Code | None = None,
        *,
        is_declared: bool = True,
    ) -> Map:
        """A new, empty map. A name that is taken gets a number."""
        spec, kind = kinds.completed(given), kinds.kind_of(given)
        spec, template = spec._replace(name=self.free_name(spec.name)), None
        kinds.check(spec)
        if spec.inner:
            template = Definition(kinds.completed(spec.inner), kinds.kind_of(spec.inner))
            kinds.check(template.spec)
        if spec.max_entries and not given.max_entries and kind.name != "perf_event_array":
            self._output.note(f"map {spec.name} declares no size; used {spec.max_entries:,}")
        handle = self._memory.allocate(f"map {spec.name} itself", 0).first
        map_ = self._make(kind.model or Map, Definition(spec, kind, handle, btf, origin, template))
        self.by_handle[handle] = self.by_name[spec.name] = map_
        self.declared += [map_] * is_declared
        if isinstance(map_, KeyedMap) and any(field.kind == TIMER for field in map_.opaque):
            self.has_timers = True
        return map_

    def free_name(self, stem: str) -> str:
        names = (f"{stem}#{n}" if n > 1 else stem for n in count(1))
        return next(name for name in names if name not in self.by_name)

    def at(self, handle: int, kind: type[SomeMap] | tuple[type[SomeMap], ...]) -> SomeMap:
        """The map that a helper was passed."""
        map_ = self.by_handle.get(handle)
        if isinstance(map_, kind):
            return map_
        raise self.misuse(handle)

    def misuse(self, handle: int) -> Fault:
        """For a helper that cannot take this map."""
        if (map_ := self.by_handle.get(handle)) is None:
            return Fault(f"{handle:#x} is not a map", kind="helper")
        why = "this helper does not take" if map_.kind.model else "has no model"
        return Fault(f"map {map_.name} is of type {map_.kind.name}, which {why}", kind="helper")


class _Permitted(dict[int, KeyedMap]):
    """By handle, the maps on which programs may make one of the general calls."""

    def __init__(self, table: MapTable, call: str) -> None:
        self._table, self._call = table, call

    def __missing__(self, handle: int) -> KeyedMap:
        map_ = self._table.by_handle.get(handle)
        if not isinstance(map_, KeyedMap) or self._call not in map_.kind.calls:
            raise self._table.misuse(handle)
        if self._call != "lookup":
            map_.check_writable()
        self[handle] = map_
        return map_
