"""A loaded eBPF object or raw stream."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

from emu.ebpf.api.names import Names, labels_of
from emu.ebpf.isa import listing
from emu.ebpf.options import OPTIONS
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.linux import REVISION
from emu.errors import UsageError, unknown_name
from emu.instrument.guest import Host, Machine, Program
from emu.instrument.image import Declarations, Routine
from emu.loaders.bpf.specs import BpfObject


class BpfProgram(Program):
    kind = "an eBPF program"
    isa = "ebpf"
    options = OPTIONS
    revision = REVISION

    def __init__(self, name: str, data: bytes, source: BpfObject, *, is_raw: bool) -> None:
        self.source = source
        self.code = code = Code(name, source, data, is_raw=is_raw)
        self.data, self.image, self.entry_points = data, code.image, code.entry_points
        self.image.read_declarations = self._declarations
        self.listing_header = () if source.little_endian else (".endian big",)
        self._name_functions([code])

    def start(self, host: Host, **settings: Any) -> Machine:
        from emu.ebpf.machine import BpfMachine

        parts = self._codes, self._functions, self.find_entry_point
        return BpfMachine(*parts, host, self.revision, **settings)

    def joined(self, others: Sequence[Program]) -> Program:
        codes = [self.code]
        for other in others:
            if not isinstance(other, BpfProgram):
                raise UsageError(f"{other.image.name}: is {other.kind}, not an eBPF object")
            codes.append(other.code)
        joined = copy(self)
        joined.others = others
        joined._name_functions(codes)
        first = next(iter(joined._codes))
        joined.entry_points = [joined._functions.of[first, name] for name in self.code.entry_points]
        return joined

    def can_start(self, entry_point: str, flags: Mapping[str, Any]) -> bool:
        own = entry_point.rpartition(":")[2]
        return "type" in flags or own not in self.code.functions or bool(self.code.type_of(own))

    def describe(self) -> dict[str, Any]:
        from emu.ebpf.api.describe import describe

        return describe(self.code)

    def raw_rows(self, routine: Routine) -> Iterable[tuple[int, bytes, str]]:
        if not self.source.little_endian:
            return super().raw_rows(routine)
        return listing.raw_rows(self._code, routine.pc, routine.pc + routine.size)

    def _declarations(self) -> Declarations:
        from emu.ebpf.maps.described import ObjectDeclarations

        return ObjectDeclarations(self.source)

    @cached_property
    def _code(self) -> bytes:
        return b"".join(section.data for section in self.source.code)

    def find_entry_point(self, name: str | None) -> str:
        """By function or by section. Naming a subprogram runs it by itself."""
        if name is None:
            return super().find_entry_point(name)
        if found := self._functions.get(name):
            return found
        programs, in_section = [], []
        for label, code in self._codes.items():
            for own in code.entry_points:
                programs.append(listed := self._functions.of[label, own])
                if name in (section := code.functions[own].section, f"{label}:{section}"):
                    in_section.append(listed)
        if len(in_section) > 1:
            raise UsageError(f"section {name} has several programs: {', '.join(in_section)}")
        if not in_section:
            raise UsageError(unknown_name("program", name, programs))
        return in_section[0]

    def _name_functions(self, codes: Sequence[Code]) -> None:
        self._codes = dict(zip(labels_of(code.image.name for code in codes), codes, strict=True))
        self._functions = Names({label: code.functions for label, code in self._codes.items()})
