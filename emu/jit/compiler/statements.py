"""The body of a function."""

import ast
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType

from emu.jit.compiler import intrinsics, members
from emu.jit.compiler.expressions import Expressions
from emu.jit.compiler.numbers import absolute, arithmetic, compare, extreme, select
from emu.jit.compiler.values import VIEW, Unsupported, Value, Values, constant, type_of
from emu.jit.language.kinds import (
    CONSTANT,
    NONE,
    OBJECT,
    WORD,
    CompileError,
    Kind,
    Signature,
    View,
    kind_of,
)

_LEAVING = (ast.Return, ast.Break, ast.Continue)


class Body(Expressions):
    """It writes into the code of `out`, where it is one call or the whole function."""

    def __init__(self, out: Values, function: FunctionType, signature: Signature) -> None:
        super().__init__(out.around, function)
        self.code, self.on_failure, self._signature = out.code, out.on_failure, signature
        self._result, self._returned = (
            self.code.slot(type_of(signature.result)),
            self.code.fresh("returned"),
        )
        self._loops: list[tuple[str, str]] = []  # where `continue` and `break` go

    def translate(self, source: ast.FunctionDef, arguments: Sequence[Value]) -> Value:
        names, kinds, result, _ = self._signature
        if result == OBJECT and (classes := [a.of for a in arguments if isinstance(a.of, type)]):
            result = kind_of(classes[0])  # it gives what it is asked for: `type[T] -> T`
            self._signature = self._signature._replace(result=result)
        for name, kind, argument in zip(names, kinds, arguments, strict=True):
            if kind == OBJECT and argument.kind == CONSTANT:
                self.constants[name] = argument
                continue
            self.declare(name, kind)
            self.code.do(f"store {self.typed(argument, kind)}, ptr {self.variables[name][1]}")
        self.run_all(source.body)
        if result == NONE:
            self._Return(ast.Return())
        elif self.code.is_open:
            self.require("0", TypeError, f"{self.function.__name__} ended with no return")
        self.code.block(self._returned)
        return self.value(result, self.code.value(f"load {type_of(result)}, ptr {self._result}"))

    def run_all(self, statements: Sequence[ast.stmt], given: ast.expr | None = None) -> None:
        """`given` holds at the start. What `isinstance` has shown lasts to the end."""
        before = dict(self.variables)
        self._narrow(given)
        for statement in statements:
            try:
                if (method := getattr(self, f"_{type(statement).__name__}", None)) is None:
                    raise Unsupported(f"`{ast.unparse(statement).split()[0]}` cannot be compiled")
                method(statement)
            except Unsupported as why:
                where = f"{self.function.__code__.co_filename}:{statement.lineno}"
                raise CompileError(f"{where}: in {self.function.__name__}: {why}") from None
        self.variables |= before

    def _narrow(self, test: ast.expr | None, holds: bool = True) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), inner):
                self._narrow(inner, not holds)
            case ast.BoolOp(op, parts) if isinstance(op, ast.And) == holds:
                for part in parts:
                    self._narrow(part, holds)
            case ast.Call(ast.Name("isinstance"), [ast.Name(name), kind]) if holds:
                self.variables[name] = kind_of(self.evaluate(kind).of), self.variables[name][1]

    def _Pass(self, node: ast.stmt) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
            self.evaluate(node.value)

    def _Assert(self, node: ast.Assert) -> None:
        self.require(self.condition(node.test), AssertionError, ast.unparse(node.test))

    def _Return(self, node: ast.Return) -> None:
        kind = self._signature.result
        if "bytearray" in self.function.__code__.co_names and VIEW in type_of(kind):
            raise Unsupported("a function that makes a bytearray cannot give an array")
        value = self.evaluate(node.value) if node.value else constant(None)
        self.code.do(f"store {self.typed(value, kind)}, ptr {self._result}")
        self.code.jump(self._returned)

    def _Assign(self, node: ast.Assign) -> None:
        match node:
            case ast.Assign(
                [ast.Subscript(slice=ast.Slice()) as target], ast.Call(ast.Name("bytes"), [count])
            ):
                zeros = self.evaluate(count)
                intrinsics.copy(self, self.evaluate(target), None, zeros)
                return
        value = self.evaluate(node.value)
        for each in node.targets:
            self._assign(each, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if isinstance(node.target, ast.Name):
            self.declare(node.target.id, self._annotated(node.annotation))
        if node.value:
            self._assign(node.target, self.evaluate(node.value))

    def _annotated(self, node: ast.expr) -> Kind:
        match node:
            case ast.BinOp(left, ast.BitOr(), ast.Constant(None)):
                return self._annotated(left)
            case ast.BinOp(ast.Name("bytes"), ast.BitOr(), ast.Name("memoryview")):
                return kind_of(bytes)
            case ast.Subscript(_, item):
                return View(self.evaluate(item).of, True)
        return kind_of(self.evaluate(node).of)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        """What leads to the target is evaluated once, into variables of its own."""

        def held(part: ast.expr) -> ast.expr:
            self.set_variable(name := self.code.fresh("."), self.evaluate(part))
            return ast.Name(name)

        target = node.target
        if isinstance(target, ast.Attribute):
            target = ast.Attribute(held(target.value), target.attr)
        elif isinstance(target, ast.Subscript):
            target = ast.Subscript(held(target.value), held(target.slice))
        self._assign(target, self.evaluate(ast.BinOp(target, node.op, node.value)))

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.set_variable(name, value)
            case ast.Attribute(owner, name):
                members.write_member(self, self.evaluate(owner), name, value)
            case ast.Subscript(_, ast.Slice()):
                intrinsics.copy(self, self.evaluate(target), value)
            case ast.Subscript(view, index):
                intrinsics.store_item(self, self.evaluate(view), self.evaluate(index), value)
            case ast.Tuple(targets) if len(targets) == len(self.parts(value)):
                for each, part in zip(targets, self.parts(value), strict=True):
                    self._assign(each, part)
            case _:
                raise Unsupported(f"{ast.unparse(target)} cannot take this value")

    def _If(self, node: ast.If) -> None:
        done = self.code.fresh("fi")
        with self.code.when(self.condition(node.test)):
            self.run_all(node.body, node.test)
            self.code.jump(done)
        self.run_all(node.orelse, ast.UnaryOp(ast.Not(), node.test))
        if isinstance(node.body[-1], (*_LEAVING, ast.Raise)) and not node.orelse:
            self._narrow(node.test, holds=False)
        self.code.block(done)

    def _While(self, node: ast.While) -> None:
        self.code.block(again := self.code.fresh("while"))
        self._loop(node, again, self.condition(node.test))

    def _For(self, node: ast.For) -> None:
        code, view = self.code, None
        match node.iter:
            case ast.Call(ast.Name("range"), [*given]) if 0 < len(given) < 4:
                limits = [*[constant(0)] * (len(given) == 1), *map(self.evaluate, given)]
                first, end, step = [*limits, constant(1)][:3]
            case _:
                view = self.opened(self.evaluate(node.iter))
                first, end, step = constant(0), view[2], constant(1)
        self.require(self.truth(step), ValueError, "the step of a range must not be zero")
        span = arithmetic(self, ast.Sub, first, end)
        rounds = arithmetic(self, ast.Sub, constant(0), span)
        if step != constant(1):
            ahead = compare(self, "sgt", step, constant(0))
            stride = absolute(self, step) if step.kind != CONSTANT else constant(abs(step.of) or 1)
            distance = extreme(self, "smax", select(self, ahead, rounds, span), constant(0))
            distance = arithmetic(
                self, ast.Add, distance, arithmetic(self, ast.Sub, stride, constant(1))
            )
            rounds = arithmetic(self, ast.FloorDiv, distance, stride)
        # Rounds are counted in a word, which is more than can ever be run.
        rounds = extreme(self, "smin", extreme(self, "smax", rounds, constant(0)), constant(2**63))
        total, counter = self.word(rounds), code.slot("i64")
        code.do(f"store i64 0, ptr {counter}")
        code.block(again := code.fresh("for"))
        done = code.value(f"load i64, ptr {counter}")
        code.do(f"store i64 {code.value(f'add nuw i64 {done}, 1')}, ptr {counter}")
        index = arithmetic(
            self, ast.Add, first, arithmetic(self, ast.Mult, self.number(done), step)
        )
        more = code.value(f"icmp ult i64 {done}, {total}")

        def take() -> None:
            item = index
            if view:
                kind = view[0].item
                item = self.read(code.offset(view[1], self.word(index), f"i{kind.bits}"), kind)
            self._assign(node.target, item)

        self._loop(node, again, more, take)

    def _loop(
        self,
        node: ast.While | ast.For,
        again: str,
        more: str,
        take: Callable[[], None] = lambda: None,
    ) -> None:
        done = self.code.fresh("done")
        with self.code.when(more):
            take()
            self._loops.append((again, done))
            self.run_all(node.body)
            self._loops.pop()
            self.code.jump(again)
        self.run_all(node.orelse)
        self.code.block(done)

    def _Continue(self, node: ast.stmt) -> None:
        self.code.jump(self._loops[-1][0])

    def _Break(self, node: ast.stmt) -> None:
        self.code.jump(self._loops[-1][1])

    def _Raise(self, node: ast.Raise) -> None:
        """The statement itself runs as Python, given the variables that it names."""
        if node.exc is None:
            raise Unsupported("a bare raise must end `except BaseException`")
        outer = {*self.variables, *self.constants, *self.function.__code__.co_freevars}
        names = sorted({n.id for n in ast.walk(node) if isinstance(n, ast.Name)} & outer)
        tree = ast.parse(f"def {self.function.__name__}({', '.join(names)}): pass")
        tree.body[0].body = [node]  # type: ignore[attr-defined]
        compiled = compile(tree, "", "exec", dont_inherit=True).co_consts
        inner = next(code for code in compiled if isinstance(code, CodeType))
        raiser = constant(self.scope.look("nested", self.function, inner))
        self.call_python(raiser, [self.evaluate(ast.Name(name)) for name in names])
        self.code.jump(self.on_failure)

    def _Try(self, node: ast.Try) -> None:
        match node:
            case ast.Try(
                body,
                [ast.ExceptHandler(ast.Name("BaseException"), None, [*tidy, ast.Raise(None)])],
                [],
                [],
            ) if not any(isinstance(n, _LEAVING) for each in tidy for n in ast.walk(each)):
                pass
            case _:
                raise Unsupported("`try` takes only `except BaseException:`, ending in `raise`")
        code, outer = self.code, self.on_failure
        self.on_failure, done = code.fresh("except"), code.fresh("tried")
        self.run_all(body)
        code.jump(done)
        code.block(self.on_failure)
        self.on_failure, saved = outer, [code.slot("i64") for _ in range(3)]
        self.run("PyErr_Fetch", *map(self.address, saved))
        self.run_all(tidy)
        self.run("PyErr_Restore", *(self.read(slot, WORD) for slot in saved))
        code.jump(outer)
        code.block(done)
