"""Allocating an arena's pages."""

from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.maps.arena import RESERVED, UNWRITTEN, Arena
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.errno import EBUSY, EINVAL
from emu.loaders.bpf.specs import PAGE

_NODES = (-1, 0)  # any, and the only one


@helper("bpf_arena_alloc_pages")
def allocate(maps: MapTable, handle: int, address: int, count: int, node: int, flags: int) -> int:
    arena, count = maps.at(handle, Arena), count & U32
    if flags or not count or address % PAGE or s32(node) not in _NODES:
        return 0
    first = arena.page_of(address) if address else arena.find(count)
    if first is None or not arena.take(first, count, UNWRITTEN):
        return 0
    return arena.start + first * PAGE


@helper("bpf_arena_reserve_pages")
def reserve(maps: MapTable, handle: int, address: int, count: int) -> int:
    arena, count = maps.at(handle, Arena), count & U32
    if not count:
        return 0
    if address % PAGE or (first := arena.page_of(address)) + count > arena.max_entries:
        return -EINVAL
    return 0 if arena.take(first, count, RESERVED) else -EBUSY


@helper("bpf_arena_free_pages")
def free(maps: MapTable, handle: int, address: int, count: int) -> int:
    arena = maps.at(handle, Arena)
    if address:
        arena.free(arena.page_of(address), count & U32)
    return 0
