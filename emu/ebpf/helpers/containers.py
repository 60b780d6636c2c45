"""The rest of the helpers on maps and on what their values hold."""

from emu.ebpf.helpers.registry import helper
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.queues import BloomFilter, Queue
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.errno import ENOENT
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.errors import Fault


@helper("bpf_map_lookup_percpu_elem")
def lookup_on_cpu(maps: MapTable, memory: Memory, handle: int, key: int, cpu: int) -> int:
    map_ = maps.at(handle, KeyedMap)
    if not (map_.kind.per_cpu and map_.kind.calls):
        raise maps.misuse(handle)
    return map_.lookup_on_cpu(memory.read(key, map_.key_size), cpu & 0xFFFFFFFF)


@helper("bpf_map_push_elem")
def push(maps: MapTable, memory: Memory, handle: int, value: int, flags: int) -> int:
    map_ = _without_keys(maps, handle)
    map_.check_writable()
    return map_.push(memory.read(value, map_.value_size), flags)


@helper("bpf_map_pop_elem")
def pop(maps: MapTable, memory: Memory, handle: int, into: int) -> int:
    queue = maps.at(handle, Queue)
    queue.check_writable()
    return _deliver(memory.view(into, queue.value_size, write=True), queue.pop())


@helper("bpf_map_peek_elem")
def peek(maps: MapTable, memory: Memory, handle: int, value: int) -> int:
    map_ = _without_keys(maps, handle)
    if isinstance(map_, BloomFilter):
        return 0 if map_.may_hold(memory.read(value, map_.value_size)) else -ENOENT
    return _deliver(memory.view(value, map_.value_size, write=True), map_.peek())


def _without_keys(maps: MapTable, handle: int) -> Queue | BloomFilter:
    map_ = maps.by_handle.get(handle)
    return map_ if isinstance(map_, BloomFilter) else maps.at(handle, Queue)


def _deliver(target: memoryview, value: bytes | None) -> int:
    target[:] = value or bytes(len(target))
    return 0 if value else -ENOENT


class _SpinLock:
    """One program runs at a time, so a lock only has to be used rightly."""

    held: tuple[int, int] | None = None  # the invocation and the address


@helper("bpf_spin_lock")
def spin_lock(run: Invocation, memory: Memory, lock: _SpinLock, address: int) -> int:
    memory.read(address, 4)
    if lock.held and lock.held[0] == run.index:
        raise Fault("a spin lock is already held, and Linux allows one at a time", kind="helper")
    lock.held = run.index, address
    return 0


@helper("bpf_spin_unlock")
def spin_unlock(run: Invocation, lock: _SpinLock, address: int) -> int:
    if lock.held != (run.index, address):
        raise Fault("this spin lock is not held", kind="helper")
    lock.held = None
    return 0


@helper("bpf_kptr_xchg")
def kptr_exchange(memory: Memory, field: int, pointer: int) -> int:
    old = memory.read_int(field, 8)
    memory.write_int(field, 8, pointer)
    return old
