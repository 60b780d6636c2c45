"""What Linux puts on the stack for a signal handler on AArch64, and takes back at its return."""

import struct
from collections.abc import Callable

from emu.native.arch.cpu import Cpu
from emu.native.arch.isa import Interruption

_GENERAL = (*(f"x{n}" for n in range(31)), "sp")
_VECTORS, _CONTROL, _STATUS = 104, 291, 292
# The signal's facts; the alternate stack and the mask; the fault's address, the registers, pc and
# flags; and a record of the floating-point state, in room that has 4096 bytes for such records.
_FRAME = struct.Struct("<128s16x24sQ128x35Q8x4I512s3568x")
_FLOATING_RECORD = (0x46508001, 528)


def push(
    cpu: Cpu, write: Callable[[int, bytes], None], top: int, saved: Interruption, restorer: int
) -> None:
    link = top - 16 & -16  # so that a walk of frame pointers goes on past the handler
    frame = link - _FRAME.size
    vectors = b"".join(cpu.get_numbered(_VECTORS + n).to_bytes(16, "little") for n in range(32))
    data = _FRAME.pack(
        *(saved.info, saved.stack, saved.mask, saved.address),
        *(*map(cpu.get, _GENERAL), saved.pc, cpu.get("nzcv")),
        *(*_FLOATING_RECORD, cpu.get_numbered(_STATUS), cpu.get_numbered(_CONTROL), vectors),
    )
    write(frame, data + struct.pack("<2Q", cpu.get("x29"), cpu.get("x30")))
    arguments = {"x0": saved.info[0], "x1": frame, "x2": frame + len(saved.info)}
    for name, value in {**arguments, "sp": frame, "x29": link, "x30": restorer}.items():
        cpu.set(name, value)


def pop(cpu: Cpu, read: Callable[[int, int], bytes]) -> Interruption:
    fields = _FRAME.unpack(read(cpu.get("sp"), _FRAME.size))
    _, stack, mask, _, *general, pc, flags, _, _, status, control, vectors = fields
    for name, value in zip((*_GENERAL, "nzcv"), (*general, flags & 0xF0000000), strict=True):
        cpu.set(name, value)
    for n in range(32):
        cpu.set_numbered(_VECTORS + n, int.from_bytes(vectors[16 * n : 16 * n + 16], "little"))
    cpu.set_numbered(_STATUS, status)
    cpu.set_numbered(_CONTROL, control)
    return Interruption(pc, mask, stack)
