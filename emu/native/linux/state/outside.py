"""All that reaches a process from outside passes through here, and so through the journal."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from emu.errors import InputError
from emu.instrument.context import Transfer
from emu.instrument.journal import Journal
from emu.native.engine.hooks.layout import READ
from emu.native.engine.memory import Memory

_FILE_PIECE = 1 << 18
_MEMORY_PIECE = 1 << 22

Span = tuple[int, int]  # an address and a size
# A system call's result, or None if it waits; what had no model; and the memory that it wrote,
# after that which it read, whose spans end in WAS_READ.
Performed = tuple[int | None, str, Sequence[Span | tuple[int, int, str]]]
WAS_READ = "r"


class Outside:
    """Saved answers may be damaged or forged, so each is checked before it is used.

    An answer may come with effects: changes to the system that a replay makes again, such as a
    signal. Each is a list of a name and plain values, which go to that name's handler.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.is_live = not journal.replaying
        self.is_journaled = journal.active
        self.effects: list[list[object]] = []  # of the answer that is being found
        self._handlers: dict[str, tuple[Callable[..., object], tuple[type, ...]]] = {}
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

    def handle(self, name: str, handler: Callable[..., object], *kinds: type) -> None:
        self._handlers[name] = handler, kinds

    def cause(self, name: str, *values: object) -> None:
        self.effects.append([name, *values])

    def apply(self, effects: list[Any]) -> None:
        for effect in effects:
            match effect:
                case [str(name), *values] if name in self._handlers:
                    handler, kinds = self._handlers[name]
                    check(tuple(map(type, values)) == kinds, name)
                    handler(*values)
                case _:
                    raise _damaged("events")

    def settle(self, question: str, look: Callable[[], object]) -> None:
        """Ask for nothing but the effects that `look` causes."""

        def answer() -> list[list[object]]:
            self.effects = []
            look()
            return self.effects

        self.apply(self.ask(question, answer, list))

    def call(
        self,
        question: str,
        perform: Callable[[], Performed],
        memory: Memory,
        transfers: list[Transfer] | None,
    ) -> tuple[int | None, str]:
        """A system call's result and remark. A replay adds to `transfers`, as `perform` would."""
        self.effects = []
        if not self.is_journaled:
            performed = perform()
            if self.effects:
                self.apply(self.effects)
            return performed[:2]
        match self._journal.ask(question, lambda: [*perform(), *self.effects]):
            case [int() | None as result, str(remark), list(spans), *effects]:
                self._copy_spans(question, spans, memory, None if self.is_live else transfers)
                self.apply(effects)
                return result, remark
        raise _damaged(question)

    def _copy_spans(
        self, question: str, spans: list[Any], memory: Memory, transfers: list[Transfer] | None
    ) -> None:
        for span in spans:
            match span:
                case [int(address), int(size), *mark] if mark in ([], [WAS_READ]):
                    check(memory.allows(address, size, READ), question)
                case _:
                    raise _damaged(question)
            for start in () if mark else range(address, address + size, _MEMORY_PIECE):
                self._copy(memory, start, min(start + _MEMORY_PIECE, address + size))
            if transfers is not None:
                transfers.append(Transfer(address, memory.peek(address, size), not mark))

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
        data = self.ask("memory", lambda: memory.peek(start, end - start), bytes)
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
        if not self.is_journaled:
            return data
        from hashlib import sha256

        digest, numbers = sha256(data).digest(), self._piece_numbers
        if digest in numbers:
            return numbers[digest]
        numbers[digest] = len(numbers)
        return data


def check(sound: bool, question: str) -> None:
    if not sound:
        raise _damaged(question)


def _damaged(question: str) -> InputError:
    return InputError(f"the trace's answer to {question!r} is damaged")
