"""The parameters that a program declares with libbpf's BPF_PROG, BPF_KPROBE and their kin.

Those macros put the body in an inlined function, `____NAME`, which only DWARF remembers.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from emu.ebpf.maps.dwarf_types import dwarf_units
from emu.loaders.btf.reader import MAX_BTF_NESTING

_PREFIX = "____"
_KEYWORDS = {"DW_TAG_structure_type": "struct", "DW_TAG_union_type": "union"}


class Parameter(NamedTuple):
    name: str
    points_at: str = ""  # such as `struct file`


@lru_cache(maxsize=4)
def declared_parameters(elf: bytes) -> Mapping[str, Sequence[Parameter]]:
    """By program, without the context. Empty if the object has no DWARF that can be read."""
    found = {}
    try:
        for unit in dwarf_units(elf):
            for entry in unit.get_top_DIE().iter_children():
                if entry.tag == "DW_TAG_subprogram" and _name(entry).startswith(_PREFIX):
                    found[_name(entry).removeprefix(_PREFIX)] = [
                        Parameter(_name(child), _points_at(child))
                        for child in entry.iter_children()
                        if child.tag == "DW_TAG_formal_parameter"
                    ][1:]
    except Exception:  # damaged DWARF raises anything, and only costs the names
        return {}
    return found


def _name(entry: Any) -> str:
    attribute = entry.attributes.get("DW_AT_name")
    return attribute.value.decode() if attribute else ""


def _points_at(entry: Any) -> str:
    pointers = 0
    for _ in range(MAX_BTF_NESTING):
        if "DW_AT_type" not in entry.attributes:
            break
        entry = entry.get_DIE_from_attribute("DW_AT_type")
        pointers += entry.tag == "DW_TAG_pointer_type"
        if entry.tag in _KEYWORDS:
            return f"{_KEYWORDS[entry.tag]} {_name(entry)}" if pointers == 1 else ""
    return ""
