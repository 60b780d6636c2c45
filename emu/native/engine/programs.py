"""Compiling probes into programs for hooks/programs.py."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from emu.instrument.args import WORD_MASK, Arg, ArgKind, Binary, Expression
from emu.instrument.probes import Call, Count, Probe, Record
from emu.instrument.storage import Buffer
from emu.native.arch.isa import Isa, Value
from emu.native.engine.hooks import programs as op

_CHUNK_WORDS = 1 << 14
_ARITHMETIC = {"+": op.ADD, "-": op.SUB, "&": op.AND, "|": op.OR, "^": op.XOR, "load": op.LOAD}
_ARITHMETIC |= {"<<": op.SHL, ">>": op.SHR, "==": op.EQ, "!=": op.NE}
_ARITHMETIC |= {"<": op.LT, "<=": op.LE, ">": op.LT, ">=": op.LE}
_SWAPPED = (">", ">=")

# What each Arg but a register stands for at one place.
Meaning = Callable[[Arg], Value]


class Cell(Expression):
    """A word of host memory."""

    def __init__(self, address: int) -> None:
        self.address = address


class Arena:
    """Words that never move, and the Python objects that they point to."""

    def __init__(self) -> None:
        self._chunks: list[array[int]] = []
        self._used = _CHUNK_WORDS
        self._constants: dict[int, int] = {}
        self._objects: dict[int, object] = {}
        self._rooms: dict[bytes, int] = {}
        self._records: dict[Buffer, tuple[int, ...]] = {}
        self._temporaries: list[int] = []

    def reserve(self, count: int) -> tuple[array[int], int]:
        """An array, and the index of `count` unused words in it."""
        if self._used + count > _CHUNK_WORDS:
            self._chunks.append(array("Q", bytes(8 * max(count, _CHUNK_WORDS))))
            self._used = 0
        self._used += count
        return self._chunks[-1], self._used - count

    def store(self, words: Sequence[int]) -> int:
        chunk, index = self.reserve(len(words))
        chunk[index : index + len(words)] = array("Q", words)
        return word_address(chunk, index)

    def cell(self) -> Cell:
        return Cell(self.store([0]))

    def constant(self, number: int) -> int:
        if number not in self._constants:
            chunk, index = self.reserve(1)
            chunk[index], self._constants[number] = number & WORD_MASK, word_address(chunk, index)
        return self._constants[number]

    def temporary(self, depth: int) -> int:
        while len(self._temporaries) <= depth:
            self._temporaries.append(self.store([0]))
        return self._temporaries[depth]

    def room_for_arguments(self, boxed: bytes) -> int:
        """A word for each, and then these bytes. Calls share it, since none with any nests."""
        if boxed not in self._rooms:
            flags = array("Q", boxed + bytes(8 - len(boxed) % 8))
            self._rooms[boxed] = self.store([*bytes(len(boxed)), *flags])
        return self._rooms[boxed]

    def start_of_record(self, buffer: Buffer) -> tuple[int, ...]:
        if buffer not in self._records:
            operands = word_address(buffer.words), buffer.limit, len(buffer.fields)
            self._records[buffer] = op.RECORD, *operands, self.keep(buffer.drain)
        return self._records[buffer]

    def keep(self, value: object) -> int:
        self._objects[id(value)] = value
        return id(value)


def word_address(words: array[int], index: int = 0) -> int:
    return words.buffer_info()[0] + 8 * index


def _meaningless(arg: Arg) -> Value:
    raise AssertionError(f"placement lets no probe ask for {arg!r} here")


class Program:
    """Operations for one place."""

    __slots__ = ("_arena", "_isa", "_places", "words")

    def __init__(self, arena: Arena, isa: Isa, places: Mapping[str, int]) -> None:
        """The registers that have `places` are read from there, and not through unicorn."""
        self._arena, self._isa, self._places = arena, isa, places
        self.words: list[int] = []

    def finish(self) -> int:
        """Its address, or 0 if it is empty."""
        words = self.words
        if not words:
            return 0
        enters = words[0] == op.ENTER and words[5] == 8 * (len(words) - 6)  # and nothing follows
        rest = words[6:] if enters else words
        if rest and rest[0] == op.RECORD and len(rest) - 5 == rest[3] <= op.JOT_WORDS:
            padding = rest[-1:] * (op.JOT_WORDS - rest[3])
            return self._arena.store([op.ENTER_AND_JOT if enters else op.JOT, *words[1:], *padding])
        return self._arena.store([*words, op.END])

    def probe(self, probe: Probe, meaning: Meaning, context: object) -> None:
        if probe.when is None:
            self._act(probe, meaning, context)
        else:
            with self.only_if(probe.when, meaning):
                self._act(probe, meaning, context)

    @contextmanager
    def only_if(self, condition: Value, meaning: Meaning = _meaningless) -> Iterator[None]:
        self._emit(op.UNLESS, self._lower(condition, meaning, 0), 0)
        start = len(self.words)
        yield
        self.words[start - 1] = 8 * (len(self.words) - start)

    def assign(self, cell: Cell, value: Value) -> None:
        self._emit(
            op.OR, cell.address, self._lower(value, _meaningless, 0), self._arena.constant(0)
        )

    def call(
        self,
        function: Callable[..., object],
        args: Sequence[object] = (),
        meaning: Meaning = _meaningless,
        context: object = None,
    ) -> None:
        operands, boxed = [], bytearray()
        for depth, arg in enumerate(args):
            if isinstance(arg, Arg) and arg.kind is not ArgKind.REGISTER:
                arg = context if arg.kind is ArgKind.CONTEXT else meaning(arg)
            boxed.append(is_number := isinstance(arg, Expression))
            operands.append(
                self._lower(arg if is_number else self._arena.keep(arg), meaning, depth)
            )
        room = self._arena.room_for_arguments(bytes(boxed))
        self._emit(op.CALL, self._arena.keep(function), room, len(operands), *operands)

    def enter(
        self, routine: int, own_jumps_of: int, ahead: int, on_entry: Program, on_exit: Program
    ) -> None:
        skipped = 8 * len(on_entry.words)
        self._emit(op.ENTER, routine, own_jumps_of, on_exit.finish(), ahead, skipped)
        self.words += on_entry.words

    def record(self, buffer: Buffer, *values: int) -> None:
        """A row, from the addresses of its words."""
        self.words += self._arena.start_of_record(buffer)
        self.words += values

    def restart(self, pc: int) -> None:
        self._emit(op.RESTART, pc)

    def _act(self, probe: Probe, meaning: Meaning, context: object) -> None:
        native = probe.native if isinstance(probe, Call) else None
        if native and len(native[1]) <= op.MAX_NATIVE_WORDS:
            self._arena.keep(probe)  # and with it the code, and the records that it is given
            values = [self._lower(word, meaning, depth) for depth, word in enumerate(native[1])]
            room = self._arena.room_for_arguments(bytes(op.MAX_NATIVE_WORDS))
            self._emit(op.CALL_NATIVE, native[0], room, len(values), *values)
        elif isinstance(probe, Call):
            self.call(probe.function, probe.args, meaning, context)
        elif isinstance(probe, Count):
            chunk, index = self._arena.reserve(1)
            probe.counter.terms.append((chunk, index, probe.amount))
            hits = word_address(chunk, index)
            self._emit(op.ADD, hits, hits, self._arena.constant(1))
        else:
            assert isinstance(probe, Record)
            values = [self._lower(arg, meaning, depth) for depth, arg in enumerate(probe.args)]
            self.record(probe.buffer, *values)

    def _lower(self, value: object, meaning: Meaning, depth: int) -> int:
        """The address that will hold `value`. Temporaries below `depth` are left alone."""
        if isinstance(value, int):
            return self._arena.constant(value)
        if isinstance(value, Cell):
            return value.address
        result = self._arena.temporary(depth)
        if isinstance(value, Binary):
            operands = [self._lower(value.left, meaning, depth)]
            operands.append(self._lower(value.right, meaning, depth + 1))
            order = -1 if value.symbol in _SWAPPED else 1
            self._emit(_ARITHMETIC[value.symbol], result, *operands[::order])
            return result
        assert isinstance(value, Arg)
        if value.kind is not ArgKind.REGISTER:
            return self._lower(meaning(value), meaning, depth)
        if value.register in self._places:
            return self._places[value.register]
        if value.register in self._isa.views:
            return self._lower(self._isa.views[value.register], meaning, depth)
        self._emit(op.REGISTER, result, self._isa.registers[value.register])
        return result

    def _emit(self, operation: int, *operands: int) -> None:
        self.words += (operation, *operands)
