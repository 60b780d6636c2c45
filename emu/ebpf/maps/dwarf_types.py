"""The structs of an object's local variables, as BTF.

A compiler leaves a type out of BTF unless a map, global or prototype uses it, and most events'
types are used only inside a function. DWARF has them.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache

from emu.loaders.btf.reader import Btf
from emu.loaders.dwarf.entries import Info, Unit
from emu.loaders.dwarf.names import Tag
from emu.loaders.dwarf.sections import DAMAGE, Sections
from emu.loaders.dwarf.types import BtfWriter, type_of
from emu.loaders.elf.reader import Elf

MAX_DWARF_BYTES = 4 << 20  # more takes too long to read for the sake of a guess


def dwarf_units(elf: bytes) -> Iterator[Unit]:
    """For their types. Raises if there is no DWARF, or too much."""
    file = Elf(elf)
    info = Info(Sections(file, {section.number: 0 for section in file.sections}))
    if not 0 < len(info.sections["info"]) <= MAX_DWARF_BYTES:
        raise LookupError(".debug_info")
    return map(info.unit, info.unit_offsets)


@lru_cache(maxsize=4)
def local_types(elf: bytes) -> Btf | None:
    """None if the object has no DWARF that can be read."""
    writer = BtfWriter()
    try:
        for unit in dwarf_units(elf):
            for _, entry in unit.root.descendants((Tag.VARIABLE,)):
                of = type_of(entry)
                writer.add(type_of(of) if of and of.tag == Tag.POINTER_TYPE else of, 0)
        return writer.btf()
    except (*DAMAGE, struct.error):  # damaged DWARF only costs the field names
        return None
