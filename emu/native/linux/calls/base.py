"""What the models of system calls share.

A model is a method named after its call, in a family whose fields are the parts that it uses. It
takes the parameters that arch/syscalls.py lists, and returns an Outcome or raises an OSError.
"""

import ctypes
import errno
import sys
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from emu.native.linux.state.errors import Unmodelled, failure


class Block(NamedTuple):
    """The thread waits for another to wake it. Then, or on a timeout, the call gives its value."""

    nanoseconds: int | None
    clock: int | None = None  # if that is a deadline


class Replace(NamedTuple):
    """The process goes on with a new image."""

    path: bytes


Outcome = int | Block | Replace | None  # None means 0
Function = TypeVar("Function", bound=Callable[..., Outcome])


class Model(NamedTuple):
    function: Callable[..., Outcome]
    asks_host: bool
    family: str  # the module of the class that it is a method of


MODELS: dict[str, Model] = {}


def inside(*aliases: str) -> Callable[[Function], Function]:
    """A call that works on the guest's own state. A replay runs it again."""
    return _registering(aliases, asks_host=False)


def outside(*aliases: str) -> Callable[[Function], Function]:
    """A call that the host answers. A replay has only its result and what it `put`."""
    return _registering(aliases, asks_host=True)


def _registering(aliases: tuple[str, ...], asks_host: bool) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in (function.__name__.rstrip("_"), *aliases):
            MODELS[name] = Model(function, asks_host, function.__module__)
        return function

    return register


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
