"""Which helper a call through a register is likely to be for.

At -O0, clang loads each helper's number from a global. The real one is still checked at run time.
"""

from emu.ebpf.isa import helper_numbers
from emu.ebpf.isa.decoder import Decoded
from emu.ebpf.isa.table import FRAME_POINTER, Kind
from emu.instrument.image import Routine
from emu.loaders.bpf.specs import BpfObject, Referent


def likely_helpers(routine: Routine, source: BpfObject) -> dict[int, int]:
    """Their numbers by pc. It reads straight down the code, and ignores jumps."""
    sections = {section.name: section.data for section in source.data}
    # By register or place in the frame: a global's value, or its address.
    held: dict[object, int] = {}
    found = {}
    for ins in routine.instructions:
        if not isinstance(op := ins.operation, Decoded):
            continue
        kind, global_ = op.form.kind, source.references.get(ins.pc)
        if global_ and global_.referent is Referent.DATA:
            word = sections.get(global_.name, b"")[global_.offset : global_.offset + 8]
            held[op.dst] = int.from_bytes(word, "little")
        elif kind is Kind.LOAD:
            held[op.dst] = held.get((op.offset,) if op.src == FRAME_POINTER else op.src, 0)
        elif kind is Kind.STORE and op.dst == FRAME_POINTER:
            held[op.offset,] = held.get(op.src, 0)
        elif kind is Kind.INDIRECT_CALL:
            number = held.get(int(op.reads[0][1:]), 0)
            if number in helper_numbers.SIGNATURES and number != helper_numbers.TAIL_CALL:
                found[ins.pc] = number
    return found
