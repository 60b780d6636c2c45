"""A kernel's maps, by name and by the handle that programs hold."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING, TypeVar

from emu.ebpf.maps import kinds
from emu.ebpf.maps.base import LOOKUP, Definition, Handles, KeyedMap, Map
from emu.ebpf.maps.opaque import TIMER
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.memory import SPACE_MASK, SPACE_SHIFT, Memory
from emu.ebpf.runtime.output import Output
from emu.ebpf.runtime.parts import Parts
from emu.errors import Fault
from emu.jit import Array, Record, array, compiled, u64
from emu.jit.language.raw import address_of, record_at
from emu.loaders.bpf.specs import MapSpec

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf


SomeMap = TypeVar("SomeMap", bound=Map)


class MapTable(Record):
    _records: Array[u64]  # the address of each map, by the space of its handle

    def __init__(self, parts: Parts, memory: Memory, output: Output, handles: Handles) -> None:
        self._make, self._memory, self._output = parts.make, memory, output
        self.by_handle = handles
        self.by_name: dict[str, Map] = {}
        self.declared: list[Map] = []  # all but the inner maps that the user has made
        self._records = array(u64, SPACE_MASK + 1)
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
        self._records[handle >> SPACE_SHIFT] = address_of(map_)
        self.declared += [map_] * is_declared
        if isinstance(map_, KeyedMap) and any(field.kind == TIMER for field in map_.opaque):
            self.has_timers = True
        return map_

    def free_name(self, stem: str) -> str:
        names = (f"{stem}#{n}" if n > 1 else stem for n in count(1))
        return next(name for name in names if name not in self.by_name)

    @compiled(inline=True)
    def at(self, handle: int, kind: type[SomeMap] | tuple[type[SomeMap], ...]) -> SomeMap:
        """The map that a helper was passed."""
        map_ = record_at(Map, self._records[handle >> SPACE_SHIFT & SPACE_MASK])
        if not isinstance(map_, kind) or map_.handle != handle:
            raise self.misuse(handle)
        return map_

    @compiled(inline=True)
    def keyed(self, handle: int, call: int) -> KeyedMap:
        """For one of the three general helpers, which only maps with keys allow."""
        map_ = record_at(KeyedMap, self._records[handle >> SPACE_SHIFT & SPACE_MASK])
        if map_ is None or map_.handle != handle or not map_.calls & call:
            raise self.misuse(handle)
        if call != LOOKUP:
            map_.check_writable()
        return map_

    def misuse(self, handle: int) -> Fault:
        """For a helper that cannot take this map."""
        if (map_ := self.by_handle.get(handle)) is None:
            return Fault(f"{handle:#x} is not a map", kind="helper")
        why = "this helper does not take" if map_.kind.model else "has no model"
        return Fault(f"map {map_.name} is of type {map_.kind.name}, which {why}", kind="helper")
