"""An eBPF program's variables, maps and packet, for a debugger."""

import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from emu.ebpf.api.keyed_views import KeyedView
from emu.ebpf.api.locals import Locals
from emu.ebpf.kernel.kernel import Kernel
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.described import globals_in
from emu.ebpf.maps.dwarf_types import dwarf_units
from emu.ebpf.runtime.code import Code
from emu.errors import UsageError
from emu.instrument.image import Image
from emu.instrument.inspector import Inspector, Scope, Variable
from emu.instrument.table import inline
from emu.loaders.btf.reader import Btf
from emu.loaders.btf.types import COMPOSITES, ENUMS, Kind
from emu.loaders.dwarf.entries import Entry
from emu.loaders.dwarf.names import At, Tag
from emu.loaders.dwarf.sections import DAMAGE
from emu.loaders.dwarf.types import as_btf

_NAMED_TYPES = (Tag.STRUCTURE_TYPE, Tag.UNION_TYPE, Tag.ENUMERATION_TYPE, Tag.TYPEDEF)
_UNREADABLE = (*DAMAGE, struct.error, RecursionError)


class BpfInspector(Inspector):
    def __init__(self, kernel: Kernel, maps: Mapping[str, Any]) -> None:
        self._kernel, self._maps = kernel, maps
        self._locals: dict[Code, Locals] = {}

    def variables(self, scope: Scope, named: str | None = None) -> list[Variable]:
        code, found = self._kernel.programs.at(scope.pc).code, []
        with suppress(*_UNREADABLE):
            if code not in self._locals:
                self._locals[code] = Locals(code, self._kernel.programs, self._kernel.memory)
            for entry in (own := self._locals[code]).entries(scope):
                if (name := entry.holder(At.NAME).get(At.NAME)) and named in (None, name):
                    variable = self._static(entry, code) or own.variable(entry, scope)
                    found.append(variable._replace(name=str(name)))
        return found

    def globals(self, pc: int) -> list[Variable]:
        program = self._kernel.programs.at(pc)
        own = {section.name: section.variables for section in program.code.source.data}
        maps = self._kernel.maps.by_name  # bpf() is given each data section as one
        return [
            Variable(name, _typed(program.btf, id), size, start + at)
            for section, start in program.data.addresses.items()
            for name, at, size, id in (
                own[section] if section in own else globals_in(maps[section])
            )
        ]

    def find_type(self, name: str, pc: int) -> tuple[Any, int] | None:
        program = self._kernel.programs.at(pc)
        if program.btf and (found := program.btf.find(name, *COMPOSITES, *ENUMS, Kind.TYPEDEF)):
            return program.btf, found.id
        with suppress(*_UNREADABLE):
            for unit in dwarf_units(program.code.file):
                for _, entry in unit.root.descendants(_NAMED_TYPES, (At.NAME,)):
                    if entry.get(At.NAME) == name:
                        return as_btf(unit, entry.offset)
        return None

    def fresh_starts(self, image: Image) -> Iterable[int]:
        codes = (program.code for program in self._kernel.programs.loaded)
        return [pc for code in codes if code.throws for pc in code.exception_callbacks.values()]

    def packet(self) -> tuple[int, bytes] | None:
        run = self._kernel.invocation
        return None if (data := run.context.output()) is None else (run.packet.address, data)

    @property
    def maps(self) -> Mapping[str, Any]:
        return self._maps

    def keys(self, map: str) -> Iterable[tuple[str, bytes]] | None:
        if type(view := self._maps[map]) is not KeyedView:
            return None
        return ((inline(view.key_codec.shown(key)), key) for key in view.raw)

    def key(self, map: str, key: int | str | bytes) -> bytes:
        if not isinstance(view := self._maps[map], KeyedView):
            raise UsageError(f"map {map} has no keys")
        return view.key_codec.encode(key)

    def entry(self, map: str, key: bytes) -> Variable | None:
        view = self._maps[map]
        map_ = self._kernel.maps.by_name[view.name]
        assert isinstance(map_, KeyedMap)
        if (data := map_.value(key)) is None:
            return None
        type_ = _typed(view.value_codec.btf, view.value_codec.type_id)
        address = map_.find(key)
        return Variable(
            map, type_, len(data), address if map_.has_value_at(address) else None, tuple(data)
        )

    def _static(self, entry: Entry, code: Code) -> Variable | None:
        """DWARF's address is within a section that it does not name, so go by the symbol."""
        location = entry.holder(At.LOCATION).get(At.LOCATION)
        if not isinstance(location, bytes) or location[:1] not in (b"\x03", b"\xa1"):
            return None
        name, known = entry.holder(At.NAME).get(At.NAME), self.globals(code.image.addresses.start)
        fitting = [
            each
            for each in known
            if name in each.name.split(".")[1:] or f"{name}." == each.name[: len(name) + 1]
        ]
        return fitting[0] if len(fitting) == 1 else None


def _typed(btf: Btf | None, type_id: int) -> tuple[Btf, int] | None:
    return (btf, type_id) if btf and type_id else None
