"""Linux's map types, and what it checks when it creates one."""

from collections.abc import Container
from typing import NamedTuple

from emu.ebpf.memory import MAX_OBJECT_BYTES
from emu.errors import InputError
from emu.loaders.bpf.specs import MapSpec

# Programs always run on CPU 0. The number sizes perf event arrays and LRU lists.
POSSIBLE_CPUS = 2

_FLAG_NAMES = (
    *("NO_PREALLOC", "NO_COMMON_LRU", "NUMA_NODE", "RDONLY", "WRONLY", "STACK_BUILD_ID"),
    *("ZERO_SEED", "RDONLY_PROG", "WRONLY_PROG", "CLONE", "MMAPABLE", "PRESERVE_ELEMS"),
    "INNER_MAP",
)
(
    NO_PREALLOC,
    NO_COMMON_LRU,
    NUMA_NODE,
    RDONLY,
    WRONLY,
    STACK_BUILD_ID,
    ZERO_SEED,
    RDONLY_PROG,
    WRONLY_PROG,
    CLONE,
    MMAPABLE,
    PRESERVE_ELEMS,
    INNER_MAP,
) = (1 << bit for bit in range(len(_FLAG_NAMES)))

_BASIC = NUMA_NODE | RDONLY | WRONLY
_ACCESS = _BASIC | RDONLY_PROG | WRONLY_PROG
_HASH = _ACCESS | NO_PREALLOC | ZERO_SEED
_LRU = _ACCESS | NO_COMMON_LRU | ZERO_SEED
_STORAGE = NO_PREALLOC | CLONE

_ANY = range(1, MAX_OBJECT_BYTES + 1)
_PER_CPU = range(1, (32 << 10) + 1)
_SMALL = range(1, 1 << 16)
_ALL = "lookup update delete"

# Loaders commonly choose these at run time, and leave 0 in the object.
_DEFAULT_ENTRIES, _DEFAULT_RING_BYTES, _DEFAULT_STACK_BYTES = 10240, 256 << 10, 127 * 8
_PAGE_BYTES = 4096


class MapKind(NamedTuple):
    name: str
    model: str = ""  # `module.Class` in this package
    key_sizes: Container[int] = (4,)
    value_sizes: Container[int] = (4,)
    flags: int = _BASIC
    calls: str = ""  # which of the three general helpers a program may use on it

    @property
    def per_cpu(self) -> bool:
        return "percpu" in self.name

    @property
    def is_dumped(self) -> bool:
        """Whether `--maps-out` has it."""
        return self.model.partition(".")[0] in ("hash", "array", "lru", "lpm")


KINDS = {
    1: MapKind("hash", "hash.Hash", _SMALL, _ANY, _HASH, _ALL),
    2: MapKind("array", "array.Array", (4,), _ANY, _ACCESS | MMAPABLE | INNER_MAP, _ALL),
    3: MapKind("prog_array", "references.ProgramArray"),
    4: MapKind("perf_event_array", "buffers.PerfEventArray", flags=_BASIC | PRESERVE_ELEMS),
    5: MapKind("percpu_hash", "hash.Hash", _SMALL, _PER_CPU, _HASH, _ALL),
    6: MapKind("percpu_array", "array.Array", (4,), _PER_CPU, _ACCESS, _ALL),
    7: MapKind("stack_trace", "stacks.StackTraces", (4,), _SMALL[7::8], _BASIC | STACK_BUILD_ID),
    8: MapKind("cgroup_array", "targets.CgroupArray"),
    9: MapKind("lru_hash", "lru.LruHash", _SMALL, _ANY, _LRU, _ALL),
    10: MapKind("lru_percpu_hash", "lru.LruHash", _SMALL, _PER_CPU, _LRU, _ALL),
    11: MapKind("lpm_trie", "lpm.LpmTrie", range(5, 261), _ANY, _ACCESS | NO_PREALLOC, _ALL),
    12: MapKind("array_of_maps", "references.MapOfMaps", calls="lookup"),
    13: MapKind("hash_of_maps", "references.MapOfMaps", _SMALL, (4,), _HASH, "lookup"),
    14: MapKind("devmap", "targets.DeviceMap", (4,), (4, 8), calls="lookup"),
    15: MapKind("sockmap", "targets.SocketMap", (4,), (4, 8), calls=_ALL),
    16: MapKind("cpumap", "targets.CpuMap", (4,), (4, 8), NUMA_NODE),
    17: MapKind("xskmap", "targets.XskMap", calls="lookup"),
    18: MapKind("sockhash", "targets.SocketMap", range(1, 513), (4, 8), calls=_ALL),
    19: MapKind("cgroup_storage", "storage.CgroupStorage", (8, 16), _SMALL, _ACCESS),
    20: MapKind("reuseport_sockarray", "targets.SocketMap", (4,), (4, 8)),
    21: MapKind("percpu_cgroup_storage", "storage.CgroupStorage", (8, 16), _PER_CPU, _ACCESS),
    22: MapKind("queue", "queues.Queue", (0,), _ANY, _ACCESS),
    23: MapKind("stack", "queues.Stack", (0,), _ANY, _ACCESS),
    24: MapKind("sk_storage", "storage.LocalStorage", (4,), _SMALL, _STORAGE),
    25: MapKind("devmap_hash", "targets.DeviceMap", (4,), (4, 8), calls="lookup"),
    26: MapKind("struct_ops"),
    27: MapKind("ringbuf", "buffers.RingBuffer", (0,), (0,), NUMA_NODE),
    28: MapKind("inode_storage", "storage.LocalStorage", (4,), _SMALL, _STORAGE),
    29: MapKind("task_storage", "storage.LocalStorage", (4,), _SMALL, _STORAGE),
    30: MapKind("bloom_filter", "queues.BloomFilter", (0,), _SMALL, _ACCESS | ZERO_SEED),
    31: MapKind("user_ringbuf", "buffers.UserRingBuffer", (0,), (0,), NUMA_NODE),
    32: MapKind("cgrp_storage", "storage.LocalStorage", (4,), _SMALL, _STORAGE),
    33: MapKind("arena"),
    34: MapKind("insn_array"),
}


def kind_of(spec: MapSpec) -> MapKind:
    return KINDS.get(spec.type) or MapKind(f"number {spec.type}")


def completed(spec: MapSpec) -> MapSpec:
    """With what loaders fill in or round before they hand a definition to Linux."""
    name, entries = kind_of(spec).name, spec.max_entries
    if name.endswith("ringbuf"):
        size = max(_PAGE_BYTES, 1 << ((entries or _DEFAULT_RING_BYTES) - 1).bit_length())
        return spec._replace(max_entries=size, value_size=0)  # a value type names the events
    if name == "perf_event_array":
        return spec._replace(
            key_size=spec.key_size or 4,
            value_size=4 if spec.value_type_id else spec.value_size or 4,
            max_entries=entries or POSSIBLE_CPUS,
        )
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
    if spec.extra > (15 if kind.name == "bloom_filter" else 0):
        return f"map_extra cannot be {spec.extra}"
    return None


def _flag_problem(spec: MapSpec, kind: MapKind) -> str | None:
    if stray := spec.flags & ~kind.flags:
        bit = stray.bit_length() - 1
        name = f"BPF_F_{_FLAG_NAMES[bit]}" if bit < len(_FLAG_NAMES) else f"the flag {1 << bit:#x}"
        return f"it does not take {name}"
    for pair in (RDONLY | WRONLY, RDONLY_PROG | WRONLY_PROG):
        if spec.flags & pair == pair:
            return "it cannot be both read-only and write-only"
    if kind.model in ("lpm.LpmTrie", "storage.LocalStorage") and not spec.flags & NO_PREALLOC:
        return "it needs BPF_F_NO_PREALLOC in map_flags"
    return None


def _spell_sizes(sizes: Container[int]) -> str:
    if isinstance(sizes, range):
        steps = f" in steps of {sizes.step}" if sizes.step > 1 else ""
        return f"{sizes[0]} to {sizes[-1]:,}{steps}"
    assert isinstance(sizes, tuple)
    return " or ".join(map(str, sizes))
