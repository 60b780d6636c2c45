"""Map definitions: BTF's in `.maps`, and the plain structs of the legacy `maps` section."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from emu.errors import InputError
from emu.loaders.bpf.specs import Function, MapSpec, Reference, Referent, Variable
from emu.loaders.btf.reader import Btf, Kind, Member
from emu.loaders.btf.types import ENUMS

_PROGRAM_ARRAY, _OF_MAPS = 3, (12, 13)
_NUMBERS = ("type", "key_size", "value_size", "max_entries", "map_flags", "map_extra")
_FIELDS = (*_NUMBERS, "key", "value", "values")
_TC_DEFINITION_SIZE = 36
_TC_GLOBAL_PIN = 2  # below it, a pin is for one object alone
_NO_SLOT = 0xFFFF, 0xFFFFFFFF  # as tc's inner_idx


def is_legacy_section(name: str) -> bool:
    return name == "maps" or name.startswith("maps/")


def btf_map(btf: Btf | None, variable: Variable, pointers: Mapping[int, Reference]) -> MapSpec:
    """`pointers` are the relocations within the definition, by their offset in it."""
    if btf is None or not variable.type_id:
        raise InputError(
            f"map {variable.name!r} is defined by BTF, which the object lacks; compile it with -g"
        )
    spec = _definition(btf, variable.name, variable.type_id, outer=True)
    values = btf.member(variable.type_id, "values")
    wanted = Referent.FUNCTION if spec.type == _PROGRAM_ARRAY else Referent.MAP
    initial = []
    for offset, reference in sorted(pointers.items()):
        if values is None or offset < values.offset or reference.referent is not wanted:
            raise InputError(f"map {spec.name!r} cannot be initialised with {reference.symbol!r}")
        initial.append(((offset - values.offset) // 8, reference))
    pinning = btf.member(variable.type_id, "pinning")
    is_pinned = pinning is not None and _number(btf, spec.name, pinning) != 0
    return spec._replace(initial=tuple(initial), is_pinned=is_pinned)


def _definition(btf: Btf, name: str, type_id: int, *, outer: bool) -> MapSpec:
    fields = {each: member for each in _FIELDS if (member := btf.member(type_id, each))}
    if "type" not in fields:
        raise InputError(f"map {name!r} has no type; declare one with __uint(type, ...)")
    kind, key_size, value_size, entries, flags, extra = (
        _number(btf, name, fields[field]) if field in fields else 0 for field in _NUMBERS
    )
    key_size, key_type = _sized_type(btf, name, fields.get("key"), key_size)
    value_size, value_type = _sized_type(btf, name, fields.get("value"), value_size)
    inner = None
    if "values" in fields:
        slots = btf.resolve(fields["values"].type_id)
        element = btf.pointee(slots.target) if slots.kind is Kind.ARRAY else None
        if element is None or not outer:
            raise InputError(f"map {name!r}: `values` must be an __array of maps or programs")
        value_size = 4
        if kind != _PROGRAM_ARRAY:
            inner = _definition(btf, f"{name}.inner", element.id, outer=False)
    return MapSpec(
        name, kind, key_size, value_size, entries, flags, extra, key_type, value_type, inner
    )


def _number(btf: Btf, name: str, field: Member) -> int:
    """__uint stores a number as an array's length, and __ulong as an enumerator."""
    declared, array = btf.resolve(field.type_id), btf.pointee(field.type_id)
    if array is not None and array.kind is Kind.ARRAY:
        return array.length
    if declared.kind in ENUMS and len(declared.enumerators) == 1:
        return declared.enumerators[0][1] % (1 << 64)
    raise InputError(f"map {name!r}: `{field.name}` must be declared with __uint")


def _sized_type(btf: Btf, name: str, field: Member | None, size: int) -> tuple[int, int]:
    if field is None:
        return size, 0
    pointer = btf.resolve(field.type_id)
    if pointer.kind is not Kind.PTR:
        raise InputError(f"map {name!r}: `{field.name}` must be declared with __type")
    actual = btf.size_of(pointer.target)
    if size not in (0, actual):
        raise InputError(
            f"map {name!r}: its {field.name} is {actual} bytes, but declared as {size}"
        )
    return actual, pointer.target


class LegacyMap(NamedTuple):
    """With the three fields by which tc's `struct bpf_elf_map` links maps and programs."""

    spec: MapSpec
    id: int
    inner_id: int
    inner_slot: int
    inner_index: int | None  # Linux's old sample loader names an inner map by its position


def legacy_map(btf: Btf | None, name: str, definition: memoryview, order: str) -> LegacyMap:
    if len(definition) < 16:
        raise InputError(f"map {name!r}: a definition needs a type, two sizes and a capacity")
    padded = bytes(definition[:_TC_DEFINITION_SIZE]).ljust(_TC_DEFINITION_SIZE, b"\0")
    kind, key, value, entries, flags, tc_id, pinning, inner_id, slot = struct.unpack_from(
        order + "9I", padded
    )
    spec = MapSpec(name, kind, key, value, entries, flags, is_pinned=pinning >= _TC_GLOBAL_PIN)
    # BPF_ANNOTATE_KV_PAIR gives the types.
    if btf and (pair := btf.find(f"____btf_map_{name}", Kind.STRUCT)):
        types = [member.type_id for member in pair.members]
        if [btf.size_of(each) for each in types] == [key, value]:
            spec = spec._replace(key_type_id=types[0], value_type_id=types[1])
    return LegacyMap(spec, tc_id, inner_id, slot, tc_id if len(definition) in (24, 28) else None)


def link_legacy_maps(maps: Sequence[LegacyMap], functions: Sequence[Function]) -> list[MapSpec]:
    """Fill maps as tc does: an inner map by its id, a program by its section's name, `ID/SLOT`."""
    by_id = {each.id: each for each in maps if each.id}
    programs: dict[int, list[tuple[int, Reference]]] = {}
    for function in functions:
        if function.is_program and (place := _tail_call_place(function.section)):
            reference = Reference(Referent.FUNCTION, function.name, function.pc, function.name)
            programs.setdefault(place[0], []).append((place[1], reference))
    specs = []
    for spec, tc_id, inner_id, _, index in maps:
        if spec.type == _PROGRAM_ARRAY and tc_id:
            spec = spec._replace(initial=tuple(programs.get(tc_id, ())))
        elif spec.type in _OF_MAPS and (inner := by_id.get(inner_id)):
            reference = Reference(Referent.MAP, inner.spec.name, 0, inner.spec.name)
            initial = () if inner.inner_slot in _NO_SLOT else ((inner.inner_slot, reference),)
            spec = spec._replace(inner=inner.spec, initial=initial)
        elif spec.type in _OF_MAPS and index in range(len(maps)):
            leaf = maps[index or 0].spec
            spec = spec if leaf.type in (*_OF_MAPS, _PROGRAM_ARRAY) else spec._replace(inner=leaf)
        specs.append(spec)
    return specs


def _tail_call_place(section: str) -> tuple[int, int] | None:
    map_id, _, slot = section.partition("/")
    try:
        return int(map_id, 0), int(slot, 0)
    except ValueError:
        return None
