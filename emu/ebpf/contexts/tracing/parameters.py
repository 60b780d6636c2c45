"""The parameters that a program declares with libbpf's BPF_PROG, BPF_KPROBE and their kin.

Those macros put the body in an inlined function, `____NAME`, which only DWARF remembers.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from emu.ebpf.maps.dwarf_types import dwarf_units
from emu.loaders.btf.reader import MAX_BTF_NESTING
from emu.loaders.dwarf.entries import Entry
from emu.loaders.dwarf.names import At, Tag
from emu.loaders.dwarf.sections import DAMAGE

_PREFIX = "____"
_KEYWORDS: dict[int, str] = {Tag.STRUCTURE_TYPE: "struct", Tag.UNION_TYPE: "union"}


class Parameter(NamedTuple):
    name: str
    points_at: str = ""  # such as `struct file`


@lru_cache(maxsize=4)
def declared_parameters(elf: bytes) -> Mapping[str, Sequence[Parameter]]:
    """By program, without the context. Empty if the object has no DWARF that can be read."""
    found = {}
    try:
        for unit in dwarf_units(elf):
            for entry in unit.root.children():
                if entry.tag == Tag.SUBPROGRAM and _name(entry).startswith(_PREFIX):
                    found[_name(entry).removeprefix(_PREFIX)] = [
                        Parameter(_name(child), _points_at(child))
                        for child in entry.children()
                        if child.tag == Tag.FORMAL_PARAMETER
                    ][1:]
    except DAMAGE:  # damaged DWARF only costs the names
        return {}
    return found


def _name(entry: Entry) -> str:
    return str(entry.get(At.NAME, ""))


def _points_at(entry: Entry) -> str:
    pointers = 0
    for _ in range(MAX_BTF_NESTING):
        if At.TYPE not in entry.stored:
            break
        entry = entry.get(At.TYPE)
        pointers += entry.tag == Tag.POINTER_TYPE
        if entry.tag in _KEYWORDS:
            return f"{_KEYWORDS[entry.tag]} {_name(entry)}" if pointers == 1 else ""
    return ""
