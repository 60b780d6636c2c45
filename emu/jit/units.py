"""Getting the native code of a function: from memory, from the cache, or from the compiler."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter
from types import MethodType
from typing import Any, cast

from emu.jit.language import runtime
from emu.jit.language.kinds import BOOL, INT, WORD, CompileError, Reference, signature_of
from emu.jit.language.marks import Function, marks_of
from emu.jit.language.raw import address_of
from emu.jit.language.records import Record
from emu.jit.language.scope import Scope
from emu.jit.machine import cache
from emu.jit.machine.code import Code

_LOADING_SECONDS, _COMPILING_SECONDS = 0.001, 0.05
_seconds = [0.0]
_FAST_CALL = 0x80  # CPython's METH_FASTCALL
_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def native(function: Function) -> Function:
    """A compiled function, or method of a record, as native code that Python can call."""
    plain, record = _unbound(function)
    code = _code(plain, record, "python")
    described = (ctypes.c_uint64 * 4)(address_of(b"compiled"), code.address("entry"), _FAST_CALL)
    builtin = _new_builtin(described, (code, described), None)
    return cast(Function, builtin if record is None else MethodType(builtin, record))


def when_hot(function: Function) -> Function:
    """It runs as Python until that has taken as long as getting its native code would."""
    spent, way, is_cached = 0.0, None, None

    def call(*arguments: object) -> object:
        nonlocal spent, way, is_cached
        if way:
            return way(*arguments)
        start = perf_counter()
        result = function(*arguments)
        if (spent := spent + perf_counter() - start) > _LOADING_SECONDS:
            if is_cached is None:
                is_cached = is_ready(function)
            if is_cached or spent > _COMPILING_SECONDS:
                way = native(function)
        return result

    return cast(Function, call)


def is_ready(function: Callable[..., object]) -> bool:
    """Whether `native` would need no compiler."""
    return _found(*_unbound(function), "python") is not None


def working_clock() -> float:
    """Seconds, which stand still while code is being loaded or compiled."""
    return perf_counter() - _seconds[0]


def entry(function: Callable[..., object]) -> int:
    """The address of its code as a C function, which lasts as long as the function does.

    It takes a word for each number and record, a method's own first, and two for a view. An `int`
    is unsigned here. It gives `ir.ANSWER`, of which C sees the first word.
    """
    return _code(*_unbound(function), "words").address("entry")


def direct_call(
    function: Callable[..., object], arguments: Sequence[object], at_run_time: type
) -> tuple[int, list[Any]] | None:
    """The entry and its arguments, if native code can make this call with no help from Python.

    Arguments of the class `at_run_time` stand for unsigned words. A record is passed by address.
    """
    if isinstance(function, partial) and not function.keywords:
        return direct_call(function.func, (*function.args, *arguments), at_run_time)
    if not marks_of(function).compiled:
        return None
    plain, record = _unbound(function)
    kinds, words = list(signature_of(plain).parameters), list(arguments)
    if record is not None:
        kinds[0] = Reference(type(record))
        words.insert(0, record)
    if len(kinds) != len(words):
        return None
    for kind, word in zip(kinds, words, strict=True):
        if isinstance(kind, Reference):
            fits = isinstance(word, kind.target)
        else:
            is_word = isinstance(word, at_run_time) or (isinstance(word, int) and not word >> 64)
            fits = is_word and kind in (INT, WORD, BOOL)
        if not fits:
            return None
    return entry(function), words


def resolve(record: Record, index: int) -> int:
    """Fill in a class's table of virtual methods."""
    method = getattr(type(record), record._methods_[index])
    address = _code(getattr(method, "fget", method), record, str(index)).address("entry")
    record._method_table_[index] = address
    return address


def _unbound(function: Any) -> tuple[Any, Record | None]:
    record = getattr(function, "__self__", None)
    if not isinstance(record, Record | None):
        raise CompileError(f"{function.__qualname__}: a compiled method must be a jit.Record's")
    return getattr(function, "__func__", function), record


def _code(function: Any, record: Record | None, way_in: str) -> Code:
    start = perf_counter()
    try:
        return _found(function, record, way_in) or _compile(function, record, way_in)
    finally:
        _seconds[0] += perf_counter() - start


def _compile(function: Any, record: Record | None, way_in: str) -> Code:
    from emu.jit.compiler.unit import Unit
    from emu.jit.machine.backend import build

    owner = None if record is None else type(record)
    scope, key = _start(function, owner, way_in)
    blob = build(Unit(scope, resolve).translate(function, owner, way_in), 3)
    cache.write(key, (list(scope.found), scope.digest(), blob))
    function.jit_code[owner, way_in] = code = Code(blob, scope.address)
    return code


def _found(function: Any, record: Record | None, way_in: str) -> Code | None:
    owner = None if record is None else type(record)
    made: dict[object, Code] = vars(function).setdefault("jit_code", {})
    if (owner, way_in) not in made:
        scope, key = _start(function, owner, way_in)
        if not (saved := cache.read(key)):
            return None
        looks, digest, blob = saved
        with suppress(AttributeError, LookupError, TypeError, ValueError):  # the program changed
            scope.look_again(looks)
        if len(scope.found) == len(looks) and digest == scope.digest():
            made[owner, way_in] = Code(blob, scope.address)
    return made.get((owner, way_in))


def _start(function: Any, owner: type | None, way_in: str) -> tuple[Scope, str]:
    scope = Scope(function, owner, runtime, resolve)
    return scope, cache.key_of(f"{function.__qualname__} {way_in} {scope.digest()!r}")
