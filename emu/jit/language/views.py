"""Flat memory, as memoryviews. The compiler knows `load`, `store` and `find` by name."""

import ctypes
import mmap
import sys
from array import array as _array
from typing import Any, Literal

from emu.errors import InputError

_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
_FIND_AT_ONCE = 4096


def array(item: Any, count: int) -> memoryview:
    """`count` zeros of a type such as `u32`. A large one costs nothing until it is touched."""
    size = item.size * count
    if size < 1 << 16:
        return memoryview(bytearray(size)).cast(item.format)
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot reserve {size:,} bytes of memory: {error}") from None
    return memoryview(pages).cast(item.format)


def grown(view: memoryview, item: Any, count: int) -> memoryview:
    """A longer copy."""
    longer = array(item, count)
    longer[: len(view)] = view
    return longer


def load(
    view: bytes | memoryview, offset: int, size: int, order: Literal["little", "big"] = "little"
) -> int:
    """The unsigned number of `size` bytes at any offset."""
    if offset < 0 or offset + size > len(view):
        raise IndexError("index out of range")
    return int.from_bytes(view[offset : offset + size], order)


def store(
    view: memoryview, offset: int, size: int, value: int, order: Literal["little", "big"] = "little"
) -> None:
    """Write the low `size` bytes of `value`."""
    if offset < 0 or offset + size > len(view):
        raise IndexError("index out of range")
    view[offset : offset + size] = (value & (1 << 8 * size) - 1).to_bytes(size, order)


def find(view: bytes | memoryview, byte: int) -> int:
    """Where the low 8 bits of `byte` first stand, or -1."""
    for start in range(0, len(view), _FIND_AT_ONCE):
        if (at := bytes(view[start : start + _FIND_AT_ONCE]).find(byte & 0xFF)) >= 0:
            return start + at
    return -1


def address_of(thing: Any) -> int:
    """Where a record, struct or buffer lies. The caller keeps it alive and never resizes it."""
    if isinstance(thing, _array):
        return thing.buffer_info()[0]
    if isinstance(thing, ctypes.Structure):
        return ctypes.addressof(thing)
    if thing is None:
        return 0
    if isinstance(thing, memoryview) and thing and not thing.readonly:  # the quick way
        return ctypes.addressof(ctypes.c_char.from_buffer(thing))
    described = (ctypes.c_size_t * 10)()  # a Py_buffer, which serves read-only ones too
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(thing), described, 0)
    ctypes.pythonapi.PyBuffer_Release(described)
    return int(described[0])
