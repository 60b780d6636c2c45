"""Hex dumps and listings, whose lines start with an offset and may end with text."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from emu.errors import InputError

MAX_DUMP_BYTES = 64 << 20  # with its repeated lines written out

_OFFSET = re.compile(r"(?:0x)?([0-9a-f]{1,16})(?: <[^<>]*>)?(:?)(\s+|$)", re.IGNORECASE)
_GROUP = re.compile(r"(?:0x)?((?:[0-9a-f]{2})+)", re.IGNORECASE)
_LIKE_HEX = re.compile(r"[0-9a-f]{2}|[0-9a-f]\w?\b|\w[0-9a-f]\b|0x", re.IGNORECASE)
_GAP = re.compile(r"\s{2,}|\t| (?=[|>#;]|//|/\*)")
_OFFSET_WIDTHS = (4, 5, 6, 7, 8, 16)
_NOTATIONS = (16, 1), (8, 1), (10, 1), (10, 8)  # base and unit; eBPF listings count 8-byte slots
_REPEAT, _ZEROS = "*", "..."  # lines that hexdump and objdump write in place of others
_AS_TEXT = bytes(byte if 32 <= byte < 127 else ord(".") for byte in range(256))
_MOST_COLUMNS = 64


class _Row(NamedTuple):
    line: int
    offset: str
    groups: list[bytes]
    has_colon: bool
    has_text: bool  # a column that spells the same bytes
    gap: str  # after the offset

    @property
    def data(self) -> bytes:
        return b"".join(self.groups)

    @property
    def stands_apart(self) -> bool:
        """Whether the first number looks unlike the groups after it."""
        digits = len(self.offset)
        return digits in _OFFSET_WIDTHS and digits != 2 * len(self.groups[0])


def parse_dump(lines: Sequence[str]) -> bytes | None:
    """The bytes of a dump, or None if the lines have no offsets."""
    rows = [row for number, line in enumerate(lines, 1) if (row := _read_row(number, line.strip()))]
    if not _is_dump([row for row in rows if row.groups]):
        return None
    first = next(row for row in rows if row.groups)
    rows = [row for row in rows if row.groups or len(row.offset) == len(first.offset)]
    _check_other_lines(lines, rows, first)
    if len(first.offset) == 7 and not first.has_colon and len(first.groups[0]) > 1:
        raise InputError(
            f"line {first.line}: hexdump and od print words with their bytes swapped; "
            "use hexdump -C or xxd"
        )
    return _join(rows, lines)


def _is_dump(rows: Sequence[_Row]) -> bool:
    if any(row.has_colon or row.has_text for row in rows):
        return True
    if not rows or not all(row.stands_apart for row in rows):
        return False
    first = rows[0]
    if int(first.offset, 16):
        return len(rows) > 1 and int(rows[1].offset, 16) - int(first.offset, 16) == len(first.data)
    if len(rows) == 1 and first.gap == " " and len(first.offset) % 2 == 0:
        raise InputError(
            f"line {first.line}: {first.offset!r} could be an offset or data; "
            "put a colon after an offset, or group the data evenly"
        )
    return True


def _read_row(number: int, line: str) -> _Row | None:
    start = _OFFSET.match(line)
    if start is None:
        return None
    offset, colon, gap = start.groups()
    rest = line[start.end() :]
    if not rest:  # hexdump ends with the length
        return None if colon else _Row(number, offset, [], False, False, gap)
    columns = _GAP.split(rest, _MOST_COLUMNS)
    groups = _groups(columns[0])
    if not groups:
        return None
    has_text = False
    for index, column in enumerate(columns[1:], 1):
        text = "".join(columns[index:])
        if has_text := _spells(text, groups):
            break
        if _spells(text, [group[::-1] for group in groups]):
            raise InputError(
                f"line {number}: the groups are little-endian words; dump single bytes"
            )
        more = _groups(column)
        is_mnemonic = len(column) > 2 and column.isalpha() and index + 1 < len(columns)  # fadd
        if not more or len(more[0]) != len(groups[0]) or is_mnemonic:
            if len(more) != 1 and _GROUP.fullmatch(column.partition(" ")[0]) and _is_typo(column):
                raise InputError(f"line {number}: {column[:40]!r} is not all hex")
            break
        groups += more
    return _Row(number, offset, groups, bool(colon), has_text, gap)


def _groups(column: str) -> list[bytes]:
    """A column's bytes, or nothing if it holds anything else."""
    matches = [_GROUP.fullmatch(word) for word in column.replace("-", " ").split()]
    return [bytes.fromhex(match[1]) for match in matches if match] if all(matches) else []


def _is_typo(column: str) -> bool:
    words = column.split()
    return len(words) > 1 and all(len(word) <= 2 for word in words)


def _spells(text: str, groups: Sequence[bytes]) -> bool:
    expected = b"".join(groups).translate(_AS_TEXT).decode().replace(" ", "")
    shown = text.replace(" ", "").replace("\N{MIDDLE DOT}", ".")
    return shown in (expected, f"|{expected}|", f">{expected}<")


def _check_other_lines(lines: Sequence[str], rows: Sequence[_Row], first: _Row) -> None:
    """Titles, labels and source lines are passed over, but a row with a typing error is not."""
    known = {row.line for row in rows}
    for number, line in enumerate(map(str.strip, lines), 1):
        start = None if number in known else _OFFSET.match(line)
        if start is None or bool(start[2]) != first.has_colon:
            continue
        like_offset = first.has_colon or len(start[1]) == len(first.offset)
        if like_offset and _LIKE_HEX.match(line, start.end()):
            raise InputError(f"line {number}: {line[:60]!r} is not an offset followed by hex")


def _join(rows: Sequence[_Row], lines: Sequence[str]) -> bytes:
    """Join the rows, in whichever notation their offsets add up."""
    if [line.strip() for line in lines[rows[-1].line :][:1]] == [_REPEAT]:
        raise InputError(f"line {rows[-1].line + 1}: no offset tells how far the repeats go")
    furthest = 0
    for base, unit in _NOTATIONS:
        data = bytearray()
        for index, (row, following) in enumerate(pairwise(rows), 1):
            try:
                span = (int(following.offset, base) - int(row.offset, base)) * unit
            except ValueError:
                span = -1
            next_line = lines[row.line].strip()
            if len(data) + span > MAX_DUMP_BYTES and next_line in (_REPEAT, _ZEROS):
                raise InputError(
                    f"line {following.line}: the dump is past the limit of "
                    f"{MAX_DUMP_BYTES >> 20} MiB"
                )
            piece = _stretch(row.data, span, next_line)
            if len(piece) != span:
                furthest = max(furthest, index)
                break
            data += piece
        else:
            return bytes(data + rows[-1].data)
    row = rows[furthest]
    if int(row.offset, 16) == 0:
        raise InputError(f"line {row.line}: a second dump starts here; give one at a time")
    raise InputError(f"line {row.line}: offset {row.offset} does not follow from the line before")


def _stretch(data: bytes, span: int, next_line: str) -> bytes:
    if next_line == _REPEAT and data:
        return data * (span // len(data))
    return data.ljust(span, b"\0") if next_line == _ZEROS else data
