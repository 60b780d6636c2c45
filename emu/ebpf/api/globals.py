"""`session.globals`."""

from collections.abc import Iterator, Mapping, MutableMapping
from functools import cached_property
from typing import Any

from emu.ebpf.api import steps
from emu.ebpf.api.names import Names
from emu.ebpf.api.steps import Do
from emu.ebpf.maps.opaque import OpaqueField, fields_within
from emu.ebpf.runtime.programs import LoadedProgram
from emu.ebpf.runtime.values import Codec, Missing
from emu.errors import UsageError, unknown_name

MAX_SHOWN_GLOBAL_BYTES = 1 << 20  # a few bytes of an object can declare gigabytes of zeros


class Globals(MutableMapping[str, Any]):
    """Variables by name, typed by BTF. A name may go on into a field: `config.port`, `table[3]`."""

    def __init__(self, programs: Mapping[str, LoadedProgram], do: Do) -> None:
        self.programs, self._do = programs, do
        self._as_loaded = {
            (label, section.name): bytes(
                each.data.sections[section.name].storage[: len(section.data)]
            )
            for label, each in programs.items()
            for section in each.code.source.data
        }
        self._assigned: set[str] = set()

    def __getitem__(self, path: str) -> Any:
        name, field = self._split(path)
        storage, codec = self.find(name)
        return codec.decode_field(bytes(storage), field)

    def __setitem__(self, path: str, value: object) -> None:
        name, field = self._split(path)
        storage, codec = self.find(name)
        data = codec.encode_field(bytes(storage), field, value)
        self._do(steps.SetGlobal(name=name, value=data))

    def __delitem__(self, path: str) -> None:
        raise UsageError(f"global {path} can be set, but not deleted")

    def __repr__(self) -> str:
        return f"<globals {', '.join(self)}>"

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._names.get(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.places)

    def __len__(self) -> int:
        return len(self._names.places)

    def find(self, name: str) -> tuple[memoryview, Codec]:
        program, own = self.place(name)
        storage, type_id = program.data.variables[own]
        return storage, Codec(program.btf, type_id, len(storage), f"global {name}")

    def opaque_fields(self, name: str) -> list[OpaqueField]:
        program, own = self.place(name)
        type_id = program.data.variables[own].type_id
        return fields_within(program.btf, type_id) if program.btf and type_id else []

    def perform(self, step: steps.SetGlobal) -> bool:
        """True if an extern has gained its first value."""
        program, own = self.place(step.name)
        self._assigned.add(self._names.get(step.name) or "")
        return program.data.store(own, step.value)

    def changed(self) -> Iterator[tuple[str, bytes]]:
        """Those that are not as they were loaded."""
        for label, program in self.programs.items():
            source, variables = program.code.source, program.data.variables
            for section in source.data:
                for name, offset, size, _ in section.variables:
                    first = self._as_loaded[label, section.name][offset : offset + size]
                    if (value := bytes(variables[name].storage)) != first.ljust(size, b"\0"):
                        yield self._names.of[label, name], value
            for extern in source.externs:
                if (name := self._names.of.get((label, extern.name), "")) in self._assigned:
                    yield name, bytes(variables[extern.name].storage)

    def shown(self) -> Iterator[tuple[str, Any]]:
        """For a report."""
        room = MAX_SHOWN_GLOBAL_BYTES
        for name in self:
            if "____fmt" in name:  # bpf_printk's own
                continue
            program, own = self.place(name)
            (storage, type_id), btf = program.data.variables[own], program.btf
            size = max(len(storage), btf.size_of(type_id) if btf and type_id else 0)
            if size > room:
                yield name, f"({size:,} bytes, too many to show)"
            else:
                room -= size
                yield name, self.find(name)[1].shown(bytes(storage))

    @cached_property
    def _names(self) -> Names:
        return Names({label: program.data.variables for label, program in self.programs.items()})

    def place(self, name: str) -> tuple[LoadedProgram, str]:
        """Its object, and its name there."""
        if (listed := self._names.get(name)) is None:
            raise Missing(unknown_name("global", name, self))
        label, own = self._names.places[listed]
        return self.programs[label], own

    def _split(self, path: str) -> tuple[str, str]:
        # A function's static variable has a dot in its own name, so the longest name wins.
        cuts = [n for n, letter in enumerate(path + ".") if letter in ".["]
        end = next((n for n in reversed(cuts) if path[:n] in self), cuts[0])
        return path[:end], path[end:].removeprefix(".")
