"""Linking: giving each relocation its address, value or reason for having none."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.decoder import Decoded, decode
from emu.ebpf.integers import WORD
from emu.ebpf.isa import Kind
from emu.errors import InputError
from emu.instrument.image import Instruction
from emu.instrument.instruction import Flow
from emu.loaders.bpf.specs import Reference, Referent

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine
    from emu.loaders.btf.reader import Btf


class Links:
    """The image keeps the file's bytes; this says what runs in their place."""

    def __init__(self, machine: BpfMachine, target_btf: Btf | None) -> None:
        self._machine = machine
        self._patched: dict[int, Decoded] = {}
        self.unresolved: dict[int, str] = {}  # each faults only if it runs
        if machine.program.source.core_relocations:
            self._relocate_types(target_btf)
        self.link()
        for section in machine.program.source.data:
            for offset, reference in section.pointers:
                self._link_pointer(section.name, offset, reference)

    def operation(self, ins: Instruction) -> Decoded:
        operation = self._patched.get(ins.pc, ins.operation)
        assert isinstance(operation, Decoded)
        return operation

    def link(self) -> None:
        """Run again when an extern gains a value."""
        machine = self._machine
        for pc, reference in machine.program.source.references.items():
            ins = machine.program.image.instruction_at(pc)
            if ins is None or (old := self.operation(ins)).form.kind is not Kind.CONSTANT:
                continue
            address = self._address(reference)
            if address is None:
                name = reference.name
                self.unresolved[pc] = (
                    f"the extern {name} has no value; give it one: --set {name}=..."
                )
            else:
                self.unresolved.pop(pc, None)
                self._patched[pc] = Decoded(old.form, old.dst, 0, 0, address & WORD)

    def _address(self, reference: Reference) -> int | None:
        machine = self._machine
        match reference.referent:
            case Referent.MAP:
                return machine.map_table.by_name[reference.name].handle
            case Referent.FUNCTION:
                return machine.code.first + reference.offset
            case Referent.DATA:
                return machine.data.sections[reference.name].first + reference.offset
        address = machine.data.extern_address(reference.name)
        return address + reference.offset if address else address

    def _link_pointer(self, section: str, offset: int, reference: Reference) -> None:
        address = self._address(reference)
        if address is None:
            what = f"the extern {reference.name} (it has no value)"
            address = self._machine.memory.allocate(what, 0).first
        slot = self._machine.data.sections[section].storage[offset : offset + 8]
        slot[:] = (address & WORD).to_bytes(8, "little")[: len(slot)]

    def _relocate_types(self, target: Btf | None) -> None:
        from emu.loaders.core import relocations as core

        program = self._machine.program
        assert program.source.btf is not None
        patches = core.resolve(program.source.core_relocations, program.source.btf, target)
        for pc, patch in patches.items():
            if (ins := program.image.instruction_at(pc)) is None:
                raise InputError(f"a CO-RE relocation at {pc:#x} is on no instruction")
            try:
                patched = decode(core.apply_patch(ins.raw, patch))
            except core.Unresolved as reason:
                self.unresolved[pc] = str(reason)
                continue
            if not isinstance(patched, Decoded) or patched.flow is not Flow.NEXT:
                raise InputError(f"a CO-RE relocation at {pc:#x} makes no valid instruction")
            self._patched[pc] = patched
