"""The types of compiled code, and the annotations that name them."""

import ctypes
from collections.abc import Callable
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias, get_args, get_origin

from emu.errors import ToolError


class CompileError(ToolError):
    """A function that is marked `compiled` uses what the compiler lacks."""


class Integer(NamedTuple):
    """Its width counts in memory, and where C calls or is called. Values are all `INT`."""

    bits: int
    signed: bool

    @property
    def size(self) -> int:
        return -(-self.bits // 8)

    @property
    def format(self) -> str:
        """As `struct` and `memoryview` have it."""
        return ("bhiq" if self.signed else "BHIQ")[self.size.bit_length() - 1]

    @property
    def c_type(self) -> Any:
        name = "bool" if self == BOOL else f"{'' if self.signed else 'u'}int{min(self.bits, 64)}"
        return getattr(ctypes, f"c_{name}")


class View(NamedTuple):
    item: Integer
    writable: bool


class Reference(NamedTuple):
    """To a record or struct, or None."""

    target: Any
    exact: bool = False  # never to an instance of a subclass


class Group(NamedTuple):
    parts: tuple["Kind", ...]


class Opaque(NamedTuple):
    name: str


Kind: TypeAlias = Integer | View | Reference | Group | Opaque

INT, BOOL, WORD, BYTE = Integer(128, True), Integer(1, False), Integer(64, False), Integer(8, False)
NONE, OBJECT = Opaque("None"), Opaque("a Python object")
CONSTANT = Opaque("a constant")  # any Python object that is known while compiling

if TYPE_CHECKING:
    u8 = int
    u16 = int
    u32 = int
    u64 = int
    i8 = int
    i16 = int
    i32 = int
    i64 = int
    Array = memoryview
else:
    u8, u16, u32, u64 = (Integer(bits, False) for bits in (8, 16, 32, 64))
    i8, i16, i32, i64 = (Integer(bits, True) for bits in (8, 16, 32, 64))

    class Array:
        """`Array[u32]` is a memoryview of such numbers."""

        def __class_getitem__(cls, item):
            return View(item, True)


_PLAIN: dict[object, Kind] = {
    **dict.fromkeys((None, NoneType, NoReturn), NONE),
    int: INT,
    bool: BOOL,
    memoryview: View(BYTE, True),
    bytes: View(BYTE, False),
}


def kind_of(annotation: object, *namespaces: dict[str, Any]) -> Kind:
    """What names no type of ours is an OBJECT, which compiled code can only pass on."""
    if isinstance(annotation, str):
        try:
            return kind_of(eval(annotation, *namespaces), *namespaces)
        except (NameError, TypeError, AttributeError):  # it is there for type checkers alone
            return OBJECT
    if isinstance(annotation, Integer | View):
        return annotation
    if isinstance(annotation, type) and issubclass(annotation, ctypes.Structure):
        return Reference(annotation, vars(annotation).get("__final__", False))
    parts = [kind_of(part, *namespaces) for part in get_args(annotation) if part is not NoneType]
    if get_origin(annotation) is tuple and OBJECT not in parts:
        return Group(tuple(parts))
    if isinstance(annotation, UnionType) and len(parts) == 1 and isinstance(parts[0], Reference):
        return parts[0]
    if isinstance(annotation, UnionType) and {*get_args(annotation)} - {bytearray} == {
        bytes,
        memoryview,
    }:
        return _PLAIN[bytes]
    return next((kind for plain, kind in _PLAIN.items() if plain is annotation), OBJECT)


class Signature(NamedTuple):
    names: tuple[str, ...]
    parameters: tuple[Kind, ...]
    result: Kind
    defaults: tuple[tuple[str, object], ...]


def signature_of(function: Callable[..., object]) -> Signature:
    if known := vars(function).get("jit_signature"):
        return known  # type: ignore[no-any-return]
    code, hints = function.__code__, function.__annotations__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    *kinds, result = (kind_of(hints.get(n, ...), function.__globals__) for n in (*names, "return"))
    last = zip(names[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
    defaults = (*last, *(function.__kwdefaults__ or {}).items())
    vars(function)["jit_signature"] = signature = Signature(names, tuple(kinds), result, defaults)
    return signature
