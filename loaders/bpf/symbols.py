"""The variables and externs of an eBPF object: ELF symbols joined with their BTF types."""

from collections import defaultdict
from collections.abc import Collection

from emu.errors import InputError
from emu.loaders.bpf.specs import Extern, Variable
from emu.loaders.btf.reader import Btf
from emu.loaders.btf.types import Kind, Type
from emu.loaders.elf import reader as elf


class Names:
    """Hands out unique names. Linked objects may hold two static things of one name."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, name: str) -> str:
        unique = name
        while unique in self._uses:
            self._uses[name] += 1
            unique = f"{name}.{self._uses[name]}"
        self._uses[unique] = 1
        return unique


class Symbols:
    def __init__(self, file: elf.Elf, btf: Btf | None) -> None:
        self.btf = btf
        self.table = file.read_symbols()
        self._by_section: dict[int, list[elf.Symbol]] = defaultdict(list)
        for symbol in self.table:
            if symbol.name and symbol.kind <= elf.FUNCTION:
                self._by_section[symbol.section].append(symbol)
        self._undefined = {s.name: s for s in self.table if s.name and s.section == elf.UNDEFINED}
        self._layouts = {each.name: each for each in btf.of_kind(Kind.DATASEC)} if btf else {}
        self._variable_names = Names()

    def within(self, section: elf.Section) -> list[elf.Symbol]:
        return self._by_section[section.number]

    def declaration(self, name: str, *kinds: Kind) -> Type | None:
        return self.btf.find(name, *kinds) if self.btf else None

    def variables(self, section: elf.Section) -> list[Variable]:
        """What a data or map section holds, in address order."""
        symbols = [each for each in self.within(section) if not each.name.startswith(".L")]
        found = self._described(section, symbols)
        for symbol in symbols:
            if symbol.value not in found:
                declared = self.declaration(symbol.name, Kind.VAR)
                type_id = declared.target if declared else 0
                found[symbol.value] = Variable(symbol.name, symbol.value, symbol.size, type_id)
        variables = []
        for _, (name, offset, size, type_id) in sorted(found.items()):
            if offset + size > section.size:
                raise InputError(f"{name!r} lies outside its section, {section.name!r}")
            variables.append(Variable(self._variable_names.claim(name), offset, size, type_id))
        return variables

    def externs(self, called: Collection[str]) -> list[Extern]:
        """Each undefined symbol. `called` tells the functions where there is no BTF."""
        homes = {
            member.type_id: name
            for name in (".ksyms", ".kconfig")
            if name in self._layouts
            for member in self._layouts[name].members
        }
        externs = []
        for name, symbol in self._undefined.items():
            extern = Extern(name, "", name in called, symbol.binding == elf.WEAK)
            if self.btf and (declared := self.declaration(name, Kind.VAR, Kind.FUNC)):
                is_function = declared.kind is Kind.FUNC
                extern = extern._replace(
                    section=homes.get(declared.id, ""),
                    is_function=is_function,
                    size=self.btf.size_of(declared.id),
                    type_id=declared.id if is_function else declared.target,
                )
            externs.append(extern)
        return externs

    def _described(self, section: elf.Section, symbols: list[elf.Symbol]) -> dict[int, Variable]:
        """The variables that BTF places in a section, by offset.

        Compilers leave most of BTF's offsets at zero, so a symbol's offset wins. Only a linker
        repeats a name, and it fills the offsets in.
        """
        layout = self._layouts.pop(section.name, None)
        if self.btf is None or layout is None:
            return {}
        offsets = defaultdict(list)
        for symbol in symbols:
            offsets[symbol.name].append(symbol.value)
        sizes = {symbol.value: symbol.size for symbol in symbols}
        found = {}
        for member in layout.members:
            declared = self.btf[member.type_id]
            named = offsets[declared.name]
            offset = named[0] if len(named) == 1 else member.offset
            # GCC 12 lists externs under .bss.
            was_stripped = offset not in sizes and declared.name not in self._undefined
            if declared.kind is Kind.VAR and (named or was_stripped):
                size = sizes.get(offset) or self.btf.size_of(declared.target)
                found[offset] = Variable(declared.name, offset, size, declared.target)
        return found
