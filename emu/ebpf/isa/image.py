"""An object's or a raw stream's code as an Image."""

import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise

from emu.ebpf.isa import helper_numbers
from emu.ebpf.isa.decoder import REGISTERS, Decoded, decode, instruction_size, to_little_endian
from emu.ebpf.isa.listing import BpfInstruction
from emu.ebpf.isa.sources import ObjectSources
from emu.ebpf.isa.table import MAX_FRAME_BYTES, SLOT, WIDE_LOAD, Kind
from emu.instrument.image import Architecture, Image, Instruction, Routine, Section, Syscall
from emu.instrument.instruction import Flow
from emu.loaders.bpf.specs import JUMP_TABLES, BpfObject, CodeSection, Function, Referent

RAW_ENTRY_POINT = "main"

_HELPER_CALL = decode(bytes([0x85]) + bytes(7))


def _helper(number: int) -> Syscall | None:
    found = helper_numbers.SIGNATURES.get(number)
    return Syscall(found.name, ("hex",) * found.arguments) if found else None


def _replacement_refusal(ins: Instruction, code: bytes) -> str | None:
    """Blocks and probes were laid out for the old instruction."""
    old, new = ins.operation, decode(code)
    if not isinstance(new, Decoded):
        return f"{code.hex()} is not one instruction"
    if "r10" in new.writes:
        return "the frame pointer is read-only"
    if isinstance(old, Decoded):
        kinds = old.form.kind, new.form.kind
        if kinds in ((Kind.ALU,) * 2, (Kind.CONSTANT,) * 2, (Kind.UNMODELLED, Kind.CONSTANT)):
            return None
        if kinds[0] is kinds[1] in (Kind.LOAD, Kind.STORE, Kind.ATOMIC):
            return None if old.form.bits == new.form.bits else "an access must keep its size"
        if kinds[0] is Kind.BRANCH and kinds[1] in (Kind.BRANCH, Kind.JUMP):
            return None if old.distance == new.distance else "a branch must keep its target"
    return "eBPF's arithmetic, constants, accesses and branches can each be replaced by their like"


ARCHITECTURE = Architecture(
    name="ebpf",
    registers=REGISTERS[:10],
    readable_registers=frozenset((*REGISTERS, *(f"w{number}" for number in range(11)))),
    argument_registers=REGISTERS[1:6],
    return_registers=REGISTERS[:1],
    saved_registers=REGISTERS[6:10],
    stack_pointer="r10",
    function_args=5,
    calls_save_registers=True,
    calls_by_number=True,
    frame_size=MAX_FRAME_BYTES,
    routines_nest=True,
    slot_size=SLOT,
    syscalls=_helper,
    replacement_refusal=_replacement_refusal,
)


def describe_stream(code: bytes) -> BpfObject:
    """Raw code has no symbols, so a function starts at 0 and wherever a call lands."""
    starts, inside_wide, offset = {0}, set(), 0
    while offset < len(code):
        size = instruction_size(code, offset, len(code))
        if size > SLOT:
            inside_wide.add(offset + SLOT)
        elif code[offset] == 0x85:
            call = decode(code[offset : offset + size])
            if isinstance(call, Decoded) and call.form.kind is Kind.LOCAL_CALL:
                starts.add(offset + call.distance)
        offset += size
    bounds = [*sorted(pc for pc in starts - inside_wide if 0 <= pc < len(code)), len(code)]
    functions = [
        Function(f"sub_{pc:x}" if pc else RAW_ENTRY_POINT, ".text", pc, end - pc, pc == 0)
        for pc, end in pairwise(bounds)
    ]
    return BpfObject(True, [CodeSection(".text", 0, code)], functions, {})


def jump_targets(ins: Instruction) -> Sequence[int]:
    """Where it may go, if it is a jump."""
    if not ins.is_branch:
        return ()
    return ins.routine.cases if ins.target is None else (ins.target,)


def section_start(source: BpfObject, pc: int) -> int:
    return max(section.pc for section in source.code if section.pc <= pc)


def build_image(name: str, source: BpfObject, file: bytes = b"") -> Image:
    """`file` is the ELF file that `source` describes, if there is one."""
    return _Builder(name, source, file).image


class _Builder:
    def __init__(self, name: str, source: BpfObject, file: bytes) -> None:
        self._source = source
        self._code = b"".join(section.data for section in source.code)
        self._base = source.code[0].pc if source.code else 0
        self._names = {function.pc: function.name for function in source.functions}
        self._externs = {extern.name: extern for extern in source.externs}
        self._tables = tables = next((s for s in source.data if s.name == JUMP_TABLES), None)
        self._table_sizes = {v.offset: v.size for v in tables.variables} if tables else {}
        sections = [Section(s.name, s.pc, len(s.data)) for s in source.code]
        self.image = Image(name, ARCHITECTURE, sections)
        sources = ObjectSources(self.image, source.lines, file)
        self.image.source_at, self.image.inlined_at = sources.source_at, sources.inlined_at
        self.image.starts_line = sources.starts_line
        self.image.addresses = range(self._base, self._base + len(self._code))
        self.image.set_routines(
            Routine(self.image, f.name, f.pc, f.size, self._decode) for f in source.functions
        )

    def _decode(self, routine: Routine) -> Sequence[BpfInstruction]:
        code, base, references = self._code, self._base, self._source.references
        little_endian = self._source.little_endian
        at, end = routine.pc - base, routine.pc - base + routine.size
        instructions = []
        while at < end:
            plain = code[at] != WIDE_LOAD and at + SLOT <= end
            raw = code[at : at + (SLOT if plain else instruction_size(code, at, end))]
            operation = decode(raw if little_endian else to_little_endian(raw))
            ins = BpfInstruction(routine, base + at, raw, operation)
            ins.reference = references.get(ins.pc)
            if operation.flow is not Flow.NEXT and isinstance(operation, Decoded):
                self._aim(ins, operation)
            instructions.append(ins)
            at += len(raw)
        if self._tables:
            routine.cases = sorted({*self._cases(instructions)} & {i.pc for i in instructions})
        return instructions

    def _cases(self, instructions: Sequence[BpfInstruction]) -> Iterator[int]:
        """A jump table holds offsets into the section of the code that names it."""
        assert self._tables
        entry = struct.Struct("<Q" if self._source.little_endian else ">Q")
        for ins in instructions:
            if ins.reference and ins.reference.name == JUMP_TABLES:
                start, base = ins.reference.offset, section_start(self._source, ins.pc)
                table = self._tables.data[start:][: self._table_sizes.get(start, 0) // 8 * 8]
                yield from (base + offset for (offset,) in entry.iter_unpack(table))

    def _aim(self, ins: BpfInstruction, operation: Decoded) -> None:
        """Give a jump or call its target and callee."""
        kind, reference = operation.form.kind, ins.reference
        if kind in (Kind.JUMP, Kind.BRANCH, Kind.MAY_GOTO):
            ins.target = ins.pc + operation.distance
        elif kind not in (Kind.HELPER, Kind.LOCAL_CALL):
            return
        elif reference and reference.referent is Referent.EXTERN:
            ins.operation, ins.callee = self._kfunc_call(operation, reference.name), reference.name
        elif kind is Kind.LOCAL_CALL:
            ins.target = reference.offset if reference else ins.pc + operation.distance
            ins.callee = self._names.get(ins.target)
        elif operation.form.op == "kfunc":
            ins.callee = f"kfunc_{operation.imm}"
        else:
            ins.callee = helper_numbers.signature(operation.imm).name

    def _kfunc_call(self, call: Decoded, name: str) -> Decoded:
        """In a file it is spelled like a local call, but it behaves like a helper."""
        assert isinstance(_HELPER_CALL, Decoded)
        form = _HELPER_CALL.form._replace(op="kfunc", exact=call.form.exact)
        kfunc = Decoded(form, call.dst, call.src, call.offset, call.imm)
        btf = self._source.btf
        extern = self._externs.get(name)
        if btf and extern and extern.is_function and extern.type_id:
            kfunc.arguments = min(len(btf.parameters(extern.type_id)), 5)
        return kfunc
