"""A shader's instructions by address, ready to translate."""

from functools import cached_property

from emu.agx.analysis.routines import ShaderOperation
from emu.agx.encodings.meanings import Kind
from emu.agx.encodings.values import Register
from emu.agx.semantics.operands import Parts
from emu.instrument.image import Image, Instruction


class Op(Parts):
    def __init__(self, ins: Instruction) -> None:
        assert isinstance(ins.operation, ShaderOperation)
        super().__init__(ins.operation.decoded)
        self.ins, self.pc, self.kind = ins, ins.pc, self.form.kind
        self.is_last = ins.next_pc == ins.routine.pc + ins.routine.size

    @property
    def successors(self) -> list[int]:
        ins = self.ins
        following = [ins.next_pc] if ins.continues and not self.is_last else []
        return following if ins.target is None else [*following, ins.target]


class Shader(dict[int, Op]):
    """The code that can be reached from `entry`, in the order of its addresses."""

    def __init__(self, image: Image, entry: int) -> None:
        self.entry, found, waiting = entry, dict[int, Op](), [entry]
        while waiting:
            if (pc := waiting.pop()) not in found and (ins := image.instruction_at(pc)):
                found[pc] = Op(ins)
                waiting += found[pc].successors
        self.update(sorted(found.items()))
        self.has_barriers = any(op.form.mnemonic == "barrier" for op in self.values())
        self.spaces = {op.form.space for op in self.values()}

    def registers(self, file: str) -> set[int]:
        values = (value for op in self.values() for value in op.decoded.values)
        named = (value for value in values if isinstance(value, Register) and value.file == file)
        return {half >> 1 for one in named for half in range(one.first, one.first + one.count)}

    @cached_property
    def uniforms(self) -> set[int]:
        return self.registers("u")

    @cached_property
    def runs(self) -> dict[int, int]:
        """For each instruction, how many run from it on before control can go elsewhere."""
        lengths: dict[int, int] = {}
        for pc, op in reversed(self.items()):
            is_straight = op.successors == [op.ins.next_pc] and op.kind is not Kind.BARRIER
            lengths[pc] = 1 + (lengths[op.ins.next_pc] if is_straight else 0)
        return lengths
