"""What counts as plain data in results and events, beyond what JSON and msgpack know."""

from collections.abc import Mapping
from typing import Any


def as_builtin(value: Any) -> Any:
    """The lists, dicts and scalars that stand for `value`, or a TypeError."""
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    raise TypeError(f"{type(value).__name__} is not")
