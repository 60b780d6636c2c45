"""Lookups, updates and deletes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.helpers.registry import helper
from emu.ebpf.maps.base import Map

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


@helper("bpf_map_lookup_elem")
def lookup(machine: BpfMachine, handle: int, key: int) -> int:
    map_ = machine.map_table.at(handle, Map)
    return map_.lookup(machine.memory.read(key, map_.key_size))


@helper("bpf_map_update_elem")
def update(machine: BpfMachine, handle: int, key: int, value: int, flags: int) -> int:
    map_, read = machine.map_table.at(handle, Map), machine.memory.read
    return map_.update(read(key, map_.key_size), read(value, map_.value_size), flags)


@helper("bpf_map_delete_elem")
def delete(machine: BpfMachine, handle: int, key: int) -> int:
    map_ = machine.map_table.at(handle, Map)
    return map_.delete(machine.memory.read(key, map_.key_size))
