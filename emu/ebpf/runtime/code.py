"""The description of some code, ready to be loaded into any number of kernels."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from emu.ebpf.isa.frames import frame_bytes
from emu.ebpf.isa.image import build_image
from emu.ebpf.isa.table import SLOT, WIDE_LOAD
from emu.ebpf.isa.validate import find_problems, refusal
from emu.ebpf.runtime.guesses import likely_helpers
from emu.ebpf.runtime.program_types import TYPES, ProgramType, type_of_parameter, type_of_section
from emu.errors import InputError
from emu.loaders.bpf.specs import BpfObject, Reference, Referent

MAX_INSTRUCTIONS = 2_000_000  # twice what Linux's verifier will look at


def check_code_size(name: str, size: int) -> None:
    if size > 8 * MAX_INSTRUCTIONS:
        raise InputError(f"{name}: past the limit of {MAX_INSTRUCTIONS:,} instructions")


class Code:
    """`file` is what it was read from, if anything: its DWARF tells some types."""

    is_constant = True

    def __init__(
        self, name: str, source: BpfObject, file: bytes = b"", *, is_raw: bool = False
    ) -> None:
        self.size = sum(len(section.data) for section in source.code)
        check_code_size(name, self.size)
        self.source, self.file, self.is_raw = source, file, is_raw
        self._moved: dict[int, Code] = {}
        self.image = build_image(name, source, b"" if is_raw else file)
        self.functions = {function.name: function for function in source.functions}
        # A library has no programs, but its functions are still worth testing.
        self.entry_points = [f.name for f in source.functions if f.is_program] or [*self.functions]

    @cached_property
    def problems(self) -> dict[int, str]:
        """By pc, why an instruction cannot run. Each is a fault only if it is reached."""
        return dict(find_problems(self.image))

    @cached_property
    def frame_sizes(self) -> dict[int, int]:
        return {routine.pc: frame_bytes(routine) for routine in self.image.routines}

    @cached_property
    def likely_helpers(self) -> dict[int, int]:
        """By the pc of a call through a register, a helper's number."""
        found = (likely_helpers(routine, self.source) for routine in self.image.routines)
        return {pc: number for each in found for pc, number in each.items()}

    @cached_property
    def throws(self) -> bool:
        return any(extern.name.startswith("bpf_throw") for extern in self.source.externs)

    @cached_property
    def exception_callbacks(self) -> dict[int, int]:
        """By a program's pc, that of the function that takes the cookie when it throws."""
        from emu.loaders.btf.types import Kind

        btf, prefix, found = self.source.btf, "exception_callback:", {}
        pcs = {function.type_id: function.pc for function in self.source.functions}
        for tag in btf.of_kind(Kind.DECL_TAG) if btf else ():
            if tag.name.startswith(prefix) and tag.target in pcs:
                if (callback := self.functions.get(tag.name.removeprefix(prefix))) is None:
                    raise InputError(f"{self.image.name}: the tag {tag.name!r} names no function")
                found[pcs[tag.target]] = callback.pc
        return found

    def check(self) -> None:
        """That it is whole, and that not every run of it must fail."""
        if not self.source.little_endian:
            raise InputError(
                f"{self.image.name}: a big-endian object can be disassembled but not run; "
                "build it with -target bpfel"
            )
        for last in (routine.instructions[-1] for routine in self.image.routines[-1:]):
            if self.is_raw and last.size < SLOT * (1 + (last.raw[0] == WIDE_LOAD)):
                raise refusal(last, self.problems[last.pc])
        if self.problems and len(self.entry_points) == 1:
            only = self.image.routine_at(self.functions[self.entry_points[0]].pc)
            for ins in only.blocks[0].instructions if only else ():
                if ins.pc in self.problems:
                    raise refusal(ins, self.problems[ins.pc])

    def type_of(self, name: str, given: ProgramType | None = None) -> ProgramType | None:
        """From the section's name, or else from the first parameter's type, or else as given."""
        if self.is_raw:
            return given or TYPES["raw"]
        function, btf = self.functions[name], self.source.btf
        if found := type_of_section(function.section):
            return found
        if btf and function.type_id and (parameters := btf.parameters(function.type_id)):
            words = btf.type_name(parameters[0].type_id).replace("*", " ").split()
            found = next(filter(None, map(type_of_parameter, words)), None)
        if found and not (given and given.structs == found.structs):  # several types share some
            return found
        # iproute2 names the stages of a tc program MAP/SLOT.
        is_stage = function.section[:1].isdigit() and "/" in function.section
        return given or (TYPES["tc"] if is_stage else None)

    def moved(self, by: int) -> "Code":
        """The same code, with `by` added to every pc."""
        if by in self._moved:
            return self._moved[by]

        def placed(items: Iterable[Any]) -> list[Any]:
            return [item._replace(pc=item.pc + by) for item in items]

        def aimed(slots: Iterable[tuple[int, Reference]]) -> list[tuple[int, Reference]]:
            return [
                (at, to._replace(offset=to.offset + by * (to.referent is Referent.FUNCTION)))
                for at, to in slots
            ]

        old = self.source
        source = old._replace(
            code=placed(old.code),
            functions=placed(old.functions),
            lines=placed(old.lines),
            core_relocations=placed(old.core_relocations),
            references={pc + by: to for pc, to in aimed(old.references.items())},
            data=[section._replace(pointers=aimed(section.pointers)) for section in old.data],
            maps=[spec._replace(initial=aimed(spec.initial)) for spec in old.maps],
        )
        self._moved[by] = code = Code(self.image.name, source, self.file, is_raw=self.is_raw)
        code.image.base, code.image.read_declarations = by, self.image.read_declarations
        return code
