"""What listings show of an eBPF instruction beyond its text."""

import re
import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from emu.ebpf.isa.decoder import Decoded, Invalid, decode, instruction_size
from emu.ebpf.isa.table import SLOT, Kind
from emu.instrument.image import Instruction
from emu.loaders.bpf.specs import Reference

_SLOT_FIELDS = struct.Struct("<Hhi")  # the opcode and registers as one, the offset, the immediate
# Placeholders as format strings over the offset, its sign, its size and the immediate.
_FORMATS = {"{jump}": "{0:+#x}", "{off}": "{1} {2:#x}", "{imm}": "{3:#x}"}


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
        from emu.ebpf.isa.comments import comment

        return comment(self, self.reference)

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


class _Template(NamedTuple):
    fill: Callable[..., str]
    has_offset: bool
    has_imm: bool


def raw_rows(code: bytes, start: int, end: int) -> Iterator[tuple[int, bytes, str]]:
    """The pc, bytes and text of little-endian instructions, several times faster than decoding.

    Most are a known opcode and registers with two numbers to fill in. The rest are decoded.
    """
    whole = end - (end - start) % SLOT
    next_pc = start
    for pc, (head, offset, imm) in zip(
        range(start, whole, SLOT), _SLOT_FIELDS.iter_unpack(code[start:whole]), strict=True
    ):
        if pc < next_pc:
            continue
        if template := _template(head):
            fill, has_offset, has_imm = template
            if (has_offset or not offset) and (has_imm or not imm):
                text = fill(offset, "-" if offset < 0 else "+", abs(offset), imm)
                yield pc, code[pc : pc + SLOT], text
                continue
        next_pc = pc + instruction_size(code, pc, end)
        yield pc, code[pc:next_pc], decode(code[pc:next_pc]).text
    if whole < end:
        yield whole, code[whole:end], decode(code[whole:end]).text


@cache
def _template(head: int) -> _Template | None:
    operation = decode(_SLOT_FIELDS.pack(head, 0, 0))
    if not isinstance(operation, Decoded):
        return None
    syntax = operation.form.syntax
    pattern = re.sub(
        r"{\w+}", lambda name: _FORMATS.get(name[0]) or operation.spell(name[0]), syntax
    )
    return _Template(pattern.format, "{off}" in syntax or "{jump}" in syntax, "{imm}" in syntax)
