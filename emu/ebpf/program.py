"""A loaded eBPF object or raw stream."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from emu.ebpf.isa import listing
from emu.ebpf.options import OPTIONS
from emu.ebpf.runtime.code import Code
from emu.errors import UsageError
from emu.instrument.guest import Host, Machine, Program
from emu.instrument.image import Declarations, Routine
from emu.loaders.bpf.specs import BpfObject


class BpfProgram(Program):
    kind = "an eBPF program"
    isa = "ebpf"
    options = OPTIONS

    def __init__(self, name: str, data: bytes, source: BpfObject, *, is_raw: bool) -> None:
        self.source = source
        self.code = code = Code(name, source, data, is_raw=is_raw)
        self.data, self.image, self.entry_points = data, code.image, code.entry_points
        self.image.read_declarations = self._declarations
        self.listing_header = () if source.little_endian else (".endian big",)

    def start(self, host: Host, **settings: Any) -> Machine:
        from emu.ebpf.machine import BpfMachine

        machine = BpfMachine(self.code, self.find_entry_point, host, **settings)
        machine.kernel.invocation.has_old_rules = self.revision == 0
        return machine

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
        if name in self.code.functions:
            return name
        in_section = [n for n in self.entry_points if self.code.functions[n].section == name]
        if len(in_section) > 1:
            raise UsageError(f"section {name} has several programs: {', '.join(in_section)}")
        return in_section[0] if in_section else super().find_entry_point(name)
