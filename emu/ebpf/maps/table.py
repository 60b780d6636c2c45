"""A kernel's maps, by name and by the handle that programs hold."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, TypeVar

from emu.ebpf.maps import fields, kinds
from emu.ebpf.maps.arena import Arena
from emu.ebpf.maps.base import LOOKUP, Definition, Handles, KeyedMap, Map
from emu.ebpf.maps.opaque import OWNERS
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.linux import Linux
from emu.ebpf.runtime.memory import SPACE_MASK, SPACE_SHIFT, Memory
from emu.ebpf.runtime.output import Output
from emu.ebpf.runtime.parts import Parts
from emu.ebpf.runtime.programs import LoadedProgram
from emu.errors import Fault, InputError
from emu.jit import Array, Record, array, compiled, u64
from emu.jit.language.raw import address_of, record_at
from emu.loaders.bpf.specs import MapSpec

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf


SomeMap = TypeVar("SomeMap", bound=Map)


class MapTable(Record):
    _records: Array[u64]  # the address of each map, by the space of its handle

    def __init__(
        self, parts: Parts, memory: Memory, output: Output, handles: Handles, linux: Linux
    ) -> None:
        self._parts, self._linux, self._layout = parts, linux, fields.LINUX_LAYOUT
        self._memory, self._output = memory, output
        self.by_handle = handles
        self.by_name: dict[str, Map] = {}
        self.declared: list[Map] = []  # all but the inner maps that the user has made
        self._records = array(u64, SPACE_MASK + 1)
        self.least_struct_bytes = 0  # for maps that are made before their layout is known
        self._prepared: set[tuple[int, int, int]] = set()  # reads of `struct bpf_map`
        self.is_shown = False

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
        size = 0 if self._linux.has_old_rules else fields.size_of(self._layout)
        size = max(size, self.least_struct_bytes)
        handle = self._memory.allocate(f"map {spec.name} itself", size, writable=False).first
        map_ = self._parts.make(
            kind.model or Map, Definition(spec, kind, handle, btf, origin, template)
        )
        self.by_handle[handle] = self.by_name[spec.name] = map_
        self._records[handle >> SPACE_SHIFT] = address_of(map_)
        self.declared += [map_] * is_declared
        fields.fill(self._memory.backing(handle), map_, self._layout)
        if self._linux.guards_map_fields:
            self._memory.guard(handle, partial(self._prepare_read, map_))
        if (
            isinstance(map_, KeyedMap)
            and not self._linux.has_old_rules
            and any(field.kind in OWNERS for field in map_.opaque)
        ):
            from emu.ebpf.maps.heap import Heap

            map_.hold_objects_of(self._parts[Heap])
        return map_

    def free(self, map_: Map) -> None:
        """A declared one, to which no program that can still run refers."""
        self.declared.remove(map_)
        del self.by_handle[map_.handle], self.by_name[map_.name]
        self._records[map_.handle >> SPACE_SHIFT] = 0
        self._memory.release(map_.handle)
        map_.release()

    def show_fields_to(self, program: LoadedProgram, *, is_relocated: bool = False) -> None:
        """Lay `struct bpf_map` out as this program's relocations find it, or have found it."""
        own, relocations = program.btf, program.code.source.core_relocations
        if not (own and (relocations or is_relocated) and fields.layout_in(own)):
            return
        layout = fields.layout_in(self._linux.btf or own) or fields.layout_in(own)
        if self._layout is fields.LINUX_LAYOUT:
            self._layout, self._prepared = layout, set()
            for handle, map_ in self.by_handle.items():
                fields.fill(self._memory.backing(handle), map_, layout)
        elif not {*layout} <= {*self._layout}:
            raise InputError("the objects lay struct bpf_map out in different ways; give --btf")

    def _prepare_read(self, map_: Map, offset: int, size: int) -> None:
        if (read := (map_.handle, offset, size)) not in self._prepared:
            struct = self._memory.backing(map_.handle)
            if fields.prepare_read(struct, map_, self._layout, offset, size):
                self._prepared.add(read)

    def arena_among(self, handles: Iterable[int]) -> Arena | None:
        """A program has one at most."""
        maps = map(self.by_handle.get, () if self._linux.has_old_rules else handles)
        return next((map_ for map_ in maps if isinstance(map_, Arena)), None)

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

    @compiled
    def living(self, handle: int) -> KeyedMap | None:
        """None once it has been freed."""
        is_freed = not self._records[handle >> SPACE_SHIFT & SPACE_MASK]
        return None if is_freed else self.at(handle, KeyedMap)

    def misuse(self, handle: int) -> Fault:
        """For a helper that cannot take this map."""
        if (map_ := self.by_handle.get(handle)) is None:
            return Fault(f"{handle:#x} is not a map", kind="helper")
        why = "this helper does not take" if map_.kind.model else "has no model"
        return Fault(f"map {map_.name} is of type {map_.kind.name}, which {why}", kind="helper")
