"""Lookups, updates and deletes."""

from emu.ebpf.helpers.registry import helper
from emu.ebpf.maps.base import DELETE, LOOKUP, UPDATE
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.memory import Memory
from emu.jit import compiled


@helper("bpf_map_lookup_elem")
@compiled
def lookup(maps: MapTable, memory: Memory, handle: int, key: int) -> int:
    map_ = maps.keyed(handle, LOOKUP)
    return map_.lookup(memory.view(key, map_.key_size))


@helper("bpf_map_update_elem")
@compiled
def update(maps: MapTable, memory: Memory, handle: int, key: int, value: int, flags: int) -> int:
    map_ = maps.keyed(handle, UPDATE)
    return map_.update_from(memory.view(key, map_.key_size), value, flags)


@helper("bpf_map_delete_elem")
@compiled
def delete(maps: MapTable, memory: Memory, handle: int, key: int) -> int:
    map_ = maps.keyed(handle, DELETE)
    return map_.delete(memory.view(key, map_.key_size))
