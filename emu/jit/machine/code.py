"""Machine code in memory. Loading it needs no LLVM."""

import ctypes
import mmap
from collections.abc import Callable

from emu.errors import Error
from emu.jit.language.views import address_of
from emu.jit.machine import cache

# Bytes that run at any page's start, where each function starts, and each outside symbol's word.
Blob = tuple[bytes, dict[str, int], dict[str, int]]


class Code:
    """It stays valid while this object lives. A symbol with a dot is one that `resolve` knows."""

    kept: object  # for whatever else it points to

    def __init__(self, blob: Blob, resolve: Callable[[str], int]) -> None:
        data, self._starts, slots = blob
        self._resolve = resolve  # and with it, all that the code points to
        self._memory = memory = mmap.mmap(-1, len(data), mmap.MAP_PRIVATE)
        memory.write(data)
        for symbol, at in slots.items():
            address = resolve(symbol) if "." in symbol else c_function(symbol)
            memory[at : at + 8] = address.to_bytes(8, "little")
        self._base = address_of(memory)
        span = ctypes.c_void_p(self._base), ctypes.c_size_t(len(data))
        if ctypes.pythonapi.mprotect(*span, mmap.PROT_READ | mmap.PROT_EXEC):
            raise Error("this system does not let emu make memory executable")

    def address(self, name: str) -> int:
        return self._base + self._starts[name]


def c_function(name: str) -> int:
    """LLVM may count a loop's rounds with a 128-bit division, which is the C compiler's own."""
    function = getattr(ctypes.pythonapi, name, None) or ctypes.CDLL("libgcc_s.so.1")[name]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def from_text(text: str, resolve: Callable[[str], int], level: int = 2) -> Code:
    """For LLVM assembly that is generated for a guest's code."""
    key = cache.key_of(f"{level} {text}")
    if (blob := cache.read(key)) is None:
        from emu.jit.machine.backend import build

        cache.write(key, blob := build(text, level))
    return Code(blob, resolve)
