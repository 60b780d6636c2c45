"""Loading an object: its code, and the maps that it declares."""

from collections.abc import Mapping

from emu.ebpf.kernel.kernel import Kernel
from emu.ebpf.maps.base import ANY, Map, key_at
from emu.ebpf.maps.references import MapOfMaps, ProgramArray, id_of
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.program_types import ProgramType
from emu.ebpf.runtime.programs import LoadedProgram
from emu.errors import InputError
from emu.loaders.bpf.specs import MapSpec, Referent


def load_object(
    kernel: Kernel,
    code: Code,
    type: ProgramType | None = None,
    shared: Mapping[str, Map] = {},
    names: Mapping[str, str] = {},
) -> LoadedProgram:
    """`shared` has maps that exist already, by the names that this code has for them.

    `names` has what the kernel is to call the others, if not the same.
    """
    program = kernel.add_program(code, type)
    code = program.code  # at its own pcs
    made = {
        spec.name: kernel.maps.create(
            spec._replace(name=names.get(spec.name, spec.name)), program.btf, code
        )
        for spec in code.source.maps
        if spec.name not in shared
    }
    maps = {**shared, **made}
    for spec in code.source.maps:
        _fill(maps[spec.name], spec, maps)
    kernel.link(program, maps)
    return program


def _fill(map_: Map, spec: MapSpec, maps: Mapping[str, Map]) -> None:
    """With the programs or maps that its definition names."""
    for index, reference in spec.initial:
        inner = maps.get(reference.name) if reference.referent is Referent.MAP else None
        value = key_at(id_of(inner) if inner else reference.offset)
        if (
            isinstance(map_, ProgramArray | MapOfMaps)
            and map_.key_size == 4
            and not map_.update(key_at(index), value, ANY)
        ):
            continue
        why = inner and isinstance(map_, MapOfMaps) and map_.mismatch(inner)
        raise InputError(
            f"map {map_.name} cannot hold {reference.name} at index {index}: "
            f"{why or 'it has no such slot'}"
        )
