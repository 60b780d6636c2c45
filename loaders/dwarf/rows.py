"""Running a unit's line program, which gives a row for each address where the line changes."""

from collections.abc import Iterator

from emu.jit import Array, Record, array, compiled, i64, u64, when_hot

_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN = range(6)
_CONSTANT_ADVANCE, _FIXED_ADVANCE = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_BYTES_A_CALL = 1 << 10  # so that `when_hot` soon has its say


class Rows(Record):
    is_little_endian: bool  # these five are from the table's header
    instruction_size: int
    line_base: int
    line_range: int
    operand_counts: bytes
    addresses: Array[u64]
    places: Array[i64]  # each row's file, line and column
    count: int
    at: int
    address: u64
    file: int
    line: int
    column: int

    def read(self, data: bytes, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Each sequence's first row, the end of its rows, and the end of its addresses."""
        most = max(min(end, len(data)) - start, 0)
        self.at, self.addresses, self.places = start, array(u64, most), array(i64, 3 * most)
        while self.at < end:
            first, self.address, self.file, self.line, self.column = self.count, 0, 1, 1, 0
            while self.at < end and not _run_when_hot(
                self, data, min(self.at + _BYTES_A_CALL, end)
            ):
                pass
            yield first, self.count, self.address
        self.addresses = memoryview(bytearray(self.addresses[: self.count])).cast("Q")
        self.places = memoryview(bytearray(self.places[: 3 * self.count])).cast("q")

    @compiled(inline=False)
    def number(self, data: bytes, is_signed: bool) -> int:
        """LEB128."""
        value = 0
        for shift in range(0, 126, 7):
            byte = data[self.at]
            self.at += 1
            value |= (byte & 127) << shift
            if byte < 128:
                return value - (128 << shift) if is_signed and byte & 64 else value
        raise ValueError("a number with no end")

    @compiled(inline=False)
    def fixed(self, data: bytes, size: int) -> int:
        value = 0
        for n in range(min(size, 8)):
            value |= data[self.at + (n if self.is_little_endian else size - 1 - n)] << 8 * n
        self.at += size
        return value


@compiled
def _run(rows: Rows, data: bytes, end: int) -> bool:
    """Whether a sequence ended before `end`."""
    special, scale = len(rows.operand_counts), rows.instruction_size
    while rows.at < end:
        opcode = data[rows.at]
        rows.at += 1
        if opcode >= special or opcode == _COPY:
            if opcode != _COPY:
                rows.address += (opcode - special) // rows.line_range * scale
                rows.line += rows.line_base + (opcode - special) % rows.line_range
            rows.addresses[rows.count], place = rows.address, rows.places[3 * rows.count :]
            place[0], place[1], place[2] = rows.file, rows.line, rows.column
            rows.count += 1
        elif opcode == _SET_COLUMN:
            rows.column = rows.number(data, False)
        elif opcode == _ADVANCE_LINE:
            rows.line += rows.number(data, True)
        elif opcode == _SET_FILE:
            rows.file = rows.number(data, False)
        elif opcode == _ADVANCE_PC:
            rows.address += rows.number(data, False) * scale
        elif opcode == _CONSTANT_ADVANCE:
            rows.address += (255 - special) // rows.line_range * scale
        elif opcode == _FIXED_ADVANCE:
            rows.address += rows.fixed(data, 2)
        elif opcode == _EXTENDED:
            size = rows.number(data, False)
            if not 0 < size <= len(data) - rows.at:
                raise IndexError("past the end of a section")
            kind = rows.fixed(data, 1)
            operand = rows.fixed(data, size - 1)
            if kind == _END_SEQUENCE:
                return True
            if kind == _SET_ADDRESS:
                rows.address = operand
        else:
            for _ in range(rows.operand_counts[opcode]):
                rows.number(data, False)
    return False


_run_when_hot = when_hot(_run)
