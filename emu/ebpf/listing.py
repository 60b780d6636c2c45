"""What listings show of an eBPF instruction beyond its text."""

from emu.ebpf.decoder import Decoded, Invalid
from emu.ebpf.isa import Kind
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
    def comment(self) -> str:
        from emu.ebpf.comments import comment

        return comment(self)

    @property
    def clean_text(self) -> str:
        operation = self.operation
        if not isinstance(operation, Decoded):
            return Invalid(self.raw, "").text  # in the file's own byte order
        form = operation.form
        # LLVM can read `syntax`, so keep to that where it loses nothing.
        if not form.exact or (form.kind is Kind.PACKET_LOAD and not operation.imm):
            return self.text
        return operation.spell(form.exact)

    def text_with_label(self, label: str) -> str:
        """A relocated call keeps its number, because a label would give other bytes."""
        operation = self.operation
        if not isinstance(operation, Decoded) or self.target != self.pc + operation.distance:
            return self.clean_text
        return f"{self.text.rpartition(' ')[0]} {label}"
