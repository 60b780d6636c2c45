"""What the formats have in common."""

import os
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from emu import Image

Part = TypeVar("Part")

_written: WeakKeyDictionary[Image, dict[str, list[Any]]] = WeakKeyDictionary()


def one_line(text: str) -> str:
    """A guest's name or path, fit for a file format made of lines."""
    return " ".join(text.splitlines())


def gathered(image: Image, path: str, part: Part) -> list[Part]:
    """`part`, after the others of this image that went to `path`.

    An object's programs run in turn, each with fresh tools, and one file must hold them all.
    """
    parts: list[Part] = _written.setdefault(image, {}).setdefault(os.path.realpath(path), [])
    parts.append(part)
    return parts
