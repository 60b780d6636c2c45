"""All that reaches a process from outside passes through here, and so through the journal."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from emu.errors import InputError
from emu.instrument.journal import Journal
from emu.native.engine.hooks.layout import MAPPED
from emu.native.engine.memory import Memory

_FILE_PIECE = 1 << 18
_MEMORY_PIECE = 1 << 22

Result = TypeVar("Result")
Span = tuple[int, int]  # an address and a size


class Outside:
    """Saved answers may be damaged or forged, so each is checked before it is used."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.is_live = not journal.replaying
        self._piece_numbers: dict[bytes, int] = {}  # by digest, while recording
        self._pieces: list[bytes] = []  # while replaying

    def snapshot(self) -> tuple[dict[bytes, int], list[bytes]]:
        return dict(self._piece_numbers), list(self._pieces)

    def restore(self, snapshot: tuple[dict[bytes, int], list[bytes]]) -> None:
        self._piece_numbers, self._pieces = dict(snapshot[0]), list(snapshot[1])

    def ask(self, question: str, answer: Callable[[], Any], *kinds: type) -> Any:
        """One value of the one kind, or a list with a value of each kind."""
        value = self._journal.ask(question, answer)
        parts = [value] if len(kinds) == 1 else value
        check(isinstance(parts, list | tuple) and len(parts) == len(kinds), question)
        check(all(map(isinstance, parts, kinds)), question)
        return value

    def call(
        self, question: str, perform: Callable[[], tuple[Result, str, list[Span]]], memory: Memory
    ) -> tuple[Result, str]:
        """A system call's result and remark. `perform` also gives the memory that it wrote."""
        if not self._journal.active:
            return perform()[:2]
        result, remark, spans = self.ask(question, perform, int, str, list)
        for span in spans:
            check(isinstance(span, list | tuple) and list(map(type, span)) == [int, int], question)
            address, size = span
            check(memory.allows(address, size, MAPPED), question)
            for start in range(address, address + size, _MEMORY_PIECE):
                self._copy(memory, start, min(start + _MEMORY_PIECE, address + size))
        return result, remark

    def file_contents(
        self, read: Callable[[int, int], bytes], offset: int, size: int
    ) -> Iterator[bytes]:
        """Part of a file, in pieces. `read` takes a size and an offset, like `os.pread`."""
        for start in range(offset - offset % _FILE_PIECE, offset + size, _FILE_PIECE):
            piece = self._piece(read, start)
            yield piece[max(offset - start, 0) : offset + size - start]
            if len(piece) < _FILE_PIECE:
                return

    def _copy(self, memory: Memory, start: int, end: int) -> None:
        data = self.ask("memory", lambda: memory.bytes[start:end], bytes)
        if not self.is_live:
            check(len(data) == end - start, "memory")
            memory.fill(start, data)

    def _piece(self, read: Callable[[int, int], bytes], offset: int) -> bytes:
        """A trace holds each piece once, and afterwards its number."""
        if self.is_live:
            data = read(_FILE_PIECE, offset)
            self._journal.ask("file", lambda: self._bytes_or_number(data))
            return data
        saved = self._journal.ask("file", object)
        if isinstance(saved, bytes) and len(saved) <= _FILE_PIECE:
            self._pieces.append(saved)
            return saved
        check(isinstance(saved, int) and 0 <= saved < len(self._pieces), "file")
        assert isinstance(saved, int)
        return self._pieces[saved]

    def _bytes_or_number(self, data: bytes) -> bytes | int:
        if not self._journal.active:
            return data
        from hashlib import sha256

        digest, numbers = sha256(data).digest(), self._piece_numbers
        if digest in numbers:
            return numbers[digest]
        numbers[digest] = len(numbers)
        return data


def check(sound: bool, question: str) -> None:
    if not sound:
        raise InputError(f"the trace's answer to {question!r} is damaged")
