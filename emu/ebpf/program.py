"""A loaded eBPF object or raw stream."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from emu.ebpf import listing
from emu.ebpf.image import build_image
from emu.ebpf.options import OPTIONS
from emu.ebpf.program_types import TYPES, ProgramType, type_of_parameter, type_of_section
from emu.ebpf.validate import validate
from emu.errors import InputError, UsageError
from emu.instrument.guest import Host, Program
from emu.instrument.image import Routine
from emu.loaders.bpf.specs import BpfObject

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

MAX_INSTRUCTIONS = 2_000_000  # twice what Linux's verifier will look at


def check_code_size(name: str, size: int) -> None:
    if size > 8 * MAX_INSTRUCTIONS:
        raise InputError(f"{name}: past the limit of {MAX_INSTRUCTIONS:,} instructions")


class BpfProgram(Program):
    kind = "an eBPF program"
    isa = "ebpf"
    options = OPTIONS

    def __init__(self, name: str, data: bytes, source: BpfObject, *, is_raw: bool) -> None:
        check_code_size(name, sum(len(section.data) for section in source.code))
        self.data, self.source, self.is_raw = data, source, is_raw
        self.image = build_image(name, source)
        self.listing_header = () if source.little_endian else (".endian big",)
        self.functions = {function.name: function for function in source.functions}
        # A library has no programs, but its functions are still worth testing.
        self.entry_points = [f.name for f in source.functions if f.is_program] or [*self.functions]

    def start(self, host: Host, **settings: Any) -> BpfMachine:
        from emu.ebpf.machine import BpfMachine

        if not self.source.little_endian:
            raise InputError(
                f"{self.image.name}: a big-endian object can be disassembled but not run; "
                "build it with -target bpfel"
            )
        self._validated  # noqa: B018
        return BpfMachine(self, host, **settings)

    @cached_property
    def _validated(self) -> None:
        validate(self.image)

    def describe(self) -> dict[str, Any]:
        from emu.ebpf.describe import describe

        return describe(self)

    def raw_rows(self, routine: Routine) -> Iterable[tuple[int, bytes, str]]:
        if not self.source.little_endian:
            return super().raw_rows(routine)
        return listing.raw_rows(self._code, routine.pc, routine.pc + routine.size)

    @cached_property
    def _code(self) -> bytes:
        return b"".join(section.data for section in self.source.code)

    def find_entry_point(self, name: str | None) -> str:
        """By function or by section. Naming a subprogram runs it by itself."""
        if name in self.functions:
            return name
        in_section = [n for n in self.entry_points if self.functions[n].section == name]
        if len(in_section) > 1:
            raise UsageError(f"section {name} has several programs: {', '.join(in_section)}")
        return in_section[0] if in_section else super().find_entry_point(name)

    def type_of(self, name: str) -> ProgramType | None:
        """From the section's name, or else from the type of the first parameter."""
        if self.is_raw:
            return TYPES["raw"]
        function, btf = self.functions[name], self.source.btf
        if found := type_of_section(function.section):
            return found
        if btf and function.type_id and (parameters := btf.parameters(function.type_id)):
            words = btf.type_name(parameters[0].type_id).replace("*", " ").split()
            found = next(filter(None, map(type_of_parameter, words)), None)
        # iproute2 names the stages of a tc program MAP/SLOT.
        is_stage = function.section[:1].isdigit() and "/" in function.section
        return found or (TYPES["tc"] if is_stage else None)
