"""Saving all that some objects lead to, and putting it back in the same objects and buffers.

It follows containers, ctypes' structures and the classes of a guest's `stateful` modules. A class
is left out if it `is_constant`, and so are the attributes that it lists as `transient`.
"""

import ctypes
import mmap
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import cache
from random import Random
from typing import Any

from emu.jit.language.raw import address_of

_FLAT = (ctypes.Structure, ctypes.Array)
_ZEROS = bytes(mmap.PAGESIZE)


class Snapshot:
    def __init__(
        self, roots: Iterable[object], stateful: tuple[str, ...], stop_at: Iterable[object] = ()
    ) -> None:
        """`stateful` has the starts of modules' names."""
        self._undo: list[tuple[Callable[[Any, Any], object], object, object]] = []
        pending, seen = list(roots), set(map(id, stop_at))
        while pending:
            if id(item := pending.pop()) not in seen:
                seen.add(id(item))
                for children in self._save(item):
                    if followed := {
                        k for k in set(map(type, children)) if _is_followed(k, stateful)
                    }:
                        pending += (child for child in children if type(child) in followed)

    def restore(self) -> None:
        for put, item, saved in self._undo:
            put(item, saved)

    def is_like(self, other: "Snapshot") -> bool:
        """Whether it found the same objects, each as it was then."""
        ours, theirs = ({(p, id(i)): saved for p, i, saved in s._undo} for s in (self, other))
        return ours == theirs

    def _save(self, item: Any) -> Iterator[Any]:
        """Yields collections of what it refers to."""
        keep = self._undo.append
        if isinstance(item, dict | list) and getattr(item, "__dict__", None):
            keep((_put_attributes, item, attributes := _attributes(item)))
            yield attributes.values()
        if isinstance(item, tuple):
            yield item
        elif isinstance(item, memoryview):
            yield [item.obj]
        elif isinstance(item, dict):
            keep((_put_members, item, dict(item)))
            yield from (item, item.values())
        elif isinstance(item, set):
            keep((_put_members, item, set(item)))
            yield item
        elif isinstance(item, list | deque):
            keep((_put_sequence, item, list(item)))
            yield item
        elif isinstance(item, bytearray | array):
            keep((_put_buffer, item, item[:]))
        elif isinstance(item, mmap.mmap):
            keep((_put_pages, item, pages_of(memoryview(item))))
        elif isinstance(item, Random):
            keep((Random.setstate, item, item.getstate()))
        else:
            if isinstance(item, _FLAT):
                keep((_put_flat, item, bytes(item)))
            keep((_put_attributes, item, attributes := _attributes(item)))
            yield attributes.values()


def pages_of(view: memoryview) -> dict[int, bytes]:
    """By offset, those that hold more than zeros."""
    data, size = view.cast("B"), len(_ZEROS)
    is_mapping = isinstance(view.obj, mmap.mmap) and len(view.obj) == len(data)
    offsets = _touched(data) if is_mapping else range(0, len(data), size)
    pages = ((at, data[at : at + size].tobytes()) for at in offsets)
    return {at: page for at, page in pages if not _ZEROS.startswith(page)}


@cache
def _is_followed(kind: type, stateful: tuple[str, ...]) -> bool:
    if getattr(kind, "is_constant", False) or issubclass(kind, Enum):
        return False
    holders = (dict, set, list, deque, memoryview, bytearray, array, mmap.mmap, Random, *_FLAT)
    return kind is tuple or issubclass(kind, holders) or kind.__module__.startswith(stateful)


def _attributes(item: Any) -> dict[str, Any]:
    transient = getattr(item, "transient", ())
    if not hasattr(item, "__dict__"):
        return {name: getattr(item, name) for name in item.__slots__}
    return {name: value for name, value in vars(item).items() if name not in transient}


def _put_attributes(item: Any, saved: dict[str, Any]) -> None:
    if hasattr(item, "__dict__"):
        for name in _attributes(item).keys() - saved.keys():
            del vars(item)[name]
        vars(item).update(saved)
    else:
        for name, value in saved.items():
            setattr(item, name, value)


def _put_members(item: Any, saved: Any) -> None:
    item.clear()
    item.update(saved)


def _put_sequence(item: Any, saved: list[Any]) -> None:
    item.clear()
    item.extend(saved)


def _put_buffer(item: Any, saved: Any) -> None:
    item[:] = saved


def _put_flat(item: Any, saved: bytes) -> None:
    ctypes.memmove(ctypes.addressof(item), saved, len(saved))


def _put_pages(block: mmap.mmap, saved: dict[int, bytes]) -> None:
    for at in {*_touched(block), *saved}:
        page = saved.get(at) or _ZEROS[: len(block) - at]
        if block[at : at + len(page)] != page:
            block[at : at + len(page)] = page


def _touched(block: mmap.mmap | memoryview) -> Iterable[int]:
    """The offsets of the pages that may hold more than zeros."""
    offsets = range(0, len(block), len(_ZEROS))
    try:
        with open("/proc/self/pagemap", "rb") as pages:
            pages.seek(address_of(block) // len(_ZEROS) * 8)
            flags = pages.read(8 * len(offsets))[7::8]
    except OSError:  # only Linux tells
        return offsets
    return [at for at, flag in zip(offsets, flags, strict=True) if flag & 0xC0]  # in RAM or swap
