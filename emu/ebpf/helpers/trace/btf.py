"""Helpers that print a value as its BTF type describes it."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from emu.ebpf.helpers.registry import helper
from emu.ebpf.helpers.trace.format import hashed_pointer
from emu.ebpf.helpers.trace.text import write_string
from emu.ebpf.isa.integers import U32
from emu.ebpf.model.memory import OF_KERNEL, KernelMemory, read_error
from emu.ebpf.model.seq import SeqFile
from emu.ebpf.runtime.errno import EINVAL, ENOENT
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.programs import Programs
from emu.errors import Fault
from emu.loaders.btf.types import COMPOSITES, ENUMS, MODIFIERS, Kind, Member, Type

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf

MAX_SHOWN_VALUES = 1 << 17

_COMPACT, _NO_NAMES, _RAW_POINTERS, _ZEROS = 1, 2, 4, 8
_REQUEST = struct.Struct("<QI4x")
_DEEPEST = 64
_KEYWORDS = {Kind.STRUCT: "struct", Kind.UNION: "union", Kind.VOID: "void"}
_KEYWORDS |= dict.fromkeys(ENUMS, "enum")


class _Refusal(Exception):
    def __init__(self, number: int) -> None:
        self.result = -number


@helper("bpf_snprintf_btf")
def snprintf_btf(
    memory: Memory,
    kernel: KernelMemory,
    programs: Programs,
    into: int,
    size: int,
    request: int,
    request_size: int,
    flags: int,
) -> int:
    out = memory.view(into, size & U32, write=True)
    try:
        text = _show(memory, kernel, programs, request, request_size, flags)
    except _Refusal as error:
        return error.result
    write_string(out, text)
    return len(text)


@helper("bpf_seq_printf_btf")
def seq_printf_btf(
    memory: Memory,
    kernel: KernelMemory,
    file: SeqFile,
    programs: Programs,
    seq: int,
    request: int,
    size: int,
    flags: int,
) -> int:
    try:
        return file.write(_show(memory, kernel, programs, request, size, flags), is_text=True)
    except _Refusal as error:
        return error.result


def _show(
    memory: Memory, kernel: KernelMemory, programs: Programs, request: int, size: int, flags: int
) -> bytes:
    if flags >> 4 or size & U32 != _REQUEST.size:
        raise _Refusal(EINVAL)
    address, type_id = _REQUEST.unpack(memory.read(request, _REQUEST.size))
    btf = programs.kernel_btf
    if btf is None or not 0 < type_id < len(btf):
        raise _Refusal(ENOENT)
    data = kernel.read(address, btf.size_of(type_id), user=False)
    if data is None:
        raise _Refusal(-read_error(address, OF_KERNEL))
    return _Printer(btf, data, flags).show(Member("", type_id), 0).encode("latin-1", "replace")


class _Printer:
    """Below the top, a value that is all zeros shows as nothing unless zeros are asked for."""

    def __init__(self, btf: Btf, data: bytes, flags: int) -> None:
        self._btf, self._data, self._flags = btf, data, flags
        self._allowance = MAX_SHOWN_VALUES

    def show(self, at: Member, depth: int, *, in_array: bool = False) -> str:
        self._allowance -= 1
        if self._allowance < 0 or depth > _DEEPEST:
            raise Fault("this type is too large or too deep to print", kind="helper")
        of, is_compact = self._btf.resolve(at.type_id), self._flags & _COMPACT
        indent, newline = ("", "") if is_compact else (" " * depth, "\n")
        if of.kind in (*COMPOSITES, Kind.ARRAY):
            is_array = of.kind is Kind.ARRAY
            parts = self._elements(of, at, depth) if is_array else self._members(of, at, depth)
            opening, closing = "[]" if is_array else "{}"
            is_zero, value = not parts, f"{opening}{newline}{parts}{indent}{closing}"
        else:
            bits = self._bits(at)
            value = self._scalar(of, at, bits, in_array)
            is_zero = not bits and not value.isidentifier()  # an enumerator always shows
        if depth and is_zero and not self._flags & _ZEROS:
            return ""
        label = "" if in_array or self._flags & _NO_NAMES else self._label(at)
        return f"{indent}{label}{value},{newline}" if depth else label + value + newline

    def _members(self, of: Type, at: Member, depth: int) -> str:
        members = map(self._btf.normalise, of.members)
        placed = (each._replace(bit_offset=at.bit_offset + each.bit_offset) for each in members)
        return "".join(self.show(each, depth + 1) for each in placed)

    def _elements(self, of: Type, at: Member, depth: int) -> str:
        stride, length = self._btf.size_of(of.target), of.length
        if self._is_character(self._btf.resolve(of.target)):
            length = len(self._data[at.offset : at.offset + length].partition(b"\0")[0])
        elements = (Member("", of.target, at.bit_offset + 8 * stride * n) for n in range(length))
        return "".join(self.show(each, depth + 1, in_array=True) for each in elements)

    def _is_character(self, of: Type) -> bool:
        return of.kind is Kind.INT and of.size == 1

    def _bits(self, at: Member) -> int:
        width = at.bit_size or 8 * min(self._btf.size_of(at.type_id), 16)
        window = int.from_bytes(self._data[at.offset : at.offset + 17], "little")
        return window >> at.bit_offset % 8 & (1 << width) - 1

    def _scalar(self, of: Type, at: Member, bits: int, in_array: bool) -> str:
        if of.kind is Kind.PTR:
            return f"0x{bits if self._flags & _RAW_POINTERS else hashed_pointer(bits):016x}"
        if at.bit_size or of.size > 8:
            return f"{bits:#x}"
        if in_array and self._is_character(of) and (0x20 <= bits < 0x7F or bits >= 0xA0):
            return f"'{chr(bits)}'"
        value = bits - (bits >> 8 * of.size - 1 << 8 * of.size) if of.signed and of.size else bits
        return next((name for name, number in of.enumerators if number == value), str(value))

    def _label(self, at: Member) -> str:
        """A typedef lends its name, yet the pointers and arrays behind it still show."""
        of, alias, stars, brackets = self._btf[at.type_id], "", "", ""
        for _ in range(_DEEPEST):
            if of.kind not in (*MODIFIERS, Kind.TYPEDEF, Kind.PTR, Kind.ARRAY):
                break
            alias = alias or of.name * (of.kind is Kind.TYPEDEF)
            stars += "*" * (of.kind is Kind.PTR)
            brackets += "[]" * (of.kind is Kind.ARRAY)
            of = self._btf[of.target]
        name = alias or " ".join(filter(None, (_KEYWORDS.get(of.kind), of.name)))
        field = f".{at.name} = " if at.name else ""
        return f"{field}({name}{' ' * bool(stars)}{stars}{brackets})"
