"""The .BTF.ext section: function types, source lines and CO-RE relocations, by instruction."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from emu.errors import InputError
from emu.loaders.bpf.specs import CodeSection, Line
from emu.loaders.btf.reader import BYTE_ORDERS, Btf, Kind, Type

if TYPE_CHECKING:
    from emu.loaders.core.relocations import CoreRelocation

_FUNCTIONS, _LINES, _RELOCATIONS = 8, 16, 24  # where the header keeps each table's place
_DAMAGED = "the .BTF.ext section is damaged or cut short"


class BtfExt:
    def __init__(self, data: memoryview, btf: Btf, code: Mapping[str, CodeSection]) -> None:
        self._order = BYTE_ORDERS.get(bytes(data[:2]), "")
        if not self._order:
            raise InputError(_DAMAGED)
        self._data, self._btf, self._strings, self._code = data, btf, btf.strings, code
        self._header_size = self._words(data, 4, 1)[0]

    def function_types(self) -> dict[int, Type]:
        """The FUNC type of each function, by pc."""
        types = {pc: self._btf[type_id] for pc, (_, type_id) in self._records(_FUNCTIONS, 2)}
        return {pc: each for pc, each in types.items() if each.kind is Kind.FUNC}

    def lines(self) -> list[Line]:
        strings = self._strings
        by_pc = {
            pc: Line(pc, strings[file], place >> 10, place & 1023, strings[text])
            for pc, (_, file, text, place) in self._records(_LINES, 4)
        }
        return sorted(by_pc.values())

    def core_relocations(self) -> list[CoreRelocation]:
        records = list(self._records(_RELOCATIONS, 4))
        if not records:
            return []
        from emu.loaders.core.relocations import CoreRelocation

        return [
            CoreRelocation(pc, type_id, self._strings[access], kind)
            for pc, (_, type_id, access, kind) in records
        ]

    def _records(self, table: int, words: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """The first `words` words of each record, with the pc that the first of them names."""
        if table + 8 > self._header_size:
            return
        start, size = self._words(self._data, table, 2)
        if not size:
            return
        data = self._data[self._header_size + start :][:size]
        stride, at = self._words(data, 0, 1)[0], 4
        if stride < 4 * words or len(data) != size:
            raise InputError(_DAMAGED)
        while at < size:
            name, count = self._words(data, at, 2)
            rows = bytes(data[at + 8 :][: count * stride])  # no iterator may hold a memoryview
            at += 8 + count * stride
            if at > size:
                raise InputError(_DAMAGED)
            section = self._code.get(self._strings[name])
            if section is None:  # its code was stripped or moved by a later tool
                continue
            pc, end = section.pc, len(section.data)
            for row in struct.iter_unpack(f"{self._order}{words}I{stride - 4 * words}x", rows):
                if row[0] < end and not row[0] & 7:
                    yield pc + row[0], row
                elif table == _RELOCATIONS:  # the others only describe the code
                    raise InputError(
                        f"a CO-RE relocation is not at an instruction of {section.name!r}"
                    )

    def _words(self, data: memoryview, offset: int, count: int) -> tuple[int, ...]:
        if offset + 4 * count > len(data):
            raise InputError(_DAMAGED)
        return struct.unpack_from(f"{self._order}{count}I", data, offset)
