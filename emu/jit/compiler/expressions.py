"""Expressions, and the variables that they name."""

import ast
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

from emu.jit.compiler import intrinsics, members
from emu.jit.compiler.numbers import COMPARISONS, arithmetic, compare
from emu.jit.compiler.values import (
    Surroundings,
    Unsupported,
    Value,
    Values,
    constant,
    named,
    natural,
    type_of,
)
from emu.jit.language.kinds import BOOL, CONSTANT, INT, NONE, Group, Integer, Kind, Reference, View
from emu.jit.language.raw import External
from emu.jit.language.records import Record
from emu.jit.language.scope import MISSING
from emu.jit.machine.ir import Operand

Branch = tuple[Value, str]  # what it gives, and the label that it jumps to with that


def _common(one: Kind, other: Kind) -> Kind:
    match one, other:
        case Integer(), Integer():
            return one if one == other else INT
        case View(), View():
            return one._replace(writable=one.writable and other.writable)
        case Reference(), Reference():
            return Reference(other.target if issubclass(one.target, other.target) else one.target)
        case Group(), Group():
            return Group(tuple(map(_common, one.parts, other.parts)))
    return other if one == NONE else one


class Expressions(Values):
    def __init__(self, around: Surroundings, function: FunctionType) -> None:
        super().__init__(around)
        self.function = function
        self.variables: dict[str, tuple[Kind, Operand]] = {}
        self.constants: dict[str, Value] = {}  # the classes and such that a caller passed

    def declare(self, name: str, kind: Kind) -> None:
        if name not in self.variables:
            self.variables[name] = kind, self.code.slot(type_of(kind), zeroed=True)

    def set_variable(self, name: str, value: Value) -> None:
        """A variable keeps the kind of its first value."""
        if name in self.constants:
            raise Unsupported(f"{name} cannot be assigned to")
        kind = natural(value)
        self.declare(name, Reference(kind.target) if isinstance(kind, Reference) else kind)
        kind, slot = self.variables[name]
        if isinstance(kind, Reference) and kind.exact and natural(value) not in (kind, NONE):
            raise Unsupported(f"{name} cannot be assigned to")
        self.code.do(f"store {self.typed(value, kind)}, ptr {slot}")

    def evaluate(self, node: ast.expr) -> Value:
        method = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            raise Unsupported(f"{ast.unparse(node)} cannot be compiled")
        value: Value = method(node)
        return value

    def condition(self, node: ast.expr) -> Operand:
        if isinstance(node, ast.BoolOp):
            return self.truth(self._BoolOp(node, lambda n: Value(BOOL, self.condition(n))))
        return self.truth(self.evaluate(node))

    def bounds(self, node: ast.Slice) -> list[Value | None]:
        if node.step:
            raise Unsupported("a slice cannot have a step")
        return [self.evaluate(bound) if bound else None for bound in (node.lower, node.upper)]

    def _Constant(self, node: ast.Constant) -> Value:
        if not isinstance(node.value, int | str | bytes | None):
            raise Unsupported(f"{node.value!r} cannot be compiled: numbers are whole")
        return constant(node.value)

    def _Name(self, node: ast.Name) -> Value:
        if node.id in self.constants:
            return self.constants[node.id]
        if node.id in self.variables:
            kind, slot = self.variables[node.id]
            return self.value(kind, self.code.value(f"load {type_of(kind)}, ptr {slot}"))
        is_local = node.id in self.function.__code__.co_varnames
        if is_local or (found := self.scope.look("global", self.function, node.id)) is MISSING:
            raise Unsupported(f"{node.id} has no value here")
        return constant(found)

    def _NamedExpr(self, node: ast.NamedExpr) -> Value:
        self.set_variable(node.target.id, value := self.evaluate(node.value))
        return value

    def _Tuple(self, node: ast.Tuple) -> Value:
        parts = tuple(map(self.evaluate, node.elts))
        if all(part.kind == CONSTANT for part in parts):
            return constant(tuple(part.of for part in parts))
        return Value(Group(tuple(map(natural, parts))), parts)

    def _Attribute(self, node: ast.Attribute) -> Value:
        owner = self.evaluate(node.value)
        if owner.kind != CONSTANT or isinstance(natural(owner), Reference):
            return members.read_member(self, owner, node.attr)
        if (found := self.scope.look("attribute", owner.of, node.attr)) is MISSING:
            raise Unsupported(f"there is no {ast.unparse(node)}")
        return constant(found)

    def _Subscript(self, node: ast.Subscript) -> Value:
        owner = self.evaluate(node.value)
        if isinstance(node.slice, ast.Slice):
            return intrinsics.sliced(self, owner, *self.bounds(node.slice))
        index = self.evaluate(node.slice)
        if isinstance(natural(owner), Group) and index.kind == CONSTANT:
            return self.parts(owner)[self.whole(index, "the index")]
        kind, place = intrinsics.item_place(self, owner, index)
        return self.read(place, kind.item)

    def _BinOp(self, node: ast.BinOp) -> Value:
        return arithmetic(self, type(node.op), self.evaluate(node.left), self.evaluate(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return Value(BOOL, self.code.value(f"xor i1 {self.condition(node.operand)}, true"))
        op = ast.Add if isinstance(node.op, ast.UAdd) else ast.Sub
        start = constant(-isinstance(node.op, ast.Invert))
        return arithmetic(self, op, start, self.evaluate(node.operand))

    def _IfExp(self, node: ast.IfExp) -> Value:
        with self.code.when(self.condition(node.test)):
            then = self._branch(self.evaluate(node.body))
        return self._join([then, self._branch(self.evaluate(node.orelse))])

    def _BoolOp(
        self, node: ast.BoolOp, evaluate: Callable[[ast.expr], Value] | None = None
    ) -> Value:
        branches, evaluate = [], evaluate or self.evaluate
        for operand in node.values[:-1]:
            ends = self.truth(value := evaluate(operand))
            with self.code.when(
                self.code.value(f"icmp eq i1 {ends}, {int(isinstance(node.op, ast.Or))}")
            ):
                branches.append(self._branch(value))
        return self._join([*branches, self._branch(evaluate(node.values[-1]))])

    def _Compare(self, node: ast.Compare) -> Value:
        left, branches = self.evaluate(node.left), []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            holds = self._relation(op, left, left := self.evaluate(operand))
            with self.code.when(self.code.value(f"xor i1 {holds}, true")):
                branches.append(self._branch(constant(False)))
        return self._join([*branches, self._branch(constant(True))])

    def _relation(self, op: ast.cmpop, left: Value, right: Value) -> Operand:
        code, kind = self.code, _common(natural(left), natural(right))
        if isinstance(op, ast.In | ast.NotIn):
            holds = "0"
            for choice in self.parts(right):
                holds = code.value(f"or i1 {holds}, {self._relation(ast.Eq(), left, choice)}")
        elif isinstance(kind, Integer) and type(op) in COMPARISONS:
            return compare(self, COMPARISONS[type(op)], left, right)
        elif isinstance(kind, View) and isinstance(op, ast.Eq | ast.NotEq):
            holds = intrinsics.are_equal(self, left, right)
        elif isinstance(kind, Reference) and (
            isinstance(op, ast.Eq | ast.NotEq)
            or (isinstance(op, ast.Is | ast.IsNot) and issubclass(kind.target, Record))
            or (isinstance(op, ast.Is | ast.IsNot) and right == constant(None))
        ):
            holds = code.value(f"icmp eq {self.typed(left, kind)}, {self.operand(right, kind)}")
        else:
            raise Unsupported(f"{named(kind)} cannot be compared in this way")
        return code.value(
            f"xor i1 {holds}, {int(isinstance(op, ast.NotIn | ast.NotEq | ast.IsNot))}"
        )

    def _branch(self, value: Value) -> Branch:
        self.code.jump(label := self.code.fresh("gives"))
        return value, label

    def _join(self, branches: Sequence[Branch]) -> Value:
        """Only once all are translated is the kind known that they must give."""
        code, kind = self.code, natural(branches[0][0])
        for value, _ in branches:
            kind = _common(kind, natural(value))
        slot, joined = code.slot(type_of(kind)), code.fresh("joined")
        for value, label in branches:
            code.block(label)
            code.do(f"store {self.typed(value, kind)}, ptr {slot}")
            code.jump(joined)
        code.block(joined)
        return self.value(kind, code.value(f"load {type_of(kind)}, ptr {slot}"))

    def _Call(self, node: ast.Call) -> Value:
        owner, target = None, node.func
        if isinstance(target, ast.Attribute) and ast.unparse(target.value) == "super()":
            me = self.evaluate(ast.Name(self.function.__code__.co_varnames[0]))
            given, keywords = self._arguments(node)
            assert isinstance(me.kind, Reference)
            method = self._inherited(me.kind.target, target.attr)
            return members.call_function(self, method, [me, *given], keywords, me.kind)
        if isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value)
        if owner and not (owner.kind == CONSTANT and isinstance(owner.of, ModuleType)):
            assert isinstance(target, ast.Attribute)
            given, keywords = self._arguments(node)
            if isinstance(natural(owner), Reference):
                return members.call_method(self, owner, target.attr, given, keywords)
            known, given = intrinsics.METHODS.get(target.attr), [owner, *given]
        else:
            function = self.evaluate(target).of
            given, keywords = self._arguments(node)
            known = intrinsics.FUNCTIONS.get(function) if callable(function) else None
            if isinstance(function, External):
                return self.call_external(function, given)
            if known is None and isinstance(function, FunctionType):
                return members.call_function(self, function, given, keywords)
        if known is None:
            raise Unsupported(f"{ast.unparse(target)} cannot be called from compiled code")
        try:
            return known(self, *given, **keywords) or constant(None)
        except TypeError:
            raise Unsupported(f"{ast.unparse(target)} does not take these arguments here") from None

    def _arguments(self, node: ast.Call) -> tuple[list[Value], dict[str, Value]]:
        given = list(map(self.evaluate, node.args))
        return given, {str(word.arg): self.evaluate(word.value) for word in node.keywords}

    def _inherited(self, owner: type, name: str) -> Any:
        bases = self.scope.look("attribute", owner, "__mro__")
        later = bases[bases.index(self.scope.look("global", self.function, "__class__")) + 1 :]
        return next(m for base in later if (m := self.scope.look("own", base, name)) is not MISSING)
