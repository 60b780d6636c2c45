"""Maps that hold programs or other maps."""

from emu.ebpf.maps.array import Array
from emu.ebpf.maps.base import Definition, Handles, Map, index_of
from emu.ebpf.maps.flags import INNER_MAP
from emu.ebpf.maps.slots import Slots
from emu.ebpf.runtime.errno import EINVAL
from emu.ebpf.runtime.invocation import ProgramContext
from emu.ebpf.runtime.memory import SPACE_SHIFT, Bytes, Memory
from emu.ebpf.runtime.program_types import type_of_section
from emu.ebpf.runtime.programs import Programs
from emu.errors import Fault
from emu.jit import compiled, u64


class ProgramArray(Slots):
    """A value is the program's pc."""

    suits: u64  # the address of a context whose type all its programs are known to have

    def __init__(self, memory: Memory, programs: Programs, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._programs = programs

    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        if index_of(value) not in self._programs.routines:
            return -EINVAL
        self.suits = 0
        return super().update(key, value, flags)

    def check_type(self, context: ProgramContext) -> None:
        """Only sections are trusted to tell types."""
        own = type_of_section(context.function.section)
        for _, value in self.entries() if own is context.type else ():
            name = self._programs.routines[pc := index_of(value)].name
            function = self._programs.at(pc).code.functions.get(name)
            if function and (other := type_of_section(function.section)) and other is not own:
                raise Fault(
                    f"map {self.name} holds the {other.name} program {name}, "
                    f"so Linux lets no {context.type.name} program use it",
                    kind="call",
                )
        self.suits = context.address


class MapOfMaps(Slots):
    """A value is the inner map's id, and a program's lookup gives its handle."""

    def __init__(self, memory: Memory, handles: Handles, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._handles = handles

    @compiled
    def lookup(self, key: Bytes) -> int:
        return max(self.number_of(key), 0) << SPACE_SHIFT

    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        inner = self._handles.get(index_of(value) << SPACE_SHIFT)
        if inner is None or self.mismatch(inner):
            return -EINVAL
        return super().update(key, value, flags)

    def mismatch(self, inner: Map) -> str | None:
        """Why Linux would not let this map hold that one."""
        if isinstance(inner, MapOfMaps | ProgramArray):
            return f"a {inner.kind.name} cannot be an inner map"
        if self.template is None:
            return None
        template = self.template.spec
        if template.type != inner.spec.type:
            return f"{inner.name} is of type {inner.kind.name}, not {self.template.kind.name}"
        fields = ["key_size", "value_size", "flags"]
        if isinstance(inner, Array) and not template.flags & INNER_MAP:
            fields.append("max_entries")
        for field in fields:
            if (found := getattr(inner.spec, field)) != (wanted := getattr(template, field)):
                return f"{inner.name} has {field} {found}, not {wanted}"
        return None


def id_of(map_: Map) -> int:
    return map_.handle >> SPACE_SHIFT
