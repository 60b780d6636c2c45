"""What Linux puts on the stack for a signal handler on x86-64, and takes back at its return."""

import struct
from collections.abc import Callable

from emu.native.arch.cpu import Cpu
from emu.native.arch.isa import Interruption
from emu.native.arch.x86_64.borrowing.layout import YMM

X87_CONTROL, X87_TAGS, MXCSR = 246, 247, 249
X87_STATUS, _X87_REGISTERS = 31, 82
_GENERAL = (
    *(f"r{n}" for n in range(8, 16)),
    *["rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx", "rsp"],
)
# The alternate stack; registers, rip and rflags; selectors; the fault's code and trap, the mask,
# the fault's address and that of the floating-point state; and the mask again.
_CONTEXT = struct.Struct("<16x24s18Q4H5Q64xQ")
_FLOATING = struct.Struct("<2HB19x2I")  # the start of an `fxsave` area
_X87_AT, _XMM_AT, _UPPER_HALVES_AT, _FLOATING_BYTES = 32, 160, 576, 832  # as `xsave` has them
_INFO_BYTES, _USER_CODE, _USER_DATA = 128, 0x33, 0x2B
SELECTORS = {11: _USER_CODE, 49: _USER_DATA}  # cs and ss
_SETTABLE_FLAGS, _FIXED_FLAGS, _DIRECTION = 0x40CD5, 0x202, 0x400


def reset_floating_point(cpu: Cpu) -> None:
    for register, value in {MXCSR: 0x1F80, X87_CONTROL: 0x37F, X87_TAGS: 0xFFFF}.items():
        cpu.set_numbered(register, value)
    cpu.set_numbered(X87_STATUS, 0)


def push(
    cpu: Cpu, write: Callable[[int, bytes], None], top: int, saved: Interruption, restorer: int
) -> None:
    floating = top - _FLOATING_BYTES & -64
    frame = (floating - 8 - _CONTEXT.size - _INFO_BYTES & -16) - 8
    flags = cpu.get("rflags")
    context = _CONTEXT.pack(
        saved.stack,
        *map(cpu.get, _GENERAL),
        *(saved.pc, flags, _USER_CODE, 0, 0, _USER_DATA),
        *(saved.cause, saved.trap, saved.mask, saved.address, floating, saved.mask),
    )
    write(floating, _floating_state(cpu))
    write(frame, restorer.to_bytes(8, "little") + context + saved.info)
    arguments = {"rdi": saved.info[0], "rsi": frame + 8 + _CONTEXT.size, "rdx": frame + 8}
    for name, value in {**arguments, "rax": 0, "rsp": frame, "rflags": flags & ~_DIRECTION}.items():
        cpu.set(name, value)
    reset_floating_point(cpu)


def pop(cpu: Cpu, read: Callable[[int, int], bytes]) -> Interruption:
    stack, *words, floating, mask = _CONTEXT.unpack(read(cpu.get("rsp"), _CONTEXT.size))
    if floating:
        _restore_floating_state(cpu, read(floating, _FLOATING_BYTES))
    else:
        reset_floating_point(cpu)
    for name, value in zip(_GENERAL, words, strict=False):
        cpu.set(name, value)
    pc, flags = words[len(_GENERAL) : len(_GENERAL) + 2]
    cpu.set("rflags", flags & _SETTABLE_FLAGS | _FIXED_FLAGS)
    return Interruption(pc, mask, stack)


def _floating_state(cpu: Cpu) -> bytes:
    control, status, tags, mxcsr = map(cpu.get_numbered, (X87_CONTROL, X87_STATUS, X87_TAGS, MXCSR))
    in_use = sum((tags >> 2 * n & 3 != 3) << n for n in range(8))
    stack = (_X87_REGISTERS + ((status >> 11) + n) % 8 for n in range(8))
    vectors = [cpu.get_numbered(YMM + n).to_bytes(32, "little") for n in range(16)]
    return b"".join(
        (
            _FLOATING.pack(control, status, in_use, mxcsr, 0xFFFF),
            *(cpu.get_numbered(register).to_bytes(16, "little") for register in stack),
            *(vector[:16] for vector in vectors),
            bytes(_UPPER_HALVES_AT - _XMM_AT - 256),
            *(vector[16:] for vector in vectors),
        )
    )


def _restore_floating_state(cpu: Cpu, data: bytes) -> None:
    def slot(first: int, n: int) -> int:
        return int.from_bytes(data[first + 16 * n : first + 16 * n + 16], "little")

    control, status, in_use, mxcsr, _ = _FLOATING.unpack_from(data)
    for n in range(8):
        cpu.set_numbered(_X87_REGISTERS + ((status >> 11) + n) % 8, slot(_X87_AT, n))
    for n in range(16):
        cpu.set_numbered(YMM + n, slot(_XMM_AT, n) | slot(_UPPER_HALVES_AT, n) << 128)
    cpu.set_numbered(X87_CONTROL, control)
    cpu.set_numbered(X87_STATUS, status)
    cpu.set_numbered(X87_TAGS, sum(3 << 2 * n for n in range(8) if not in_use >> n & 1))
    cpu.set_numbered(MXCSR, mxcsr & 0xFFFF)
