"""Linux's map types, and what it checks when it creates one."""

from collections.abc import Container

from emu.ebpf.maps.arena import MAX_PAGES, Arena
from emu.ebpf.maps.array import Array
from emu.ebpf.maps.base import Map, MapKind
from emu.ebpf.maps.buffers import PerfEventArray, RingBuffer, UserRingBuffer
from emu.ebpf.maps.flags import (
    BASIC,
    CLONE,
    FLAG_NAMES,
    INNER_MAP,
    MMAPABLE,
    NO_COMMON_LRU,
    NO_PREALLOC,
    NO_USER_CONV,
    NUMA_NODE,
    POSSIBLE_CPUS,
    PRESERVE_ELEMS,
    RDONLY,
    RDONLY_PROG,
    SEGV_ON_FAULT,
    STACK_BUILD_ID,
    WRONLY,
    WRONLY_PROG,
    ZERO_SEED,
)
from emu.ebpf.maps.hash import Hash
from emu.ebpf.maps.lpm import LpmTrie
from emu.ebpf.maps.lru import LruHash
from emu.ebpf.maps.queues import BloomFilter, Queue, Stack
from emu.ebpf.maps.references import MapOfMaps, ProgramArray
from emu.ebpf.maps.stacks import StackTraces
from emu.ebpf.maps.storage import CgroupStorage, LocalStorage
from emu.ebpf.maps.targets import CgroupArray, CpuMap, DeviceMap, SocketMap, XskMap
from emu.ebpf.runtime.memory import MAX_OBJECT_BYTES
from emu.errors import InputError
from emu.loaders.bpf.specs import PAGE, MapSpec

_ACCESS = BASIC | RDONLY_PROG | WRONLY_PROG
_HASH = _ACCESS | NO_PREALLOC | ZERO_SEED
_LRU = _ACCESS | NO_COMMON_LRU | ZERO_SEED
_STORAGE = NO_PREALLOC | CLONE

_ANY = range(1, MAX_OBJECT_BYTES + 1)
_PER_CPU = range(1, (32 << 10) + 1)
_SMALL = range(1, 1 << 16)
_ALL = "lookup update delete"

# Loaders commonly choose these at run time, and leave 0 in the object.
_DEFAULT_ENTRIES, _DEFAULT_RING_BYTES, _DEFAULT_STACK_BYTES = 10240, 256 << 10, 127 * 8


KINDS = {
    1: MapKind("hash", Hash, _SMALL, _ANY, _HASH, _ALL),
    2: MapKind("array", Array, (4,), _ANY, _ACCESS | MMAPABLE | INNER_MAP, _ALL),
    3: MapKind("prog_array", ProgramArray),
    4: MapKind("perf_event_array", PerfEventArray, flags=BASIC | PRESERVE_ELEMS),
    5: MapKind("percpu_hash", Hash, _SMALL, _PER_CPU, _HASH, _ALL),
    6: MapKind("percpu_array", Array, (4,), _PER_CPU, _ACCESS, _ALL),
    7: MapKind("stack_trace", StackTraces, (4,), _SMALL[7::8], BASIC | STACK_BUILD_ID),
    8: MapKind("cgroup_array", CgroupArray),
    9: MapKind("lru_hash", LruHash, _SMALL, _ANY, _LRU, _ALL),
    10: MapKind("lru_percpu_hash", LruHash, _SMALL, _PER_CPU, _LRU, _ALL),
    11: MapKind("lpm_trie", LpmTrie, range(5, 261), _ANY, _ACCESS | NO_PREALLOC, _ALL),
    12: MapKind("array_of_maps", MapOfMaps, calls="lookup"),
    13: MapKind("hash_of_maps", MapOfMaps, _SMALL, (4,), _HASH, "lookup"),
    14: MapKind("devmap", DeviceMap, (4,), (4, 8), calls="lookup"),
    15: MapKind("sockmap", SocketMap, (4,), (4, 8), calls=_ALL),
    16: MapKind("cpumap", CpuMap, (4,), (4, 8), NUMA_NODE),
    17: MapKind("xskmap", XskMap, calls="lookup"),
    18: MapKind("sockhash", SocketMap, range(1, 513), (4, 8), calls=_ALL),
    19: MapKind("cgroup_storage", CgroupStorage, (8, 16), _SMALL, _ACCESS),
    20: MapKind("reuseport_sockarray", SocketMap, (4,), (4, 8)),
    21: MapKind("percpu_cgroup_storage", CgroupStorage, (8, 16), _PER_CPU, _ACCESS),
    22: MapKind("queue", Queue, (0,), _ANY, _ACCESS),
    23: MapKind("stack", Stack, (0,), _ANY, _ACCESS),
    24: MapKind("sk_storage", LocalStorage, (4,), _SMALL, _STORAGE),
    25: MapKind("devmap_hash", DeviceMap, (4,), (4, 8), calls="lookup"),
    26: MapKind("struct_ops"),
    27: MapKind("ringbuf", RingBuffer, (0,), (0,), NUMA_NODE),
    28: MapKind("inode_storage", LocalStorage, (4,), _SMALL, _STORAGE),
    29: MapKind("task_storage", LocalStorage, (4,), _SMALL, _STORAGE),
    30: MapKind("bloom_filter", BloomFilter, (0,), _SMALL, _ACCESS | ZERO_SEED),
    31: MapKind("user_ringbuf", UserRingBuffer, (0,), (0,), NUMA_NODE),
    32: MapKind("cgrp_storage", LocalStorage, (4,), _SMALL, _STORAGE),
    33: MapKind("arena", Arena, (0,), (0,), MMAPABLE | SEGV_ON_FAULT | NO_USER_CONV),
    34: MapKind("insn_array"),
    35: MapKind("rhash", Hash, _SMALL, _ANY, _ACCESS | NO_PREALLOC, _ALL),
}


_DUMPED = (Hash, Array, LruHash, LpmTrie)


def is_dumped(map_: Map) -> bool:
    """Whether `--maps-out` has it."""
    return type(map_) in _DUMPED


def kind_of(spec: MapSpec) -> MapKind:
    return KINDS.get(spec.type) or MapKind(f"number {spec.type}")


def completed(spec: MapSpec) -> MapSpec:
    """With what loaders fill in or round before they hand a definition to Linux."""
    name, entries = kind_of(spec).name, spec.max_entries
    if name.endswith("ringbuf"):
        size = max(PAGE, 1 << ((entries or _DEFAULT_RING_BYTES) - 1).bit_length())
        return spec._replace(max_entries=size, value_size=0)  # a value type names the events
    if name == "perf_event_array":
        return spec._replace(
            key_size=spec.key_size or 4,
            value_size=4 if spec.value_type_id else spec.value_size or 4,
            max_entries=entries or POSSIBLE_CPUS,
        )
    if name.endswith("_of_maps") or name == "prog_array":
        spec = spec._replace(value_size=spec.value_size or 4)
    if name == "stack_trace":
        spec = spec._replace(value_size=spec.value_size or _DEFAULT_STACK_BYTES)
    if name.endswith("storage"):
        return spec
    return spec._replace(max_entries=entries or _DEFAULT_ENTRIES)


def check(spec: MapSpec) -> None:
    kind = kind_of(spec)
    if kind.model and (problem := _size_problem(spec, kind) or _flag_problem(spec, kind)):
        raise InputError(f"map {spec.name} ({kind.name}) cannot be created: {problem}")


def _size_problem(spec: MapSpec, kind: MapKind) -> str | None:
    for what, size, allowed in (
        ("key", spec.key_size, kind.key_sizes),
        ("value", spec.value_size, kind.value_sizes),
    ):
        if size not in allowed:
            return f"its {what} has {size:,} bytes, and must have {_spell_sizes(allowed)}"
    if spec.max_entries >> 32:
        return "max_entries does not fit 32 bits"
    if kind.name.endswith("storage") and spec.max_entries:
        return "max_entries must be 0"
    if kind.model is Arena:
        last = spec.extra + spec.max_entries * PAGE - 1
        fits = spec.max_entries <= MAX_PAGES and spec.extra >> 32 == last >> 32
        return None if fits and not spec.extra % PAGE else "it must be whole pages within one 4 GiB"
    if spec.extra > {"bloom_filter": 15, "rhash": spec.max_entries}.get(kind.name, 0):
        return f"map_extra cannot be {spec.extra}"
    return None


def _flag_problem(spec: MapSpec, kind: MapKind) -> str | None:
    if stray := spec.flags & ~kind.flags:
        bit = stray.bit_length() - 1
        name = f"BPF_F_{FLAG_NAMES[bit]}" if bit < len(FLAG_NAMES) else f"the flag {1 << bit:#x}"
        return f"it does not take {name}"
    for pair in (RDONLY | WRONLY, RDONLY_PROG | WRONLY_PROG):
        if spec.flags & pair == pair:
            return "it cannot be both read-only and write-only"
    if (
        kind.model in (LpmTrie, LocalStorage) or kind.name == "rhash"
    ) and not spec.flags & NO_PREALLOC:
        return "it needs BPF_F_NO_PREALLOC in map_flags"
    return None


def _spell_sizes(sizes: Container[int]) -> str:
    if isinstance(sizes, range):
        steps = f" in steps of {sizes.step}" if sizes.step > 1 else ""
        return f"{sizes[0]} to {sizes[-1]:,}{steps}"
    assert isinstance(sizes, tuple)
    return " or ".join(map(str, sizes))
