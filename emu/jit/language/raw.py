"""Host addresses and C functions, for emu's own code. Nothing here is checked."""

import ctypes
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, TypeVar, cast

from emu.jit.language.kinds import NONE, Integer, signature_of
from emu.jit.language.marks import Function
from emu.jit.language.records import Struct as Struct
from emu.jit.language.views import address_of as address_of

SomeRecord = TypeVar("SomeRecord")

_FIRST = 8  # a buffer cannot start at NULL
_EVERYTHING: memoryview = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_ssize_t] * 3)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)(_FIRST, 1 << 60, 0x200)  # writable


def view_at(address: int, size: int) -> memoryview:
    return _EVERYTHING[address - _FIRST : address - _FIRST + size]


def peek(address: int, size: int = 8) -> int:
    return int.from_bytes(_EVERYTHING[address - _FIRST : address - _FIRST + size], "little")


def poke(address: int, value: int, size: int = 8) -> None:
    view_at(address, size)[:] = (value & (1 << 8 * size) - 1).to_bytes(size, "little")


def record_at(kind: type[SomeRecord], address: int) -> SomeRecord | None:
    """The living record that `address_of` gave this for; None for 0."""
    held: Any = ctypes.py_object.from_address(address)
    return held.value if address else None


def call(address: int, *words: int) -> int:
    """Run the code that `entry` gave. It ignores any words past its own parameters."""
    return int(_prototype(len(words))(address)(*words))


@cache
def _prototype(words: int) -> Any:
    return ctypes.PYFUNCTYPE(*[ctypes.c_uint64] * (1 + words))


def call_c(address: int, *words: int) -> int:
    """Run a C function that has no one name, and so cannot be an `external`."""
    return call(address, *words)


def fails(function: Callable[..., object], *arguments: object) -> bool:
    """Whether the call raises. The exception is left pending, so this must be compiled."""
    raise NotImplementedError


def rarely(condition: object) -> bool:
    """Its truth. The code for when it is false runs straight on, with no jump."""
    return bool(condition)


class External:
    """A C function. It is called with the GIL held."""

    def __init__(self, stub: Any, library: Callable[[], Any], fails: int | None) -> None:
        self.stub, self._library, self.fails = stub, library, fails

    @cached_property
    def address(self) -> int:
        return ctypes.cast(self._library()[self.stub.__name__], ctypes.c_void_p).value or 0

    @cached_property
    def _function(self) -> Any:
        _, parameters, result, _ = signature_of(self.stub)
        types = (cast(Integer, kind).c_type for kind in parameters)
        returned = None if result == NONE else cast(Integer, result).c_type
        return ctypes.PYFUNCTYPE(returned, *types)(self.address)

    def __call__(self, *numbers: int) -> Any:
        return self._function(*numbers)


def external(
    library: Callable[[], Any] = lambda: ctypes.pythonapi, *, fails: int | None = None
) -> Callable[[Function], Function]:
    """Declare a function of a ctypes library, by default of CPython or libc, that takes numbers.

    When it gives `fails`, a Python exception may be pending, and is then raised.
    """
    return lambda stub: cast(Any, External(stub, library, fails))
