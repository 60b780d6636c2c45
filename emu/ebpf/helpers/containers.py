"""The rest of the helpers on maps and on what their values hold."""

from emu.ebpf.helpers.registry import helper
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.fields import HASH_TABLES
from emu.ebpf.maps.queues import KeylessMap, Queue
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.errno import EDEADLK
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.errors import Fault
from emu.jit import Record, compiled, u64


@helper("bpf_map_lookup_percpu_elem")
@compiled
def lookup_on_cpu(maps: MapTable, memory: Memory, handle: int, key: int, cpu: int) -> int:
    map_ = maps.at(handle, KeyedMap)
    if not (map_.is_per_cpu and map_.calls):
        raise maps.misuse(handle)
    return map_.lookup_on_cpu(memory.view(key, map_.key_size), cpu & 0xFFFFFFFF)


@helper("bpf_map_push_elem")
@compiled
def push(maps: MapTable, memory: Memory, handle: int, value: int, flags: int) -> int:
    map_ = maps.at(handle, KeylessMap)
    map_.check_writable()
    return map_.push(memory.view(value, map_.value_size), flags)


@helper("bpf_map_pop_elem")
@compiled
def pop(maps: MapTable, memory: Memory, handle: int, into: int) -> int:
    queue = maps.at(handle, Queue)
    queue.check_writable()
    return queue.take(memory.view(into, queue.value_size, write=True), remove=True)


@helper("bpf_map_peek_elem")
@compiled
def peek(maps: MapTable, memory: Memory, handle: int, value: int) -> int:
    return maps.at(handle, KeylessMap).peek_at(value)


class _SpinLock(Record):
    """One program runs at a time, so a lock only has to be used rightly."""

    invocation: int = -1  # that holds it
    address: u64


@helper("bpf_spin_lock")
@compiled
def spin_lock(run: Invocation, memory: Memory, lock: _SpinLock, address: int) -> int:
    memory.view(address, 4)
    if lock.invocation == run.index:
        raise Fault("a spin lock is already held, and Linux allows one at a time", kind="helper")
    lock.invocation, lock.address = run.index, address
    return 0


@helper("bpf_spin_unlock")
@compiled
def spin_unlock(run: Invocation, lock: _SpinLock, address: int) -> int:
    if lock.invocation != run.index or lock.address != address:
        raise Fault("this spin lock is not held", kind="helper")
    lock.invocation = -1
    return 0


@helper("bpf_kptr_xchg")
@compiled
def kptr_exchange(memory: Memory, field: int, pointer: int) -> int:
    old = memory.read_int(field, 8)
    memory.write_int(field, 8, pointer)
    return old


@helper("bpf_res_spin_lock", "bpf_res_spin_lock_irqsave")
@compiled
def resilient_lock(memory: Memory, address: int) -> int:
    """Only the program itself can be holding it."""
    was_held = memory.read_int(address, 4)
    memory.write_int(address, 4, 1)
    return -EDEADLK if was_held else 0


@helper("bpf_res_spin_unlock", "bpf_res_spin_unlock_irqrestore")
@compiled
def resilient_unlock(memory: Memory, address: int) -> int:
    memory.write_int(address, 4, 0)
    return 0


@helper("bpf_map_sum_elem_count")
def count_entries(maps: MapTable, handle: int) -> int:
    """Only hashes keep a count."""
    map_ = maps.by_handle.get(handle)
    return len(map_) if isinstance(map_, KeyedMap) and map_.kind.name in HASH_TABLES else 0
