"""Short runs of the translator's operations, written as expressions, to put into its blocks."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from emu.instrument.args import WORD_MASK, Binary, Expression
from emu.jit import u8, u64
from emu.jit.language.raw import Struct
from emu.native.arch import translator as op
from emu.native.arch.isa import Value, load, shifted

NUMBER, TEMPORARY, LABEL, DESTINATION = range(4)  # what an operand is
MOST_NAMES = 32  # of temporaries, the first of which is `env`, and of labels
END, KEEP = 0, 255  # rows that are no operations: the last, and where the block's hook goes
_Operand = tuple[int, int] | tuple[int, int, "Hole"]  # the hole is added to the number
_ENV = TEMPORARY, 0


class Row(Struct):
    code: u8
    kinds: u8  # of the operands, in two bits each
    first: u64
    second: u64
    third: u64
    fourth: u64


class Hole(Expression):
    """A number that is given for each block."""

    def __init__(self, name: str) -> None:
        self.name = name


class Near(Hole):
    """An address within 2 GiB of `env`, which the machine code keeps in a register."""


GOAL = Hole("goal")  # where a direct jump leads


def fields(struct: type[Struct], address: Expression) -> Any:
    """Those of a struct in the host's memory, which is all that a snippet can `load`."""
    return SimpleNamespace(
        **{
            name: load(address + field.offset, getattr(field.kind, "size", 8))
            for name, field in struct._layout_.items()
        }
    )


class Snippet:
    """One expression object is worked out once, until the next test or the end of an attempt."""

    def __init__(self) -> None:
        self._words = array("Q")
        self._holes: list[tuple[int, str, bool]] = []
        self._known: dict[Expression, _Operand] = {}
        self._temporaries = self._labels = 0
        self._given_up: _Operand = LABEL, 0

    def filled(self, holes: Mapping[str, int], env: int) -> array[int]:
        words = self._words + array("Q", [END])
        for index, name, is_near in self._holes:
            words[index] = words[index] + holes[name] - env * is_near & WORD_MASK
        return words

    @contextmanager
    def attempt(self, instead_of_hook: bool = False) -> Iterator[None]:
        self._given_up = self._label()
        yield
        if instead_of_hook:
            self._emit(op.SKIP, done := self._label())
        self._end_run(op.LABEL, self._given_up)
        if instead_of_hook:
            self._emit(KEEP)
            self._emit(op.LABEL, done)

    def give_up_if(self, *values: Expression) -> None:
        """Each test also brings the guest's registers in memory up to date."""
        for value in values:
            is_test = isinstance(value, Binary) and value.symbol in op.CONDITIONS
            test: Any = value if is_test else value != 0
            operands = self._lower(test.left), self._lower(test.right)
            self._end_run(
                op.BRANCH, *operands, (NUMBER, op.CONDITIONS[test.symbol]), self._given_up
            )

    def set(self, word: Any, value: Value) -> None:
        """`word` is a `load`."""
        self._emit(op.WRITE, self._lower(value), *self._place(word.left))

    def go_to(self, pc: Expression, target: op.Target) -> None:
        """Jump straight to its translation, if that is among those which unicorn keeps at hand."""
        shift = target.page_bits - 6
        mixed, kept = pc ^ pc >> shift, load(Near("scratch"))
        recent = load(Near("recent") + shifted(mixed >> shift & 0xFC0 | mixed & 0x3F, 3))
        found, modes = fields(op.Translation, kept), Hole("modes") + 0
        if target.jump_kind:
            modes = modes & ~(3 << 10) | shifted(load(Near("env") + target.jump_kind, 4), 10)
        with self.attempt():
            self.set(kept, recent)
            self.give_up_if(recent == 0, found.pc != pc, found.modes != modes)
            self._end_run(op.JUMP, self._lower(found.code))

    def _lower(self, value: Value) -> _Operand:
        if isinstance(value, int):
            return self._compute(op.SET, (NUMBER, value))
        if value not in self._known:
            self._known[value] = self._compute(*self._operation(value))
        return self._known[value]

    def _operation(self, value: Expression) -> tuple[Any, ...]:
        if isinstance(value, Hole):
            return op.SET, (DESTINATION, 0) if value is GOAL else (NUMBER, 0, value)
        assert isinstance(value, Binary)
        if value.symbol == "load":
            return op.READ if value.right == 64 else op.READ_HALF, *self._place(value.left)
        operands = self._lower(value.left), self._lower(value.right)
        if value.symbol in op.CONDITIONS:
            return op.COMPARE, *operands, (NUMBER, op.CONDITIONS[value.symbol])
        return op.ARITHMETIC[value.symbol], *operands

    def _place(self, address: Expression) -> tuple[_Operand, _Operand]:
        """A base and an offset."""
        match address:
            case Near():
                return _ENV, (NUMBER, 0, address)
            case Binary(symbol="+", left=Near() as start, right=int(offset)):
                return _ENV, (NUMBER, offset, start)
            case Binary(symbol="+", left=Near() as start, right=index):
                base = self._compute(op.ARITHMETIC["+"], self._lower(index), _ENV)
                return base, (NUMBER, 0, start)
            case Binary(symbol="+", left=base, right=int(offset)):
                return self._lower(base), (NUMBER, offset)
        return self._lower(address), (NUMBER, 0)

    def _compute(self, code: int, *operands: _Operand) -> _Operand:
        self._temporaries += 1
        assert self._temporaries < MOST_NAMES
        self._emit(code, result := (TEMPORARY, self._temporaries), *operands)
        return result

    def _label(self) -> _Operand:
        self._labels += 1
        return LABEL, self._labels - 1

    def _end_run(self, code: int, *operands: _Operand) -> None:
        """No temporary outlives a jump or a label."""
        self._emit(code, *operands)
        self._known, self._temporaries = {}, 0

    def _emit(self, code: int, *operands: _Operand) -> None:
        self._words.append(code | sum(each[0] << 8 + 2 * n for n, each in enumerate(operands)))
        for _, number, *holes in (*operands, *[(NUMBER, 0)] * (4 - len(operands))):
            self._holes += [(len(self._words), h.name, isinstance(h, Near)) for h in holes]
            self._words.append(number)
