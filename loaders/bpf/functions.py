"""Cuts an eBPF object's code into functions, and tells programs from subprograms."""

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from emu.errors import InputError
from emu.loaders.bpf.specs import CodeSection, Function
from emu.loaders.bpf.symbols import Names, Symbols
from emu.loaders.btf import types as btf_types
from emu.loaders.elf import reader as elf

CALL, WIDE_LOAD = 0x85, 0x18
_LOCAL_CALL = 1  # in a call's source register field


class _Start(NamedTuple):
    name: str = ""
    size: int = 0  # 0 where unknown
    exported: bool = False
    type_id: int = 0
    replaced: bool = False


def local_calls(section: CodeSection, little_endian: bool) -> Iterator[tuple[int, int]]:
    """The pc of each call of a subprogram, and the target that its immediate names."""
    fields = struct.Struct("<xB2xi" if little_endian else ">xB2xi")
    opcodes, slot = section.data[::8], -1
    while (slot := opcodes.find(CALL, slot + 1)) >= 0:
        registers, distance = fields.unpack_from(section.data, slot * 8)
        if (registers >> 4 if little_endian else registers & 15) == _LOCAL_CALL:
            yield section.pc + slot * 8, section.pc + (slot + 1 + distance) * 8


def find_functions(
    code: Sequence[tuple[elf.Section, CodeSection]],
    symbols: Symbols,
    types: Mapping[int, btf_types.Type],
    targets: Collection[int],
) -> list[Function]:
    """`types` holds FUNC types by pc, and `targets` each pc that is called or pointed to."""
    starts = {section.pc: _Start() for _, section in code}
    end = sum(len(section.data) for _, section in code)
    named: dict[int, _Start] = {}
    for header, section in code:
        named |= _named_starts(header, section, symbols, types)
    starts |= _typed_starts(types, {start.name for start in named.values()}) | named
    _add_unnamed_starts(starts, targets, end)

    functions, names = [], Names()
    sections = iter(section for _, section in code)
    section = CodeSection("", 0, b"")
    for pc, following in pairwise([*sorted(starts), end]):
        if pc == section.pc + len(section.data):
            section = next(sections)
        start, offset = starts[pc], pc - section.pc
        name = start.name or (f"{section.name}+{offset:#x}" if offset else section.name)
        is_entry = start.exported or (pc not in targets and bool(start.name or not offset))
        is_program = is_entry and not start.replaced and not _holds_subprograms(section.name)
        size = following - pc
        functions.append(
            Function(names.claim(name), section.name, pc, size, is_program, start.type_id)
        )
    if any(function.is_program for function in functions):
        return functions
    # Code written for a user-space VM has everything in .text.
    uncalled = {function.pc for function in functions if function.pc not in targets}
    exported_pcs = {pc for pc, start in starts.items() if start.exported}
    entries = uncalled & exported_pcs or exported_pcs or uncalled or {0}
    return [function._replace(is_program=function.pc in entries) for function in functions]


def _holds_subprograms(section_name: str) -> bool:
    return section_name == ".text" or section_name.startswith(".text.")


def _named_starts(
    header: elf.Section, section: CodeSection, symbols: Symbols, types: Mapping[int, btf_types.Type]
) -> dict[int, _Start]:
    found: dict[int, _Start] = {}
    covered_to = 0
    # Of several names for one function, a sized and exported one comes first.
    for symbol in sorted(
        symbols.within(header), key=lambda each: (each.value, -each.size, each.binding == elf.LOCAL)
    ):
        exported, pc = symbol.binding != elf.LOCAL, section.pc + symbol.value
        # Assembly, and the output of old compilers, leaves a function's symbol without a type.
        is_function = symbol.kind == elf.FUNCTION or (exported and symbol.value >= covered_to)
        if not is_function or pc in found or (symbol.value, symbol.size) == (header.size, 0):
            continue
        covered_to = symbol.value + symbol.size
        if symbol.value % 8 or symbol.size % 8 or covered_to > header.size:
            raise InputError(f"function {symbol.name!r} does not fit section {section.name!r}")
        declared = types.get(pc) or symbols.declaration(symbol.name, btf_types.Kind.FUNC)
        found[pc] = _Start(symbol.name, symbol.size, exported, declared.id if declared else 0)
    return found


def _typed_starts(types: Mapping[int, btf_types.Type], taken: set[str]) -> dict[int, _Start]:
    """BTF still knows a function that was stripped, or a weak one that lost its name to another."""
    found = {}
    for pc, declared in types.items():
        if declared.name in taken:
            found[pc] = _Start(f"{declared.name}.weak", type_id=declared.id, replaced=True)
        else:
            found[pc] = _Start(declared.name, 0, declared.linkage != btf_types.STATIC, declared.id)
    return found


def _add_unnamed_starts(starts: dict[int, _Start], targets: Collection[int], end: int) -> None:
    """Code that no symbol covers starts a function where it begins and where it is called."""
    covered_to = 0
    ends = {pc + start.size for pc, start in starts.items()}
    for pc in sorted({*starts, *targets, *ends}):
        if pc in starts:
            covered_to = pc + starts[pc].size
        elif covered_to <= pc < end:
            starts[pc] = _Start()
