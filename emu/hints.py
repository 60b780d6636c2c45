"""The value that typed words stand for, by a parameter's type hint."""

import os
import re
from collections import abc
from contextlib import suppress
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

_TRUTH = dict.fromkeys(("1", "true", "yes", "on"), True)
_TRUTH |= dict.fromkeys(("0", "false", "no", "off"), False)
_COLLECTIONS: dict[Any, Any] = {kind: kind for kind in (list, tuple, set, frozenset)}
_COLLECTIONS |= {abc.Set: set, abc.Sequence: list, abc.Collection: list, abc.Iterable: list}


def hint_for(default: object) -> Any:
    """For a parameter with no annotation."""
    if isinstance(default, list | tuple | set | frozenset):
        kind: Any = type(default)
        item = hint_for(next(iter(default), None))
        return kind[item, ...] if kind is tuple else kind[item]
    return Any if default is None else type(default)


def alternatives(hint: Any) -> list[Any]:
    """In the order that they are tried: as written, but None last."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    return sorted(members, key=lambda member: member is NoneType)


def takes_several(hint: Any) -> bool:
    return any((get_origin(one) or one) in _COLLECTIONS for one in alternatives(hint))


def takes_text(hint: Any) -> bool:
    kinds = (get_origin(one) or one for one in alternatives(hint))
    texts = (str, bytes, os.PathLike, re.Pattern)
    return any(
        kind is Any or (isinstance(kind, type) and issubclass(kind, texts)) for kind in kinds
    )


def describe(hint: Any) -> str:
    if len(members := alternatives(hint)) > 1:
        return " or ".join(map(describe, members))
    if choices := _choices(hint):
        return f"one of {', '.join(choices)}"
    return re.sub(r"\w+\.(?=\w)|<class '|'>|Type(?<=NoneType)", "", str(hint))


def convert(words: list[str], hint: Any) -> object:
    """Raises ValueError if they fit none of its alternatives."""
    for one in alternatives(hint):
        with suppress(ArithmeticError, KeyError, TypeError, ValueError):
            if make := _COLLECTIONS.get(get_origin(one) or one):
                items, given = get_args(one) or (Any, ...), list(filter(None, words))
                if make is not tuple or items[-1] is ...:
                    items = items[:1] * len(given)
                return make(convert([word], item) for word, item in zip(given, items, strict=True))
            (word,) = words
            return _scalar(word, getattr(one, "__supertype__", one))
    raise ValueError(words)


def _choices(hint: Any) -> dict[str, Any]:
    if isinstance(hint, type) and issubclass(hint, Enum):
        return dict(hint.__members__)
    values = get_args(hint) if get_origin(hint) is Literal else ()
    return {str(getattr(value, "name", value)): value for value in values}


def _scalar(word: str, hint: Any) -> object:
    if choices := _choices(hint):
        by_value = {str(getattr(value, "value", value)): value for value in choices.values()}
        return ({name.lower(): value for name, value in choices.items()} | by_value | choices)[word]
    if hint is bool or hint is NoneType:
        return _TRUTH[word.lower()] if hint is bool else {"none": None}[word.lower()]
    if hint in (Any, object):
        hint = int if re.fullmatch(r"-?(\d+|0[xX][\da-fA-F]+)", word) else str
    if hint is int:
        return int(word, 10 if word.lstrip("+-").isdigit() else 0)
    if (get_origin(hint) or hint) is os.PathLike:
        from pathlib import Path

        return Path(word)
    return os.fsencode(word) if hint is bytes else hint(word)
