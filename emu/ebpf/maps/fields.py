"""`struct bpf_map`, which a program may read through a map's address."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from emu.ebpf.maps.base import Map
from emu.ebpf.runtime.memory import SPACE_SHIFT

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf

Layout = Sequence[tuple[str, int, int]]  # each field's name after its struct's, offset and size

# Linux's own, for code that has no CO-RE relocations.
LINUX_LAYOUT: Layout = (
    *(("map.map_type", 56, 4), ("map.key_size", 60, 4), ("map.value_size", 64, 4)),
    *(("map.max_entries", 68, 4), ("map.map_extra", 72, 8), ("map.map_flags", 80, 4)),
    *(("map.id", 84, 4), ("map.numa_node", 96, 4), ("map.name", 128, 16)),
)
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
    struct[:] = bytes(len(struct))
    for name, offset, size in layout:
        if name in values and offset + size <= len(struct):
            value = values[name] % (1 << 8 * size)
            struct[offset : offset + size] = value.to_bytes(size, "little")
