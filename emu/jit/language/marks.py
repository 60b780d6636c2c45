"""The decorators that say what is compiled. They leave the function as it is."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, overload

Function = TypeVar("Function", bound=Callable[..., object])


class Marks(NamedTuple):
    compiled: bool = False
    virtual: bool = False
    inline: bool | None = None


def marks_of(function: Any) -> Marks:
    return getattr(getattr(function, "fget", function), "jit_marks", Marks())


@overload
def compiled(function: Function, /) -> Function: ...
@overload
def compiled(*, inline: bool) -> Callable[[Function], Function]: ...
def compiled(function: Any = None, /, *, inline: bool | None = None) -> Any:
    """Native code that calls this function runs it as native code, where others go to Python."""

    def mark(function: Any) -> Any:
        function.jit_marks = marks_of(function)._replace(compiled=True, inline=inline)
        return function

    return mark(function) if function else mark


def virtual(method: Function) -> Function:
    """A record's method that subclasses may override, with compiled code or plain Python."""
    method.jit_marks = marks_of(method)._replace(virtual=True)  # type: ignore[attr-defined]
    return method
