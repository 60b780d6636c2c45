"""A shader's instructions by address, ready to translate."""

from collections.abc import Iterable
from functools import cached_property
from itertools import chain

from emu.agx.analysis.routines import ShaderOperation
from emu.agx.encodings.meanings import MASK_KINDS, Kind
from emu.agx.encodings.values import Register, Value
from emu.agx.lanes.state import DEPTH, REGISTER, STATE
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


def _numbers(values: Iterable[Value], file: str) -> set[int]:
    named = (value for value in values if isinstance(value, Register) and value.file == file)
    return {half >> 1 for one in named for half in range(one.first, one.first + one.count)}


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

    def registers(self, file: str, only_results: bool = False) -> set[int]:
        lists = (op.results if only_results else op.decoded.values for op in self.values())
        return _numbers(chain.from_iterable(lists), file)

    @cached_property
    def rows(self) -> list[int]:
        """Those that a SIMD group must start with at 0: all that it may read before it writes."""
        rows, read = self.registers("r"), set[int]()
        for op in map(self.__getitem__, self.opening):
            if op.kind in MASK_KINDS:
                break
            read |= _numbers(op.sources, "r")
            wholes = (one for one in op.results if isinstance(one, Register) and not one.halved)
            rows -= _numbers(wholes, "r") - read
        names = {op.form.mnemonic for op in self.values()}
        has_masks = any(op.kind in MASK_KINDS for op in self.values())
        return [
            *(REGISTER + n for n in sorted(rows)),
            *[STATE] * ("get.state" in names),
            *[DEPTH] * has_masks,
        ]

    @cached_property
    def opening(self) -> list[int]:
        """The instructions that every group runs first."""
        return [pc for pc in self if pc >= self.entry][: self.runs[self.entry]]

    @cached_property
    def uniforms(self) -> set[int]:
        return self.registers("u")

    @cached_property
    def written_uniforms(self) -> set[int]:
        return self.registers("u", only_results=True)

    @cached_property
    def stored(self) -> set[int]:
        """The regions of the buffers that a store names by their own uniforms."""
        bases = (op.sources[1] for op in self.values() if op.form.mnemonic == "st.dev")
        return {
            one.first // 4 + 1 for one in bases if isinstance(one, Register) and one.file == "u"
        }

    @cached_property
    def runs(self) -> dict[int, int]:
        """For each instruction, how many run from it on before control can go elsewhere."""
        lengths: dict[int, int] = {}
        for pc, op in reversed(self.items()):
            is_straight = op.successors == [op.ins.next_pc] and op.kind is not Kind.BARRIER
            lengths[pc] = 1 + (lengths[op.ins.next_pc] if is_straight else 0)
        return lengths
