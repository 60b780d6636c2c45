"""Lookups, updates and deletes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.helpers.registry import helper

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


@helper("bpf_map_lookup_elem")
def lookup(machine: BpfMachine, handle: int, key: int) -> int:
    map_ = machine.map_table.for_lookup[handle]
    return map_.lookup(machine.memory.read(key, map_.key_size))


@helper("bpf_map_update_elem")
def update(machine: BpfMachine, handle: int, key: int, value: int, flags: int) -> int:
    map_ = machine.map_table.for_update[handle]
    return map_.update_from(machine.memory.read(key, map_.key_size), value, flags)


@helper("bpf_map_delete_elem")
def delete(machine: BpfMachine, handle: int, key: int) -> int:
    map_ = machine.map_table.for_delete[handle]
    return map_.delete(machine.memory.read(key, map_.key_size))
