"""Storage that belongs to a socket, task, inode or cgroup, and membership of cgroups."""

from emu.ebpf.contexts.sock import SocketContext
from emu.ebpf.helpers.net.sockets import SocketFinder, cookie
from emu.ebpf.helpers.registry import Helpers, helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.maps.storage import CgroupStorage, LocalStorage
from emu.ebpf.maps.table import MapTable
from emu.ebpf.maps.targets import CgroupArray
from emu.ebpf.runtime.data import ROOT_CGROUP
from emu.ebpf.runtime.errno import E2BIG, EAGAIN, EINVAL
from emu.errors import Fault
from emu.jit import compiled, store

_CREATE = 1  # BPF_LOCAL_STORAGE_GET_F_CREATE
_OWNERS = ("sk", "task", "inode", "cgrp")


@helper(*(f"bpf_{owner}_storage_get" for owner in _OWNERS))
@compiled
def storage_get(
    maps: MapTable, finder: SocketFinder, handle: int, owner: int, initial: int, flags: int
) -> int:
    storage = maps.at(handle, LocalStorage)
    if flags & ~_CREATE or not owner:
        return 0
    _write_key(finder, storage, owner, key := memoryview(bytearray(8)))
    return storage.lookup(key) or (storage.create(key, initial) if flags else 0)


@helper(*(f"bpf_{owner}_storage_delete" for owner in _OWNERS))
@compiled
def storage_delete(maps: MapTable, finder: SocketFinder, handle: int, owner: int) -> int:
    storage = maps.at(handle, LocalStorage)
    if not owner:
        return -EINVAL
    _write_key(finder, storage, owner, key := memoryview(bytearray(8)))
    return storage.delete(key)


@compiled
def _write_key(finder: SocketFinder, storage: LocalStorage, owner: int, key: memoryview) -> None:
    """Its address; but a context's socket is known by its cookie, as each packet has a new one."""
    context = finder.run.context
    by_cookie = storage.is_for_sockets and isinstance(context, SocketContext)
    store(key, 0, 8, cookie(finder, owner) if by_cookie else owner)
    if by_cookie and context.has_passing_socket:
        storage.succeed(owner, key)


@helper("bpf_get_local_storage")
@compiled
def cgroup_storage(maps: MapTable, handle: int, flags: int) -> int:
    if flags:
        raise Fault("bpf_get_local_storage takes no flags", kind="helper")
    return maps.at(handle, CgroupStorage).lookup()


@helper("bpf_current_task_under_cgroup")
@compiled
def task_under_cgroup(maps: MapTable, helpers: Helpers, handle: int, index: int) -> int:
    return _under_cgroup(maps, helpers, handle, index, "bpf_get_current_cgroup_id", 0)


@helper("bpf_skb_under_cgroup")
@compiled
def skb_under_cgroup(maps: MapTable, helpers: Helpers, skb: int, handle: int, index: int) -> int:
    return _under_cgroup(maps, helpers, handle, index, "bpf_skb_cgroup_id", skb)


@compiled(inline=True)
def _under_cgroup(
    maps: MapTable, helpers: Helpers, handle: int, index: int, source: str, owner: int
) -> int:
    """Every cgroup lies just below the root. The helper `source` tells which one is meant."""
    cgroups = maps.at(handle, CgroupArray)
    if index & U32 >= cgroups.max_entries:
        return -E2BIG
    if (cgroup := cgroups.number_in(index)) < 0:
        return -EAGAIN
    return int(cgroup in (ROOT_CGROUP, _cgroup_of(helpers, source, owner)))


def _cgroup_of(helpers: Helpers, source: str, owner: int) -> int:
    """A mock of that helper counts too."""
    model = helpers.model(source)
    return model.function(*[owner][: model.arguments]) & U32
