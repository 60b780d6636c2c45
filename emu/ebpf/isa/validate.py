"""What must hold before code may run: real instructions, and jumps that land on them."""

from emu.ebpf.isa.decoder import Decoded, Invalid
from emu.ebpf.isa.table import FRAME_POINTER
from emu.errors import InputError
from emu.instrument.image import Image, Instruction, Routine
from emu.instrument.instruction import Flow


def validate(image: Image) -> None:
    starts = {routine.pc for routine in image.routines}
    for routine in image.routines:
        boundaries = {ins.pc for ins in routine.instructions}
        for ins in routine.instructions:
            operation = ins.operation
            if isinstance(operation, Invalid):
                raise _refusal(routine, ins, operation.problem)
            assert isinstance(operation, Decoded)
            if FRAME_POINTER in (operation.dst, operation.src) and "r10" in operation.writes:
                raise _refusal(routine, ins, "the frame pointer is read-only")
            if ins.target is None:
                continue
            if operation.flow is Flow.CALL and ins.target not in starts:
                raise _refusal(routine, ins, f"no function starts at {ins.target:#x}")
            if operation.flow is not Flow.CALL and ins.target not in boundaries:
                problem = f"the jump to {ins.target:#x} lands on no instruction of this function"
                raise _refusal(routine, ins, problem)
        if (last := routine.instructions[-1]).continues:
            raise _refusal(routine, last, "the function ends with neither an exit nor a jump")


def _refusal(routine: Routine, ins: Instruction, problem: str) -> InputError:
    source = f", {ins.source}" if ins.source else ""
    return InputError(
        f"{routine.image.name}: {routine.name}, instruction {ins.pc:#x} ({ins.text}{source}): "
        f"{problem}"
    )
