"""How large a stack frame a function needs."""

from emu.ebpf.isa.decoder import Decoded
from emu.ebpf.isa.table import FRAME_BYTES, FRAME_POINTER, MAX_FRAME_BYTES, Kind
from emu.instrument.image import Routine


def frame_bytes(routine: Routine) -> int:
    """A power of two that covers its `reach`."""
    return min(1 << (max(reach(routine), FRAME_BYTES) - 1).bit_length(), MAX_FRAME_BYTES)


def reach(routine: Routine) -> int:
    """How far down the lowest place is that the code names, as r10 plus constants.

    It reads straight down the code and ignores jumps, as compilers keep such sums together.
    """
    lowest, offsets, numbers = 0, {FRAME_POINTER: 0}, dict[int, int]()
    for ins in routine.instructions:
        op = ins.operation
        if not isinstance(op, Decoded):
            continue
        form, dst, src = op.form, op.dst, op.src
        is_small = 0 <= op.imm <= FRAME_BYTES
        if is_small and not numbers and dst not in offsets and src not in offsets:
            continue
        if form.kind is not Kind.ALU:
            base = dst if op.is_store else src if form.kind is Kind.LOAD else None
            if base in offsets:
                lowest = min(lowest, offsets[base] + op.offset)
            if dst != FRAME_POINTER and "d" in form.writes:
                offsets.pop(dst, None)
                numbers.pop(dst, None)
        elif dst != FRAME_POINTER:
            pointer = offsets.get(src) if form.uses_src else None
            number = numbers.get(src) if form.uses_src else op.imm
            old_offset, old_number = offsets.pop(dst, None), numbers.pop(dst, None)
            if form.op == "mov" and number is not None:
                numbers[dst] = number
            elif form.op in ("mov", "add") and pointer is not None:
                offsets[dst] = pointer + ((old_number or 0) if form.op == "add" else 0)
            elif form.op in ("add", "sub") and old_offset is not None:
                offsets[dst] = old_offset + (number or 0) * (1 if form.op == "add" else -1)
            lowest = min(lowest, offsets.get(dst, 0))
    return -lowest
