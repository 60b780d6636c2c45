"""Storage that belongs to a socket, task, inode or cgroup, and membership of cgroups."""

from emu.ebpf.contexts.skb import Skb
from emu.ebpf.contexts.sock import SocketContext
from emu.ebpf.helpers.net.sockets import cookie
from emu.ebpf.helpers.registry import Helpers, helper
from emu.ebpf.maps.base import NOEXIST
from emu.ebpf.maps.storage import CgroupStorage, LocalStorage
from emu.ebpf.maps.table import MapTable
from emu.ebpf.maps.targets import CgroupArray, Sockets
from emu.ebpf.runtime.data import ROOT_CGROUP
from emu.ebpf.runtime.errno import E2BIG, EAGAIN, EINVAL
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.errors import Fault

_CREATE = 1  # BPF_LOCAL_STORAGE_GET_F_CREATE
_OWNERS = ("sk", "task", "inode", "cgrp")


@helper(*(f"bpf_{owner}_storage_get" for owner in _OWNERS))
def storage_get(
    run: Invocation,
    maps: MapTable,
    memory: Memory,
    sockets: Sockets,
    handle: int,
    owner: int,
    initial: int,
    flags: int,
) -> int:
    storage = maps.at(handle, LocalStorage)
    if flags & ~_CREATE or not owner:
        return 0
    key = _owner_key(run, memory, sockets, storage, owner)
    if flags and not storage.lookup(key):
        size = storage.value_size
        storage.update(key, memory.read(initial, size) if initial else bytes(size), NOEXIST)
    return storage.lookup(key)


@helper(*(f"bpf_{owner}_storage_delete" for owner in _OWNERS))
def storage_delete(
    run: Invocation, maps: MapTable, memory: Memory, sockets: Sockets, handle: int, owner: int
) -> int:
    storage = maps.at(handle, LocalStorage)
    return storage.delete(_owner_key(run, memory, sockets, storage, owner)) if owner else -EINVAL


def _owner_key(
    run: Invocation, memory: Memory, sockets: Sockets, storage: LocalStorage, owner: int
) -> bytes:
    """Its address; but a context's socket is known by its cookie, as each packet has a new one."""
    context = run.context
    if storage.kind.name != "sk_storage" or not isinstance(context, SocketContext):
        return owner.to_bytes(8, "little")
    key = cookie(run, memory, sockets, owner).to_bytes(8, "little")
    if isinstance(context, Skb) and not context.is_given("sk.cookie"):
        storage.succeed(owner, key)
    return key


@helper("bpf_get_local_storage")
def cgroup_storage(maps: MapTable, handle: int, flags: int) -> int:
    if flags:
        raise Fault("bpf_get_local_storage takes no flags", kind="helper")
    return maps.at(handle, CgroupStorage).lookup()


@helper("bpf_current_task_under_cgroup")
def task_under_cgroup(maps: MapTable, helpers: Helpers, handle: int, index: int) -> int:
    return _under_cgroup(maps, helpers, handle, index, "bpf_get_current_cgroup_id")


@helper("bpf_skb_under_cgroup")
def skb_under_cgroup(maps: MapTable, helpers: Helpers, skb: int, handle: int, index: int) -> int:
    return _under_cgroup(maps, helpers, handle, index, "bpf_skb_cgroup_id", skb)


def _under_cgroup(
    maps: MapTable, helpers: Helpers, handle: int, index: int, source: str, *args: int
) -> int:
    """Every cgroup lies just below the root. The helper `source` tells which one is meant."""
    cgroups = maps.at(handle, CgroupArray)
    if index & 0xFFFFFFFF >= cgroups.max_entries:
        return -E2BIG
    if (cgroup := cgroups.number_at(index)) is None:
        return -EAGAIN
    model = helpers.model(source)
    return int(cgroup in (ROOT_CGROUP, model.function(*args[: model.arguments]) & 0xFFFFFFFF))
