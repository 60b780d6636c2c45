"""Compiled code does what CPython does with the same function."""

import ctypes
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from emu import jit
from emu.jit import Array, Record, compiled, i16, native, u8, u32, u64, units, virtual
from emu.jit.language import raw
from emu.jit.machine.code import c_function

WORD = (1 << 64) - 1
PRIMES = (2, 3, 5, 7, -11)
EDGES = [0, 1, 2, 63, 64, 127, 128, 1 << 31, 1 << 32, (1 << 63) - 1, 1 << 63, WORD, -1, -(1 << 63)]
numbers = st.sampled_from(EDGES) | st.integers(-(1 << 63), WORD) | st.integers(-9, 9)


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (ArithmeticError, IndexError, ValueError, AttributeError) as error:
        return type(error)


def agree(function, *arguments):
    assert outcome(native(function), *arguments) == outcome(function, *arguments)


@compiled
def calculate(op: int, a: int, b: int) -> int:
    if op == 0:
        return (a + b) << 2
    if op == 1:
        return a - b
    if op == 2:
        return a * b >> 40 & WORD
    if op == 3:
        return a // b >> 1
    if op == 4:
        return a % b
    if op == 5:
        return a << min(b, 500) & WORD
    if op == 6:
        return a >> b
    if op == 7:
        return (a < b) + 2 * (a <= b < 100) + 4 * (a == b) + 8 * (a in PRIMES) + 16 * (not a)
    if op == 8:
        return (a & b | ~a ^ -b) & WORD
    if op == 9:
        return a // 8 + a % 16 + a // 10 % 7
    if op == 10:
        return (a and b) or max(a, b, 3)
    if op == 11:
        return a.bit_length() + 100 * b.bit_count() + abs(a) // 4
    return (a << 40) // (b or 1) & WORD


@given(st.integers(0, 12), numbers, numbers)
def test_arithmetic_is_pythons(op, a, b):
    agree(calculate, op, a, b)


@pytest.mark.parametrize("op", range(13))
def test_arithmetic_at_the_edges(op):
    for a in EDGES:
        for b in EDGES:
            agree(calculate, op, a, b)


@compiled
def split(number: int, by: int = 3, *, plus: int = 0) -> tuple[int, bool]:
    return number // by + plus, number % by == 0


@compiled
def wander(first: int, end: int, step: int) -> int:
    total = 0
    for n in range(first, end, step):
        part, even = split(n, plus=1)
        if even:
            continue
        while (part := part - 2) > 0:
            total += PRIMES[part % 7 - 2]
        if total > 90:
            break
    else:
        total, n = -total, 0
    for prime in PRIMES:
        total ^= prime
    return total


@given(st.integers(-30, 30), st.integers(-30, 30), st.integers(-3, 3))
def test_loops_and_calls(first, end, step):
    agree(wander, first, end, step)
    assert native(split)(first, 7, step) == split(first, 7, plus=step)


@compiled
def shuffle(data: memoryview, source: bytes, a: int, b: int) -> int:
    total = len(data[a:b]) + len(source[:b]) + (data[a:] == source[a:])
    data[a:b] = bytes(len(data[a:b]))
    data[b : b + 2] = source[a : a + 2]
    data[a] += source[b]
    jit.store(data, b, 3, -total, "big")
    return total + jit.load(data, a, 4) + jit.load(source, b, 2, "big") + data[:8].cast("h")[-1]


@given(st.binary(min_size=8, max_size=12), st.binary(), st.integers(-14, 14), st.integers(-14, 14))
def test_views_are_pythons(data, source, a, b):
    ours, theirs = memoryview(bytearray(data)), memoryview(bytearray(data))
    assert outcome(native(shuffle), ours, source, a, b) == outcome(shuffle, theirs, source, a, b)
    assert ours == theirs


class Shape(Record):
    small: u8
    signed: i16 = -2
    marked: bool
    counts: Array[u32]
    other: "Shape | None"

    @virtual
    @compiled
    def area(self, scale: int) -> int:
        return -scale

    @compiled
    def work(self, n: int) -> int:
        self.small += n
        self.signed -= n
        self.marked = n > 2
        self.counts[n] += 1
        return self.area(2) + self.other.area(n) + self.twice

    @property
    @compiled
    def twice(self) -> int:
        return 2 * self.small

    @compiled
    def fill(self, n: int) -> int:
        before = self.counts
        self.grow(n)
        return len(self.counts) + before[0]

    def grow(self, n: int) -> None:
        self.counts = jit.array(u32, n)

    @compiled
    def refuse(self, key: bytes, n: int) -> None:
        try:
            raise KeyError(f"{self.name} {key.hex()} {n}")
        except BaseException:
            self.small = 9
            raise


class Square(Shape):
    side: u8 = 5

    @compiled
    def area(self, scale: int) -> int:
        return self.side * self.side + super().area(scale)


class Blob(Shape):
    def area(self, scale: int) -> int:
        return len(str(scale))


@pytest.mark.parametrize("kind", [Shape, Square, Blob])
@pytest.mark.parametrize("other", [Shape, Square, Blob, type(None)])
def test_records_and_virtual_methods(kind, other):
    def results(make):
        shape = kind()
        shape.counts, shape.other = jit.array(u32, 400), other()
        gave = [outcome(make(shape.work), n) for n in (1, 300, 40_000, -1, 3)]
        return gave, shape.small, shape.signed, shape.marked, shape.counts.tolist()

    assert results(native) == results(lambda method: method)


@compiled(inline=True)
def only(shape: Shape, kind: type) -> Any:
    if not isinstance(shape, kind):
        raise ValueError(kind)
    return shape


class Tile(Square):
    edge: u8 = 7


@compiled
def measure(shape: Shape, data: bytes) -> int:
    if isinstance(shape, Tile) and not data:
        return shape.edge
    number = int.from_bytes(data, "big") - int.from_bytes(data[1:], "little")
    return only(shape, Square).area(1) + (number >> 2)


@given(st.sampled_from([Shape, Square, Tile, type(None)]), st.binary(max_size=8))
def test_isinstance_and_from_bytes(kind, data):
    agree(measure, kind(), data)


def test_an_array_outlives_its_replacement_while_compiled_code_holds_it():
    shape = Shape()
    shape.counts = jit.array(u32, 1 << 20)
    shape.counts[0] = 7
    assert native(shape.fill)(3) == 10


def test_raise_sees_variables_and_a_handler_runs():
    shape = Shape()
    shape.name = "plain"
    with pytest.raises(KeyError, match="plain 0102 -4"):
        native(shape.refuse)(b"\1\2", -4)
    assert shape.small == 9


@compiled
def sink(depth: int) -> int:
    return depth and 1 + sink(depth - 1)


def test_deep_recursion_is_an_error():
    assert native(sink)(50) == 50
    with pytest.raises(RecursionError):
        native(sink)(1 << 40)


@compiled
def first(numbers: Array[u64], shape: Shape) -> int:
    return numbers[0] + shape.small


@pytest.mark.parametrize(
    "arguments",
    [(), (b"12345678", Shape()), (jit.array(u32, 2), Shape()), (jit.array(u64, 1), 5), (3, None)],
)
def test_wrong_arguments_are_refused(arguments):
    with pytest.raises((TypeError, BufferError)):
        native(first)(*arguments)


@jit.compiled
def _fill_through_c(function: u64, address: u64) -> None:
    raw.call_c(function, address, 7, 3)


def test_a_c_function_is_called_by_its_address():
    for way in (_fill_through_c, jit.native(_fill_through_c)):
        data = bytearray(4)
        way(c_function("memset"), raw.address_of(data))
        assert data == b"\7\7\7\0"


@compiled
def _tenth(number: int) -> int:
    return 10 // number


@raw.external()
def PyErr_Clear() -> None: ...


@compiled
def _survive(number: int) -> int:
    if raw.rarely(raw.fails(_tenth, number)):
        PyErr_Clear()
        return -1
    return number


def test_a_failure_can_be_asked_about():
    assert list(map(native(_survive), (0, 5))) == [-1, 5]


class Node(raw.Struct):
    value: u32
    following: "Node | None"


@raw.external()
def labs(number: jit.i64) -> jit.i64: ...


@compiled
def reverse(node: Node | None, scale: jit.i32) -> int:
    done: Node | None = None
    while node is not None:
        node.value *= labs(scale)
        node.following, done, node = done, node, node.following
    return raw.address_of(done)


@pytest.mark.parametrize("as_c", [False, True])
def test_structs_and_c_functions(as_c):
    last = Node(value=2)
    head = Node(value=1, following=last)
    if as_c:
        address = raw.call(units.entry(reverse), raw.address_of(head), 0x1_FFFFFFFD)
    else:
        address = reverse(head, -3)
    assert (Node.at(address), last.following, head.following) == (last, head, None)
    assert (head.value, last.value, Node.SIZE) == (3, 6, 8 + ctypes.sizeof(ctypes.c_void_p))


@compiled
def halve(n: int) -> int:
    return n / 2


@compiled
def listed(n: int) -> int:
    return [n][0]


@compiled
def untyped(n) -> int:
    return n


@compiled
def relink(shape: Shape) -> None:
    shape.other = shape


class Limited(Record):
    limit = 10

    @compiled
    def is_over(self, n: int) -> bool:
        return n > self.limit


@compiled
def scribble(data: bytes) -> None:
    data[0] = 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (halve, r"test_language.py:\d+: in halve: numbers are whole"),
        (listed, r"\[n\] cannot be compiled"),
        (untyped, "n needs an annotation"),
        (relink, "only plain Python can set Shape.other"),
        (Limited().is_over, "limit could be changed unseen; annotate it"),
        (scribble, "read-only"),
    ],
)
def test_what_cannot_be_compiled_is_named(function, message):
    with pytest.raises(jit.CompileError, match=message):
        native(function)


def test_only_a_virtual_method_can_be_overridden():
    with pytest.raises(jit.CompileError, match="overrides work"):

        class Other(Shape):
            def work(self, n):
                return n


@compiled
def first_place(data: bytes, byte: int) -> int:
    return jit.find(data, byte)


@given(st.binary(max_size=8), st.sampled_from([0, 5000]), st.integers(0, 3))
def test_find_is_that_of_bytes(tail, ahead, byte):
    data = b"x" * ahead + tail
    assert first_place(data, byte) == native(first_place)(data, byte) == data.find(byte)


@jit.compiled
def every_third(cells: jit.Array[jit.u64], count: int) -> int:
    total = 0
    for index in range(0, count, 3):
        total += cells[index]
    return total


def test_a_loop_with_a_stride_links():
    cells = jit.array(jit.u64, 10)
    cells[3], cells[4], cells[9] = 5, 6, 7
    assert jit.native(every_third)(cells, 10) == 12
