"""The eBPF assembler: LLVM's syntax in, bare code or an object out."""

from itertools import accumulate

from emu.ebpf.asm import forms
from emu.ebpf.asm.elf import Relocation, RelocationType, write_object
from emu.ebpf.asm.forms import Parsed
from emu.ebpf.asm.text import Place, Value
from emu.ebpf.asm.unit import Fixup, Section, Symbol, Unit
from emu.ebpf.isa import helper_numbers
from emu.ebpf.isa.table import SLOT, Kind
from emu.errors import InputError, unknown_name

_HELPERS = {helper.name: number for number, helper in helper_numbers.SIGNATURES.items()}


def assemble(text: str, name: str = "<assembly>") -> bytes:
    """Bare code, section after section. Code that refers to data needs, and gets, an object."""
    unit = Unit(text, name)
    return _Linker(unit, as_object=_needs_loader(unit)).output()


def assemble_program(text: str, name: str) -> bytes:
    """Like `assemble`, but an object also where bare code would lose which program is which."""
    unit = Unit(text, name)
    if "main" in unit.symbols and unit.symbols["main"].binding == "local":
        unit.symbols["main"].binding = "global"
    placed = any(s.is_code and s.data and s.name != ".text" for s in unit.sections.values())
    exported = [s for s in unit.symbols.values() if s.binding != "local" and _in_code(s)]
    elsewhere = any(symbol.offset for symbol in exported)
    return _Linker(unit, placed or elsewhere or unit.big_endian or _needs_loader(unit)).output()


def _in_code(symbol: Symbol) -> bool:
    return symbol.section is not None and symbol.section.is_code


def _needs_loader(unit: Unit) -> bool:
    """Whether the code takes an address, or calls a function that BTF declares."""
    for section in unit.sections.values():
        for fixup in section.fixups if section.is_code else ():
            name = fixup.value.symbol
            if fixup.instruction is None or name in unit.constants:
                continue
            if fixup.instruction.pending == "wide":
                return True
            if ".BTF" in unit.sections and not unit.symbol(name).section:
                return True
    return False


class _Linker:
    """Fills in the operands that are names, or leaves relocations for them as LLVM would."""

    def __init__(self, unit: Unit, as_object: bool) -> None:
        self._unit, self._as_object = unit, as_object
        self._code = [section for section in unit.sections.values() if section.is_code]
        starts = accumulate((len(section.data) for section in self._code), initial=0)
        self._starts = dict(zip(self._code, starts, strict=False))
        self._relocations: dict[Section, list[Relocation]] = {}

    def output(self) -> bytes:
        unit = self._unit
        for section in unit.sections.values() if self._as_object else self._code:
            for fixup in section.fixups:
                if fixup.instruction:
                    data = unit.in_order(self._instruction(section, fixup, fixup.instruction))
                else:
                    data = unit.integer(self._datum(section, fixup), fixup.size, fixup.place)
                section.data[fixup.offset : fixup.offset + fixup.size] = data
        if not self._as_object:
            return b"".join(section.data for section in self._code)
        sizes = {s: self._number(*s.size) for s in unit.symbols.values() if s.size}
        return write_object(unit, self._relocations, sizes)

    def _instruction(self, section: Section, fixup: Fixup, parsed: Parsed) -> bytes:
        value, place = fixup.value, fixup.place
        here, constants = place.at(parsed.column), self._unit.constants
        if value.symbol in constants:
            return parsed.encode(place, self._number(value, here))
        if parsed.form.kind is Kind.HELPER and not parsed.form.op:
            if not self._unit.symbol(value.symbol).section and value.symbol in _HELPERS:
                return parsed.encode(place, _HELPERS[value.symbol] + value.number)
            parsed = forms.as_local_call(parsed)
        if parsed.pending == "wide":
            address = self._relocate(section, fixup, RelocationType.WIDE_LOAD, here)
            return parsed.encode(place, address)
        if parsed.pending not in ("jump", "far"):
            raise here.error(unknown_name("constant", value.symbol, constants))
        is_call = parsed.form.kind is Kind.LOCAL_CALL
        target = self._unit.symbol(value.symbol)
        is_near = target.section is section and target.binding == "local"
        if is_call and self._as_object and not is_near:
            distance = self._relocate(section, fixup, RelocationType.CALL, here)
        else:
            distance = self._distance(section, fixup, here, is_call)
        if distance % SLOT:
            raise here.error(f"{value.symbol!r} is not a whole number of instructions away")
        return parsed.encode(place, distance // SLOT - 1)

    def _distance(self, section: Section, fixup: Fixup, place: Place, is_call: bool) -> int:
        target = self._unit.symbol(fixup.value.symbol)
        if target.section is None:
            raise self._undefined(target.name, place, with_helpers=is_call)
        if not target.section.is_code or (self._as_object and target.section is not section):
            raise place.error(f"{target.name!r} is in another section, {target.section.name}")
        address = self._starts[target.section] + target.offset + fixup.value.number
        return address - self._starts[section] - fixup.offset

    def _datum(self, section: Section, fixup: Fixup) -> int:
        value = fixup.value
        if value.base or value.symbol in self._unit.constants:
            return self._number(value, fixup.place)
        if section.is_code or fixup.size < 4:
            raise fixup.place.error(f"the address of {value.symbol!r} cannot be stored here")
        kind = RelocationType.DATA_64 if fixup.size == 8 else RelocationType.DATA_32
        kind = RelocationType.BTF_32 if section.name.startswith(".BTF") else kind
        return self._relocate(section, fixup, kind, fixup.place)

    def _number(self, value: Value, place: Place) -> int:
        """A constant, or the distance between two labels."""
        if not value.base and (not value.symbol or value.symbol in self._unit.constants):
            return value.number + self._unit.constants.get(value.symbol, 0)
        end, start = (self._unit.symbols.get(name) for name in (value.symbol, value.base))
        if not (end and start and end.section and end.section is start.section):
            raise place.error("expected a number, or the distance between labels of one section")
        return end.offset - start.offset + value.number

    def _relocate(self, section: Section, fixup: Fixup, kind: RelocationType, place: Place) -> int:
        """Returns what stays in the code or data, for the loader to add to."""
        symbol = self._unit.symbol(fixup.value.symbol)
        # Only BTF can say what an undefined name is.
        if symbol.section is None and (".BTF" not in self._unit.sections or symbol.is_temporary):
            raise self._undefined(symbol.name, place, with_helpers=kind is RelocationType.CALL)
        target = symbol.section if symbol.section and symbol.binding == "local" else symbol
        self._relocations.setdefault(section, []).append(Relocation(fixup.offset, kind, target))
        return fixup.value.number + (0 if target is symbol else symbol.offset)

    def _undefined(self, name: str, place: Place, with_helpers: bool) -> InputError:
        if ":" in name:
            return place.error(f"there is no label {name[2:].partition(':')[0]} in that direction")
        labels = [s.name for s in self._unit.symbols.values() if s.section and ":" not in s.name]
        if with_helpers:
            return place.error(unknown_name("function or helper", name, [*labels, *_HELPERS]))
        return place.error(unknown_name("label", name, labels))
