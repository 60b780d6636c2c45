"""Tools and engines share one description of the code, so no tool may change it."""

from typing import Any, NoReturn, TypeVar

from emu.errors import ToolError

Item = TypeVar("Item")


def _refuse(*_: object, **__: object) -> NoReturn:
    raise ToolError("the code's blocks and instructions are read-only; change a copy from list()")


class ReadOnly(list[Item]):
    __slots__ = ()

    append = extend = insert = pop = remove = clear = reverse = sort = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is the tool's own."""
        return list, (list(self),)


class Fixed:
    """Its attributes are set once, through `object.__setattr__`."""

    __slots__ = ()

    __setattr__ = __delattr__ = _refuse
