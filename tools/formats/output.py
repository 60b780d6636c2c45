"""What the formats have in common."""

import os
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from emu import Image, UsageError

Part = TypeVar("Part")

_written: WeakKeyDictionary[Image, dict[str, tuple[str, list[Any]]]] = WeakKeyDictionary()


def one_line(text: str) -> str:
    """A guest's name or path, fit for a file format made of lines."""
    return " ".join(text.splitlines())


def gathered(image: Image, path: str, form: str, part: Part) -> list[Part]:
    """`part`, after the others of this image that went to `path`.

    An object's programs run in turn, each with fresh tools, and one file must hold them all.
    """
    parts: list[Part]
    first_form, parts = _written.setdefault(image, {}).setdefault(
        os.path.realpath(path), (form, [])
    )
    if form != first_form:
        raise UsageError(f"{path}: is named for both {first_form} and {form} output")
    parts.append(part)
    return parts
