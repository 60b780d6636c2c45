"""The functions that the compiler knows by name, and what views can do."""

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any

from emu.jit.compiler import members
from emu.jit.compiler.numbers import absolute, arithmetic, compare, count_bits, extreme, select
from emu.jit.compiler.values import Unsupported, Value, Values, constant, natural
from emu.jit.language import raw, runtime, views
from emu.jit.language.kinds import BOOL, BYTE, INT, OBJECT, Integer, Reference, View
from emu.jit.language.records import Record
from emu.jit.machine.ir import ANSWER, LIKELY, UNLIKELY, Operand

_LITTLE, _BIG, _EIGHT = constant("little"), constant("big"), constant(8)


def item_place(out: Values, view: Value, index: Value) -> tuple[View, Operand]:
    kind, start, length = out.opened(view)
    code, slot = out.code, out.code.slot("i64")
    code.do(f"store i64 {out.word(index)}, ptr {slot}")
    with code.when(compare(out, "uge", index, length), UNLIKELY):
        index = arithmetic(out, ast.Add, index, length)  # a negative one counts from the end
        out.require(compare(out, "ult", index, length), IndexError, "index out of range")
        code.do(f"store i64 {out.word(index)}, ptr {slot}")
    return kind, code.offset(start, code.value(f"load i64, ptr {slot}"), f"i{kind.item.bits}")


def store_item(out: Values, view: Value, index: Value, value: Value) -> None:
    kind, place = item_place(out, view, index)
    _check_writable(kind)
    kept = out.number(out.word(value, kind.item.bits), kind.item)
    out.require(compare(out, "eq", kept, value), ValueError, "the number does not fit the array")
    out.write(place, kind.item, value)


def sliced(out: Values, view: Value, lower: Value | None, upper: Value | None) -> Value:
    kind, start, length = out.opened(view)
    code, slots = out.code, [out.code.slot("i64") for _ in range(2)]

    def keep(first: Value, last: Value) -> None:
        for slot, value in zip(slots, (first, arithmetic(out, ast.Sub, last, first)), strict=True):
            code.do(f"store i64 {out.word(value)}, ptr {slot}")

    def clamped(index: Value) -> Value:
        from_end = extreme(out, "smax", arithmetic(out, ast.Add, index, length), constant(0))
        is_negative = compare(out, "slt", index, constant(0))
        return select(out, is_negative, from_end, extreme(out, "smin", index, length))

    keep(first := lower or constant(0), last := upper or length)
    odd = compare(out, "ugt", first, last), compare(out, "ugt", last, length)
    with code.when(code.value(f"or i1 {', '.join(odd)}"), UNLIKELY):
        keep(first := clamped(first), extreme(out, "smax", clamped(last), first))
    offset, count = (code.value(f"load i64, ptr {slot}") for slot in slots)
    return out.view(code.offset(start, offset, f"i{kind.item.bits}"), count, kind)


def copy(out: Values, target: Value, source: Value | None, zeros: Value | None = None) -> None:
    """From `source`, or else so many `zeros`."""
    kind, start, length = out.opened(target)
    _check_writable(kind)
    given, origin, count = out.opened(source) if source else (View(BYTE, False), "", zeros)
    if given.item != kind.item or count is None:
        raise Unsupported("a slice takes an array of its own type of numbers")
    out.require(compare(out, "eq", length, count), ValueError, "the slices differ in length")
    size = out.word(arithmetic(out, ast.Mult, count, constant(kind.item.size)))
    how = (
        f"memmove.p0.p0.i64(ptr {start}, ptr {origin}"
        if source
        else f"memset.p0.i64(ptr {start}, i8 0"
    )
    out.code.do(f"call void @llvm.{how}, i64 {size}, i1 0)")


def are_equal(out: Values, left: Value, right: Value) -> Operand:
    (kind, one, length), (other_kind, other, other_length) = out.opened(left), out.opened(right)
    if kind.item != other_kind.item:
        raise Unsupported("arrays of different types of numbers cannot be compared")
    size = arithmetic(
        out, ast.Mult, extreme(out, "smin", length, other_length), constant(kind.item.size)
    )
    out.module.definitions["memcmp"] = "declare i32 @memcmp(ptr, ptr, i64) nonlazybind"
    order = out.code.value(f"call i32 @memcmp(ptr {one}, ptr {other}, i64 {out.word(size)})")
    same = out.code.value(f"icmp eq i32 {order}, 0")
    return out.code.value(f"and i1 {same}, {compare(out, 'eq', length, other_length)}")


def _check_writable(kind: View) -> None:
    if not kind.writable:
        raise Unsupported("a read-only array is written to")


def _bytes_at(out: Values, view: Value, offset: Value, size: int) -> tuple[View, Operand]:
    kind, start, length = out.opened(view)
    if kind.item != BYTE:
        raise Unsupported("this needs an array of bytes")
    end = arithmetic(out, ast.Add, offset, constant(size))
    inside = compare(out, "sge", offset, constant(0)), compare(out, "sle", end, length)
    out.require(out.code.value(f"and i1 {', '.join(inside)}"), IndexError, "index out of range")
    return kind, out.code.offset(start, out.word(offset))


def _width(out: Values, size: Value) -> Integer:
    if not 0 < out.whole(size, "the size") <= 8:
        raise Unsupported("the size must be 1 to 8")
    return Integer(8 * size.of, False)


def _in_order(out: Values, value: Value, width: Integer, order: Value) -> Value:
    if order == _LITTLE:
        return value
    if order != _BIG:
        raise Unsupported('the order must be "little" or "big"')
    swapped = out.number(out.code.value(f"call i64 @llvm.bswap.i64(i64 {out.word(value)})"))
    return arithmetic(out, ast.RShift, swapped, constant(64 - width.bits))


def _load(out: Values, view: Value, offset: Value, size: Value, order: Value = _LITTLE) -> Value:
    width = _width(out, size)
    return _in_order(
        out, out.read(_bytes_at(out, view, offset, width.size)[1], width), width, order
    )


def _store(
    out: Values, view: Value, offset: Value, size: Value, value: Value, order: Value = _LITTLE
) -> None:
    width = _width(out, size)
    kind, place = _bytes_at(out, view, offset, width.size)
    _check_writable(kind)
    out.write(place, width, _in_order(out, value, width, order))


def _scratch(out: Values, size: Value) -> Value:
    place = out.code.slot(f"[{out.whole(size, 'the size of a bytearray')} x i8]")
    out.code.do(f"call void @llvm.memset.p0.i64(ptr {place}, i8 0, i64 {size.of}, i1 0)")
    return out.view(place, str(size.of), View(BYTE, True))


def _address_of(out: Values, thing: Value) -> Value:
    kind = natural(thing)
    return out.address(
        out.operand(thing, kind) if isinstance(kind, Reference) else out.opened(thing)[1]
    )


def _call(out: Values, address: Value, *words: Value) -> Value:
    code, passed = out.code, ", ".join(f"i64 {out.word(word)}" for word in words)
    answer = code.value(f"call {ANSWER} {out.pointer(address)}({passed})")
    fine = code.value(f"icmp eq i64 {code.part(ANSWER, answer, 1)}, 0")
    code.leave_unless(fine, out.on_failure, LIKELY)
    return out.number(code.part(ANSWER, answer, 0))


def _call_c(out: Values, address: Value, *words: Value) -> Value:
    passed = ", ".join(f"i64 {out.word(word)}" for word in words)
    return out.number(out.code.value(f"call i64 {out.pointer(address)}({passed})"))


def _fails(out: Values, function: Value, *given: Value) -> Value:
    code, outer, failed = out.code, out.on_failure, out.code.slot("i1")
    out.on_failure, done = code.fresh("failed"), code.fresh("tried")
    members.call_function(out, function.of, given, {})
    code.do(f"store i1 0, ptr {failed}")
    code.jump(done)
    code.block(out.on_failure)
    code.do(f"store i1 1, ptr {failed}")
    code.block(done)
    out.on_failure = outer
    return Value(BOOL, code.value(f"load i1, ptr {failed}"))


def _rarely(out: Values, condition: Value) -> Value:
    return Value(BOOL, out.code.value(f"call i1 @llvm.expect.i1(i1 {out.truth(condition)}, i1 0)"))


def _cast(out: Values, view: Value, format_: Value) -> Value:
    kind, start, length = out.opened(view)
    if format_ not in map(constant, "bBhHiIqQ"):
        raise Unsupported("cast takes one of the letters bBhHiIqQ")
    item = Integer(8 << "bhiq".index(format_.of.lower()), format_.of.islower())
    size = arithmetic(out, ast.Mult, length, constant(kind.item.size))
    odd = arithmetic(out, ast.Mod, size, constant(item.size))
    out.require(compare(out, "eq", odd, constant(0)), TypeError, "the length does not divide")
    count = arithmetic(out, ast.FloorDiv, size, constant(item.size))
    return out.view(start, out.word(count), kind._replace(item=item))


def _at(out: Values, kind: Value, address: Value) -> Value:
    return Value(Reference(kind.of), out.pointer(address))


def _on(out: Values, struct: Value, view: Value) -> Value:
    size = out.scope.look("attribute", struct.of, "SIZE")
    return Value(Reference(struct.of), _bytes_at(out, view, constant(0), size)[1])


def _from_bytes(out: Values, int_: Value, data: Value, order: Value = _BIG) -> Value:
    if int_ != constant(int) or order not in (_LITTLE, _BIG):
        raise Unsupported('int.from_bytes takes bytes, and "little" or "big"')
    return out.run("from_bytes", data, constant(order == _BIG))


def _is_instance(out: Values, record: Value, wanted: Value) -> Value:
    kind, code = natural(record), out.code
    if (
        not isinstance(kind, Reference)
        or not issubclass(kind.target, Record)
        or not isinstance(wanted.of, type)
    ):
        raise Unsupported("isinstance takes a record and one class")
    holds, pointer = code.slot("i1"), out.operand(record, kind)
    code.do(f"store i1 0, ptr {holds}")
    with code.when(code.value(f"icmp ne ptr {pointer}, null")):
        classes = (
            members.read_member(out, record, "_class"),
            out.address(out.operand(wanted, OBJECT)),
        )
        code.do(f"store i1 1, ptr {holds}")
        with code.when(compare(out, "ne", *classes)):
            code.do(f"store i1 {out.truth(out.run('PyType_IsSubtype', *classes))}, ptr {holds}")
    return Value(BOOL, code.value(f"load i1, ptr {holds}"))


FUNCTIONS: dict[Any, Callable[..., Value | None]] = {
    len: lambda out, view: out.opened(view)[2],
    min: lambda out, first, second, *more: reduce(
        lambda a, b: extreme(out, "smin", a, b), (first, second, *more)
    ),
    max: lambda out, first, second, *more: reduce(
        lambda a, b: extreme(out, "smax", a, b), (first, second, *more)
    ),
    abs: absolute,
    isinstance: _is_instance,
    int: lambda out, value: Value(INT, out.operand(value, INT)),
    bool: lambda out, value: Value(BOOL, out.truth(value)),
    bytearray: _scratch,
    memoryview: lambda out, view: view,
    views.load: _load,
    views.store: _store,
    views.find: lambda out, view, byte: out.run("find", view, byte),
    views.address_of: _address_of,
    raw.view_at: lambda out, at, size: out.view(out.pointer(at), out.word(size), View(BYTE, True)),
    raw.peek: lambda out, at, size=_EIGHT: out.read(out.pointer(at), _width(out, size)),
    raw.poke: lambda out, at, value, size=_EIGHT: out.write(
        out.pointer(at), _width(out, size), value
    ),
    raw.record_at: _at,
    raw.call: _call,
    raw.call_c: _call_c,
    raw.fails: _fails,
    raw.rarely: _rarely,
    runtime.pending: lambda out: out.code.jump(out.on_failure),
}
# Of numbers, of views, and of the classes of structs.
METHODS: dict[str, Callable[..., Value | None]] = {
    "bit_length": lambda out, value: count_bits(out, "bit_length", value),
    "bit_count": lambda out, value: count_bits(out, "bit_count", value),
    "from_bytes": _from_bytes,
    "cast": _cast,
    "toreadonly": lambda out, view: Value(out.opened(view)[0]._replace(writable=False), view.of),
    "at": _at,
    "on": _on,
}
