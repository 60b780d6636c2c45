"""Raw text for many instructions at once, by columns.

Most operands of a long, varied stream are seen only once or twice, so remembering them does not
pay. This reads the same table with NumPy instead, an operand at a time.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.agx import text
from emu.agx.bits import Bits, Field, field
from emu.agx.forms import Encoding, Form
from emu.agx.operands import Either, Number, Operand, Registers, register_names

Column = NDArray[Any]

_ROW_BYTES = 32  # room to read 8 bytes from anywhere in the longest instruction
_GIVE_UP = -1  # as `Value.explains`; such an instruction is spelled by itself


def raw_texts(encoding: Encoding, raws: Sequence[bytes]) -> list[str]:
    table = _Table(raws)
    members = table.sort_into_forms(encoding)
    users: dict[Operand, list[tuple[Form, int]]] = defaultdict(list)
    for form in members:
        for position, operand in enumerate(form.operands):
            users[operand].append((form, position))
    cells: dict[tuple[Form, int], tuple[Column, Column]] = {}
    for operand, places in users.items():
        rows = [members[form] for form, _ in places]
        texts, explains = table.read(operand, np.concatenate(rows))
        start = 0
        for place, some in zip(places, rows, strict=True):
            end = start + len(some)
            cells[place], start = (texts[start:end], explains[start:end]), end

    lines = np.full(len(raws), "", object)
    words: Column = np.array([int.from_bytes(raw, "little") for raw in raws], np.object_)
    for form, rows_of_form in members.items():
        explained = np.full(len(rows_of_form), form.fixed.mask, object)
        columns = [cells[form, position] for position in range(len(form.operands))]
        for _, explains in columns:
            explained |= explains
        unexplained = (words[rows_of_form] ^ form.usual) & ~explained
        operands = (
            zip(*(texts.tolist() for texts, _ in columns), strict=True) if columns else repeat(())
        )
        spelled = map(text.line, repeat(form.sized_name), operands, unexplained.tolist())
        lines[rows_of_form] = np.where(explained < 0, "", np.array(list(spelled), object))
    return [
        line or text.spell(*encoding.match(raw), with_size=True)
        for line, raw in zip(lines.tolist(), raws, strict=True)
    ]


class _Table:
    def __init__(self, raws: Sequence[bytes]) -> None:
        padded = np.array(raws, f"S{_ROW_BYTES}")
        self._sizes = np.fromiter(map(len, raws), np.int64, len(raws))
        # For each byte of an instruction, the 64 bits that start there.
        self._windows = [
            np.ndarray(len(raws), "<i8", padded, offset, _ROW_BYTES)
            for offset in range(_ROW_BYTES - 7)
        ]

    def sort_into_forms(self, encoding: Encoding) -> dict[Form, Column]:
        """The rows of each form, going by its fixed bits alone. The first that fits decides."""
        members, keys = {}, self._sizes << 3 | self._windows[0] & 7
        for (size, family), group in encoding.groups.items():
            rows = np.flatnonzero(keys == size << 3 | family)
            for *_, form in group.rows:
                if (fits := self._has(form.fixed, rows)).any():
                    members[form], rows = rows[fits], rows[~fits]
        return members

    def read(self, operand: Operand, rows: Column) -> tuple[Column, Column]:
        """The operand's text in each row, and the bits that it explains."""
        if isinstance(operand, Registers):
            return self._registers(operand, rows)
        if type(operand) is not Either:
            codes, which = np.unique(
                self._gather(_field_of(operand.mask), rows), return_inverse=True
            )
            words = map(_field_of(operand.mask).place, codes.tolist())
            values = [operand.values[word] for word in words]
            texts = np.array([value.text if value else "" for value in values], object)
            explains = np.array([value.explains if value else _GIVE_UP for value in values], object)
            return texts[which], explains[which]
        texts, explains = np.full(len(rows), "", object), np.full(len(rows), _GIVE_UP, object)
        left = np.arange(len(rows))
        for case in operand.cases:
            when = case.when if isinstance(case, Registers | Number) else Bits(0, 0)
            if (fits := self._has(when, rows[left])).any():
                texts[left[fits]], explains[left[fits]] = self.read(case, rows[left[fits]])
                left = left[~fits]
        return texts, explains

    def _registers(self, operand: Registers, rows: Column) -> tuple[Column, Column]:
        texts, explains = np.full(len(rows), "", object), np.full(len(rows), _GIVE_UP, object)
        fits, codes = self._has(operand.when, rows), self._gather(operand.size, rows)
        indices, marks = self._gather(operand.index, rows), self._gather(operand.mark_bits, rows)
        for code in operand.sizes:
            shape = operand.shape(
                operand.when.value & ~operand.size.mask | operand.size.place(code)
            )
            if shape is None:
                continue
            _, alignment, _, explained = shape
            names, exist = _names(operand.file, operand.sizes[code], operand.index.width)
            index = indices & alignment
            here = fits & (codes == code) & exist[index]
            texts[here] = names[index[here]] + _suffixes(*operand.marks)[marks[here]]
            explains[here] = explained
        return texts, explains

    def _gather(self, bits: Field, rows: Column) -> Column:
        number = np.zeros(len(rows), np.int64)
        for source, ones, target in bits.runs:
            number |= (self._windows[source >> 3][rows] >> (source & 7) & ones) << target
        return number

    def _has(self, bits: Bits, rows: Column) -> Column:
        fits = np.ones(len(rows), bool)
        for byte in range(0, bits.mask.bit_length() + 7 >> 3, 7):
            mask, value = (part >> 8 * byte & (1 << 56) - 1 for part in (bits.mask, bits.value))
            fits &= self._windows[byte][rows] & mask == value
        return fits


@cache
def _field_of(mask: int) -> Field:
    runs = re.finditer("1+", f"{mask:b}"[::-1])
    return field(" ".join(f"{run.start()}-{run.end() - 1}" for run in runs))


@cache
def _names(file: str, count: int, width: int) -> tuple[Column, Column]:
    names = [register_names(file, count)[first] for first in range(1 << width)]
    return np.array([name and name[0] for name in names], object), np.array(list(map(bool, names)))


@cache
def _suffixes(*marks: str) -> Column:
    choices = range(1 << len(marks))
    return np.array(
        ["".join(f".{m}" for n, m in enumerate(marks) if c >> n & 1) for c in choices], object
    )
