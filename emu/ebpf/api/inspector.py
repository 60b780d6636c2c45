"""An eBPF program's variables, maps and packet, for a debugger."""

import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from emu.ebpf.api.keyed_views import KeyedView
from emu.ebpf.isa.decoder import REGISTERS
from emu.ebpf.isa.frames import reach
from emu.ebpf.isa.sources import ObjectSources
from emu.ebpf.isa.table import FRAME_POINTER
from emu.ebpf.kernel.kernel import Kernel
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.described import globals_in
from emu.ebpf.maps.dwarf_types import dwarf_units
from emu.ebpf.runtime.code import Code
from emu.errors import Fault, UsageError
from emu.instrument.inspector import Inspector, Scope, Variable
from emu.instrument.table import inline
from emu.loaders.btf.reader import Btf
from emu.loaders.btf.types import COMPOSITES, ENUMS, Kind
from emu.loaders.dwarf.entries import Entry, Unit
from emu.loaders.dwarf.names import At, Tag
from emu.loaders.dwarf.sections import DAMAGE
from emu.loaders.dwarf.source import SourceMap
from emu.loaders.dwarf.types import as_btf, type_of
from emu.loaders.dwarf.variables import Guest, frame_offset, locate, variables_at

_NAMED_TYPES = (Tag.STRUCTURE_TYPE, Tag.UNION_TYPE, Tag.ENUMERATION_TYPE, Tag.TYPEDEF)
_UNREADABLE = (*DAMAGE, struct.error, RecursionError)
_MOST_BYTES_IN_PIECES = 1 << 16


class BpfInspector(Inspector):
    def __init__(self, kernel: Kernel, maps: Mapping[str, Any]) -> None:
        self._kernel, self._maps = kernel, maps
        self._dwarf: dict[Code, SourceMap | None] = {}
        self._in_scope: dict[tuple[Unit, int, int], list[Entry]] = {}
        self._frame_sizes: dict[int, int] = {}

    def variables(self, scope: Scope) -> list[Variable]:
        code, found = self._kernel.programs.at(scope.pc).code, []
        address = scope.pc - code.image.addresses.start
        with suppress(*_UNREADABLE):
            if scopes := self._scopes(code, address):
                guest = self._guest(scope, scopes[-1])
                for entry in self._listed(scopes[scope.inlined], address):
                    if name := entry.holder(At.NAME).get(At.NAME):
                        variable = self._static(entry, code) or _local(entry, address, guest)
                        variable = self._as_set(variable, entry, code, scope, guest)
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

    def _scopes(self, code: Code, address: int) -> list[Entry]:
        """The innermost first."""
        if code not in self._dwarf:
            self._dwarf[code] = ObjectSources(code.image, (), code.file).dwarf
        scopes, scope = [], (dwarf := self._dwarf[code]) and dwarf.scope_at(address)
        while scope:
            scopes.append(scope.entry)
            scope = scope.outer
        return scopes

    def _listed(self, scope: Entry, address: int) -> list[Entry]:
        if (key := (scope.unit, scope.offset, address)) not in self._in_scope:
            self._in_scope[key] = variables_at(scope, address)
        return self._in_scope[key]

    def _as_set(
        self, variable: Variable, entry: Entry, code: Code, scope: Scope, guest: Guest
    ) -> Variable:
        """Less the bytes that an earlier call, or another variable in the same place, has left."""
        start, writer = variable.address, scope.writer
        if (
            start is None
            or not writer
            or not guest.based(None, 0) <= start < guest.register(FRAME_POINTER)
        ):
            return variable

        def is_own(pc: int | None, at: int) -> bool:
            if pc is None or code.image.routine_at(pc) is not code.image.routine_at(scope.pc):
                return pc is not None
            address = pc - code.image.addresses.start
            seen = [v for each in self._scopes(code, address) for v in self._listed(each, address)]
            offsets = ((frame_offset(other), other) for other in seen)
            owners = [
                other.offset
                for offset, other in offsets
                if offset is not None and 0 <= at - guest.based(None, offset) < _type(other)[1]
            ]
            return not owners or entry.offset in owners

        data = enumerate(guest.read(start, variable.size), start)
        return variable._replace(
            data=tuple(b if is_own(writer(at), at) else None for at, b in data)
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

    def _guest(self, scope: Scope, function: Entry) -> Guest:
        programs, memory = self._kernel.programs, self._kernel.memory
        routine = programs.instruction_at(scope.pc).routine
        stack = programs.stack_of(routine)
        top = stack.address(scope.depth - 1) + stack.stride
        if routine.pc not in self._frame_sizes:
            self._frame_sizes[routine.pc] = -(-max(reach(routine), _extent(function)) // 8) * 8
        bottom = top - self._frame_sizes[routine.pc]

        def register(number: int) -> int:
            return top if number == FRAME_POINTER else scope.registers[REGISTERS[number]]

        def based(number: int | None, offset: int) -> int:
            if number is not None and number != FRAME_POINTER:
                return register(number) + offset
            # Clang names r10 as the base, but counts up from the bottom of the frame.
            return (top if offset < 0 else bottom) + offset

        def read(address: int, size: int) -> bytes:
            try:
                return memory.read(address, size)
            except Fault:
                raise LookupError(address) from None

        return Guest(register, based, read)


def _typed(btf: Btf | None, type_id: int) -> tuple[Btf, int] | None:
    return (btf, type_id) if btf and type_id else None


def _type(variable: Entry) -> tuple[tuple[Btf, int] | None, int]:
    """With its size."""
    if (entry := type_of(variable.holder(At.TYPE))) is None:
        return None, 0
    btf, type_id = as_btf(entry.unit, entry.offset)
    return (btf, type_id), btf.size_of(type_id)


def _extent(function: Entry) -> int:
    """How far above the frame's bottom its variables go."""
    entries = function.descendants((Tag.VARIABLE, Tag.FORMAL_PARAMETER), (At.LOCATION,))
    offsets = ((frame_offset(entry), entry) for _, entry in entries)
    return max((at + _type(entry)[1] for at, entry in offsets if at is not None), default=0)


def _local(entry: Entry, address: int, guest: Guest) -> Variable:
    type_, size = _type(entry)
    variable = Variable("", type_, size, is_parameter=entry.tag == Tag.FORMAL_PARAMETER)
    pieces = locate(entry, address, size, guest) if size <= _MOST_BYTES_IN_PIECES else []
    if len(pieces) == 1 and pieces[0].size == size:
        if pieces[0].address is not None:
            return variable._replace(address=pieces[0].address)
        if pieces[0].register is not None:
            variable = variable._replace(register=REGISTERS[pieces[0].register])
    data: list[int | None] = []
    for piece in pieces:
        known = piece.data or b""
        with suppress(LookupError):
            known = known if piece.address is None else guest.read(piece.address, piece.size)
        data += (*known[: piece.size], *[None] * (piece.size - len(known)))
    return variable._replace(data=tuple(data[:size]))
