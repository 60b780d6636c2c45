"""A machine's maps, by name and by the handle that programs hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from emu.ebpf.maps.array import Array
from emu.ebpf.maps.base import Map
from emu.ebpf.maps.hash import Hash, LpmTrie
from emu.ebpf.maps.references import ProgramArray
from emu.errors import Fault
from emu.instrument.journal import Step
from emu.loaders.bpf_types import MapSpec

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

SomeMap = TypeVar("SomeMap", bound=Map)

_CLASSES: dict[int, type[Map]] = {
    1: Hash,
    2: Array,
    3: ProgramArray,
    5: Hash,
    6: Array,
    11: LpmTrie,
}


class MapTable:
    def __init__(self, machine: BpfMachine) -> None:
        self._machine = machine
        self.by_handle: dict[int, Map] = {}
        self.by_name = {spec.name: self.create(spec) for spec in machine.program.source.maps}

    def create(self, spec: MapSpec) -> Map:
        handle = self._machine.memory.allocate(f"map {spec.name} itself", 0).first
        self.by_handle[handle] = map_ = _CLASSES[spec.type](self._machine, spec, handle)
        return map_

    def at(self, handle: int, kind: type[SomeMap]) -> SomeMap:
        """The map that a helper was passed."""
        map_ = self.by_handle.get(handle)
        if isinstance(map_, kind):
            return map_
        what = f"map {map_.name} is of the wrong type" if map_ else f"{handle:#x} is not a map"
        raise Fault(what, kind="helper")

    def perform(self, step: Step) -> Any:
        return self.by_name[step["name"]].update(step["key"], step["value"], 0)

    def summary(self) -> dict[str, Any]:
        return {}
