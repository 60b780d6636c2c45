"""Probes, the places they attach to, and the table that an engine reads them from."""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from enum import Enum, auto
from functools import cache
from operator import attrgetter
from typing import Any, Protocol

from emu.errors import ToolError
from emu.instrument.args import (
    MEMORY_KINDS,
    WORD_MASK,
    Arg,
    ArgKind,
    Expression,
    LiveCounter,
    evaluate,
)
from emu.instrument.storage import Buffer, Counter
from emu.jit.language.views import address_of
from emu.jit.units import direct_call


class IPoint(Enum):
    BEFORE = auto()
    AFTER = auto()
    TAKEN_BRANCH = auto()
    ANYWHERE = auto()

    __hash__ = object.__hash__  # Enum's own is Python code, and each probe is looked up


class Place(Enum):
    """Where an engine fires a probe. Points on blocks and traces reduce to the first three."""

    BEFORE = auto()
    AFTER = auto()
    TAKEN = auto()
    ENTRY = auto()  # keyed by the routine's pc, like EXIT
    EXIT = auto()

    __hash__ = object.__hash__


_NO_KINDS: frozenset[ArgKind] = frozenset()
_by_rank = attrgetter("rank")
_TABLES: dict[Place, Callable[[ProbeTable], dict[int, list[Probe]]]] = {
    place: attrgetter(place.name.lower()) for place in Place
}


_with = cache(frozenset[ArgKind].union)  # so that probes share their sets


class Probe:
    """One action at one place. `args` mixes Expressions with constants."""

    __slots__ = ("args", "kinds", "rank", "when")

    def __init__(self, args: tuple[object, ...], when: Expression | None) -> None:
        self.args, self.when = args, when
        self.rank = 0  # the position of its tool
        self.kinds = _NO_KINDS
        for part in args if when is None else (*args, when):
            if isinstance(part, Expression):
                self.kinds = _with(self.kinds, part.kinds)

    def leaves(self) -> list[Arg]:
        """Every Arg in its arguments and its condition."""
        parts = (*self.args, self.when)
        return [leaf for part in parts if isinstance(part, Expression) for leaf in part.leaves()]

    @property
    def per_access(self) -> bool:
        """Whether it fires once for each memory access instead of once."""
        return not self.kinds.isdisjoint(MEMORY_KINDS)

    @property
    def takes_context(self) -> bool:
        return ArgKind.CONTEXT in self.kinds

    def act(self, *values: Any) -> None:
        raise NotImplementedError

    def fire(self, read: Callable[[Arg], object]) -> None:
        """Run it from Python, for engines and moments that have no generated code."""
        if self.when is None or evaluate(self.when, read):
            self.act(*(evaluate(arg, read) for arg in self.args))


class Call(Probe):
    __slots__ = ("function",)

    def __init__(
        self, function: Callable[..., object], args: tuple[object, ...], when: Expression | None
    ) -> None:
        super().__init__(args, when)
        self.function = function

    @property
    def native(self) -> tuple[int, list[Expression | int]] | None:
        """The address and words to call, if the function is compiled and needs no Python object."""
        if self.takes_context or not (call := direct_call(self.function, self.args, Expression)):
            return None
        return call[0], [a if isinstance(a, Expression | int) else address_of(a) for a in call[1]]

    def act(self, *values: Any) -> None:
        self.function(*values)

    def supplied(self, source_of: Callable[[Arg], Callable[[], object]]) -> Call:
        """Like this one, but it asks a function for each object other than the context."""
        sources = {
            n: source_of(arg)
            for n, arg in enumerate(self.args)
            if isinstance(arg, Arg) and arg.is_object and arg is not Arg.CONTEXT
        }
        if not sources:
            return self

        def call(*values: Any) -> None:
            self.function(*[sources[n]() if n in sources else v for n, v in enumerate(values)])

        args = [None if n in sources else arg for n, arg in enumerate(self.args)]
        return Call(call, tuple(args), self.when)


class Count(Probe):
    __slots__ = ("amount", "counter")

    def __init__(self, counter: Counter, amount: int, when: Expression | None) -> None:
        super().__init__((), when)
        self.counter, self.amount = counter, amount

    def act(self, *values: Any) -> None:
        self.counter.base += self.amount


class Record(Probe):
    __slots__ = ("buffer",)

    def __init__(self, buffer: Buffer, args: tuple[object, ...], when: Expression | None) -> None:
        super().__init__(tuple([a & WORD_MASK if isinstance(a, int) else a for a in args]), when)
        self.buffer = buffer

    def act(self, *values: Any) -> None:
        self.buffer.append(*values)


DELETED = b""


class ProbeTable:
    """Every attached probe, by place and pc, in firing order."""

    __slots__ = ("after", "before", "counts_edges", "edits", "entry", "exit", "paths", "taken")

    def __init__(self) -> None:
        self.before: dict[int, list[Probe]] = {}
        self.after: dict[int, list[Probe]] = {}
        self.taken: dict[int, list[Probe]] = {}
        self.entry: dict[int, list[Probe]] = {}
        self.exit: dict[int, list[Probe]] = {}
        self.edits: dict[tuple[int, bytes], bytes] = {}  # what runs instead, by pc and old code
        # These two are an image's, where `Architecture.counts_blocks`. Each block that begins adds
        # a word to each buffer: the one that the function gave for its instructions.
        self.paths: tuple[tuple[Buffer, Callable[[tuple[Any, ...]], int]], ...] = ()
        self.counts_edges = False  # whether falls and jumps are read from `Answers.block_runs`

    @property
    def by_place(self) -> dict[Place, dict[int, list[Probe]]]:
        return {place: table(self) for place, table in _TABLES.items()}

    def add(self, place: Place, pc: int, probe: Probe) -> None:
        table = _TABLES[place](self)
        if pc in table:
            insort(table[pc], probe, key=_by_rank)
        else:
            table[pc] = [probe]

    def at(self, place: Place, pc: int) -> Sequence[Probe]:
        return _TABLES[place](self).get(pc, ())


NO_PROBES = ProbeTable()


class Attacher(Protocol):
    def attach(self, target: Probeable, point: IPoint, probe: Probe) -> None: ...

    def edit(self, ins: Any, code: bytes) -> None: ...

    def probes_in(self, image: Any) -> ProbeTable: ...


# Images are shared and never change; probes go to whoever is running a static hook.
current_attacher: ContextVar[Attacher | None] = ContextVar("attacher", default=None)


class Probeable:
    """An instruction, block, trace or routine."""

    __slots__ = ()

    def insert_call(
        self,
        point: IPoint,
        function: Callable[..., object],
        *args: object,
        when: Expression | None = None,
    ) -> None:
        """Call `function(*args)` at `point`, each time that `when` is not 0."""
        attacher().attach(self, point, Call(function, args, when))

    def insert_count(
        self,
        point: IPoint,
        counter: Counter | LiveCounter,
        n: int = 1,
        *,
        when: Expression | None = None,
    ) -> None:
        """Add `n` to `counter` at `point`, inline."""
        if not isinstance(counter, Counter | LiveCounter) or not isinstance(n, int):
            raise ToolError("insert_count takes a counter from self.counter() and an integer")
        if isinstance(counter, LiveCounter):
            attacher().attach(self, point, Call(counter.tally.add, (n & WORD_MASK,), when))
        else:
            attacher().attach(self, point, Count(counter, n, when))

    def insert_record(
        self, point: IPoint, buffer: Buffer, *args: object, when: Expression | None = None
    ) -> None:
        """Append `args` to `buffer` as one row at `point`, inline."""
        attacher().attach(self, point, Record(buffer, args, when))


def attacher() -> Attacher:
    if (current := current_attacher.get()) is None:
        raise ToolError("probes attach only inside on_image, on_routine, on_trace and on_ins")
    return current
