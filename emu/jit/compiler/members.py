"""The fields and methods of records and structs, and calls with Python's rules for arguments."""

from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from emu.jit.compiler.values import Unsupported, Value, Values, constant, named, natural
from emu.jit.language.kinds import Integer, Reference, Signature
from emu.jit.language.marks import marks_of
from emu.jit.language.records import Field, Record
from emu.jit.language.scope import MISSING
from emu.jit.machine.ir import DATA, LINKS, STATE, UNLIKELY, Operand


def read_member(out: Values, owner: Value, name: str) -> Value:
    kind = _reference(owner)
    if field := out.scope.look("field", kind.target, name):
        return out.read(_place(out, owner, field), field.kind, _memory(kind, field))
    member = out.scope.look("attribute", kind.target, name)
    if isinstance(member, property) and (marks_of(member).compiled or marks_of(member).virtual):
        return call_method(out, owner, name, [], {})
    if member is MISSING or hasattr(member, "__get__"):
        raise Unsupported(
            f"{name} is no field of {kind.target.__name__} that compiled code can use"
        )
    if not (kind.exact and name.isupper()):
        raise Unsupported(f"{name} could be changed unseen; annotate it, which makes it a field")
    return constant(member)


def write_member(out: Values, owner: Value, name: str, value: Value) -> None:
    kind = _reference(owner)
    field = out.scope.look("field", kind.target, name)
    if not field or _memory(kind, field) == LINKS:
        raise Unsupported(f"only plain Python can set {kind.target.__name__}.{name}")
    out.write(_place(out, owner, field), field.kind, value, _memory(kind, field))


def call_method(
    out: Values, owner: Value, name: str, given: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    kind = _reference(owner)
    member = out.scope.look("attribute", kind.target, name)
    method, marks = getattr(member, "fget", member), marks_of(member)
    if not isinstance(method, FunctionType):
        raise Unsupported(f"{kind.target.__name__} has no method {name}")
    record = _existing(out, owner)
    virtual = out.scope.look("attribute", kind.target, "_methods_")
    if kind.exact or virtual is MISSING or name not in virtual:
        if kind.exact or marks.compiled:
            return call_function(out, method, [owner, *given], keywords, kind)
        signature, arguments = _bound(out, method, [owner, *given], keywords)
        by_name = constant(out.support("call_method"))
        return out.call_python(by_name, [constant(name), *arguments], signature.result)
    code, index = out.code, virtual.index(name)
    declared = first_declared(out, kind.target, name)
    _, arguments = _bound(out, method, [owner, *given], keywords)
    slot = code.offset(code.load(code.offset(record, 8), LINKS, "ptr"), index, "ptr")
    with code.when(code.value(f"icmp eq ptr {code.load(slot, STATE, 'ptr')}, null"), UNLIKELY):
        out.call_python(constant(out.around.resolve), [owner, constant(index)])
    return out.call_exactly(code.load(slot, STATE, "ptr"), declared, arguments)


def first_declared(out: Values, owner: type, name: str) -> Signature:
    """A virtual method has the types that the first class to have it gave it."""
    for base in reversed(out.scope.look("attribute", owner, "__mro__")):
        if marks_of(member := out.scope.look("own", base, name)).virtual:
            signature: Signature = out.scope.look("signature", getattr(member, "fget", member))
            return signature._replace(parameters=(Reference(base), *signature.parameters[1:]))
    raise AssertionError(name)


def call_function(
    out: Values,
    function: FunctionType,
    given: Sequence[Value],
    keywords: Mapping[str, Value],
    owner: Reference | None = None,
) -> Value:
    signature, arguments = _bound(out, function, given, keywords)
    if marks_of(function).compiled:
        return out.around.call(out, function, owner, arguments)
    for kind in signature.parameters:
        if getattr(kind, "writable", False):
            raise Unsupported(f"{function.__name__} is not compiled, so it can take only bytes")
    return out.call_python(constant(function), arguments, signature.result)


def _bound(
    out: Values, function: Any, given: Sequence[Value], keywords: Mapping[str, Value]
) -> tuple[Signature, list[Value]]:
    signature: Signature = out.scope.look("signature", function)
    names, by_position = signature.names, function.__code__.co_argcount
    known = {name: constant(value) for name, value in signature.defaults}
    known |= dict(zip(names, given, strict=False)) | dict(keywords)
    if (
        len(given) > by_position
        or known.keys() != {*names}
        or keywords.keys() & names[: len(given)]
    ):
        raise Unsupported(f"{function.__name__} takes {', '.join(names) or 'no arguments'}")
    if len(names) > by_position and not marks_of(function).compiled:
        raise Unsupported(f"{function.__name__} is not compiled, so it cannot take keywords")
    return signature, [known[name] for name in names]


def _reference(value: Value) -> Reference:
    if not isinstance(kind := natural(value), Reference):
        raise Unsupported(f"{named(kind)} has no fields or methods here")
    return kind


def _existing(out: Values, owner: Value) -> Operand:
    pointer = out.operand(owner, kind := _reference(owner))
    if issubclass(kind.target, Record):
        exists = out.code.value(f"icmp ne ptr {pointer}, null")
        out.require(exists, AttributeError, "a record is None")
    return pointer


def _place(out: Values, owner: Value, field: Field) -> Operand:
    return out.code.offset(_existing(out, owner), field.offset)


def _memory(kind: Reference, field: Field) -> str:
    if not issubclass(kind.target, Record):
        return DATA
    return STATE if isinstance(field.kind, Integer) else LINKS
