"""Lookups, updates and deletes."""

from emu.ebpf.helpers.registry import helper
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.memory import Memory


@helper("bpf_map_lookup_elem")
def lookup(maps: MapTable, memory: Memory, handle: int, key: int) -> int:
    map_ = maps.for_lookup[handle]
    return map_.lookup(memory.read(key, map_.key_size))


@helper("bpf_map_update_elem")
def update(maps: MapTable, memory: Memory, handle: int, key: int, value: int, flags: int) -> int:
    map_ = maps.for_update[handle]
    return map_.update_from(memory.read(key, map_.key_size), value, flags)


@helper("bpf_map_delete_elem")
def delete(maps: MapTable, memory: Memory, handle: int, key: int) -> int:
    map_ = maps.for_delete[handle]
    return map_.delete(memory.read(key, map_.key_size))
