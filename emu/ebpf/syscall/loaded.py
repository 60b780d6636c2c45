"""The types and programs that bpf() has put into a kernel, and the steps that put them there."""

from collections.abc import Iterable
from typing import Any

from emu.ebpf.isa.integers import WORD
from emu.ebpf.kernel.kernel import Kernel
from emu.ebpf.maps.array import Array
from emu.ebpf.maps.base import KeyedMap, Map
from emu.ebpf.maps.buffers import RingBuffer
from emu.ebpf.runtime.invocation import ProgramContext
from emu.ebpf.runtime.programs import LoadedProgram
from emu.ebpf.syscall import steps
from emu.ebpf.syscall.code import describe
from emu.ebpf.syscall.sources import ObjectFiles
from emu.errors import InputError
from emu.instrument.steps import Step
from emu.loaders.bpf.specs import MapSpec, Referent
from emu.loaders.btf.reader import Btf

_MOST_CPUS, _MAP_STRUCT_BYTES = 8192, 1024


class Loaded:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.files = kernel, ObjectFiles()
        kernel.maps.least_struct_bytes = _MAP_STRUCT_BYTES
        self.types: dict[int, Btf] = {}
        self.programs: dict[str, LoadedProgram] = {}

    def context_for(self, label: str) -> ProgramContext:
        program = self.programs[label]
        return self.kernel.context_for(program, program.code.entry_points[0])

    def perform(self, step: Step) -> Any:
        maps = self.kernel.maps
        match step:
            case steps.AddTypes(number=0):
                self.kernel.linux.btf = Btf(step.data)
            case steps.AddTypes():
                self.types[step.number] = Btf(step.data)
            case steps.AddObjectFile():
                self.files.add(step.data)
            case steps.CreateMap():
                return self._create(step)
            case steps.FreeMap():
                maps.free(maps.by_name[step.name])
            case steps.DeleteAll() if isinstance(map_ := maps.by_name[step.name], KeyedMap):
                return map_.delete_some(step.keys)
            case steps.Consume() if isinstance(ring := maps.by_name[step.name], RingBuffer):
                ring.consume_to(step.position)
            case steps.LoadProgram():
                self._load(step)
            case _:
                raise InputError("a saved step does not fit the program's maps")
        return None

    def _create(self, step: steps.CreateMap) -> Map:
        inner = spec_of(f"{step.name}.inner", step.inner) if step.inner else None
        spec = spec_of(step.name, step.shape)._replace(inner=inner)
        map_ = self.kernel.maps.create(spec, self.types.get(step.btf))
        if isinstance(map_, KeyedMap):
            map_.cpus = min(max(step.cpus, map_.cpus), _MOST_CPUS)
        elif isinstance(map_, RingBuffer):
            map_.has_own_reader = True
        return map_

    def _load(self, step: steps.LoadProgram) -> None:
        maps = self.kernel.maps.by_name
        try:
            code = describe(step, self.types.get(step.btf), maps)
        except (ValueError, TypeError):
            raise InputError("a saved program is malformed") from None
        program, used = self.kernel.add_program(code), {}
        for referent, name, *_ in code.source.references.values():
            if referent is Referent.MAP:
                used[name] = maps[name]
            elif referent is Referent.DATA and isinstance(array := maps[name], Array):
                program.data.addresses[name] = array.address_at(0)
        self.kernel.maps.show_fields_to(program, is_relocated=self.kernel.linux.btf is not None)
        program.code.image.is_from_file = False
        self.files.lend_to(program.code)
        self.kernel.link(program, used)
        self.programs[step.label] = program


def spec_of(name: str, shape: Iterable[int]) -> MapSpec:
    type, key, value, entries, flags, extra, key_id, value_id = (
        *(number & WORD for number in shape),
        *[0] * 8,
    )[:8]
    return MapSpec(name, type, key, value, entries, flags, extra, key_id, value_id)
