"""An eBPF function's variables, from DWARF, less what clang's account of them cannot vouch for."""

from collections.abc import Iterable
from contextlib import suppress

from emu.ebpf.isa.decoder import REGISTERS, Decoded
from emu.ebpf.isa.frames import reach
from emu.ebpf.isa.sources import ObjectSources
from emu.ebpf.isa.table import FRAME_POINTER, SLOT, Kind
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.programs import Programs
from emu.errors import Fault
from emu.instrument.image import Routine
from emu.instrument.inspector import Scope, Variable
from emu.loaders.btf.reader import Btf
from emu.loaders.dwarf.entries import Entry, Unit
from emu.loaders.dwarf.names import At, Tag
from emu.loaders.dwarf.types import alignment_of, as_btf, type_of
from emu.loaders.dwarf.variables import Guest, first_span, frame_offset, locate, variables_at

_MOST_BYTES_IN_PIECES = 1 << 16
_CALLS = (Kind.HELPER, Kind.LOCAL_CALL, Kind.INDIRECT_CALL)


class Locals:
    """Of one object. Damaged DWARF raises what its reader does."""

    def __init__(self, code: Code, programs: Programs, memory: Memory) -> None:
        self._image, self._programs, self._memory = code.image, programs, memory
        self._start = code.image.addresses.start
        self._dwarf = ObjectSources(code.image, (), code.file).dwarf
        self._in_scope: dict[tuple[Unit, int, int], list[Entry]] = {}
        self._frame_sizes: dict[int, int] = {}

    def entries(self, scope: Scope) -> list[Entry]:
        scopes = self._scopes(scope.pc)
        return self._listed(scopes[scope.inlined], scope.pc) if scopes else []

    def variable(self, entry: Entry, scope: Scope) -> Variable:
        guest = self._guest(scope)
        variable = _located(entry, scope.pc - self._start, guest)
        if variable.register and self._is_early(entry, variable.register, scope.pc):
            return variable._replace(data=(), register=None)
        return self._as_set(variable, entry, scope, guest)

    def _scopes(self, pc: int) -> list[Entry]:
        """The innermost first."""
        scopes, scope = [], self._dwarf and self._dwarf.scope_at(pc - self._start)
        while scope:
            scopes.append(scope.entry)
            scope = scope.outer
        return scopes

    def _listed(self, scope: Entry, pc: int) -> list[Entry]:
        if (key := (scope.unit, scope.offset, pc)) not in self._in_scope:
            self._in_scope[key] = variables_at(scope, pc - self._start)
        return self._in_scope[key]

    def _is_early(self, entry: Entry, register: str, pc: int) -> bool:
        """Clang may name a register that still holds an operand of the variable's first value.

        That span then ends with the instruction that works the value out, on the declaring line.
        """
        span = first_span(entry)
        if pc - self._start not in span:
            return False
        last = self._image.instruction_at(self._start + span.stop - SLOT)
        if not (last and last.source and register in last.reads and register in last.writes):
            return False
        line = entry.holder(At.DECL_LINE).get(At.DECL_LINE)
        return entry.tag == Tag.VARIABLE and last.source.line == line

    def _as_set(self, variable: Variable, entry: Entry, scope: Scope, guest: Guest) -> Variable:
        """Less the bytes that an earlier call, or another variable in the same place, has left."""
        start, writer = variable.address, scope.writer
        if (
            start is None
            or not writer
            or not guest.based(None, 0) <= start < guest.register(FRAME_POINTER)
        ):
            return variable

        def is_own(at: int) -> bool:
            if (pc := writer(at)) is None:
                return False
            # Of those that share a place, the one in the innermost block is the one that is alive.
            for other in (v for each in self._scopes(pc) for v in self._listed(each, pc)):
                offset = frame_offset(other)
                if offset is not None and 0 <= at - guest.based(None, offset) < _type(other)[1]:
                    return other.offset == entry.offset
            return True

        data = enumerate(guest.read(start, variable.size), start)
        return variable._replace(data=tuple(byte if is_own(at) else None for at, byte in data))

    def _guest(self, scope: Scope) -> Guest:
        routine = self._programs.instruction_at(scope.pc).routine
        stack = self._programs.stack_of(routine)
        top = stack.address(scope.depth - 1) + stack.stride
        if routine.pc not in self._frame_sizes:
            self._frame_sizes[routine.pc] = _frame_size(routine, self._scopes(scope.pc)[-1])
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
                return self._memory.read(address, size)
            except Fault:
                raise LookupError(address) from None

        return Guest(register, based, read)


def _frame_size(routine: Routine, function: Entry) -> int:
    """As clang has it, which the object does not say."""
    entries = function.descendants((Tag.VARIABLE, Tag.FORMAL_PARAMETER), (At.LOCATION,))
    offsets = {entry: frame_offset(entry) for _, entry in entries}
    placed = {entry: at for entry, at in offsets.items() if at is not None}
    size = max([reach(routine), *(at + _type(entry)[1] for entry, at in placed.items())])
    operations = [ins.operation for ins in routine.instructions]
    decoded = [op for op in operations if isinstance(op, Decoded)]
    first = next(iter(offsets), None)
    if first in placed and first.tag == Tag.FORMAL_PARAMETER and not _has_lists(offsets):
        # Unoptimised code first saves its parameters. Its lowest variables may never be used.
        saving = next((op for op in decoded if op.is_store and op.dst == FRAME_POINTER), None)
        if saving and (saving.src, saving.form.bits) == (1, 8 * _type(first)[1]):
            size = max(size, placed[first] - saving.offset)
    if any(op.form.kind in _CALLS for op in decoded):
        return size + -size % 8
    widths = (op.form.bits // 8 for op in decoded if _is_frame_access(op))
    return size + -size % max([1, *widths, *map(alignment_of, placed)])


def _has_lists(variables: Iterable[Entry]) -> bool:
    return not all(isinstance(each.stored[At.LOCATION][1], bytes) for each in variables)


def _is_frame_access(op: Decoded) -> bool:
    return (op.is_store or op.is_load) and (op.dst if op.is_store else op.src) == FRAME_POINTER


def _type(variable: Entry) -> tuple[tuple[Btf, int] | None, int]:
    """With its size."""
    if (entry := type_of(variable.holder(At.TYPE))) is None:
        return None, 0
    btf, type_id = as_btf(entry.unit, entry.offset)
    return (btf, type_id), btf.size_of(type_id)


def _located(entry: Entry, address: int, guest: Guest) -> Variable:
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
