"""A unicorn CPU, through its C interface.

The Python binding takes 40 ms to import, releases the GIL, and cannot take native hooks.
"""

import ctypes
import os
from collections.abc import Callable, Collection, Mapping
from ctypes import byref, c_int, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

from emu.errors import Error

INVALID_INSTRUCTION = 10  # a result of `Cpu.start`
READING, WRITING, FETCHING = 16, 17, 18  # kinds of access

_EVERY_PERMISSION, _VIRTUAL_TLB = 7, 1
_USE_EXITS, _EXITS, _MODEL, _REMOVE_CACHE, _FLUSH_TLB, _TLB_TYPE = 4, 6, 7, 9, 11, 12
_TARGETS = {2: "aarch64", 4: "x86_64"}
_UNNUMBERED, _MARK, _LARGEST_CPU = -1, 0x5A17C0DE0DDBA110, 1 << 17
_offsets: dict[tuple[str, str], int] = {}
_Register = c_uint64 * 8  # room for the widest


class Hook(IntEnum):
    INTERRUPT = 1
    INSTRUCTION = 1 << 1
    CODE = 1 << 2
    BLOCK = 1 << 3
    TRANSLATION = 1 << 15
    TLB_FILL = 1 << 17
    DECODING = 1 << 30  # not unicorn's, but that of a Cpu which can replace instructions


class Trap(NamedTuple):
    """An answer to what leaves the processor. It returns True if it stood in for an instruction."""

    hook: Hook
    answer: Callable[[int], bool | None]  # given an interrupt's or a destination register's number
    instruction: int = 0
    reads_timer: bool = False  # AArch64's `mrs`, for the timers alone


@cache
def library() -> ctypes.PyDLL:
    """Calls hold the GIL, and raise the exception that a hook left pending."""
    spec = find_spec("unicorn")
    if spec is None or spec.origin is None:
        raise Error("running a Linux program needs the Python package unicorn")
    unicorn = ctypes.PyDLL(os.path.join(os.path.dirname(spec.origin), "lib", "libunicorn.so.2"))
    unicorn.uc_ctl.argtypes = (c_void_p, c_int)
    unicorn.uc_hook_add.argtypes = (c_void_p, c_void_p, c_int, *[c_uint64] * 4)
    unicorn.uc_mem_map_ptr.argtypes = (c_void_p, c_uint64, c_uint64, c_int, c_void_p)
    unicorn.uc_emu_start.argtypes = (c_void_p, *[c_uint64] * 4)
    unicorn.uc_context_size.restype = ctypes.c_size_t
    unicorn.uc_strerror.restype = ctypes.c_char_p
    return unicorn


class Cpu:
    """Its memory is one host buffer; a TLB_FILL hook says which pages the guest may touch."""

    def __init__(
        self, architecture: int, mode: int, model: int, registers: Mapping[str, int]
    ) -> None:
        self._unicorn, self._registers = library(), registers
        self.target, self.handle, self._context = _TARGETS[architecture], c_void_p(), c_void_p()
        # Each system call reads and writes several registers, so all that those need is at hand.
        self._read, self._write = self._unicorn.uc_reg_read, self._unicorn.uc_reg_write
        self.before_flush: Callable[[], None] = lambda: None
        self._given, self._room = _Register(), _Register()
        self._words = memoryview(self._room).cast("B").cast("Q")
        self._check(self._unicorn.uc_open(architecture, mode, byref(self.handle)))
        self._control(_MODEL, c_int(model))
        self._control(_TLB_TYPE, c_int(_VIRTUAL_TLB))
        self._control(_USE_EXITS, c_int(1))  # so that no address means "stop"

    def attach_memory(self, host_address: int, size: int) -> None:
        map_memory = self._unicorn.uc_mem_map_ptr
        self._check(map_memory(self.handle, 0, size, _EVERY_PERMISSION, host_address))

    def add_hook(
        self, kind: Hook, function: int, data: int, instruction: int = 0, at: range | None = None
    ) -> int:
        """Call native code, by default everywhere. Code already translated does not notice."""
        add, hook, bounds = self._unicorn.uc_hook_add, c_uint64(), (at[0], at[-1]) if at else (1, 0)
        self._check(add(self.handle, byref(hook), kind, function, data, *bounds, instruction))
        return hook.value

    def remove_hook(self, hook: int) -> None:
        self._check(self._unicorn.uc_hook_del(self.handle, c_uint64(hook)))

    def get(self, register: str) -> int:
        """A register's low 64 bits."""
        self._words[0] = 0  # a narrow one leaves the rest alone
        self._read(self.handle, self._registers[register], self._room)
        return self._words[0]

    def set(self, register: str, value: int) -> None:
        self._given[0] = value
        self._write(self.handle, self._registers[register], self._given)

    def function(self, name: str) -> int:
        """The address of one of unicorn's own, which it has for each instruction set."""
        return ctypes.cast(self._unicorn[f"{name}_{self.target}"], c_void_p).value or 0

    def place_of(self, register: str) -> int:
        """The host address of a whole 64-bit register. It is up to date whenever a hook runs."""
        find = self._unicorn[f"qemu_get_cpu_{self.target}"]
        find.restype, kept = c_void_p, self.get(register)
        self.set(register, _MARK)
        start = find(self.handle, _UNNUMBERED)  # the registers are part of this structure
        if (key := (self.target, register)) not in _offsets:
            search = ctypes.PYFUNCTYPE(*[ctypes.c_size_t] * 5)(("memmem", ctypes.pythonapi))
            _offsets[key] = search(start, _LARGEST_CPU, ctypes.addressof(self._given), 8) - start
        self.set(register, kept)
        return int(start) + _offsets[key]

    def get_numbered(self, register: int) -> int:
        """All of a register."""
        value = _Register()
        self._unicorn.uc_reg_read(self.handle, register, value)
        return int.from_bytes(value, "little")

    def set_numbered(self, register: int, value: int) -> None:
        data = value.to_bytes(ctypes.sizeof(_Register), "little")
        self._check(self._unicorn.uc_reg_write(self.handle, register, data))

    def save(self) -> bytes:
        """All registers, for `restore` on any CPU of this kind. Neither works within `start`."""
        if not self._context:
            self._check(self._unicorn.uc_context_alloc(self.handle, byref(self._context)))
        self._check(self._unicorn.uc_context_save(self.handle, self._context))
        return ctypes.string_at(self._context, self._unicorn.uc_context_size(self.handle))

    def restore(self, saved: bytes) -> None:
        self._check(self._unicorn.uc_context_restore(self.handle, saved))

    def start(self, pc: int) -> int:
        return int(self._unicorn.uc_emu_start(self.handle, pc, 0, 0, 0))

    def stop_at(self, pcs: Collection[int]) -> None:
        """`start` returns 0 on reaching one of these, without translating what is there."""
        self._control(_EXITS, (c_uint64 * len(pcs))(*pcs), c_uint64(len(pcs)))

    def forget_code(self, start: int, end: int) -> None:
        """Drop translations. The page must still be executable, or the run ends."""
        self._control(_REMOVE_CACHE, c_uint64(start), c_uint64(end))

    def forget_permissions(self) -> None:
        self.before_flush()
        self._control(_FLUSH_TLB)

    def close(self) -> None:
        if self._context:
            self._unicorn.uc_context_free(self._context)
        self._unicorn.uc_close(self.handle)
        self.handle = c_void_p()

    def _control(self, setting: int, *values: object) -> None:
        request = setting | len(values) << 26 | 1 << 30
        self._check(self._unicorn.uc_ctl(self.handle, request, *values))

    def _check(self, status: int) -> None:
        if status:
            raise Error(f"unicorn failed: {self._unicorn.uc_strerror(status).decode()}")
