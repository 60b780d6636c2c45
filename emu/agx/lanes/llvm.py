"""The emitter that writes LLVM assembly: one function, which runs a SIMD group from its `PC`.

Registers stay in the group's rows. So native code needs no faults of its own: wherever a check
fails it leaves, and the interpreter does that instruction.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy

from emu import jit
from emu.agx.lanes import state as at
from emu.agx.lanes.emitter import (
    BOOL,
    EACH_LANE,
    U32,
    U64,
    Access,
    Emitter,
    Lanes,
    Scalar,
    Type,
)
from emu.agx.lanes.state import ALL_LANES, LANES, OFFSET_BITS, State
from emu.agx.lanes.vectors import Vector, listed, type_text
from emu.errors import Fault
from emu.instrument.args import Expression
from emu.instrument.probes import Call
from emu.instrument.storage import Buffer, Counter
from emu.jit.language.views import address_of
from emu.jit.machine import ir
from emu.jit.machine.code import Code, from_text
from emu.jit.units import entry

_POINTERS = f"<{LANES} x ptr>"
# Knowing this, LLVM keeps rows in registers all through a loop.
_GROUP = f"ptr noalias writable dereferenceable({8 * at.GROUP_CELLS}) align 128"
_BACKWARDS = range(LANES - 1, -1, -1)


class _Host(jit.Record):
    """The way from native code to Python's functions."""

    def __init__(self) -> None:
        self.functions: list[Callable[[Sequence[int]], object]] = []
        self.arguments: Sequence[int] = ()

    def run(self, number: int) -> None:
        self.functions[number](self.arguments)

    @jit.compiled
    def call(self, number: int) -> None:
        self.run(number)


class _Function(ir.Function):
    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        length, is_open = len(self._lines), self.is_open
        try:
            yield
        except Fault:
            del self._lines[length:]
            self.is_open = is_open
            raise


class _Scalars:
    def __init__(self, code: ir.Function, room: str) -> None:
        self._code, self._room = code, room

    def __getitem__(self, lane: Scalar) -> Scalar:
        place = self._code.offset(self._room, lane.name, "i64")
        return Vector(self._code, self._code.value(f"load i64, ptr {place}"), U64, 0)


class Llvm(Emitter):
    interprets = False

    def __init__(self, state: State, constants: Mapping[int, int]) -> None:
        """`constants` are shared cells whose values the code can count on."""
        self._constants = constants
        self.state, self._module, self._code = state, ir.Module(), _Function()
        self._host, self._most_arguments = _Host(), 1
        self._addresses = {"shader.shared": address_of(state.shared)}
        self._symbols: dict[int, str] = {}
        self._counters: dict[tuple[Counter, int], int] = {}
        self._count = self._code.slot("i64")
        self._pc, self._is_begun = 0, False
        self._copied: set[int] = set()
        self._exits: dict[tuple[int, bool], None] = {}
        self._code.block("start")
        self._code.do(f"store {self.cell(at.COUNT)}, ptr {self._count}")
        self._code.jump("resume")

    @contextmanager
    def instruction(self, pc: int, ahead: int) -> Iterator[None]:
        """`ahead` is how many instructions to charge against the limit here."""
        self._pc, self._is_begun = pc, False
        self._code.block(self._label(pc))
        self._copied.discard(pc)
        if ahead:
            self._leave_unless(self._counted() + ahead <= self.shared(at.LIMIT))
        try:
            with self._code.undone_on_error():
                yield
        except Fault:
            self._is_begun = False
            self._code.jump(self._exit())
            raise
        if self._code.is_open:
            self._code.finish("unreachable")

    @contextmanager
    def for_whole_groups(self, pcs: Sequence[int]) -> Iterator[None]:
        """A second copy of the first instructions, in which LLVM knows that no lane is missing."""
        self._code.block("begin")
        self._code.leave_unless((self.cell(at.PRESENT) == ALL_LANES).name, f"at{at.START}")
        self.set_cell(at.PRESENT, ALL_LANES)
        self._copied.update(pcs)
        yield

    def _label(self, pc: int) -> str:
        return f"whole{pc}" if pc in self._copied else f"at{pc}"

    def build(self, entries: Sequence[int]) -> Code:
        code = self._code
        code.block("resume")
        cases = " ".join(
            [f"i64 {at.START}, label %begin", *(f"i64 {n}, label %at{n}" for n in entries)]
        )
        code.finish(f"switch {self.cell(at.PC)}, label %leave [{cases}]")
        for pc, is_begun in self._exits:
            code.block(f"exit{pc}.{is_begun}")
            self.set_cell(at.BEGUN, int(is_begun))
            self.leave(at.RUNNING, pc)
        for label, is_raising in (("leave", 0), ("raise", 1)):
            code.block(label)
            self.set_cell(at.COUNT, self._counted())
            code.finish(f"ret {ir.ANSWER} {{i64 0, i64 {is_raising}}}")
        self._module.definitions["run"] = code.text(f"{ir.ANSWER} @run({_GROUP} %group)")

        cells = jit.array(jit.u64, len(self._counters) + 1)
        for (counter, amount), index in self._counters.items():
            counter.terms.append((cells, index, amount))
        self._host.arguments = arguments = jit.array(jit.u64, self._most_arguments)
        self._addresses["shader.counts"] = address_of(cells)
        self._addresses["shader.arguments"] = address_of(arguments)
        built = from_text(self._module.text(), self._addresses.__getitem__, 2)
        built.kept = cells, self._host
        return built

    def _scalar(self, value: Scalar) -> Scalar:
        return value if isinstance(value, Vector) else Vector(self._code, str(int(value)), U64, 0)

    def _made(self, text: str, kind: Type, count: int = LANES) -> Any:
        return Vector(self._code, self._code.value(text), kind, count)

    def _intrinsic(self, name: str, result: str, *arguments: object) -> str:
        """LLVM declares its own functions where they are first called."""
        return f"call {result} @llvm.{name}({', '.join(map(str, arguments))})"

    def lanes(self, value: Scalar | float | tuple[int, ...], kind: Type) -> Lanes:
        if isinstance(value, tuple):
            return Vector(self._code, listed(value, type_text(kind, 0)), kind)
        nothing = Vector(self._code, "poison", kind)
        if not isinstance(value, Vector):
            return nothing.like(value)
        first = nothing.derive(f"insertelement {nothing}, {value.astype(kind)}, i64 0")
        return first.derive(f"shufflevector {first}, {nothing}, <{LANES} x i32> zeroinitializer")

    def where(self, condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
        model = chosen if isinstance(chosen, Vector) else otherwise
        return model.derive(f"select {condition}, {model.like(chosen)}, {model.like(otherwise)}")

    def function(self, name: str, *arguments: Lanes) -> Lanes:
        first = arguments[0]
        name = f"{name}.v{LANES}f{8 * first.dtype.itemsize}"
        return first.derive(self._intrinsic(name, first.type, *arguments))

    def permute(self, values: Lanes, sources: Sequence[int]) -> Lanes:
        return values.shuffled(sources)

    def pick(self, values: Lanes, sources: Lanes) -> Lanes:
        places = self._code.value(f"getelementptr i32, ptr {self._spill(values)}, {sources}")
        return self._gather(places, 4, ALL_LANES)

    def _spill(self, values: Lanes) -> str:
        room = self._code.slot(values.type)
        self._code.do(f"store {values}, ptr {room}, align 16")
        return room

    def ballot(self, truths: Lanes) -> Scalar:
        return self._made(f"bitcast {truths} to i{LANES}", U32, 0).astype(U64)

    def truths(self, mask: Scalar) -> Lanes:
        return self._made(f"bitcast {self._scalar(mask).astype(U32)} to <{LANES} x i1>", BOOL)

    def number(self, value: Scalar) -> Scalar:
        return value.astype(U64) if isinstance(value, Vector) else int(value)

    def scalars(self, values: Lanes) -> Any:
        return _Scalars(self._code, self._spill(values.astype(U64)))

    def row(self, number: int) -> Lanes:
        place = self._code.offset("%group", 4 * LANES * number)
        return Vector(self._code, self._code.load(place, ir.STATE, type_text(U32, LANES)), U32)

    def set_row(self, number: int, values: Lanes) -> None:
        place = self._code.offset("%group", 4 * LANES * number)
        self._code.store(place, values.name, ir.STATE, values.type)

    def _word(self, base: str, index: Scalar, kind: str = ir.STATE) -> Scalar:
        place = self._code.offset(base, self._scalar(index).name, "i64")
        return Vector(self._code, self._code.load(place, kind), U64, 0)

    def _set_word(self, base: str, index: Scalar, value: Scalar) -> None:
        place = self._code.offset(base, self._scalar(index).name, "i64")
        self._code.store(place, self._scalar(value).name, ir.STATE)

    def cell(self, number: Scalar) -> Scalar:
        return self._word("%group", number)

    def set_cell(self, number: Scalar, value: Scalar) -> None:
        self._set_word("%group", number, value)

    def shared(self, number: Scalar) -> Scalar:
        if isinstance(number, int) and number in self._constants:
            return self._scalar(self._constants[number])
        return self._word(self._module.memory("shader.shared"), number, ir.LINKS)

    def host_word(self, words: memoryview) -> Scalar:
        return self._word(self._module.memory(self._symbol(address_of(words))), 0)

    def _exit(self) -> str:
        self._exits[self._pc, self._is_begun] = None
        return f"exit{self._pc}.{self._is_begun}"

    def _leave_unless(self, condition: Scalar) -> None:
        self._code.leave_unless(condition.name, self._exit(), ir.LIKELY)

    def require(self, truths: Lanes, mask: Scalar, fault: Fault | None = None) -> None:
        self._leave_unless(self.ballot(~truths) & mask == 0)

    def _region(
        self, access: Access, address: Scalar, is_store: bool
    ) -> tuple[Scalar, Scalar, str]:
        """Where the region of this address starts, its size, and its host address."""
        region = self._scalar(access.region)
        if not access.region:
            region = self.where(address >> OFFSET_BITS <= at.SLOTS, address >> OFFSET_BITS, 0)
        cell = region * 3 + at.REGION
        host = self._code.value(f"inttoptr {self.shared(cell)} to ptr")
        return region << OFFSET_BITS, self.shared(cell + 1 + is_store), host

    def _scattered(self, access: Access, mask: Scalar, is_store: bool) -> list[str]:
        """The pointers to each element. All lanes must be in one region."""
        addresses = access.address(self)
        if access.is_uniform:
            some = self._scalar(access.base)
        else:
            some = self._made(f"extractelement {addresses}, {self._lowest(mask) & 31}", U64, 0)
        start, size, host = self._region(access, some, is_store)
        offsets = addresses - self.lanes(start, U64)
        room = self.where(size >= access.extent, size - access.extent + 1, 0)
        self.require((offsets < self.lanes(room, U64)) & (offsets & access.size - 1 == 0), mask)
        places = (offsets + element * access.size for element in access.elements)
        return [self._code.value(f"getelementptr i8, ptr {host}, {place}") for place in places]

    def _adjacent(self, access: Access, mask: Scalar, is_store: bool) -> Iterator[str]:
        """An `if`, with the pointer, for when all lanes together cover one run of memory.

        Its body jumps over the general case.
        """
        if not (
            access.is_uniform
            and access.scale == access.size * len(access.elements) == access.extent
        ):
            return
        index = access.index.view(U32)
        first = self._made(f"extractelement {index}, i64 0", U32, 0).astype(U64)
        in_order = self.ballot(index == self.lanes(first, U32) + self.lanes(EACH_LANE, U32))
        start, size, host = self._region(access, self._scalar(access.base), is_store)
        offset = first * access.scale + access.base + access.offset - start
        fits = (offset < size) & (offset + LANES * access.scale <= size) & (first < 1 << 30)
        for _ in self.when(fits & (in_order & mask == ALL_LANES) & (offset & access.size - 1 == 0)):
            yield self._code.offset(host, offset.name)

    def _gather(self, places: str, size: int, mask: Scalar) -> Lanes:
        nothing = self.lanes(0, numpy.dtype(f"u{size}"))
        arguments = f"{_POINTERS} {places}", "i32 1", self.truths(mask), nothing
        name = f"masked.gather.v{LANES}i{8 * size}.v{LANES}p0"
        return nothing.derive(self._intrinsic(name, nothing.type, *arguments)).astype(U32)

    def check_store(self, access: Access, mask: Scalar) -> None:
        self._scattered(access, mask, True)

    def load(self, access: Access, mask: Scalar) -> list[Lanes]:
        code, count, done = self._code, len(access.elements), self._code.fresh("loaded")
        kind, words = numpy.dtype(f"u{access.size}"), type_text(U32, LANES)
        rooms = [code.slot(words) for _ in access.elements]
        for place in self._adjacent(access, mask, False):
            name = code.load(place, ir.DATA, type_text(kind, count * LANES))
            whole = Vector(code, name, kind, count * LANES).astype(U32)
            for n, room in enumerate(rooms):
                code.store(room, whole.shuffled(range(n, whole.count, count)).name, ir.STATE, words)
            code.jump(done)
        for places, room in zip(self._scattered(access, mask, False), rooms, strict=True):
            code.store(room, self._gather(places, access.size, mask).name, ir.STATE, words)
        code.block(done)
        return [Vector(code, code.load(room, ir.STATE, words), U32) for room in rooms]

    def store(self, access: Access, values: Sequence[Lanes], mask: Scalar) -> None:
        code, count, done = self._code, len(values), self._code.fresh("stored")
        values = [some.astype(numpy.dtype(f"u{access.size}")) for some in values]
        for place in self._adjacent(access, mask, True):
            low, high = (
                values[n % count].shuffled(range(2 * LANES), values[(n + 1) % count])
                for n in (0, 2)
            )
            whole = low.shuffled([n * LANES + k for k in EACH_LANE for n in range(count)], high)
            code.store(place, whole.name, ir.DATA, whole.type)
            code.jump(done)
        name = f"masked.scatter.v{LANES}i{8 * access.size}.v{LANES}p0"
        order, active = (
            f"<{LANES} x i32> {listed(_BACKWARDS)}",
            self.truths(mask).shuffled(_BACKWARDS),
        )
        for places, some in zip(self._scattered(access, mask, True), values, strict=True):
            places = code.value(f"shufflevector {_POINTERS} {places}, {_POINTERS} poison, {order}")
            arguments = some.shuffled(_BACKWARDS), f"{_POINTERS} {places}", "i32 1", active
            code.do(self._intrinsic(name, "void", *arguments))
        code.block(done)

    def when(self, condition: Scalar) -> Iterator[None]:
        if isinstance(condition, Vector):
            with self._code.when(condition.name):
                yield
        elif condition:
            yield

    def _lowest(self, mask: Scalar) -> Scalar:
        return self._made(self._intrinsic("cttz.i64", "i64", self._scalar(mask), "i1 0"), U64, 0)

    def each_lane(self, mask: Scalar) -> Iterator[Scalar]:
        code, room, again = self._code, self._spill(self._scalar(mask)), self._code.fresh("lane")
        code.block(again)
        left = self._made(f"load i64, ptr {room}", U64, 0)
        for _ in self.when(left != 0):
            code.do(f"store {left & left - 1}, ptr {room}")
            yield self._lowest(left)
            code.jump(again)

    def _counted(self) -> Scalar:
        return self._made(f"load i64, ptr {self._count}", U64, 0)

    def count_instruction(self) -> None:
        self._code.do(f"store {self._counted() + 1}, ptr {self._count}")

    def mark_begun(self) -> None:
        self._is_begun = True

    def go_to(self, pc: Scalar) -> None:
        if isinstance(pc, Vector):
            self.set_cell(at.PC, pc)
        self._code.jump("resume" if isinstance(pc, Vector) else self._label(pc))

    def leave(self, status: int, pc: int) -> None:
        self.set_cell(at.STATUS, status)
        self.set_cell(at.PC, pc)
        self._code.jump("leave")

    def count(self, counter: Counter, amount: int, times: Scalar = 1) -> None:
        cells = self._module.memory("shader.counts")
        index = self._counters.setdefault((counter, amount), len(self._counters))
        self._set_word(cells, index, self._word(cells, index) + times)

    def record(self, buffer: Buffer, row: Sequence[Scalar]) -> None:
        words = self._module.memory(self._symbol(address_of(buffer.words)))
        used = self._word(words, 0)
        for position, value in enumerate(row, 1):
            self._set_word(words, used + position, value)
        self._set_word(words, 0, used + len(row))
        for _ in self.when(used + len(row) == buffer.limit):
            self._call_python(lambda arguments: buffer.drain())

    def call(self, probe: Call, arguments: Sequence[object]) -> None:
        computed = {
            n: arguments[n] for n, arg in enumerate(probe.args) if isinstance(arg, Expression)
        }
        if native := probe.native:
            values = iter(computed.values())
            self._call(
                native[0], [next(values) if isinstance(w, Expression) else w for w in native[1]]
            )
            return
        self._most_arguments = max(self._most_arguments, len(probe.args))
        for position, value in computed.items():
            self._set_word(self._module.memory("shader.arguments"), position, value)
        places = [(position in computed, position, arg) for position, arg in enumerate(probe.args)]
        self._call_python(
            lambda words: probe.function(
                *[words[n] if is_word else arg for is_word, n, arg in places]
            )
        )

    def _call_python(self, function: Callable[[Sequence[int]], object]) -> None:
        self._call(entry(self._host.call), [address_of(self._host), len(self._host.functions)])
        self._host.functions.append(function)

    def _call(self, address: int, words: Sequence[Scalar]) -> None:
        """A constant word may be an address, which the text must not hold."""
        arguments = (
            str(self._scalar(word))
            if isinstance(word, Vector) or word < 1 << 16
            else f"ptr {self._module.memory(self._symbol(word))}"
            for word in words
        )
        function = self._module.function(self._symbol(address))
        answer = self._code.value(f"call {ir.ANSWER} {function}({', '.join(arguments)})")
        raised = self._made(f"extractvalue {ir.ANSWER} {answer}, 1", U64, 0)
        self._code.leave_unless((raised == 0).name, "raise", ir.LIKELY)

    def _symbol(self, address: int) -> str:
        symbol = self._symbols.setdefault(address, f"shader.{len(self._symbols)}")
        self._addresses[symbol] = address
        return symbol
