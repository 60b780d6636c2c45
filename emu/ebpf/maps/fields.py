"""`struct bpf_map`, which a program may read through a map's address."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from emu.ebpf.maps.base import KeyedMap, Map
from emu.ebpf.maps.flags import NO_PREALLOC, POSSIBLE_CPUS
from emu.ebpf.runtime.memory import SPACE_SHIFT
from emu.errors import Fault

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf

Layout = Sequence[tuple[str, int, int]]  # each field's name after its struct's, offset and size

# Linux's own, for code that has no CO-RE relocations.
_LINUX_FIELDS = """
    sha:32 ops:8 inner_map_meta:8 security:8 map_type:4 key_size:4 value_size:4 max_entries:4
    map_extra:8 map_flags:4 id:4 record:8 numa_node:4 btf_key_type_id:4 btf_value_type_id:4
    btf_vmlinux_value_type_id:4 btf:8 objcg:8 name:16
"""
_NAMES, _SIZES = zip(*(field.split(":") for field in _LINUX_FIELDS.split()), strict=True)
LINUX_LAYOUT: Layout = [
    (f"map.{name}", end - int(size), int(size))
    for name, size, end in zip(_NAMES, _SIZES, accumulate(map(int, _SIZES)), strict=True)
]
HASH_TABLES = ("hash", "percpu_hash", "lru_hash", "lru_percpu_hash", "hash_of_maps")
_TYPED = (*HASH_TABLES[:4], "array", "percpu_array", "lpm_trie")  # every loader gives their BTF
_COUNTER_BATCH = 32  # a larger hash has a count for each CPU
_MOST_BYTES = 4096
_HASH_ENTRY_BYTES = 16  # ahead of its key
_STRUCTS = ("bpf_map", "bpf_array", "bpf_htab")


def layout_in(btf: Btf) -> Layout:
    """Empty if it has no such struct. A plain struct's fields come last, and so win."""
    names = [name for name in btf.ids_by_name if name.partition("___")[0] in _STRUCTS]
    return [field for name in sorted(names, reverse=True) for field in _fields(btf, name)]


def size_of(layout: Layout) -> int:
    return min(max(offset + size for _, offset, size in layout), _MOST_BYTES)


def _fields(btf: Btf, name: str) -> Iterator[tuple[str, int, int]]:
    for type_id in btf.ids_by_name[name]:
        for member in btf.members(type_id):
            path = f"{name.partition('___')[0].removeprefix('bpf_')}.{member.name}"
            yield path, member.offset, btf.size_of(member.type_id)


def fill(struct: memoryview, map_: Map, layout: Layout) -> None:
    """With what never changes. That is all that a trace of revision 1 has; the rest was 0."""
    _store(struct, layout, _fixed_values(map_))


def _store(struct: memoryview, layout: Layout, values: Mapping[str, int]) -> None:
    struct[:] = bytes(len(struct))
    for name, offset, size in layout:
        if name in values and offset + size <= len(struct):
            value = values[name] % (1 << 8 * size)
            struct[offset : offset + size] = value.to_bytes(size, "little")


def prepare_read(struct: memoryview, map_: Map, layout: Layout, start: int, size: int) -> bool:
    """Bring it up to date, or refuse a read of what has no model. True if that is done for good."""
    values, inside = _values(map_), ("map.", _outer_struct(map_))
    own = [field for field in layout if field[0].startswith(inside) and field[0][-4:] != ".map"]
    for at in range(start, start + min(size, _MOST_BYTES)):
        names = [name for name, offset, length in own if 0 <= at - offset < length]
        if names and names[-1] not in values:
            what = "the field {2} of struct bpf_{0}".format(*names[-1].partition("."))
        elif at >= min(size_of(own or LINUX_LAYOUT), len(struct)):
            what = f"offset {at} of struct bpf_map"
        else:
            continue
        raise Fault(f"map {map_.name}: {what} has no model", kind="memory")
    _store(struct, own, values)
    return not any(name == "htab.count" and -length < at - start < size for name, at, length in own)


def _outer_struct(map_: Map) -> str:
    name = map_.kind.name
    is_array = "array" in name.split("_") and name != "insn_array"
    return "htab." if name in HASH_TABLES else "array." if is_array else "map."


def _values(map_: Map) -> dict[str, int]:
    spec, name, values = map_.spec, map_.kind.name, _fixed_values(map_)
    values["map.btf_vmlinux_value_type_id"] = 0
    if not spec.inner:
        values["map.inner_map_meta"] = 0
    if name in _TYPED and spec.key_type_id and spec.value_type_id:
        values["map.btf_key_type_id"] = spec.key_type_id
        values["map.btf_value_type_id"] = spec.value_type_id
    if map_.origin:  # so no loader has frozen it, or mapped it
        values |= {"map.frozen": 0, "map.writecnt": 0}
    if name in HASH_TABLES and isinstance(map_, KeyedMap):
        is_spread = spec.max_entries // 2 > POSSIBLE_CPUS * _COUNTER_BATCH
        values["htab.use_percpu_counter"] = is_spread
        values["htab.count"] = len(map_) if spec.flags & NO_PREALLOC and not is_spread else 0
    return values


def _fixed_values(map_: Map) -> dict[str, int]:
    spec, rounded = map_.spec, 1 << max(map_.max_entries - 1, 0).bit_length()
    values = {
        "map.map_type": spec.type,
        "map.key_size": spec.key_size,
        "map.value_size": spec.value_size,
        "map.max_entries": spec.max_entries,
        "map.map_extra": spec.extra,
        "map.map_flags": spec.flags,
        "map.id": map_.handle >> SPACE_SHIFT,
        "map.numa_node": -1,
        "map.name": int.from_bytes(spec.name.encode()[:15], "little"),
    }
    if "array" in map_.kind.name:
        values |= {"array.elem_size": spec.value_size + 7 & -8, "array.index_mask": rounded - 1}
    elif "hash" in map_.kind.name:
        kept = 8 if map_.is_per_cpu else spec.value_size + 7 & -8
        entry = _HASH_ENTRY_BYTES + (spec.key_size + 7 & -8) + kept
        values |= {"htab.n_buckets": rounded, "htab.elem_size": entry}
    return values
