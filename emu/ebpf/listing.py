"""What listings show of an eBPF instruction beyond its text."""

from emu.ebpf.decoder import Decoded
from emu.instrument.instruction import Instruction
from emu.loaders.bpf_types import Reference


class BpfInstruction(Instruction):
    __slots__ = ("reference",)

    reference: Reference | None  # its relocation

    @property
    def symbol(self) -> str | None:
        if self.reference and not self.callee:
            return self.reference.symbol or self.reference.name
        return self.callee

    @property
    def clean_text(self) -> str:
        operation = self.operation
        if isinstance(operation, Decoded) and operation.form.exact:
            return operation.spell(operation.form.exact)
        return self.text
