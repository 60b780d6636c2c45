"""Objects whose annotated fields lie in flat memory, where compiled code reaches them."""

import ctypes
import sys
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from emu.jit.language.kinds import WORD, CompileError, Integer, Reference, View, kind_of
from emu.jit.language.marks import marks_of
from emu.jit.language.views import address_of, array

# How many calls from compiled code into Python are open. Their callers may hold what a field held.
CALLS_OUT = array(WORD, 1)
_replaced: list[object] = []


class Field(NamedTuple):
    offset: int
    kind: Integer | View | Reference


class _Link:
    """A record's field that holds a view or a record. With no `__get__`, reading it is quick."""

    def __init__(self, name: str, kind: View | Reference) -> None:
        self._name, self._words, self._kind = name, f"_{name}_words", kind

    def __set__(self, record: Any, value: Any) -> None:
        if value is record.__dict__[self._name]:
            return
        kind, length = self._kind, 0
        if isinstance(kind, View):
            view = memoryview(value)
            fits = view.format == kind.item.format and view.ndim == 1 and view.contiguous
            fits, length = fits and not (kind.writable and view.readonly), len(view)
            value = value if isinstance(value, bytes) else view  # a view keeps it from moving
        else:
            fits = isinstance(value, kind.target | None)
        if not fits:
            raise TypeError(f"{type(record).__name__}.{self._name} cannot hold {value!r}")
        if CALLS_OUT[0]:
            _replaced.append(record.__dict__[self._name])
        else:
            _replaced.clear()
        record.__dict__[self._name] = value
        getattr(record, self._words)[:] = address_of(value), length


def _pointer(name: str, target: Any) -> property:
    word = f"_{name}_words"
    return property(
        lambda self: target.at(getattr(self, word)),
        lambda self, value: setattr(self, word, address_of(value)),
    )


class _LaidOut(type(ctypes.Structure)):  # type: ignore[misc]
    _methods_: tuple[str, ...]

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        where = sys._getframe(1)
        names = where.f_globals, {**where.f_locals, name: cls}
        inherited, is_record = getattr(cls, "_layout_", {}), hasattr(cls, "_methods_")
        cls._blanks_ = dict(getattr(cls, "_blanks_", {}))
        cls._defaults_ = dict(getattr(cls, "_defaults_", {}))
        slots, kinds = [], {}
        for field, hint in cls.__annotations__.items():
            kind = kind_of(hint, *names)
            if field in inherited or not isinstance(kind, Integer | View | Reference):
                continue
            if isinstance(kind, Integer):
                kind = kind._replace(bits=min(kind.bits, 64))
                slots.append((field, kind.c_type))
            elif is_record:
                cls._blanks_[field] = array(kind.item, 0) if isinstance(kind, View) else None
                slots.append((f"_{field}_words", ctypes.c_uint64 * 2))
            else:
                assert isinstance(kind, Reference), "a struct holds no views"
                slots.append((f"_{field}_words", ctypes.c_uint64))
            kinds[field] = kind
        for field in namespace.keys() & {*kinds, *inherited}:
            cls._defaults_[field] = namespace[field]
            delattr(cls, field)
        cls._fields_, cls._layout_ = slots, dict(inherited)
        for (field, kind), (slot, _) in zip(kinds.items(), slots, strict=True):
            cls._layout_[field] = Field(getattr(cls, slot).offset, kind)
            if not isinstance(kind, Integer):
                link = _Link(field, kind) if is_record else _pointer(field, kind[0])
                setattr(cls, field, link)
        if is_record:
            cls._list_methods(namespace)
        else:
            cls.SIZE = ctypes.sizeof(cls)

    def _list_methods(cls, namespace: dict[str, Any]) -> None:
        for base in cls.__bases__[1:]:
            known = {*cls.__bases__[0]._layout_, *cls._methods_}
            if {*getattr(base, "_layout_", ()), *getattr(base, "_methods_", ())} - known:
                raise CompileError(
                    f"{cls.__name__}: only its first base can add fields or virtual methods"
                )
        for name in namespace.keys() - set(cls._methods_):
            if any(marks_of(vars(base).get(name)).compiled for base in cls.__mro__[1:]):
                raise CompileError(f"{cls.__name__} overrides {name}, which is not marked virtual")
        own = (n for n, v in namespace.items() if marks_of(v).virtual and n not in cls._methods_)
        cls._methods_ = (*cls._methods_, *own)
        cls._method_table_ = (ctypes.c_uint64 * len(cls._methods_))()  # filled as they are called


if TYPE_CHECKING:  # which would let a ctypes structure have any attribute

    class Flat:
        _layout_: ClassVar[dict[str, Field]]
        _blanks_: ClassVar[dict[str, object]]
        _defaults_: ClassVar[dict[str, object]]
        _method_table_: ClassVar[Any]
else:
    Flat = _LaidOut("Flat", (ctypes.Structure,), {})


class Struct(Flat):
    """Numbers and pointers to structs, as C lays them out. Nothing keeps a pointer valid."""

    SIZE: ClassVar[int]

    def __init__(self, **fields: object) -> None:
        for name, value in (self._defaults_ | fields).items():
            setattr(self, name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Struct) and address_of(self) == address_of(other)

    @classmethod
    def at(cls, address: int) -> Self:
        """None for the address 0."""
        return cls.from_address(address) if address else None  # type: ignore[attr-defined,return-value]

    @classmethod
    def on(cls, view: memoryview) -> Self:
        """The one that the first bytes of a view hold."""
        if len(view) < cls.SIZE:
            raise IndexError("index out of range")
        return cls.at(address_of(view))


class Record(Flat):
    """A Python object whose annotated numbers, arrays and records compiled code can use.

    A number wraps to its field's width. Only plain Python may replace an array or a record.
    """

    _methods_: ClassVar[tuple[str, ...]] = ()  # the virtual ones
    _object: int
    _method_table: int
    _class: int

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        record = super().__new__(cls)
        record._object, record._method_table = id(record), ctypes.addressof(cls._method_table_)
        record._class = id(cls)
        record.__dict__.update(cls._blanks_)
        for name, value in cls._defaults_.items():
            setattr(record, name, value)
        return record

    def __init__(self) -> None:
        pass

    __hash__ = object.__hash__
