"""What counts as plain data in results and events, beyond what JSON and msgpack know."""

import gc
import sys
from collections.abc import Mapping
from typing import Any

_CONTAINERS = (dict, list, tuple)


def is_cyclic(value: Any) -> bool:
    """Whether it nests deeper than Python could ever print, as what holds itself does."""
    level = [value]
    for _ in range(sys.getrecursionlimit()):
        nesting = filter(gc.is_tracked, level)  # a dict or tuple of scalars is not
        if not (inside := {id(item): item for item in nesting if isinstance(item, _CONTAINERS)}):
            return False
        level = gc.get_referents(*inside.values())
    return True


def as_builtin(value: Any) -> Any:
    """The lists, dicts and scalars that stand for `value`, or a TypeError."""
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    raise TypeError(f"{type(value).__name__} is not")
