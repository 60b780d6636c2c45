"""A program as bpf() gets it, described as an object file would be."""

import struct
from collections.abc import Iterator, Mapping
from itertools import pairwise

from emu.ebpf.isa.image import describe_stream
from emu.ebpf.isa.table import SLOT
from emu.ebpf.maps.base import Map
from emu.ebpf.maps.described import globals_in
from emu.ebpf.runtime.code import Code
from emu.ebpf.syscall.steps import LoadProgram
from emu.errors import InputError
from emu.loaders.bpf.functions import CALL, WIDE_LOAD
from emu.loaders.bpf.specs import (
    BpfObject,
    CodeSection,
    Extern,
    Function,
    Line,
    Reference,
    Referent,
)
from emu.loaders.bpf.symbols import Names
from emu.loaders.btf.reader import Btf, Kind
from emu.loaders.core.relocations import CoreRelocation

# What a wide load's source register says of its number. The last stands for a call's.
MAP_FD, MAP_VALUE, KSYM, FUNCTION, MAP_INDEX, MAP_INDEX_VALUE, KFUNC = range(1, 8)


def pseudo_operands(code: bytes) -> Iterator[tuple[int, int, int, int]]:
    """The pc and kind of each, then its number, and the offset or module that goes with that."""
    rows = enumerate(struct.iter_unpack("<BBhi", code))
    for slot, (opcode, registers, offset, number) in rows:
        if opcode == CALL and registers >> 4 == 2:
            yield slot * SLOT, KFUNC, number, offset
        elif opcode == WIDE_LOAD and (second := next(rows, None)) and 0 < registers >> 4 < KFUNC:
            yield slot * SLOT, registers >> 4, number, second[1][3]


def describe(step: LoadProgram, btf: Btf | None, maps: Mapping[str, Map]) -> Code:
    code, names = bytearray(step.code), {pc: str(name) for pc, name in step.names}
    operands = list(pseudo_operands(step.code))
    callbacks = {pc: pc + SLOT * (n + 1) for pc, kind, n, _ in operands if kind == FUNCTION}
    functions = _functions(step, btf, {*callbacks.values()})
    by_pc, references, externs = {function.pc: function.name for function in functions}, {}, {}
    for pc, kind, _, offset in operands:
        name = by_pc.get(callbacks[pc]) if kind == FUNCTION else names[pc]
        if name is None:
            raise InputError(f"instruction {pc // SLOT} points at no function")
        if kind == FUNCTION:
            references[pc] = Reference(Referent.FUNCTION, name, callbacks[pc], name)
        elif kind in (KSYM, KFUNC):
            references[pc] = Reference(Referent.EXTERN, name, 0, name)
            declared = btf.find(name, Kind.FUNC) if btf else None
            is_function = kind == KFUNC or declared is not None
            externs[name] = Extern(
                name, ".ksyms", is_function, False, 0, declared.id if declared else 0
            )
        elif kind in (MAP_VALUE, MAP_INDEX_VALUE):
            references[pc] = Reference(Referent.DATA, name, offset, _variable(maps[name], offset))
        else:
            references[pc] = Reference(Referent.MAP, name, 0, name)
        if kind != KFUNC:
            code[pc + 1] &= 15
            code[pc + 4 : pc + 8] = code[pc + 12 : pc + 16] = bytes(4)
        else:
            code[pc : pc + SLOT] = struct.pack("<BBhi", CALL, 0x10, 0, -1)
    source = BpfObject(True, [CodeSection(step.section, 0, bytes(code))], functions, references)
    source = source._replace(externs=[*externs.values()], btf=btf)
    if btf:
        text = btf.strings
        source = source._replace(
            lines=[
                Line(slot * SLOT, text[file], place >> 10, place & 1023, text[line])
                for slot, file, line, place in sorted(step.lines)
            ],
            core_relocations=[
                CoreRelocation(pc, type_id, text[access], kind)
                for pc, type_id, access, kind in step.relocations
            ],
        )
    return Code(step.label, source)


def _functions(step: LoadProgram, btf: Btf | None, callbacks: set[int]) -> list[Function]:
    size, types = len(step.code), {slot * SLOT: type_id for slot, type_id in step.functions}
    if any(pc >= size or not btf or btf[of].kind is not Kind.FUNC for pc, of in types.items()):
        raise InputError("the function info names no function")
    starts = {function.pc for function in describe_stream(step.code).functions} | types.keys()
    starts |= {pc for pc in callbacks if 0 <= pc < size}
    functions, names = [], Names()
    for pc, end in pairwise([*sorted(starts), size]):
        name = btf[types[pc]].name if btf and pc in types else f"sub_{pc:x}" if pc else step.name
        functions.append(
            Function(names.claim(name), step.section, pc, end - pc, not pc, types.get(pc, 0))
        )
    return functions


def _variable(map_: Map, offset: int) -> str:
    """The name of the global that lies there."""
    for name, start, size, _ in globals_in(map_):
        if 0 <= offset - start < size:
            return f"{name}{offset - start:+#x}" if offset > start else name
    return f"{map_.name}{offset:+#x}"
