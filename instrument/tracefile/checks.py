"""Digests of invocations, by which a replay knows that it is on the saved run's path."""

import zlib
from array import array
from collections.abc import Iterator
from typing import NamedTuple

from emu.instrument.runs import Runs

MAX_CHECKED_AT_ONCE = 1 << 16


class Check(NamedTuple):
    """Covers the invocations from the previous check's `end` up to its own."""

    end: int
    crc: int
    marks: bytes  # the low byte of each count, then of each value; compressed. They tell which.

    def first_stray(self, first: int, counts: "array[int]", values: "array[int]") -> int | None:
        """The first invocation whose mark differs. Fewer may be given than the check covers."""
        size = self.end - first
        if size == 1:
            return first
        try:
            saved = zlib.decompressobj().decompress(self.marks, 2 * size)
        except zlib.error:
            return None
        count_marks, value_marks = _low_bytes(counts), _low_bytes(values)
        if saved.startswith(count_marks) and saved.startswith(value_marks, size):
            return None
        for at in range(len(counts)):
            ours = count_marks[at : at + 1] + value_marks[at : at + 1]
            if ours != saved[at::size]:
                return first + at
        return None


def checks_of(runs: Runs) -> Iterator[Check]:
    for start in range(0, len(runs.instructions), MAX_CHECKED_AT_ONCE):
        some = slice(start, start + MAX_CHECKED_AT_ONCE)
        counts, values = array("Q", runs.instructions[some]), array("Q", runs.values[some])
        marks = b""
        if len(counts) > 1:
            marks = zlib.compress(_low_bytes(counts) + _low_bytes(values), 1)
        yield Check(runs.first + start + len(counts), checksum(counts, values), marks)


def checksum(counts: "array[int]", values: "array[int]") -> int:
    return zlib.crc32(values, zlib.crc32(counts))


def _low_bytes(numbers: "array[int]") -> bytes:
    return numbers.tobytes()[::8]
