"""The rest of the helpers on maps and on what their values hold."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.errno import E2BIG, EAGAIN, EINVAL, ENOENT
from emu.ebpf.helpers import dynptrs, iterators, outputs, timers  # noqa: F401
from emu.ebpf.helpers.registry import helper
from emu.ebpf.maps.base import NOEXIST, KeyedMap
from emu.ebpf.maps.queues import BloomFilter, Queue
from emu.ebpf.maps.storage import ROOT_CGROUP, CgroupStorage, LocalStorage
from emu.ebpf.maps.targets import CgroupArray
from emu.errors import Fault

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

_CREATE = 1  # BPF_LOCAL_STORAGE_GET_F_CREATE
_OWNERS = ("sk", "task", "inode", "cgrp")


@helper("bpf_map_lookup_percpu_elem")
def lookup_on_cpu(machine: BpfMachine, handle: int, key: int, cpu: int) -> int:
    map_ = machine.map_table.at(handle, KeyedMap)
    if not (map_.kind.per_cpu and map_.kind.calls):
        raise machine.map_table.misuse(handle)
    return map_.lookup_on_cpu(machine.memory.read(key, map_.key_size), cpu & 0xFFFFFFFF)


@helper("bpf_map_push_elem")
def push(machine: BpfMachine, handle: int, value: int, flags: int) -> int:
    map_ = _without_keys(machine, handle)
    map_.check_writable()
    return map_.push(machine.memory.read(value, map_.value_size), flags)


@helper("bpf_map_pop_elem")
def pop(machine: BpfMachine, handle: int, into: int) -> int:
    queue = machine.map_table.at(handle, Queue)
    queue.check_writable()
    return _deliver(machine.memory.view(into, queue.value_size, write=True), queue.pop())


@helper("bpf_map_peek_elem")
def peek(machine: BpfMachine, handle: int, value: int) -> int:
    map_ = _without_keys(machine, handle)
    if isinstance(map_, BloomFilter):
        return 0 if map_.may_hold(machine.memory.read(value, map_.value_size)) else -ENOENT
    return _deliver(machine.memory.view(value, map_.value_size, write=True), map_.peek())


def _without_keys(machine: BpfMachine, handle: int) -> Queue | BloomFilter:
    map_ = machine.map_table.by_handle.get(handle)
    return map_ if isinstance(map_, BloomFilter) else machine.map_table.at(handle, Queue)


def _deliver(target: memoryview, value: bytes | None) -> int:
    target[:] = value or bytes(len(target))
    return 0 if value else -ENOENT


class _SpinLock:
    """One program runs at a time, so a lock only has to be used rightly."""

    def __init__(self, machine: BpfMachine) -> None:
        self.held: tuple[int, int] | None = None  # the invocation and the address


@helper("bpf_spin_lock")
def spin_lock(machine: BpfMachine, address: int) -> int:
    lock, invocation = machine.part(_SpinLock), machine.invocation
    machine.memory.read(address, 4)
    if lock.held and lock.held[0] == invocation:
        raise Fault("a spin lock is already held, and Linux allows one at a time", kind="helper")
    lock.held = invocation, address
    return 0


@helper("bpf_spin_unlock")
def spin_unlock(machine: BpfMachine, address: int) -> int:
    lock = machine.part(_SpinLock)
    if lock.held != (machine.invocation, address):
        raise Fault("this spin lock is not held", kind="helper")
    lock.held = None
    return 0


@helper("bpf_kptr_xchg")
def kptr_exchange(machine: BpfMachine, field: int, pointer: int) -> int:
    old = machine.memory.read_int(field, 8)
    machine.memory.write_int(field, 8, pointer)
    return old


@helper(*(f"bpf_{owner}_storage_get" for owner in _OWNERS))
def storage_get(machine: BpfMachine, handle: int, owner: int, initial: int, flags: int) -> int:
    storage = machine.map_table.at(handle, LocalStorage)
    if flags & ~_CREATE or not owner:
        return 0
    key = _owner_key(machine, storage, owner)
    if flags and not storage.lookup(key):
        size = storage.value_size
        storage.update(key, machine.memory.read(initial, size) if initial else bytes(size), NOEXIST)
    return storage.lookup(key)


@helper(*(f"bpf_{owner}_storage_delete" for owner in _OWNERS))
def storage_delete(machine: BpfMachine, handle: int, owner: int) -> int:
    storage = machine.map_table.at(handle, LocalStorage)
    return storage.delete(_owner_key(machine, storage, owner)) if owner else -EINVAL


def _owner_key(machine: BpfMachine, storage: LocalStorage, owner: int) -> bytes:
    """Its address; but a context's socket is known by its cookie, as each packet has a new one."""
    if storage.kind.name != "sk_storage":
        return owner.to_bytes(8, "little")
    from emu.ebpf.contexts.skb import Skb
    from emu.ebpf.contexts.sock import SocketContext
    from emu.ebpf.helpers.net_sockets import cookie

    if not isinstance(context := machine.context, SocketContext):
        return owner.to_bytes(8, "little")
    key = cookie(machine, owner).to_bytes(8, "little")
    if isinstance(context, Skb) and not context.is_given("sk.cookie"):
        storage.succeed(owner, key)
    return key


@helper("bpf_get_local_storage")
def cgroup_storage(machine: BpfMachine, handle: int, flags: int) -> int:
    if flags:
        raise Fault("bpf_get_local_storage takes no flags", kind="helper")
    return machine.map_table.at(handle, CgroupStorage).lookup()


@helper("bpf_current_task_under_cgroup")
def task_under_cgroup(machine: BpfMachine, handle: int, index: int) -> int:
    return _under_cgroup(machine, handle, index, "bpf_get_current_cgroup_id")


@helper("bpf_skb_under_cgroup")
def skb_under_cgroup(machine: BpfMachine, skb: int, handle: int, index: int) -> int:
    return _under_cgroup(machine, handle, index, "bpf_skb_cgroup_id", skb)


def _under_cgroup(machine: BpfMachine, handle: int, index: int, source: str, *args: int) -> int:
    """Every cgroup lies just below the root. The helper `source` tells which one is meant."""
    cgroups = machine.map_table.at(handle, CgroupArray)
    if index & 0xFFFFFFFF >= cgroups.max_entries:
        return -E2BIG
    if (cgroup := cgroups.number_at(index)) is None:
        return -EAGAIN
    model = machine.helpers.model(source)
    return int(cgroup in (ROOT_CGROUP, model.function(*args[: model.arguments]) & 0xFFFFFFFF))
