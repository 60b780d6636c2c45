"""What must hold for an instruction to run: that it is one, and that it leads to another."""

from collections.abc import Iterator

from emu.ebpf.isa.decoder import Decoded, Invalid
from emu.ebpf.isa.table import FRAME_POINTER, Kind
from emu.errors import InputError
from emu.instrument.image import Image, Instruction
from emu.instrument.instruction import Flow


def find_problems(image: Image) -> Iterator[tuple[int, str]]:
    """Each pc that cannot run, and why."""
    starts = {routine.pc for routine in image.routines}
    for routine in image.routines:
        boundaries = {ins.pc for ins in routine.instructions}
        if (last := routine.instructions[-1]).continues:
            yield last.pc, "the function ends with neither an exit nor a jump"
        for ins in routine.instructions:
            operation, target = ins.operation, ins.target
            if isinstance(operation, Invalid):
                yield ins.pc, operation.problem
                continue
            assert isinstance(operation, Decoded)
            if FRAME_POINTER in (operation.dst, operation.src) and "r10" in operation.writes:
                yield ins.pc, "the frame pointer is read-only"
            elif operation.form.kind is Kind.UNMODELLED and not getattr(ins, "reference", None):
                yield ins.pc, f"{ins.mnemonic} needs a live kernel's descriptors, and has no model"
            elif target is None:
                continue
            elif operation.flow is Flow.CALL and target not in starts:
                yield ins.pc, f"no function starts at {target:#x}"
            elif operation.flow is not Flow.CALL and target not in boundaries:
                yield ins.pc, f"the jump to {target:#x} lands on no instruction of this function"


def refusal(ins: Instruction, problem: str) -> InputError:
    routine, source = ins.routine, f", {ins.source}" if ins.source else ""
    return InputError(
        f"{routine.image.name}: {routine.name}, instruction {ins.pc:#x} ({ins.text}{source}): "
        f"{problem}"
    )
