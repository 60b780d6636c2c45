"""Reads an eBPF ELF object."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter

from emu.errors import InputError
from emu.loaders.bpf import maps as bpf_maps
from emu.loaders.bpf.btf_ext import BtfExt
from emu.loaders.bpf.functions import find_functions, local_calls
from emu.loaders.bpf.relocations import Place, Relocations
from emu.loaders.bpf.specs import (
    JUMP_TABLES,
    BpfObject,
    CodeSection,
    DataSection,
    Function,
    MapSpec,
    Reference,
    Referent,
    Variable,
)
from emu.loaders.bpf.symbols import Names, Symbols
from emu.loaders.btf.reader import Btf
from emu.loaders.elf.reader import COMMON, UNDEFINED, Elf, Section

# These speak to the loader or a debugger; they are data only if the program refers to them.
_METADATA = ("license", "version", ".eh_frame", ".BTF", ".BTF.ext")
_PC, _OFFSET = attrgetter("pc"), attrgetter("offset")


def read_object(data: bytes) -> BpfObject:
    file = Elf(data)
    if file.machine not in ("BPF", "NONE") or file.bits != 64:
        raise InputError(f"not an eBPF object: it is {file.bits}-bit ELF for {file.machine}")
    return _Reader(file).read()


class _Reader:
    def __init__(self, file: Elf) -> None:
        self.file = file
        types = file.section_named(".BTF")
        self.btf = Btf(bytes(types.data)) if types and types.size else None
        self.symbols = Symbols(file, self.btf)
        self.relocations = Relocations(file, self.symbols.table)
        self.code = lay_out_code(file.sections)
        self.functions: list[Function] = []
        # Each of these is keyed by section number.
        self.variables: dict[int, list[Variable]] = {}
        self.data_names: dict[int, str] = {}

    def read(self) -> BpfObject:
        uses = {
            section.pc + offset: place
            for number, section in self.code.items()
            for offset, place in self.relocations.of(self.file.sections[number])
        }
        pointers = self._find_data(uses)
        ext = self._read_ext()
        calls = dict(
            call
            for each in self.code.values()
            for call in local_calls(each, self.file.little_endian)
        )
        places = {*uses.values(), *(place for each in pointers.values() for place in each.values())}
        targets = {target for pc, target in calls.items() if pc not in uses} | {
            self._pc(place) for place in places if place.section in self.code
        }
        self.functions = find_functions(
            [(self.file.sections[number], section) for number, section in self.code.items()],
            self.symbols,
            ext.function_types() if ext else {},
            targets,
        )
        references = {place: self._reference(place) for place in sorted(places)}
        stored = {
            number: [(offset, references[place]) for offset, place in sorted(found.items())]
            for number, found in pointers.items()
        }
        licence = self.file.section_named("license")
        return BpfObject(
            self.file.little_endian,
            tuple(self.code.values()),
            tuple(self.functions),
            {pc: references[place] for pc, place in uses.items()},
            tuple(self._data_section(number, stored[number]) for number in self.data_names),
            tuple(self._maps(stored)),
            tuple(self.symbols.externs({uses[pc].symbol for pc in calls if pc in uses})),
            ext.lines() if ext else (),
            ext.core_relocations() if ext else (),
            self.btf,
            bytes(licence.data).partition(b"\0")[0].decode(errors="replace") if licence else "",
            tuple((each.name, _kind(each), each.size) for each in self.file.sections[1:]),
        )

    def _read_ext(self) -> BtfExt | None:
        section = self.file.section_named(".BTF.ext")
        if self.btf is None or section is None or not section.size:
            return None
        return BtfExt(section.data, self.btf, {each.name: each for each in self.code.values()})

    def _find_data(self, uses: dict[int, Place]) -> dict[int, dict[int, Place]]:
        """Note the data and map sections, and return the pointers that each of them holds."""
        pointers, names = {}, Names()
        used = {place.section for place in uses.values()}
        for section in self.file.sections[1:]:
            is_tables = section.name == JUMP_TABLES
            if not (section.is_data or is_tables):
                continue
            if section.number in used or (section.size and section.name not in _METADATA):
                self.variables[section.number] = self.symbols.variables(section)
                pointers[section.number] = {} if is_tables else dict(self.relocations.of(section))
                if not _holds_maps(section):
                    self.data_names[section.number] = names.claim(section.name)
        return pointers

    def _pc(self, place: Place) -> int:
        section = self.code[place.section]
        if place.offset % 8 or not 0 <= place.offset < len(section.data):
            raise InputError(f"a relocation points at no instruction of {section.name!r}")
        return section.pc + place.offset

    def _reference(self, place: Place) -> Reference:
        number, offset, symbol = place
        if number == UNDEFINED and symbol:
            return Reference(Referent.EXTERN, symbol, offset, symbol)
        if number in self.code:
            pc = self._pc(place)
            function = self.functions[bisect_right(self.functions, pc, key=_PC) - 1]
            return Reference(Referent.FUNCTION, function.name, pc, function.name)
        if number in self.data_names:
            label = self._label(self.file.sections[number], offset)
            return Reference(Referent.DATA, self.data_names[number], offset, label)
        if number == COMMON:
            raise InputError(f"{symbol!r} is a common symbol; compile with -fno-common")
        definition = self._variable_before(number, offset)
        if definition is not None and definition.offset == offset:
            return Reference(Referent.MAP, definition.name, 0, definition.name)
        raise InputError(
            f"a relocation points at {symbol or 'something'!r} that is no map, variable or function"
        )

    def _variable_before(self, number: int, offset: int) -> Variable | None:
        variables = self.variables.get(number, [])
        index = bisect_right(variables, offset, key=_OFFSET)
        return variables[index - 1] if index else None

    def _label(self, section: Section, offset: int) -> str:
        name, variable = section.name, self._variable_before(section.number, offset)
        if variable and offset < variable.offset + max(variable.size, 1):
            name, offset = variable.name, offset - variable.offset
        return f"{name}{offset:+#x}" if offset else name

    def _data_section(self, number: int, pointers: list[tuple[int, Reference]]) -> DataSection:
        section = self.file.sections[number]
        # Linux goes by the name: `.rodata.config` is constant whatever its flags say.
        writable = section.is_writable and not section.name.startswith(".rodata")
        name, variables = self.data_names[number], tuple(self.variables[number])
        return DataSection(
            name, section.size, bytes(section.data), writable, variables, tuple(pointers)
        )

    def _maps(self, pointers: dict[int, list[tuple[int, Reference]]]) -> Iterator[MapSpec]:
        legacy = []
        for number, variables in self.variables.items():
            section = self.file.sections[number]
            if section.name == ".maps":
                slots: dict[Variable, dict[int, Reference]] = {each: {} for each in variables}
                for offset, reference in pointers[number]:
                    if owner := self._variable_before(number, offset):
                        slots[owner][offset - owner.offset] = reference
                yield from (bpf_maps.btf_map(self.btf, *each) for each in slots.items())
            elif _holds_maps(section):
                for name, offset, size, _ in variables:
                    definition = section.data[offset:][: size or section.size // len(variables)]
                    legacy.append(bpf_maps.legacy_map(self.btf, name, definition, self.file.order))
        yield from bpf_maps.link_legacy_maps(legacy, self.functions)


def lay_out_code(sections: Sequence[Section]) -> dict[int, CodeSection]:
    code, pc = {}, 0
    for section in sections[1:]:
        if section.is_code and section.size:
            if section.size % 8:
                raise InputError(f"section {section.name!r} ends in the middle of an instruction")
            code[section.number] = CodeSection(section.name, pc, bytes(section.data))
            pc += section.size
    return code


def _holds_maps(section: Section) -> bool:
    return section.name == ".maps" or bpf_maps.is_legacy_section(section.name)


def _kind(section: Section) -> str:
    if section.is_code:
        return "code"
    if section.name.startswith((".debug", ".BTF")):
        return "debug"
    if section.is_data and section.name not in _METADATA:
        return "maps" if _holds_maps(section) else "data"
    kinds = {"REL": "relocations", "RELA": "relocations", "SYMTAB": "symbols", "STRTAB": "strings"}
    return kinds.get(section.kind, "other")
