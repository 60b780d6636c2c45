"""What an eBPF address belongs to."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter

from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.described import data_type, globals_in, map_info
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import INDEX_SHIFT, OFFSET_MASK, SPACE_MASK, SPACE_SHIFT, Memory, Space
from emu.ebpf.runtime.programs import Programs
from emu.instrument.regions import Region
from emu.loaders.bpf.specs import Variable
from emu.loaders.btf.reader import Btf


def locate(
    memory: Memory, run: Invocation, maps: MapTable, programs: Programs, address: int
) -> Region | None:
    if (map_ := maps.by_handle.get(address)) is not None:
        return Region("map", map_.name, 0, map=map_info(map_.spec, map_.btf))
    number, offset = address >> SPACE_SHIFT & SPACE_MASK, address & OFFSET_MASK
    if address == run.packet.address + offset and offset < len(run.packet.storage):
        return Region("packet", "packet", offset)  # whatever its size is by now
    start = address - offset
    size = len(memory.backing(start)) if 0 <= start < 1 << 64 else 0
    if not size or offset > size:
        return None
    space, index = memory.spaces[number], address >> INDEX_SHIFT
    if programs.is_stack(space):
        return Region("stack", f"stack[{index}]" if index else "stack", offset - size)
    if start == getattr(getattr(run, "context", None), "address", None):
        return Region("context", "ctx", offset)
    for map_ in maps.by_handle.values():
        if isinstance(map_, KeyedMap) and map_.has_value_at(start):
            if variables := globals_in(map_):
                return _variable(map_.btf, variables, offset, map_.name)
            info = map_info(map_.spec, map_.btf)
            return Region("value", map_.name, offset, info.value, info, map_.key_of(start))
    return _global(programs, space, offset) or Region("other", space.describe(index), offset)


def _global(programs: Programs, space: Space, offset: int) -> Region | None:
    for program in programs.loaded:
        for section in program.code.source.data:
            if program.data.sections[section.name] is space:
                return _variable(program.btf, section.variables, offset, section.name)
    return None


def _variable(btf: Btf | None, variables: Sequence[Variable], offset: int, section: str) -> Region:
    at = bisect_right(variables, offset, key=attrgetter("offset"))
    for name, start, size, type_id in variables[at - 1 : at]:
        if offset < start + size:
            return Region("global", name, offset - start, data_type(btf, type_id, size))
    return Region("global", section, offset)
