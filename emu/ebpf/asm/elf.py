"""Writes what the assembler read as a relocatable ELF object."""

import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from emu.ebpf.asm.unit import Section, Symbol, Unit

_EM_BPF, _RELOCATABLE = 247, 1
_HEADER_SIZE = _SECTION_HEADER_SIZE = 64
_PROGBITS, _SYMTAB, _STRTAB, _NOBITS, _REL = 1, 2, 3, 8, 9
_FLAGS = {"w": 1, "a": 2, "x": 4}
_BINDINGS = {"local": 0, "global": 1, "weak": 2}
_TYPES = {"object": 1, "function": 2}
_SECTION_SYMBOL = 3


class RelocationType(IntEnum):
    WIDE_LOAD = 1
    DATA_64 = 2
    DATA_32 = 3
    BTF_32 = 4
    CALL = 10


class Relocation(NamedTuple):
    offset: int
    type: RelocationType
    target: Symbol | Section


class _Entry(NamedTuple):
    """A section of the file."""

    name: int
    type: int
    data: bytes | bytearray
    flags: int = 0
    link: int = 0
    info: int = 0
    entry_size: int = 0


def write_object(
    unit: Unit, relocations: Mapping[Section, Sequence[Relocation]], sizes: Mapping[Symbol, int]
) -> bytes:
    order, strings = ">" if unit.big_endian else "<", bytearray(1)

    def string(text: str) -> int:
        start = len(strings)
        strings.extend(text.encode() + b"\0")
        return start

    # The null section, the strings and the symbols come first.
    places = {section: index for index, section in enumerate(unit.sections.values(), 3)}
    symbols = _listed_symbols(unit, relocations)
    numbers = {target: index for index, target in enumerate([*places, *symbols], 1)}
    row = struct.Struct(order + "IBxHQQ")
    table = [bytes(row.size), *(row.pack(0, _SECTION_SYMBOL, n, 0, 0) for n in places.values())]
    for symbol in symbols:
        place = places[symbol.section] if symbol.section else 0
        info, size = _binding(symbol) << 4 | _type(symbol), sizes.get(symbol, 0) % 2**64
        table.append(row.pack(string(symbol.name), info, place, symbol.offset, size))
    first_global = len(table) - sum(map(bool, map(_binding, symbols)))

    entries = [
        _Entry(0, 0, b""),
        _Entry(string(".strtab"), _STRTAB, strings),
        _Entry(string(".symtab"), _SYMTAB, b"".join(table), 0, 1, first_global, row.size),
    ]
    for section in places:
        is_zeroed = section.name.startswith(".bss") and not any(section.data)
        flags = sum(bit for letter, bit in _FLAGS.items() if letter in section.flags)
        kind = _NOBITS if is_zeroed else _PROGBITS
        entries.append(_Entry(string(section.name), kind, section.data, flags))
    for section, found in relocations.items():
        rows = (struct.pack(order + "QQ", at, numbers[to] << 32 | kind) for at, kind, to in found)
        name = string(".rel" + section.name)
        entries.append(_Entry(name, _REL, b"".join(rows), 0, 2, places[section], 16))
    return _lay_out(entries, order)


def _listed_symbols(
    unit: Unit, relocations: Mapping[Section, Sequence[Relocation]]
) -> list[Symbol]:
    """ELF wants the local ones first."""
    wanted = {relocation.target for found in relocations.values() for relocation in found}
    symbols = [
        s for s in unit.symbols.values() if s in wanted or (s.section and not s.is_temporary)
    ]
    return sorted(symbols, key=_binding)


def _binding(symbol: Symbol) -> int:
    return _BINDINGS[symbol.binding] or int(symbol.section is None)


def _type(symbol: Symbol) -> int:
    if symbol.type or symbol.section is None:
        return _TYPES.get(symbol.type, 0)
    if not symbol.section.is_code:
        return _TYPES["object"]
    return _TYPES["function"] if symbol.binding != "local" else 0


def _lay_out(entries: Sequence[_Entry], order: str) -> bytes:
    body, headers = bytearray(_HEADER_SIZE), bytearray()
    for name, kind, data, flags, link, info, entry_size in entries:
        start, alignment = (len(body), 8) if kind else (0, 0)
        fields = (name, kind, flags, 0, start, len(data), link, info, alignment, entry_size)
        headers += struct.pack(order + "IIQQQQIIQQ", *fields)
        if kind != _NOBITS:
            body += data + bytes(-len(data) % 8)
    identity = b"\x7fELF\2" + (b"\2" if order == ">" else b"\1") + b"\1"
    body[:_HEADER_SIZE] = struct.pack(
        order + "16sHHI16xQ4xH4xHHH",
        *(identity, _RELOCATABLE, _EM_BPF, 1, len(body)),
        *(_HEADER_SIZE, _SECTION_HEADER_SIZE, len(entries), 1),
    )
    return bytes(body + headers)
