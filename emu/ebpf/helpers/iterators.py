"""Going through a map with a callback, and through numbers with an open-coded iterator."""

import struct

from emu.ebpf.helpers.calls import MAX_LOOPS, HostCalls
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import s32
from emu.ebpf.maps.array import Array
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.hash import Hash
from emu.ebpf.maps.lru import LruHash
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.errno import E2BIG, EINVAL
from emu.ebpf.runtime.memory import Memory

_NUMBERS = struct.Struct("<2i")  # the last one given, and the end


@helper("bpf_for_each_map_elem", needs_position=True)
def for_each(
    maps: MapTable, calls: HostCalls, handle: int, callback: int, data: int, flags: int
) -> int:
    map_ = maps.at(handle, KeyedMap)
    if type(map_) not in (Hash, LruHash, Array):
        raise maps.misuse(handle)
    if flags:
        return -EINVAL
    visited = 0
    for key, value in map_.walk():
        visited += 1
        key_address = map_.key_slab.take_with(key)
        stop = calls.call_back(callback, handle, key_address, value, data)
        map_.key_slab.free(key_address)
        if stop:
            break
    return visited


@helper("bpf_iter_num_new")
def numbers_new(memory: Memory, iterator: int, start: int, end: int) -> int:
    start, end = s32(start), s32(end)
    error = -EINVAL if start > end else -E2BIG if end - start > MAX_LOOPS else 0
    state = (0, 0) if error else (s32(start - 1), end)
    memory.write(iterator, _NUMBERS.pack(*state))
    return error


@helper("bpf_iter_num_next")
def numbers_next(memory: Memory, iterator: int) -> int:
    """The number is the iterator's first word, so the pointer to it is the iterator."""
    state = memory.view(iterator, 8, write=True).cast("i")
    number = state[0] + 1 if state[0] < 0x7FFFFFFF else -0x80000000
    if number >= state[1]:
        state[0] = state[1] = 0
        return 0
    state[0] = number
    return iterator


@helper("bpf_iter_num_destroy")
def numbers_destroy(memory: Memory, iterator: int) -> int:
    memory.write(iterator, bytes(8))
    return 0
