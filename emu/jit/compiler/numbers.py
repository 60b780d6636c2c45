"""Arithmetic. Every number has 128 bits, so that it acts as Python's does; LLVM narrows most."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from emu.jit.compiler.values import Unsupported, Value, Values, constant, natural
from emu.jit.language.kinds import BOOL, CONSTANT, INT
from emu.jit.machine.ir import LIKELY

OPERATORS: dict[type, tuple[Callable[[Any, Any], Any], str]] = {
    ast.Add: (operator.add, "add"),
    ast.Sub: (operator.sub, "sub"),
    ast.Mult: (operator.mul, "mul"),
    ast.BitAnd: (operator.and_, "and"),
    ast.BitOr: (operator.or_, "or"),
    ast.BitXor: (operator.xor, "xor"),
    ast.LShift: (operator.lshift, "shl"),
    ast.RShift: (operator.rshift, "ashr"),
    ast.FloorDiv: (operator.floordiv, "udiv"),
    ast.Mod: (operator.mod, "urem"),
    ast.Pow: (operator.pow, ""),
}
COMPARISONS: dict[type, str] = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "slt",
    ast.LtE: "sle",
    ast.Gt: "sgt",
    ast.GtE: "sge",
}


def arithmetic(out: Values, op: type, left: Value, right: Value) -> Value:
    fold, name = OPERATORS.get(op, (None, ""))
    if fold and left.kind == right.kind == CONSTANT and (right.of or name not in ("udiv", "urem")):
        folded = fold(left.of, right.of)
        if isinstance(folded, int):
            return constant(folded)
    if not name:
        raise Unsupported("numbers are whole, so there is no /, and ** is for constants")
    if name in ("udiv", "urem"):
        return _divide(out, name, left, right)
    kind = BOOL if natural(left) == natural(right) == BOOL and name in ("and", "or", "xor") else INT
    is_shift, count = name in ("shl", "ashr"), right
    if is_shift:
        if right.kind != CONSTANT or right.of < 0:
            out.require(compare(out, "sge", right, constant(0)), ValueError, "negative shift count")
        right = extreme(out, "smin", right, constant(127))
    value = Value(
        kind, out.code.value(f"{name} {out.typed(left, kind)}, {out.operand(right, kind)}")
    )
    if name == "shl":
        return select(out, compare(out, "slt", count, constant(128)), value, constant(0))
    return value


def compare(out: Values, predicate: str, left: Value, right: Value) -> str:
    return out.code.value(f"icmp {predicate} {out.typed(left, INT)}, {out.operand(right, INT)}")


def select(out: Values, condition: str, then: Value, otherwise: Value) -> Value:
    both = f"{out.typed(then, INT)}, {out.typed(otherwise, INT)}"
    return Value(INT, out.code.value(f"select i1 {condition}, {both}"))


def extreme(out: Values, which: str, left: Value, right: Value) -> Value:
    return select(out, compare(out, "slt" if which == "smin" else "sgt", right, left), right, left)


def absolute(out: Values, value: Value) -> Value:
    return extreme(out, "smax", value, arithmetic(out, ast.Sub, constant(0), value))


def count_bits(out: Values, method: str, value: Value) -> Value:
    magnitude = out.typed(absolute(out, value), INT)
    if method == "bit_count":
        return Value(INT, out.code.value(f"call i128 @llvm.ctpop.i128({magnitude})"))
    zeros = out.code.value(f"call i128 @llvm.ctlz.i128({magnitude}, i1 0)")
    return arithmetic(out, ast.Sub, constant(128), Value(INT, zeros))


def _divide(out: Values, name: str, left: Value, right: Value) -> Value:
    if right.kind == CONSTANT and right.of > 0 and right.of.bit_count() == 1:
        if name == "urem":
            return arithmetic(out, ast.BitAnd, left, constant(right.of - 1))
        return arithmetic(out, ast.RShift, left, constant(right.of.bit_length() - 1))
    code, result, done = out.code, out.code.slot("i128"), out.code.fresh("divided")
    are_words = compare(out, "ult", arithmetic(out, ast.BitOr, left, right), constant(1 << 64))
    with code.when(code.value(f"and i1 {are_words}, {out.truth(right)}"), LIKELY):
        value = out.number(code.value(f"{name} i64 {out.word(left)}, {out.word(right)}"))
        code.do(f"store i128 {value.of}, ptr {result}")
        code.jump(done)
    value = out.run("divide", left, right)
    if name == "urem":
        value = arithmetic(out, ast.Sub, left, arithmetic(out, ast.Mult, value, right))
    code.do(f"store i128 {value.of}, ptr {result}")
    code.block(done)
    return Value(INT, code.value(f"load i128, ptr {result}"))
