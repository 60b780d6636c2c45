"""What the models of system calls share.

A model is a function named after its call. It takes the process and the call's parameters as
table.py lists them, and returns the result or raises an OSError.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from emu.native.process import Process

Function = TypeVar("Function", bound=Callable[..., int | None])

# Linux's numbers, for the errors that other hosts number differently.
_ERRORS = {
    errno.EAGAIN: 11,
    errno.ENAMETOOLONG: 36,
    errno.ENOSYS: 38,
    errno.ENOTEMPTY: 39,
    errno.ELOOP: 40,
    errno.EOVERFLOW: 75,
    errno.ENOTSOCK: 88,
    errno.ENOTSUP: 95,
    errno.ETIMEDOUT: 110,
}


class Model(NamedTuple):
    function: Callable[..., int | None]  # None means 0
    asks_host: bool


MODELS: dict[str, Model] = {}


class Exited(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Unmodelled(OSError):
    """A form of a known call that has no model. The guest gets an error; the report, `name`."""

    def __init__(self, name: str, code: int = errno.EINVAL) -> None:
        super().__init__(code, os.strerror(code))
        self.name = name


def inside(*aliases: str) -> Callable[[Function], Function]:
    """A call that works on the guest's own state. A replay runs it again."""
    return _registering(aliases, asks_host=False)


def outside(*aliases: str) -> Callable[[Function], Function]:
    """A call that the host answers. A replay has only its result and what it `put`."""
    return _registering(aliases, asks_host=True)


def _registering(aliases: tuple[str, ...], asks_host: bool) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in (function.__name__.rstrip("_"), *aliases):
            MODELS[name] = Model(function, asks_host)
        return function

    return register


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def linux_error(error: OSError) -> int:
    code = error.errno or errno.EIO
    return _ERRORS.get(code, code)


def unpack(process: Process, layout: str, address: int) -> tuple[Any, ...]:
    return struct.unpack("<" + layout, process.memory.read(address, struct.calcsize("<" + layout)))


def pack(process: Process, address: int, layout: str, *values: object) -> None:
    process.put(address, struct.pack("<" + layout, *values))


def require_linux(name: str) -> None:
    if sys.platform != "linux":
        raise Unmodelled(name, errno.ENOSYS)


def host_call(name: str, *args: object) -> None:
    """A function of a Linux host's C library that Python has no binding for."""
    require_linux(name)
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*args):
        raise failure(ctypes.get_errno())


def host_structure(name: str, size: int, *args: object) -> bytes:
    """The same, where it fills a structure that is alike on all 64-bit Linux machines."""
    structure = ctypes.create_string_buffer(size)
    host_call(name, *args, structure)
    return structure.raw
