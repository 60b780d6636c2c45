"""What compiled code needs of Python's own behaviour, and its ways in and out of CPython.

A Python object is its address here.
"""

# mypy: disable-error-code="empty-body"

from emu.jit.language.kinds import i32, i64, u64
from emu.jit.language.marks import compiled
from emu.jit.language.raw import address_of, external, peek, poke
from emu.jit.language.records import CALLS_OUT
from emu.jit.language.views import load


# fmt: off
@external()
def Py_IncRef(thing: u64) -> None: ...
@external()
def Py_DecRef(thing: u64) -> None: ...
@external()
def PyErr_Occurred() -> u64: ...
@external()
def PyErr_Fetch(kind: u64, value: u64, traceback: u64) -> None: ...
@external()
def PyErr_Restore(kind: u64, value: u64, traceback: u64) -> None: ...
@external(fails=-1)
def PyErr_CheckSignals() -> i32: ...
@external(fails=1)
def Py_EnterRecursiveCall(where: u64) -> bool: ...
@external()
def Py_LeaveRecursiveCall() -> None: ...
@external(fails=0)
def PyLong_FromLongLong(number: i64) -> u64: ...
@external(fails=0)
def PyLong_FromUnsignedLongLong(number: u64) -> u64: ...
@external(fails=0)
def _PyLong_FromByteArray(start: u64, size: u64, is_little: i32, is_signed: i32) -> u64: ...
@external(fails=-1)
def PyLong_AsLongLongAndOverflow(thing: u64, overflow: u64) -> i64: ...
@external(fails=(1 << 64) - 1)
def PyLong_AsUnsignedLongLong(thing: u64) -> u64: ...
@external(fails=(1 << 64) - 1)
def PyLong_AsUnsignedLongLongMask(thing: u64) -> u64: ...
@external(fails=0)
def PyBool_FromLong(number: i64) -> u64: ...
@external(fails=0)
def PyBytes_FromStringAndSize(start: u64, size: i64) -> u64: ...
@external(fails=0)
def PyTuple_New(size: i64) -> u64: ...
@external()
def PyTuple_SetItem(whole: u64, place: i64, part: u64) -> i32: ...
@external(fails=-1)
def PyObject_IsTrue(thing: u64) -> i32: ...
@external(fails=-1)
def PyObject_IsInstance(thing: u64, kind: u64) -> i32: ...
@external()
def PyType_IsSubtype(kind: u64, base: u64) -> i32: ...
@external(fails=-1)
def PyObject_GetBuffer(thing: u64, buffer: u64, flags: i32) -> i32: ...
@external()
def PyBuffer_Release(buffer: u64) -> None: ...
@external()
def PyObject_Vectorcall(function: u64, arguments: u64, count: u64, keywords: u64) -> u64: ...
@external()
def memchr(start: u64, byte: i32, size: u64) -> u64: ...
# fmt: on


def pending() -> None:
    """Compiled, this raises the exception that a C function has left."""
    raise NotImplementedError


@compiled(inline=False)
def divide(dividend: int, divisor: int) -> int:
    """For all but two unsigned words, which the processor divides."""
    if not divisor:
        raise ZeroDivisionError("integer division or modulo by zero")
    if divisor < 0:
        dividend, divisor = -dividend, -divisor
    rest, quotient = ~dividend if dividend < 0 else dividend, 0
    for place in range(rest.bit_length() - divisor.bit_length(), -1, -1):
        if rest >= divisor << place:
            rest, quotient = rest - (divisor << place), quotient | 1 << place
    return ~quotient if dividend < 0 else quotient


@compiled(inline=True)
def from_bytes(data: bytes, is_big: bool) -> int:
    start, size = address_of(data), len(data)
    if size in (2, 4, 8):
        if size == 2:
            return load(data, 0, 2, "big") if is_big else peek(start, 2)
        if size == 4:
            return load(data, 0, 4, "big") if is_big else peek(start, 4)
        return load(data, 0, 8, "big") if is_big else peek(start)
    return _from_any_bytes(data, is_big)


@compiled(inline=False)
def _from_any_bytes(data: bytes, is_big: bool) -> int:
    number = 0
    for n in range(len(data)):
        number = number << 8 | data[n if is_big else ~n]
    return number


@compiled(inline=True)
def find(data: bytes, byte: int) -> int:
    found = memchr(address_of(data), byte & 0xFF, len(data))
    return found - address_of(data) if found else -1


@compiled(inline=False)
def box(number: int) -> int:
    if not -1 << 63 <= number < 1 << 64:
        both = address_of(bytearray(16))
        poke(both, number)
        poke(both + 8, number >> 64)
        return _PyLong_FromByteArray(both, 16, 1, 1)
    return PyLong_FromLongLong(number) if number < 0 else PyLong_FromUnsignedLongLong(number)


@compiled
def unbox(thing: int) -> int:
    overflow = address_of(bytearray(4))
    number = PyLong_AsLongLongAndOverflow(thing, overflow)
    return PyLong_AsUnsignedLongLong(thing) if peek(overflow, 4) else number


@compiled
def unbox_buffer(thing: int, item_size: int, writable: bool) -> tuple[int, int]:
    """Its address and length; it must outlive their use. An `item_size` of 0 takes any."""
    described = address_of(bytearray(80))
    PyObject_GetBuffer(thing, described, 0x3C | writable)  # contiguous, with its format
    start, size, found = peek(described), peek(described + 16), peek(described + 24)
    PyBuffer_Release(described)
    if item_size and found != item_size:
        raise TypeError(f"an array of {item_size}-byte numbers is needed, not {found}-byte ones")
    return start, size // max(item_size, 1)


@compiled
def unbox_reference(thing: int, kind: int, none: int) -> int:
    if thing == none:
        return 0
    if not PyObject_IsInstance(thing, kind):
        raise TypeError("an argument is not of the class that its annotation names")
    return unbox_buffer(thing, 0, False)[0]


@compiled(inline=False)
def invoke(function: int, objects: int, count: int) -> int:
    """Call Python with an array of objects, whose references it takes. Gives a new reference."""
    poke(address_of(CALLS_OUT), peek(address_of(CALLS_OUT)) + 1)
    result = PyObject_Vectorcall(function, objects, count, 0)
    poke(address_of(CALLS_OUT), peek(address_of(CALLS_OUT)) - 1)
    for at in range(objects, objects + 8 * count, 8):
        Py_DecRef(peek(at))
    if not result:
        pending()
    return result


@compiled
def call_with_words(function: int, words: int, count: int, boxed: int, answers: bool) -> int:
    """Call Python for generated code, which holds no field's value and has its arguments as words.

    `boxed` points to a byte for each: 1 for a number, whose word is then spoilt; 0 for an object.
    If the function `answers`, this gives the low 64 bits of its result.
    """
    for n in range(count):
        if peek(boxed + n, 1):
            poke(words + 8 * n, PyLong_FromUnsignedLongLong(peek(words + 8 * n)))
    result = PyObject_Vectorcall(function, words, count, 0)
    for n in range(count):
        if peek(boxed + n, 1):
            Py_DecRef(peek(words + 8 * n))
    if not result:
        pending()
    answer = PyLong_AsUnsignedLongLongMask(result) if answers else 0
    Py_DecRef(result)
    return answer


def call_method(name: str, record: object, *arguments: object) -> object:
    return getattr(record, name)(*arguments)
