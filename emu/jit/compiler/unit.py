"""One module: a function, all that it calls, and a way in."""

import ast
import linecache
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType

from emu.jit.compiler import members
from emu.jit.compiler.statements import Body
from emu.jit.compiler.values import Callee, Unsupported, Value, Values, constant, type_of
from emu.jit.ir import ANSWER, Module
from emu.jit.kinds import (
    BOOL,
    INT,
    NONE,
    WORD,
    CompileError,
    Integer,
    Kind,
    Reference,
    Signature,
    View,
)
from emu.jit.marks import marks_of
from emu.jit.scope import Scope, outline

_INLINING = {True: " alwaysinline", False: " noinline", None: ""}


class Unit:
    def __init__(self, scope: Scope, resolve: Callable[..., int]) -> None:
        self.scope, self.module, self.resolve = scope, Module(), resolve
        self._callees: dict[tuple[FunctionType, Reference | None], Callee] = {}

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
                name = self.scope.look("attribute", owner, "methods")[int(way_in)]
                head = _virtual_entry(out, members.first_declared(out, owner, name), exact, call)
            else:
                head = (_python_entry if way_in == "python" else _word_entry)(out, signature, call)
        except Unsupported as why:
            raise CompileError(f"{function.__qualname__}: {why}") from None
        self.module.definitions["entry"] = out.code.text(head)
        return self.module.text()

    def callee(self, function: FunctionType, owner: Reference | None) -> Callee:
        if (function, owner) not in self._callees:
            signature = self._signature(function, owner)
            symbol = f'"{function.__name__}.f{len(self._callees)}"'
            self._callees[function, owner] = callee = Callee(symbol, signature, is_open=True)
            self._define(function, callee)
            self._callees[function, owner] = callee._replace(is_open=False)
        return self._callees[function, owner]

    def _signature(self, function: FunctionType, owner: Reference | None) -> Signature:
        signature: Signature = self.scope.look("signature", function)
        if "return" not in function.__annotations__:
            signature = signature._replace(result=NONE)
        for name in signature.names[bool(owner) :]:
            if name not in function.__annotations__:
                raise CompileError(f"{function.__qualname__}: {name} needs an annotation")
        kinds = signature.parameters
        return signature._replace(parameters=(owner, *kinds[1:])) if owner else signature

    def _define(self, function: FunctionType, callee: Callee) -> None:
        names, kinds, result, _ = callee.signature
        body = Body(self, function, result)
        for n, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            body.declare(name, kind)
            body.set_variable(name, body.value(kind, f"%p{n}"))
        body.run_all(_source_of(function).body)
        body.close()
        inlining = _INLINING[marks_of(function).inline]
        head = f"internal {{{type_of(result)}, i1}} @{callee.symbol}({_listed(kinds)}){inlining}"
        self.module.definitions[callee.symbol] = body.code.text(head)


Caller = Callable[[list[Value]], Value]


def _listed(kinds: tuple[Kind, ...]) -> str:
    return ", ".join(f"{type_of(kind)} %p{n}" for n, kind in enumerate(kinds))


def _finish(out: Values, type_: str, result: str, failure: str) -> None:
    out.code.finish(f"ret {type_} {result}")
    out.code.block(out.on_failure)
    out.code.finish(f"ret {type_} {failure}")


def _virtual_entry(out: Values, declared: Signature, owner: Reference, call: Caller) -> str:
    kinds = (owner, *declared.parameters[1:])
    result = out.typed(call([out.value(k, f"%p{n}") for n, k in enumerate(kinds)]), declared.result)
    type_ = f"{{{type_of(declared.result)}, i1}}"
    failure = f"{{{type_of(declared.result)} poison, i1 true}}"
    _finish(out, type_, out.code.gather(type_, result, "i1 false"), failure)
    return f"{type_} @entry({_listed(kinds)})"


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
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if found := _functions_in(text).get((code.co_name, outline(code))):
        return found
    raise CompileError(
        f"{function.__qualname__} needs its source to be compiled, "
        f"but {code.co_filename} is not there or has changed since it was loaded"
    )


@lru_cache(maxsize=32)
def _functions_in(text: str) -> dict[tuple[str, str], ast.FunctionDef]:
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
