"""Going through a map with a callback, and through numbers with an open-coded iterator."""

from emu.ebpf.helpers.calls import MAX_LOOPS, HostCalls
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.maps.array import Array
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.hash import Hash
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.errno import E2BIG, EINVAL
from emu.ebpf.runtime.memory import Memory
from emu.jit import compiled, load, store


@helper("bpf_for_each_map_elem", needs_position=True)
@compiled
def for_each(
    maps: MapTable,
    memory: Memory,
    calls: HostCalls,
    handle: int,
    callback: int,
    data: int,
    flags: int,
) -> int:
    map_ = maps.at(handle, KeyedMap)
    if isinstance(map_, Array):
        return -EINVAL if flags else _walk_array(memory, calls, map_, callback, data)
    hashed = maps.at(handle, Hash)
    if not hashed.is_walkable:
        raise maps.misuse(handle)
    if flags:
        return -EINVAL
    hashed.rows.walkers += 1
    try:
        visited = _walk_hash(calls, hashed, callback, data)
    except BaseException:
        hashed.rows.walkers -= 1
        raise
    hashed.rows.walkers -= 1
    return visited


@compiled
def _walk_array(memory: Memory, calls: HostCalls, map_: Array, callback: int, data: int) -> int:
    map_.address_at(0)  # a large array's first value lies ahead of the key
    key_address, visited = map_.key_slab.take(), 0
    key = memory.backing(key_address)
    for index in range(map_.max_entries):
        store(key, 0, 4, index)
        visited = index + 1
        if calls.call_back(callback, map_.handle, key_address, map_.address_at(index), data):
            break
    map_.key_slab.free(key_address)
    return visited


@compiled
def _walk_hash(calls: HostCalls, map_: Hash, callback: int, data: int) -> int:
    """An entry that the callback adds is not visited."""
    visited = 0
    for number in range(map_.rows.used):
        row = map_.rows.row(number)
        if value := load(row, 0, 8):
            visited += 1
            key = map_.key_slab.take_with(row[8 : 8 + map_.key_size])
            stop = calls.call_back(callback, map_.handle, key, value, data)
            map_.key_slab.free(key)
            if stop:
                break
    return visited


@helper("bpf_iter_num_new")
@compiled
def numbers_new(memory: Memory, iterator: int, start: int, end: int) -> int:
    """The iterator holds the last number given, and the end."""
    start, end = s32(start), s32(end)
    error = -EINVAL if start > end else -E2BIG if end - start > MAX_LOOPS else 0
    memory.write_int(iterator, 8, 0 if error else start - 1 & U32 | end << 32)
    return error


@helper("bpf_iter_num_next")
@compiled
def numbers_next(memory: Memory, iterator: int) -> int:
    """A call is translated inline, and has this check an iterator that is outside its frame."""
    memory.view(iterator, 8, write=True)
    return 0


@helper("bpf_iter_num_destroy")
@compiled
def numbers_destroy(memory: Memory, iterator: int) -> int:
    memory.write_int(iterator, 8, 0)
    return 0
