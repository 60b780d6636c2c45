"""What `emu info` says of an eBPF object."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from emu.ebpf.maps.kinds import kind_of
from emu.ebpf.runtime.code import Code
from emu.instrument.image import Routine
from emu.loaders.bpf.specs import BpfObject, MapSpec

Row = dict[str, Any]


def describe(program: Code) -> Row:
    source, routines = program.source, program.image.routines
    helpers = Counter(ins.callee for ins in program.image.instructions if ins.is_syscall)
    entry_points = set(program.entry_points)
    return {
        "byte_order": "little" if source.little_endian else "big",
        "license": source.license or None,
        "btf_types": len(source.btf) if source.btf else 0,
        "core_relocations": len(source.core_relocations),
        "programs": [_program(program, r) for r in routines if r.name in entry_points],
        "maps": [_map(source, spec) for spec in source.maps],
        "globals": list(_globals(source)),
        "helpers": [{"name": name, "calls": calls} for name, calls in helpers.most_common()],
        "sections": [{"name": n, "kind": kind, "size": size} for n, kind, size in source.sections],
        "symbols": list(_symbols(source)),
    }


def _program(program: Code, routine: Routine) -> Row:
    program_type = program.type_of(routine.name)
    return {
        "name": routine.name,
        "type": program_type.name if program_type else None,
        "section": program.functions[routine.name].section,
        "pc": routine.pc,
        "instructions": len(routine.instructions),
    }


def _type_name(source: BpfObject, type_id: int) -> str | None:
    return source.btf.type_name(type_id) if source.btf and type_id else None


def _map(source: BpfObject, spec: MapSpec) -> Row:
    return {
        "name": spec.name,
        "type": kind_of(spec).name,
        "key": _type_name(source, spec.key_type_id),
        "key_size": spec.key_size,
        "value": kind_of(spec.inner).name if spec.inner else _type_name(source, spec.value_type_id),
        "value_size": spec.value_size,
        "max_entries": spec.max_entries,
        "flags": spec.flags,
    }


def _globals(source: BpfObject) -> Iterator[Row]:
    for section in source.data:
        for variable in section.variables:
            yield {
                "name": variable.name,
                "type": _type_name(source, variable.type_id),
                "section": section.name,
                "offset": variable.offset,
                "size": variable.size,
                "writable": section.writable,
            }


def _symbols(source: BpfObject) -> Iterator[Row]:
    def row(name: str, kind: str, section: str | None, size: int | None) -> Row:
        return {"name": name, "kind": kind, "section": section, "size": size}

    for function in source.functions:
        kind = "program" if function.is_program else "function"
        yield row(function.name, kind, function.section, function.size)
    yield from (row(spec.name, "map", None, None) for spec in source.maps)
    for section in source.data:
        yield from (row(v.name, "variable", section.name, v.size) for v in section.variables)
    for extern in source.externs:
        kind = "kernel function" if extern.is_function else "kernel variable"
        yield row(extern.name, kind, extern.section or None, extern.size or None)
