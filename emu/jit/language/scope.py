"""Every look that the compiler takes at the living program.

Taking the same looks again shows whether cached code still holds, with no source to parse, and
finds the objects that the code refers to.
"""

import builtins
from collections.abc import Callable, Iterable
from functools import lru_cache
from importlib.util import source_hash
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any

from emu.jit.language.kinds import signature_of
from emu.jit.language.marks import marks_of
from emu.jit.language.raw import External, address_of

MISSING = NotImplemented
_PLAIN, _WHOLES = (int, str, bytes, range, NoneType), (tuple, External, property)
Look = tuple[str, int, Any]  # how, at which object, and for what


def _global(function: FunctionType, name: str) -> object:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name in cells:
        return cells[name].cell_contents
    return function.__globals__.get(name, getattr(builtins, name, MISSING))


_LOOKS: dict[str, Callable[[Any, Any], object]] = {
    "global": _global,
    "attribute": lambda owner, name: getattr(owner, name, MISSING),
    "own": lambda owner, name: vars(owner).get(name, MISSING),
    "field": lambda owner, name: owner._layout_.get(name),
    "signature": lambda function, _: signature_of(function),
    "literal": lambda _, value: value,
    "nested": lambda function, code: FunctionType(
        code.replace(co_filename=function.__code__.co_filename), function.__globals__
    ),
}


@lru_cache(maxsize=1024)
def outline(code: CodeType) -> bytes:
    constants = [outline(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    parts = code.co_code, constants, code.co_names, code.co_varnames, code.co_firstlineno
    return source_hash(repr(parts).encode())


class Scope:
    def __init__(self, *roots: object) -> None:
        self._objects: list[object] = []
        self._indexes: dict[int, int] = {}
        self._seen: list[object] = []
        self.found: dict[Look, Any] = {}
        self._note(roots)

    def look(self, how: str, owner: object, what: object = None) -> Any:
        return self._look((how, self._indexes[id(owner)], what))

    def look_again(self, looks: Iterable[Look]) -> None:
        for look in looks:
            self._look(look)

    def digest(self) -> bytes:
        return source_hash(repr(self._seen).encode())

    def symbol(self, thing: object, *, content: bool = False) -> str:
        """For an object that a look found, or with `content`, for the memory that it holds."""
        return f"{'content' if content else 'object'}.{self._indexes[id(thing)]}"

    def address(self, symbol: str) -> int:
        what, _, index = symbol.partition(".")
        thing = self._objects[int(index)]
        if what == "object":
            return id(thing)
        return thing.address if isinstance(thing, External) else address_of(thing)

    def _look(self, look: Look) -> Any:
        if look not in self.found:
            how, owner, what = look
            self.found[look] = _LOOKS[how](self._objects[owner], what)
            self._note(self.found[look])
        return self.found[look]

    def _note(self, thing: Any) -> None:
        """Keep all of it that can shape code."""
        is_new = id(thing) not in self._indexes
        self._indexes.setdefault(id(thing), len(self._objects))
        self._objects.append(thing)
        if isinstance(thing, _PLAIN):
            self._seen.append(thing)
        elif isinstance(thing, _WHOLES):
            self._seen.append((type(thing).__name__, isinstance(thing, tuple) and len(thing)))
            for part in thing if isinstance(thing, tuple) else _parts(thing):
                self._note(part)
        elif not is_new:
            self._seen.append([self._indexes[id(thing)]])
        elif isinstance(thing, FunctionType):
            self._seen.append((outline(thing.__code__), marks_of(thing)))
        elif isinstance(thing, memoryview):
            self._seen.append((thing.format, thing.shape, thing.strides, thing.readonly))
        elif isinstance(thing, type | ModuleType) or callable(thing):
            self._seen.append(getattr(thing, "__name__", None))
        else:
            self._note(type(thing))


def _parts(thing: External | property) -> tuple[object, ...]:
    return (thing.stub, thing.fails) if isinstance(thing, External) else (thing.fget,)
