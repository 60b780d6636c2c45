"""One module: a function, all that it calls, and a way in."""

import ast
import linecache
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from types import CodeType, FunctionType

from emu.jit.compiler import members
from emu.jit.compiler.statements import Body
from emu.jit.compiler.values import Unsupported, Value, Values, constant, type_of
from emu.jit.language.kinds import (
    BOOL,
    INT,
    NONE,
    WORD,
    CompileError,
    Integer,
    Reference,
    Signature,
    View,
)
from emu.jit.language.marks import marks_of
from emu.jit.language.scope import Scope, outline
from emu.jit.machine.ir import ANSWER, Module

_SMALL = 50  # expressions


class Unit:
    def __init__(self, scope: Scope, resolve: Callable[..., int]) -> None:
        self.scope, self.module, self.resolve = scope, Module(), resolve
        self._symbols: dict[tuple[FunctionType, Reference | None], str] = {}
        self._open: list[tuple[FunctionType, Reference | None]] = []

    def translate(self, function: FunctionType, owner: type | None, way_in: str) -> str:
        """`way_in` is "python", "words", or a place in the class's table of virtual methods."""
        out, exact = Values(self), Reference(owner, True) if owner else None
        signature = self._signature(function, exact)

        def call(arguments: list[Value]) -> Value:
            return members.call_function(
                out, function, [], dict(zip(signature.names, arguments, strict=True)), exact
            )

        try:
            if way_in.isdigit():
                assert owner and exact
                name = self.scope.look("attribute", owner, "_methods_")[int(way_in)]
                declared = members.first_declared(out, owner, name)
                declared = declared._replace(parameters=(exact, *declared.parameters[1:]))
                head = _exact_entry(out, declared, "entry", call)
            else:
                head = (_python_entry if way_in == "python" else _word_entry)(out, signature, call)
        except Unsupported as why:
            raise CompileError(f"{function.__qualname__}: {why}") from None
        self.module.definitions["entry"] = out.code.text(head)
        return self.module.text()

    def call(
        self, out: Values, function: FunctionType, owner: Reference | None, given: Sequence[Value]
    ) -> Value:
        """Small functions are written in place, where LLVM sees best that failing is rare."""
        key, source = (function, owner), _source_of(function)
        signature, inline = self._signature(function, owner), marks_of(function).inline
        closes_circle = key in self._open
        if inline is None:
            inline = sum(isinstance(node, ast.expr) for node in ast.walk(source)) <= _SMALL
        self._open.append(key)
        try:
            if inline and not closes_circle:
                return Body(out, function, signature).translate(source, given)
            if key not in self._symbols:
                self._symbols[key] = f'"{function.__name__}.f{len(self._symbols)}"'
                self._define(function, signature, self._symbols[key])
        finally:
            self._open.pop()
        return out.call_exactly(f"@{self._symbols[key]}", signature, given, counted=closes_circle)

    def _signature(self, function: FunctionType, owner: Reference | None) -> Signature:
        signature: Signature = self.scope.look("signature", function)
        if "return" not in function.__annotations__:
            signature = signature._replace(result=NONE)
        for name in signature.names[bool(owner) :]:
            if name not in function.__annotations__:
                raise CompileError(f"{function.__qualname__}: {name} needs an annotation")
        kinds = signature.parameters
        return signature._replace(parameters=(owner, *kinds[1:])) if owner else signature

    def _define(self, function: FunctionType, signature: Signature, symbol: str) -> None:
        out = Values(self)
        head = _exact_entry(
            out,
            signature,
            symbol,
            lambda given: Body(out, function, signature).translate(_source_of(function), given),
        )
        is_apart = marks_of(function).inline is False
        self.module.definitions[symbol] = out.code.text(f"internal {head}{' noinline' * is_apart}")


Caller = Callable[[list[Value]], Value]


def _finish(out: Values, type_: str, result: str, failure: str) -> None:
    out.code.finish(f"ret {type_} {result}")
    out.code.block(out.on_failure)
    out.code.finish(f"ret {type_} {failure}")


def _exact_entry(out: Values, declared: Signature, symbol: str, call: Caller) -> str:
    kinds = declared.parameters
    result = out.typed(call([out.value(k, f"%p{n}") for n, k in enumerate(kinds)]), declared.result)
    type_ = f"{{{type_of(declared.result)}, i1}}"
    failure = f"{{{type_of(declared.result)} poison, i1 true}}"
    _finish(out, type_, out.code.gather(type_, result, "i1 false"), failure)
    listed = ", ".join(f"{type_of(kind)} %p{n}" for n, kind in enumerate(kinds))
    return f"{type_} @{symbol}({listed})"


def _word_entry(out: Values, signature: Signature, call: Caller) -> str:
    code, arguments = out.code, []
    words: list[str] = []

    def word() -> str:
        words.append(f"%p{len(words)}")
        return words[-1]

    for kind in signature.parameters:
        if kind == BOOL:
            arguments.append(Value(BOOL, out.truth(out.number(word()))))
        elif isinstance(kind, Integer):
            kind = WORD if kind == INT else kind
            arguments.append(out.number(code.narrow(word(), kind.bits), kind))
        elif isinstance(kind, View):
            arguments.append(out.view(out.pointer(out.number(word())), word(), kind))
        else:
            arguments.append(Value(kind, out.pointer(out.number(word()))))
    result = call(arguments)
    if isinstance(result.kind, Reference):
        result = out.address(result.of)
    answer = f"i64 {out.word(constant(0) if signature.result == NONE else result)}"
    _finish(out, ANSWER, code.gather(ANSWER, answer, "i64 0"), "{i64 0, i64 1}")
    return f"{ANSWER} @entry({', '.join(f'i64 {name}' for name in words)})"


def _python_entry(out: Values, signature: Signature, call: Caller) -> str:
    count = len(signature.names)
    message = f"compiled code takes all of its arguments, by position: {', '.join(signature.names)}"
    out.require(out.code.value(f"icmp eq i64 %count, {count}"), TypeError, message)
    given = (out.read(out.code.offset("%given", n, "i64"), WORD) for n in range(count))
    result = call(list(map(out.unbox, given, signature.parameters)))
    _finish(out, "i64", out.word(out.box(result)), "0")
    return "i64 @entry(ptr %self, ptr %given, i64 %count)"


def _source_of(function: FunctionType) -> ast.FunctionDef:
    if found := vars(function).get("jit_source"):
        return found  # type: ignore[no-any-return]
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if found := _functions_in(text).get((code.co_name, outline(code))):
        vars(function)["jit_source"] = found
        return found
    raise CompileError(
        f"{function.__qualname__} needs its source to be compiled, "
        f"but {code.co_filename} is not there or has changed since it was loaded"
    )


@lru_cache(maxsize=32)
def _functions_in(text: str) -> dict[tuple[str, bytes], ast.FunctionDef]:
    """By name and bytecode, so that a file that was edited meanwhile is not taken for the old."""
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return {}
    nodes = {
        (node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])): node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    }
    return {
        (code.co_name, outline(code)): nodes[code.co_name, code.co_firstlineno]
        for code in _nested(compile(tree, "", "exec", dont_inherit=True))
        if (code.co_name, code.co_firstlineno) in nodes
    }


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _nested(inner)
