"""Creating a map, and the map as clients hold it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

from emu.ebpf.api.steps import Do
from emu.ebpf.maps import kinds
from emu.ebpf.maps.arena import Arena
from emu.ebpf.maps.array import Array
from emu.ebpf.maps.base import Map, index_of
from emu.ebpf.maps.buffers import RingBuffer, UserRingBuffer
from emu.ebpf.maps.flags import MMAPABLE, RDONLY, WRONLY
from emu.ebpf.maps.references import MapOfMaps, ProgramArray
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.errno import E2BIG, EINVAL, ENOMEM
from emu.ebpf.syscall import steps
from emu.ebpf.syscall.client import Client, Refusal, Struct, no_model, object_name, require
from emu.ebpf.syscall.loaded import spec_of
from emu.ebpf.syscall.objects import Held, Objects
from emu.ebpf.syscall.sharing import IncomingRing, OutgoingRing, Shared, SharedArray
from emu.ebpf.syscall.types import HeldTypes, Types
from emu.errors import InputError
from emu.loaders.bpf.specs import MapSpec

_CREATE = Struct(
    "I:type,key_size,value_size,max_entries,flags,inner,numa_node 16s:name "
    "I:ifindex,btf,key_type_id,value_type_id,kernel_type_id Q:extra"
)
_LARGE = 1 << 20


class HeldMap(Held):
    kind = "bpf-map"
    info_layout = Struct(
        "I:type,id,key_size,value_size,max_entries,flags 16s:name I:ifindex,kernel_type_id "
        "Q:netns_dev,netns_ino I:btf_id,key_type_id,value_type_id,kernel_btf_id Q:extra,hash "
        "I:hash_size,padding"
    )
    shared: Shared | None = None
    is_frozen = False

    def __init__(self, map_: Map, name: str, types: HeldTypes | None, do: Do) -> None:
        self.map, self.name, self.types, self._do = map_, name, types, do
        self.members: dict[int, Held] = {}  # by the value that stands for each map or program
        self.program_type: int | None = None  # of those that a program array holds or serves

    def holds(self) -> Iterable[Held]:
        if isinstance(self.map, MapOfMaps | ProgramArray):
            values = {index_of(value) for _, value in self.map.entries()}
            self.members = {value: self.members[value] for value in values}
        return filter(None, (self.types, *self.members.values()))

    def info(self, client: Client, asked: Any) -> dict[str, Any]:
        spec = self.map.spec._asdict()
        numbers = {name: value for name, value in spec.items() if type(value) is int}
        btf_id = self.types.id if self.types else 0
        return {**numbers, "id": self.id, "name": self.name.encode(), "btf_id": btf_id}

    def free(self) -> None:
        super().free()
        self._do(steps.FreeMap(name=self.map.name))


class MapMaker:
    def __init__(
        self,
        client: Client,
        objects: Objects,
        types: Types,
        table: MapTable,
        do: Do,
        is_recorded: bool,
    ) -> None:
        self._client, self._objects, self._types, self._table = client, objects, types, table
        self._do, self._is_recorded = do, is_recorded

    def create(self) -> int:
        given, objects = self._client.arguments(_CREATE), self._objects
        name, access = object_name(given.name), given.flags & (RDONLY | WRONLY)
        spec = spec_of(name, [*given[:5], given.extra, given.key_type_id, given.value_type_id])
        _check(spec, given)
        if spec.max_entries * spec.value_size > _LARGE:
            objects.sweep()
        objects.tidy()
        inner, types = [], None
        if kinds.kind_of(spec).model is MapOfMaps:
            template = objects.at(given.inner, HeldMap).map
            require(not isinstance(template, MapOfMaps | ProgramArray))
            inner = _shape(template.spec)[:6]
        if spec.key_type_id or spec.value_type_id:
            types = objects.at(given.btf, HeldTypes)
            _check_types(spec, types)
        step = steps.CreateMap(
            name=self._table.free_name(name or kinds.kind_of(spec).name),
            shape=_shape(spec._replace(flags=spec.flags & ~access)),
            inner=inner,
            btf=self._types.number_for_step(types),
            cpus=possible_cpus(),
        )
        try:
            held = objects.add(HeldMap(self._do(step), name, types, self._do))
            held.shared = self._share(held)
        except InputError as error:
            raise Refusal(ENOMEM, str(error)) from None
        return objects.open(held, access)

    def _share(self, held: HeldMap) -> Shared | None:
        match map_ := held.map:
            case Array() if map_.flags & MMAPABLE:
                return SharedArray(held.file, map_, self._do, self._is_recorded)
            case RingBuffer():
                return OutgoingRing(held.file, map_, self._do)
            case UserRingBuffer():
                return IncomingRing(held.file, map_, self._do)
        return None


def shared_memory(objects: Objects) -> list[Shared]:
    maps = objects.by_id[HeldMap.kind].values()
    return [each.shared for each in maps if isinstance(each, HeldMap) and each.shared]


@cache
def possible_cpus() -> int:
    """The host's, by which clients size the values of per-CPU maps."""
    with open("/sys/devices/system/cpu/possible") as file:
        return int(file.read().replace(",", "-").rpartition("-")[2]) + 1


def _shape(spec: MapSpec) -> list[int]:
    return [value for value in spec if type(value) is int]


def _check(spec: MapSpec, given: Any) -> None:
    require(spec.type in kinds.KINDS and not given.ifindex)
    kind = kinds.kind_of(spec)
    if kind.model in (None, Arena):
        raise no_model(f"creating a map of type {kind.name}")
    require(kinds.completed(spec) == spec and not given.kernel_type_id)
    if "hash" in kind.name or kind.model is Array:
        require(spec.value_size < 1 << 31 and spec.key_size < 1 << 22, E2BIG)
    try:
        kinds.check(spec)
    except InputError:
        raise Refusal(EINVAL) from None


def _check_types(spec: MapSpec, types: HeldTypes) -> None:
    btf = types.btf
    require(0 < spec.value_type_id < len(btf) and spec.key_type_id < len(btf))
    require(btf.size_of(spec.value_type_id) == spec.value_size)
    require(not spec.key_type_id or btf.size_of(spec.key_type_id) == spec.key_size)
