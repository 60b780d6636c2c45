"""A machine's maps, by name and by the handle that programs hold."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from emu.ebpf.maps import kinds
from emu.ebpf.maps.base import ANY, KeyedMap, Map, key_at
from emu.ebpf.maps.opaque import TIMER
from emu.ebpf.maps.references import MapOfMaps, ProgramArray, id_of
from emu.errors import Fault, InputError
from emu.instrument.journal import Step
from emu.loaders.bpf.specs import MapSpec, Referent

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine
    from emu.ebpf.maps.events import EventLog

SomeMap = TypeVar("SomeMap", bound=Map)


class MapTable:
    def __init__(self, machine: BpfMachine) -> None:
        self._machine = machine
        self.by_handle: dict[int, Map] = {}
        self.by_name: dict[str, Map] = {}  # with the inner maps that the user has made
        self.for_lookup = _Permitted(self, "lookup")
        self.for_update = _Permitted(self, "update")
        self.for_delete = _Permitted(self, "delete")
        self.is_shown = False
        self.has_timers = False
        machine.map_table = self  # a map of maps asks it about its first entries
        self.declared = [self.create(spec) for spec in machine.program.source.maps]
        for map_ in self.declared:
            self._fill(map_)

    def create(self, declared: MapSpec) -> Map:
        spec, kind = kinds.completed(declared), kinds.kind_of(declared)
        kinds.check(spec)
        if spec.inner:
            kinds.check(kinds.completed(spec.inner))
        if spec.max_entries and not declared.max_entries and kind.name != "perf_event_array":
            self._machine.note(f"map {spec.name} declares no size; used {spec.max_entries:,}")
        module, _, class_name = (kind.model or "base.Map").partition(".")
        make: type[Map] = getattr(import_module(f"emu.ebpf.maps.{module}"), class_name)
        handle = self._machine.memory.allocate(f"map {spec.name} itself", 0).first
        self.by_handle[handle] = self.by_name[spec.name] = map_ = make(self._machine, spec, handle)
        if isinstance(map_, KeyedMap) and any(field.kind == TIMER for field in map_.opaque):
            self.has_timers = True
        return map_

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

    def due_callbacks(self) -> Iterable[tuple[int, tuple[int, ...]]]:
        """The pc and arguments of each timer callback to run before the invocation's program."""
        if not self.has_timers:
            return ()
        from emu.ebpf.maps.timers import Timers

        return self._machine.part(Timers).due()

    @cached_property
    def event_log(self) -> EventLog:
        from emu.ebpf.maps.events import EventLog

        return EventLog(self._machine)

    def perform(self, step: Step) -> Any:
        from emu.ebpf.maps.steps import perform

        return perform(self, step)

    def summary(self) -> dict[str, Any]:
        summary = self.event_log.summary() if "event_log" in vars(self) else {}
        return summary | self._machine.maps.shown() if self.is_shown else summary

    def _fill(self, map_: Map) -> None:
        """With the programs or maps that its definition names."""
        for index, reference in map_.spec.initial:
            inner = self.by_name.get(reference.name) if reference.referent is Referent.MAP else None
            value = key_at(id_of(inner) if inner else reference.offset)
            if (
                isinstance(map_, ProgramArray | MapOfMaps)
                and map_.key_size == 4
                and not map_.update(key_at(index), value, ANY)
            ):
                continue
            why = inner and isinstance(map_, MapOfMaps) and map_.mismatch(inner)
            raise InputError(
                f"map {map_.name} cannot hold {reference.name} at index {index}: "
                f"{why or 'it has no such slot'}"
            )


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
